"""Dirichlet-multinomial blocks, fitted from tallies of their distinct counts. NumPy, float64.

With `(x)_c` the rising factorial, a row's counts `y` with block totals `Y` have the log probability
`sum(log (a)_y) - sum(log (A)_Y)`, but for a multinomial coefficient. Zeros add nothing, and equal counts add
equal terms, so all that matters is how many rows have each count in each slot.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int
from scipy.special import digamma, gammaln

from ppl_mixtures.arrays import trigamma
from ppl_mixtures.blocks.dirichlet import Blocks
from ppl_mixtures.blocks.newton import MAX_CONCENTRATION, MIN_CONCENTRATION, Curvature, Entries, PerBlock
from ppl_mixtures.blocks.pooling import Information
from ppl_mixtures.blocks.priors import SitePrior

PerCell = Float[np.ndarray, "components cells"]

LARGE = 1e5
"""From here on, differences of the gamma function come from Stirling's series, which does not cancel."""
NO_ROWS = 1e-11
"""A smaller tally is rounding error."""
LEAST_INFORMATION = 0.25
"""On a log concentration that the rows say nothing about: that of a prior with a standard deviation of 2."""


@dataclass(frozen=True, eq=False)
class Cells:
    """The distinct positive counts of each slot. Slots are the entries of the blocks, then their totals."""

    blocks: Blocks
    slot: Int[np.ndarray, " cells"]
    count: Float[np.ndarray, " cells"]

    def log_terms(self, a: Entries) -> PerCell:
        """What a row adds to its log probability for each cell that it has."""
        slots = self._slots(a)
        position = np.arange(0, slots.size, slots.shape[1])[:, None] + self.slot
        return np.where(self.slot < a.shape[1], 1, -1) * _shared_rising(slots, position, self.count, 0)

    def log_likelihood(self, a: Entries, tallies: PerCell) -> PerBlock:
        entries, totals = self._by_slot(a, tallies, 0)
        return self.blocks.total(entries) - totals

    def gradient(self, a: Entries, tallies: PerCell) -> Entries:
        entries, totals = self._by_slot(a, tallies, 1)
        return entries - self.blocks.spread(totals)

    def information(self, a: Entries, tallies: PerCell, prior: SitePrior) -> Curvature:
        """The observed information at a mode, in the form of `newton.Curvature`."""
        diagonal, z = self._curvature(a, tallies, prior)
        diagonal = np.maximum(diagonal, LEAST_INFORMATION)
        slack = 1 - z * self.blocks.total(a**2 / diagonal)
        least = LEAST_INFORMATION / self.blocks.total(diagonal)
        return Curvature(self.blocks, diagonal / a**2, z, np.maximum(slack, least))

    def expand(self, a: Entries, tallies: PerCell) -> tuple[Entries, Information]:
        """The gradient of the log likelihood in `log a`, and the observed information there."""
        entries, totals, entries_twice, totals_twice = self._by_slot(a, tallies, 1, 2)
        falling, bend = a * self.blocks.spread(totals), -a * a * entries_twice
        gradient = a * entries - falling
        # Counts far above their mean make the diagonal negative. The floor seldom binds near a mode.
        diagonal = np.maximum(bend - gradient, np.minimum(falling, bend) / 4) + 1e-12
        return gradient, Information.of(self.blocks, a, diagonal, np.maximum(-totals_twice, 0))

    def improve(
        self, a: Entries, tallies: PerCell, prior: SitePrior, steps: int, step_size: float = 1.0
    ) -> Entries:
        """Newton steps in `log a`. The posterior is not concave, so each block's step is checked."""
        blocks = self.blocks

        def objective(a: Entries) -> PerBlock:
            return self.log_likelihood(a, tallies) + blocks.total(prior.log_density(a))

        here = objective(a)
        for _ in range(steps):
            step = step_size * self._newton_step(a, tallies, prior)
            for _ in range(4):
                trial = np.clip(a * np.exp(step), MIN_CONCENTRATION, MAX_CONCENTRATION)
                there = objective(trial)
                if not (fell := there < here - 1e-6).any():
                    break
                step = np.where(blocks.spread(fell), step / 4, step)
            gain = (there - here)[~fell].sum()
            a, here = np.where(blocks.spread(fell), a, trial), np.where(fell, here, there)
            if gain < 0.1:
                break
        return a

    def _newton_step(self, a: Entries, tallies: PerCell, prior: SitePrior) -> Entries:
        blocks = self.blocks
        gradient = a * self.gradient(a, tallies) + prior.gradient(a)
        diagonal, z = self._curvature(a, tallies, prior)
        diagonal = np.maximum(diagonal, 0) + np.maximum(-gradient, 0) + 1e-12
        # Sherman-Morrison's shared term moves the block's precision, which may be nearly free or run away.
        share = a / diagonal
        push = z * blocks.total(share * gradient)
        slack = 1 - z * blocks.total(share * a)
        limit = np.abs(push) * blocks.total(share * a) / blocks.total(a)
        shared = push / np.maximum(np.maximum(slack, limit), 1e-300)
        return np.clip(gradient / diagonal + share * blocks.spread(shared), -2, 2)

    def _curvature(self, a: Entries, tallies: PerCell, prior: SitePrior) -> tuple[Entries, PerBlock]:
        """`a^2` times the diagonal of minus the Hessian in `a`, and the term that each block shares."""
        entries, totals = self._by_slot(a, tallies, 2)
        return prior.curvature(a) + prior.gradient(a) - a**2 * entries, -totals

    def _by_slot(self, a: Entries, tallies: PerCell, *orders: int) -> Iterator[np.ndarray]:
        """For each order of derivative, the sums of `log (x)_c` over each entry and then over each total."""
        slots, tallies = self._slots(a), tallies.T.ravel()
        held = np.flatnonzero(tallies > NO_ROWS)  # Most cells belong to few of the components.
        cell = held // len(a)
        position = (held - cell * len(a)) * slots.shape[1] + self.slot[cell]
        for order in orders:
            terms = tallies[held] * _shared_rising(slots, position, self.count[cell], order)
            sums = np.bincount(position, terms, slots.size).reshape(slots.shape)
            yield from (sums[:, : a.shape[1]], sums[:, a.shape[1] :])

    def _slots(self, a: Entries) -> Float[np.ndarray, "components slots"]:
        return np.hstack([a, self.blocks.total(a)])


