"""The table that is regressed, and all that differs between proportions, counts and positive vectors."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np
from jaxtyping import Bool, Float
from scipy import sparse
from scipy.special import gammainc, logit

from ppl_mixtures.blocks.moments import match_moments
from ppl_mixtures.blocks.priors import FLAT
from ppl_mixtures.censoring.by_row import RowsWithGaps
from ppl_mixtures.censoring.limits import Limits
from ppl_mixtures.families import Compositions, Counts, PositiveVectors
from ppl_mixtures.regression.abundance import Amounts
from ppl_mixtures.regression.gaps import GapLikelihood, Likelihood
from ppl_mixtures.regression.likelihood import (
    LiouvilleLikelihood,
    Predictors,
    TreeLikelihood,
    shares_and_concentrations,
    total_parameters,
)
from ppl_mixtures.tables import Columns
from ppl_mixtures.trees import Tree

Kind = Literal["proportions", "counts", "positive"]
Cells = Float[np.ndarray, "rows leaves"]


@dataclass(frozen=True, eq=False)
class Schema:
    """What a fit knows of Y's columns, which are in the order of the tree's leaves.

    Attributes
    ----------
    units
        Of positive vectors, and otherwise ones.
    limits
        The detection limits. Counts have none.
    """

    kind: Kind
    columns: Columns
    tree: Tree
    units: Float[np.ndarray, " leaves"]
    limits: Limits | None

    @property
    def drops_out(self) -> Bool[np.ndarray, " leaves"]:
        """The parts that have a chance of dropout: those that had zeros."""
        return np.zeros(len(self.units), bool) if self.limits is None else self.limits.had_zeros

    @property
    def branches(self) -> list[str]:
        """The names of the mean predictors."""
        return [*self.tree.branches, *self._total]

    @property
    def nodes(self) -> list[str]:
        """The names of the log precisions."""
        return [*self.tree.nests, self._unused("root"), *self._total]

    @property
    def _total(self) -> list[str]:
        return [self._unused("total")] if self.kind == "positive" else []

    def _unused(self, name: str) -> str:
        return self._unused(name + "_") if name in self.tree.branches else name


@dataclass(frozen=True, eq=False)
class Response:
    """The rows of Y, with 0 under a detection limit and NaN in a missing cell, and the cells' limits."""

    schema: Schema
    values: Cells
    limits: Cells = field(default_factory=lambda: np.empty((0, 0)))

    @cached_property
    def has_gap(self) -> Bool[np.ndarray, " rows"]:
        return np.logical_and(self.schema.kind != "counts", ~(self.values > 0).all(1))

    @cached_property
    def completed(self) -> Cells:
        """The values with a rough guess in each gap, from which to start."""
        if not self.has_gap.any():
            return self.values
        values, seen = np.where(self.values == 0, self.limits / 2, self.values), ~np.isnan(self.values)
        typical = np.nansum(values, 0) / np.maximum(seen.sum(0), 1) + np.nanmin(values)
        return np.where(seen, values, np.outer(np.nansum(values, 1) / (seen @ typical), typical))

    @cached_property
    def totals(self) -> Float[np.ndarray, " rows"]:
        """The rows' sums, in the fit's units."""
        return (self.completed / self.schema.units).sum(1)

    def recorded(self, cells: Cells) -> Cells:
        """Values or limits on the scale of the fitted distribution, where a composition adds up to one."""
        if self.schema.kind == "proportions":
            return cells / np.nansum(self.values, 1, keepdims=True)
        return cells.astype(int) if self.schema.kind == "counts" else cells

    @cached_property
    def likelihood(self) -> Likelihood:
        schema, priors = self.schema, {"concentration": FLAT}  # A regression's prior is on its coefficients.
        if schema.kind == "counts":
            counts = Counts(schema.tree, priors)
            return TreeLikelihood(counts.factors[0], counts.statistics(sparse.csr_array(self.values)))
        units = schema.units if schema.kind == "positive" else None
        family = (
            Compositions(schema.tree, priors)
            if units is None
            else PositiveVectors(schema.tree, priors, units=units)
        )
        direction = TreeLikelihood(family.direction, family.statistics(self.completed))
        complete = direction if units is None else LiouvilleLikelihood(direction)
        if not (self.has_gap.any() or schema.drops_out.any()):
            return complete
        rows = None
        if self.has_gap.any():
            rows = RowsWithGaps(
                schema.tree.layout, self.values[self.has_gap], self.limits[self.has_gap], units
            )
        return GapLikelihood(complete, rows, self.has_gap, np.isnan(self.values), schema.drops_out)

    def log_densities(self, at: Predictors) -> Float[np.ndarray, " rows"]:
        return self.likelihood.log_density(at).sum(1) + self.likelihood.statistics["log_base"]

    def first_intercepts(self) -> Predictors:
        """The predictors of a row if no covariate mattered, by the method of moments."""
        blocks, sums = (
            self.likelihood.blocks,
            self.schema.tree.layout.branch_sums(self.completed / self.schema.units),
        )
        totals = blocks.spread(blocks.total(sums))
        shares, n_rows = sums / np.maximum(totals, 1e-300), (totals > 0).sum(0) + 1
        mean = (shares.sum(0) + 0.01 * ~sums.any(0)) / n_rows
        mean /= blocks.spread(blocks.total(mean))
        variance = (((shares - mean) ** 2 * (totals > 0)).sum(0) + mean * (1 - mean) / n_rows) / n_rows
        logits, shape = np.log(mean), np.log(blocks.total(match_moments(blocks, mean, variance)))
        if self.schema.kind == "positive":
            logs = np.log(self.totals)
            logits, shape = np.append(logits, logs.mean()), np.append(shape, [-np.log(logs.var()), 0])
        return Predictors(
            logits, np.append(shape, logit((self.values == 0).mean(0)[self.schema.drops_out] / 2))
        )

    def amounts(self, at: Predictors) -> Amounts:
        """Each branch's amounts, weighted as the distribution with these predictors says they vary."""
        layout, kind, blocks = self.schema.tree.layout, self.schema.kind, self.likelihood.blocks
        shares, a = shares_and_concentrations(blocks, at)
        # A branch's amount is a product of Gammas down its path, whose squared relative errors add up.
        mean, noise = np.exp(layout.path_sums(np.log(shares))), layout.path_sums(1 / a)
        totals = self.totals[:, None]
        if kind == "counts":
            of_counting = 1 / (1 + totals * mean * noise)
            sums = layout.branch_sums(self.values) / np.maximum(totals, 1)
            return Amounts(sums, totals * of_counting, of_counting.mean(0), True)

        scale, leaves = totals, slice(layout.n_leaves)
        if kind == "positive":
            alpha, beta, log_scale = (each[:, None] for each in total_parameters(at, blocks.size))
            scale, root = np.ones(1), np.ones_like(totals)
            mean = np.hstack([mean, root]) * np.exp(log_scale) * alpha / beta
            noise = np.hstack([noise, 0 * root]) + 1 / alpha + 1 / beta
        values = self.values / self.schema.units / scale
        if self.has_gap.any():
            under = _mean_under(self.limits / self.schema.units / scale, mean[:, leaves], a[:, leaves])
            values = np.where(values == 0, under, values)
        sums = np.hstack([values, layout.masses(values)])[:, : mean.shape[1]]
        return Amounts(
            np.nan_to_num(sums),
            ~np.isnan(sums) / (mean * noise),
            np.full(mean.shape[1], 1e-12),
            kind == "proportions",
        )


def _mean_under(limit: Cells, mean: Cells, shape: Cells) -> Cells:
    """The mean of a Gamma variate that is known to be under a limit."""
    chance, moment = (gammainc(each, shape * limit / mean) for each in (shape, shape + 1))
    return np.divide(mean * moment, chance, out=limit * shape / (shape + 1), where=moment > 1e-290)
