"""Independent Dirichlets whose concentrations lie side by side on one axis."""

import math
from functools import cached_property
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from ppl_mixtures.arrays import AnyArray, namespace, special, sum_by_index

SMALL = 4000
"""A fit sums arrays up to this size so often that it pays to keep their indices."""


class _Fields(NamedTuple):
    of_entry: Int[AnyArray, " entries"]
    size: int


class Blocks(_Fields):
    """Says which block each entry of the last axis belongs to. Works on NumPy and JAX arrays alike.

    In the formulas, `a` is an entry's concentration and `A` the total of its block.
    """

    @cached_property
    def _targets(self) -> dict[tuple[int, ...], np.ndarray]:
        return {}

    def total(self, values: Float[AnyArray, "*batch entries"]) -> Float[AnyArray, "*batch blocks"]:
        """The sum over each block."""
        if type(values) is not np.ndarray or values.size > SMALL:
            return sum_by_index(values, self.of_entry, self.size)
        if (targets := self._targets.get(shape := values.shape)) is None:
            starts = self.size * np.arange(math.prod(shape[:-1]))
            targets = self._targets[shape] = np.add.outer(starts, self.of_entry).ravel()
        sums = np.bincount(targets, values.ravel(), values.size // shape[-1] * self.size)
        return sums.reshape(*shape[:-1], self.size)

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
