"""Draws the cells that were not measured, by a Markov chain for each row."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ppl_mixtures.arrays import sum_by_index
from ppl_mixtures.families.continuous import Dense
from ppl_mixtures.families.factor import Parameters, take
from ppl_mixtures.families.total import Total
from ppl_mixtures.trees import Layout
from ppl_mixtures.trees.layout import ancestors

PerRow = Float[np.ndarray, " moved"]


class _Move(NamedTuple):
    """Multiplies all the gaps under one node by one factor, in the rows that have some there."""

    cells: tuple[np.ndarray, ...]
    nodes: tuple[np.ndarray, ...]
    """The inner nodes whose masses change. The root is the last."""
    membership: Float[np.ndarray, "under changed"]
    shape: PerRow
    """The concentration of the gaps."""
    width: PerRow
    """About the spread of their log mass."""
    of_total: Parameters


class GapChain:
    """Metropolis's random walk in the logs of the gaps.

    Parameters
    ----------
    parameters
        One component for each row.
    x, limits
        The rows in the family's units with 0 in each gap, and the gaps' limits.
    lost
        The chance of dropout on each row's branches. Only by dropping out can a zero lie above its limit.
    """

    def __init__(
        self,
        layout: Layout,
        total: Total | None,
        parameters: Parameters,
        x: Dense,
        limits: Dense,
        lost: Float[np.ndarray, "rows branches"] | float = 0.0,
    ) -> None:
        a, n_leaves, gap = parameters["concentration"], layout.n_leaves, x == 0
        self._layout, self._total, self._x, self._limits = layout, total, x, limits
        self._log_lost = np.log(np.broadcast_to(lost, a.shape)[:, :n_leaves] + 1e-300)
        of_nests, above = a[:, n_leaves:], ancestors(layout).toarray() > 0
        self._powers = np.c_[of_nests, np.zeros(len(a))] - sum_by_index(a, layout.block, layout.n_blocks)
        of_total = {site: parameters[site] for site in (total.sites if total else ())}

        self._moves = []
        for under in [*np.arange(n_leaves)[:, None], *map(np.flatnonzero, above.T)]:
            if len(rows := np.flatnonzero(gap[:, under].sum(1) >= min(2, len(under)))):
                cells, changed = np.ix_(rows, under), np.flatnonzero(above[under].any(0))
                shape = np.vecdot(gap[cells], a[cells])
                # A nest that is wholly hidden ranges as its own concentration says.
                least = np.minimum(shape, of_nests[rows][:, above[under, :-1].all(0)].min(1, initial=np.inf))
                membership, width = above[under][:, changed] * 1.0, least**-0.5 + 1 / least
                self._moves.append(
                    _Move(cells, np.ix_(rows, changed), membership, shape, width, take(of_total, rows))
                )
        self._moves.sort(key=lambda move: move.shape.sum())  # The columns' order must not decide the draws.

    def run(self, start: Dense, n_sweeps: int, random: np.random.Generator) -> Dense:
        """The gaps after so many sweeps from `start`, and 0 in the measured cells."""
        hidden = np.where(self._x == 0, np.maximum(start, 1e-290), 0)
        for _ in range(n_sweeps):
            masses = self._layout.masses(self._x + hidden)
            for move in self._moves:
                self._step(move, hidden, masses, random)
        return hidden

    def _step(self, move: _Move, hidden: Dense, masses: np.ndarray, random: np.random.Generator) -> None:
        """The steps have random sizes, so that some suit a gap that its nests hold tight."""
        size, before, old = len(move.shape), hidden[move.cells], masses[move.nodes]
        step = (move.width * np.exp(random.uniform(-2.5, 1.2, size)) * random.normal(size=size)).clip(-25, 25)
        after, limits = before * np.exp(step)[:, None], self._limits[move.cells]
        new = np.maximum(old - before @ move.membership, 0) + after @ move.membership
        gain = move.shape * step + np.vecdot(np.log(new / old), self._powers[move.nodes])
        gain += np.vecdot(1.0 * (after >= limits) - (before >= limits), self._log_lost[move.cells])
        if self._total is not None:
            totals = {"log_total": np.log(np.c_[new[:, -1], old[:, -1]])}
            gain += self._total.score(move.of_total, totals).kernel @ [1, -1]
        is_positive = ((after > 1e-300) | (before == 0)).all(1)
        accepted = (is_positive & (gain > -random.exponential(size=size)))[:, None]
        hidden[move.cells], masses[move.nodes] = (
            np.where(accepted, after, before),
            np.where(accepted, new, old),
        )
