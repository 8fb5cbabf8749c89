"""Integrates a Dirichlet tree's density over the gaps of some rows.

With `Gamma(a, x) = x^a exp(-x) / gamma(a)`, a block's density is the integral over the log of its rate of the
product of `Gamma(a, rate * mass)` over its children. What is left out here are the blocks that are measured
in full, the factors `mass^a / gamma(a)` of the branches that are, and `1 - lost` for each branch that is not
hidden.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from ppl_mixtures.arrays import sum_by_index
from ppl_mixtures.censoring.forest import Forest
from ppl_mixtures.censoring.gamma import Message, log_peak, peak_slope
from ppl_mixtures.censoring.hidden import read
from ppl_mixtures.censoring.rates import ItemGradient, Items, carry_up, place_rates
from ppl_mixtures.censoring.readings import message
from ppl_mixtures.censoring.root import SharedReadings, at_roots
from ppl_mixtures.censoring.total import TotalDensity, TotalNodes


class Derivatives(NamedTuple):
    """The derivatives of a weighted sum of the rows' log integrals."""

    a: np.ndarray
    totals: np.ndarray
    """Those in each block's total concentration, which are not yet counted in `a`."""
    lost: np.ndarray
    """Those in the logit of each branch's chance of dropout."""
    total_nodes: TotalNodes | None


def integrate(
    forest: Forest,
    a: np.ndarray,
    totals: np.ndarray,
    lost: np.ndarray,
    total: TotalDensity | None,
    shared: SharedReadings | None,
    dropped: Bool[np.ndarray, "components rows"] | None = None,
) -> tuple[np.ndarray, Callable[[np.ndarray], Derivatives]]:
    """The log integral for each component and row. `totals` holds each block's sum of `a`.

    A zero under a nest may lie under its limit or have dropped out, and the rates can suit only one of the
    two. So they are placed in two ways, one from each end. Poor rates mostly err low, so the higher result is
    kept. If it is known which way that is, `dropped` says so.
    """
    size = len(a)
    if dropped is None and not (forest.has_nested_zeros and lost.any()):
        dropped = np.zeros((size, forest.n_rows), bool)
    if dropped is not None:
        return _integrate(forest, a, totals, lost, dropped, total, shared)

    def as_nodes(values: np.ndarray) -> np.ndarray:
        return values.reshape(-1, size, values.shape[-1])

    a, totals, lost = (np.tile(each, (2, 1)) for each in (a, totals, lost))
    dropped = np.broadcast_to(np.arange(2 * size)[:, None] >= size, (2 * size, forest.n_rows))
    both, to_both = _integrate(forest, a, totals, lost, dropped, total and total.rearranged(as_nodes), shared)
    is_second = both[size:] > both[:size]

    def pullback(weights: np.ndarray) -> Derivatives:
        *found, nodes = to_both(np.vstack([weights * ~is_second, weights * is_second]))
        of_a, of_totals, of_lost = (each[:size] + each[size:] for each in found)
        return Derivatives(of_a, of_totals, of_lost, nodes and TotalNodes(*map(as_nodes, nodes)))

    return np.maximum(both[:size], both[size:]), pullback


def _integrate(
    forest: Forest,
    a: np.ndarray,
    totals: np.ndarray,
    lost: np.ndarray,
    dropped: np.ndarray,
    total: TotalDensity | None,
    shared: SharedReadings | None,
) -> tuple[np.ndarray, Callable[[np.ndarray], Derivatives]]:
    nodes, gaps, n_nodes, n_rows = forest.nodes, forest.gaps, len(forest.nodes.row), forest.n_rows
    roots, nests, nested = np.s_[..., :n_rows], np.s_[..., n_rows:], np.s_[..., forest.n_top :]
    readings, to_parameters = read(forest, a, totals, lost)
    # The gaps of a flat tree are left to the roots.
    listed = gaps.reading if forest.levels else gaps.reading[:0]
    items = Items(readings.take(listed), a.take(nodes.branch, 1), totals.take(nodes.block, 1))
    log_rates, to_items = place_rates(forest, items, dropped)

    sums, known_a = np.zeros((3, *log_rates.shape)), items.total - _sum_over_children(forest, a)
    if forest.levels:
        at_gaps = type(readings)(*(field[nested] for field in items.gaps))
        chances, to_gaps = message(at_gaps, log_rates.take(gaps.parent[nested], 1))
        sums += sum_by_index(np.array(chances), gaps.parent[nested], n_nodes)
        sums[0][nests] += log_peak(a).take(nodes.branch[nests], 1) - log_peak(totals).take(
            nodes.block[nests], 1
        )
    known_mass = np.exp(log_rates) * nodes.known
    sums[0] += known_a * log_rates - known_mass
    _, to_sums = carry_up(forest, items, log_rates, sums, exact=True)
    log_integral, to_roots = at_roots(
        forest, readings, Message(*sums[roots]), log_rates[roots], items.total[roots], total, shared
    )

    def pullback(weights: np.ndarray) -> Derivatives:
        weight, of_sums = weights.take(nodes.row, 1), np.zeros(sums.shape)
        gradient = ItemGradient(
            np.zeros((6, *items.gaps.a.shape)), np.zeros(weight.shape), weight * log_rates
        )
        of_log_rates = weight * (known_a - known_mass)
        of_sums[roots], of_readings, of_total, of_log_rate, total_nodes = to_roots(weights)
        gradient.total[roots] += of_total
        if forest.levels:
            of_log_rates[roots] += of_log_rate
            to_sums(np.zeros(sums.shape), of_sums, of_log_rates, gradient)
            gradient.gaps[nested], of_gap_rates = to_gaps(Message(*of_sums.take(gaps.parent[nested], -1)))
            of_log_rates += sum_by_index(of_gap_rates, gaps.parent[nested], n_nodes)
            to_items(of_log_rates, gradient)
            of_readings += sum_by_index(gradient.gaps, listed, of_readings.shape[-1])
            gradient.a[nests] += weight[nests] * peak_slope(a).take(nodes.branch[nests], 1)
            gradient.total[nests] -= weight[nests] * peak_slope(totals).take(nodes.block[nests], 1)
        of_a, of_totals, of_lost = to_parameters(of_readings)
        of_a += sum_by_index(gradient.a[nests], nodes.branch[nests], a.shape[1])
        of_a -= sum_by_index(
            (weight * log_rates).take(forest.children.parent, 1), forest.children.branch, a.shape[1]
        )
        of_totals += sum_by_index(gradient.total, nodes.block, totals.shape[1])
        return Derivatives(of_a, of_totals, of_lost, total_nodes)

    return log_integral, pullback


def _sum_over_children(forest: Forest, a: np.ndarray) -> np.ndarray:
    """The concentration of each node's children that are in the forest."""
    return sum_by_index(a.take(forest.children.branch, 1), forest.children.parent, len(forest.nodes.row))
