"""The rows of a table as chunks of statistics, in the few shapes that the pass is compiled for."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Array, Float

from ppl_mixtures.distributions.censoring import Gaps, branch_masses, find_gaps
from ppl_mixtures.inference.family import Family
from ppl_mixtures.trees import Layout

CHUNK_SIZES = (64, 256, 1024, 4096)
CHUNK_CELLS = 2**18
"""About what fits in a core's cache."""
CACHE_CELLS = 2**27
"""The statistics of larger tables are computed anew in each pass."""


class Complete(NamedTuple):
    """Rows without zeros."""

    log_proportions: Float[Array, "branches rows"]
    log_total: Float[Array, " rows"] | None


class Censored(NamedTuple):
    """Rows with zeros."""

    gaps: Gaps
    layout: Layout
    has_total: tuple[()] | None
    """Empty or None, because compiled code can branch on a structure but not on a value."""


class Chunk(NamedTuple):
    """Rows of one kind, padded with copies of weight zero."""

    statistics: Complete | Censored
    weight: Float[Array, " rows"]
    log_base: Float[Array, " rows"]
    """The part of the log density that no parameter changes."""


def slabs(values: np.ndarray) -> Iterator[slice]:
    """Cuts a table into runs of rows that are small enough to copy."""
    step = max(1, CHUNK_CELLS // values.shape[1])
    return (slice(start, start + step) for start in range(0, len(values), step))


def log_proportions(
    layout: Layout, x: Float[np.ndarray, "rows leaves"]
) -> Float[np.ndarray, "rows branches"]:
    """The log of each branch's share of its parent's mass, for rows without zeros."""
    if layout.n_blocks == 1:
        return np.log(x / x.sum(-1, keepdims=True))
    return np.log(np.divide(*branch_masses(layout, x)))


class Rows:
    """Weighted rows, read as a family reads them.

    Args:
        roomy: Pads the tree to the size of a binary one, so that all trees share one compiled pass.
        like: Rows whose chunks with zeros these should match in shape, for the same reason.
        once: Says that the rows will be read only once, so their statistics are not worth keeping.
    """

    def __init__(
        self,
        family: Family,
        values: Float[np.ndarray, "rows leaves"],
        weights: Float[np.ndarray, " rows"] | None = None,
        *,
        roomy: bool = False,
        like: Self | None = None,
        once: bool = False,
    ) -> None:
        self.family, self.values, self.roomy = family, values, roomy
        self.weights = np.broadcast_to(1.0, len(values)) if weights is None else weights
        self.count = float(self.weights.sum())
        n_leaves = values.shape[1]
        self.width = 2 * n_leaves - 2 if roomy else family.n_branches
        self._keep = not once and len(values) * self.width <= CACHE_CELLS

        zeros = np.zeros(len(values), np.int32)
        for slab in slabs(values):
            if not values[slab].all():
                zeros[slab] = (values[slab] == 0).sum(1)
        self._censored = np.flatnonzero(zeros)
        self._complete = np.flatnonzero(zeros == 0) if len(self._censored) else range(len(values))
        most_gaps = min(1 << (int(zeros.max()) - 1).bit_length(), n_leaves - 1)
        rows = _chunk_size(len(self._censored) // 8, 16 * self.width)
        self._censored_shape: tuple[int, int] = like._censored_shape if like else (rows, most_gaps)

    def subset(self, index: np.ndarray, weights: np.ndarray) -> Self:
        return type(self)(self.family, self.values[index], weights, roomy=self.roomy, like=self)

    def read_as(self, family: Family) -> Self:
        return type(self)(family, self.values, self.weights, roomy=self.roomy, like=self)

    @property
    def has_zeros(self) -> bool:
        return len(self._censored) > 0

    @cached_property
    def has_gap(self) -> np.ndarray:
        """For each branch, whether some row lacks it while holding a sibling."""
        found = np.zeros(self.family.n_branches, bool)
        for index in _runs(self._censored, 4096):
            mass, parent_mass = branch_masses(self.family.tree.layout, self.values[index].astype(float))
            found |= ((mass == 0) & (parent_mass > 0))[self.weights[index] > 0].any(0)
        return found

    def chunks(self) -> Iterator[tuple[np.ndarray, Chunk]]:
        """Each chunk, with the positions of its rows."""
        return iter(self._cached) if self._keep else self._stream()

    @cached_property
    def _cached(self) -> list[tuple[np.ndarray, Chunk]]:
        with jax.enable_x64(True):
            return [(index, jax.device_put(chunk)) for index, chunk in self._stream()]

    def _stream(self) -> Iterator[tuple[np.ndarray, Chunk]]:
        """The chunks, computed as they are needed and not kept."""
        family = self.family
        size = _chunk_size(max(len(self._complete), 256), self.width)
        for index in _runs(self._complete, size):
            x, weight = self._padded(index, size)
            logs = np.zeros((self.width, size))
            logs[: family.n_branches] = log_proportions(family.tree.layout, x).T
            log_total = np.log(x.sum(1)) if family.has_total else None
            yield index, Chunk(Complete(logs, log_total), weight, self._in_units(x, -np.log(x).sum(1)))

        size, most_gaps = self._censored_shape
        for index in _runs(self._censored, size):
            x, weight = self._padded(index, size)
            gaps = find_gaps(self._layout, x, family.standard_limits, most_gaps)
            statistics = Censored(gaps, self._layout, () if family.has_total else None)
            yield index, Chunk(statistics, weight, self._in_units(x, gaps.log_base))

    def _padded(self, index: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
        weight = np.zeros(size)
        weight[: len(index)] = self.weights[index]
        return self.family.standardize(self.values[np.resize(index, size)]), weight

    def _in_units(self, x: np.ndarray, log_base: np.ndarray) -> np.ndarray:
        units = self.family.units
        return log_base if units is None else log_base - (x > 0) @ np.log(units)

    @cached_property
    def _layout(self) -> Layout:
        """The tree's layout, with spare nests that hang from themselves and so never hold any mass."""
        layout = self.family.tree.layout
        if not self.roomy:
            return layout
        root, size = layout.n_blocks - 1, layout.n_leaves - 1
        renumber = np.r_[:root, size - 1, size].astype(np.int32)
        jumps = np.full(((size - 1).bit_length(), size), size, np.int32)
        jumps[: len(layout.jumps), renumber[:-1]] = renumber[layout.jumps]
        return Layout(
            np.concatenate([renumber[layout.block], np.arange(root, size - 1, dtype=np.int32)]), jumps
        )


def _chunk_size(rows: int, width: int) -> int:
    """The smallest size that takes the rows in two chunks, among those that fit in the cache."""
    sizes = [size for size in CHUNK_SIZES if size * width <= CHUNK_CELLS] or [CHUNK_SIZES[0]]
    return next((size for size in sizes if rows <= 2 * size), sizes[-1])


def _runs(index: np.ndarray | range, size: int) -> Iterator[np.ndarray]:
    for start in range(0, len(index), size):
        run = index[start : start + size]
        yield np.arange(run.start, run.stop) if isinstance(run, range) else run
