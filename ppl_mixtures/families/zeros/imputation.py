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
from ppl_mixtures.families.zeros.chain import GapChain
from ppl_mixtures.families.zeros.scoring import total_density
from ppl_mixtures.parallel.chunks import slices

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
    draws = np.zeros((n_draws, *x.shape))
    for component, means in enumerate(_means_by_component(family, parameters, x, limits, used)):
        draw, row = np.nonzero(labels == component)
        draws[draw, row] = means[row]
    draw, row = np.nonzero(np.tile(~x.all(1), (n_draws, 1)))
    for run in slices(len(row), CHUNK_CELLS // x.shape[1] + 1):
        cells, rows = (draw[run], row[run]), row[run]
        chain = GapChain(
            family.tree.layout, family.total, take(parameters, labels[cells]), x[rows], limits[rows]
        )
        draws[cells] = chain.run(np.minimum(draws[cells], 0.999 * limits[rows]), SWEEPS, random)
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
        a, total = own["concentration"], total_density(family.total, own) if family.total else None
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
