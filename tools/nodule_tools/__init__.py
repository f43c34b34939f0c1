"""The `nodules` command. `nodule_tools.segmenter.Segmenter` is the Python interface."""
