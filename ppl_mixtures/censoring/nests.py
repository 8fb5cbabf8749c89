"""Carries a mass that is partly hidden through a nest, from the rate of its children to that of its parent.

The children make the nest's mass a `Gamma(total)` at their own rate, and it should be a `Gamma(a)` at the
parent's, which is `ratio` times theirs. To reweigh it, the mass is taken to be a Gamma with the right mean
and variance. That is accurate because its measured part keeps it away from zero.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ppl_mixtures.censoring.gamma import deviance, log_peak, peak_slope

LARGEST_GAIN = 0.5
"""With good rates the mass hardly moves. Otherwise its variance is cut so that the move gains about this
much, as one standard deviation does, because the Gamma's tails cannot be trusted. The cut errs low."""


class Nest(NamedTuple):
    """Some nests as their children see them, or the derivatives in these fields."""

    mass: np.ndarray
    variance: np.ndarray
    a: np.ndarray
    total: np.ndarray
    log_ratio: np.ndarray


class Reweighed(NamedTuple):
    """The moments of a nest's mass at its parent's rate."""

    mean: np.ndarray
    variance: np.ndarray
    log_factor: Callable[[], np.ndarray]
    """What reweighing does to the row's log density, less `log_peak(a) - log_peak(total)`."""
    pullback: Callable[..., Nest]
    """Takes the derivatives in the mean and the variance and, if it was used, in the log factor."""


def reweigh(nest: Nest, largest_gain: float) -> Reweighed:
    """The Gamma's shape is kept large enough to leave a proper distribution, and its rate is at least 1.

    Doubt about a dropout can make the variance exceed the mean. But the true tail still falls like
    `exp(-mass)`, and reweighing would blow up a heavier one.
    """
    mass, _, a, total, log_ratio = nest
    ratio, power = np.exp(log_ratio), a - total
    shift, matched = (ratio - 1) * mass - power, 1 / (nest.variance / mass / mass + 1e-30)
    # A nest that is more precise than its children moves their sum, and passes on only a part of its pull.
    passed, loose = np.minimum(total / a, 1), power < 0
    pull = (shift * passed) ** 2 / (2 * largest_gain)
    proper = np.maximum(np.maximum(matched, mass), total - a / 2)
    room = np.maximum(proper + power * loose, a / 2 * loose)
    growth = np.sqrt(np.hypot(1, (pull / room) ** 2))  # A smooth maximum, so that the fit meets no kink.
    shape = proper + room * (growth - 1)
    new_shape = np.maximum(shape + power, a / 2)
    new_rate = np.maximum(new_shape + shift, ratio * mass / 2)
    mean = ratio * mass * new_shape / new_rate
    variance = mean * mean / new_shape

    def stretch() -> np.ndarray:
        """`log(new_rate / new_shape)`, to full precision."""
        change = shift / new_shape
        return np.where(change < -0.5, np.log(new_rate / new_shape), np.log1p(np.maximum(change, -0.5)))

    def log_factor() -> np.ndarray:
        log_mass = np.log(mass)
        at_mean = deviance(total, log_mass) - deviance(a, log_ratio + log_mass)
        return at_mean + log_peak(shape) - log_peak(new_shape) + shift - new_shape * stretch()

    def pullback(of_mean: np.ndarray, of_variance: np.ndarray, weight: np.ndarray | None = None) -> Nest:
        of_log_variance = of_variance * variance
        of_log_mean = of_mean * mean + 2 * of_log_variance
        of_power = (of_log_mean - of_log_variance) / new_shape
        of_shape = (of_log_mean * shift / new_rate - of_log_variance) / new_shape
        of_log_ratio = of_log_mean * (1 - ratio * mass / new_rate)
        of_log_mass = of_log_ratio + of_log_mean * mass / new_rate
        of_a, of_total = of_power, -of_power
        if weight is not None:
            mean_log = -peak_slope(new_shape) - stretch()
            of_shape += weight * (mean_log + peak_slope(shape) + shift / new_rate)
            of_log_ratio += weight * (a - mean)
            of_log_mass += weight * (power - mean * (1 - 1 / ratio))
            of_a = of_a + weight * (mean_log + np.log(ratio * mass / a))
            of_total -= weight * (mean_log + np.log(mass / total))

        of_proper, by_gain = of_shape / growth**3, of_shape * (pull / room / growth) ** 3
        by_moments, by_rate = of_proper * (proper == matched), of_proper * (proper == mass) * (mass > matched)
        by_total, of_shift = of_proper - by_moments - by_rate, by_gain * shift * passed**2 / largest_gain
        of_log_passed = 2 * by_gain * pull * ~loose
        of_power = (of_proper - of_shape) * loose - of_shift
        of_spread = -by_moments * (proper / mass) ** 2
        of_log_mass += by_rate * proper - 2 * of_spread * nest.variance + of_shift * (shift + power)
        of_log_ratio += of_shift * ratio * mass
        of_a = of_a + of_power - by_total / 2 - of_log_passed / a
        of_total += by_total - of_power + of_log_passed / total
        return Nest(of_log_mass / mass, of_spread, of_a, of_total, of_log_ratio)

    return Reweighed(mean, variance, log_factor, pullback)
