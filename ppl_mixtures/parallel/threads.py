"""Spreads chunks over the cores. NumPy and JAX both release the interpreter while they work."""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache
from typing import TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

MOST_THREADS = 8
"""The most that are taken by default. Beyond it, the interpreter's lock is the bottleneck."""
FEW_CHUNKS = 3
"""So few chunks are not worth starting threads for."""
FEW_CELLS = 20_000
"""A table so small has one chunk, and products that BLAS does not spread over threads."""
KEPT_BYTES = 30 * 2**20
"""Once glibc has freed a block so large, it keeps the memory of one pass for the next."""

Item = TypeVar("Item")
Result = TypeVar("Result")

_workers = ContextVar[tuple[ThreadPoolExecutor, int] | None]("workers", default=None)
_blas_is_held = threading.Lock()


@cache
def _blas_libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def _serial_blas() -> Iterator[int]:
    """Holds BLAS to one thread, and yields the number that it had.

    Our matrix products are small, and BLAS's idle threads would spin on the cores that our own need. The
    limit is the whole process's, so of several fits that overlap only the first sets and restores it.
    """
    is_first = _blas_is_held.acquire(blocking=False)
    try:
        allowed = [library.num_threads for library in _blas_libraries().lib_controllers]
        with _blas_libraries().limit(limits=1) if is_first else nullcontext():
            yield min(allowed, default=os.cpu_count() or 1)
    finally:
        if is_first:
            _blas_is_held.release()


@contextmanager
def worker_threads(n_jobs: int | None = None, n_cells: float = math.inf) -> Iterator[None]:
    """Lets `in_threads` use `n_jobs` threads: by default as many as BLAS may use, and for -1 every core."""
    if n_cells < FEW_CELLS:
        yield
        return
    np.empty(KEPT_BYTES, np.uint8)
    with _serial_blas() as n_allowed:
        if n_jobs is None:
            n_jobs = min(n_allowed, MOST_THREADS)
        n_workers = n_jobs if n_jobs > 0 else max(1, (os.cpu_count() or 1) + 1 + n_jobs)
        with ThreadPoolExecutor(n_workers) as pool:  # It starts no thread before it is given work.
            token = _workers.set((pool, n_workers) if n_workers > 1 else None)
            try:
                yield
            finally:
                _workers.reset(token)


def in_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Like `map`, but inside `worker_threads` each thread works a few items ahead."""
    if len(items) <= FEW_CHUNKS or (workers := _workers.get()) is None:
        yield from map(function, items)
        return
    (pool, n_workers), pending = workers, deque[Future[Result]]()
    for item in items:
        pending.append(pool.submit(function, item))
        if len(pending) > 2 * n_workers:
            yield pending.popleft().result()
    yield from (future.result() for future in pending)
