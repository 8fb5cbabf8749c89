"""The families of compositions and of positive vectors, for rows without zeros."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
from jaxtyping import Float
from numpyro.distributions import Distribution

from ppl_mixtures.arrays import sum_by_index, trigamma
from ppl_mixtures.blocks.priors import GammaPrior, SitePrior
from ppl_mixtures.distributions import DirichletTree
from ppl_mixtures.families.beta_prime import BetaPrimeTotal
from ppl_mixtures.families.direction import PooledDirection, TreeDirection
from ppl_mixtures.families.factor import Factor, Parameters, Statistics
from ppl_mixtures.families.family import Family, Points, Weights
from ppl_mixtures.families.pooled_prior import PooledPrior
from ppl_mixtures.families.prior import Prior
from ppl_mixtures.families.total import Total
from ppl_mixtures.trees import Layout, Tree

Dense = Float[np.ndarray, "rows leaves"]

AMPLE_ROWS, AMPLE_ROWS_PER_COLUMN = 150, 2
"""From both on, pooling gained little in simulations, and took longer."""


def log_statistics(layout: Layout, x: Dense, units: np.ndarray | None = None) -> Statistics:
    """The logs of the rows, which are divided by the units or, without any, by their sums."""
    logs = np.empty((len(layout.block), len(x)))
    leaves = logs[: layout.n_leaves]
    leaves[:] = x.T
    leaves /= leaves.sum(0) if units is None else units[:, None]
    inner = np.log(leaves.sum(0)[None] if layout.n_blocks == 1 else layout.masses(leaves.T).T)
    log_base = -np.log(leaves, out=leaves).sum(0) - (0 if units is None else np.log(units).sum())
    logs[layout.n_leaves :] = inner[:-1]
    logs -= inner if layout.n_blocks == 1 else inner[layout.block]
    return {"log_shares": logs, "log_total": inner[-1], "log_base": log_base}


def standard_scores(columns: Float[np.ndarray, "coordinates rows"], weights: Weights) -> Points:
    """Each coordinate with weighted mean 0 and variance 1."""
    weights = weights / weights.sum()
    points = columns - (columns @ weights)[:, None]
    points /= np.sqrt(points**2 @ weights + 1e-24)[:, None]
    return points.T


@dataclass(frozen=True, eq=False)
class Compositions(Family):
    """Rows of proportions, which follow a Dirichlet tree."""

    tree: Tree
    priors: Mapping[str, SitePrior]

    @cached_property
    def direction(self) -> TreeDirection:
        if isinstance(prior := self.priors["concentration"], PooledPrior):
            return PooledDirection(self.tree, prior.gamma, prior)
        return TreeDirection(self.tree, prior)  # type: ignore[arg-type]

    @cached_property
    def factors(self) -> tuple[Factor, ...]:  # type: ignore[override]
        return (self.direction,)

    @property
    def tree_prior(self) -> GammaPrior:
        return self.direction.prior

    def statistics(self, values: Dense) -> Statistics:
        return log_statistics(self.tree.layout, values, self.units)

    def coordinates(self, statistics: Statistics, weights: Weights) -> Points:
        return standard_scores(statistics["log_shares"], weights)

    def components(self, parameters: Parameters) -> Distribution:
        return DirichletTree(parameters["concentration"], self.tree)

    def relative_variances(self, parameters: Parameters) -> Float[np.ndarray, "components leaves"]:
        a, layout = parameters["concentration"], self.tree.layout
        of_nodes = trigamma(sum_by_index(a, layout.block, layout.n_blocks))
        return layout.path_sums(trigamma(a) - of_nodes[:, layout.block])[:, : layout.n_leaves]

    def standardize(self, values: Dense) -> Dense:
        values = np.asarray(values, np.float64)
        return values / (values @ np.ones((values.shape[1], 1)))

    def with_default_priors(self, values: Dense, weights: Weights) -> Self:
        """Pooling is for small or wide tables. With ample rows, the weak Gamma prior takes its place."""
        if weights.sum() < max(AMPLE_ROWS, AMPLE_ROWS_PER_COLUMN * len(self.tree.leaves)):
            return self
        return self.replace(priors={**self.priors, "concentration": self.tree_prior})


@dataclass(frozen=True, eq=False)
class PositiveVectors(Compositions):
    """Rows of positive amounts. Divided by the units, their proportions and their total are independent."""

    units: Float[np.ndarray, " leaves"] = field(kw_only=True)
    total_type: type[Total] = BetaPrimeTotal
    prior: Prior | None = None
    """The user's setting, from which `with_default_priors` makes the total's priors."""

    @cached_property
    def total(self) -> Total:
        return self.total_type(self.priors)

    @cached_property
    def factors(self) -> tuple[Factor, ...]:  # type: ignore[override]
        return self.direction, self.total

    def coordinates(self, statistics: Statistics, weights: Weights) -> Points:
        return standard_scores(np.vstack([statistics["log_shares"], statistics["log_total"]]), weights)

    def components(self, parameters: Parameters) -> Distribution:
        return self.total.liouville(parameters, self.tree, self.units)

    def relative_variances(self, parameters: Parameters) -> Float[np.ndarray, "components leaves"]:
        return super().relative_variances(parameters) + self.total.log_variance(parameters)[:, None]

    def standardize(self, values: Dense) -> Dense:
        return np.asarray(values, np.float64) / self.units

    def with_default_priors(self, values: Dense, weights: Weights) -> Self:
        log_total = np.log(self.standardize(values).sum(1))
        mean = np.average(log_total, weights=weights)
        variance = np.average((log_total - mean) ** 2, weights=weights)
        priors = super().with_default_priors(values, weights).priors
        return self.replace(priors={**priors, **self.total_type.default_priors(self.prior, mean, variance)})

    def fixed_values(self) -> dict[str, Any]:
        return {"units": self.units}
