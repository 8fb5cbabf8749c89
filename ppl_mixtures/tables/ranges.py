"""Notices new rows that lie far outside the fitted ones, as rows in other units do.

A column is measured by its log odds against the other columns, and a positive vector also by its log total.
A change of unit shifts one of these by the log of its factor. No model is involved, so the check is quick.
"""

from dataclasses import replace

import numpy as np
from jaxtyping import Float

from ppl_mixtures.exceptions import warn_about_table
from ppl_mixtures.tables.doubts import FEWEST_ROWS
from ppl_mixtures.tables.survey import Survey
from ppl_mixtures.tables.table import Table

PROBED_ROWS = 32


def with_ranges(table: Table, found: Survey, *, composition: bool) -> Table:
    """The table with `columns.ranges` set to those that the survey found, where it saw enough rows."""
    n_rows, low, high = found.n_in_whole_rows, found.lows, found.highs
    is_known = np.append(n_rows, 0 if composition else n_rows.max()) >= FEWEST_ROWS
    widest = np.append(np.ones(len(low) - 1), np.finfo(float).max)
    ranges = np.array([np.where(is_known, low, 0), np.where(is_known, high, widest)])
    return replace(table, columns=replace(table.columns, ranges=ranges))


def check_ranges(table: Table) -> None:
    """Warns if most rows are far to one side of `columns.ranges`. Fewer rows must be further out."""
    if (ranges := table.columns.ranges) is None:
        return
    if len(table.values) == 1 and _is_inside(table.values[0], ranges):  # A server's usual case, quickly.
        return
    x = table.values[:: -(-len(table.values) // PROBED_ROWS)]
    if not len(x := x[x.sum(1) > 0]):
        return
    with np.errstate(divide="ignore", invalid="ignore"):
        (low, high), logs = _logs(ranges.T).T[:, :, None], _logs(_shares_and_totals(x))
        beyond = np.maximum(low - logs, logs - high)
        is_far = (beyond > np.log(2) + (1 + (high - low) / 2) / np.sqrt(len(x))) & np.isfinite(logs)
    typical = np.sort(np.where(is_far, beyond, 0), 1)[:, (len(x) - 1) // 2]
    if typical.any():
        j = int(typical[:-1].argmax()) if typical[:-1].any() else -1
        what = "their totals are" if j < 0 else f"{table.columns.describe(j)}, against the other columns, is"
        side = "above the highest" if np.median((logs[j] - high[j])[is_far[j]]) > 0 else "below the lowest"
        warn_about_table(
            f"The rows of X are far from those that were fitted: {what} typically a factor of "
            f"{np.exp(min(typical[j], 700)):.3g} {side} seen in the fit. Check that X has the same units and "
            "the same order of columns; if it has, these rows are outliers."
        )


def _is_inside(row: Float[np.ndarray, " columns"], ranges: Float[np.ndarray, "2 measures"]) -> bool:
    total = float(np.add.reduce(row))
    low, high = ranges[:, :-1] * total
    return bool(ranges[0, -1] <= total <= ranges[1, -1]) and not np.count_nonzero((row < low) | (row > high))


def _shares_and_totals(x: Float[np.ndarray, "rows columns"]) -> Float[np.ndarray, "measures rows"]:
    """Each column's share of its row, and then the row's total. Zeros and incomplete rows give NaN."""
    measures = np.empty((x.shape[1] + 1, len(x)))
    measures[:-1] = x.T
    measures[-1] = measures[:-1].sum(0)
    measures[measures == 0] = np.nan
    measures[:-1] /= measures[-1]
    return measures


def _logs(measures: Float[np.ndarray, "measures rows"]) -> Float[np.ndarray, "measures rows"]:
    logs = np.log(measures)
    logs[:-1] -= np.log1p(-measures[:-1])
    return logs
