"""Scans, prompt files, results, measurements, reports and data sets: all that the bundles read and write."""
