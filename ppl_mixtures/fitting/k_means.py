"""K-means from twice the centres that are wanted, since a single seeding tends to miss small clusters."""

import warnings

import numpy as np
from jaxtyping import Float, Int

Points = Float[np.ndarray, "rows entries"]
Centres = Float[np.ndarray, "clusters entries"]


def cluster(points: Points, weights: np.ndarray, size: int, seed: int) -> Int[np.ndarray, " rows"]:
    """Each point's cluster."""
    from scipy.cluster.vq import kmeans2
    from sklearn.cluster import kmeans_plusplus

    centres, _ = kmeans_plusplus(
        points, min(2 * size, len(points)), sample_weight=weights.copy(), random_state=seed
    )
    # SciPy's Lloyd steps start no threads, which cost scikit-learn's more than the work itself.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        centres, labels = kmeans2(points, centres, iter=4, minit="matrix", check_finite=False)
        centres = _merge(centres, np.bincount(labels, weights, len(centres)) + 1e-12, size)
        return kmeans2(points, centres, iter=3, minit="matrix", check_finite=False)[1]


def _merge(centres: Centres, masses: np.ndarray, size: int) -> Centres:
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
