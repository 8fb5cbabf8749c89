"""First guesses: clusters from k-means, and each cluster's own parameters."""

import numpy as np

from ppl_mixtures.families.factor import Parameters, Responsibilities
from ppl_mixtures.families.family import Points
from ppl_mixtures.fitting.k_means import cluster
from ppl_mixtures.fitting.rows import Rows


def coordinates(rows: Rows) -> Points:
    """The rows as centred and scaled points."""
    return rows.family.coordinates(rows.completed().statistics, rows.weights)


def k_means(rows: Rows, n_components: int, random: np.random.Generator) -> Responsibilities:
    """Responsibilities of 0 and 1. A cluster that k-means leaves empty shares a little of every row."""
    if n_components == 1:
        return np.ones((1, len(rows)))
    points = np.ascontiguousarray(coordinates(rows))
    labels = cluster(points, rows.weights, n_components, random)
    responsibilities = (labels == np.arange(n_components)[:, None]).astype(float)
    responsibilities[~responsibilities.any(1)] = 1 / len(rows)
    return responsibilities


def from_responsibilities(
    rows: Rows, responsibilities: Responsibilities, like: Parameters | None = None
) -> Parameters:
    """Each cluster's own parameters. `like` is a fit to the same clusters on another tree or other units."""
    weights = responsibilities * rows.weights + 1e-12 / len(rows)
    return rows.family.start(rows.values, rows.completed(None, responsibilities).statistics, weights, like)
