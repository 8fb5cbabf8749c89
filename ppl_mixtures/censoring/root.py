"""Integrates over the rate of each row's root, which leaves no approximation in a flat composition.

The children that are not gaps make the rate a Gamma, and each gap multiplies its density by a chance.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from ppl_mixtures.arrays import sum_by_index
from ppl_mixtures.censoring.forest import Forest, Gaps
from ppl_mixtures.censoring.gamma import NOTHING, Message, along_nodes
from ppl_mixtures.censoring.nests import LARGEST_GAIN
from ppl_mixtures.censoring.rates import loose_part
from ppl_mixtures.censoring.readings import Gradient, Readings, message, rough_message
from ppl_mixtures.censoring.total import TotalDensity, TotalNodes, average_total

MOST_NODES = 40
"""The most nodes that a row gets for itself."""
STEP = 1.2
"""The step between nodes, in standard deviations of the narrowest peak that the integrand can have."""
DECAY = 16.0
"""The nodes reach out until the integrand has fallen by about so many nats."""
MESSAGE_COST = 20
"""One gap's message takes about so many times as long as one node of one row."""


class Prior(NamedTuple):
    """The Gamma that the factor on a root's placed rate follows before the gaps are read."""

    log_rate: np.ndarray
    shape: np.ndarray
    mass: np.ndarray
    """The Gamma's own rate."""
    total: np.ndarray
    """Its shape plus the concentration of the gaps."""


class Quadrature(NamedTuple):
    """Nodes on a new first axis, and the sums of each row's gaps' messages at them."""

    log_factor: np.ndarray
    """The log of each node's rate over the placed one."""
    log_weight: np.ndarray
    sums: Message
    pullback: Callable[[Message], Gradient]


class SharedReadings(NamedTuple):
    """The readings of the gaps that hang from roots, and which rows have each."""

    readings: np.ndarray
    rows: np.ndarray

    @classmethod
    def of(cls, gaps: Gaps, n_rows: int) -> Self | None:
        """None if the rows share too few readings to gain by it."""
        readings, position = np.unique(gaps.reading, return_inverse=True)
        if not 0 < 2 * len(readings) < len(position) or len(readings) * n_rows > 200 * len(position):
            return None
        rows = np.zeros((len(readings), n_rows))
        rows[position, gaps.parent] = 1
        return cls(readings, rows)

    def cost(self, n_nodes: int) -> float:
        """That of so many shared nodes, in messages."""
        return n_nodes * (self.rows.shape[1] / MESSAGE_COST + len(self.readings))


class RootGradient(NamedTuple):
    children: Message
    readings: Gradient
    total: np.ndarray
    log_rate: np.ndarray
    total_nodes: TotalNodes | None


def n_messages(forest: Forest, shared: SharedReadings | None, total: float) -> int:
    """About how many it takes at the roots, for a component with this `total` concentration there."""
    if shared is None:
        return forest.n_top * MOST_NODES // 2
    count = _count(np.ptp(np.log(forest.nodes.measured[: forest.n_rows])) + 2, total)
    return int(np.clip(shared.cost(count), forest.n_top, forest.n_top * MOST_NODES / 2))


