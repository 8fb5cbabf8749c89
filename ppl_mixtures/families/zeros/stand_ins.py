"""Plausible values for the cells that were not measured, drawn from their own cluster and column.

Starts and proposals use them. The likelihood that judges those never does.
"""

import numpy as np
from jaxtyping import Bool, Int

from ppl_mixtures.censoring.limits import Cells, measured

FEWEST_MEASURED = 5


def stand_ins(values: Cells, limits: Cells, labels: Int[np.ndarray, " rows"], *, composition: bool) -> Cells:
    """The rows with a positive value in every cell."""
    x, missing = measured(values), np.isnan(values)
    sizes = _sizes(x, missing) if composition else np.ones((len(x), 1))
    seen, log_limits = x > 0, np.where(missing, np.inf, np.log(limits / sizes))
    logs = np.log(x / sizes, np.full(x.shape, np.inf), where=seen)

    # Columns draw in an order that neither their position nor their units decide.
    finite, counts = np.where(seen, logs, 0), np.maximum(seen.sum(0), 1)
    rank = np.argsort(
        np.argsort(counts + np.abs(seen * (finite - finite.sum(0) / counts)).mean(0), kind="stable")
    )
    chances = np.random.default_rng(0).random(x.shape)[:, rank]
    anywhere = np.where(seen.any(0), logs.min(0), np.minimum(log_limits.min(0), 0))
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        row, column = np.nonzero(~seen[rows])
        cells = rows[row], column
        draws = _draw(logs[rows], missing[rows], anywhere, column, log_limits[cells], chances[cells])
        x[cells] = np.maximum(np.exp(draws) * sizes[cells[0], 0], 1e-300)
    return x


def _sizes(x: Cells, missing: Bool[np.ndarray, "rows columns"]) -> np.ndarray:
    """Each row's sum, grown by the usual share of its missing cells."""
    totals = x.sum(1, keepdims=True)
    if not missing.any():
        return totals
    usual = (x / totals).sum(0) / np.maximum((~missing).sum(0), 1)
    return totals * usual.sum() / (~missing @ usual)[:, None]


def _draw(
    logs: Cells,
    missing: np.ndarray,
    anywhere: np.ndarray,
    column: np.ndarray,
    log_limit: np.ndarray,
    chance: np.ndarray,
) -> np.ndarray:
    """Each gap takes a measured value of its column if that is under its limit, or else one from the tail.

    The tail is a power law below the smallest value, with the slope that the lowest few have.
    """
    ordered, columns = np.sort(logs, 0), np.arange(logs.shape[1])
    n_seen = (logs < np.inf).sum(0)
    n_zeros = len(logs) - n_seen - missing.sum(0)
    ample, rank = (
        n_seen >= FEWEST_MEASURED,
        np.clip(np.minimum(np.maximum(n_zeros, FEWEST_MEASURED), n_seen) - 1, 0, None),
    )
    top = np.where(ample, ordered[0], anywhere)
    rise = np.where(ample, ordered[rank, columns] - top, 1) / np.log1p(
        np.maximum(rank, 1) / np.maximum(n_zeros, 1)
    )
    spread = np.where(ample, rise.clip(0.02, 3), 1)

    place = (chance * (n_seen + n_zeros)[column]).astype(int) - n_zeros[column]
    borrowed = ordered[np.maximum(place, 0), column]
    tail = top[column] + spread[column] * np.log1p(-(chance * 1009 % 1))
    return np.where((place >= 0) & (borrowed < log_limit), borrowed, tail)
