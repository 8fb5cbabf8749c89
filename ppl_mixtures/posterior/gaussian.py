"""A Gaussian near the target, which proposes draws and preconditions the chains."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from ppl_mixtures.posterior.target import Positions, Target

Square = Float[np.ndarray, "*batch size size"]
Points = Float[np.ndarray, "*batch draws size"]

MOST_DENSE = 300
"""A target with more coordinates gets a covariance only within its groups."""
WIDEST = 3.0
"""The largest standard deviation that a flat direction is given."""
ROUNDS, PROBES = 6, 96
BATCH = 16


class Gaussian(NamedTuple):
    """The distribution of `mean + factor @ noise`, for standard normal noise."""

    mean: Float[np.ndarray, " coordinates"]
    factor: Square | sparse.csr_array

    def positions(self, noise: Positions) -> Positions:
        return self.mean + noise @ self.factor.T


def approximate(target: Target, random: np.random.Generator) -> Gaussian:
    """The best approximation that the target's size allows."""
    return laplace(target) if len(target.origin) <= MOST_DENSE else by_groups(target, random)


def laplace(target: Target) -> Gaussian:
    """Laplace's approximation: first the curvature at the mode, and then that across one standard deviation.

    The second round also sees the target's skewness, and so moves the center from the mode to the mean.
    """
    return _refine(target, _refine(target, Gaussian(target.origin, 1e-5 * np.eye(len(target.origin))), 0), 1)


def by_groups(target: Target, random: np.random.Generator) -> Gaussian:
    """A Gaussian with independent groups, matched again and again to the gradients at its own draws.

    The number of gradients that it takes does not grow with the target's size.
    """
    gaussian, groups = (
        Gaussian(target.origin, sparse.eye_array(len(target.origin), format="csr") / 4),
        target.groups,
    )
    for _ in range(ROUNDS):
        noise = random.normal(size=(PROBES, len(groups)))
        gradients = _gradients(target, gaussian.positions(noise)) @ gaussian.factor
        gaussian = gaussian._replace(factor=gaussian.factor @ _match_groups(noise, gradients, groups))
    return gaussian


def match(points: Points, gradients: Points) -> Square:
    """The covariance under which the points and the log density's gradients there have the same spread.

    It minimises the Fisher divergence, and for a Gaussian it is exact wherever the points lie. A few phantom
    points from the standard Gaussian keep it finite.
    """

    def scatter(values: Points) -> Square:
        centered, size = values - values.mean(-2, keepdims=True), values.shape[-1]
        return centered.mT @ centered + np.eye(size) * size / 4

    root = _root(scatter(gradients))
    inverse = np.linalg.inv(root)
    return inverse @ _root(root @ scatter(points) @ root) @ inverse


def _refine(target: Target, gaussian: Gaussian, reach: float) -> Gaussian:
    """A Newton step of at most `reach` standard deviations, from gradients on the Gaussian's axes."""
    mean, factor = gaussian
    points = mean + np.vstack([0 * mean, factor.T, -factor.T])
    here, ahead, behind = np.split(_gradients(target, points) @ factor, [1, len(mean) + 1])
    precision = (behind - ahead) / 2
    values, axes = np.linalg.eigh((precision + precision.T) / 2)
    axes /= np.sqrt(np.maximum(np.abs(values), (np.abs(factor @ axes).max(0) / WIDEST) ** 2))
    average_gradient = here[0] + ((ahead + behind) / 2 - here).sum(0)
    factor = factor @ axes
    return Gaussian(mean + factor @ np.clip(average_gradient @ axes, -reach, reach), factor)


def _match_groups(
    noise: Positions, gradients: Positions, groups: Int[np.ndarray, " coordinates"]
) -> sparse.csr_array:
    """The root of each group's `match`, in one sparse matrix. Groups of one size are taken together."""
    _, group, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    order, entries = np.argsort(group, kind="stable"), []
    for size in np.unique(sizes):
        members = order[sizes[group[order]] == size].reshape(-1, size)
        roots = _root(match(noise[:, members].swapaxes(0, 1), gradients[:, members].swapaxes(0, 1)))
        entries.append(
            [each.ravel() for each in np.broadcast_arrays(roots, members[..., None], members[:, None])]
        )
    values, row, column = map(np.concatenate, zip(*entries, strict=True))
    return sparse.csr_array((values, (row, column)))


def _root(matrices: Square) -> Square:
    values, axes = np.linalg.eigh(matrices)
    return axes * np.sqrt(np.abs(values[..., None, :])) @ axes.mT


def _gradients(target: Target, points: Positions) -> Positions:
    with np.errstate(all="ignore"):
        batches = target.track(range(0, len(points), BATCH), "Approximating")
        gradients = np.vstack([target.log_density_and_gradient(points[i : i + BATCH])[1] for i in batches])
    return np.where(np.isfinite(gradients), gradients, 0)
