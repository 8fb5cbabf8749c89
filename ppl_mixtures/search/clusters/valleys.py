"""Whether the rows thin out between two groups of components, seen along the line that best parts them.

One cluster's density, raised to the power -1/2, is convex: so it is for normal, skew-normal, gamma and
Student's t distributions, and for their projections (Koenker and Mizera, 2010, Annals of Statistics 38).
A density that sags below that bound has a valley, even where it has only a shoulder and no second peak.
"""

from itertools import combinations

import numpy as np
from jaxtyping import Float

from ppl_mixtures.families.family import Points, Weights

Scores = Float[np.ndarray, " rows"]

BANDWIDTHS = np.array([0.35, 0.5, 0.7, 1.0])
"""In standard deviations within a group. Narrow ones suit many rows, and wide ones few."""
AMPLE_ROWS = 600
"""Larger groups are thinned, as long as the smaller of the two keeps so many."""
KNOTS, BINS = 21, 128
LEFT, MIDDLE, RIGHT = np.array(list(combinations(range(KNOTS), 3))).T
ALONG = (MIDDLE - LEFT) / (RIGHT - LEFT)


def valley(points: Points, first: Weights, second: Weights) -> float:
    """The density between two groups, as a share of the least that one cluster could have there.

    It is near 0 for a clean gap, and about 1 or more for none. Some standard errors are added to the
    density, so that a few rows show no valley by chance. Each group is given by its weight for every row.
    """
    held = np.flatnonzero(first + second > 0.01 * np.minimum((first + second).max(), 1))
    n_smaller = min(np.count_nonzero(each[held] > 0.5) for each in (first, second))
    held = held[:: max(1, n_smaller // AMPLE_ROWS)]
    first, second = first[held], second[held]
    if min(first.sum(), second.sum()) < 1:
        return np.inf
    scores = discriminant_scores(points[held], first, second)
    low, high = (weighted_quantiles(scores, weights, [0.16, 0.5, 0.84]) for weights in (second, first))
    if high[1] <= low[1]:
        return np.inf
    spread = max(np.hypot(np.ptp(low), np.ptp(high)) / np.sqrt(8), (high[1] - low[1]) / 12)
    scores, length = (scores - low[1]) / spread, (high[1] - low[1]) / spread

    counts, edges = np.histogram(scores, BINS, (-3.5, length + 3.5), weights=first + second)
    offsets = np.linspace(-0.5, length + 0.5, KNOTS)[:, None] - (edges[1:] + edges[:-1]) / 2
    # At this scale a smoothed count has the variance of a Poisson count, and so its root has about 1/4.
    roots = np.sqrt(np.sqrt(2) * np.exp(-((offsets / BANDWIDTHS[:, None, None]) ** 2) / 2) @ counts + 1e-9)
    inverse_bound = (1 - ALONG) / roots[:, LEFT] + ALONG / roots[:, RIGHT]
    # The search put the border where the rows are thinnest, and with more columns it had more choice.
    n_errors = np.clip(5 * np.sqrt(points.shape[1] / (first + second).sum()), 1, 2.5)
    return float(((roots[:, MIDDLE] + n_errors * np.sqrt(0.5)) * inverse_bound).min() ** 2)


def discriminant_scores(points: Points, first: Weights, second: Weights) -> Scores:
    """Each row's place on Fisher's discriminant, as learned from all the other rows.

    With many columns, a discriminant parts any two groups of the very rows that it was learned from.
    """
    weights = first + second
    n, share = weights.sum(), first.sum() / weights.sum()
    points, target = points - weights @ points / n, first / weights - share
    scatter, contrast = (points.T * weights) @ points, (weights * target) @ points
    within = np.trace(scatter) - contrast @ contrast / (n * share * (1 - share))
    ridge = max(within, 1e-6 * np.trace(scatter)) / n + 1e-12
    solved = points @ np.linalg.inv(scatter + ridge * np.eye(len(scatter)))
    leverage = weights * np.vecdot(solved, points)
    return (solved @ contrast - leverage * target) / (1 - leverage)


def weighted_quantiles(values: Scores, weights: Weights, levels: list[float]) -> np.ndarray:
    """The quantiles of values that count as often as their weights say."""
    order = np.argsort(values)  # `np.quantile` is slow on the few rows of two groups.
    below = np.cumsum(weights[order])
    return values[order[np.searchsorted(below, np.multiply(levels, below[-1]))]]
