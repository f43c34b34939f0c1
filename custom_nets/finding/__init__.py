"""Finding nodules in a whole scan."""
