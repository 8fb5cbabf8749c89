"""A regression's log posterior, and an easily inverted approximation of its information."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float

from ppl_mixtures.blocks import Blocks
from ppl_mixtures.families.regression_prior import (
    TYPICAL_DROPOUT_LOGIT,
    TYPICAL_LOG_PRECISION,
    RegressionPrior,
)
from ppl_mixtures.regression.design import Coefficients, Design, NormalEquations
from ppl_mixtures.regression.gaps import Likelihood
from ppl_mixtures.regression.likelihood import Expansion, Predictors

Point = Float[np.ndarray, " parameters"]
"""All the coefficients in one vector: those of the mean, and then those of the shape."""
Scales = Float[np.ndarray, "groupings nodes"]
"""The standard deviations of the random intercepts. A total counts as one more node."""


@dataclass(frozen=True, eq=False)
class Objective:
    """The rows' likelihood, their two designs and the prior.

    Adding one number to all the logits of a node changes nothing, so their coefficients are kept at a sum of
    zero. No branch is a reference.
    """

    likelihood: Likelihood
    mean: Design
    shape: Design
    prior: RegressionPrior
    typical_log_total: float = 0.0

    @property
    def blocks(self) -> Blocks:
        return self.likelihood.blocks

    @property
    def n_branches(self) -> int:
        return len(self.blocks.of_entry)

    @property
    def has_total(self) -> bool:
        return len(self.likelihood.piece_of_mean) > self.n_branches

    @property
    def dropouts(self) -> slice:
        """Where the logits of dropout lie among the shape's predictors."""
        return slice(self.nodes.size + self.has_total, None)

    @cached_property
    def nodes(self) -> Blocks:
        """The node of each mean predictor."""
        if not self.has_total:
            return self.blocks
        return Blocks(np.append(self.blocks.of_entry, [self.blocks.size]), self.blocks.size + 1)

    @cached_property
    def pieces(self) -> Blocks:
        """The independent piece of the posterior that each parameter belongs to."""
        of_mean, of_shape = self.likelihood.piece_of_mean, self.likelihood.piece_of_shape
        tiled = np.tile(of_mean, self.mean.n_coefficients), np.tile(of_shape, self.shape.n_terms)
        return Blocks(np.concatenate(tiled), int(of_shape.max()) + 1)

    def split(self, point: Point) -> Predictors:
        """The two tables of coefficients, as views."""
        size = self.mean.n_coefficients * len(self.likelihood.piece_of_mean)
        mean, shape = point[:size], point[size:]
        return Predictors(mean.reshape(self.mean.n_coefficients, -1), shape.reshape(self.shape.n_terms, -1))

    def center(self, coefficients: Coefficients) -> Coefficients:
        """The coefficients of the mean, with a sum of zero in each node."""
        shift = self.nodes.total(coefficients) / np.bincount(self.nodes.of_entry)
        shift[:, self.blocks.size :] = 0
        return coefficients - self.nodes.spread(shift)

    def by_grouping(self, values: Coefficients) -> Scales:
        """The sum over each grouping's intercepts in each node."""
        sums = [self.nodes.total(values[grouping].sum(0)) for grouping in self.mean.groupings]
        return np.reshape(sums, (-1, self.nodes.size))

    def predictors(self, point: Point) -> Predictors:
        mean, shape = self.split(point)
        return Predictors(self.mean.predict(mean), self.shape.predict(shape))

    def project(self, per_row: Predictors) -> Point:
        """The transpose of `predictors`."""
        return join(self.mean.project(per_row.mean), self.shape.project(per_row.shape))

    @cached_property
    def prior_mean(self) -> Point:
        mean, shape = self.split(point := np.zeros(len(self.pieces.of_entry)))
        mean[0, self.n_branches :] = self.typical_log_total
        shape[0, : self.nodes.size] = TYPICAL_LOG_PRECISION
        shape[0, self.dropouts] = TYPICAL_DROPOUT_LOGIT
        return point

    @cached_property
    def free(self) -> Float[np.ndarray, "terms shapes"]:
        """One for each coefficient of the shape, but zero for the slopes of the skew and the dropouts."""
        free = np.ones((self.shape.n_terms, len(self.likelihood.piece_of_shape)))
        free[1:, self.nodes.size :] = 0
        return free

    def prior_precision(self, scales: Scales) -> Point:
        prior = self.prior
        mean, shape = self.split(deviations := np.empty(len(self.pieces.of_entry)))
        mean[0], mean[1:] = prior.intercept, prior.slope
        for grouping, scale in zip(self.mean.groupings, scales, strict=True):
            mean[grouping] = self.nodes.spread(scale)
        shape[0], shape[1:] = prior.precision_intercept, prior.precision_slope
        shape[0, self.nodes.size :] = prior.skew
        shape[0, self.dropouts] = prior.dropout
        return deviations**-2


