"""The chance that a hidden branch reads as it does, as a function of its parent's rate.

For a leaf it is `lost + (1 - lost) P(a, rate * limit)`, where P is the Gamma distribution function. A hidden
nest reads zero if its mass is under the least of its leaves' limits, each divided by the leaf's share. That
limit is random, which makes P rise more slowly. So the nest gets the generalized Gamma distribution function
with the right power near zero and two more moments right.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import digamma

from ppl_mixtures.arrays import max_by_index, sum_by_index
from ppl_mixtures.censoring.forest import Forest, Tier
from ppl_mixtures.censoring.gamma import NOTHING, Message, along_nodes, deviance, log_peak, truncated

POWER = 0.25
"""The moments that are matched are this power, and twice it, of the rate at which a nest reads zero."""
NODES = 40
LARGEST_STRETCH = 1e6
"""Beyond this, rounding would hide the rate."""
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

    def take(self, index: np.ndarray) -> "Readings":
        return Readings(*(field.take(index, -1) for field in self))


Gradient = np.ndarray
"""The derivatives in the first five fields of some `Readings`, on the first axis."""


def message(readings: Readings, log_rate: np.ndarray) -> tuple[Message, Callable[[Message], Gradient]]:
    """What the readings say about the branches' masses, at these rates of their parents."""
    a, stretch, offset, log_lost, log_kept, peak = readings
    shape, log_limit = a * stretch, (log_rate + offset) / stretch
    plain, untruncate = truncated(shape, peak, log_limit)
    mean = plain.mean / stretch
    slope = (plain.variance - plain.mean) / stretch**2
    log_chance = _log_add(log_lost, log_kept + plain.log_chance)
    dropped, excess = np.exp(log_lost - log_chance), a - mean
    spread = excess - slope + (1 - dropped) * excess**2

    def pullback(of: Message) -> Gradient:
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
        return np.array([of_a + of_shape * stretch, of_stretch, of_limit / stretch, dropouts, of_kept])

    return Message(log_chance, mean + dropped * excess, mean + slope + dropped * spread), pullback


def rough_message(
    readings: Readings, log_rate: np.ndarray
) -> tuple[tuple[np.ndarray, np.ndarray], Callable[[np.ndarray, np.ndarray], Gradient]]:
    """A cheap mean and variance. The variance leaves out the doubt of whether the branch dropped out.

    The mean `m` of a standard Gamma below `x` is taken to solve `(x - m) (shape - m) = m`, as in both tails.
    """
    a, stretch, offset, log_lost, log_kept, peak = readings
    shape, log_x = a * stretch, (log_rate + offset) / stretch
    x, log_nearest = np.exp(np.minimum(log_x, 100)) + 1e-100, np.minimum(log_x, np.log(shape))
    root = np.sqrt((x - shape) ** 2 + 2 * (x + shape) + 1)
    below = 2 * shape * x / (root + x + shape + 1)
    excess = np.where(x < shape, shape - below, 2 * shape / (root + abs(x - shape) + 1))
    nearest, slope = np.minimum(x, shape), x * excess / root
    log_chance = peak - deviance(shape, log_nearest) - np.log(excess)
    stays = (1 + np.tanh((np.minimum(log_chance, 0) + log_kept - log_lost) / 2)) / 2
    mean_drop, variance_drop = excess / stretch, (excess + slope / stretch) / stretch

    def pullback(of_mean: np.ndarray, of_variance: np.ndarray) -> Gradient:
        of_odds = -(of_mean * mean_drop + of_variance * variance_drop) * stays * (1 - stays)
        of_chance = of_odds * (log_chance < 0)
        of_log_slope = -of_variance * stays * slope / stretch**2
        of_log_drop = -(of_mean + of_variance) * stays * mean_drop
        of_log_excess = of_log_drop + of_log_slope - of_chance
        of_log_x = of_chance * (shape - nearest) + of_log_slope
        of_log_x -= x / root * (of_log_excess + of_log_slope * (x - shape + 1) / root)
        of_shape = of_chance * (log_nearest - digamma(shape))
        of_shape += (of_log_excess * (1 + 1 / excess) - of_log_slope * (shape - x + 1) / root) / root
        of_log_x *= log_x < 100
        of_stretch = of_shape * a - (of_log_x * log_x + of_log_drop + 2 * of_log_slope) / stretch
        return np.array(
            [of_mean + of_variance + of_shape * stretch, of_stretch, of_log_x / stretch, -of_odds, of_odds]
        )

    mean = below / stretch + (1 - stays) * mean_drop
    return (mean, np.maximum(mean - stays * slope / stretch**2, 0)), pullback


def read(
    forest: Forest, a: np.ndarray, totals: np.ndarray, lost: np.ndarray
) -> tuple[Readings, Callable[[Gradient], tuple[np.ndarray, np.ndarray, np.ndarray]]]:
    """The forest's readings. The pullback gives the derivatives in `a`, `totals` and the logit of `lost`."""
    n_leaves = forest.log_limit.shape[-1]
    own_a, own_lost = a.take(forest.branch, -1), lost.take(forest.branch, -1)
    log_lost = np.log(own_lost, np.full(own_lost.shape, NEVER), where=own_lost > 0)
    own = own_a, np.ones_like(own_a), own_a, log_lost, np.log1p(-own_lost), log_peak(own_a)
    readings = Readings(*(field[..., :n_leaves] for field in own))
    readings = readings._replace(offset=np.broadcast_to(forest.log_limit, readings.a.shape))
    pullbacks = []
    for tier in forest.tiers:
        nests = slice(start := readings.a.shape[-1], start + len(tier.block))
        more, pullback = _read_nests(
            tier,
            readings.take(tier.child),
            Readings(*(field[..., nests] for field in own)),
            totals.take(tier.block, -1),
            forest.missing.take(tier.child, -1),
            forest.missing[..., nests],
        )
        readings = Readings(*(np.concatenate(both, -1) for both in zip(readings, more, strict=True)))
        pullbacks.append((tier, nests, pullback))

    def to_parameters(gradient: Gradient) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        of_totals = np.zeros(totals.shape)
        for tier, nests, pullback in reversed(pullbacks):
            of_children, gradient[..., nests], of_total = pullback(gradient[..., nests])
            gradient += sum_by_index(of_children, tier.child, gradient.shape[-1])
            of_totals += sum_by_index(of_total, tier.block, totals.shape[-1])
        of_logit = gradient[3] * (1 - own_lost) - gradient[4] * own_lost
        of_a, of_logit = sum_by_index(np.array([gradient[0], of_logit]), forest.branch, a.shape[-1])
        return of_a, of_totals, of_logit

    return readings, to_parameters


