"""The log likelihood as a function of the rows' linear predictors.

There are two tables of predictors. The `mean` has a logit for each branch, and the `shape` a log precision
for each node, so that a branch's concentration is its node's precision times the softmax of the logits.
Positive vectors add the log size of the total to the first, and its log precision and skew to the second.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.special import betaln, digamma, expit, log_expit

from ppl_mixtures.blocks import Blocks
from ppl_mixtures.families.counts import TreeCounts
from ppl_mixtures.families.direction import TreeDirection
from ppl_mixtures.families.factor import RowBranches, Statistics

PerPiece = Float[np.ndarray, "rows pieces"]
Vector = Float[np.ndarray, " rows"]

LOG_LIMIT = 100.0
"""Predictors are clipped to this, so that far outside the fitted rows nothing overflows."""
DIFFERENCE = 1e-5


class Predictors(NamedTuple):
    """Values, changes or gradients of the two tables of predictors, or of their coefficients."""

    mean: Float[np.ndarray, "rows means"]
    shape: Float[np.ndarray, "rows shapes"]

    def moved(self, change: "Predictors", size: float) -> "Predictors":
        return Predictors(self.mean + size * change.mean, self.shape + size * change.shape)


class Expansion(NamedTuple):
    """The log likelihood to second order."""

    gradient: Predictors
    information: Callable[[Predictors], Predictors]
    """Multiplies a change by minus the Hessian."""
    weights: Float[np.ndarray, "rows means"]
    """The information on each mean predictor if the other concentrations stood still. Never negative."""
    shares: RowBranches


def shares_and_concentrations(blocks: Blocks, at: Predictors) -> tuple[RowBranches, RowBranches]:
    """Each branch's mean share of its node, and its concentration."""
    shares = _exp(at.mean[:, : len(blocks.of_entry)])
    shares /= blocks.spread(blocks.total(shares))
    return shares, shares * blocks.spread(_exp(at.shape[:, : blocks.size]))


def total_parameters(at: Predictors, node: int = -2) -> tuple[Vector, Vector, Vector]:
    """The total's alpha, beta and log scale.

    The predictors are `log(scale alpha / beta)`, `-log(1 / alpha + 1 / beta)` and `log(alpha / beta)`: about
    the mean, the log precision and the skew of the log total, which the rows measure almost independently.
    """
    precision, skew = _exp(at.shape[:, node]), at.shape[:, node + 1]
    return precision * (1 + _exp(skew)), precision * (1 + _exp(-skew)), at.mean[:, -1] - skew


def chain(blocks: Blocks, shares: RowBranches, slope: RowBranches) -> Predictors:
    """Carries a gradient in the log concentrations to the logits and log precisions."""
    total = blocks.total(slope)
    return Predictors(slope - shares * blocks.spread(total), total)


def chain_total(
    alpha: Vector, beta: Vector, by_alpha: Vector, by_beta: Vector, by_scale: Vector
) -> Predictors:
    """Carries a gradient in alpha, beta and the log scale to the total's predictors."""
    by_skew = (alpha**2 * by_alpha - beta**2 * by_beta) / (alpha + beta) - by_scale
    return Predictors(by_scale[:, None], np.column_stack([alpha * by_alpha + beta * by_beta, by_skew]))


