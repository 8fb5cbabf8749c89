"""Spreads chunks over the cores. NumPy and JAX both release the interpreter while they work."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

FEW_CHUNKS = 3
"""Not worth threads."""

T = TypeVar("T")

_libraries = cache(ThreadpoolController)


def serial_products() -> AbstractContextManager[Any]:
    """Keeps BLAS to one thread. Our products are small, and its idle threads spin on the cores."""
    return _libraries().limit(limits=1, user_api="blas")


def in_threads(function: Callable[[Any], T], items: Sequence[Any]) -> Iterator[T]:
    """`map`, a few items ahead on every core."""
    if len(items) <= FEW_CHUNKS:
        yield from map(function, items)
        return
    workers = min(os.cpu_count() or 1, 8)
    with ThreadPoolExecutor(workers) as pool:
        pending: deque[Future[T]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
