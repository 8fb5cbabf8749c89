"""Lets the branches' dispersions borrow from each other, as limma does for genes (Smyth, 2004).

The true dispersions are scaled inverse chi-squared about a trend in abundance. There may be only a few
branches, so the trend and the prior's degrees of freedom are integrated out rather than plugged in.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import digamma, expit, gammaln, softmax

PerBranch = Float[np.ndarray, " branches"]

SPREADS = np.linspace(0.03, 1.7, 16)[:, None] ** 2
"""The relative standard deviations of the true dispersions about their trend that are considered."""
LOG_PRIOR = np.log(np.gradient(SPREADS[:, 0])) - SPREADS[:, 0] / 0.5
"""Exponential, with a mean of a half."""
TREND_PRECISION = np.array([1e-4, 4.0])
"""Of the Normal prior on the trend's level and slope. The slope is 0 for a Dirichlet, 1 for a log-normal."""
NEWTON_STEPS = 20


class Dispersions(NamedTuple):
    """Variances as multiples of a working model's, and the degrees of freedom behind each."""

    value: PerBranch
    freedom: PerBranch


def moderate(raw: Dispersions, log_abundance: PerBranch) -> Dispersions:
    """Shrinks each dispersion toward the trend, as far as the branches prove to be alike."""
    own, prior = raw.freedom / 2, SPREADS**-2.0
    log_squares, middle = np.log(own * raw.value + 1e-300), np.average(log_abundance, weights=own)
    line = np.column_stack([np.ones_like(own), log_abundance - middle])
    level = np.log(np.average(raw.value, weights=own) + 1e-300)

    # For each spread, the trend's mode. `borrowed` is the prior's share of a branch's sum of squares.
    trend = np.zeros((len(SPREADS), 2))
    for _ in range(NEWTON_STEPS):
        log_prior_squares = np.log(prior) + level + trend @ line.T
        borrowed = expit(log_prior_squares - log_squares)
        gradient = (prior - (prior + own) * borrowed) @ line - TREND_PRECISION * trend
        information = (line.T * (prior * own / (prior + own + 1))[:, None]) @ line + np.diag(TREND_PRECISION)
        covariance = np.linalg.inv(information)
        step = (covariance @ gradient[..., None])[..., 0]
        if abs(step).max() < 0.01:
            break
        trend += step / np.maximum(abs(step @ line.T).max(1, keepdims=True), 1)

    shape, log_rate = prior + own, np.logaddexp(log_prior_squares, log_squares)
    evidence = (prior * log_prior_squares - shape * log_rate + gammaln(shape) - gammaln(prior)).sum(1)
    evidence -= (trend**2 @ TREND_PRECISION + np.linalg.slogdet(information)[1]) / 2
    posterior = softmax(evidence + LOG_PRIOR)

    # One Gamma for each inverse dispersion, with its mean and its mean log. `gap` fixes that Gamma's shape.
    log_rate = np.maximum(log_rate, -100)
    doubt = borrowed**2 * ((line @ covariance) * line).sum(-1)
    mean = posterior @ (shape * np.exp(-log_rate))
    gap = np.log(mean) - posterior @ (digamma(shape) - log_rate - doubt / 2)
    return Dispersions(1 / mean, (1 + np.sqrt(1 + 4 * gap / 3)) / (2 * gap))
