"""The family of counts. Its E-step is two sparse products, whose cost follows the positive counts."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Float
from numpyro.distributions import Distribution
from scipy import sparse
from scipy.special import gammaln

from ppl_mixtures.blocks import Blocks
from ppl_mixtures.blocks.counts import Cells, PerCell, log_rising
from ppl_mixtures.blocks.lengths import LATTICE
from ppl_mixtures.blocks.newton import Entries, PerComponent
from ppl_mixtures.blocks.pooling import Information
from ppl_mixtures.blocks.priors import BetaPrimePrior, GammaPrior, SitePrior
from ppl_mixtures.distributions import DirichletTreeMultinomial
from ppl_mixtures.families.factor import (
    Factor,
    Parameters,
    Responsibilities,
    RowBranches,
    RowNodes,
    Score,
    Statistics,
    Sums,
    clip_concentration,
)
from ppl_mixtures.families.family import Family, Points, Weights
from ppl_mixtures.families.pooled import LONGEST_STEP, Pooled
from ppl_mixtures.families.pooled_prior import PooledPrior
from ppl_mixtures.families.reparameterization import BlockOffsets
from ppl_mixtures.parallel.chunks import CHUNK_CELLS, Positions, slices
from ppl_mixtures.trees import Tree
from ppl_mixtures.trees.layout import ancestors

HALF_CAUCHY = BetaPrimePrior(0.5, 0.5)
"""A half-Cauchy on the root of each concentration. Messages state counts with it if they are not pooled."""
POOLED = PooledPrior(HALF_CAUCHY.alpha, 0.0)
"""The default prior. Probabilities have a bound, so it needs no rate."""
START_STEPS = 4
"""The Newton steps from a rough start, before any row may change its component."""
MOST_COORDINATES = 500
"""Starts and cuts look at so many of the commonest parts."""
SMALLEST_DRAWN = 0.05
"""Smaller concentrations would give drawn proportions that underflow."""


@dataclass(frozen=True, eq=False)
class Tallies:
    """The sufficient statistics of counts: how many of each component's rows have each of the cells."""

    cells: Cells
    rows: PerCell

    def __getitem__(self, components: np.ndarray) -> "Tallies":
        return Tallies(self.cells, self.rows[components])

    def __add__(self, other: "Tallies") -> "Tallies":
        slot, count = np.r_[self.cells.slot, other.cells.slot], np.r_[self.cells.count, other.cells.count]
        cells, cell = distinct_cells(self.cells.blocks, slot, count)
        rows = np.zeros((len(self.rows), len(cells.slot)))
        rows[:, cell[: self.rows.shape[1]]] = self.rows
        rows[:, cell[self.rows.shape[1] :]] += other.rows
        return Tallies(cells, rows)


def distinct_cells(blocks: Blocks, slot: np.ndarray, count: np.ndarray) -> tuple[Cells, np.ndarray]:
    """The distinct pairs of a slot and a count, and which of them each given pair is."""
    levels, level = np.unique(count, return_inverse=True)
    keys, cell = np.unique(slot.astype(np.int64) * len(levels) + level, return_inverse=True)
    slot, level = np.divmod(keys, max(len(levels), 1))
    return Cells(blocks, slot, levels[level]), cell


