"""From a prompt to a mask on the grid of the scan."""
