"""Averages the density of a positive vector's log total over the share of it that is hidden.

That share is taken to be a Beta with the right mean and variance, as it is when cells are missing. The log
total is then a shifted lognormal with that Beta's moments, and Gauss-Hermite nodes are moved to where it
meets the density.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ppl_mixtures.censoring.gamma import along_nodes

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(9)
_LOG_WEIGHTS = np.log(_WEIGHTS / _WEIGHTS.sum()) + _NODES**2 / 2
FARTHEST = 200.0
"""The log of the most by which a node may differ from the measured sum, so that no total overflows."""
SKEW = 0.6
"""The lognormal's sigma over the coefficient of variation, which gives it about a Gamma's skew."""


class TotalDensity(NamedTuple):
    """Functions of log totals that have an axis of nodes in front of the result's."""

    log_density: Callable[[np.ndarray], np.ndarray]
    slope: Callable[[np.ndarray], np.ndarray]
    """The log density's derivative."""

    def rearranged(
        self,
        there: Callable[[np.ndarray], np.ndarray],
        back: Callable[[np.ndarray, tuple[int, ...]], np.ndarray] = np.reshape,
    ) -> "TotalDensity":
        """The density for nodes that must first be laid out by `there`. `back` also takes their own shape."""
        return TotalDensity(
            lambda nodes: back(self.log_density(there(nodes)), nodes.shape),
            lambda nodes: back(self.slope(there(nodes)), nodes.shape),
        )


class TotalNodes(NamedTuple):
    """Log totals and their weights. The total's own gradient is that of rows with these totals."""

    log_total: np.ndarray
    weight: np.ndarray


def average_total(
    total: TotalDensity, log_measured: np.ndarray, mean: np.ndarray, variance: np.ndarray
) -> tuple[np.ndarray, Callable[[np.ndarray], tuple[np.ndarray, np.ndarray, TotalNodes]]]:
    """The log of the mean density. The pullback gives the derivatives in the share's mean and variance."""
    wanted_mean, wanted_variance = mean, variance
    mean = np.clip(mean, 1e-9, 1 - 1e-6)
    variance = np.clip(variance, 1e-9 * mean**2, 0.999 * mean * (1 - mean))
    size = mean * (1 - mean) / variance - 1
    hidden, seen = mean * size, (1 - mean) * size
    # These are differences of digamma, taken as `log(z + 1/2) - 1/z`, and of its derivative.
    growth = np.log1p(hidden / (seen + 0.5)) + mean / seen
    spread = np.sqrt(hidden / (seen + 0.5) / (size + 0.5) + mean * (2 - mean) / seen / seen)
    length = np.hypot(growth, spread)
    sigma = SKEW * spread / length
    norm = np.sqrt(np.expm1(sigma**2))

    def at(normal: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        score = np.expm1(sigma * (normal - sigma / 2)) / norm
        log_total = log_measured + np.clip(growth + spread * score, -FARTHEST, FARTHEST)
        return total.log_density(log_total) - normal**2 / 2, log_total, score

    centre, width = 0.0, 1.0
    for _ in range(3):
        left, middle, right = at(centre + width * along_nodes(np.arange(-1, 2), mean))[0]
        curvature = np.maximum(2 * middle - left - right, width**2 / 2)
        centre += np.clip(width * (right - left) / 2 / curvature, -4, 4)
        width /= np.sqrt(curvature)
    normal = centre + width * along_nodes(_NODES, mean)
    heights, log_total, score = at(normal)
    heights += along_nodes(_LOG_WEIGHTS, mean)
    top = heights.max(0)
    heights = np.exp(heights - top)
    area = heights.sum(0)

    def pullback(weight: np.ndarray) -> tuple[np.ndarray, np.ndarray, TotalNodes]:
        weights = heights * (weight / area)
        slopes = weights * total.slope(log_total)
        score_slope = (score + 1 / norm) * (normal - sigma) - score * sigma * (1 + 1 / norm**2)
        of_log_sigma = sigma * spread * (slopes * score_slope).sum(0)
        of_growth = slopes.sum(0) - of_log_sigma * growth / length**2
        of_square = ((slopes * score).sum(0) + of_log_sigma * (growth / length) ** 2 / spread) / (2 * spread)

        def slope(z: np.ndarray) -> np.ndarray:
            return of_growth * (1 / (z + 0.5) + 1 / z**2) + of_square * (1 / (z + 0.5) ** 2 + 2 / z**3)

        of_size = (slope(size) - (1 - mean) * slope(seen)) * (size + 1) * (variance == wanted_variance)
        of_mean = size * slope(seen) + of_size * (1 - 2 * mean) / (mean * (1 - mean))
        return of_mean * (mean == wanted_mean), -of_size / variance, TotalNodes(log_total, weights)

    return top + np.log(area * width), pullback
