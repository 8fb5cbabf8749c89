"""Places the rate of each inner node, so that its gaps lie where the whole row puts them.

Any rates would give the same likelihood if every step were exact, and with good ones the steps are nearly so.
The pullback follows the small dependence that is left, so that the gradient is that of the value.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ppl_mixtures.arrays import sum_by_index
from ppl_mixtures.censoring.forest import NO_LIMIT, Forest
from ppl_mixtures.censoring.nests import LARGEST_GAIN, Nest, reweigh
from ppl_mixtures.censoring.readings import Gradient, Readings, rough_message

ROUNDS = 2
DAMPED = 0.8
"""Newton's steps take at most this share of a root's concentration as hidden, or they would overshoot."""
KEPT = 0.5
"""The known part of a root's mass is at least this share of what was measured."""
WIDEST = 24.0
"""The log of the most by which a rate may fall short of the one that its measured mass gives it."""
SLOWEST = 0.15
"""A nest's rate is at least this share of the one that its own block would give it."""


class Items(NamedTuple):
    """The parameters at a forest's gaps, the roots' first, and at its nodes."""

    gaps: Readings
    a: np.ndarray
    total: np.ndarray


@dataclass
class ItemGradient:
    """The derivatives in `Items`, which pullbacks add to."""

    gaps: Gradient
    a: np.ndarray
    total: np.ndarray


Pullback = Callable[[np.ndarray, ItemGradient], np.ndarray]
"""Takes the derivatives in the new log rates, adds to the items', and returns those in the old log rates."""


def loose_part(
    total: np.ndarray,
    mean: np.ndarray,
    variance: np.ndarray,
    measured: np.ndarray,
    most: float,
    largest_gain: float,
) -> tuple[np.ndarray, Callable[[np.ndarray], tuple[np.ndarray, ...]]]:
    """The shape of the standard Gamma that, with a known part, has the moments of a root's children.

    It is at `most` that share of their `total`. If the mean is far from the total, the rate has far to move,
    and the shape is cut so that the move gains about `largest_gain`, as in a nest. The pullback gives the
    derivatives in the first three arguments, and in the log of `measured`.
    """
    pull = (mean - total) / largest_gain
    options = most * total - pull * (mean - total) / 2, (1 - 1e-12) * mean - KEPT * measured, variance
    loose = np.maximum(np.minimum(np.minimum(options[0], options[1]), variance), 0)

    def pullback(of_loose: np.ndarray) -> tuple[np.ndarray, ...]:
        of_total, of_mean, of_variance = (of_loose * ((loose == each) & (loose > 0)) for each in options)
        return (most + pull) * of_total, of_mean - pull * of_total, of_variance, -KEPT * of_mean * measured

    return loose, pullback


def carry_up(
    forest: Forest, items: Items, log_rates: np.ndarray, sums: np.ndarray, *, exact: bool
) -> tuple[np.ndarray, Callable[[np.ndarray, np.ndarray, np.ndarray, ItemGradient], None]]:
    """Adds the known masses and each nest's message to the `sums` of the gaps' messages, in place.

    It returns the means and variances that the nests send. The pullback takes the derivatives in those, in
    the roots' sums and in the log rates, and completes the last two in place.
    """
    nodes, known = forest.nodes, np.exp(log_rates) * forest.nodes.known
    sums[1] += known
    log_ratios, sent, steps = log_rates.take(nodes.parent, 1) - log_rates, np.empty(sums.shape), []
    for above, level, parent in reversed(forest.levels):
        own = np.s_[..., level]
        nest = Nest(sums[1][own], sums[2][own], items.a[own], items.total[own], log_ratios[own])
        step = reweigh(nest, LARGEST_GAIN if exact else np.inf)
        sent[own] = sums[0][own] + (step.log_factor() if exact else 0), step.mean, step.variance
        sums[..., above] += sum_by_index(sent[own], parent, above.stop - above.start)
        steps.append(step.pullback)

    def pullback(
        of_sent: np.ndarray, of_sums: np.ndarray, of_log_rates: np.ndarray, gradient: ItemGradient
    ) -> None:
        of_log_ratios = np.zeros(log_rates.shape)
        for (above, level, parent), to_nest in zip(forest.levels, reversed(steps), strict=True):
            own = np.s_[..., level]
            weight, of_mean, of_variance = of_sums[..., above].take(parent, -1) + of_sent[own]
            of = to_nest(of_mean, of_variance, weight if exact else None)
            of_sums[own], of_log_ratios[own] = (weight, of.mass, of.variance), of.log_ratio
            gradient.a[own] += of.a
            gradient.total[own] += of.total
        of_log_rates += (
            of_sums[1] * known - of_log_ratios + sum_by_index(of_log_ratios, nodes.parent, len(nodes.row))
        )

    return sent, pullback


