"""Rows of counts. Their pass is two sparse products, whose cost follows the entries that are not zero."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy import sparse
from scipy.special import gammaln

from ppl_mixtures.blocks.counts import Cells
from ppl_mixtures.distributions import DirichletTreeMultinomial
from ppl_mixtures.inference import start, sweep
from ppl_mixtures.inference.family import Family, Parameters, Penalty
from ppl_mixtures.inference.prior import Prior
from ppl_mixtures.inference.rows import CHUNK_CELLS, Positions, Rows, rows_of
from ppl_mixtures.inference.start import Memberships
from ppl_mixtures.inference.sweep import Joint, PerComponent, Summary, Sums
from ppl_mixtures.trees.layout import ancestors

SPARSE_PENALTY = Penalty(shape=0.5, tail=1.0)
"""A half-Cauchy on the root of each concentration. Most blocks see few counts in some component, and a vague
Gamma would take their concentrations to a million."""
MOST_COORDINATES = 500
SMALLEST_DRAWN = 0.05


@dataclass(frozen=True, eq=False)
class CountFamily(Family):
    """Dirichlet-tree-multinomial components. `total_count` is the total that `components` gives them."""

    total_count: int = 1

    @cached_property
    def penalty(self) -> Penalty:
        return SPARSE_PENALTY if self.prior == Prior() else super().penalty

    def components(self, parameters: Parameters, total_count: Any = None) -> DirichletTreeMultinomial:
        total_count = self.total_count if total_count is None else total_count
        return DirichletTreeMultinomial(parameters.concentration, self.tree, total_count)


class CountRows(Rows):
    """Rows whose `values` are a sparse matrix. A zero count is ordinary data, so none is censored."""

    values: Any

    def _find_zeros(self) -> tuple[np.ndarray, int]:
        return np.zeros(0, int), 1

    @cached_property
    def slot_counts(self) -> sparse.csr_array:
        """Each row's count on each branch, and then under each inner node."""
        inner = sparse.csr_array(self.values) @ ancestors(self.family.tree.layout)
        return sparse.hstack([self.values, inner[:, :-1], inner], format="csr")

    @cached_property
    def _table(self) -> tuple[Cells, list[tuple[Positions, sparse.csr_array]]]:
        """The distinct cells, and chunks of the matrix that marks each row's."""
        counts = self.slot_counts
        levels, level = np.unique(counts.data, return_inverse=True)
        keys, cell = np.unique(counts.indices.astype(np.int64) * len(levels) + level, return_inverse=True)
        slot, level = np.divmod(keys, max(len(levels), 1))
        marks = sparse.csr_array((np.ones(len(cell)), cell, counts.indptr), (counts.shape[0], len(keys)))
        step, n_rows = CHUNK_CELLS // 16, counts.shape[0]
        chunks = [(np.arange(i, min(i + step, n_rows)), marks[i : i + step]) for i in range(0, n_rows, step)]
        return Cells(self.family.blocks, slot, levels[level]), chunks

    @cached_property
    def log_coefficient(self) -> Float[np.ndarray, " rows"]:
        factorials = self.values.copy()
        factorials.data = gammaln(factorials.data + 1)
        return gammaln(self.values.sum(1) + 1) - factorials.sum(1)

    def joints(self, a: np.ndarray, log_weights: np.ndarray) -> Iterator[tuple[Positions, Any, Joint]]:
        cells, chunks = self._table
        terms = np.ascontiguousarray(cells.log_terms(a).T)
        for index, marks in chunks:
            yield index, marks, (marks @ terms).T + log_weights[:, None] + self.log_coefficient[index]


rows_of.register(CountFamily, CountRows)


@sweep.summarize.register
def _summarize(
    rows: CountRows, parameters: Parameters, *, temperature: float = 1.0, bonus: Any = 0.0
) -> Sums:
    cells, a = rows._table[0], parameters.concentration
    log_likelihood, n, tallies = 0.0, np.zeros(len(a)), np.zeros((len(a), len(cells.slot)))
    for index, marks, joint in rows.joints(a, np.log(parameters.weights) + bonus):
        evidence, chances = sweep.normalize(temperature * joint)
        shares = chances * rows.weights[index]
        log_likelihood, n = log_likelihood + rows.weights[index] @ evidence / temperature, n + shares.sum(1)
        tallies += (marks.T @ shares.T).T
    expected_logs = cells.gradient(a, tallies) + n[:, None] * rows.family.blocks.mean_log(a)
    return Sums(log_likelihood, n, expected_logs, np.zeros(len(a)), None, cells, tallies)


@sweep.log_joints.register
def _log_joints(
    rows: CountRows, parameters: Parameters, summary: Summary = np.asarray
) -> Iterator[tuple[Positions, np.ndarray]]:
    for index, _, joint in rows.joints(parameters.concentration, np.log(parameters.weights)):
        yield index, summary(joint)


@start.coordinates.register
def _coordinates(rows: CountRows) -> Float[np.ndarray, "rows entries"]:
    """The roots of the proportions of the commonest parts, in which the multinomial's noise is even."""
    roots = (sparse.diags_array(1 / np.maximum(rows.values.sum(1), 1)) @ rows.values).sqrt()
    points = roots[:, np.argsort(-(rows.weights @ roots), kind="stable")[:MOST_COORDINATES]].toarray()
    points -= np.average(points, 0, rows.weights)
    return points / np.sqrt(np.average(points**2, 0, rows.weights).mean() + 1e-24)


@start.from_memberships.register
def _from_memberships(rows: CountRows, memberships: Memberships, skew: Any = 0.0) -> Parameters:
    """Starts each block at its clusters' pooled proportions, with a precision of one for each child."""
    family, (cells, chunks) = rows.family, rows._table
    shares = memberships * rows.weights[:, None] + 1e-12 / len(memberships)
    tallies = sum(marks.T @ shares[index] for index, marks in chunks).T  # type: ignore[union-attr]
    depth = np.maximum(rows.values.sum(1), 1)
    pooled = (rows.slot_counts.T @ (shares * (np.median(depth) / depth)[:, None])).T[
        :, : family.n_branches
    ] + 0.5
    a = pooled * family.blocks.spread(
        family.blocks.total(np.ones(family.n_branches)) / family.blocks.total(pooled)
    )
    n: PerComponent = shares.sum(0)
    return Parameters(n / n.sum(), cells.improve(a, tallies, family.penalty, steps=20))


@start.stand_ins.register
def _stand_ins(rows: CountRows, parameters: Parameters, memberships: Memberships) -> np.ndarray:
    """A draw of each row's unseen proportions from their posterior in its likeliest component."""
    family, layout = rows.family, rows.family.tree.layout
    prior = np.maximum(parameters.concentration, SMALLEST_DRAWN)[memberships.argmax(1)]
    variates = (
        np.random.default_rng(0).gamma(prior + rows.slot_counts[:, : family.n_branches].toarray()) + 1e-300
    )
    logs = np.log(variates / family.blocks.spread(family.blocks.total(variates)))
    return np.exp(np.maximum(layout.path_sums(logs)[:, : layout.n_leaves], -600))