@dataclass(frozen=True, eq=False)
class TreeCounts(Factor):
    """One Dirichlet-multinomial for each inner node of a tree. `marks` says which of `cells` each row has."""

    sites = ("concentration",)
    tree: Tree
    priors: Mapping[str, SitePrior]
    total_count: int = 1
    """A typical row's total, which adds to the rounding error as a precision does."""

    @cached_property
    def blocks(self) -> Blocks:
        return Blocks(self.tree.layout.block, self.tree.layout.n_blocks)

    def score(self, parameters: Parameters, statistics: Statistics) -> Score:
        a, cells, marks = parameters["concentration"], statistics["cells"], statistics["marks"]
        kernel = (marks @ np.ascontiguousarray(cells.log_terms(a).T)).T
        return Score(kernel, np.zeros(len(a)), lambda weights: {"tallies": _tally(statistics, weights)})

    def start(
        self, statistics: Statistics, weights: Responsibilities, like: Parameters | None = None
    ) -> Parameters:
        a, tallies = self._rough_start(statistics, weights), _tally(statistics, weights)
        return {
            "concentration": tallies.cells.improve(a, tallies.rows, self.priors["concentration"], steps=20)
        }

    def _rough_start(self, statistics: Statistics, weights: Responsibilities) -> Entries:
        """Each block at its cluster's summed proportions, with a precision of one for each child."""
        blocks, n_branches = self.blocks, len(self.tree.parents)
        depth = np.maximum(statistics["counts"].sum(1), 1)
        summed = (statistics["slots"].T @ (weights * (np.median(depth) / depth)).T).T[:, :n_branches] + 0.5
        return summed * blocks.spread(blocks.children / blocks.total(summed))

    def likelihood_gradient(self, parameters: Parameters, sums: Sums) -> Parameters:
        a, tallies = parameters["concentration"], sums["tallies"]
        return {"concentration": a * tallies.cells.gradient(a, tallies.rows)}

    def m_step(self, parameters: Parameters, sums: Sums, step_size: float = 1.0) -> Parameters:
        a, tallies, prior = parameters["concentration"], sums["tallies"], self.priors["concentration"]
        return {"concentration": tallies.cells.improve(a, tallies.rows, prior, steps=1, step_size=step_size)}

    def from_vector(self, vector: np.ndarray, like: Parameters) -> Parameters:
        return {"concentration": clip_concentration(super().from_vector(vector, like)["concentration"])}

    def reparameterization(
        self, mode: Parameters, statistics: Statistics, weights: Responsibilities
    ) -> BlockOffsets:
        return BlockOffsets(self.blocks, mode["concentration"])

    def quantities(self, parameters: Parameters) -> dict[str, np.ndarray]:
        a = parameters["concentration"]
        return {"concentration": a, "share": a / self.blocks.spread(self.blocks.total(a))}

    def precision(self, parameters: Parameters) -> PerComponent:
        return parameters["concentration"].sum(1) + self.total_count

    def parameter_lengths(self, parameters: Parameters, sums: Sums) -> PerComponent:
        """Counts are stated with their default prior, since a uniform mean is far from a sparse table's."""
        a, tallies = parameters["concentration"], sums["tallies"]
        information = tallies.cells.information(a, tallies.rows, self.priors["concentration"])
        entries = np.log(a) - HALF_CAUCHY.log_density(a) + LATTICE
        # Sparse counts may say less about a block than the prior does; it then costs nothing.
        return np.maximum(information.log_determinant() / 2 + self.blocks.total(entries), 0).sum(1)

    def row_log_density(self, a: RowBranches, statistics: Statistics) -> RowNodes:
        """As in `TreeDirection`, and so are the next two."""
        branches, nodes = self._row_terms(a, statistics, 0)
        return self.blocks.total(branches) - nodes

    def row_gradient(self, a: RowBranches, statistics: Statistics) -> RowBranches:
        branches, nodes = self._row_terms(a, statistics, 1)
        return branches - self.blocks.spread(nodes)

    def row_information(self, a: RowBranches, statistics: Statistics) -> tuple[RowBranches, RowNodes]:
        branches, nodes = self._row_terms(a, statistics, 2)
        return -branches, -nodes

    def _row_terms(self, a: RowBranches, statistics: Statistics, order: int) -> list[np.ndarray]:
        """The log rising factorials of the branches and of the nodes, or a derivative. Zeros cost nothing."""
        slots, x = statistics["slots"], np.hstack([a, self.blocks.total(a)])
        cells = np.repeat(np.arange(0, x.size, x.shape[1]), np.diff(slots.indptr)) + slots.indices
        terms = np.zeros(x.size)
        terms[cells] = log_rising(x.take(cells), slots.data, order)
        return np.hsplit(terms.reshape(x.shape), [a.shape[1]])


@dataclass(frozen=True, eq=False)
class PooledCounts(Pooled, TreeCounts):
    """Counts under the default prior."""

    @property
    def pooled_prior(self) -> PooledPrior:
        return self.priors["concentration"]  # type: ignore[return-value]

    def expand(self, a: Entries, sums: Sums) -> tuple[Entries, Information]:
        return sums["tallies"].cells.expand(a, sums["tallies"].rows)

    def start(
        self, statistics: Statistics, weights: Responsibilities, like: Parameters | None = None
    ) -> Parameters:
        parameters = self._first_guess(self._rough_start(statistics, weights))
        sums = {"tallies": _tally(statistics, weights)}
        for _ in range(START_STEPS):
            parameters = self.m_step(parameters, sums)
        return parameters

    def m_step(self, parameters: Parameters, sums: Sums, step_size: float = 1.0) -> Parameters:
        step = np.clip(step_size * self.newton_step(parameters, sums), -LONGEST_STEP, LONGEST_STEP)
        return self._moved(parameters, parameters["concentration"] * np.exp(step))


