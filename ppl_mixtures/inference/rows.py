"""The rows of a table as chunks of statistics."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, singledispatch
from itertools import cycle
from typing import Any, NamedTuple, Self, TypeVar

import jax
import numpy as np
from jaxtyping import Float, Int

from ppl_mixtures.arrays import AnyArray
from ppl_mixtures.distributions.censoring import Gaps, find_gaps
from ppl_mixtures.inference.family import Family
from ppl_mixtures.inference.place import Place
from ppl_mixtures.inference.threads import in_threads
from ppl_mixtures.trees import Layout

CHUNK_ROWS = 250, 8000
"""The fewest and the most."""
CHUNK_CELLS = 250_000
"""About what fits in a core's cache. With a power of two, a transpose would collide there."""
MAPPED_CACHE_CELLS = 2**26
CACHE_CELLS = 2**29
"""The statistics of larger tables are computed anew in each pass."""

T = TypeVar("T")
Positions = Int[np.ndarray, " rows"]


class Complete(NamedTuple):
    """A chunk of rows without zeros."""

    log_proportions: Float[AnyArray, "branches rows"]
    log_total: Float[AnyArray, " rows"] | None
    weight: Float[AnyArray, " rows"]
    log_base: Float[AnyArray, " rows"]
    """The part of the log density that no parameter changes."""


