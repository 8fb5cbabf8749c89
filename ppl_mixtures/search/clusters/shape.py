"""Whether one flexible distribution, a multivariate t, states some rows as briefly as their components do."""

import math
from itertools import product

import numpy as np
from scipy.special import gammaln, logsumexp

from ppl_mixtures.families import Compositions
from ppl_mixtures.families.factor import take
from ppl_mixtures.families.family import Points, Weights
from ppl_mixtures.search.search import EVIDENCE, Candidate

FREEDOMS = np.array([3.0, 5.0, 10.0, 30.0, 300.0])
POWERS = np.array([-0.4, 0.05, 0.4, 0.7, 1.0, 1.3, 1.6, 1.95, 2.4])
STEPS = 6
JUDGED_ROWS = 2000
"""A group counts as at most so many rows. With enough, any flaw of the t would decide against it."""


def single_saving(fit: Candidate, components: tuple[int, ...]) -> float:
    """The nats by which one multivariate t beats some components on their own rows, by BIC or else by AIC.

    BIC alone would keep a cluster split only because a t takes many parameters to state its correlations.
    True components win by AIC too, since those parameters then gain no more than chance gives them.
    """
    shares = fit.responsibilities[list(components)].sum(0)
    if fit.rows.n_incomplete:  # A row's gaps are drawn from its likeliest component, and suit no other.
        is_own = np.isin(fit.responsibilities.argmax(0), components)
        shares = np.where((fit.rows.values > 0).all(1), shares, is_own)
    weights = shares * fit.rows.weights
    held = np.flatnonzero(weights > 0.01 * fit.rows.weights)
    if (n := min(weights[held].sum(), JUDGED_ROWS)) < 2:
        return 0.0
    held = held[:: max(1, len(held) // JUDGED_ROWS)]
    weights = n * weights[held] / weights[held].sum()
    own = take(fit.parameters, np.array(components))
    # What was not seen is drawn from the components, to be fair to them.
    family, x = fit.drawn.family, fit.drawn.values[held]
    if family.is_discrete:
        responsibilities = fit.responsibilities[np.ix_(np.array(components), held)]
        x = family.latent_rows(x, own, responsibilities / responsibilities.sum(0))
        family = Compositions(family.tree, family.priors)

    # Without `log_base`, these are the densities of the logs or log-ratios.
    kernel, constant, _ = family.score(own, family.statistics(x))
    joint = kernel + (constant + np.log(own["weights"] / own["weights"].sum()))[:, None]
    log_likelihood, points = weights @ logsumexp(joint, 0), np.log(x)
    if family.units is None:  # Ratios to the steadiest part are the least correlated.
        steadiest = (points - points.mean(1, keepdims=True)).var(0).argmin()
        points = np.delete(points - points[:, [steadiest]], steadiest, 1)
    # A skew takes a parameter for each pair of axes, and so needs more rows than that.
    lengths = [single_length, skewed_length] if n > math.comb(points.shape[1], 2) else [single_length]
    n_parameters, saving = family.n_parameters(own), -math.inf
    for cost, length in product([math.log(n) / 2, 1.0], lengths):
        saving = max(saving, cost * n_parameters - log_likelihood - length(points, weights, cost))
        if saving >= EVIDENCE:
            break
    return float(saving)


def single_length(points: Points, weights: Weights, cost: float) -> float:
    """Minus the log likelihood of the best multivariate t, plus `cost` nats for each parameter."""
    n, size = weights.sum(), points.shape[1]
    trust = weights
    for _ in range(STEPS):
        white, log_volume, n_parameters = whiten(points, trust, n, cost)
        distances = np.vecdot(white, white)
        log_likelihoods = n * (
            gammaln((FREEDOMS + size) / 2) - gammaln(FREEDOMS / 2) - size / 2 * np.log(np.pi * FREEDOMS)
        ) - (FREEDOMS + size) / 2 * (np.log1p(distances / FREEDOMS[:, None]) @ weights)
        trust = weights / (FREEDOMS[log_likelihoods.argmax()] + distances)
    return float(n * log_volume - log_likelihoods.max() + (n_parameters + 1) * cost)


def skewed_length(points: Points, weights: Weights, cost: float) -> float:
    """The same for a t whose skewed axes are each bent by a power (Yeo and Johnson, 2000)."""
    n, size = weights.sum(), points.shape[1]
    white, log_volume, n_parameters = whiten(points, weights, n, cost)
    for _ in range(2 * STEPS):  # Independent component analysis, by third moments.
        left, _, right = np.linalg.svd((white.T * weights) @ white**2)
        white = white @ left @ right

    logs, powers = np.log1p(abs(white)), 1 + np.sign(white) * (POWERS[:, None, None] - 1)
    bent = np.sign(white) * np.expm1(powers * logs) / powers
    log_jacobians = weights @ ((powers - 1) * logs)
    variances = weights @ bent**2 / n - (weights @ bent / n) ** 2
    best = (log_jacobians - n / 2 * np.log(variances + 1e-24)).argmax(0), np.arange(size)
    # The means and the spreads are counted in `single_length`.
    n_extra = n_parameters - 2 * size + math.comb(size, 2) + size
    length = single_length(bent[best[0], :, best[1]].T, weights, cost) + n_extra * cost
    return float(length + n * log_volume - log_jacobians[best].sum())


def whiten(points: Points, weights: Weights, n: float, cost: float) -> tuple[Points, float, int]:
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
    rank = np.argmin(n * log_determinants / 2 + n_parameters * cost)
    variances[rank:] = rests[rank]
    log_volume = np.log(spreads).sum() + log_determinants[rank] / 2
    return points @ (axes / np.sqrt(variances)), log_volume, n_parameters[rank]
