"""Tells sums that hold by construction, up to rounding, from data that merely come close."""

import numpy as np
from jaxtyping import Float

ROUND_OFF = 1e-6  # relative; covers values that have been through float32

_UNSEEN_ROUNDING = 5e-5  # five digits, whose rounding no longer shows once rows are averaged or rescaled
_WHOLES = (1, 100, 1000, 1e6)  # proportions, percent, per mille, parts per million

Sample = Float[np.ndarray, "rows columns"]


def total_column(sample: Sample) -> int | None:
    """The column that is the sum of the others, if there is one."""
    if min(sample.shape) < 3:
        return None
    j = int((sample / sample.sum(1, keepdims=True)).sum(0).argmax())
    total = sample[:, j]
    gaps = sample.sum(1) - 2 * total
    is_stated_whole = bool((total == total[0]).all()) and total[0] in _WHOLES
    if is_stated_whole and np.median(abs(gaps)) <= 0.03 * total[0]:
        return j
    return j if _only_rounding(gaps, total, sample) else None


def constant_total(sample: Sample) -> float | None:
    """The total that all rows were scaled to, if there is one."""
    totals = sample.sum(1)
    usual = float(np.median(totals))
    if _only_rounding(totals - usual, totals, sample):
        return usual
    for whole in _WHOLES:
        if (
            _as_published(totals / whole - 1)
            and _parts_cancel(totals - usual, sample)
            and _rounding_steps(sample).max(1).min() >= 10 * ROUND_OFF * whole
        ):
            return whole
    return None


def _only_rounding(gaps: np.ndarray, totals: np.ndarray, sample: Sample) -> bool:
    """Whether the gaps are zero, or are what rounding the cells would leave."""
    if _nearly_all(abs(gaps) <= ROUND_OFF * totals):
        return True
    if not _parts_cancel(gaps, sample):
        return False
    steps = _rounding_steps(sample)
    reach = np.minimum(steps.sum(1) / 2, np.sqrt((steps**2).sum(1)))  # the worst case, or 3.5 deviations
    is_fine = np.median(reach) <= 0.1 * np.median(totals)  # among small counts, any gap would pass
    return bool(is_fine) and _nearly_all(abs(gaps) <= reach + _UNSEEN_ROUNDING * totals)


def _as_published(relative_gaps: np.ndarray) -> bool:
    """Whether the gaps are like those of published percentages, which miss 100 by more than rounding."""
    return bool(np.median(abs(relative_gaps)) <= 0.004) and _nearly_all(abs(relative_gaps) <= 0.025)


def _parts_cancel(gaps: np.ndarray, sample: Sample) -> bool:
    """Whether the gaps are well below what unrelated columns would give, in too many rows for chance."""
    if len(sample) < 5:
        return False
    scale = sample.max()
    ratio = 0.5 if len(sample) >= 20 else 0.2
    return bool(np.quantile(abs(gaps) / scale, 0.68) <= ratio * np.sqrt((sample / scale).var(0).sum()))


def _rounding_steps(sample: Sample) -> Sample:
    """The step that each cell seems rounded to, by its column's decimals or significant digits."""
    magnitudes = 10 ** np.floor(np.log10(np.where(sample > 0, sample, 1)))
    by_digits = np.where(sample > 0, magnitudes * _decimal_step(sample / magnitudes), 0)
    return np.maximum(_decimal_step(sample), by_digits)


def _decimal_step(sample: Sample) -> Float[np.ndarray, " columns"]:
    """For each column, the largest of 1, 0.1, 0.01, ... that divides all its cells; 0 if none does."""
    steps = np.zeros(sample.shape[1])
    for decimals in range(8, -1, -1):
        divides = (abs(sample - sample.round(decimals)) <= ROUND_OFF / 10 * sample).all(0)
        steps[divides] = 10.0**-decimals
    return steps


def _nearly_all(holds: np.ndarray) -> bool:
    """A few mistyped rows do not hide a rule."""
    return bool(holds.mean() >= 0.95)