def _read_nests(
    tier: Tier,
    children: Readings,
    own: Readings,
    total: np.ndarray,
    child_missing: np.ndarray,
    missing: np.ndarray,
) -> tuple[Readings, Callable[[Gradient], tuple[Gradient, Gradient, np.ndarray]]]:
    """The product of the children's chances is the distribution function of `Gamma(total) / limit`.

    Its moments are found by quadrature, and give those of `Gamma(a) / limit`.
    """
    a, size = own.a, len(tier.block)
    centre, log_rates, weights = _nodes(tier, children, total)
    chances, to_children = message(children, (centre + log_rates).take(tier.owner, -1))
    log_chance = np.minimum(sum_by_index(chances.log_chance, tier.owner, size), -1e-100)
    # If all the children dropped out or are missing, there is no limit.
    log_unlimited = sum_by_index(np.where(child_missing, 0, children.log_lost), tier.owner, size)
    log_unlimited = np.where(missing, NEVER, log_unlimited)
    log_limited = np.log(-np.expm1(log_unlimited))
    power = np.exp(POWER * log_rates)
    first, second = POWER * weights * power, 2 * POWER * weights * power**2
    moments = [(each * -np.expm1(log_chance)).sum(0) for each in (first, second)]
    log_mean = np.log(moments[0]) - log_limited - _log_rising(total, POWER)
    variance = np.log(moments[1]) - log_limited - _log_rising(total, 2 * POWER) - 2 * log_mean
    variance = np.clip(variance / POWER**2, 0, widest := LARGEST_STRETCH / (a + POWER))
    stretch = 1 + variance * (a + POWER)
    offset = (_log_rising(a * stretch, POWER * stretch) - _log_rising(a, POWER) - log_mean) / POWER - centre
    log_lost = np.logaddexp(own.log_lost, own.log_kept + log_unlimited)

    def pullback(gradient: Gradient) -> tuple[Gradient, Gradient, np.ndarray]:
        of_a, of_stretch, of_offset, of_lost, of_kept = gradient
        of_rising, low, high = of_offset / POWER, digamma(a * stretch), digamma((a + POWER) * stretch)
        of_stretch = of_stretch + of_rising * ((a + POWER) * high - a * low)
        of_a = (
            of_a
            + of_stretch * variance * (variance < widest)
            + of_rising * (stretch * (high - low) - _rising_slope(a, POWER))
        )
        of_second = of_stretch * (a + POWER) * ((variance > 0) & (variance < widest)) / POWER**2
        of_first = -of_rising - 2 * of_second
        of_total = -of_first * _rising_slope(total, POWER) - of_second * _rising_slope(total, 2 * POWER)
        of_chance = -np.exp(log_chance) * (of_first / moments[0] * first + of_second / moments[1] * second)
        of_children = to_children(Message(of_chance.take(tier.owner, -1), NOTHING, NOTHING)).sum(1)
        through_children = of_lost * np.exp(np.minimum(own.log_kept + log_unlimited - log_lost, 0))
        of_unlimited = through_children - (of_kept - of_first - of_second) * np.exp(
            log_unlimited - log_limited
        )
        of_children[3] += of_unlimited.take(tier.owner, -1) * ~child_missing
        of_own = np.array([of_a, 0 * a, 0 * a, of_lost - through_children, of_kept + through_children])
        return of_children, of_own, of_total

    return Readings(a, stretch, offset, log_lost, own.log_kept + log_limited, log_peak(a * stretch)), pullback


def _nodes(tier: Tier, children: Readings, total: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The log rate at which the last child's chance rises, and a trapezoid rule that widens away from it."""
    shape = children.a * children.stretch + 1
    rise = children.stretch * (np.log(shape) - 1 / np.sqrt(shape)) - children.offset
    width = 1 / np.sqrt(total + 1)
    low, high = np.arcsinh(-16 / POWER / width), np.arcsinh(10 / width)
    step = (high - low) / (NODES - 1)
    even = low + step * along_nodes(np.arange(NODES), step)
    return (
        max_by_index(rise, tier.owner, len(tier.block)),
        width * np.sinh(even),
        width * step * np.cosh(even),
    )


def _log_rising(a: np.ndarray, step: np.ndarray | float) -> np.ndarray:
    """`lgamma(a + step) - lgamma(a)`, with no large terms to cancel."""
    return log_peak(a) - log_peak(a + step) + a * np.log1p(step / a) + step * (np.log(a + step) - 1)


def _rising_slope(a: np.ndarray, step: float) -> np.ndarray:
    return digamma(a + step) - digamma(a)


def _log_add(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """`logaddexp`, which is slow in NumPy."""
    return np.maximum(first, second) + np.log1p(np.exp(-abs(first - second)))
