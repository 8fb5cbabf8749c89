"""The factor of a row's proportions: one Dirichlet for each inner node of a tree."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool
from scipy.special import digamma, gammaln

from ppl_mixtures.arrays import trigamma
from ppl_mixtures.blocks import Blocks, newton
from ppl_mixtures.blocks.lengths import block_lengths, is_held_by_prior, rows_tie
from ppl_mixtures.blocks.newton import Entries, PerComponent
from ppl_mixtures.blocks.pooling import Information
from ppl_mixtures.blocks.priors import GammaPrior, SitePrior
from ppl_mixtures.blocks.variational import (
    GammaFactor,
    expected_log_constant,
    factor_at_mode,
    update_concentration,
)
from ppl_mixtures.families.factor import (
    PHANTOM_ROWS,
    ConjugateFactor,
    Parameters,
    Responsibilities,
    RowBranches,
    RowNodes,
    Score,
    Statistics,
    Sums,
    Variational,
    clip_concentration,
)
from ppl_mixtures.families.pooled import Pooled
from ppl_mixtures.families.pooled_prior import PooledPrior
from ppl_mixtures.families.reparameterization import Funnel
from ppl_mixtures.trees import Tree

MOST_NEWTON_STEPS = 10
SMALL_STEP = 0.2
"""After so small a relative change, the next would be about its square, and is left to the next M-step."""


@dataclass(frozen=True, eq=False)
class TreeDirection(ConjugateFactor):
    """A Dirichlet tree. Its statistics, `log_shares`, are the logs of each branch's share of its parent.

    They are sufficient, so the E-step is one matrix product and the sums are a second.
    """

    sites = ("concentration",)
    tree: Tree
    prior: GammaPrior

    @cached_property
    def priors(self) -> dict[str, GammaPrior]:  # type: ignore[override]
        return {"concentration": self.prior}

    @cached_property
    def blocks(self) -> Blocks:
        return Blocks(self.tree.layout.block, self.tree.layout.n_blocks)

    def score(self, parameters: Parameters, statistics: Statistics) -> Score:
        a, log_shares = parameters["concentration"], statistics["log_shares"]
        constant = -self.blocks.log_normalizer(a).sum(1)
        return Score(a @ log_shares, constant, lambda weights: {"log_shares": weights @ log_shares.T})

    def start(
        self, statistics: Statistics, weights: Responsibilities, like: Parameters | None = None
    ) -> Parameters:
        n, sums = weights.sum(1), weights @ statistics["log_shares"].T
        return {"concentration": newton.mode(self.blocks, n, sums, self.prior, tolerance=newton.START)}

    def likelihood_gradient(self, parameters: Parameters, sums: Sums) -> Parameters:
        a = parameters["concentration"]
        return {"concentration": a * (sums["log_shares"] - sums["n"][:, None] * self.blocks.mean_log(a))}

    def m_step(self, parameters: Parameters, sums: Sums, step_size: float = 1.0) -> Parameters:
        a, n = parameters["concentration"], sums["n"] + PHANTOM_ROWS
        target = sums["log_shares"] + PHANTOM_ROWS * self.blocks.mean_log(a)
        if step_size < 1:
            target += (1 - step_size) * (newton.expected_sums(self.blocks, a, n, self.prior) - target)
        return {"concentration": newton.mode(self.blocks, n, target, self.prior, a, newton.ROUGH)}

    def from_vector(self, vector: np.ndarray, like: Parameters) -> Parameters:
        return {"concentration": clip_concentration(super().from_vector(vector, like)["concentration"])}

    def reparameterization(
        self, mode: Parameters, statistics: Statistics, weights: Responsibilities
    ) -> Funnel:
        return Funnel(self.blocks, mode["concentration"])

    def quantities(self, parameters: Parameters) -> dict[str, np.ndarray]:
        a = parameters["concentration"]
        return {"concentration": a, "share": a / self.blocks.spread(self.blocks.total(a))}

    def precision(self, parameters: Parameters) -> PerComponent:
        return parameters["concentration"].sum(1)

    def parameter_lengths(self, parameters: Parameters, sums: Sums) -> PerComponent:
        return block_lengths(self.blocks, parameters["concentration"], sums["n"], self.prior).sum(1)

    def collapsed(self, parameters: Parameters, sums: Sums) -> Bool[np.ndarray, " components"]:
        is_narrow = is_held_by_prior(self.blocks, parameters["concentration"], sums["n"], self.prior)
        return (is_narrow & rows_tie(self.blocks, sums["n"], sums["log_shares"])).any(1)

    def collapse_gain(self, parameters: Parameters, sums: Sums) -> float:
        """What collapsed blocks gain by being narrower than the same block over all the rows."""
        blocks, a, n = self.blocks, parameters["concentration"], sums["n"]
        if not (tied := is_held_by_prior(blocks, a, n, self.prior)).any():
            return 0.0
        pooled = newton.mode(blocks, n.sum()[None], sums["log_shares"].sum(0)[None], self.prior)
        freedom = n[:, None] * (blocks.children - 1)
        return float((tied * freedom * np.log(blocks.total(a) / blocks.total(pooled))).sum() / 2)

    def row_log_density(self, a: RowBranches, statistics: Statistics) -> RowNodes:
        """Each node's term of the log density, for a regression, whose rows have their own concentrations."""
        return self.blocks.total(a * statistics["log_shares"].T) - self.blocks.log_normalizer(a)

    def row_gradient(self, a: RowBranches, statistics: Statistics) -> RowBranches:
        """The gradient of `row_log_density` in `a`."""
        return statistics["log_shares"].T - self.blocks.mean_log(a)

    def row_information(self, a: RowBranches, statistics: Statistics) -> tuple[RowBranches, RowNodes]:
        """Minus its Hessian in each node is `diag(q) - z`. Returns `q` and `z`."""
        return trigamma(a), trigamma(self.blocks.total(a))

    def variational_start(self, parameters: Parameters, n: PerComponent) -> Variational:
        a = parameters["concentration"]
        return {"concentration": factor_at_mode(self.blocks, a, n, self._conjugate_prior(a))}

    def variational_offset(self, posterior: Variational, order: int) -> PerComponent:
        factor = posterior["concentration"]
        expected = expected_log_constant(self.blocks, factor, order)
        return (expected + self.blocks.log_normalizer(factor.mean)).sum(1)

    def variational_update(self, posterior: Variational, sums: Sums, order: int) -> Variational:
        factor: GammaFactor = posterior["concentration"]
        log_shares, prior = np.minimum(sums["log_shares"], 0), self._conjugate_prior(factor.mean)
        return {
            "concentration": update_concentration(self.blocks, factor, sums["n"], log_shares, prior, order)
        }

    def variational_kl(self, posterior: Variational) -> float:
        return posterior["concentration"].kl_from(self.prior.shape, self.prior.rate).sum()

    def _conjugate_prior(self, a: Entries) -> GammaPrior:
        """The prior of the closed-form updates, when the factors have these means."""
        return self.prior


