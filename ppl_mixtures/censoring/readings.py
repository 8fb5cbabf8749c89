"""The chance that a hidden branch reads as it does, as a function of its parent's rate.

For a leaf it is `lost + (1 - lost) P(a, rate * limit)`, where P is the Gamma distribution function. For a
nest, `hidden` stretches P. That leaves too heavy a lower tail, so there an upper bound takes over.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import digamma

from ppl_mixtures.censoring.gamma import Message, deviance, log_peak, truncated

NEVER = -1e30
"""The log of a chance of 0."""


class Readings(NamedTuple):
    """The chance `lost + (1 - lost) P(a * stretch, (rate * exp(offset)) ** (1 / stretch))`."""

    a: np.ndarray
    stretch: np.ndarray
    offset: np.ndarray
    log_lost: np.ndarray
    log_kept: np.ndarray
    """`log(1 - lost)`"""
    peak: np.ndarray
    """`log_peak(a * stretch)`"""
    log_limit: np.ndarray
    """The log of the sum of the leaves' limits."""
    log_whole: np.ndarray
    """The log chance that neither the branch nor any under it drops out."""

    def bound(self) -> "Readings":
        """A branch reads zero only if a part of it dropped out, or if it is under the sum of its limits."""
        log_lost = np.log(-np.expm1(self.log_whole), np.full(self.a.shape, NEVER), where=self.log_whole < 0)
        plain = np.ones_like(self.a), self.log_limit, log_lost, self.log_whole, log_peak(self.a)
        return Readings(self.a, *plain, self.log_limit, self.log_whole)

    def take(self, index: np.ndarray) -> "Readings":
        return Readings(*(field.take(index, -1) for field in self))


Gradient = np.ndarray
"""The derivatives in the first five fields of some `Readings` and in `log_whole`, on the first axis."""


def message(
    readings: Readings, log_rate: np.ndarray
) -> tuple[Message, Callable[[Message], tuple[Gradient, np.ndarray]]]:
    """What the readings say about the branches' masses, at these rates of their parents.

    The pullback also gives the derivatives in the log rates.
    """
    (a, stretch, offset, log_lost, log_kept, peak, *_), is_bound = _within_bound(readings, log_rate)
    shape, log_limit = a * stretch, (log_rate + offset) / stretch
    plain, untruncate = truncated(shape, peak, log_limit)
    mean = plain.mean / stretch
    slope = (plain.variance - plain.mean) / stretch**2
    log_chance = _log_add(log_lost, log_kept + plain.log_chance)
    dropped, excess = np.exp(log_lost - log_chance), a - mean
    spread = excess - slope + (1 - dropped) * excess**2

    def pullback(of: Message) -> tuple[Gradient, np.ndarray]:
        stays = 1 - dropped
        of_dropped = of.mean * excess + of.variance * (spread - dropped * excess**2)
        dropouts = dropped * (of.log_chance + stays * of_dropped)
        of_a = dropped * (of.mean + of.variance * (1 + 2 * stays * excess))
        of_mean, of_slope, of_kept = (
            of.mean + of.variance - of_a,
            stays * of.variance,
            of.log_chance - dropouts,
        )
        of_variance = of_slope / stretch**2
        of_shape, of_limit = untruncate(
            Message(of_kept, of_mean / stretch - of_variance, of_variance), digamma(shape)
        )
        of_stretch = of_shape * a - (of_limit * log_limit + of_mean * mean + 2 * of_slope * slope) / stretch
        of_offset = of_limit / stretch
        gradient = np.array(
            [of_a + of_shape * stretch, of_stretch, of_offset, dropouts, of_kept, 0 * of_kept]
        )
        if is_bound is not None:
            odds = np.exp(np.minimum(log_kept - log_lost, 700))
            gradient[5] = is_bound * (of_kept - dropouts * odds)
            gradient[1:5] *= ~is_bound
        return gradient, of_offset

    return Message(log_chance, mean + dropped * excess, mean + slope + dropped * spread), pullback