def place_rates(
    forest: Forest, items: Items, dropped: np.ndarray
) -> tuple[np.ndarray, Callable[[np.ndarray, ItemGradient], None]]:
    """The log rate of each node. `dropped` marks the rows that start as if every zero had dropped out."""
    if not forest.levels:  # The root's own quadrature places it.
        return np.log(items.total / (forest.nodes.known + forest.nodes.room / 2)), lambda *_: None
    log_rates, to_start = _own_rates(forest, items, dropped)
    pullbacks = []
    for _ in range(ROUNDS):
        log_rates, to_earlier = _newton_round(forest, items, log_rates)
        pullbacks.append(to_earlier)

    def pullback(of_log_rates: np.ndarray, gradient: ItemGradient) -> None:
        for to_earlier in reversed(pullbacks):
            of_log_rates = to_earlier(of_log_rates, gradient)
        to_start(of_log_rates, gradient)

    return log_rates, pullback


def _own_rates(
    forest: Forest, items: Items, dropped: np.ndarray
) -> tuple[np.ndarray, Callable[[np.ndarray, ItemGradient], None]]:
    """From the leaves up, a node's gaps get their share beside its other children, within their limits."""
    nodes, parent, total = forest.nodes, forest.gaps.parent, items.total
    is_free = dropped.take(nodes.row[parent], 1) | (forest.log_limit[forest.gaps.reading] == NO_LIMIT)
    free, bounded = sum_by_index(items.gaps.a * [is_free, ~is_free], parent, len(nodes.row))
    others = np.maximum(total - free - bounded, 1e-15 * total)
    mass, (whole, slack) = np.tile(nodes.known, (len(total), 1)), np.empty((2, *total.shape))
    for above, level, own_parent in (*reversed(forest.levels), (None, slice(forest.n_rows), None)):
        own = np.s_[..., level]
        unit = mass[own] / others[own]
        slack[own] = nodes.room[level] / (nodes.room[level] + unit * bounded[own] + 1e-300)
        whole[own] = mass[own] + unit * (free[own] + bounded[own] * slack[own])
        if above:
            mass[..., above] += sum_by_index(whole[own], own_parent, above.stop - above.start)

    def pullback(of_log_rates: np.ndarray, gradient: ItemGradient) -> None:
        of_whole, growth = -of_log_rates / whole, (free + bounded * slack**2) / others
        for above, level, own_parent in forest.levels:
            of_whole[..., level] += (of_whole[..., above] * (1 + growth[..., above])).take(own_parent, 1)
        of_free = of_whole * mass / others
        gradient.total += of_log_rates / total - of_free * growth
        gradient.gaps[0] += of_free.take(parent, 1) * (
            growth.take(parent, 1) + np.where(is_free, 1, slack.take(parent, 1) ** 2)
        )

    return np.log(total / whole), pullback


