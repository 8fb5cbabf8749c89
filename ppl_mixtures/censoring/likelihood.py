"""The log density of rows with gaps in NumPy, with its gradient, for fits that compile nothing."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import sparse
from scipy.special import digamma, gammaln

from ppl_mixtures.arrays import sum_by_index
from ppl_mixtures.censoring.cells import Expanded
from ppl_mixtures.censoring.forest import Forest
from ppl_mixtures.censoring.integral import integrate
from ppl_mixtures.censoring.root import SharedReadings
from ppl_mixtures.censoring.total import TotalDensity, TotalNodes
from ppl_mixtures.trees import Layout

PerRow = Float[np.ndarray, "components rows"]


class Gradient(NamedTuple):
    """The gradient of a weighted sum of log densities, shaped like the parameters."""

    concentration: np.ndarray
    lost: np.ndarray
    """In the logit of the chance of dropout."""
    total_nodes: TotalNodes | None


class CensoredRows:
    """Rows with zeros or missing cells, made ready to be scored many times under one tree.

    Parameters
    ----------
    x, limits
        What `cells.measured_and_limits` returns. No row is wholly missing, and no composition is all zero.
    shared
        Whether the rows share their parameters, which then have shape (components, branches). Otherwise the
        shape is (rows, branches), and there is one component.

    Attributes
    ----------
    hidden
        1 for each branch of each row that has no measured leaf, and otherwise 0.
    size
        About how many messages it takes to score one component.
    source
        The row that each position on the last axis of a `TotalDensity`'s arguments belongs to.
    """

    def __init__(
        self,
        layout: Layout,
        x: Float[np.ndarray, "rows leaves"],
        limits: Float[np.ndarray, "rows leaves"],
        *,
        shared: bool = True,
    ) -> None:
        self._layout, self._shared, self._n_rows = layout, shared, len(x)
        self.hidden = 1.0 * (layout.branch_sums(x) == 0)
        self._empty = np.flatnonzero(~x.any(1))
        anchors = ~x.any(1, keepdims=True) & (limits < np.inf)
        self._anchors = anchors[self._empty]
        x, limits, self.source, self._log_weight = Expanded.of(x, limits, anchors)
        owner = self.source * (not shared)
        self._forest = forest = Forest.of(layout, x, limits, owner)
        self._shared_readings = SharedReadings.of(forest.top, len(x))
        self.size = len(forest.gaps.parent) + 1 + (0 if self._shared_readings else 20 * forest.n_top)

        masses, whole = layout.masses(x), layout.masses(1.0 * (x == 0)) == 0
        whole[:, -1] = False
        branch_masses, known = np.hstack([x, masses[:, :-1]]), np.hstack([x > 0, whole[:, :-1]])
        ratios = np.where(known, branch_masses, 1) / np.where(whole, masses, 1)[:, layout.block]
        columns = np.log(ratios), known, branch_masses > 0, whole
        self._statistics = (
            np.hstack(columns)
            if shared
            else sparse.hstack([_by_owner(each, owner) for each in columns], "csr")
        )

    def score(
        self, concentration: np.ndarray, lost: np.ndarray | float = 0.0, total: TotalDensity | None = None
    ) -> tuple[PerRow, Callable[[PerRow], Gradient]]:
        """The log densities less `cells.log_jacobian`, and a function from their weights to the gradient.

        Without a `total` the rows are compositions.
        """
        lost = np.broadcast_to(lost, concentration.shape)
        log_density, gradient = self._score_expanded(concentration, lost, total)
        if not len(self._empty):
            return log_density, gradient

        # A row without a measured cell may also have lost them all.
        n_leaves = self._layout.n_leaves
        leaf_lost = lost[:, None, :n_leaves] if self._shared else lost[None, self._empty, :n_leaves]
        all_lost = (np.log(leaf_lost + 1e-300) * self._anchors).sum(-1)
        log_density += self._log_weight
        joined = np.logaddexp.reduceat(log_density, np.searchsorted(self.source, np.arange(self._n_rows)), 1)
        joined[:, self._empty] = np.logaddexp(joined[:, self._empty], all_lost)

        def joined_gradient(weights: PerRow) -> Gradient:
            result = gradient(weights[:, self.source] * np.exp(log_density - joined[:, self.source]))
            share = weights[:, self._empty] * np.exp(all_lost - joined[:, self._empty])
            of_lost = share[..., None] * self._anchors * (1 - leaf_lost)
            result.lost[slice(None) if self._shared else self._empty, :n_leaves] += of_lost.sum(
                int(self._shared)
            )
            return result

        return joined.copy(), joined_gradient

    def _score_expanded(
        self, concentration: np.ndarray, lost: np.ndarray, total: TotalDensity | None
    ) -> tuple[PerRow, Callable[[PerRow], Gradient]]:
        """The integral, times the factors of the branches that are measured in full."""
        layout, shape = self._layout, concentration.shape
        totals = sum_by_index(concentration, layout.block, layout.n_blocks)
        n_components = len(concentration) if self._shared else 1
        a, totals, lost = (each.reshape(n_components, -1) for each in (concentration, totals, lost))
        log_density, pullback = integrate(self._forest, a, totals, lost, total, self._shared_readings)
        coefficients = np.concatenate([a, -gammaln(a), np.log1p(-lost), gammaln(totals)], 1)
        log_density += coefficients @ self._statistics.T

        def gradient(weights: PerRow) -> Gradient:
            of_a, of_totals, of_lost, total_nodes = pullback(weights)
            sums, width = weights @ self._statistics, a.shape[1]
            logs, known, seen = (sums[:, i * width : (i + 1) * width] for i in range(3))
            of_a += logs - known * digamma(a)
            of_totals += sums[:, 3 * width :] * digamma(totals)
            of_a = of_a.reshape(shape) + of_totals.reshape(len(concentration), -1)[:, layout.block]
            return Gradient(of_a, (of_lost - seen * lost).reshape(shape), total_nodes)

        return log_density, gradient


def _by_owner(values: np.ndarray, owner: np.ndarray) -> sparse.csr_array:
    """Each row in the columns of its own parameters."""
    width = values.shape[1]
    columns = (owner[:, None] * width + np.arange(width)).ravel()
    return sparse.csr_array((values.ravel() * 1.0, columns, np.arange(0, values.size + 1, width)))
