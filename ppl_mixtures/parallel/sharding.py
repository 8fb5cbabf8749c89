"""Where a table's rows are: in this process, or sharded over the devices of several."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

import jax
import numpy as np


class Sharding(NamedTuple):
    """Across hosts, every process must make the same calls in the same order."""

    devices: tuple[Any, ...] = (None,)
    """This process's devices, which take the chunks in turn."""
    across_hosts: bool = False

    @classmethod
    def of(cls, X: Any) -> "Sharding":
        if not isinstance(X, jax.Array):
            return cls()
        return cls(tuple(shard.device for shard in X.addressable_shards), not X.is_fully_addressable)

    @property
    def host(self) -> int:
        return jax.process_index() if self.across_hosts else 0

    def gather(self, array: Any) -> np.ndarray:
        """Every host's array, stacked."""
        if not self.across_hosts:
            return np.asarray(array)[None]
        from jax.experimental import multihost_utils

        with jax.enable_x64(True):
            return np.array(multihost_utils.process_allgather(np.asarray(array)))

    def total(self, arrays: Any) -> Any:
        """The sum over hosts of each array in a pytree, in one exchange."""
        if not self.across_hosts:
            return arrays
        leaves, structure = jax.tree.flatten(arrays)
        flat = self.gather(np.concatenate([np.ravel(leaf) for leaf in leaves], dtype=float)).sum(0)
        pieces = np.split(flat, np.cumsum([np.size(leaf) for leaf in leaves])[:-1])
        shaped = (piece.reshape(np.shape(leaf))[()] for piece, leaf in zip(pieces, leaves, strict=True))
        return jax.tree.unflatten(structure, shaped)

    def rows(self, values: Any, index: np.ndarray) -> Any:
        """Rows by their positions in the whole table, in which the hosts' rows follow one another."""
        if not self.across_hosts:
            return values[index]
        index = index - self.gather(len(values))[: self.host].sum()
        own = (index >= 0) & (index < len(values))
        picked = np.zeros((len(index), values.shape[1]))
        picked[own] = values[index[own]]
        return self.total(picked)

    @contextmanager
    def together(self) -> Iterator[None]:
        """Makes one host's bad input an error on all, so that none is left waiting."""
        try:
            yield
        except ValueError:
            self.gather(1)
            raise
        if (failed := np.flatnonzero(self.gather(0))).size:
            raise ValueError(f"Process {failed[0]} could not use its rows of X; its own error says why.")


def local_rows(X: jax.Array) -> np.ndarray:
    """This process's rows of an array, in order."""
    if X.is_fully_addressable:
        return np.asarray(X)
    shards = sorted(
        (s for s in X.addressable_shards if s.replica_id == 0), key=lambda s: s.index[0].start or 0
    )
    if X.ndim != 2 or X.sharding.shard_shape(X.shape)[1] != X.shape[1] or X.is_fully_replicated:
        raise ValueError(f"X has the sharding {X.sharding}; shard it by rows, and keep each row whole.")
    return np.concatenate([shard.data for shard in shards]) if shards else np.zeros((0, X.shape[1]))


def without_mesh() -> AbstractContextManager[object]:
    """Suspends any mesh that the caller has set. Older versions of JAX do not take `set_mesh(None)`."""
    return jax.set_mesh(jax.sharding.Mesh(np.empty((), object), ()))
