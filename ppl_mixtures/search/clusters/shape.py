"""Whether one flexible distribution, a multivariate t, states some rows as briefly as their components do."""

import math

import numpy as np
from scipy.special import gammaln, logsumexp

from ppl_mixtures.families import Compositions, Counts
from ppl_mixtures.families.family import Points, Weights
from ppl_mixtures.search.search import Candidate

FREEDOMS = np.array([3.0, 5.0, 10.0, 30.0, 300.0])
STEPS = 6
JUDGED_ROWS = 2000
"""A group counts as at most so many rows. With enough, any flaw of the t would decide against it."""


class Contest:
    """Sets one multivariate t against some components, on rows whose zeros and counts have been resolved."""

    def __init__(self, fit: Candidate) -> None:
        family, self.fit = fit.rows.family, fit
        dense = Compositions(family.tree, family.priors) if isinstance(family, Counts) else family.uncensored
        x = fit.completed.family.latent_rows(fit.completed.values, fit.parameters, fit.responsibilities)
        self.logs, self.is_composition = np.log(x), family.units is None
        self.centred_logs = self.logs - self.is_composition * self.logs.mean(1, keepdims=True)
        # Without `log_base`, these are the densities of the logs or log-ratios.
        statistics = dense.statistics(x if self.is_composition else x * family.units)
        kernel, constant, _ = dense.score(fit.parameters, statistics)
        self.log_densities = kernel + constant[:, None]
        self.n_parameters = (dense.n_parameters(fit.parameters) + 1) / fit.size

    def saving(self, components: tuple[int, ...]) -> float:
        """Half the components' BIC on their rows, less that of the t."""
        members = list(components)
        shares = self.fit.responsibilities[members].sum(0)
        held = np.flatnonzero((shares > 0.01) & (self.fit.rows.weights > 0))
        weights = (shares * self.fit.rows.weights)[held]
        if (n := min(weights.sum(), JUDGED_ROWS)) < 2:
            return 0.0
        weights *= n / weights.sum()

        mixing = self.fit.parameters["weights"][members]
        joint = self.log_densities[np.ix_(members, held)] + np.log(mixing / mixing.sum())[:, None]
        length = (len(members) * self.n_parameters - 1) * math.log(n) / 2 - weights @ logsumexp(joint, 0)
        points = self.logs[held]
        if self.is_composition:  # Ratios to the steadiest part are the least correlated.
            steadiest = self.centred_logs[held].var(0).argmin()
            points = np.delete(points - points[:, [steadiest]], steadiest, 1)
        return float(length - single_length(points, weights))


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