def at_roots(
    forest: Forest,
    readings: Readings,
    children: Message,
    log_rate: np.ndarray,
    total: np.ndarray,
    density: TotalDensity | None,
    shared: SharedReadings | None,
) -> tuple[np.ndarray, Callable[[np.ndarray], RootGradient]]:
    """The log integral, from the message of the children that are not gaps.

    Their mass is taken to be a known part plus a standard Gamma, as it is when cells are missing.
    """
    gaps, mass, measured = forest.top, children.mean, forest.nodes.measured[: forest.n_rows]
    others = total - sum_by_index(readings.a.take(gaps.reading, 1), gaps.parent, forest.n_rows)
    others = np.maximum(others, 1e-15 * total)
    scaled = np.exp(log_rate) * measured
    loose, to_moments = loose_part(others, mass, children.variance, scaled, 0.999, LARGEST_GAIN)
    prior = Prior(log_rate, others - loose, mass - loose, total - loose)
    quadrature = shared and _shared_nodes(
        gaps, shared, readings, prior, -np.log(measured.max()), moments=density is not None
    )
    log_factor, log_weight, sums, to_readings = quadrature or _own_nodes(gaps, readings, prior)
    growth = np.expm1(log_factor)
    heights = prior.shape * log_factor
    heights -= prior.mass * growth
    heights += sums.log_chance
    heights += log_weight
    heights -= (top := heights.max(0))
    np.exp(heights, out=heights)
    heights /= (area := heights.sum(0))
    log_integral = children.log_chance + top + np.log(area)

    if density is not None:
        # The rate times the row's mass is a Gamma(total) whatever the shares, which gives their moments.
        hidden = (prior.mass - scaled) * (growth + 1) + sums.mean + loose
        hidden -= (mean := _dot(heights, hidden))
        squares = hidden * hidden + sums.variance
        mean_square, scale = _dot(heights, squares), 1 / total / (total + 1)
        variance = (mean_square + loose - mean * mean / total) * scale
        log_density, to_share = average_total(density, np.log(measured), mean / total, variance)
        log_integral += log_density

    def pullback(weights: np.ndarray) -> RootGradient:
        if density is None:
            of, of_mass, of_loose, of_total, total_nodes = (
                Message(heights * weights, NOTHING, NOTHING),
                0,
                0,
                0,
                None,
            )
        else:
            of_share, of_variance, total_nodes = to_share(weights)
            of_square = of_variance * scale
            of_mean = (of_share - 2 * of_square * mean) / total
            of_total = (of_square * mean - of_share) * mean / total**2 - of_square * variance * (
                2 * total + 1
            )
            change = weights + of_mean * hidden + of_square * (squares - mean_square)
            of = Message(heights * change, heights * (of_mean + 2 * of_square * hidden), heights * of_square)
            of_mass, of_loose = of_mean + _dot(of.mean, growth), of_mean + of_square
        of_shape, of_mass = _dot(of.log_chance, log_factor), of_mass - _dot(of.log_chance, growth)
        of_log_rate = weights * (mass - others) - prior.mass * of_mass
        through = to_moments(of_loose - of_shape - of_mass)
        of_shape, of_log_rate = of_shape + through[0], of_log_rate + through[3]
        gradient = to_readings(of)
        gradient[0] -= sum_by_index(of_shape.take(gaps.parent, 1), gaps.reading, gradient.shape[-1])
        of_children = Message(weights, of_mass + through[1], through[2])
        return RootGradient(of_children, gradient, of_total + of_shape, of_log_rate, total_nodes)

    return log_integral, pullback


def _own_nodes(gaps: Gaps, readings: Readings, prior: Prior) -> Quadrature:
    """Nodes about each row's own mode."""
    n_rows, at_gaps, centre = (
        prior.mass.shape[1],
        readings.take(gaps.reading),
        np.log(prior.shape / prior.mass),
    )
    for _ in range(2):
        rough, _ = rough_message(at_gaps, (prior.log_rate + centre).take(gaps.parent, 1))
        mean, variance = sum_by_index(np.array(rough), gaps.parent, n_rows)
        variance = np.minimum(variance, mean)
        shape = np.maximum(prior.total - variance, prior.shape)
        centre += np.log(shape / (prior.mass * np.exp(centre) + (mean - variance)))
    # Dropout can give the integrand a second peak, so the nodes reach twice as far as the first one asks.
    low, high = _bounds(prior)
    low, high = (
        np.maximum(low, centre - 2 * _reach_down(shape)),
        np.minimum(high, centre + 2 * _reach_up(shape)),
    )
    start, end = _span(
        np.minimum(low, high - _reach_up(shape)), high, bend := centre - np.log(np.maximum(shape, 1)) - 2
    )
    count = min(_count(end - start, prior.total), MOST_NODES)
    log_factor, log_weight = _trapezoid(start, end, bend, count)
    chances, to_readings = message(at_gaps, (log_factor + prior.log_rate).take(gaps.parent, -1))

    def pullback(of: Message) -> Gradient:
        gradient, _ = to_readings(
            Message(*(each.take(gaps.parent, -1) if np.ndim(each) else each for each in of))
        )
        return sum_by_index(gradient.sum(1), gaps.reading, readings.a.shape[1])

    return Quadrature(
        log_factor, log_weight, Message(*sum_by_index(np.array(chances), gaps.parent, n_rows)), pullback
    )