class Preconditioner:
    """A covariance near the posterior's, as a product `R R'` that costs little to apply.

    It takes each branch's log concentration as a regression of its own. The branches of a node meet only
    through their sum, so one further direction for each coefficient of the precision nearly completes it.
    """

    def __init__(self, objective: Objective, expansion: Expansion, prior_precision: Point) -> None:
        self.objective = objective
        blocks, n_branches, n_rows = objective.blocks, objective.n_branches, len(expansion.weights)
        mean_penalty, shape_penalty = objective.split(prior_precision)
        self.equations = NormalEquations(objective.mean, expansion.weights, mean_penalty)
        self.overlap = objective.mean.project(objective.shape.fixed) / n_rows
        self.shares = expansion.shares.mean(0)

        # When a precision rises, the branches that the rows pin down least follow it most.
        weights = expansion.weights[:, :n_branches]
        pull = (expansion.shares * blocks.spread(blocks.total(weights))).sum(0)
        follow = (pull + mean_penalty[0, :n_branches]) / (weights.sum(0) + mean_penalty[0, :n_branches])
        self.tilt = np.zeros(expansion.weights.shape[1])
        self.tilt[:n_branches] = follow / blocks.spread(blocks.total(self.shares * follow)) - 1
        change = Predictors(np.tile(self.tilt, (n_rows, 1)), np.ones_like(expansion.gradient.shape))
        mean, shape = (each.sum(0) for each in expansion.information(change))
        shape[: blocks.size] += blocks.total((mean * self.tilt)[:n_branches])
        self.shape_spread = objective.free / np.sqrt(abs(shape) + shape_penalty)

    def color(self, noise: Point) -> Point:
        """Multiplies by `R`."""
        objective, blocks, n_branches = self.objective, self.objective.blocks, self.objective.n_branches
        mean_noise, shape_noise = objective.split(noise)
        mean, shape = self.equations.color(mean_noise), self.shape_spread * shape_noise
        tilted = self.overlap[: objective.mean.n_terms] @ objective.nodes.spread(shape) * self.tilt
        shape[:, : blocks.size] += blocks.total(self.overlap.T @ mean[:, :n_branches] * self.shares)
        mean[: len(tilted)] += tilted
        return join(objective.center(mean), shape)

    def color_transposed(self, vector: Point) -> Point:
        objective, blocks, n_branches = self.objective, self.objective.blocks, self.objective.n_branches
        mean, shape = objective.split(vector.copy())
        mean, n_terms = objective.center(mean), objective.mean.n_terms
        tilted = objective.nodes.total(self.overlap[:n_terms].T @ mean[:n_terms] * self.tilt)
        mean[:, :n_branches] += self.overlap @ blocks.spread(shape) * self.shares
        shape[:, : objective.nodes.size] += tilted
        return join(self.equations.color_transposed(mean), self.shape_spread * shape)

    def solve(self, vector: Point) -> Point:
        return self.color(self.color_transposed(vector))

    def measured_intercepts(self) -> Scales:
        """How many of each grouping's intercepts in each node the rows determine, rather than the prior."""
        objective, equations = self.objective, self.equations
        variances = equations.variances()
        leverage = 1 - equations.penalty * variances
        # A node's intercepts can be measured only against each other, which takes up to one from each level.
        information = np.maximum(1 / variances - equations.penalty, 1e-300)
        share = information / objective.nodes.spread(objective.nodes.total(information))
        share[:, objective.n_branches :] = 0
        return objective.by_grouping(leverage * (1 - share))


def join(mean: Coefficients, shape: np.ndarray) -> Point:
    """The inverse of `Objective.split`."""
    return np.concatenate([mean.ravel(), shape.ravel()])
