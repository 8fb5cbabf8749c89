"""Averages the density of a positive vector's log total over the share of it that is hidden.

That share is taken to be a Beta with the right mean and variance, as it is when cells are missing. The
average is a trapezoid rule in its logit, about the integrand's peak.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from ppl_mixtures.censoring.gamma import along_nodes, log_peak, peak_slope

STEP = 0.75
"""The step between nodes, in widths of the peak. It grows to the right, where the tail may be long."""
_EVEN = STEP * np.arange(-14, 12)
_NODES, _LOG_WEIGHTS = _EVEN + np.exp(_EVEN - 3.5), np.log1p(np.exp(_EVEN - 3.5))
HALVINGS, NEWTON_STEPS = 7, 3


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
    variance = np.clip(variance, 1e-8 * mean**2, 0.999 * mean * (1 - mean))
    size = mean * (1 - mean) / variance - 1
    hidden, seen = mean * size, (1 - mean) * size
    centre, width = _peak(total, log_measured, hidden, size)

    # The logit and the log total are measured from those at the mean share, so that no large terms cancel.
    logit = centre - np.log(hidden / seen) + width * along_nodes(_NODES, mean)
    growth = np.log1p(mean * np.expm1(logit))
    log_total = log_measured - np.log1p(-mean) + growth
    heights = total.log_density(log_total) + hidden * logit - size * growth + along_nodes(_LOG_WEIGHTS, mean)
    # Left of the first node the share is too small to matter, and the rule goes on as a geometric series.
    step = STEP * width
    heights[0] -= np.log(rest := -np.expm1(-hidden * step))
    logit[0] -= step * (1 - rest) / rest
    heights = np.exp(heights - (top := heights.max(0)))
    area = heights.sum(0)

    def pullback(weight: np.ndarray) -> tuple[np.ndarray, np.ndarray, TotalNodes]:
        weights = heights * (weight / area)
        of_seen = weight * (peak_slope(seen) - peak_slope(size)) - (weights * growth).sum(0)
        of_odds = weight * (peak_slope(hidden) - peak_slope(seen)) + (weights * logit).sum(0)
        of_size = (of_seen + mean * of_odds) * (size + 1) * (variance == wanted_variance)
        of_mean = size * of_odds + of_size * (1 - 2 * mean) / (mean * (1 - mean))
        return of_mean * (mean == wanted_mean), -of_size / variance, TotalNodes(log_total, weights)

    log_constant = log_peak(hidden) + log_peak(seen) - log_peak(size)
    return top + np.log(area * step) + log_constant, pullback


def _peak(
    total: TotalDensity, log_measured: np.ndarray, hidden: np.ndarray, size: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The logit at the integrand's peak, and the peak's width.

    A Beta with a small shape is nearly flat on one side, and the nodes are needed where it drops. Adding one
    to both shapes moves the peak there, and hardly moves a sharp one.
    """

    def slopes(logit: np.ndarray, offsets: list[float]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        share = expit(logit)
        of_total = total.slope(log_measured + np.logaddexp(0, logit) + along_nodes(np.array(offsets), logit))
        return hidden + 1 - share * (size + 2 - of_total[0]), share, of_total

    # Bisection, on a scale that reaches logits from -40 to 200.
    place, reach = np.full(size.shape, 0.8), 3.8
    for _ in range(HALVINGS):
        place += np.copysign(reach := reach / 2, slopes(4 * np.sinh(place), [0])[0])
    logit = 4 * np.sinh(place)
    for _ in range(NEWTON_STEPS):
        slope, share, (here, ahead) = slopes(logit, [0, 1e-3])
        curvature = np.maximum((hidden + 1) * (1 - share) + share**2 * (here - ahead) / 1e-3, 0) + 0.5
        logit += np.clip(slope / curvature, -1, 1)
    return logit, curvature**-0.5
