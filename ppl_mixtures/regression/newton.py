"""Newton's method for all the nodes at once.

Each step is solved by preconditioned conjugate gradients, which need only products with the Hessian. So the
cost is linear in the branches of a node and in the levels of a grouping. Every node has its own step length
and its own end.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ppl_mixtures.blocks import Blocks
from ppl_mixtures.regression.likelihood import Predictors
from ppl_mixtures.regression.objective import Objective, Point, Preconditioner, Scales

PerPiece = Float[np.ndarray, " pieces"]

LONGEST_STEP = 3.0
"""The most that one step changes any row's predictor."""
HALVINGS = 12
INNER_STEPS = 50
INNER_TOLERANCE = 1e-3
"""Conjugate gradients stop at this share of the first squared residual."""
FIRST_SCALE = 0.5
SCALE_TOLERANCE = 0.01
"""How far a log scale may still move in a step, in its own standard errors."""


class Mode(NamedTuple):
    """Where Newton's method ended."""

    point: Point
    scales: Scales
    n_steps: int
    converged: bool


def find_mode(objective: Objective, start: Point, tolerance: float, max_steps: int) -> Mode:
    """Maximises the posterior, until no piece can gain `tolerance` nats.

    Random intercepts are integrated out by Laplace's approximation. That gives the Fellner-Schall update of
    their scales, and takes from the precision the degrees of freedom that the intercepts have used.
    """
    pieces, point = objective.pieces, start
    scales = np.full((len(objective.mean.sizes), objective.nodes.size), FIRST_SCALE)
    log_likelihood = objective.likelihood.log_density(objective.predictors(point)).sum(0)
    stuck, settled = np.zeros(pieces.size, bool), not scales.size
    for n_steps in range(1, max_steps + 1):
        at, precision = objective.predictors(point), objective.prior_precision(scales)
        expansion = objective.likelihood.expand(at)
        preconditioner = Preconditioner(objective, expansion, precision)
        pull = precision * (objective.prior_mean - point)
        if scales.size:
            measured = preconditioner.measured_intercepts()
            used = measured.sum(0) * objective.likelihood.elasticity(at)
            objective.split(pull).shape[0, : len(used)] -= used / 2
            objective.split(precision).shape[0, : len(used)] += used / 2  # It bounds that term's curvature.
        gradient = objective.project(expansion.gradient) + pull
        step = _conjugate_gradients(objective, expansion.information, precision, preconditioner, gradient)
        promise = pieces.total(gradient * step) / 2
        done = stuck | (promise < tolerance)
        if done.all() and settled:
            # Rounding error can hide a small gain from the line search, but not a large one.
            return Mode(point, scales, n_steps, bool((promise < np.sqrt(tolerance)).all()))

        reach = _reach(objective, objective.predictors(step))
        length = np.where(done, 0, LONGEST_STEP / np.maximum(reach, LONGEST_STEP))
        slope, bend = pieces.total(pull * step), pieces.total(precision * step * step)
        for _ in range(HALVINGS):
            trial = point + pieces.spread(length) * step
            there = objective.likelihood.log_density(objective.predictors(trial)).sum(0)
            fell = ~(there - log_likelihood + length * slope - length**2 * bend / 2 >= 0)
            if not fell.any():
                break
            length = np.where(fell, length / 2, length)
        point, log_likelihood = (
            np.where(pieces.spread(fell), point, trial),
            np.where(fell, log_likelihood, there),
        )
        stuck |= fell

        if scales.size:
            before, scales = scales, _next_scales(objective, point, scales, measured)
            settled = (abs(np.log(scales / before)) * np.sqrt(2 * measured) < SCALE_TOLERANCE).all()
    return Mode(point, scales, max_steps, False)


def _conjugate_gradients(
    objective: Objective,
    information: Callable[[Predictors], Predictors],
    prior_precision: Point,
    preconditioner: Preconditioner,
    gradient: Point,
) -> Point:
    """Newton's step. A piece stops early where its posterior is not concave, still pointing uphill."""
    pieces: Blocks = objective.pieces
    step, residual = np.zeros_like(gradient), gradient
    direction = preconditioner.solve(residual)
    size = first_size = pieces.total(residual * direction)
    active = size > 0
    for n_steps in range(INNER_STEPS):
        product = (
            objective.project(information(objective.predictors(direction))) + prior_precision * direction
        )
        bend = pieces.total(direction * product)
        convex = active & ~(bend > 0)
        active &= ~convex
        length = pieces.spread(np.divide(size, bend, out=1.0 * convex * (n_steps == 0), where=active))
        step, residual = step + length * direction, residual - length * product
        solved = preconditioner.solve(residual)
        before, size = size, pieces.total(residual * solved)
        active &= size > INNER_TOLERANCE * first_size
        if not active.any():
            break
        direction = solved + pieces.spread(np.divide(size, before, out=0 * size, where=active)) * direction
    return step


def _reach(objective: Objective, change: Predictors) -> PerPiece:
    """The largest change of a predictor in each piece."""
    reach = np.zeros(objective.pieces.size)
    np.maximum.at(reach, objective.likelihood.piece_of_mean, abs(change.mean).max(0))
    np.maximum.at(reach, objective.likelihood.piece_of_shape, abs(change.shape).max(0))
    return reach


def _next_scales(objective: Objective, point: Point, scales: Scales, measured: Scales) -> Scales:
    """Moves toward the mode of each log scale, which its half-Normal prior keeps away from zero."""
    squares = objective.by_grouping(objective.split(point).mean ** 2)
    return np.sqrt((squares + scales**2) / (measured + (scales / objective.prior.group) ** 2))
