"""Draws whose spread is right: Laplace's approximation, corrected by importance sampling or else by HMC."""

from typing import NamedTuple

import numpy as np

from ppl_mixtures.checks import hamiltonian
from ppl_mixtures.checks.coordinates import Positions
from ppl_mixtures.checks.draws import Draws, relabel
from ppl_mixtures.checks.laplace import Gaussian
from ppl_mixtures.checks.target import Target

FEWEST_PROPOSALS = 1000
SURPLUS = 1.5
"""Effective proposals for each draw, so that resampling seldom takes one twice."""
LARGEST_K_HAT = 0.7
LEAST_EFFICIENCY = 0.25
"""With fewer effective draws for each proposal, HMC is the cheaper."""


class Weighted(NamedTuple):
    """Proposals with their Pareto-smoothed weights."""

    positions: Positions
    weights: np.ndarray
    k_hat: float

    @property
    def ess(self) -> float:
        return float(1 / (self.weights @ self.weights))

    @property
    def is_reliable(self) -> bool:
        return self.k_hat < LARGEST_K_HAT and self.ess > LEAST_EFFICIENCY * len(self.weights)


def sample(target: Target, gaussian: Gaussian, n_draws: int, random: np.random.Generator) -> Draws:
    """Equally weighted draws from the target."""
    weighted = weigh(target, gaussian, int(SURPLUS * n_draws), random)
    diagnostics = {
        "k_hat": weighted.k_hat,
        "importance_ess": weighted.ess,
        "proposals": len(weighted.weights),
    }
    if not weighted.is_reliable:
        draws = hamiltonian.sample(target, gaussian, n_draws, random)
        return draws._replace(diagnostics={"sampler": "hmc", **diagnostics, **draws.diagnostics})
    # Systematic resampling leaves a proposal's copies side by side, where ArviZ's ESS will notice them.
    points = (random.random() + np.arange(n_draws)) / n_draws
    chosen = np.searchsorted(np.cumsum(weighted.weights)[:-1], points)
    parameters, _ = target.coordinates.parameters(weighted.positions[chosen])
    return Draws(
        relabel(target.rows.family, parameters, target.mode),
        {"sampler": "importance", **diagnostics},
        {"proposal": chosen},
    )


def weigh(target: Target, gaussian: Gaussian, ess: int, random: np.random.Generator) -> Weighted:
    """Proposes until the weights are worth `ess` draws, or prove unreliable."""
    positions, log_ratios = np.empty((0, target.coordinates.size)), np.empty(0)
    wanted = FEWEST_PROPOSALS
    while True:
        noise = random.normal(size=(wanted, positions.shape[1]))
        fresh = gaussian.positions(noise)
        positions = np.vstack([positions, fresh])
        log_ratios = np.append(log_ratios, target.log_densities(fresh) + (noise**2).sum(1) / 2)
        weighted = Weighted(positions, *smooth(log_ratios))
        if weighted.ess >= ess or not weighted.is_reliable:
            return weighted
        wanted = int(len(positions) * (1.05 * ess / weighted.ess - 1))


def smooth(log_ratios: np.ndarray) -> tuple[np.ndarray, float]:
    """Pareto-smoothed weights that sum to one, and the shape k-hat of the ratios' tail."""
    from arviz_stats.base import array_stats

    # ArviZ takes log likelihoods, which are minus the log ratios of leave-one-out.
    log_weights, k_hat = array_stats.psislw(-np.maximum(log_ratios - log_ratios.max(), -500))
    weights = np.exp(log_weights)
    return weights / weights.sum(), float(k_hat)
