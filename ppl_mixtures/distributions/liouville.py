"""Positive vectors: a Dirichlet tree for the direction, times an independent beta prime total."""

from collections.abc import Sequence
from functools import lru_cache
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpyro.distributions import constraints

from ppl_mixtures.arrays import AnyArray, join, pair, safe_log
from ppl_mixtures.blocks import Blocks
from ppl_mixtures.distributions import beta_prime, boundary, tree_density
from ppl_mixtures.distributions.base import positive_vector
from ppl_mixtures.distributions.continuous import ContinuousFamily
from ppl_mixtures.distributions.dirichlet_tree import DirichletTree
from ppl_mixtures.distributions.parameters import (
    Named,
    Numbers,
    as_floats,
    as_named_vector,
    as_tree,
    as_vector,
    own_names,
)
from ppl_mixtures.trees import Tree

flat = lru_cache(Tree.flat)


class LiouvilleFamily(ContinuousFamily):
    """The distribution of `units * total * direction`, in any notation."""

    support = constraints.independent(constraints.nonnegative, 1)
    alpha: Float[AnyArray, "*#batch"]
    beta: Float[AnyArray, "*#batch"]
    scale: Float[AnyArray, "*#batch"]
    units: Float[AnyArray, "*#batch leaves"] | None

    @property
    def direction(self) -> DirichletTree:
        """The distribution of `x / units`, divided by its sum."""
        return DirichletTree(self.branch_concentration, self.tree)

    @property
    def natural_parameters(self) -> Float[AnyArray, "*batch entries"]:
        return join(self.branch_concentration, pair(self.alpha, self.beta))

    @property
    def _blocks(self) -> Blocks:
        of_branch, size = self._tree_blocks
        return Blocks(np.append(of_branch, [size, size]), size + 1)

    def _log_units(self) -> Array:
        return jnp.zeros(1, self.branch_concentration.dtype) if self.units is None else jnp.log(self.units)

    def _without_units(self, value: Array) -> Array:
        value = value.astype(jnp.result_type(value, self.branch_concentration))
        return value if self.units is None else value / self.units

    @jax.jit
    def _log_prob(self, value: Array) -> Array:
        x = self._without_units(value)
        total = x.sum(-1)
        inside = (total >= 0) & (total < jnp.inf)
        total = jnp.where(inside, total, 1)
        direction = tree_density.log_prob(self.tree, self.branch_concentration, x, total="any")
        return jnp.where(inside, self._with_total(direction, total, safe_log(total)), -jnp.inf)

    @jax.jit
    def _log_prob_from_log(self, log_value: Array) -> Array:
        inside = (log_value < jnp.inf).all(-1)
        layout, log_x = self.tree.layout, jnp.where(inside[..., None], log_value, 0) - self._log_units()
        log_masses = layout.log_masses(log_x)
        log_b, log_total = tree_density.log_shares(layout, log_x, log_masses), log_masses[..., -1]
        direction = tree_density.log_prob_from_log(self.tree, self.branch_concentration, log_b)
        return jnp.where(inside, self._with_total(direction, jnp.exp(log_total), log_total), -jnp.inf)

    def _with_total(self, direction: Array, total: Array, log_total: Array) -> Array:
        """Adds the total's log density and the Jacobian. At the origin, its power `alpha - A` decides."""
        origin = log_total == -jnp.inf
        log_total = jnp.where(origin, 0, log_total)
        log_odds = log_total - jnp.log(self.scale)
        size = beta_prime.log_density(self.alpha, self.beta, total / self.scale, log_odds, origin)
        value = direction + size - len(self.tree.leaves) * log_total - self._log_units().sum(-1)
        root_total = self._tree_blocks.total(self.branch_concentration)[..., -1]
        at_origin = boundary.verdict(origin * boundary.votes(self.alpha, root_total))
        return jnp.where(jnp.minimum(value, at_origin) == -jnp.inf, -jnp.inf, value + at_origin)

    @jax.jit
    def _statistics(self, value: Array) -> Array:
        x = self._without_units(value)
        log_odds = safe_log(x.sum(-1)) - jnp.log(self.scale)
        return join(
            tree_density.log_shares_of(self.tree.layout, x), jax.nn.log_sigmoid(pair(log_odds, -log_odds))
        )

    def _log_parts(self, log_b: Array) -> Array:
        log_total = log_b[..., -2] - log_b[..., -1] + jnp.log(self.scale)
        return self._down_to_leaves(log_b) + log_total[..., None] + self._log_units()

    def _log_size_moments(self) -> tuple[Array, Array]:
        has_mean, has_variance = self.beta > 1, self.beta > 2
        log_mean = jnp.log(self.scale) + jnp.log(self.alpha / jnp.where(has_mean, self.beta - 1, 1))
        log_ratio = jnp.log1p(1 / self.alpha) + jnp.log1p(1 / jnp.where(has_variance, self.beta - 2, 1))
        return (
            jnp.where(has_mean, log_mean, jnp.inf)[..., None] + self._log_units(),
            jnp.where(has_variance, log_ratio, jnp.inf)[..., None],
        )


