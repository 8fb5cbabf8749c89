"""Laplace's approximation, from differences of the exact gradient."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ppl_mixtures.checks.coordinates import Positions, Vector
from ppl_mixtures.checks.target import Target

WIDEST = 3.0
"""The largest standard deviation that a flat direction is given."""


class Gaussian(NamedTuple):
    """The law of `mean + factor @ noise`, for standard normal noise."""

    mean: Vector
    factor: Float[np.ndarray, "dimensions dimensions"]

    def positions(self, noise: Positions) -> Positions:
        return self.mean + noise @ self.factor.T


def approximate(target: Target) -> Gaussian:
    """First the curvature at the mode, and then that across one standard deviation.

    The second round also sees the posterior's skewness, and so moves the center from the mode to the mean.
    """
    widths = target.coordinates.rough_widths(target.rows.count)
    gaussian = Gaussian(np.zeros(len(widths)), np.diag(widths))
    for reach in (0.1, 1.0):
        gaussian = _refine(target, gaussian, reach)
    return gaussian


def _refine(target: Target, gaussian: Gaussian, reach: float) -> Gaussian:
    """A Newton step, from gradients at `reach` standard deviations along each axis of the Gaussian."""
    mean, factor = gaussian

    def slopes(offsets: Positions) -> np.ndarray:
        return np.array([target.log_density_and_gradient(mean + offset)[1] for offset in offsets]) @ factor

    [here] = slopes(np.zeros((1, len(mean))))
    ahead, behind = slopes(reach * factor.T), slopes(-reach * factor.T)
    precision = (behind - ahead) / (2 * reach)
    values, axes = np.linalg.eigh((precision + precision.T) / 2)
    lengths = np.abs(factor @ axes).max(0)
    axes /= np.sqrt(np.maximum(np.abs(values), (lengths / WIDEST) ** 2))
    average_slope = here + ((ahead + behind) / 2 - here).sum(0)
    factor = factor @ axes
    return Gaussian(mean + factor @ np.clip(average_slope @ axes, -1, 1), factor)