def slabs(values: np.ndarray) -> Iterator[slice]:
    """Cuts a table into runs of rows that are small enough to copy."""
    step = max(1, CHUNK_CELLS // 2 // values.shape[1])
    return (slice(start, start + step) for start in range(0, len(values), step))


class Logs(NamedTuple):
    """The logs of rows without zeros."""

    proportions: Float[np.ndarray, "branches rows"]
    """Of each branch's share of its parent's mass."""
    total: Float[np.ndarray, " rows"]
    product: Float[np.ndarray, " rows"]


def logs_of(layout: Layout, x: Float[np.ndarray, "rows leaves"], units: np.ndarray | None = None) -> Logs:
    """The logs of the rows divided by the units or, without any, by their sums."""
    logs = np.empty((len(layout.block), len(x)))
    leaves = logs[: layout.n_leaves]
    leaves[:] = x.T
    leaves /= leaves.sum(0) if units is None else units[:, None]
    inner = np.log(leaves.sum(0)[None] if layout.n_blocks == 1 else layout.masses(leaves.T).T)
    product = np.log(leaves, out=leaves).sum(0)
    logs[layout.n_leaves :] = inner[:-1]
    logs -= inner if layout.n_blocks == 1 else inner[layout.block]
    return Logs(logs, inner[-1], product)


class Rows:
    """Weighted rows, read as a family reads them.

    Args:
        roomy: Says that other trees will be tried, so that all should share one compiled pass over the zeros.
        like: Rows whose gaps these should match in shape, for the same reason.
        once: Says that the rows will be read only once, so their statistics are not worth keeping.
        place: Where the rows are. Across hosts, `values` are this one's, and sums and counts cover all.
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
        place: Place | None = None,
    ) -> None:
        self.family, self.values, self.roomy = family, values, roomy
        self.weights = np.broadcast_to(1.0, len(values)) if weights is None else weights
        self.place = place = place or Place()
        self.count = float(place.total(len(values) if weights is None else weights.sum()))
        self.width = 2 * values.shape[1] - 2 if roomy else family.n_branches
        self._keep = not once and len(values) * self.width <= (
            MAPPED_CACHE_CELLS if isinstance(values, np.memmap) else CACHE_CELLS
        )

        self._censored, most_zeros = self._find_zeros()
        self.has_zeros = bool(place.total(len(self._censored)))
        slots = max(4, 1 << (most_zeros - 1).bit_length())
        self._gap_slots: int = like._gap_slots if like else min(slots, values.shape[1] - 1)

    def _find_zeros(self) -> tuple[np.ndarray, int]:
        """The rows that have zeros, and the most that one has."""
        censored, most_zeros = [np.zeros(0, int)], 1
        for slab in slabs(self.values):
            if not self.values[slab].all():
                zeros = (self.values[slab] == 0).sum(1)
                censored.append(slab.start + np.flatnonzero(zeros))
                most_zeros = max(most_zeros, int(zeros.max()))
        return np.concatenate(censored), most_zeros

    def subset(self, index: np.ndarray, weights: np.ndarray) -> Self:
        return type(self)(self.family, self.values[index], weights, roomy=self.roomy, like=self)

    def read_as(self, family: Family) -> Self:
        return type(self)(family, self.values, self.weights, roomy=self.roomy, like=self)

    @property
    def n_censored(self) -> int:
        """The number of rows with zeros."""
        return len(self._censored)

    @cached_property
    def has_gap(self) -> np.ndarray:
        """For each branch, whether some row lacks it while holding a sibling."""
        found = np.zeros(len(self.gap_layout.block), bool)
        for index, gaps in self.censored():
            found[gaps.branch[gaps.used & (self.weights[index, None] > 0)]] = True
        return self.place.total(found[: self.family.n_branches]) > 0

    @cached_property
    def logs(self) -> Logs:
        """For rows without zeros that are few enough to hold."""
        return logs_of(self.family.tree.layout, self.values, self.family.units)

    def map_complete(self, function: Callable[[Positions, Complete], T]) -> Iterator[T]:
        """The function's result for each chunk of the rows without zeros, in order."""
        if self._keep:
            return in_threads(lambda kept: function(*kept), self._kept_complete)
        return in_threads(lambda run: function(*self._read_complete(run)), self._complete_runs)

    def censored(self) -> Iterable[tuple[Positions, Gaps]]:
        """The rows with zeros, chunk by chunk, on `gap_layout`."""
        return self._kept_censored if self._keep else self._read_censored()

    @cached_property
    def _kept_complete(self) -> list[tuple[Positions, Complete]]:
        return list(in_threads(self._read_complete, self._complete_runs))

    @cached_property
    def _kept_censored(self) -> list[tuple[Positions, Gaps]]:
        return list(self._read_censored())

    @cached_property
    def _complete_runs(self) -> list[tuple[Any, Any]]:
        """Each chunk's positions and device."""
        n_rows = len(self.values)
        positions = np.delete(np.arange(n_rows), self._censored) if self.n_censored else range(n_rows)
        size = min(max(CHUNK_CELLS // self.family.n_branches, CHUNK_ROWS[0]), CHUNK_ROWS[1])
        return list(zip(runs(positions, size), cycle(self.place.devices)))

    def _read_complete(self, run: tuple[Any, Any]) -> tuple[Positions, Complete]:
        family, (index, device) = self.family, run
        rows = slice(index.start, index.stop) if isinstance(index, range) else index
        proportions, total, product = logs_of(family.tree.layout, self.values[rows], family.units)
        log_base = -product - (0 if family.units is None else np.log(family.units).sum())
        chunk = Complete(
            proportions, total if family.has_total else None, np.array(self.weights[rows]), log_base
        )
        if device is not None:
            with jax.enable_x64(True):
                chunk = jax.device_put(chunk, device)
        return np.arange(index.start, index.stop) if isinstance(index, range) else index, chunk

    def _read_censored(self) -> Iterator[tuple[Positions, Gaps]]:
        for index in runs(self._censored, max(1, CHUNK_CELLS // 4 // self.width)):
            x = self.family.standardize(self.values[index])
            gaps = find_gaps(self.gap_layout, x, self.family.standard_limits, self._gap_slots)
            if (units := self.family.units) is not None:
                gaps = gaps._replace(log_base=gaps.log_base - (x > 0) @ np.log(units))
            yield index, gaps

    @cached_property
    def gap_layout(self) -> Layout:
        """The tree's layout, with spare nests that hang from themselves and so never hold any mass.

        The likelihood of zeros is slow to compile, so all trees but a given flat one share a shape.
        """
        layout = self.family.tree.layout
        if not self.roomy and layout.n_blocks == 1:
            return layout
        root, size = layout.n_blocks - 1, layout.n_leaves - 1
        renumber = np.r_[:root, size - 1, size].astype(np.int32)
        jumps = np.full(((size - 1).bit_length(), size), size, np.int32)
        jumps[: len(layout.jumps), renumber[:-1]] = renumber[layout.jumps]
        spare = np.arange(root, size - 1, dtype=np.int32)
        return Layout(np.concatenate([renumber[layout.block], spare]), jumps)


@singledispatch
def rows_of(family: Family, *arguments: Any, **options: Any) -> Rows:
    """The kind of `Rows` that goes with a family."""
    return Rows(family, *arguments, **options)


def runs(positions: Any, size: int) -> Iterator[Any]:
    return (positions[start : start + size] for start in range(0, len(positions), size))
