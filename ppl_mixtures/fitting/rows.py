"""The weighted rows of a table, as chunks of the statistics that a family reads."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from functools import cached_property, partial
from itertools import cycle
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jaxtyping import Float
from scipy import sparse

from ppl_mixtures.arrays import AnyArray
from ppl_mixtures.families.factor import Parameters, Responsibilities, Statistics
from ppl_mixtures.families.family import Family, Values, Weights
from ppl_mixtures.parallel.chunks import Positions
from ppl_mixtures.parallel.sharding import Sharding, without_mesh
from ppl_mixtures.parallel.threads import in_threads

CACHE_CELLS, MAPPED_CACHE_CELLS = 2**29, 2**26
"""The statistics of a larger table, or of a larger memory map, are computed anew in each E-step."""

Result = TypeVar("Result")


class Chunk(NamedTuple):
    """Rows that the E-step takes together, on the host or on a device."""

    statistics: Statistics
    weights: Float[AnyArray, " rows"]


class Rows:
    """Weighted rows, read as a family reads them.

    Parameters
    ----------
    cache
        Whether to keep the statistics, which is not worth it if the rows are read only once.
    sharding
        Where the rows are. Across hosts, `values` are this host's, and sums and counts cover all.
    """

    def __init__(
        self,
        family: Family,
        values: Values,
        weights: Weights | None = None,
        *,
        cache: bool = True,
        sharding: Sharding | None = None,
    ) -> None:
        self.family, self.values, self.sharding = family, values, sharding or Sharding()
        self.is_weighted = weights is not None
        self.weights = np.broadcast_to(1.0, len(self)) if weights is None else weights
        self.count = float(self.sharding.total(len(self) if weights is None else weights.sum()))
        limit = MAPPED_CACHE_CELLS if isinstance(values, np.memmap) else CACHE_CELLS
        self._cache = cache and len(self) * len(family.tree.parents) <= limit
        self._is_narrowed = False
        self._compiled: dict[Callable, Callable] = {}

    def __len__(self) -> int:
        return self.values.shape[0]

    @cached_property
    def n_incomplete(self) -> int:
        """How many rows on this host have a cell that was not measured. A count of zero is measured."""
        if self.family.uncensored is self.family or self.values.min(initial=1) > 0:
            return 0
        return int(np.count_nonzero(~(self.values.min(1) > 0)))

    @cached_property
    def is_mostly_zeros(self) -> bool:
        """Whether under half of the cells hold a positive value."""
        seen = self.values > 0
        n_seen = self.weights @ (np.diff(seen.indptr) if sparse.issparse(seen) else seen.sum(1))
        return bool(n_seen < self.count * self.values.shape[1] / 2)

    def subset(self, index: np.ndarray, weights: Weights) -> "Rows":
        return Rows(self.family, self.values[index], weights)

    def with_family(self, family: Family) -> "Rows":
        """The same rows as another family reads them; themselves if it is theirs."""
        if family is self.family:
            return self
        return Rows(family, self.values, self.weights if self.is_weighted else None, sharding=self.sharding)

    def completed(
        self, parameters: Parameters | None = None, responsibilities: Responsibilities | None = None
    ) -> "Rows":
        """These rows with plausible values in the cells that were not measured; themselves if all were."""
        values = self.family.complete(self.values, parameters, responsibilities)
        return self if values is self.values else Rows(self.family.uncensored, values, self.weights)

    def narrowed(self, parameters: Parameters) -> "Rows":
        """These rows, for E-steps near these parameters. They may score lower elsewhere, but never higher."""
        if self._is_narrowed or not self._cache or not self.n_incomplete:
            return self

        def narrow(item: tuple[Positions, Chunk]) -> tuple[Positions, Chunk]:
            positions, (statistics, weights) = item
            return positions, Chunk(self.family.narrowed(statistics, parameters), weights)

        chunks = list(in_threads(narrow, self._cached_chunks))
        if all(
            new[1].statistics is old[1].statistics
            for new, old in zip(chunks, self._cached_chunks, strict=True)
        ):
            return self
        rows = copy(self)
        rows._cached_chunks, rows._is_narrowed = chunks, True
        return rows

    @cached_property
    def statistics(self) -> Statistics:
        """The statistics of all the rows at once, which must be complete and few enough to hold."""
        if len(self._plan) == 1 and self._plan[0][1] is None:
            return self._cached_chunks[0][1].statistics
        return self.family.statistics(self.values)

    def map(self, function: Callable[..., Result], *arguments: Any) -> Iterator[tuple[Positions, Result]]:
        """Each chunk's positions and `function(family, chunk, *arguments)`, which a device runs compiled."""

        def apply(item: tuple[Positions, Chunk]) -> tuple[Positions, Result]:
            positions, chunk = item
            if isinstance(chunk.weights, np.ndarray):
                return positions, function(self.family, chunk, *arguments)
            compiled = self._compiled.setdefault(function, jax.jit(partial(function, self.family)))
            with _in_float64():
                return positions, jax.tree.map(np.array, compiled(chunk, *arguments))

        if self._cache:
            return in_threads(apply, self._cached_chunks)
        return in_threads(lambda planned: apply(self._read(planned)), self._plan)

    @cached_property
    def _plan(self) -> list[tuple[Positions, jax.Device | None]]:
        return list(zip(self.family.chunks(self.values), cycle(self.sharding.devices)))

    @cached_property
    def _cached_chunks(self) -> list[tuple[Positions, Chunk]]:
        return list(in_threads(self._read, self._plan))

    def _read(self, planned: tuple[Positions, jax.Device | None]) -> tuple[Positions, Chunk]:
        """A chunk goes to its device only if all its statistics are plain arrays."""
        positions, device = planned
        chunk = Chunk(self.family.statistics(self.values[positions]), np.array(self.weights[positions]))
        if device is not None and all(isinstance(each, np.ndarray) for each in chunk.statistics.values()):
            with _in_float64():
                chunk = jax.device_put(chunk, device)
        return positions, chunk


@contextmanager
def _in_float64() -> Iterator[None]:
    """A chunk is on one device, so any mesh that the caller has set does not apply to it."""
    with jax.enable_x64(True), jax.default_matmul_precision("highest"), without_mesh():
        yield
