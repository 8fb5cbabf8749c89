"""Ways to cut one component's rows in two. Each takes standardized points and marks one side."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Float

Points = Float[np.ndarray, "rows entries"]
Weights = Float[np.ndarray, " rows"]
Side = Bool[np.ndarray, " rows"]
Cut = Callable[[Points, Weights], Side]


def along_principal_axis(points: Points, weights: Weights) -> Side:
    """For clusters that differ in many parts."""
    # Power iteration over the rows costs no entries x entries matrix, and ignores the columns' order.
    score = points @ points[np.argmax(np.minimum(weights, 0.5) * (points**2).sum(1))]
    for _ in range(12):
        score = points @ ((weights * score) @ points)
        score /= np.abs(score).max() + 1e-300
    return score > 0


def along_flattest_entry(points: Points, weights: Weights) -> Side:
    """For clusters that differ in one branch, or only in their totals.

    Kurtosis less squared skewness is 3 for a Normal, and 1 for two separate points.
    """
    squares = points**2
    variance, skewness, kurtosis = (
        weights @ power / weights.sum() for power in (squares, squares * points, squares**2)
    )
    return points[:, np.argmin(np.where(variance > 0.5, kurtosis - skewness**2, np.inf))] > 0


def around_centre(points: Points, weights: Weights) -> Side:
    """For a tight cluster inside a wide one."""
    distance = (points**2).sum(1)
    return distance > np.average(distance, weights=weights)


CUTS: tuple[Cut, ...] = (along_principal_axis, along_flattest_entry, around_centre)
