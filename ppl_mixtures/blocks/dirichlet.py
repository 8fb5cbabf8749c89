"""Independent Dirichlets whose concentrations lie side by side on one axis."""

from functools import cached_property
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from ppl_mixtures.arrays import AnyArray, namespace, special, sum_by_index

SMALL = 4000
"""Up to so many entries times blocks, a matrix product is the quickest way to sum."""


class _Fields(NamedTuple):
    of_entry: Int[AnyArray, " entries"]
    size: int


class Blocks(_Fields):
    """Says which block each entry of the last axis belongs to. Works on NumPy and JAX arrays alike.

    In the formulas, `a` is an entry's concentration and `A` the total of its block.
    """

    @cached_property
    def children(self) -> Float[np.ndarray, " blocks"]:
        """The number of entries in each block."""
        return np.bincount(self.of_entry, minlength=self.size).astype(float)

    @cached_property
    def _membership(self) -> Float[np.ndarray, "entries blocks"] | None:
        is_small = self.size == 1 or len(self.of_entry) * self.size <= SMALL
        return 1.0 * np.equal.outer(self.of_entry, np.arange(self.size)) if is_small else None

    @cached_property
    def _starts(self) -> Int[np.ndarray, " blocks"] | None:
        """Where each block starts, if they lie one after another."""
        is_sorted = (np.diff(self.of_entry) >= 0).all()
        return np.searchsorted(self.of_entry, np.arange(self.size)) if is_sorted else None

    def total(self, values: Float[AnyArray, "*batch entries"]) -> Float[AnyArray, "*batch blocks"]:
        """The sum over each block, of values that are finite."""
        if type(values) is np.ndarray:
            if (membership := self._membership) is not None:
                return values.dot(membership) if values.ndim < 3 else values @ membership
            if self._starts is not None:
                return np.add.reduceat(values, self._starts, -1)
        return sum_by_index(values, self.of_entry, self.size)

    def spread(self, values: Float[AnyArray, "*batch blocks"]) -> Float[AnyArray, "*batch entries"]:
        """Each block's value, repeated for its entries."""
        if self.size == 1 and namespace(values) is jnp:
            return jnp.broadcast_to(values, (*values.shape[:-1], len(self.of_entry)))
        return values.take(self.of_entry, -1)  # JAX 0.8.1 miscompiles `constants[..., index]`, but not this.

    def log_normalizer(self, a: Float[AnyArray, "*batch entries"]) -> Float[AnyArray, "*batch blocks"]:
        """`sum(lgamma(a)) - lgamma(A)`, the log of the multivariate beta function."""
        gammaln = special(a).gammaln
        return self.total(gammaln(a)) - gammaln(self.total(a))

    def mean_log(self, a: Float[AnyArray, "*batch entries"]) -> Float[AnyArray, "*batch entries"]:
        """`digamma(a) - digamma(A)`: the mean log proportion, and the gradient of the log normalizer."""
        digamma = special(a).digamma
        return digamma(a) - self.spread(digamma(self.total(a)))
