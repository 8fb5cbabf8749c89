"""Hamiltonian Monte Carlo for a target that is near a known Gaussian.

The Gaussian's part of the motion is an exact rotation, and only the remainder is integrated, so a few steps
make an independent draw (Shahbaba, Lan, Johnson and Neal, Statistics and Computing 24, 2014). The chains move
in step, so that one pass over the rows serves them all.
"""

import numpy as np

from ppl_mixtures.posterior.convergence import CHAINS, diagnose
from ppl_mixtures.posterior.gaussian import Gaussian
from ppl_mixtures.posterior.target import Diagnostics, PerDraw, Positions, Target

WARM_UP = 25
ACCEPTANCE = 0.85
MOST_STEPS = 24
MOST_THINNING = 8
DIVERGENCE = 1000.0


class Chains:
    """The chains' states, in the coordinates in which the Gaussian is standard."""

    def __init__(self, target: Target, gaussian: Gaussian, noise: Positions) -> None:
        self.target, self.gaussian, self.noise, self.step_size = target, gaussian, noise, 0.5
        self.log_density, self.force = self._evaluate(noise)

    def move(self, random: np.random.Generator) -> dict[str, np.ndarray]:
        """One trajectory of about a quarter turn, after which a Gaussian would have forgotten its start."""
        turn = np.pi * random.uniform(0.35, 0.65)
        n_steps = min(int(turn / self.step_size) + 1, MOST_STEPS)
        angle = min(turn / n_steps, self.step_size)
        cos, sin = np.cos(angle), np.sin(angle)
        noise, force, momentum = self.noise, self.force, random.normal(size=self.noise.shape)
        first, diverging = (momentum**2).sum(1) / 2 - self.log_density, np.zeros(CHAINS, bool)
        with np.errstate(all="ignore"):
            for _ in range(n_steps):
                momentum = momentum + angle / 2 * force
                noise, momentum = cos * noise + sin * momentum, cos * momentum - sin * noise
                log_density, force = self._evaluate(noise)
                momentum += angle / 2 * force
                last = (momentum**2).sum(1) / 2 - log_density
                diverging |= ~(abs(last - first) < DIVERGENCE)
                noise[diverging] = momentum[diverging] = force[diverging] = 0
            chance = np.where(diverging, 0, np.exp(np.minimum(first - last, 0)))
        moved = random.random(CHAINS) < chance
        self.noise[moved], self.force[moved], self.log_density[moved] = (
            each[moved] for each in (noise, force, log_density)
        )
        return {
            "acceptance_rate": chance,
            "diverging": diverging,
            "energy": np.where(moved, last, first),
            "n_steps": np.full(CHAINS, n_steps),
            "step_size": np.full(CHAINS, angle),
        }

    def _evaluate(self, noise: Positions) -> tuple[PerDraw, Positions]:
        """The log density, and its gradient less the Gaussian's."""
        log_density, gradient = self.target.log_density_and_gradient(self.gaussian.positions(noise))
        return log_density, gradient @ self.gaussian.factor + noise


def sample(
    target: Target, gaussian: Gaussian, n_draws: int, random: np.random.Generator
) -> tuple[Positions, Diagnostics]:
    """Runs the chains. While they mix badly, they go on for as long again and keep every other draw."""
    chains = Chains(target, gaussian, random.normal(size=(CHAINS, len(gaussian.mean))) / 2)
    for sweep in target.track(range(WARM_UP), "Warming up"):
        excess = chains.move(random)["acceptance_rate"].mean() - ACCEPTANCE
        chains.step_size = min(chains.step_size * np.exp(2 * excess / np.sqrt(1 + sweep)), np.pi / 2)
    kept: list[dict[str, np.ndarray]] = []
    thinning = 1
    while True:
        for _ in target.track(range(-(-n_draws // CHAINS) - len(kept)), "Sampling"):
            moves = [chains.move(random) for _ in range(thinning)]
            kept.append(moves[-1] | {"positions": chains.gaussian.positions(chains.noise)})
        by_draw = {name: np.concatenate(np.stack([draw[name] for draw in kept], 1)) for name in kept[0]}
        positions = by_draw.pop("positions")
        diagnostics = diagnose(target.monitored(positions), by_draw, sampler="hmc", thinning=thinning)
        if diagnostics.concern is None or thinning == MOST_THINNING:
            return positions, diagnostics
        kept, thinning = kept[1::2], 2 * thinning
