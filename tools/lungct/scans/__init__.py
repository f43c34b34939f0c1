"""Reading CT scans with their true geometry and Hounsfield units."""
