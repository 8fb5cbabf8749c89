"""The update of the parameters from one pass's sums, and the objective that it raises.

The objective is the log likelihood plus the log prior of the log parameters. For complete compositions
the update is exact EM; its fixed point is that of the first-order closed-form variational updates.
"""

from typing import TypeVar

import jax
import numpy as np
from scipy.special import betaln, digamma, expit, logit, softmax

from ppl_mixtures.blocks import Blocks, newton
from ppl_mixtures.inference.family import LOSS_PRIOR, Family, Parameters, Penalty
from ppl_mixtures.inference.sweep import Sums

State = TypeVar("State")

TOTAL_BLOCK = Blocks(np.zeros(2, int), 1)
GHOST_ROWS = 1e-9
"""Rows that agree with the current parameters, so that a component with no rows keeps finite ones."""


def update(family: Family, parameters: Parameters, sums: Sums, reach: float = 1.0) -> Parameters:
    """Solves for the next parameters. A `reach` under one takes only that share of the gradient."""
    blocks, penalty = family.blocks, family.penalty
    weights, a, log_scale, lost = parameters
    n = sums.n + GHOST_ROWS
    weights = (1 - reach) * weights + reach * n / n.sum()
    if sums.cells is not None and sums.tallies is not None:
        return Parameters(weights, sums.cells.improve(a, sums.tallies, penalty, steps=1, reach=reach))
    target = sums.log_proportions + GHOST_ROWS * blocks.mean_log(a)
    if reach < 1:
        target += (1 - reach) * (newton.expected_sums(blocks, a, n, penalty) - target)
    if log_scale is not None:
        shift, change, shapes = _move_scale(family, parameters, sums, reach)
        log_scale, a = log_scale + shift, np.hstack([a[:, :-2], shapes])
        target[:, -2:] += change
    if lost is not None:
        lost = update_lost(lost, sums, reach)
    a = newton.mode(blocks, n, target, penalty, a)
    return Parameters(weights, a, log_scale, lost)


def update_lost(lost: np.ndarray, sums: Sums, reach: float = 1.0) -> np.ndarray:
    """The EM step for the chances of loss, kept well inside (0, 1)."""
    step = reach * _loss_gradient(lost, sums) / (sums.n[:, None] + sum(LOSS_PRIOR))
    return np.clip(lost + step, lost / 10, (9 + lost) / 10)


