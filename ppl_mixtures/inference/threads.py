"""Spreads chunks over the cores. NumPy and JAX both release the interpreter while they work."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

MOST_THREADS = 8
FEW_CHUNKS = 3
"""Not worth threads."""

T = TypeVar("T")


@cache
def _blas() -> tuple[ThreadpoolController, int]:
    """The BLAS libraries, and how many threads they were allowed at first, which is how many we take."""
    libraries = ThreadpoolController().select(user_api="blas")
    allowed = max((library["num_threads"] for library in libraries.info()), default=os.cpu_count() or 1)
    return libraries, min(allowed, MOST_THREADS)


def serial_products() -> AbstractContextManager[Any]:
    """Keeps BLAS to one thread. Our products are small, and its idle threads spin on the cores."""
    return _blas()[0].limit(limits=1)


def in_threads(function: Callable[[Any], T], items: Sequence[Any]) -> Iterator[T]:
    """`map`, a few items ahead in each thread."""
    if len(items) <= FEW_CHUNKS or (workers := _blas()[1]) == 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(workers) as pool:
        pending: deque[Future[T]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
