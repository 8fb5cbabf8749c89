"""Hamiltonian Monte Carlo for a target that is near a known Gaussian.

The Gaussian's part of the motion is an exact rotation, and only the remainder is integrated, so a few steps
make an independent draw (Shahbaba, Lan, Johnson and Neal, Statistics and Computing 24, 2014). The chains move
in step, so that one pass over the rows serves them all.
"""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float
from sklearn.utils.extmath import randomized_svd

from ppl_mixtures.posterior.convergence import CHAINS, diagnose
from ppl_mixtures.posterior.gaussian import Gaussian, match
from ppl_mixtures.posterior.target import Diagnostics, PerDraw, Positions, Target

Record = dict[str, np.ndarray]
"""The chains' states and the statistics of the transitions that led to them."""

WINDOWS = (20, 40, 15)
"""The transitions of the warm-up. Between windows the chains learn from their draws."""
ACCEPTANCE = 0.8
TURN = (0.5, 0.8)
"""A trajectory's angle over pi. A Gaussian forgets its start at a half, and a wider target needs more."""
MOST_STEPS = 24
DIVERGENCE = 1000.0
RANK = 24
"""The number of directions in which the warm-up corrects the Gaussian."""
LONGEST_CHAIN = 2000
"""Chains that have not mixed go on for up to so many transitions, and at least to a thinning of 4."""


class Correction(NamedTuple):
    """Another Gaussian, which differs from the standard one in its mean and along a few axes."""

    mean: Float[np.ndarray, " coordinates"]
    axes: Float[np.ndarray, "coordinates axes"]
    scales: Float[np.ndarray, " axes"]

    @classmethod
    def of(cls, draws: Record) -> Self:
        """Fits draws along the axes on which their gradients differ most from the standard Gaussian's."""
        points, gradients = draws["points"], draws["gradient"]
        residuals = points + gradients
        span = randomized_svd(residuals - residuals.mean(0), RANK, random_state=0)[2].T
        variances, axes = np.linalg.eigh(match(points @ span, gradients @ span))
        return cls(points.mean(0), span @ axes, np.sqrt(variances))

    def stretch(self, vectors: Positions, power: int = 1) -> Positions:
        return vectors + (vectors @ self.axes) * (self.scales**power - 1) @ self.axes.T


class Chains:
    """The chains' states, in the coordinates in which the Gaussian is standard."""

    def __init__(self, target: Target, gaussian: Gaussian, random: np.random.Generator) -> None:
        self.target, self.gaussian, self.random, size = target, gaussian, random, len(gaussian.mean)
        self.points = random.normal(size=(CHAINS, size)) / 2
        self.log_density, self.gradient = self._evaluate(self.points)
        self.step_size, self.correction = 0.3, Correction(np.zeros(size), np.zeros((size, 0)), np.zeros(0))

    def warm_up(self) -> None:
        """Tunes the step size, and adapts to each window's draws but the first few."""
        window: list[Record] = []
        for step in self.target.track(range(sum(WINDOWS)), "Warming up"):
            window.append(self.move())
            excess = window[-1]["acceptance_rate"].mean() - ACCEPTANCE
            self.step_size = min(self.step_size * np.exp(1.5 * excess / np.sqrt(2 + len(window))), np.pi / 2)
            if step + 1 in np.cumsum(WINDOWS[:-1]):
                self.correction = Correction.of(_by_chain(window[len(window) // 5 :]))
                window = []

    def move(self) -> Record:
        """One trajectory of each chain, which Metropolis's rule accepts or rejects."""
        turn = np.pi * self.random.uniform(*TURN)
        n_steps = min(int(turn / self.step_size) + 1, MOST_STEPS)
        angle = min(turn / n_steps, self.step_size)
        cos, sin, center, stretch = (
            np.cos(angle),
            np.sin(angle),
            self.correction.mean,
            self.correction.stretch,
        )
        noise, momentum = stretch(self.points - center, -1), self.random.normal(size=self.points.shape)
        force = stretch(self.gradient) + noise  # The gradient, less the Gaussian's.
        first, diverging = (momentum**2).sum(1) / 2 - self.log_density, np.zeros(CHAINS, bool)
        with np.errstate(all="ignore"):
            for _ in range(n_steps):
                momentum = momentum + angle / 2 * force
                noise, momentum = cos * noise + sin * momentum, cos * momentum - sin * noise
                log_density, gradient = self._evaluate(points := center + stretch(noise))
                momentum += angle / 2 * (force := stretch(gradient) + noise)
                last = (momentum**2).sum(1) / 2 - log_density
                diverging |= ~(last - first < DIVERGENCE)
                noise[diverging] = momentum[diverging] = force[diverging] = 0
            chance = np.where(diverging, 0, np.exp(np.minimum(first - last, 0)))
        moved = self.random.random(CHAINS) < chance
        self.points[moved], self.gradient[moved] = points[moved], gradient[moved]
        self.log_density[moved] = log_density[moved]
        return {
            "points": self.points.copy(),
            "gradient": self.gradient.copy(),
            "acceptance_rate": chance,
            "diverging": diverging,
            "energy": np.where(moved, last, first),
            "n_steps": np.full(CHAINS, n_steps),
            "step_size": np.full(CHAINS, angle),
        }

    def _evaluate(self, points: Positions) -> tuple[PerDraw, Positions]:
        log_density, gradient = self.target.log_density_and_gradient(self.gaussian.positions(points))
        return log_density, gradient @ self.gaussian.factor


def sample(
    target: Target, gaussian: Gaussian, n_draws: int, random: np.random.Generator
) -> tuple[Positions, Diagnostics]:
    """Runs the chains. While they mix badly, they go on for as long again and keep every other draw."""
    chains, length, thinning = Chains(target, gaussian, random), -(-n_draws // CHAINS), 1
    chains.warm_up()
    kept: list[Record] = []
    while True:
        for _ in target.track(range(length - len(kept)), "Sampling"):
            kept.append(_last([chains.move() for _ in range(thinning)]))
        draws = _by_chain(kept)
        positions = gaussian.positions(draws["points"])
        by_draw = {name: values for name, values in draws.items() if values.ndim == 1}
        diagnostics = diagnose(target.monitored(positions), by_draw, sampler="hmc", thinning=thinning)
        if diagnostics.concern is None or thinning >= max(4, LONGEST_CHAIN / length):
            return positions, diagnostics
        chains.correction = Correction.of(draws)
        kept, thinning = [_last(kept[i : i + 2]) for i in range(0, length, 2)], 2 * thinning


def _last(moves: list[Record]) -> Record:
    """The last of some transitions, which counts as diverging if any of them did."""
    return moves[-1] | {"diverging": np.any([move["diverging"] for move in moves], 0)}


def _by_chain(moves: list[Record]) -> Record:
    """The transitions of one chain after those of another."""
    return {name: np.concatenate(np.stack([move[name] for move in moves], 1)) for name in moves[0]}
