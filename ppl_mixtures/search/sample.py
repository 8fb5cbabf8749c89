"""The rows that a search reads."""

import numpy as np

from ppl_mixtures.families.continuous import Dense
from ppl_mixtures.families.family import Weights
from ppl_mixtures.fitting.rows import Rows
from ppl_mixtures.search.rounding import rounding_steps


def draw_sample(rows: Rows, size: int, seed: int) -> Rows:
    """Up to `size` of the rows, each distinct one once, in an order that the table's does not decide.

    So a weight and as many copies of a row lead to the very same search.
    """
    index, weights = _draw_positions(rows, size, np.random.default_rng(seed))
    values = rows.sharding.rows(rows.values, index)
    first, which = rows.family.distinct_rows(values, weights)
    return Rows(rows.family, values[first], np.bincount(which, weights))


def without_copies(sample: Rows) -> Rows:
    """Counts the copies of a continuous row once, since they are no evidence for a component.

    Copies stay where the table is so coarse that rows recur by chance: where another row lies within one
    rounding step in every column. Weights that are not whole are no copies.
    """
    weights = sample.weights
    if weights.max() == 1 or (weights != np.round(weights)).any():
        return sample
    weights = weights / np.gcd.reduce(weights.astype(np.int64))  # No chance repeats every row alike.
    return Rows(sample.family, sample.values, np.where(_has_neighbour(sample.values, weights), weights, 1.0))


def _draw_positions(rows: Rows, size: int, random: np.random.Generator) -> tuple[np.ndarray, Weights]:
    """Heavy rows are the likelier to be drawn."""
    weights = rows.weights
    if not rows.is_weighted:
        n_rows = int(rows.count)
        index = np.sort(random.choice(n_rows, size, replace=False)) if n_rows > size else np.arange(n_rows)
        return index, np.ones(len(index))
    if len(counted := np.flatnonzero(weights)) <= size:
        return counted, weights[counted]
    # Systematic sampling: a row is met once for each step of its weight, in an order that is not the table's.
    order = random.permutation(counted)
    ends = np.cumsum(weights[order])
    steps = (random.random() + np.arange(size)) * ends[-1] / size
    index, times = np.unique(order[np.searchsorted(ends[:-1], steps)], return_counts=True)
    return index, times * min(1, ends[-1] / size)


def _has_neighbour(distinct: Dense, weights: Weights) -> np.ndarray:
    from scipy.spatial import KDTree

    distinct = np.nan_to_num(distinct)
    steps = np.where(np.ptp(distinct, axis=0) > 0, rounding_steps(distinct, weights), 1)
    if not steps.all():
        return np.zeros(len(distinct), bool)
    cells = distinct / steps
    return KDTree(cells).query(cells, [2], p=np.inf, distance_upper_bound=1.5)[0][:, 0] < np.inf
