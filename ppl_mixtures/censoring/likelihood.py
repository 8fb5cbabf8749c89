"""The log density of rows with gaps in NumPy, with its gradient, for fits that compile nothing."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse
from scipy.special import digamma, gammaln

from ppl_mixtures.arrays import sum_by_index
from ppl_mixtures.censoring.cells import Expanded
from ppl_mixtures.censoring.forest import Forest
from ppl_mixtures.censoring.integral import integrate
from ppl_mixtures.censoring.root import SharedReadings, n_messages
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
    owner
        Without it, the parameters have shape (components, branches). With it, they have shape (components,
        owners, branches), and each row takes those of its owner.

    Attributes
    ----------
    hidden
        1 for each branch of each row that has no measured leaf, and otherwise 0.
    source
        The row that each position on the last axis of a `TotalDensity`'s arguments belongs to.
    """

    def __init__(
        self,
        layout: Layout,
        x: Float[np.ndarray, "rows leaves"],
        limits: Float[np.ndarray, "rows leaves"],
        owner: Int[np.ndarray, " rows"] | None = None,
    ) -> None:
        self.x, self.limits, self.owner, self.layout = x, limits, owner, layout
        self.hidden = 1.0 * (layout.branch_sums(x) == 0)
        self._empty = np.flatnonzero(~x.any(1))
        anchors = ~x.any(1, keepdims=True) & (limits < np.inf)
        self._anchors = anchors[self._empty]
        x, limits, self.source, self._log_weight = Expanded.of(x, limits, anchors)
        self._forest = forest = Forest.of(
            layout, x, limits, 0 * self.source if owner is None else owner[self.source]
        )
        self.has_nested_zeros = forest.has_nested_zeros
        self._shared_readings = SharedReadings.of(forest.top, len(x)) if owner is None else None

        masses, whole = layout.masses(x), layout.masses(1.0 * (x == 0)) == 0
        whole[:, -1] = False
        branch_masses, known = np.hstack([x, masses[:, :-1]]), np.hstack([x > 0, whole[:, :-1]])
        ratios = np.where(known, branch_masses, 1) / np.where(whole, masses, 1)[:, layout.block]
        self._own_statistics = np.hstack([np.log(ratios), known, branch_masses > 0, whole])

    def size(self, concentration: np.ndarray) -> int:
        """About how many messages it takes to score each of these components, if they are scored together."""
        forest, at_root = self._forest, self.layout.block == self.layout.n_blocks - 1
        at_roots = n_messages(forest, self._shared_readings, (concentration @ at_root).max())
        return 1 + 2 * (len(forest.children.parent) - forest.n_top) + at_roots

    def score(
        self,
        concentration: np.ndarray,
        lost: np.ndarray | float = 0.0,
        total: TotalDensity | None = None,
        dropped: Bool[np.ndarray, "components rows"] | None = None,
    ) -> tuple[PerRow, Callable[[PerRow], Gradient]]:
        """The log densities less `cells.log_jacobian`, and a function from their weights to the gradient.

        Without a `total` the rows are compositions. `dropped` is as in `integral.integrate`.
        """
        lost = np.broadcast_to(lost, concentration.shape)
        log_density, gradient = self._score_expanded(
            concentration, lost, total, None if dropped is None else dropped[:, self.source]
        )
        if not len(self._empty):
            return log_density, gradient

        # A row without a measured cell may also have lost them all.
        n_leaves, owner = self.layout.n_leaves, None if self.owner is None else self.owner[self._empty]
        leaf_lost = lost[:, owner, :n_leaves]
        all_lost = (np.log(leaf_lost + 1e-300) * self._anchors).sum(-1)
        log_density += self._log_weight
        joined = np.logaddexp.reduceat(log_density, np.searchsorted(self.source, np.arange(len(self.x))), 1)
        joined[:, self._empty] = np.logaddexp(joined[:, self._empty], all_lost)

        def joined_gradient(weights: PerRow) -> Gradient:
            result = gradient(weights[:, self.source] * np.exp(log_density - joined[:, self.source]))
            share = weights[:, self._empty] * np.exp(all_lost - joined[:, self._empty])
            of_lost = share[..., None] * self._anchors * (1 - leaf_lost)
            result.lost[..., :n_leaves] += (
                of_lost.sum(1) if owner is None else sum_by_index(of_lost.mT, owner, lost.shape[1]).mT
            )
            return result

        return joined.copy(), joined_gradient

    def _score_expanded(
        self,
        concentration: np.ndarray,
        lost: np.ndarray,
        total: TotalDensity | None,
        dropped: np.ndarray | None,
    ) -> tuple[PerRow, Callable[[PerRow], Gradient]]:
        """The integral, times the factors of the branches that are measured in full."""
        layout, a, size = self.layout, concentration, len(concentration)
        totals = sum_by_index(a, layout.block, layout.n_blocks)
        laid_out = a.reshape(size, -1), totals.reshape(size, -1), lost.reshape(size, -1)
        log_density, pullback = integrate(self._forest, *laid_out, total, self._shared_readings, dropped)
        coefficients = np.concatenate([a, -gammaln(a), np.log1p(-lost), gammaln(totals)], -1)
        statistics = self._statistics(coefficients.size // size)
        log_density += (statistics @ coefficients.reshape(size, -1).T).T

        def gradient(weights: PerRow) -> Gradient:
            *derivatives, total_nodes = pullback(weights)
            of_a, of_totals, of_lost = (each.reshape(*a.shape[:-1], -1) for each in derivatives)
            sums = (weights @ statistics).reshape(coefficients.shape)
            logs, known, seen, whole = np.split(sums, a.shape[-1] * np.arange(1, 4), -1)
            of_a += logs - known * digamma(a) + (of_totals + whole * digamma(totals))[..., layout.block]
            return Gradient(of_a, of_lost - seen * lost, total_nodes)

        return log_density, gradient

    def _statistics(self, width: int) -> np.ndarray | sparse.bsr_array:
        """Each row's statistics, in the columns of its owner's parameters."""
        if self.owner is None:
            return self._own_statistics
        n_rows = len(self._own_statistics)
        blocks = self._own_statistics[:, None], self.owner[self.source], np.arange(n_rows + 1)
        return sparse.bsr_array(blocks, (n_rows, width))
