"""First guesses: clusters from k-means, and parameters from the clusters' moments."""

import warnings
from functools import singledispatch

import numpy as np
from jaxtyping import Float
from scipy.special import log_expit

from ppl_mixtures.blocks import newton
from ppl_mixtures.blocks.moments import match_moments
from ppl_mixtures.inference.family import Parameters
from ppl_mixtures.inference.imputation import filled
from ppl_mixtures.inference.rows import Rows, log_proportions

Memberships = Float[np.ndarray, "rows components"]

FIRST_LOSS = 0.01


@singledispatch
def coordinates(rows: Rows) -> Float[np.ndarray, "rows entries"]:
    """The log branch proportions and the log total, each with weighted mean 0 and variance 1."""
    family, x, weights = rows.family, filled(rows), rows.weights
    logs = log_proportions(family.tree.layout, x)
    if family.has_total:
        logs = np.column_stack([logs, np.log(x.sum(1))])
    logs -= weights @ logs / weights.sum()
    return logs / np.sqrt(weights @ logs**2 / weights.sum() + 1e-24)


def k_means(rows: Rows, n_components: int, random: np.random.RandomState) -> Memberships:
    """Hard memberships. A cluster that k-means leaves empty shares a little of every row."""
    if n_components == 1:
        return np.ones((len(rows.values), 1))
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    points = coordinates(rows)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        clustering = KMeans(n_components, n_init=1, max_iter=20, tol=1e-3, random_state=random)
        memberships = np.eye(n_components)[clustering.fit_predict(points, sample_weight=rows.weights.copy())]
    memberships[:, ~memberships.any(0)] = 1 / len(points)
    return memberships


@singledispatch
def stand_ins(
    rows: Rows, parameters: Parameters, memberships: Memberships
) -> Float[np.ndarray, "rows leaves"]:
    """Standardized rows without zeros, from which to propose a tree or units."""
    return filled(rows, memberships.argmax(1))


@singledispatch
def from_memberships(rows: Rows, memberships: Memberships, skew: np.ndarray | float = 0.0) -> Parameters:
    """Each cluster's own parameters: the method of moments, refined by Newton's method.

    A log scale is its cluster's mean log total plus `skew`.
    """
    family = rows.family
    x = filled(rows, memberships.argmax(1))
    shares = memberships.T * rows.weights + 1e-12 / len(x)
    n = shares.sum(1)
    shares /= n[:, None]

    logs = log_proportions(family.tree.layout, x)
    proportions = np.exp(logs)
    moments = np.stack([shares @ proportions, shares @ proportions**2, shares @ logs])
    log_scale = lost = None
    if family.has_total:
        log_scale, logs = total_statistics(np.log(x.sum(1)), shares, skew)
        powers = np.stack([np.exp(logs), np.exp(2 * logs), logs])
        moments = np.concatenate([moments, np.einsum("kr,mekr->mke", shares, powers)], -1)
    if rows.has_zeros:
        lost = np.tile(FIRST_LOSS * rows.has_gap, (len(n), 1))
    mean, square, mean_log = moments
    a = np.maximum(match_moments(family.blocks, mean, square - mean**2), newton.MIN_CONCENTRATION)
    a = newton.mode(family.blocks, n, n[:, None] * mean_log, family.penalty, a)
    return Parameters(n / n.sum(), a, log_scale, lost)


def total_statistics(
    log_total: Float[np.ndarray, " rows"],
    shares: Float[np.ndarray, "components rows"],
    skew: np.ndarray | float,
) -> tuple[Float[np.ndarray, " components"], Float[np.ndarray, "2 components rows"]]:
    """The log scales that lie `skew` above each cluster's mean, and the rows' `log p` and `log(1 - p)`."""
    log_scale = shares @ log_total + skew
    excess = log_total - log_scale[:, None]
    log_p = log_expit(excess)
    return log_scale, np.stack([log_p, log_p - excess])
