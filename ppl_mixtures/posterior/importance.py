"""Pareto-smoothed importance sampling (Vehtari, Simpson, Gelman, Yao and Gabry, JMLR 25, 2024)."""

from typing import NamedTuple

import numpy as np

from ppl_mixtures.posterior.gaussian import Gaussian
from ppl_mixtures.posterior.target import PerDraw, Positions, Target

FEWEST_PROPOSALS = 1000
LEAST_EFFICIENCY = 0.1
"""With fewer effective draws for each proposal, Markov chains are the cheaper."""
MOST_SPENT = 2
"""The most proposals for each effective draw that is wanted."""
EVEN = 0.8
"""Weights of this efficiency before smoothing are all but equal, whatever the shape of their short tail."""
BATCH = 100


class Proposals(NamedTuple):
    """Draws from the Gaussian, with their smoothed weights."""

    positions: Positions
    weights: PerDraw
    k_hat: float
    is_reliable: bool

    @property
    def ess(self) -> float:
        """The effective sample size."""
        return efficiency(self.weights) * len(self.weights)

    def resample(self, n_draws: int, random: np.random.Generator) -> np.ndarray:
        """Systematic resampling. A proposal's copies lie side by side, where ArviZ's ESS will notice them."""
        return np.searchsorted(np.cumsum(self.weights)[:-1], (random.random() + np.arange(n_draws)) / n_draws)


def propose(target: Target, gaussian: Gaussian, ess: float, random: np.random.Generator) -> Proposals:
    """Proposes until the weights are worth `ess` draws, prove unreliable, or have cost too much."""
    positions, log_ratios, wanted = np.empty((0, len(gaussian.mean))), np.empty(0), FEWEST_PROPOSALS
    while True:
        noise = random.normal(size=(wanted, positions.shape[1]))
        fresh, batches = (
            gaussian.positions(noise),
            target.track(range(0, wanted, BATCH), "Weighing proposals"),
        )
        with np.errstate(all="ignore"):
            found = np.concatenate([target.log_density(fresh[i : i + BATCH]) for i in batches])
        log_ratios = np.append(
            log_ratios, np.where(np.isfinite(found), found, -np.inf) + (noise**2).sum(1) / 2
        )
        proposals = Proposals(positions := np.vstack([positions, fresh]), *smooth(log_ratios))
        wanted = int(ess * min(1.05 / efficiency(proposals.weights), MOST_SPENT)) - len(positions)
        if proposals.ess >= ess or wanted <= 0 or not proposals.is_reliable:
            return proposals


def smooth(log_ratios: PerDraw) -> tuple[PerDraw, float, bool]:
    """Smoothed weights that sum to one, the shape k-hat of the ratios' tail, and whether to rely on them."""
    from arviz_stats.base import array_stats

    log_ratios = np.maximum(log_ratios - log_ratios.max(), -500)
    # ArviZ takes log likelihoods, which are minus the log ratios of leave-one-out.
    log_weights, k_hat = array_stats.psislw(-log_ratios)
    weights = np.exp(log_weights)
    has_light_tail = k_hat < k_hat_limit(len(weights)) and efficiency(weights) > LEAST_EFFICIENCY
    return (
        weights / weights.sum(),
        float(k_hat),
        bool(has_light_tail or efficiency(np.exp(log_ratios)) > EVEN),
    )


def k_hat_limit(n_draws: int) -> float:
    """ArviZ's rule for the largest k-hat at which so many draws can be trusted."""
    return min(1 - 1 / np.log10(n_draws), 0.7)


def efficiency(weights: PerDraw) -> float:
    """Kish's effective sample size, as a share of the draws."""
    return float(weights.mean() ** 2 / (weights**2).mean())
