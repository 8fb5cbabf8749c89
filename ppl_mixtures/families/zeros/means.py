"""The conditional means of the cells that were not measured."""

import numpy as np

from ppl_mixtures.arrays import sum_by_index
from ppl_mixtures.blocks import Blocks
from ppl_mixtures.censoring.likelihood import CensoredRows
from ppl_mixtures.censoring.total import TotalDensity
from ppl_mixtures.families.continuous import Dense
from ppl_mixtures.families.factor import Parameters
from ppl_mixtures.families.total import Total
from ppl_mixtures.families.zeros.scoring import total_density, total_density_by_row
from ppl_mixtures.trees import Layout

LARGEST_GROWTH = 7.0
"""The log of the most by which a completed row counts as larger than any other, which keeps means finite."""


def gap_means(layout: Layout, total: Total | None, parameters: Parameters, x: Dense, limits: Dense) -> Dense:
    """The mean of each gap under one component if it lies under its limit, and 0 in the other cells.

    A leaf's share times the tree's density is the leaf's mean share times the density with one more on each
    branch above the leaf. So a mean is a ratio of two likelihoods.
    """
    a, rows = parameters["concentration"], CensoredRows(layout, x, limits)
    [log_shares] = layout.path_sums(
        np.log(a / sum_by_index(a, layout.block, layout.n_blocks)[:, layout.block])
    )
    density = total_density(total, parameters) if total else None
    ceiling = np.log(np.where(x > 0, x, np.where(limits < np.inf, limits, 0)).sum(1).max()) + LARGEST_GROWTH
    times_total = TotalDensity(
        lambda t: np.minimum(t, ceiling) + (density.log_density(t) if density else 0),
        lambda t: 1.0 * (t < ceiling) + (density.slope(t) if density else 0),
    )
    [log_density], means = rows.score(a, 0.0, density)[0], np.zeros(x.shape)
    for leaf in np.flatnonzero(~x.all(0)):
        [raised] = rows.score(
            a + layout.branch_sums(1.0 * (np.arange(x.shape[1]) == leaf)), 0.0, times_total
        )[0]
        means[:, leaf] = np.exp(np.minimum(log_shares[leaf] + raised - log_density, ceiling))
    return np.where(x > 0, 0, np.minimum(means, (1 - 1e-9) * limits))


def geometric_gap_means(
    layout: Layout, total: Total | None, parameters: Parameters, x: Dense, limits: Dense
) -> Dense:
    """The same for geometric means and with one component for each row, which takes a single pass.

    By Fisher's identity, the gradient gives a row's expected log shares. Its largest cell sets their scale.
    """
    a, rows = parameters["concentration"], CensoredRows(layout, x, limits, np.arange(len(x)))
    density = None
    if total:
        density = total_density_by_row(total, {site: parameters[site][rows.source] for site in total.sites})
    log_density, gradient = rows.score(a[None], parameters.get("lost", 0.0), density)
    of_a = gradient(np.ones(log_density.shape)).concentration[0]
    logs = layout.path_sums(of_a + Blocks(layout.block, layout.n_blocks).mean_log(a))[:, : x.shape[1]]
    known = np.where(x.any(1, keepdims=True), x, np.where(limits < np.inf, limits / 2, 0))
    largest = np.arange(len(x))[:, None], known.argmax(1, keepdims=True)
    means = known[largest] * np.exp(np.minimum(logs - logs[largest], LARGEST_GROWTH))
    # A mean that is just over its limit comes from a small chance of dropout, or from the quadrature.
    return np.where(x > 0, 0, np.where(means < 2 * limits, np.minimum(means, (1 - 1e-9) * limits), means))
