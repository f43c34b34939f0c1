"""Data sets on disk, checkpoints and evaluation."""