def _newton_round(forest: Forest, items: Items, log_rates: np.ndarray) -> tuple[np.ndarray, Pullback]:
    """Rough masses go up the tree, and better rates come down."""
    nodes, roots, parent = forest.nodes, np.s_[..., : forest.n_rows], forest.gaps.parent
    rough, to_readings = rough_message(items.gaps, log_rates.take(parent, 1))
    sums = np.zeros((3, *log_rates.shape))
    sums[1:] = sum_by_index(np.array(rough), parent, len(nodes.row))
    sent, to_sums = carry_up(forest, items, log_rates, sums, exact=False)
    sent[roots] = 1
    total, (_, mass, spread) = items.total[roots], sums[roots]

    # A nest's rate should be its parent's plus `(total - a) / mass`. Its mass yields to its parent's rate.
    change, before = np.empty(log_rates.shape), np.exp(log_rates.take(nodes.parent, 1) - log_rates)
    loose, to_moments = loose_part(
        total, mass, spread, np.exp(log_rates[roots]) * nodes.measured[: forest.n_rows], DAMPED, np.inf
    )
    change[roots] = np.log((total - loose) / (mass - loose))
    response, pull, least = np.minimum(sent[2] / sent[1], 1), items.total - items.a, SLOWEST * items.total
    factor, scaled_mass, excess = np.ones((3, *log_rates.shape))
    for above, level, own_parent in forest.levels:
        own = np.s_[..., level]
        factor[own] = np.exp(change[..., above].take(own_parent, 1))
        scaled_mass[own] = sent[1][own] / (1 - response[own] + factor[own] * response[own])
        excess[own] = (factor[own] * scaled_mass[own] + pull[own]) / least[own] - 1
        change[own] = np.log(before[own] * least[own] / scaled_mass[own] * _above_one(excess[own]))

    # Far from a component, the steps can compound down a deep tree.
    own_rates = np.log(items.total / nodes.measured)
    new = np.clip(wanted := log_rates + change, own_rates - WIDEST, own_rates + WIDEST / 2)

    def pullback(of_new: np.ndarray, gradient: ItemGradient) -> np.ndarray:
        gradient.total += of_new * (new != wanted) / items.total
        of_new = of_new * (new == wanted)
        slope = (1 + excess / _hypot(excess)) / 2 / _above_one(excess) / least
        by_mass, give = slope * factor * scaled_mass - 1, scaled_mass / sent[1]
        by_parent = by_mass + 1 - by_mass * give * factor * response
        of_change = of_new.copy()
        for above, level, own_parent in reversed(forest.levels):
            to_parent = of_change[..., level] * by_parent[..., level]
            of_change[..., above] += sum_by_index(to_parent, own_parent, above.stop - above.start)
        of_root, of_sums = of_change[roots].copy(), np.zeros(sums.shape)
        of_change[roots] = 0
        gradient.a -= of_change * slope
        gradient.total += of_change * (slope + 1 / items.total - slope * (excess + 1) * SLOWEST)
        of_log_response = -of_change * by_mass * give * (factor - 1) * response * (response < 1)
        of_sent = np.array(
            [0 * give, (of_change * by_mass - of_log_response) / sent[1], of_log_response / sent[2]]
        )

        of_total, of_mass = of_root / (total - loose), -of_root / (mass - loose)
        of = to_moments(-of_total - of_mass)
        gradient.total[roots] += of_total + of[0]
        of_sums[1][roots], of_sums[2][roots] = of_mass + of[1], of[2]
        of_old = of_new - of_change + sum_by_index(of_change, nodes.parent, len(nodes.row))
        of_old[roots] += of[3]
        to_sums(of_sent, of_sums, of_old, gradient)
        of_gaps = to_readings(*of_sums[1:].take(parent, -1))
        gradient.gaps += of_gaps
        return of_old + sum_by_index(of_gaps[2], parent, len(nodes.row))

    return new, pullback


def _above_one(excess: np.ndarray) -> np.ndarray:
    """A smooth `1 + max(excess, 0)`."""
    return 1 + np.maximum(excess, 0) + 0.5 / (_hypot(excess) + abs(excess))


def _hypot(x: np.ndarray) -> np.ndarray:
    """`np.hypot(x, 1)`, which is slow."""
    return np.maximum(np.sqrt(1 + np.minimum(abs(x), 1e100) ** 2), abs(x))
