"""A result as DICOM: a SEG, an RTSTRUCT and a report of the measurements."""