def _within_bound(readings: Readings, log_rate: np.ndarray) -> tuple[Readings, np.ndarray | None]:
    """The readings with each nest's bound in its place where that is lower, and the marks of those places."""
    if not len(index := np.flatnonzero((readings.stretch > 1).any(0))):
        return readings, None
    nests, log_rate = readings.take(index), log_rate if log_rate.shape[-1] == 1 else log_rate[..., index]
    bound = nests.bound()
    is_lower = _rough_log_chance(bound, log_rate) < np.minimum(_rough_log_chance(nests, log_rate), -1)
    if not is_lower.any():
        return readings, None
    marks = np.zeros((*is_lower.shape[:-1], readings.a.shape[-1]), bool)
    marks[..., index] = is_lower
    fields = {}
    for name in "stretch", "offset", "log_lost", "log_kept", "peak":
        fields[name] = np.broadcast_to(getattr(readings, name), marks.shape).copy()
        fields[name][marks] = np.broadcast_to(getattr(bound, name), is_lower.shape)[is_lower]
    return readings._replace(**fields), marks


def _rough_log_chance(readings: Readings, log_rate: np.ndarray) -> np.ndarray:
    a, stretch, offset, log_lost, log_kept, peak, *_ = readings
    return _log_add(log_lost, log_kept + _rough_chance(a * stretch, peak, (log_rate + offset) / stretch)[0])


def _rough_chance(shape: np.ndarray, peak: np.ndarray, log_x: np.ndarray) -> tuple[np.ndarray, ...]:
    """About the log chance of a standard Gamma below `x`, and how far under its shape its mean then is.

    That mean `m` is taken to solve `(x - m) (shape - m) = m`, as in both tails. The last two results are `x`
    and the root of the equation's discriminant.
    """
    x = np.exp(np.minimum(log_x, 100)) + 1e-100
    root = np.sqrt((x - shape) ** 2 + 2 * (x + shape) + 1)
    excess = np.where(
        x < shape, shape - 2 * shape * x / (root + x + shape + 1), 2 * shape / (root + abs(x - shape) + 1)
    )
    return peak - deviance(shape, np.minimum(log_x, np.log(shape))) - np.log(excess), excess, x, root


def rough_message(
    readings: Readings, log_rate: np.ndarray
) -> tuple[tuple[np.ndarray, np.ndarray], Callable[[np.ndarray, np.ndarray], Gradient]]:
    """A cheap mean and variance. The variance leaves out the doubt of whether the branch dropped out."""
    a, stretch, offset, log_lost, log_kept, peak, *_ = readings
    shape, log_x = a * stretch, (log_rate + offset) / stretch
    log_chance, excess, x, root = _rough_chance(shape, peak, log_x)
    below, slope = 2 * shape * x / (root + x + shape + 1), x * excess / root
    stays = (1 + np.tanh((np.minimum(log_chance, 0) + log_kept - log_lost) / 2)) / 2
    mean_drop, variance_drop = excess / stretch, (excess + slope / stretch) / stretch

    def pullback(of_mean: np.ndarray, of_variance: np.ndarray) -> Gradient:
        of_odds = -(of_mean * mean_drop + of_variance * variance_drop) * stays * (1 - stays)
        of_chance = of_odds * (log_chance < 0)
        of_log_slope = -of_variance * stays * slope / stretch**2
        of_log_drop = -(of_mean + of_variance) * stays * mean_drop
        of_log_excess = of_log_drop + of_log_slope - of_chance
        of_log_x = of_chance * (shape - np.minimum(x, shape)) + of_log_slope
        of_log_x -= x / root * (of_log_excess + of_log_slope * (x - shape + 1) / root)
        of_shape = of_chance * (np.minimum(log_x, np.log(shape)) - digamma(shape))
        of_shape += (of_log_excess * (1 + 1 / excess) - of_log_slope * (shape - x + 1) / root) / root
        of_log_x *= log_x < 100
        of_stretch = of_shape * a - (of_log_x * log_x + of_log_drop + 2 * of_log_slope) / stretch
        of_a = of_mean + of_variance + of_shape * stretch
        return np.array([of_a, of_stretch, of_log_x / stretch, -of_odds, of_odds, 0 * of_odds])

    mean = below / stretch + (1 - stays) * mean_drop
    return (mean, np.maximum(mean - stays * slope / stretch**2, 0)), pullback


def _log_add(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """`logaddexp`, which is slow in NumPy."""
    return np.maximum(first, second) + np.log1p(np.exp(-abs(first - second)))
