"""Gross outliers: a few rows that lie far outside every component."""

import math

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import digamma, gammaln

from ppl_mixtures.blocks.newton import PerComponent
from ppl_mixtures.families import Counts, Family, Parameters
from ppl_mixtures.families.family import Values
from ppl_mixtures.fitting.initialize import coordinates
from ppl_mixtures.fitting.rows import Chunk, Rows
from ppl_mixtures.search.clusters.valleys import weighted_quantiles
from ppl_mixtures.search.search import Candidate

MOST_OUTLIERS = 0.1
"""A larger share of the rows is not a few, and stays in the fit."""
FEW_ROWS, FEW_SHARE = 15, 0.03
"""Rows that are fewer than both are no cluster, however close together."""
WIDER = 3.0
"""A component of scattered outliers has at least so many times the spread of a cluster inside it."""


def log_densities(
    family: Family, chunk: Chunk, parameters: Parameters
) -> Float[np.ndarray, "components rows"]:
    """The density of each row's logs. That of the row itself would grow with every tiny part."""
    kernel, constant, _ = family.score(parameters, chunk.statistics)
    if isinstance(family, Counts):  # The chance of one exact count falls as the count grows.
        logs = chunk.statistics["counts"].copy()
        # A shallow row is wide only by its sampling noise, so it is credited with the median depth.
        credit = np.maximum(family.total_count / np.maximum(logs.sum(1), 1), 1)
        logs.data = np.log(np.maximum(logs.data, 1) * credit.repeat(np.diff(logs.indptr)))
        kernel += chunk.statistics["log_base"] + logs.sum(1)
    return kernel + constant[:, None]


def find_floors(fit: Candidate, n_rows: float) -> PerComponent:
    """For each component, a log density that none of its own rows should fall below in a table this long.

    The log density has an exponential tail, so the lowest of n is about log n below the bulk. The bulk is
    measured on the component's rows, since real clusters are wider than the model says.
    """
    densities = np.empty((fit.size, len(fit.rows)))
    for positions, values in fit.rows.map(log_densities, fit.parameters):
        densities[:, positions] = values
    densities += _of_missing_cells(fit.rows.values, fit.parameters)
    weights = fit.responsibilities * fit.rows.weights + 1e-100
    low, median = np.transpose(
        [weighted_quantiles(*each, [0.2, 0.5]) for each in zip(densities, weights, strict=True)]
    )
    return median - 6 * (median - low) - math.log(n_rows) - 5


def below_floors(rows: Rows, parameters: Parameters, floors: PerComponent) -> Bool[np.ndarray, " rows"]:
    """Whether each row is under every component's floor."""
    below = np.empty(len(rows), bool)
    for positions, values in rows.map(log_densities, parameters):
        values = values + _of_missing_cells(rows.values[positions], parameters)
        below[positions] = (values < floors[:, None]).all(0)
    return below


def _of_missing_cells(values: Values, parameters: Parameters) -> Float[np.ndarray, "components rows"] | float:
    """What they would add to `log_densities` on average: each, minus the entropy of a Gamma variate's log."""
    if not isinstance(values, np.ndarray) or not (missing := np.isnan(values)).any():
        return 0.0
    a = parameters["concentration"][:, : values.shape[1]]
    return (a * digamma(a) - a - gammaln(a)) @ missing.T


def without(rows: Rows, outliers: Bool[np.ndarray, " rows"]) -> Rows:
    """The rows with no weight on the outliers; themselves if those are none, or more than a few."""
    if not 0 < rows.sharding.total(rows.weights @ outliers) <= MOST_OUTLIERS * rows.count:
        return rows
    return Rows(rows.family, rows.values, rows.weights * ~outliers, sharding=rows.sharding)


def strays(fit: Candidate) -> Bool[np.ndarray, " components"]:
    """Those that may hold only outliers: tiny ones, and scattered ones."""
    shares = fit.parameters["weights"]
    # A row that was added to the sample for its rarity has a small weight, and still counts as a row.
    n_rows = fit.responsibilities @ np.maximum(fit.rows.weights, fit.rows.weights > 0)
    return ((n_rows < FEW_ROWS) & (shares < FEW_SHARE) & (shares < shares.max())) | scattered(fit)


def scattered(fit: Candidate) -> Bool[np.ndarray, " components"]:
    """The small components that spread far around a larger one."""
    small = fit.parameters["weights"] < MOST_OUTLIERS
    if not small.any() or small.all():
        return np.zeros(fit.size, bool)
    points, weights = coordinates(fit.rows), fit.responsibilities * fit.rows.weights + 1e-100
    weights /= weights.sum(1, keepdims=True)
    centres = weights @ points
    variances = weights @ np.vecdot(points, points) - np.vecdot(centres, centres)
    distances = ((centres[:, None] - centres[~small]) ** 2).sum(-1)
    return small & (variances[:, None] > np.maximum(distances, WIDER**2 * variances[~small])).any(1)