class InvertedBetaLiouville(LiouvilleFamily):
    """A positive vector whose direction and total are independent.

    With `s` the total, the direction `x / s` follows a Dirichlet or a Dirichlet tree, and `s / (s + scale)`
    follows a `Beta(alpha, beta)`. For `D` parts:

        log p(x) = log p(x / s) + (alpha - D) log(s) + beta log(scale) - (alpha + beta) log(s + scale)
                   - log B(alpha, beta)

    The mean is infinite unless `beta > 1`, and the variance unless `beta > 2`.

    Parameters
    ----------
    concentration : array of shape (..., branches), or labelled by branch
        The direction's parameters: one for each part, or with a tree, one for each of `tree.branches`.
    alpha : float or array
        The total's shape near zero.
    beta : float or array
        The total's tail index. The smaller it is, the heavier the tail.
    scale : float or array, default=1.0
        The total's scale, often written lambda.
    tree : Tree or str, optional
        The direction's tree. By default it is flat, and takes its names from any labels of the parameters.
    units : array of shape (..., leaves), or labelled by leaf, optional
        What each part is divided by before all of the above applies.
    validate_args : bool, optional
        Whether to check parameters and observed values. The default is NumPyro's setting.

    Raises
    ------
    ValueError
        If a parameter is not positive and finite, or its shape or labels do not fit.

    References
    ----------
    Hu, C., Fan, W., Du, J.-X. and Bouguila, N. (2019). A novel statistical approach for clustering positive
    data based on finite inverted Beta-Liouville mixture models. Neurocomputing, 333, 110-123.

    Examples
    --------
    >>> print(f"{InvertedBetaLiouville([2, 3, 4], alpha=5, beta=6, scale=2).log_prob([1, 2, 3]):.4f}")
    -5.9413
    """

    arg_constraints: ClassVar = {
        "concentration": positive_vector,
        "alpha": constraints.positive,
        "beta": constraints.positive,
        "scale": constraints.positive,
        "units": positive_vector,
    }
    reparametrized_params: ClassVar = list(arg_constraints)

    def __init__(
        self,
        concentration: Named,
        alpha: Numbers,
        beta: Numbers,
        scale: Numbers = 1.0,
        tree: Tree | str | None = None,
        units: Named | None = None,
        *,
        validate_args: bool | None = None,
    ) -> None:
        where = self._where
        if tree is None:
            names = own_names(concentration) or own_names(units)
            tree = flat(names or as_vector(where("concentration"), concentration, at_least=2).shape[-1])
        self.tree = as_tree(where("tree"), tree)
        self.concentration = as_named_vector(where("concentration"), concentration, self.tree.branches)
        self.alpha = as_floats(where("alpha"), alpha)
        self.beta = as_floats(where("beta"), beta)
        self.scale = as_floats(where("scale"), scale)
        self.units = None if units is None else as_named_vector(where("units"), units, self.tree.leaves)
        super().__init__(validate_args=validate_args)

    @property
    def branch_concentration(self) -> Float[AnyArray, "*batch branches"]:
        return self.concentration

    def _labels(self, name: str) -> Sequence[str]:
        return self.tree.leaves if name == "units" else super()._labels(name)


class InvertedDirichlet(LiouvilleFamily):
    """The first `D` parts of a Dirichlet on `D + 1`, divided by the last. With `A` the sum of all the `a`:

        log p(x) = sum (a - 1) log(x) - A log(1 + sum(x)) - log B(a)

    It is the `InvertedBetaLiouville` with `alpha = sum(a[:-1])` and `beta = a[-1]`.

    Parameters
    ----------
    concentration : array of shape (..., parts + 1)
        The Dirichlet's parameters, at least three. Any labels but the last name the parts.
    validate_args : bool, optional
        Whether to check parameters and observed values. The default is NumPyro's setting.

    Raises
    ------
    ValueError
        If a parameter is not positive and finite, or its shape or labels do not fit.

    References
    ----------
    Tiao, G. G. and Guttman, I. (1965). The inverted Dirichlet distribution with applications. Journal of the
    American Statistical Association, 60(311), 793-805.

    Examples
    --------
    >>> np.asarray(InvertedDirichlet([2, 3, 5]).mean, float).round(3)
    array([0.5 , 0.75])
    """

    arg_constraints: ClassVar = {"concentration": positive_vector}
    reparametrized_params: ClassVar = list(arg_constraints)
    scale = 1.0
    units = None

    def __init__(self, concentration: Named, *, validate_args: bool | None = None) -> None:
        where, names = self._where("concentration"), own_names(concentration)
        values = as_named_vector(where, concentration, names) if names else concentration
        self.concentration = as_vector(where, values, at_least=3)
        self.tree = flat(names[:-1] if names else self.concentration.shape[-1] - 1)
        super().__init__(validate_args=validate_args)

    @property
    def branch_concentration(self) -> Float[AnyArray, "*batch branches"]:
        return self.concentration[..., :-1]

    @property
    def alpha(self) -> Float[AnyArray, "*batch"]:
        return self.branch_concentration.sum(-1)

    @property
    def beta(self) -> Float[AnyArray, "*batch"]:
        return self.concentration[..., -1]

    def _labels(self, name: str) -> Sequence[str]:
        return ()
