"""The posterior of a regression, in coordinates in which it is nearly standard normal."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from ppl_mixtures.posterior.target import PerDraw, Positions, Target
from ppl_mixtures.regression.objective import Objective, Point, Preconditioner, Scales

Noise = Float[np.ndarray, " coordinates"]
LogJoint = Callable[[Point, Scales], tuple[float, Point, Scales]]
"""The log density of the coefficients and the log scales, and its gradient in each."""


class RegressionPosterior(Target):
    """The coefficients are the mode plus colored noise. The last coordinates move the log scales.

    Random intercepts shrink and stretch with their scale, as far as the prior holds them rather than the
    rows. Without that, a small scale would be a funnel that no sampler could enter.
    """

    def __init__(self, objective: Objective, mode: Point, scales: Scales) -> None:
        self.objective, self.mode, self.scales = objective, mode, scales
        self.origin = np.zeros(mode.size + scales.size)
        expansion = objective.likelihood.expand(objective.predictors(mode))
        self.preconditioner = Preconditioner(objective, expansion, objective.prior_precision(scales))

        # A level's intercepts in a node add up to zero, which takes one of their dimensions.
        is_centered = np.arange(objective.nodes.size) < objective.blocks.size
        self.n_shifts = np.array(objective.mean.sizes)[:, None] * is_centered
        self.n_intercepts = objective.by_grouping(objective.split(np.ones(mode.size)).mean) - self.n_shifts
        measured = self.preconditioner.measured_intercepts()
        self.stretch = 1 - measured / self.n_intercepts
        self.scale_spread = (2 + 2 * measured**2 / self.n_intercepts) ** -0.5

        shift = 1 / self.preconditioner.equations.root_diagonal()[:, : objective.n_branches]
        self._shift = shift / objective.blocks.spread(np.sqrt(objective.blocks.total(shift**2)))

    def parameters(self, noise: Noise) -> tuple[Point, Scales]:
        """The coefficients and the scales."""
        point = self.mode + self.preconditioner.color(noise[: self.mode.size])
        change = self.scale_spread * noise[self.mode.size :].reshape(self.scales.shape)
        return self._stretched(point, change), self.scales * np.exp(change)

    def log_density_and_gradient(self, positions: Positions) -> tuple[PerDraw, Positions]:
        values, gradients = zip(*(self.pull_back(self._log_joint, noise) for noise in positions), strict=True)
        return np.array(values), np.array(gradients)

    def monitored(self, positions: Positions) -> Float[np.ndarray, "draws values"]:
        values = np.array(
            [np.append(point, np.log(scales)) for point, scales in map(self.parameters, positions)]
        )
        return values[:, np.ptp(values, axis=0) > 0]

    def pull_back(self, log_joint: LogJoint, noise: Noise) -> tuple[float, Noise]:
        """A log density and its gradient in these coordinates."""
        objective, blocks, branches = self.objective, self.objective.blocks, slice(self.objective.n_branches)
        point, scales = self.parameters(noise)
        value, by_point, by_scale = log_joint(point, scales)

        change = np.log(scales / self.scales)
        value += (self.stretch * self.n_intercepts * change).sum()
        by_scale = by_scale + self.stretch * (self._by_grouping(by_point * point) + self.n_intercepts)
        gradient = self.preconditioner.color_transposed(self._stretched(by_point, change))

        # Noise that shifts all of a node's logits, or a pinned slope, changes nothing. It is standard normal.
        (mean, shape), (by_mean, by_shape) = objective.split(noise[: point.size]), objective.split(gradient)
        shift, pinned = blocks.total(self._shift * mean[:, branches]), (1 - objective.free) * shape
        by_mean[:, branches] -= self._shift * blocks.spread(shift)
        by_shape -= pinned
        value -= ((shift**2).sum() + (pinned**2).sum()) / 2
        return value, np.append(gradient, self.scale_spread * by_scale)

    def _log_joint(self, point: Point, scales: Scales) -> tuple[float, Point, Scales]:
        objective, at = self.objective, self.objective.predictors(point)
        deviation, spread = point - objective.prior_mean, (scales / objective.prior.group) ** 2
        pull = objective.prior_precision(scales) * deviation
        value = objective.likelihood.log_density(at).sum() - pull @ deviation / 2
        value += ((1 - self.n_intercepts) * np.log(scales) - spread / 2).sum()
        by_scale = self._by_grouping(pull * deviation) + 1 - self.n_intercepts - spread
        return value, objective.project(objective.likelihood.gradient(at)) - pull, by_scale

    def _stretched(self, point: Point, change: Scales) -> Point:
        mean, _ = self.objective.split(point := point.copy())
        for levels, factor in zip(self.objective.mean.groupings, np.exp(self.stretch * change), strict=True):
            mean[levels] *= self.objective.nodes.spread(factor)
        return point

    def _by_grouping(self, values: Point) -> Scales:
        return self.objective.by_grouping(self.objective.split(values).mean)