class TreeLikelihood:
    """Proportions or counts. Each node is a regression of its own.

    Attributes
    ----------
    piece_of_mean, piece_of_shape
        The independent piece of the likelihood that each predictor belongs to.
    """

    def __init__(self, factor: TreeDirection | TreeCounts, statistics: Statistics) -> None:
        self.factor, self.statistics, self.blocks = factor, statistics, factor.blocks
        self.piece_of_mean: Int[np.ndarray, " means"] = factor.blocks.of_entry
        self.piece_of_shape: Int[np.ndarray, " shapes"] = np.arange(factor.blocks.size)

    def log_density(self, at: Predictors) -> PerPiece:
        """Each row's log density in each piece, without the `log_base` of its statistics."""
        return self.factor.row_log_density(shares_and_concentrations(self.blocks, at)[1], self.statistics)

    def gradient(self, at: Predictors) -> Predictors:
        shares, a = shares_and_concentrations(self.blocks, at)
        return chain(self.blocks, shares, a * self.factor.row_gradient(a, self.statistics))

    def expand(self, at: Predictors) -> Expansion:
        """In the log concentrations the information is diagonal, less one term in each node's precision."""
        blocks = self.blocks
        shares, a = shares_and_concentrations(blocks, at)
        gradient = chain(self.blocks, shares, a * self.factor.row_gradient(a, self.statistics))
        q, z = self.factor.row_information(a, self.statistics)
        diagonal, shared = a * a * q - gradient.mean, blocks.total(a) ** 2 * z + gradient.shape

        def information(change: Predictors) -> Predictors:
            log_a = change.mean + blocks.spread(change.shape - blocks.total(shares * change.mean))
            mean, shape = chain(self.blocks, shares, diagonal * log_a)
            return Predictors(mean, shape - shared * change.shape)

        return Expansion(gradient, information, np.maximum(diagonal, 0), shares)

    def elasticity(self, at: Predictors) -> Float[np.ndarray, " nodes"]:
        """The power of a node's precision with which the information on its logits grows: 0 to 1."""
        a = shares_and_concentrations(self.blocks, at)[1]
        low, high = (
            self.blocks.total((b * b * self.factor.row_information(b, self.statistics)[0]).sum(0))
            for b in (a, 1.1 * a)
        )
        return np.log((high + 1e-300) / (low + 1e-300)) / np.log(1.1)


class LiouvilleLikelihood:
    """Positive vectors: a tree for the direction, and one more piece for the beta prime total."""

    def __init__(self, direction: TreeLikelihood) -> None:
        self.direction, self.blocks, self.statistics = direction, direction.blocks, direction.statistics
        self.log_totals = self.statistics["log_total"]
        self.piece_of_mean = np.append(direction.piece_of_mean, [self.blocks.size])
        self.piece_of_shape = np.append(direction.piece_of_shape, [self.blocks.size] * 2)

    def log_density(self, at: Predictors) -> PerPiece:
        alpha, beta, log_scale = total_parameters(at)
        odds = self.log_totals - log_scale
        total = alpha * log_expit(odds) + beta * log_expit(-odds) - betaln(alpha, beta)
        return np.column_stack([self.direction.log_density(at), total])

    def gradient(self, at: Predictors) -> Predictors:
        return _join(self.direction.gradient(at), self._total_gradient(at))

    def expand(self, at: Predictors) -> Expansion:
        direction, total = self.direction.expand(at), self._total_gradient(at)

        def information(change: Predictors) -> Predictors:
            of_direction = direction.information(Predictors(change.mean[:, :-1], change.shape[:, :-2]))
            own = Predictors(change.mean[:, -1:], change.shape[:, -2:])
            here = Predictors(at.mean[:, -1:], at.shape[:, -2:])
            return _join(of_direction, differenced(self._total_gradient, here, total, own))

        alpha, beta, _ = total_parameters(at)
        weights = np.column_stack([direction.weights, alpha * beta / (alpha + beta + 1)])
        return Expansion(_join(direction.gradient, total), information, weights, direction.shares)

    def elasticity(self, at: Predictors) -> Float[np.ndarray, " nodes"]:
        return np.append(self.direction.elasticity(at), 1.0)

    def _total_gradient(self, at: Predictors) -> Predictors:
        alpha, beta, log_scale = total_parameters(at)
        odds, both = self.log_totals - log_scale, digamma(alpha + beta)
        by_alpha, by_beta = log_expit(odds) - digamma(alpha) + both, log_expit(-odds) - digamma(beta) + both
        return chain_total(alpha, beta, by_alpha, by_beta, beta * expit(odds) - alpha * expit(-odds))


def differenced(
    gradient: Callable[[Predictors], Predictors], at: Predictors, here: Predictors, change: Predictors
) -> Predictors:
    """Minus the Hessian times a change, from the gradient `here` and the one a short way along it."""
    size = DIFFERENCE / max(abs(change.mean).max(), abs(change.shape).max(), 1e-100)
    there = gradient(at.moved(change, size))
    return Predictors((here.mean - there.mean) / size, (here.shape - there.shape) / size)


def _join(first: Predictors, second: Predictors) -> Predictors:
    return Predictors(np.hstack([first.mean, second.mean]), np.hstack([first.shape, second.shape]))


def _exp(logs: np.ndarray) -> np.ndarray:
    return np.exp(np.clip(logs, -LOG_LIMIT, LOG_LIMIT))
