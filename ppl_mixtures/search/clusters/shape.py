"""How briefly one flexible distribution states a cluster: a multivariate t, in logs or log-ratios."""

import math

import numpy as np
from scipy.special import gammaln

from ppl_mixtures.families.family import Points, Weights

FREEDOMS = np.array([3.0, 5.0, 10.0, 30.0, 300.0])
STEPS = 6


def single_length(points: Points, weights: Weights) -> float:
    """Half the BIC of the best multivariate t, in nats."""
    n, size = weights.sum(), points.shape[1]
    trust = weights
    for _ in range(STEPS):
        white, log_volume, n_parameters = whiten(points, trust, n)
        distances = np.vecdot(white, white)
        log_likelihoods = n * (
            gammaln((FREEDOMS + size) / 2) - gammaln(FREEDOMS / 2) - size / 2 * np.log(np.pi * FREEDOMS)
        ) - (FREEDOMS + size) / 2 * (np.log1p(distances / FREEDOMS[:, None]) @ weights)
        trust = weights / (FREEDOMS[log_likelihoods.argmax()] + distances)
    return float(n * log_volume - log_likelihoods.max() + (n_parameters + 1) * math.log(n) / 2)


def whiten(points: Points, weights: Weights, n: float) -> tuple[Points, float, int]:
    """The points with mean 0 and covariance near the identity, the log volume lost, and the parameters used.

    The correlations keep as many principal axes as pay for themselves, so that few rows can state many parts.
    """
    size, weights = points.shape[1], weights / weights.sum()
    points = points - weights @ points
    spreads = np.sqrt(weights @ points**2 + 1e-24)
    points /= spreads
    variances, axes = np.linalg.eigh((points.T * weights) @ points)
    variances, axes = np.maximum(variances[::-1], 1e-12), axes[:, ::-1]

    ranks = np.arange(min(size, math.ceil(n / 4)))
    rests = np.cumsum(variances[::-1])[::-1][ranks] / (size - ranks)
    log_determinants = np.r_[0, np.cumsum(np.log(variances))][ranks] + (size - ranks) * np.log(rests)
    n_parameters = 2 * size + ranks * size - ranks * (ranks + 1) // 2
    rank = np.argmin(n * log_determinants + n_parameters * math.log(n))
    variances[rank:] = rests[rank]
    log_volume = np.log(spreads).sum() + log_determinants[rank] / 2
    return points @ (axes / np.sqrt(variances)), log_volume, n_parameters[rank]