@dataclass(frozen=True, eq=False)
class PooledDirection(Pooled, TreeDirection):
    """A Dirichlet tree under the default prior. Its `prior` is the Gamma prior that starts use."""

    pooled: PooledPrior

    @property
    def pooled_prior(self) -> PooledPrior:
        return self.pooled

    @cached_property
    def priors(self) -> dict[str, SitePrior]:  # type: ignore[override]
        return {"concentration": self.pooled}

    def expand(self, a: Entries, sums: Sums) -> tuple[Entries, Information]:
        """The information is Fisher's. Both include the prior's factor `exp(-rate a)`."""
        blocks, n, bound = self.blocks, sums["n"][:, None], self.prior.rate * a
        gradient = a * (sums["log_shares"] - n * blocks.mean_log(a)) - bound
        diagonal = (n + PHANTOM_ROWS) * a * a * trigamma(a, terms=2) + bound
        return gradient, Information.of(blocks, a, diagonal, n * trigamma(blocks.total(a), terms=2))

    def start(
        self, statistics: Statistics, weights: Responsibilities, like: Parameters | None = None
    ) -> Parameters:
        return self._first_guess(super().start(statistics, weights, like)["concentration"])

    def m_step(self, parameters: Parameters, sums: Sums, step_size: float = 1.0) -> Parameters:
        """Newton steps in `a` and not in its log, because there the log likelihood is concave."""
        for _ in range(MOST_NEWTON_STEPS if step_size == 1 else 1):
            step = newton.shorten(self.blocks, step_size * self.newton_step(parameters, sums))
            parameters = self._moved(parameters, parameters["concentration"] * (1 + step))
            if np.abs(step).max() < SMALL_STEP:
                break
        return parameters

    def variational_kl(self, posterior: Variational) -> float:
        """The log prior is a parabola in `log a`, so it needs only the logs' means and variances."""
        factor, effects = posterior["concentration"], self.pooled.effects
        (u, v), logs = factor, np.log(factor.mean) + factor.log_gap
        log_prior = effects.log_density(logs) - (effects.curvature(len(u)) * trigamma(u)).sum() / 2
        entropy = (u + gammaln(u) - u * digamma(u)).sum()
        return self.prior.rate * (u / v).sum() - log_prior - entropy

    def _conjugate_prior(self, a: Entries) -> GammaPrior:
        """For each entry, a Gamma with the pooled prior's slope, so that the updates stop at its mode."""
        slope, curvature = self.pooled.gradient(a), self.pooled.curvature(a)
        return GammaPrior(curvature + np.maximum(slope, 0), (curvature + np.maximum(-slope, 0)) / a)  # type: ignore[arg-type]
