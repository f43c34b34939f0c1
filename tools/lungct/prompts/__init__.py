"""Prompts from files and viewers, placed on a scan."""
