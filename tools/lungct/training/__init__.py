"""Data sets on disk, the clicks and lesions that are simulated in them, checkpoints and evaluation."""
