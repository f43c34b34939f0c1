"""Using ITK beside other threads."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

#: ITK loads its modules on first use, which two threads must not do at once.
_LOCK = threading.RLock()


@contextmanager
def using_itk() -> Iterator[Any]:
    """Yield the `itk` module, which takes seconds to load, and keep it from changing the working directory.

    For each module that it loads, ITK moves the whole process into `itkConfig.swig_lib` and back, so that other
    threads' relative paths lead there. It does not need to, and stays where it is if that setting is not a folder.
    """
    with _LOCK:
        import itkConfig

        folder, itkConfig.swig_lib = itkConfig.swig_lib, os.devnull
        try:
            import itk

            yield itk
        finally:
            itkConfig.swig_lib = folder
