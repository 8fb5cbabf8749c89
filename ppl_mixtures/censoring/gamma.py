"""The Gamma distribution below a limit. SciPy has neither its log nor its derivative in the shape."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import digamma, gammaln, roots_sh_legendre

_NODES, _WEIGHTS = roots_sh_legendre(12)
_WEIGHTS = np.array([_WEIGHTS, _WEIGHTS * _NODES])
_BATCH = 2000
"""So many integrals at a time stay in the processor's cache."""
_DECAY = 17.0
"""A tail is integrated until it has fallen by so many nats."""
NOTHING = np.zeros(())
"""Stands for the moments of a message, or the derivatives in them, where only its chance is used."""


class Message(NamedTuple):
    """What is known of a mass: the log chance of what was read, and its moments given that.

    The mass is multiplied by its parent's rate, so that it is a standard Gamma if nothing was read.
    """

    log_chance: np.ndarray
    mean: np.ndarray
    variance: np.ndarray


def log_peak(a: np.ndarray) -> np.ndarray:
    """The log density of the log of a standard Gamma at its mode, `a log(a) - a - lgamma(a)`."""
    exact = np.minimum(a, 1e5)  # Beyond that the terms cancel, and Stirling's first one is enough.
    return exact * (np.log(exact) - 1) - gammaln(exact) + np.log(a / exact) / 2


def peak_slope(a: np.ndarray) -> np.ndarray:
    """The derivative of `log_peak`, which is `log(a) - digamma(a)`."""
    exact = np.minimum(a, 1e5)
    return (np.log(exact) - digamma(exact)) * (exact / a)


def deviance(a: np.ndarray, log_x: np.ndarray) -> np.ndarray:
    """How far that log density at `log_x` lies below its peak."""
    gap = log_x - np.log(a)
    return a * (np.expm1(gap) - gap)


def along_nodes(values: np.ndarray, like: np.ndarray) -> np.ndarray:
    """A quadrature's constants, on an axis in front of those of `like`."""
    return values.reshape(-1, *[1] * like.ndim)


def truncated(
    a: np.ndarray, peak: np.ndarray, log_limit: np.ndarray
) -> tuple[Message, Callable[[Message, np.ndarray], tuple[np.ndarray, np.ndarray]]]:
    """A standard Gamma below a limit. The pullback also takes `digamma(a)`, and `peak` is `log_peak(a)`.

    The nearer tail is found by Gauss-Legendre quadrature in the log of the mass. The lower one first takes a
    step of the recurrence in `a`, so that it falls quickly for any shape.
    """
    log_x = np.minimum(log_limit, np.log(a + 1) + 4)
    x = np.exp(log_x)
    lower = x < a + 1
    shape = a + lower
    linear = abs(shape - x) - lower * (_DECAY / 2)
    reach = 2 * _DECAY / (linear + np.sqrt(linear * linear + 2 * _DECAY * np.maximum(shape, x)))
    tail, tail_slope = _tails(shape, x, np.where(lower, -reach, reach))

    log_density = peak - deviance(a, log_x)
    density = np.exp(log_density)
    # The chance is `density * part / a` in the lower tail, and `part` in the upper.
    factor = np.where(lower, x, -density)
    part = 1 + factor * tail
    log_chance = np.log(part) + lower * (log_density - np.log(a))
    elasticity = np.where(lower, a, density) / part
    mean = np.where(lower, elasticity * x * tail, a - elasticity)
    variance = np.maximum(mean - elasticity * (x - mean), 0)

    def pullback(of: Message, mean_log: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        of_mean = of.mean + of.variance * (1 + elasticity)
        of_log_elasticity = elasticity * (of.variance * (mean - x) - of_mean)
        # These two are the slopes in `a` of the log density, and of the log chance less the log density.
        density_slope, part_slope = log_x - mean_log, factor * tail_slope / part
        ratio_slope = part_slope - np.where(lower, 1 / a, density_slope / part)
        of_a = of.log_chance * (density_slope + ratio_slope) + of_mean - of_log_elasticity * ratio_slope
        return of_a, elasticity * (of.log_chance - of.variance * x) + of_log_elasticity * (mean - x)

    return Message(log_chance, mean, variance), pullback


def _tails(shape: np.ndarray, x: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """The integral of `exp(shape t - x expm1(t))` between 0 and `reach`, and its derivative in the shape."""
    flat_shape, flat_x, flat_reach, found = shape.ravel(), x.ravel(), reach.ravel(), np.empty((2, x.size))
    for start in range(0, x.size, _BATCH):
        run = slice(start, start + _BATCH)
        steps = _NODES[:, None] * flat_reach[run]
        heights = np.expm1(steps)
        heights *= flat_x[run]
        steps *= flat_shape[run]
        steps -= heights
        found[:, run] = _WEIGHTS @ np.exp(steps, out=steps)
    found *= abs(flat_reach)
    found[1] *= flat_reach
    return found.reshape(2, *x.shape)
