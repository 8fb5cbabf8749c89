"""Finds sums that hold by construction, up to rounding, and tells them from data that merely come close."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float

ROUND_OFF = 1e-6  # relative; covers values that have been through float32
WHOLES = (1.0, 100.0, 1000.0, 1e6)  # proportions, percent, per mille, parts per million

_UNSEEN_ROUNDING = 5e-5  # five digits, whose rounding no longer shows once rows are averaged or rescaled
_PUBLISHED_GAP = 0.004  # how far published percentages typically are from 100, relatively
_MOST_STRAY_COLUMNS = 5
_MOST_SUBTOTALS = 20

Parts = Float[np.ndarray, "rows parts"]


def add_up(parts: Parts, totals: Float[np.ndarray, " rows"] | float, share: float = 0.95) -> bool:
    """Whether the parts add up to the totals, rounding aside. By default a few mistyped rows may miss."""
    gaps = abs(parts @ np.ones(parts.shape[1]) - totals)
    if np.count_nonzero(gaps <= ROUND_OFF * totals) >= share * len(gaps):
        return True
    if not _cancel(gaps, parts):
        return False
    steps = _rounding_steps(np.column_stack([parts, totals]) if np.ndim(totals) else parts)
    reach = np.minimum(steps.sum(1) / 2, np.sqrt((steps**2).sum(1)))  # The worst case, or 3.5 deviations.
    is_fine = np.median(reach) <= 0.1 * np.median(totals)  # Among small counts, any gap would pass.
    return bool(is_fine and np.mean(gaps <= reach + _UNSEEN_ROUNDING * totals) >= share)


def constant_total(parts: Parts) -> float | None:
    """The total that all rows share, rounding aside or as nearly as published percentages share 100."""
    totals = parts.sum(1)
    if (usual := float(np.median(totals))) > 0 and add_up(parts, usual):
        return usual
    for whole in WHOLES:
        gaps = abs(totals - whole)
        if (np.quantile(gaps, [0.5, 0.95]) <= [_PUBLISHED_GAP * whole, 0.025 * whole]).all() and _cancel(
            gaps, parts
        ):
            return whole
    return None


def stray_columns(sample: Parts) -> tuple[list[int], float] | None:
    """A few columns without which the rows have a constant total, and that total.

    It drops, one at a time, the column whose loss steadies the row sums most. A constant column changes
    nothing, and is known by the round total that it leaves.
    """
    strays: list[int] = []
    kept, totals = list(range(sample.shape[1])), sample.sum(1)
    unsteadiness, was_whole = abs(totals - totals.mean()).mean(), is_whole(np.median(totals))
    if was_whole and unsteadiness <= ROUND_OFF * totals.mean():  # No sum could be steadier.
        return None
    if was_whole and len(sample) < 30 and constant_total(sample):  # A small part may steady so few by chance.
        return None
    while len(kept) > 2 and len(strays) < _MOST_STRAY_COLUMNS:
        others = totals[:, None] - sample[:, kept]
        spreads = abs(others - others.mean(0)).mean(0)
        totals, spread = others[:, (j := int(spreads.argmin()))], spreads[j]
        strays.append(kept.pop(j))
        is_steadier = spread + ROUND_OFF * totals.mean() < unsteadiness / 3
        is_rounder = not was_whole and is_whole(np.median(totals))
        parts = sample[:, kept]
        if (
            (is_steadier or is_rounder)
            and (total := constant_total(parts))
            and _cancel(abs(totals - total), parts)
        ):
            return sorted(strays), total
    return None


def is_whole(total: float) -> bool:
    """Whether a total is about that of proportions, percentages, per mille or parts per million."""
    return any(abs(total - whole) <= _PUBLISHED_GAP * whole for whole in WHOLES)


def subtotals(sample: Parts) -> Iterator[tuple[int, list[int]]]:
    """Each of the largest columns that is the sum of two or more others in every row, and those others."""
    from scipy.optimize import nnls

    some = sample[:: -(-len(sample) // 100)]
    shares = np.ascontiguousarray(some.T) / some.sum(1)
    sizes = shares.sum(1)
    largest = np.argsort(-sizes)[:_MOST_SUBTOTALS]
    is_inside = (shares <= shares[largest, None]).all(2) & (sizes > 0) & (sizes < sizes[largest, None])
    is_covered = (is_inside @ sizes > sizes[largest] / 2) & (is_inside.sum(1) > 1)
    for j, inside in zip(largest[is_covered].tolist(), is_inside[is_covered], strict=True):
        try:
            parts = np.flatnonzero(inside)[nnls(shares[inside].T, shares[j])[0] > 0.5]
        except (RuntimeError, np.linalg.LinAlgError):  # The solver gave up, so nothing was found.
            continue
        is_sum = len(parts) > 1 and add_up(sample[:, parts], sample[:, j], share=1.0)
        if is_sum and len(np.unique(sample[:, j])) >= 8:  # Fewer values can agree by chance.
            yield j, parts.tolist()


def _cancel(gaps: Float[np.ndarray, " rows"], parts: Parts) -> bool:
    """Whether the gaps are well below what unrelated parts would leave, in too many rows for chance."""
    if len(parts) < 5 or not (scale := parts.max()):
        return False
    deviations = (parts - parts[0]) / scale  # So those of a constant column are exactly 0.
    deviations -= np.full(len(parts), 1 / len(parts)) @ deviations
    spread = scale * np.sqrt(np.vdot(deviations, deviations) / len(parts))
    return int(np.count_nonzero(gaps < (0.5 if len(parts) >= 20 else 0.2) * spread)) > 0.68 * len(gaps)


def _rounding_steps(parts: Parts) -> Parts:
    """The step that each cell seems rounded to, by its column's decimals or significant digits."""
    magnitudes = 10 ** np.floor(np.log10(np.where(parts > 0, parts, 1)))
    by_digits = np.where(parts > 0, magnitudes * _decimal_step(parts / magnitudes), 0)
    return np.maximum(_decimal_step(parts), by_digits)


def _decimal_step(parts: Parts) -> Float[np.ndarray, " parts"]:
    """For each column, the largest of 1, 0.1, 0.01, ... that divides all its cells; 0 if none does."""
    steps = np.zeros(parts.shape[1])
    for decimals in range(8, -1, -1):
        divides = (abs(parts - parts.round(decimals)) <= ROUND_OFF / 10 * parts).all(0)
        steps[divides] = 10.0**-decimals
    return steps
