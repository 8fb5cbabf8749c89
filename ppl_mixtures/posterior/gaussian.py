"""A Gaussian near the target, which proposes draws and preconditions the chains."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ppl_mixtures.posterior.target import Positions, Target

WIDEST = 3.0
"""The largest standard deviation that a flat direction is given."""
BATCH = 32


class Gaussian(NamedTuple):
    """The distribution of `mean + factor @ noise`, for standard normal noise."""

    mean: Float[np.ndarray, " coordinates"]
    factor: Float[np.ndarray, "coordinates coordinates"]

    def positions(self, noise: Positions) -> Positions:
        return self.mean + noise @ self.factor.T


def laplace(target: Target) -> Gaussian:
    """Laplace's approximation: first the curvature at the mode, and then that across one standard deviation.

    The second round also sees the target's skewness, and so moves the center from the mode to the mean.
    """
    return _refine(target, _refine(target, Gaussian(target.origin, 1e-5 * np.eye(len(target.origin))), 0), 1)


def _refine(target: Target, gaussian: Gaussian, reach: float) -> Gaussian:
    """A Newton step of at most `reach` standard deviations, from gradients on the Gaussian's axes."""
    mean, factor = gaussian
    points = mean + np.vstack([0 * mean, factor.T, -factor.T])
    with np.errstate(all="ignore"):
        batches = target.track(range(0, len(points), BATCH), "Approximating")
        gradients = np.vstack([target.log_density_and_gradient(points[i : i + BATCH])[1] for i in batches])
    here, ahead, behind = np.split(
        np.where(np.isfinite(gradients), gradients, 0) @ factor, [1, len(mean) + 1]
    )
    precision = (behind - ahead) / 2
    values, axes = np.linalg.eigh((precision + precision.T) / 2)
    axes /= np.sqrt(np.maximum(np.abs(values), (np.abs(factor @ axes).max(0) / WIDEST) ** 2))
    average_gradient = here[0] + ((ahead + behind) / 2 - here).sum(0)
    factor = factor @ axes
    return Gaussian(mean + factor @ np.clip(average_gradient @ axes, -reach, reach), factor)