def _tally(statistics: Statistics, weights: Responsibilities) -> Tallies:
    return Tallies(statistics["cells"], (statistics["marks"].T @ weights.T).T)


@dataclass(frozen=True, eq=False)
class Counts(Family):
    """Rows of counts in a sparse matrix, given their totals. A zero count is ordinary data."""

    is_discrete = True
    tree: Tree
    priors: Mapping[str, SitePrior]
    total_count: int = 1
    """The total that `components` gives a row."""

    @cached_property
    def factors(self) -> tuple[TreeCounts]:  # type: ignore[override]
        is_pooled = isinstance(self.priors["concentration"], PooledPrior)
        return ((PooledCounts if is_pooled else TreeCounts)(self.tree, self.priors, self.total_count),)

    @property
    def tree_prior(self) -> GammaPrior:
        prior = self.priors["concentration"]
        return prior if isinstance(prior, GammaPrior) else GammaPrior(HALF_CAUCHY.alpha, 0.0)

    def chunks(self, values: sparse.csr_array) -> list[Positions]:
        return list(slices(values.shape[0], CHUNK_CELLS // 12))

    def distinct_rows(self, values: sparse.csr_array, weights: Weights) -> tuple[np.ndarray, np.ndarray]:
        """Equal rows, and no others, have equal products with a random vector."""
        vector = np.empty(values.shape[1])
        vector[np.argsort(weights @ values, kind="stable")] = np.random.default_rng(0).random(len(vector))
        return np.unique(values @ vector, return_index=True, return_inverse=True)[1:]

    def statistics(self, values: sparse.csr_array) -> Statistics:
        slots = self._slot_counts(values)
        cells, cell = distinct_cells(self.factors[0].blocks, slots.indices, slots.data)
        marks = sparse.csr_array((np.ones(len(cell)), cell, slots.indptr), (slots.shape[0], len(cells.slot)))
        factorials = values.copy()
        factorials.data = gammaln(factorials.data + 1)
        log_base = gammaln(values.sum(1) + 1) - factorials.sum(1)
        return {"counts": values, "slots": slots, "cells": cells, "marks": marks, "log_base": log_base}

    def coordinates(self, statistics: Statistics, weights: Weights) -> Points:
        """The roots of the proportions of the commonest parts, in which the multinomial's noise is even."""
        counts = statistics["counts"]
        roots = (sparse.diags_array(1 / np.maximum(counts.sum(1), 1)) @ counts).sqrt()
        points = roots[:, np.argsort(-(weights @ roots), kind="stable")[:MOST_COORDINATES]].toarray()
        points -= np.average(points, 0, weights)
        return points / np.sqrt(np.average(points**2, 0, weights).mean() + 1e-24)

    def components(self, parameters: Parameters) -> Distribution:
        return DirichletTreeMultinomial(parameters["concentration"], self.tree, self.total_count)

    def observed_components(
        self, parameters: Parameters, values: sparse.csr_array | None = None
    ) -> Distribution:
        totals = self.total_count if values is None else values.sum(1)[:, None]
        return DirichletTreeMultinomial(parameters["concentration"], self.tree, totals)

    def standardize(self, values: sparse.csr_array) -> sparse.csr_array:
        return values

    def observations(self, values: sparse.csr_array) -> np.ndarray:
        return values.toarray().astype(np.int64)

    def latent_rows(
        self, values: sparse.csr_array, parameters: Parameters, responsibilities: Responsibilities
    ) -> Float[np.ndarray, "rows leaves"]:
        """A draw of each row's unseen proportions from their posterior in its likeliest component."""
        layout, blocks = self.tree.layout, self.factors[0].blocks
        prior = np.maximum(parameters["concentration"], SMALLEST_DRAWN)[responsibilities.argmax(0)]
        counts = self._slot_counts(values)[:, : len(layout.block)].toarray()
        variates = np.random.default_rng(0).gamma(prior + counts) + 1e-300
        logs = np.log(variates / blocks.spread(blocks.total(variates)))
        return np.exp(np.maximum(layout.path_sums(logs)[:, : layout.n_leaves], -600))

    def fixed_values(self) -> dict[str, Any]:
        return {"total_count": self.total_count}

    def _slot_counts(self, values: sparse.csr_array) -> sparse.csr_array:
        """Each row's count on each branch, and then under each inner node."""
        leaves = sparse.csr_array(values)  # NumPy would read a matrix that has a length row by row.
        inner = leaves @ ancestors(self.tree.layout)
        return sparse.hstack([leaves, inner[:, :-1], inner], format="csr")
