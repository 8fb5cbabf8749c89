"""Weighted k-means from twice the centres that are wanted, since one seeding tends to miss small clusters."""

import numpy as np
from jaxtyping import Float, Int

from ppl_mixtures.families.family import Points, Weights

Centres = Float[np.ndarray, "clusters coordinates"]


def cluster(
    points: Points, weights: Weights, size: int, random: np.random.Generator
) -> Int[np.ndarray, " rows"]:
    """Each point's cluster. scikit-learn's `KMeans` takes longer to start than this takes on most tables."""
    centres = _seed(points, weights, min(2 * size, len(points)), random)
    centres, masses, _ = lloyd(points, weights, centres, steps=3)
    return lloyd(points, weights, _merge(centres, masses, size), steps=3)[2]


def _seed(points: Points, weights: Weights, size: int, random: np.random.Generator) -> Centres:
    """Greedy k-means++: each centre is the best of three points that are drawn by squared distance."""
    norms, chosen = np.vecdot(points, points), []
    nearest = np.full(len(points), 4 * norms.max() + 1e-300)
    for uniform in random.random((size, 3)):
        mass = np.cumsum(weights * nearest)
        options = np.searchsorted(mass[:-1], uniform * mass[-1])
        distances = np.minimum(nearest, abs(norms + norms[options, None] - 2 * points[options] @ points.T))
        best = (distances @ weights).argmin()
        chosen.append(options[best])
        nearest = distances[best]
    return points[chosen]


def lloyd(
    points: Points, weights: Weights, centres: Centres, steps: int
) -> tuple[Centres, np.ndarray, np.ndarray]:
    """The centres, their weights and the points' labels, after moving each centre to its points' mean."""
    for _ in range(steps):
        labels = (points @ centres.T - np.vecdot(centres, centres) / 2).argmax(1)
        members = (labels == np.arange(len(centres))[:, None]) * weights
        masses = members.sum(1) + 1e-12
        centres = (members @ points + 1e-12 * centres) / masses[:, None]
    return centres, masses, labels


def _merge(centres: Centres, masses: np.ndarray, size: int) -> Float[np.ndarray, "fewer coordinates"]:
    """Ward's method: joins the two clusters that add least to the sum of squares, until `size` are left."""
    alive = np.ones(len(centres), bool)

    def costs_of(i: int) -> np.ndarray:
        costs = ((centres - centres[i]) ** 2).sum(1) / (1 / masses + 1 / masses[i])
        costs[~alive] = costs[i] = np.inf
        return costs

    costs = np.array([costs_of(i) for i in range(len(centres))])
    for _ in range(len(centres) - size):
        i, j = divmod(int(costs.argmin()), len(costs))
        masses[i], alive[j] = masses[i] + masses[j], False
        centres[i] += (centres[j] - centres[i]) * masses[j] / masses[i]
        costs[j] = costs[:, j] = np.inf
        costs[i] = costs[:, i] = costs_of(i)
    return centres[alive]
