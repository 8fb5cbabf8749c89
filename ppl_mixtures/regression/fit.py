"""Fits a regression, and holds what the fit leaves behind."""

from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float
from numpyro.distributions import Distribution
from scipy.special import expit

from ppl_mixtures.blocks import Blocks
from ppl_mixtures.distributions import DirichletTree, DirichletTreeMultinomial, InvertedBetaLiouville
from ppl_mixtures.distributions.censored import ZeroCensored
from ppl_mixtures.families.regression_prior import RegressionPrior
from ppl_mixtures.regression.abundance import fit_slopes
from ppl_mixtures.regression.design import Design
from ppl_mixtures.regression.effects import Changes, against_bulk
from ppl_mixtures.regression.formula import Coding
from ppl_mixtures.regression.likelihood import Predictors, shares_and_concentrations, total_parameters
from ppl_mixtures.regression.newton import find_mode
from ppl_mixtures.regression.objective import Objective, Scales
from ppl_mixtures.regression.response import Kind, Response, Schema

FLAT = RegressionPrior(*[1e6] * len(fields(RegressionPrior)))
"""Stands for no prior. It moves no estimate that exists, and keeps the equations solvable if none does."""
MAX_EQUATIONS = 10**8
"""Branches, times coefficients, times the coefficients outside the largest grouping."""


class Summary(NamedTuple):
    """How a fit went. `typical_total` is the median total of its rows."""

    n_rows: int
    typical_total: float
    log_likelihood: float
    n_steps: int
    converged: bool


@dataclass(frozen=True, eq=False)
class RegressionResult:
    """A fitted regression, apart from any table.

    Attributes
    ----------
    mean, precision
        The two formulas' codings.
    coefficients
        Those of the orthonormal designs that the codings give.
    changes
        The log fold changes, for each of the mean's terms but the intercept.
    """

    schema: Schema
    prior: RegressionPrior | None
    mean: Coding
    precision: Coding
    coefficients: Predictors
    scales: Scales
    changes: Changes
    summary: Summary

    @property
    def kind(self) -> Kind:
        return self.schema.kind

    @property
    def blocks(self) -> Blocks:
        layout = self.schema.tree.layout
        return Blocks(layout.block, layout.n_blocks)

    def designs(self, covariates: pd.DataFrame) -> tuple[Design, Design]:
        return self.mean.design(covariates), self.precision.design(covariates)

    def predictors(self, covariates: pd.DataFrame) -> Predictors:
        mean, shape = self.designs(covariates)
        return Predictors(mean.predict(self.coefficients.mean), shape.predict(self.coefficients.shape))

    def mean_shares(self, at: Predictors) -> Float[np.ndarray, "rows leaves"]:
        """The leaves' mean shares. For positive vectors they are shares of the sum in the fit's units."""
        layout = self.schema.tree.layout
        logs = layout.path_sums(np.log(shares_and_concentrations(self.blocks, at)[0]))
        return np.exp(logs[:, : layout.n_leaves])

    def distribution(self, at: Predictors, total_count: np.ndarray | int = 1) -> Distribution:
        a, tree = shares_and_concentrations(self.blocks, at)[1], self.schema.tree
        if self.kind == "proportions":
            return DirichletTree(a, tree)
        if self.kind == "counts":
            return DirichletTreeMultinomial(a, tree, total_count)
        alpha, beta, log_scale = total_parameters(at, self.blocks.size)
        return InvertedBetaLiouville(a, alpha, beta, np.exp(log_scale), tree, self.schema.units)

    def lost(self, shape: np.ndarray) -> Float[np.ndarray, " branches"]:
        """Each branch's chance of dropout, from the shape's coefficients or predictors."""
        lost, parts = np.zeros(len(self.schema.tree.branches)), np.flatnonzero(self.schema.drops_out)
        lost[parts] = expit(shape[0, shape.shape[1] - len(parts) :])
        return lost

    def recorded(
        self, at: Predictors, response: Response, rows: np.ndarray | slice = slice(None)
    ) -> Distribution:
        """The distribution of some rows as they are recorded: with their own totals, or their own limits."""
        base = self.distribution(Predictors(at.mean[rows], at.shape[rows]), response.totals[rows])
        if not self.schema.drops_out.any():
            return base
        # A part that had no zeros has shown no limit.
        limits = np.where(self.schema.drops_out, response.recorded(response.limits)[rows], 1e-30)
        return ZeroCensored(base, limits, self.lost(at.shape))

    def sites(self, coefficients: Predictors, scales: Scales) -> dict[str, np.ndarray]:
        """Parameters by the names of their sites in `ppl_mixtures.models`, for the formulas' own columns."""
        (mean, shape), n_nodes = coefficients, len(self.schema.nodes)
        ends = np.cumsum([len(self.mean.terms), *map(len, self.mean.groupings.values())])
        fixed, *intercepts, _ = np.split(mean, ends)
        sites = {"coef": self.mean.basis @ fixed, "precision_coef": self.precision.basis @ shape[:, :n_nodes]}
        if self.kind == "positive":
            sites["skew"] = shape[0, n_nodes]
        if self.schema.drops_out.any():
            sites["lost"] = self.lost(shape)[np.flatnonzero(self.schema.drops_out)]
        for name, values, scale in zip(self.mean.groupings, intercepts, scales, strict=True):
            sites |= {f"{name}_intercept": values, f"{name}_scale": scale}
        return sites


def fit_regression(
    response: Response,
    covariates: pd.DataFrame,
    formulas: tuple[str, str],
    prior: RegressionPrior | None,
    tolerance: float,
    max_steps: int,
) -> RegressionResult:
    """Finds the posterior's mode, and then the fold changes."""
    (mean, design), (precision, shape) = (Coding.learn(formula, covariates) for formula in formulas)
    if precision.groupings:
        raise ValueError(f"precision={formulas[1]!r} has random intercepts, which only the mean can have.")
    n_dense = design.n_coefficients - sum(design.sizes[-1:])
    if (size := len(response.schema.branches) * design.n_coefficients * n_dense) > MAX_EQUATIONS:
        raise ValueError(
            f"The equations of {formulas[0]!r} for all the branches would hold {size:,} numbers, past the "
            f"limit of {MAX_EQUATIONS:,}; use fewer terms or groupings, or merge the rarest parts."
        )
    objective = make_objective(response, (design, shape), prior)
    coefficients, first = objective.split(start := objective.prior_mean.copy()), response.first_intercepts()
    coefficients.mean[0], coefficients.shape[0] = objective.center(first.mean[None]), first.shape
    mode = find_mode(objective, start, tolerance, max_steps)

    at, layout = objective.predictors(mode.point), response.schema.tree.layout
    slopes = fit_slopes(amounts := response.amounts(at), layout, design, mean.basis[1:])
    if amounts.relative:
        changes = against_bulk(slopes, layout, np.linalg.norm(np.linalg.inv(mean.basis)[1:, 1:], axis=0))
    else:
        changes = Changes(slopes.estimate, np.sqrt(slopes.variance), slopes.freedom)
    total, log_likelihood = float(np.median(response.totals)), float(response.log_densities(at).sum())
    summary = Summary(len(covariates), total, log_likelihood, mode.n_steps, mode.converged)
    return RegressionResult(
        response.schema, prior, mean, precision, objective.split(mode.point), mode.scales, changes, summary
    )


def make_objective(
    response: Response, designs: tuple[Design, Design], prior: RegressionPrior | None
) -> Objective:
    log_total = np.log(response.totals).mean() if response.schema.kind == "positive" else 0.0
    return Objective(response.likelihood, *designs, prior or FLAT, log_total)
