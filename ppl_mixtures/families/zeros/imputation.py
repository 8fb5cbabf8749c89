"""The conditional means of the cells that were not measured, and draws of them.

A zero is taken to lie under its limit. So dropout counts only in the rows' responsibilities.
"""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float

from ppl_mixtures.censoring.likelihood import CensoredRows
from ppl_mixtures.censoring.limits import Cells
from ppl_mixtures.censoring.total import TotalDensity
from ppl_mixtures.families.continuous import Dense
from ppl_mixtures.families.factor import Parameters, Responsibilities, take
from ppl_mixtures.families.zeros.censored import Censored
from ppl_mixtures.parallel.chunks import slices
from ppl_mixtures.trees import Layout
from ppl_mixtures.trees.layout import ancestors

NEGLIGIBLE = 1e-6
"""A component with less responsibility for a row has no say in its means."""
CHUNK_CELLS = 200_000
LARGEST_GROWTH = 7.0
"""The log of the most by which a completed row counts as larger than any other, which keeps means finite."""
SWEEPS = 150


def conditional_means(
    family: Censored, parameters: Parameters, values: Cells, responsibilities: Responsibilities
) -> Dense:
    """The rows with each gap at its mean, given the rest of its row."""
    x, limits, units = _standardized(family, values)
    means = _means_by_component(family, parameters, x, limits, responsibilities > NEGLIGIBLE)
    filled = np.zeros(x.shape)
    for share, mean in zip(responsibilities, means, strict=True):
        filled += share[:, None] * mean
    return _restored(values, filled, limits, units)


def conditional_draws(
    family: Censored,
    parameters: Parameters,
    values: Cells,
    responsibilities: Responsibilities,
    n_draws: int,
    random: np.random.Generator,
) -> Float[np.ndarray, "draws rows leaves"]:
    """Copies of the rows with their gaps drawn, each by a Markov chain that starts at the means."""
    x, limits, units = _standardized(family, values)
    labels = (random.random((n_draws, 1, len(x))) > responsibilities.cumsum(0)[:-1]).sum(1)
    used = (labels == np.arange(len(responsibilities))[:, None, None]).any(1)
    draws = np.empty((n_draws, *x.shape))
    for component, means in enumerate(_means_by_component(family, parameters, x, limits, used)):
        own, (draw, row) = take(parameters, np.array([component])), np.nonzero(labels == component)
        for run in slices(len(row), CHUNK_CELLS * 10 // x.shape[1] + 1):
            rows = row[run]
            draws[draw[run], rows] = _metropolis(
                family.tree.layout,
                own["concentration"][0],
                family.total_density(own),
                x[rows],
                limits[rows],
                means[rows],
                random,
            )
    return _restored(values, draws, limits, units)


def _standardized(family: Censored, values: Cells) -> tuple[Dense, Dense, np.ndarray]:
    (x, limits), units = (
        family.measured_and_limits(values),
        np.ones(1) if family.units is None else family.units,
    )
    return x / units, limits / units, units


def _restored(values: Cells, filled: np.ndarray, limits: Dense, units: np.ndarray) -> np.ndarray:
    """The measured cells stay as they were, to the last digit."""
    return np.where(values > 0, values, np.clip(filled, 1e-300, limits * (1 - 1e-9)) * units)


def _means_by_component(
    family: Censored, parameters: Parameters, x: Dense, limits: Dense, wanted: np.ndarray
) -> Iterator[Dense]:
    """For each component, the means of the gaps of the rows that are wanted, and 0 elsewhere.

    A leaf's share times the tree's density is the leaf's mean share times the density with one more on each
    branch above the leaf. So a mean is a ratio of two likelihoods.
    """
    layout, blocks = family.tree.layout, family.base.direction.blocks
    ceiling = np.log(np.where(x > 0, x, np.where(limits < np.inf, limits, 0)).sum(1).max()) + LARGEST_GROWTH
    for component, rows in enumerate(wanted):
        own, means = take(parameters, np.array([component])), np.zeros(x.shape)
        a, total = own["concentration"], family.total_density(own)
        log_shares = layout.path_sums(np.log(a / blocks.spread(blocks.total(a))))[0]
        times_total = _times_total(total, ceiling)
        rows = np.flatnonzero(rows & ~x.all(1))
        for chunk in (rows[run] for run in slices(len(rows), CHUNK_CELLS // x.shape[1] + 1)):
            ready = CensoredRows(layout, x[chunk], limits[chunk])
            log_density = ready.score(a, 0.0, total)[0][0]
            for leaf in np.flatnonzero(~x[chunk].all(0)):
                path = layout.branch_sums(1.0 * (np.arange(x.shape[1]) == leaf))
                means[chunk, leaf] = np.exp(
                    log_shares[leaf] + ready.score(a + path, 0.0, times_total)[0][0] - log_density
                )
        yield means


def _times_total(total: TotalDensity | None, ceiling: float) -> TotalDensity:
    """The density times the total itself. It is never differentiated."""
    return TotalDensity(
        lambda t: np.minimum(t, ceiling) + (0 if total is None else total.log_density(t)), np.ones_like
    )


def _metropolis(
    layout: Layout,
    a: np.ndarray,
    total: TotalDensity | None,
    x: Dense,
    limits: Dense,
    start: Dense,
    random: np.random.Generator,
) -> Dense:
    """Random walks in the logs of the gaps. A move multiplies all the gaps under one node by one factor."""
    n_leaves, gap, above = layout.n_leaves, x == 0, ancestors(layout).toarray() > 0
    power = np.append(a[n_leaves:], 0) - np.bincount(layout.block, a)
    hidden, measured = np.where(gap, np.clip(start, 1e-290, limits * 0.999), 0), layout.masses(x)
    moves = []
    for leaves in [*np.eye(n_leaves, dtype=bool), *above.T]:
        counts = gap[:, leaves].sum(1)
        if len(rows := np.flatnonzero(counts >= min(2, leaves.sum()))):
            path = np.flatnonzero(above[leaves].any(0))
            cells, shape = np.ix_(rows, np.flatnonzero(leaves)), gap[rows][:, leaves] @ a[:n_leaves][leaves]
            # A nest that is wholly hidden ranges as its own concentration says.
            width = np.minimum(shape, np.append(a[n_leaves:], np.inf)[above[leaves].all(0)].min())
            moves.append(
                (cells, np.ix_(rows, path), above[leaves][:, path] * 1.0, shape, width**-0.5 + 1 / width)
            )

    for _ in range(SWEEPS):
        masses = measured + layout.masses(hidden)
        for cells, nodes, membership, shape, width in moves:
            step = np.clip(
                width * np.exp(random.uniform(-2.5, 1.2, len(shape))) * random.normal(size=len(shape)),
                -25,
                25,
            )
            before, old = hidden[cells], masses[nodes]
            after = before * np.exp(step)[:, None]
            new = np.maximum(old - before @ membership, 0) + after @ membership
            gain = shape * step + np.log(new / old) @ power[nodes[1][0]]
            if total is not None:
                gain += np.subtract(*total.log_density(np.log([new[None, :, -1], old[None, :, -1]])))[0]
            inside = ((after < limits[cells]) & ((after > 1e-300) | (before == 0))).all(1)
            accepted = (inside & (gain > -random.exponential(size=len(shape))))[:, None]
            hidden[cells], masses[nodes] = np.where(accepted, after, before), np.where(accepted, new, old)
    return hidden
