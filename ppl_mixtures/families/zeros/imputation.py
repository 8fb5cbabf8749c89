"""The conditional means of the cells that were not measured, and draws of them.

A zero is taken to lie under its limit. So dropout counts only in the rows' responsibilities.
"""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float

from ppl_mixtures.censoring.limits import Cells
from ppl_mixtures.families.continuous import Dense
from ppl_mixtures.families.factor import Parameters, Responsibilities, take
from ppl_mixtures.families.zeros.censored import Censored
from ppl_mixtures.families.zeros.chain import GapChain
from ppl_mixtures.families.zeros.means import gap_means
from ppl_mixtures.parallel.chunks import slices

LEAST_RESPONSIBILITY = 1e-6
"""A component with less responsibility for a row has no say in its means."""
CHUNK_CELLS = 200_000
SWEEPS = 150


def conditional_means(
    family: Censored, parameters: Parameters, values: Cells, responsibilities: Responsibilities
) -> Dense:
    """The rows with each gap at its mean, given the rest of its row."""
    x, limits, units = _standardized(family, values)
    means = _means_by_component(family, parameters, x, limits, responsibilities > LEAST_RESPONSIBILITY)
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
        draws[cells] = chain.run(draws[cells], SWEEPS, random)
    return _restored(values, draws, limits, units)


def _standardized(family: Censored, values: Cells) -> tuple[Dense, Dense, np.ndarray]:
    (x, limits), units = family.measured_and_limits(values), family.divisors(values)
    return x / units, limits / units, units


def _restored(values: Cells, filled: np.ndarray, limits: Dense, units: np.ndarray) -> np.ndarray:
    """The measured cells stay as they were, to the last digit."""
    return np.where(values > 0, values, np.clip(filled, 1e-300, limits * (1 - 1e-9)) * units)


def _means_by_component(
    family: Censored, parameters: Parameters, x: Dense, limits: Dense, wanted: np.ndarray
) -> Iterator[Dense]:
    """For each component, the means of the gaps of the rows that are wanted, and 0 elsewhere."""
    for component, marked in enumerate(wanted):
        own, means, rows = (
            take(parameters, np.array([component])),
            np.zeros(x.shape),
            np.flatnonzero(marked & ~x.all(1)),
        )
        for chunk in (rows[run] for run in slices(len(rows), CHUNK_CELLS // x.shape[1] + 1)):
            means[chunk] = gap_means(family.tree.layout, family.total, own, x[chunk], limits[chunk])
        yield means
