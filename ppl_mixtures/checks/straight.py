"""Coordinates for the methods that run inside JAX: simple enough to trace, and nearly free of the ridge."""

import numpy as np

from ppl_mixtures.arrays import AnyArray, namespace
from ppl_mixtures.checks.coordinates import Coordinates, Positions
from ppl_mixtures.checks.draws import logs
from ppl_mixtures.checks.laplace import Gaussian
from ppl_mixtures.inference.family import Parameters


def carry_over(coordinates: Coordinates, gaussian: Gaussian) -> Gaussian:
    """The Gaussian in these coordinates, by the tangent at its mean."""

    def carry(noise: Positions) -> Positions:
        return straighten(coordinates.parameters(gaussian.positions(noise))[0])

    axes = np.eye(coordinates.size)
    return Gaussian(carry(0 * axes[:1])[0], (carry(0.1 * axes) - carry(-0.1 * axes)).T / 0.2)


def straighten(draws: Parameters) -> np.ndarray:
    """Log weight ratios and log concentrations, in which a total's ridge is nearly straight.

    With `r = log(alpha / beta)`, a total is `log(alpha beta / (alpha + beta))`, `r` and `log(scale) + r`.
    """
    weights, a, log_scale, _ = draws
    if log_scale is not None:
        alpha, beta = a[..., -2], a[..., -1]
        a = np.dstack([a[..., :-2], alpha * beta / (alpha + beta), alpha / beta])
        log_scale = log_scale + np.log(alpha / beta)
    return logs(Parameters(weights / weights[:, :1], a, log_scale))[:, 1:]


def bend(positions: AnyArray, like: Parameters) -> Parameters:
    """The inverse of `straighten`. Its Jacobian from the log concentrations and log scales is one."""
    xp, start = namespace(positions), len(like.weights) - 1
    logits, log_a, centers = xp.split(positions, [start, start + like.concentration.size], -1)
    odds = xp.exp(xp.concatenate([xp.zeros_like(positions[..., :1]), logits], -1))
    weights, log_a = odds / odds.sum(-1, keepdims=True), log_a.reshape(*odds.shape, -1)
    if like.log_scale is None:
        return Parameters(weights, xp.exp(log_a))
    ratio = log_a[..., -1:]
    shapes = log_a[..., -2:-1] + xp.logaddexp(0, xp.concatenate([ratio, -ratio], -1))
    return Parameters(weights, xp.exp(xp.concatenate([log_a[..., :-2], shapes], -1)), centers - ratio[..., 0])
