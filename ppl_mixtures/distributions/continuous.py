"""What the continuous distributions share: log space, moments, entropy and the exponential-family form."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from ppl_mixtures.arrays import AnyArray
from ppl_mixtures.blocks import Blocks, centered
from ppl_mixtures.blocks.sampling import sample_log_proportions
from ppl_mixtures.distributions.base import TreeDistribution, compiled_sampler
from ppl_mixtures.distributions.parameters import Named, require
from ppl_mixtures.trees.layout import common_ancestors


class ContinuousFamily(TreeDistribution):
    """Independent Dirichlet blocks and a Jacobian:

        log p(x) = natural_parameters . sufficient_statistics(x) - log_normalizer - sum(log(x))

    As written here, `x` is the composition that the tree's blocks multiply out to. A subclass that scales
    it by a random total extends the private methods.
    """

    @property
    def natural_parameters(self) -> Float[AnyArray, "*batch entries"]:
        """The concentrations of all the blocks: the branches', then `alpha` and `beta` if there are any."""
        return self.branch_concentration

    @property
    def _blocks(self) -> Blocks:
        return self._tree_blocks

    def check_observed(self, value: Float[np.ndarray, "*rows leaves"]) -> None:
        super().check_observed(value)
        remedy = (
            "the density is zero or infinite there. If a zero means too little to detect, wrap the "
            "distribution in ZeroCensored with a detection limit; for counts, use DirichletTreeMultinomial"
        )
        require(self._observed, value, value > 0, remedy, self.tree.leaves)

    def sufficient_statistics(self, value: Named) -> Float[Array, "... entries"]:
        """The log proportion that goes with each natural parameter."""
        return self._statistics(self._as_event("value", value))

    def _statistics(self, value: Array) -> Array:
        raise NotImplementedError

    @property
    @jax.jit
    def log_normalizer(self) -> Float[Array, "*batch"]:
        """`sum(lgamma(a)) - lgamma(A)`, summed over the blocks."""
        return self._full(centered.log_normalizer(self._blocks, self.natural_parameters), 0)

    @property
    @jax.jit
    def fisher_information(self) -> Float[Array, "*batch entries entries"]:
        """The Hessian of the log normalizer, which is the covariance of the sufficient statistics."""
        return self._full(centered.fisher_information(self._blocks, self.natural_parameters), 2)

    def sample_log(self, key: PRNGKeyArray, sample_shape: Sequence[int] = ()) -> Float[Array, "... leaves"]:
        """The logs of the draws that `sample` gives, right even where those underflow."""
        return self._sample_log(key, (*sample_shape, *self.current_batch_shape()))

    def log_prob_from_log(self, log_value: Named) -> Float[Array, "*batch"]:
        """`log_prob(exp(log_value))`, right even where the exponential underflows."""
        return self._log_prob_from_log(self._as_event("log_value", log_value))

    def _log_prob_from_log(self, log_value: Array) -> Array:
        raise NotImplementedError

    @compiled_sampler
    def _sample_log(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
        a = self.natural_parameters
        log_b = sample_log_proportions(key, self._blocks, jnp.broadcast_to(a, (*shape, a.shape[-1])))
        return self._log_parts(log_b)

    @compiled_sampler
    def _sample(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
        """Parts are kept within the range of floats, so that a draw has a finite density."""
        logs = self._sample_log(key, shape)
        tiny = jnp.finfo(logs.dtype).tiny
        ceiling = -jnp.log(2 * logs.shape[-1] * tiny)
        return jnp.maximum(jnp.exp(jnp.minimum(logs, ceiling)), tiny)

    def _log_parts(self, log_b: Float[Array, "*batch entries"]) -> Float[Array, "*batch leaves"]:
        """`log(x)` from the blocks' log proportions. It is linear in them."""
        return self._down_to_leaves(log_b)

    def _down_to_leaves(self, values: Array) -> Array:
        return self.tree.layout.path_sums(values[..., : len(self.tree.parents)])[..., : len(self.tree.leaves)]

    def _log_size_moments(self) -> tuple[Array, Array]:
        """For the factor `s` that scales each part, `log(E s)` and `log(E s^2 / (E s)^2)`."""
        zero = jnp.zeros(1, self.branch_concentration.dtype)
        return zero, zero

    def _log_mean(self) -> Array:
        log_means = centered.log_mean(self._tree_blocks, self.branch_concentration)
        return self._full(self._down_to_leaves(log_means) + self._log_size_moments()[0])

    def _log_square_ratios(self) -> Float[Array, "*batch branches"]:
        """`log(E m^2 / (E m)^2)` for the mass `m` under each branch."""
        ratios = centered.log_square_ratio(self._tree_blocks, self.branch_concentration)
        return self.tree.layout.path_sums(ratios)

    @property
    @jax.jit
    def mean(self) -> Float[Array, "*batch leaves"]:
        """The product of `a / A` along the path to each leaf, times the mean size."""
        return jnp.exp(self._log_mean())

    @property
    @jax.jit
    def variance(self) -> Float[Array, "*batch leaves"]:
        """`mean^2 (prod((1 + 1 / a) / (1 + 1 / A)) - 1)` along the path, with a like factor for the size."""
        ratio = self._log_square_ratios()[..., : len(self.tree.leaves)] + self._log_size_moments()[1]
        return _covariance(2 * self._log_mean(), ratio)

    @property
    @jax.jit
    def covariance_matrix(self) -> Float[Array, "*batch leaves leaves"]:
        """As `variance`, along the path that two leaves share, with `1 / (1 + 1 / A)` where they part."""
        n_leaves, ratios = len(self.tree.leaves), self._log_square_ratios()
        above = jnp.concatenate([ratios[..., n_leaves:], jnp.zeros_like(ratios[..., :1])], -1)
        parting = above - jnp.log1p(1 / self._tree_blocks.total(self.branch_concentration))
        by_node = jnp.concatenate([ratios[..., :n_leaves], parting], -1) + self._log_size_moments()[1]
        log_mean = self._log_mean()
        shared = by_node.take(common_ancestors(self.tree.layout), -1)
        return _covariance(log_mean[..., None] + log_mean[..., None, :], shared)

    @property
    @jax.jit
    def mean_log(self) -> Float[Array, "*batch leaves"]:
        """`E log(x)`: the sum of `digamma(a) - digamma(A)` along each path, plus the mean log size."""
        blocks, a = self._blocks, self.natural_parameters
        return self._full(self._log_parts(centered.log_mean(blocks, a) - centered.jensen_gap(blocks, a)))

    @jax.jit
    def entropy(self) -> Float[Array, "*batch"]:
        """`log_normalizer - natural_parameters . E sufficient_statistics + sum(mean_log)`."""
        return centered.entropy(self._blocks, self.natural_parameters) + self.mean_log.sum(-1)


def _covariance(log_mean_product: Array, log_ratio: Array) -> Array:
    """`mean_product * expm1(log_ratio)`, whose factors may each leave the range of floats."""
    large = log_ratio > 1
    grown = jnp.exp(log_mean_product + jnp.where(large, log_ratio, 0))
    return grown * jnp.where(large, -1, 1) * jnp.expm1(jnp.where(large, -log_ratio, log_ratio))
