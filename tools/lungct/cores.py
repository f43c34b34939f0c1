"""Sharing the processor with other runs.

OpenMP's idle threads spin by default, so two runs of torch on the same cores take many times as long as one.
"""

from __future__ import annotations

import ctypes
import functools
import os
import sys
import threading


@functools.cache
def share_cores() -> None:
    """Make torch's idle threads sleep, unless the user has said how they should wait."""
    if os.environ.keys() & {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT"}:
        return
    if sys.platform == "linux" and "torch" in sys.modules:
        _throttle_loaded_openmp()
    else:
        os.environ["OMP_WAIT_POLICY"] = "PASSIVE"


def _throttle_loaded_openmp() -> None:
    """GNU OpenMP reads its settings once, as torch loads, and has no call that changes them.

    But it all but stops spinning while it manages more threads than there are processors (see GOMP_SPINCOUNT in its
    manual). So one thread starts a team of that size, which then sleeps for the life of the process.
    """
    try:
        openmp = ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD)
    except OSError:  # This torch was built with another runtime.
        return
    started = threading.Event()

    def hold_a_team() -> None:
        openmp.GOMP_parallel(openmp.omp_get_thread_num, None, (os.cpu_count() or 1) + 1, 0)
        started.set()
        threading.Event().wait()

    threading.Thread(target=hold_a_team, name="idle OpenMP team", daemon=True).start()
    started.wait()
