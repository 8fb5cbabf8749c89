"""Decides which branches have a learned chance of dropout.

The likelihood of zeros is approximate, and gains a little by calling censored values dropouts and narrowing
the distribution. So a chance is learned only where it accounts for most of a component's zeros on that branch.
"""

import numpy as np

from ppl_mixtures.families import Parameters
from ppl_mixtures.families.zeros import DROPOUT_PRIOR, FIRST_DROPOUT
from ppl_mixtures.fitting.e_step import responsibilities
from ppl_mixtures.fitting.rows import Rows
from ppl_mixtures.search.search import FEWEST_ROWS, Search

LEAST_SHARE = 0.6


def choose_dropout(search: Search, rows: Rows, start: Parameters, max_steps: int) -> Parameters:
    """Frees the chance of every branch that has gaps, and then drops those that the limits make needless."""
    if not getattr(rows.family, "learns_dropout", False):
        return {site: value for site, value in start.items() if site != "lost"}
    index = np.flatnonzero(~rows.values.all(1) & (rows.weights > 0))
    censored, layout = rows.subset(index, rows.weights[index]), rows.family.tree.layout
    x = censored.values.astype(float)
    is_gap = (layout.branch_sums(x) == 0) & (layout.masses(x)[:, layout.block] > 0)
    lost = start.get("lost", 0 * start["concentration"])
    start = start | {
        "lost": (rows.sharding.total(is_gap.sum(0)) > 0) * np.where(lost > 0, lost, FIRST_DROPOUT)
    }
    while True:
        fit, sums, *_ = search.settle(rows, start).state
        gaps = rows.sharding.total((responsibilities(censored, fit).T * censored.weights) @ is_gap)
        dropouts = fit["lost"] * (sums["n"][:, None] + sum(DROPOUT_PRIOR)) - DROPOUT_PRIOR[0]
        needless = (fit["lost"] > 0) & (gaps >= FEWEST_ROWS) & (dropouts < LEAST_SHARE * gaps)
        if not needless.any():
            return fit
        start = fit | {"lost": fit["lost"] * ~needless}