def _shared_nodes(
    gaps: Gaps, shared: SharedReadings, readings: Readings, prior: Prior, origin: float, moments: bool
) -> Quadrature | None:
    """Nodes that serve all the rows of a component, so that the sums are matrix products.

    None if it takes too many of them, as when precise rows differ widely in their sums. `origin` is a log
    rate that follows the rows' units, and not the parameters.
    """
    log_rate = prior.log_rate - origin
    low, high = (log_rate + each for each in _bounds(prior))
    bend = np.round((log_rate - np.log(prior.mass)).min(1, keepdims=True)) - 2
    start, end = _span(low.min(1, keepdims=True), high.max(1, keepdims=True), bend)
    # Rounded ends keep the nodes still while the parameters move a little, as the pullback assumes.
    unit = np.exp2(np.floor(np.log2(end - start)) - 4)
    start, end = unit * np.floor(start / unit), unit * np.ceil(end / unit)
    count = _count(end - start, prior.total.max(1, keepdims=True))
    if shared.cost(count) > MOST_NODES / 2 * len(gaps.parent):
        return None
    log_rates, log_weight = _trapezoid(start, end, bend, count)
    chances, to_readings = message(readings.take(shared.readings), origin + log_rates)

    def pullback(of: Message) -> Gradient:
        gradient = np.zeros((6, *readings.a.shape))
        of = Message(*(_product(each, shared.rows.T) if np.ndim(each) else each for each in of))
        gradient[..., shared.readings] = to_readings(of)[0].sum(1)
        return gradient

    sums = (_product(each, shared.rows) if moments or i == 0 else NOTHING for i, each in enumerate(chances))
    return Quadrature(log_rates - log_rate, log_weight, Message(*sums), pullback)


def _product(values: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return (values.reshape(-1, len(matrix)) @ matrix).reshape(*values.shape[:-1], -1)


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("i...,i...->...", first, second)


def _bounds(prior: Prior) -> tuple[np.ndarray, np.ndarray]:
    """The range of the log factor, whose Gamma the gaps give at most their own concentration."""
    low = np.log(prior.shape / prior.mass) - _reach_down(prior.shape)
    return low, np.log(prior.total / prior.mass) + _reach_up(prior.total)


def _count(length: np.ndarray, total: np.ndarray | float) -> int:
    return int(np.fmax.reduce(length * np.sqrt(total + 2.5), None, initial=0) / STEP) + 2


def _reach_down(shape: np.ndarray) -> np.ndarray:
    """How far the log of a Gamma ranges below its mode."""
    fall = DECAY / shape
    return np.sqrt(2 * fall) + fall * (1 + fall) / (3 + fall)


def _reach_up(shape: np.ndarray) -> np.ndarray:
    fall = DECAY / shape
    return np.log1p(np.sqrt(2 * fall) + fall * (2 + fall) / (3 + fall))


def _span(low: np.ndarray, high: np.ndarray, bend: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first and last values of `u` for which `u - exp(bend - u)` runs from about `low` to `high`."""
    start = np.maximum(low, bend) - np.log1p(np.maximum(bend - low, 0))
    return start, high + np.exp(bend - high)


def _trapezoid(
    start: np.ndarray, end: np.ndarray, bend: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """The nodes and log weights of a rule whose steps widen below `bend`, where the tail is a power."""
    step = (end - start) / (count - 1)
    even = start + step * along_nodes(np.arange(count), step)
    stretch = np.exp(bend - even)
    return even - stretch, np.log(step * (1 + stretch))