def _shared_rising(slots: np.ndarray, position: np.ndarray, c: np.ndarray, order: int) -> np.ndarray:
    """`log_rising` for `x = slots.take(position)`, which evaluates each slot only once."""
    function, x = (gammaln, digamma, trigamma)[order], slots.take(position)
    values = function(x + c) - function(slots).take(position)
    if slots.max(initial=0) > LARGE:
        large = x > LARGE
        values[large] = _stirling(x[large], np.broadcast_to(c, x.shape)[large], order)
    return values


def log_rising(x: Float[np.ndarray, " n"], c: Float[np.ndarray, " n"], order: int) -> Float[np.ndarray, " n"]:
    """`log (x)_c` for each pair, or its first or second derivative in `x`."""
    return _shared_rising(x, np.arange(len(x)), c, order)


def _stirling(x: np.ndarray, c: np.ndarray, order: int) -> np.ndarray:
    drop = c / (x * (x + c))  # 1 / x - 1 / (x + c)
    if order == 0:
        return (x - 0.5) * np.log1p(c / x) + c * np.log(x + c) - c - drop / 12
    if order == 1:
        return np.log1p(c / x) + drop * (0.5 + (1 / x + 1 / (x + c)) / 12)
    return -drop * (1 + (1 / x + 1 / (x + c)) / 2)
