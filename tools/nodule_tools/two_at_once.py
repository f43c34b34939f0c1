"""Working on two scans at once. Much of the work on one keeps only a single core busy."""

from __future__ import annotations

import traceback
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

#: How many items may be begun before the earliest is done, so that a slow one does not leave the other thread idle.
AHEAD = 4


def two_at_once[Item, Result](work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result | Exception]:
    """Each item's result or error, in their order."""

    def attempt(item: Item) -> Result | Exception:
        try:
            return work(item)
        except Exception as error:  # Whatever is wrong with one scan, the others go on.
            traceback.clear_frames(error.__traceback__)  # They hold the scan.
            return error

    if len(items) == 1:  # In this thread, Ctrl+C need not wait for it.
        yield attempt(items[0])
        return
    pool = ThreadPoolExecutor(2)
    futures = (pool.submit(attempt, item) for item in items)
    try:
        begun = deque(islice(futures, AHEAD))
        while begun:
            yield begun.popleft().result()
            begun += islice(futures, 1)
    finally:
        pool.shutdown(cancel_futures=True)
