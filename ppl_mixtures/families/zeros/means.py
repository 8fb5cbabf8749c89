"""The conditional means of the cells that were not measured."""

import numpy as np
from jaxtyping import Int

from ppl_mixtures.arrays import sum_by_index
from ppl_mixtures.censoring.likelihood import CensoredRows
from ppl_mixtures.censoring.total import TotalDensity
from ppl_mixtures.families.continuous import Dense
from ppl_mixtures.families.factor import Parameters
from ppl_mixtures.families.total import Total
from ppl_mixtures.families.zeros.scoring import KEPT_GAPS, total_density
from ppl_mixtures.parallel.chunks import slices
from ppl_mixtures.trees import Layout

LARGEST_GROWTH = 7.0
"""The log of the most by which a completed row counts as larger than any other, which keeps means finite."""


def gap_means(
    layout: Layout,
    total: Total | None,
    parameters: Parameters,
    component: Int[np.ndarray, " rows"] | None,
    x: Dense,
    limits: Dense,
) -> Dense:
    """The mean of each gap under its row's component if it lies under its limit, and 0 in the other cells.

    A leaf's share times the tree's density is the leaf's mean share times the density with one more on each
    branch above the leaf. So a mean is a ratio of two likelihoods. Without `component`, there is only one.
    """
    a, rows = parameters["concentration"], CensoredRows(layout, x, limits, component)
    owner = np.zeros(len(x), int) if component is None else component
    log_shares = layout.path_sums(np.log(a / sum_by_index(a, layout.block, layout.n_blocks)[:, layout.block]))
    density = None
    if total:  # To the total, each row is a component, and all else is a node.
        by_row = total_density(total, {site: parameters[site][owner[rows.source]] for site in total.sites})
        density = by_row.rearranged(lambda nodes: nodes.reshape(-1, nodes.shape[-1], 1))
    ceiling = np.log(np.where(x > 0, x, np.where(limits < np.inf, limits, 0)).sum(1).max()) + LARGEST_GROWTH
    times_total = TotalDensity(  # It is never differentiated.
        lambda t: np.minimum(t, ceiling) + (density.log_density(t) if density else 0), np.ones_like
    )

    def score(raised: np.ndarray, density: TotalDensity | None) -> np.ndarray:
        return rows.score(a + raised if component is None else a + raised[:, None], 0.0, density)[0]

    [log_density], means, leaves = (
        score(np.zeros((1, a.shape[1])), density),
        np.zeros(x.shape),
        np.flatnonzero(~x.all(0)),
    )
    for some in (leaves[run] for run in slices(len(leaves), max(1, KEPT_GAPS // 4 // rows.size))):
        paths = layout.branch_sums(1.0 * (some[:, None] == np.arange(x.shape[1])))
        log_means = log_shares[owner[:, None], some] + (score(paths, times_total) - log_density).T
        means[:, some] = np.exp(np.minimum(log_means, ceiling))
    return np.where(x > 0, 0, np.minimum(means, (1 - 1e-9) * limits))
