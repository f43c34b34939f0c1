"""Keeping a library's warnings from the user, beside other threads."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

#: The filters are the whole process's, so two threads would restore each other's.
_LOCK = threading.RLock()


@contextmanager
def without_warnings() -> Iterator[None]:
    with _LOCK, warnings.catch_warnings(action="ignore"):
        yield
