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
    # Power iteration from the farthest member ignores the order of the rows and of the columns.
    axis = points[np.argmax(np.minimum(weights, 0.5) * np.vecdot(points, points))]
    scaled = points * np.sqrt(weights / weights.sum())[:, None]
    factors = [scaled.T @ scaled] if points.shape[1] < 64 else [scaled, scaled.T]
    for _ in range(12):
        for factor in factors:
            axis = factor @ axis
    return points @ axis > 0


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
    distance = np.vecdot(points, points)
    return distance > weights @ distance / weights.sum()


CUTS: tuple[Cut, ...] = (along_principal_axis, along_flattest_entry, around_centre)
