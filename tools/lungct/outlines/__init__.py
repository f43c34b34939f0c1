"""Outlines that other programs drew, as nodules on a scan's grid."""
