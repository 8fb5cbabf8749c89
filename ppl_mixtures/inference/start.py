"""First guesses: clusters from k-means, and parameters from the clusters' moments."""

from functools import singledispatch

import numpy as np
from jaxtyping import Float
from scipy.special import log_expit

from ppl_mixtures.blocks import newton
from ppl_mixtures.blocks.moments import match_moments
from ppl_mixtures.inference.family import Parameters
from ppl_mixtures.inference.imputation import filled
from ppl_mixtures.inference.k_means import cluster
from ppl_mixtures.inference.rows import Logs, Rows, logs_of

Memberships = Float[np.ndarray, "rows components"]

FIRST_LOSS = 0.01


@singledispatch
def coordinates(rows: Rows) -> Float[np.ndarray, "rows entries"]:
    """The log branch proportions and the log total, each with weighted mean 0 and variance 1."""
    logs, weights = filled_logs(rows), rows.weights / rows.count
    points = np.vstack([logs.proportions, *[logs.total] * rows.family.has_total])
    points -= (points @ weights)[:, None]
    points /= np.sqrt(points**2 @ weights + 1e-24)[:, None]
    return points.T


def filled_logs(rows: Rows, labels: np.ndarray | None = None) -> Logs:
    if not rows.has_zeros:
        return rows.logs
    return logs_of(rows.family.tree.layout, filled(rows, labels), units=np.ones(rows.values.shape[1]))


def k_means(rows: Rows, n_components: int, random: np.random.RandomState) -> Memberships:
    """Hard memberships. A cluster that k-means leaves empty shares a little of every row."""
    if n_components == 1:
        return np.ones((len(rows.values), 1))
    points = np.ascontiguousarray(coordinates(rows))
    memberships = np.eye(n_components)[cluster(points, rows.weights, n_components, random.randint(2**31))]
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
    logs, log_total, _ = filled_logs(rows, memberships.argmax(1))
    shares = memberships.T * rows.weights + 1e-12 / len(memberships)
    n = shares.sum(1)
    shares /= n[:, None]

    proportions = np.exp(logs)
    moments = np.stack([shares @ power.T for power in (proportions, proportions**2, logs)])
    log_scale = lost = None
    if family.has_total:
        log_scale, logs = total_statistics(log_total, shares, skew)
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
