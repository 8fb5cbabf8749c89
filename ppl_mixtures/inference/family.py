"""What stays fixed while a mixture is fitted, and what moves."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Float
from numpyro.distributions import Distribution
from scipy.special import betaln, gammaln

from ppl_mixtures.arrays import namespace
from ppl_mixtures.blocks import Blocks
from ppl_mixtures.distributions import DirichletTree, InvertedBetaLiouville
from ppl_mixtures.inference.prior import Prior
from ppl_mixtures.trees import Tree

LOSS_PRIOR = (0.1, 50.0)
"""The Beta prior on the chance that a branch is lost."""


class Parameters(NamedTuple):
    """A mixture's parameters."""

    weights: Float[np.ndarray, " components"]
    concentration: Float[np.ndarray, "components entries"]
    """The tree's branches and, if the family has a total, alpha and beta."""
    log_scale: Float[np.ndarray, " components"] | None = None
    lost: Float[np.ndarray, "components branches"] | None = None
    """The chance that a branch is lost: 0 where it is not learned, and None if there are no zeros."""

    def take(self, components: np.ndarray) -> Self:
        return jax.tree.map(lambda field: field[components], self)

    def join(self, other: Self) -> Self:
        return jax.tree.map(lambda *fields: np.concatenate(fields), self, other)


class Penalty(NamedTuple):
    """A `Prior` with its defaults filled in. All zeros is maximum likelihood.

    A log concentration has the density `a^shape exp(-rate a) / (1 + a)^tail`: a Gamma's or a beta prime's.
    """

    shape: float = 0.0
    rate: float = 0.0
    log_scale_mean: float = 0.0
    log_scale_precision: float = 0.0
    tail: float = 0.0

    def log_kernel(self, a: np.ndarray) -> np.ndarray:
        return self.shape * np.log(a) - self.rate * a - self.tail * np.log1p(a)

    def log_density(self, a: np.ndarray) -> np.ndarray:
        if self.tail:
            return self.log_kernel(a) - betaln(self.shape, self.tail - self.shape)
        return self.log_kernel(a) + self.shape * np.log(self.rate) - gammaln(self.shape)

    def slope(self, a: np.ndarray) -> np.ndarray:
        """The log density's derivative in `log a`."""
        return self.shape - self.rate * a - self.tail * a / (1 + a)

    def bend(self, a: np.ndarray) -> np.ndarray:
        """`-a^2` times its second derivative in `a`."""
        return self.shape - self.tail * (a / (1 + a)) ** 2


@dataclass(frozen=True, eq=False)
class Family:
    """The law of one component, up to its parameters: Dirichlet blocks along a tree, and perhaps a total.

    Attributes:
        units: One for each column, if rows are positive vectors; None if they are compositions.
        limits: The detection limits, in the table's units or, for compositions, as proportions.
        log_total_moments: The mean and variance of the rows' log totals, which place the scale's prior.
    """

    tree: Tree
    prior: Prior | None
    limits: Float[np.ndarray, " leaves"]
    units: Float[np.ndarray, " leaves"] | None = None
    log_total_moments: tuple[float, float] = (0.0, 0.0)
    tree_is_learned: bool = False

    @property
    def has_total(self) -> bool:
        return self.units is not None

    @property
    def n_branches(self) -> int:
        return len(self.tree.parents)

    @cached_property
    def blocks(self) -> Blocks:
        """One block for each inner node of the tree, and a last one for alpha and beta."""
        layout = self.tree.layout
        total = np.full(2 * self.has_total, layout.n_blocks)
        return Blocks(np.concatenate([layout.block, total]), layout.n_blocks + self.has_total)

    @cached_property
    def scale_prior(self) -> tuple[float, float]:
        """The mean and variance of the log scale's Normal prior."""
        prior, (mean, variance) = self.prior or Prior(), self.log_total_moments
        return (
            mean if prior.log_scale_mean is None else prior.log_scale_mean,
            prior.log_scale_variance or 9 + variance,
        )

    @cached_property
    def penalty(self) -> Penalty:
        if self.prior is None:
            return Penalty()
        return Penalty(self.prior.shape, self.prior.rate, self.scale_prior[0], 1 / self.scale_prior[1])

    def components(self, parameters: Parameters) -> Distribution:
        """The components as one distribution. The parameters may have more axes in front, or be traced."""
        _, a, log_scale, _ = parameters
        if log_scale is None:
            return DirichletTree(a, self.tree)
        scale = namespace(log_scale).exp(log_scale)
        return InvertedBetaLiouville(a[..., :-2], a[..., -2], a[..., -1], scale, self.tree, self.units)

    def centred_on(self, x: Float[np.ndarray, "rows leaves"], weights: Float[np.ndarray, " rows"]) -> Self:
        """The family with the scale's default prior placed by these standardized rows."""
        log_total = np.log(x.sum(1))
        mean = np.average(log_total, weights=weights)
        return replace(self, log_total_moments=(mean, np.average((log_total - mean) ** 2, weights=weights)))

    def standardize(self, x: Float[np.ndarray, "rows leaves"]) -> Float[np.ndarray, "rows leaves"]:
        """The rows as the blocks see them: in float64, divided by the units or by their sums."""
        x = np.asarray(x, np.float64)
        return x / (x @ np.ones((x.shape[1], 1)) if self.units is None else self.units)

    @property
    def standard_limits(self) -> Float[np.ndarray, " leaves"]:
        """The limits for standardized rows."""
        return self.limits if self.units is None else self.limits / self.units
