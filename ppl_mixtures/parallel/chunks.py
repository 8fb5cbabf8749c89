"""Cuts a table into chunks of rows that fit in a core's cache."""

from collections.abc import Iterator

import numpy as np

CHUNK_CELLS = 250_000
"""About what fits in a core's cache. With a power of two, a transpose would collide there."""
CHUNK_ROWS = 250, 8000
"""The fewest and the most rows in a chunk of the E-step."""

Positions = slice | np.ndarray
"""Some rows of a table."""


def row_slices(values: np.ndarray) -> Iterator[slice]:
    """Runs of rows that are small enough to copy."""
    return slices(len(values), max(1, CHUNK_CELLS // 2 // values.shape[1]))


def rows_per_chunk(n_statistics: int) -> int:
    """How many rows the E-step takes at a time, if each has so many statistics."""
    return min(max(CHUNK_CELLS // n_statistics, CHUNK_ROWS[0]), CHUNK_ROWS[1])


def slices(n_rows: int, size: int) -> Iterator[slice]:
    """Consecutive runs of `size` rows. The last may be shorter."""
    return (slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size))
