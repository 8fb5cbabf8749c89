"""The table that is regressed, and all that differs between proportions, counts and positive vectors."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from jaxtyping import Float
from scipy import sparse

from ppl_mixtures.blocks import Blocks
from ppl_mixtures.blocks.moments import match_moments
from ppl_mixtures.blocks.priors import FLAT
from ppl_mixtures.families import Compositions, Counts, PositiveVectors
from ppl_mixtures.regression.abundance import Amounts
from ppl_mixtures.regression.likelihood import (
    Likelihood,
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
    """

    kind: Kind
    columns: Columns
    tree: Tree
    units: Float[np.ndarray, " leaves"]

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
    """The rows of Y."""

    schema: Schema
    values: Cells

    @cached_property
    def scaled(self) -> Cells:
        """The values in the fit's units."""
        return self.values / self.schema.units

    @cached_property
    def totals(self) -> Float[np.ndarray, " rows"]:
        return self.scaled.sum(1)

    @property
    def observations(self) -> np.ndarray:
        """The rows as values of the fitted distribution."""
        if self.schema.kind == "proportions":
            return self.values / self.totals[:, None]
        return self.values.astype(int) if self.schema.kind == "counts" else self.values

    @cached_property
    def likelihood(self) -> Likelihood:
        priors = {"concentration": FLAT}  # A regression's prior is on its coefficients.
        if self.schema.kind == "counts":
            counts = Counts(self.schema.tree, priors)
            return TreeLikelihood(counts.factors[0], counts.statistics(sparse.csr_array(self.values)))
        if self.schema.kind == "proportions":
            family = Compositions(self.schema.tree, priors)
            return TreeLikelihood(family.direction, family.statistics(self.values))
        family = PositiveVectors(self.schema.tree, priors, units=self.schema.units)
        return LiouvilleLikelihood(TreeLikelihood(family.direction, family.statistics(self.values)))

    def log_densities(self, at: Predictors) -> Float[np.ndarray, " rows"]:
        return self.likelihood.log_density(at).sum(1) + self.likelihood.statistics["log_base"]

    def first_intercepts(self) -> Predictors:
        """The predictors of a row if no covariate mattered, by the method of moments."""
        layout = self.schema.tree.layout
        blocks, sums = Blocks(layout.block, layout.n_blocks), layout.branch_sums(self.scaled)
        totals = blocks.spread(blocks.total(sums))
        shares, n_rows = sums / np.maximum(totals, 1e-300), (totals > 0).sum(0) + 1
        mean = shares.sum(0) / n_rows + 0.01 * ~sums.any(0) / n_rows
        mean /= blocks.spread(blocks.total(mean))
        variance = (((shares - mean) ** 2 * (totals > 0)).sum(0) + mean * (1 - mean) / n_rows) / n_rows
        logits, log_precision = np.log(mean), np.log(blocks.total(match_moments(blocks, mean, variance)))
        if self.schema.kind != "positive":
            return Predictors(logits, log_precision)
        logs = np.log(self.totals)
        return Predictors(np.append(logits, logs.mean()), np.append(log_precision, [-np.log(logs.var()), 0]))

    def amounts(self, at: Predictors) -> Amounts:
        """Each branch's amounts, weighted as the distribution with these predictors says they vary."""
        layout, totals = self.schema.tree.layout, self.totals[:, None]
        shares, a = shares_and_concentrations(self.likelihood.blocks, at)
        mean = np.exp(layout.path_sums(np.log(shares)))
        # A branch's amount is a product of Gammas down its path, whose squared relative errors add up.
        noise = layout.path_sums(1 / a)
        sums = layout.branch_sums(self.scaled)
        if self.schema.kind == "positive":
            alpha, beta, log_scale = (each[:, None] for each in total_parameters(at))
            mean = np.column_stack([mean, np.ones(len(mean))]) * np.exp(log_scale) * alpha / beta
            noise = np.column_stack([noise, np.zeros(len(mean))]) + 1 / alpha + 1 / beta
            return Amounts(
                np.hstack([sums, totals]), 1 / (mean * noise), np.full(mean.shape[1], 1e-12), False
            )
        if self.schema.kind == "proportions":
            return Amounts(sums / totals, 1 / (mean * noise), np.full(mean.shape[1], 1e-12), True)
        of_counting = 1 / (1 + totals * mean * noise)
        return Amounts(sums / np.maximum(totals, 1), totals * of_counting, of_counting.mean(0), True)
