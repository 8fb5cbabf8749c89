"""Spreads chunks over the cores. NumPy and JAX both release the interpreter while they work."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

MOST_THREADS = 8
"""The most that are taken by default. Beyond it, the interpreter's lock is the bottleneck."""
FEW_CHUNKS = 3
"""So few chunks are not worth starting threads for."""

Item, Result = TypeVar("Item"), TypeVar("Result")

_n_workers = ContextVar("n_workers", default=1)


@cache
def _blas_libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


class _SerialBlas:
    """Holds BLAS to one thread from the first entry to the last exit, however the callers overlap.

    Our matrix products are small, and BLAS's idle threads would spin on the cores that our own need.
    """

    def __init__(self) -> None:
        self._lock, self._limit = threading.Lock(), ExitStack()
        self._n_callers = self._n_allowed = 0

    def __enter__(self) -> int:
        """Returns the number of threads that BLAS was allowed before."""
        with self._lock:
            if not self._n_callers:
                allowed = [library.num_threads for library in _blas_libraries().lib_controllers]
                self._n_allowed = min(allowed, default=os.cpu_count() or 1)
                self._limit.enter_context(_blas_libraries().limit(limits=1))
            self._n_callers += 1
            return self._n_allowed

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._n_callers -= 1
            if not self._n_callers:
                self._limit.close()


_serial_blas = _SerialBlas()


@contextmanager
def worker_threads(n_jobs: int | None = None) -> Iterator[None]:
    """Lets `in_threads` use `n_jobs` threads: by default as many as BLAS may use, and for -1 every core."""
    with _serial_blas as n_allowed:
        if n_jobs is None:
            n_jobs = min(n_allowed, MOST_THREADS)
        token = _n_workers.set(n_jobs if n_jobs > 0 else max(1, (os.cpu_count() or 1) + 1 + n_jobs))
        try:
            yield
        finally:
            _n_workers.reset(token)


def in_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Like `map`, but inside `worker_threads` each thread works a few items ahead."""
    if len(items) <= FEW_CHUNKS or (n_workers := _n_workers.get()) == 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(n_workers) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * n_workers:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
