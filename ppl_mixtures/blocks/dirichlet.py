"""Independent Dirichlets whose concentrations lie side by side on one axis."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Float, Int

from ppl_mixtures.arrays import AnyArray, namespace, special, sum_by_index


class Blocks(NamedTuple):
    """Says which block each entry of the last axis belongs to. Works on NumPy and JAX arrays alike.

    In the formulas, `a` is an entry's concentration and `A` the total of its block.
    """

    of_entry: Int[AnyArray, " entries"]
    size: int

    def total(self, values: Float[AnyArray, "*batch entries"]) -> Float[AnyArray, "*batch blocks"]:
        """The sum over each block."""
        return sum_by_index(values, self.of_entry, self.size)

    def spread(self, values: Float[AnyArray, "*batch blocks"]) -> Float[AnyArray, "*batch entries"]:
        """Each block's value, repeated for its entries."""
        if self.size == 1 and namespace(values) is jnp:
            return jnp.broadcast_to(values, (*values.shape[:-1], len(self.of_entry)))
        return values[..., self.of_entry]

    def log_normalizer(self, a: Float[AnyArray, "*batch entries"]) -> Float[AnyArray, "*batch blocks"]:
        """`sum(lgamma(a)) - lgamma(A)`, the log of the multivariate beta function."""
        gammaln = special(a).gammaln
        return self.total(gammaln(a)) - gammaln(self.total(a))

    def mean_log(self, a: Float[AnyArray, "*batch entries"]) -> Float[AnyArray, "*batch entries"]:
        """`digamma(a) - digamma(A)`: the mean log proportion, and the gradient of the log normalizer."""
        digamma = special(a).digamma
        return digamma(a) - self.spread(digamma(self.total(a)))
