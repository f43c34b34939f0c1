"""Following nodules from one of a patient's scans to the next."""
