"""Finds the readings of a forest's hidden branches, from the leaves up.

A hidden nest reads zero if its mass is under the least of its leaves' limits, each divided by the leaf's
share. That limit is random, which makes the chance rise more slowly with the rate than a leaf's does. So the
nest gets the generalized Gamma distribution function with the right power near zero and two moments right.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import digamma

from ppl_mixtures.arrays import max_by_index, sum_by_index
from ppl_mixtures.censoring.forest import Forest, Tier
from ppl_mixtures.censoring.gamma import NOTHING, Message, along_nodes, log_peak
from ppl_mixtures.censoring.readings import NEVER, Gradient, Readings, message

POWER = 0.25
"""The moments that are matched are this power, and twice it, of the rate at which a nest reads zero."""
NODES = 40
LARGEST_STRETCH = 1e6
"""Beyond this, rounding would hide the rate."""


def read(
    forest: Forest, a: np.ndarray, totals: np.ndarray, lost: np.ndarray
) -> tuple[Readings, Callable[[Gradient], tuple[np.ndarray, np.ndarray, np.ndarray]]]:
    """The forest's readings. The pullback gives the derivatives in `a`, `totals` and the logit of `lost`."""
    n_leaves = forest.n_leaf_readings
    own_a, own_lost = a.take(forest.branch, -1), lost.take(forest.branch, -1)
    log_lost = np.log(own_lost, np.full(own_lost.shape, NEVER), where=own_lost > 0)
    log_limit = np.broadcast_to(forest.log_limit, own_a.shape)
    log_kept = np.log1p(-own_lost)
    own = own_a, np.ones_like(own_a), log_limit, log_lost, log_kept, log_peak(own_a), log_limit, log_kept
    readings = Readings(*(field[..., :n_leaves] for field in own))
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
        of_logit = gradient[3] * (1 - own_lost) - (gradient[4] + gradient[5]) * own_lost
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
        of_a, of_stretch, of_offset, of_lost, of_kept, of_whole = gradient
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
        of_children = to_children(Message(of_chance.take(tier.owner, -1), NOTHING, NOTHING))[0].sum(1)
        through_children = of_lost * np.exp(np.minimum(own.log_kept + log_unlimited - log_lost, 0))
        of_unlimited = through_children - (of_kept - of_first - of_second) * np.exp(
            log_unlimited - log_limited
        )
        of_children[3] += of_unlimited.take(tier.owner, -1) * ~child_missing
        of_own = np.array(
            [of_a, 0 * a, 0 * a, of_lost - through_children, of_kept + through_children, of_whole]
        )
        of_children[5] += of_whole.take(tier.owner, -1)
        return of_children, of_own, of_total

    log_kept, peak = own.log_kept + log_limited, log_peak(a * stretch)
    log_whole = own.log_kept + sum_by_index(children.log_whole, tier.owner, size)
    return Readings(a, stretch, offset, log_lost, log_kept, peak, own.log_limit, log_whole), pullback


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
