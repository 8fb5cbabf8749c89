"""The rows that a search reads."""

import numpy as np
from jaxtyping import Float

from ppl_mixtures.families import Family

Values = Float[np.ndarray, "rows leaves"]
Weights = Float[np.ndarray, " rows"]


def draw_rows(
    n_rows: int, size: int, weights: np.ndarray | None, random: np.random.RandomState
) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the rows to search on, and their weights. Heavy rows are the likelier to be drawn."""
    generator = np.random.default_rng(random.randint(2**31))
    if weights is None:
        index = np.sort(generator.choice(n_rows, min(size, n_rows), replace=False))
        return index, np.ones(len(index))
    if len(counted := np.flatnonzero(weights)) <= size:
        return counted, weights[counted]
    # Systematic sampling: a row is met once for each step of its weight, in an order that is not the table's.
    order = generator.permutation(counted)
    ends = np.cumsum(weights[order])
    steps = (generator.random() + np.arange(size)) * ends[-1] / size
    index, times = np.unique(order[np.searchsorted(ends[:-1], steps)], return_counts=True)
    return index, times * min(1, ends[-1] / size)


def pool_repeats(family: Family, values: Values, weights: Weights) -> tuple[Values, Weights]:
    """Each distinct row once, so that weights and repeated rows lead to the very same search.

    The order depends on neither that of the rows and columns nor the columns' units.
    """
    if (weights == 1).all() and len(np.unique(values[:, 0])) == len(values):
        return values, weights
    distinct, which = np.unique(values, axis=0, return_inverse=True)
    if (weights == 1).all() and len(distinct) == len(values):
        return values, weights
    logs = np.ma.log(family.standardize(distinct))
    order = np.argsort((logs - logs.mean(0)).sum(1).filled(0), kind="stable")
    return distinct[order], np.bincount(which, weights)[order]