def update_weights(
    n: np.ndarray, free: np.ndarray, prior_counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The weights during a split, and how far the mean of their logs lies from the log of their means.

    Free weights are `n / N`. The fixed ones share the rest by a Dirichlet factor, whose concentrations
    are `prior_counts + n`.
    """
    n = n + GHOST_ROWS
    counts = np.where(free, 0, prior_counts + n)
    weights, log_gap = n / n.sum(), np.zeros(len(n))
    if not free.all():
        fixed, total = counts[~free], counts.sum()
        weights[~free] = weights[~free].sum() * fixed / total
        log_gap[~free] = digamma(fixed) - digamma(total) - np.log(fixed / total)
    return weights, log_gap


def keep_fixed(new: State, old: State, free: np.ndarray) -> State:
    """`new` for the free components and `old` for the others, in every array of a state."""
    return jax.tree.map(lambda a, b: np.where(free, a.T, b.T).T, new, old)


def total_share(parameters: Parameters, sums: Sums) -> np.ndarray:
    """The sum of `p = total / (total + scale)`."""
    alpha, beta = parameters.concentration[:, -2:].T
    return (sums.scale_slope + sums.n * alpha) / (alpha + beta)


def scale_information(penalty: Penalty, shapes: np.ndarray, n: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The Fisher information on the log scale when alpha and beta follow it, and how fast they do."""
    size = shapes.sum(1)
    coupling = (n / size)[:, None] * shapes[:, ::-1] * [-1, 1]
    response = newton.Curvature.at(TOTAL_BLOCK, shapes, n, penalty).solve(coupling)
    return n * shapes.prod(1) / (size + 1) - (coupling * response).sum(1), response


def _move_scale(
    family: Family, parameters: Parameters, sums: Sums, reach: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A scoring step on the log scale, with alpha and beta profiled out.

    Returns the step, the change that it makes to their sums, and a guess at their new mode.
    """
    penalty, n, shapes = family.penalty, sums.n + GHOST_ROWS, parameters.concentration[:, -2:]
    p = (total_share(parameters, sums) + GHOST_ROWS * shapes[:, 0] / shapes.sum(1)) / n
    p = np.clip(p, 1e-14, 1 - 1e-14)
    target = sums.log_proportions[:, -2:] + GHOST_ROWS * TOTAL_BLOCK.mean_log(shapes)
    shapes = newton.mode(TOTAL_BLOCK, n, target, penalty, shapes)
    size = shapes.sum(1)

    information, response = scale_information(penalty, shapes, n)
    pull = penalty.log_scale_precision * (np.asarray(parameters.log_scale) - penalty.log_scale_mean)
    slope = n * (size * p - shapes[:, 0]) - pull
    curvature = information + penalty.log_scale_precision
    shift = reach * slope / np.maximum(curvature, np.abs(slope) + 1e-9)

    # The sums at the new scale follow from the mean and variance of p, with no second pass.
    stretch, variance = np.expm1(-shift), p * (1 - p) / (size + 1)
    change = np.log1p(stretch * p) - variance / 2 * (stretch / (1 + stretch * p)) ** 2
    guess = shapes * np.exp(np.clip(response / shapes, -1, 1) * shift[:, None])
    return shift, -n[:, None] * np.stack([change + shift, change], 1), guess


def log_loss_prior(lost: np.ndarray) -> np.ndarray:
    """The log prior density of the logits of these chances of loss."""
    return LOSS_PRIOR[0] * np.log(lost) + LOSS_PRIOR[1] * np.log1p(-lost) - betaln(*LOSS_PRIOR)


def objective(family: Family, parameters: Parameters, sums: Sums) -> float:
    """The log likelihood plus the log prior density of the log concentrations, log scales and logits."""
    _, a, log_scale, lost = parameters
    value = sums.log_likelihood
    if lost is not None:
        value += log_loss_prior(lost[lost > 0]).sum()
    if family.prior is not None:
        centre, precision = family.penalty.log_scale_mean, family.penalty.log_scale_precision
        value += family.penalty.log_density(a).sum()
        if log_scale is not None:
            value += (np.log(precision / (2 * np.pi)) - precision * (log_scale - centre) ** 2).sum() / 2
    return float(value)


def _loss_gradient(lost: np.ndarray, sums: Sums) -> np.ndarray:
    return np.where(lost > 0, np.asarray(sums.loss_slope) + LOSS_PRIOR[0] - sum(LOSS_PRIOR) * lost, 0)


def gradient(family: Family, parameters: Parameters, sums: Sums) -> np.ndarray:
    """The objective's gradient in the coordinates of `flatten`."""
    weights, a, log_scale, lost = parameters
    penalty = family.penalty
    excess = sums.log_proportions - sums.n[:, None] * family.blocks.mean_log(a)
    parts = [sums.n - sums.n.sum() * weights, (a * excess + penalty.slope(a)).ravel()]
    if log_scale is not None:
        parts.append(sums.scale_slope - penalty.log_scale_precision * (log_scale - penalty.log_scale_mean))
    if lost is not None:
        parts.append(_loss_gradient(lost, sums)[lost > 0])
    return np.concatenate(parts)


def flatten(parameters: Parameters) -> np.ndarray:
    """The parameters as one unconstrained vector."""
    weights, a, log_scale, lost = parameters
    parts = [np.log(weights), np.log(a).ravel()]
    if log_scale is not None:
        parts.append(log_scale)
    if lost is not None:
        parts.append(logit(lost[lost > 0]))
    return np.concatenate(parts)


def unflatten(vector: np.ndarray, like: Parameters) -> Parameters:
    """The inverse of `flatten`."""
    weights, a, log_scale, lost = like
    end = len(weights) + a.size
    a = np.exp(vector[len(weights) : end]).reshape(a.shape)
    if log_scale is not None:
        log_scale, end = vector[end : end + len(weights)], end + len(weights)
    if lost is not None:
        lost = lost.copy()
        lost[lost > 0] = expit(vector[end:])
    a = np.clip(a, newton.MIN_CONCENTRATION, newton.MAX_CONCENTRATION)
    return Parameters(softmax(vector[: len(weights)]), a, log_scale, lost)
