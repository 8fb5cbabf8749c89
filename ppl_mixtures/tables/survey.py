"""What a fit takes from one look at the whole table: its zeros, missing cells and detection limits."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from ppl_mixtures.censoring.limits import Limits, checksum, measured, with_own_limits
from ppl_mixtures.exceptions import warn_about_table
from ppl_mixtures.parallel.chunks import row_slices
from ppl_mixtures.parallel.threads import in_threads
from ppl_mixtures.tables.arguments import read_limits
from ppl_mixtures.tables.table import Columns, Table

PerColumn = Float[np.ndarray, " columns"]

CLEARLY_HIGHER = 0.02
"""The mean log factor by which limits in the table's units must beat limits that are shares."""
SAME_UNITS, OTHER_UNITS = 2, 5
"""Row sums within the first factor of the typical one are alike, and beyond the second in other units."""


class Survey(NamedTuple):
    """Figures for the rows that have weight. A share is of the row's measured sum."""

    n_in_whole_rows: Int[np.ndarray, " columns"]
    """The positive cells in the rows that miss none."""
    n_zeros: Int[np.ndarray, " columns"]
    n_missing: int
    log_totals: float
    """The sum, over the zeros, of the log of their row's measured sum."""
    smallest: PerColumn
    """The smallest positive value."""
    smallest_share: PerColumn
    largest_share: PerColumn
    lows: Float[np.ndarray, " measures"]
    """Each column's smallest positive share, and then the smallest total, in rows that miss no cell."""
    highs: Float[np.ndarray, " measures"]
    precision: float = 0.0
    """About the total concentration of a Dirichlet that is as tight as the table's clusters."""


def survey(table: Table, weights: np.ndarray | None) -> Survey:
    """Reads the table once."""

    def of_rows(rows: slice) -> Survey:
        x = table.values[rows] if weights is None else table.values[rows][weights[rows] > 0]
        columns = np.array(x.T, float, order="C")
        if ((smallest := columns.min(1, initial=np.inf)) > 0).all():
            columns /= (totals := columns.sum(0))
            lows, highs = _extremes(columns, totals, True)
            counts = np.full(len(columns), len(x)), np.zeros(len(columns), int), 0
            return Survey(*counts, 0.0, smallest, lows[:-1], highs[:-1], lows, highs)
        zero, seen, missing = columns == 0, columns > 0, np.isnan(columns)
        totals, is_whole = np.nansum(columns, 0), ~missing.any(0)
        shares = measured(columns) / (sizes := np.where(totals > 0, totals, 1))
        counts = (seen & is_whole).sum(1), zero.sum(1), int(missing.sum())
        smallest, smallest_share = (each.min(1, initial=np.inf, where=seen) for each in (columns, shares))
        lows, highs = _extremes(shares, totals, seen & is_whole)
        return Survey(
            *counts, zero.sum(0) @ np.log(sizes), smallest, smallest_share, shares.max(1), lows, highs
        )

    found = zip(*in_threads(of_rows, list(row_slices(table.values))), strict=True)
    reductions: list[Callable] = [np.sum, np.sum, np.sum, np.sum, np.min, np.min, np.max, np.min, np.max]
    figures = (
        join(table.sharding.gather(join(each, 0)), 0) for join, each in zip(reductions, found, strict=False)
    )
    return Survey(*figures)._replace(precision=table.sharding.gather(_local_precision(table.values)).min())


def _extremes(shares: np.ndarray, totals: np.ndarray, where: np.ndarray | bool) -> list[np.ndarray]:
    """The lows and the highs of the marked cells, and of the rows that have any."""
    rows = where if isinstance(where, bool) else where.any(0)
    return [
        np.append(extreme(shares, 1, initial=start, where=where), extreme(totals, initial=start, where=rows))
        for extreme, start in ((np.minimum.reduce, np.inf), (np.maximum.reduce, 0))
    ]


def _local_precision(values: np.ndarray) -> float:
    """Reads the spread from the gaps between neighbouring values, which distant clusters do not widen."""
    rows = np.asarray(values[:: len(values) // 100 + 1], float)
    if len(rows := rows[(rows > 0).all(1)]) < 5:
        return 0.0
    shares = rows / rows.sum(1, keepdims=True)
    gaps = np.sort(np.diff(np.sort(np.log(shares), axis=0), axis=0), axis=0)
    n_distinct, mean = (gaps > 0).sum(0), shares.mean(0)
    spread = gaps[-1 - n_distinct // 2, np.arange(len(mean))] * n_distinct / 2
    return float(((1 - mean) / (mean * spread**2 + 1e-300)).min())


def fit_limits(
    detection_limit: object, table: Table, found: Survey, *, composition: bool, columns: Columns | None = None
) -> tuple[Limits, Table]:
    """The limits of a table that is to be fitted, and the table with the limits that differ by cell in it.

    A column without a limit takes its smallest positive value, or half of that if rounding made its zeros.
    Compositions that have no limits at all take each column's smallest share in the same way, unless their
    zeros plainly follow the rows' sums.
    """
    values, total, is_closed = table.values, 1.0, False
    sample = values[:: len(values) // 10_000 + 1]
    if composition:
        sums = np.nansum(sample, 1, float)
        total = float(np.median(table.sharding.gather(np.median(sums))))
        is_alike = ((sums < total * SAME_UNITS) & (sums > total / SAME_UNITS)) | np.isnan(sample).any(1)
        is_closed = bool(table.sharding.gather(is_alike.mean()).min() > 0.95)
    had_zeros = found.n_zeros > 0
    lowered = np.where(had_zeros & _is_step(found.smallest, sample, table), 0.5, 1) if had_zeros.any() else 1
    limits = Limits(lowered * _finite(found.smallest), had_zeros, total, is_closed=is_closed)
    if (stated := read_limits(detection_limit, table, columns)) is None:
        shares = lowered * _finite(found.smallest_share)
        gain = found.n_zeros @ np.log(limits.by_column / shares) - found.log_totals
        if composition and gain <= CLEARLY_HIGHER * found.n_zeros.sum():
            limits = replace(
                limits, by_column=shares * total, shares=_of_the_rest(shares, sample == 0, table)
            )
        return limits, table

    setting = read_limits(detection_limit, replace(table, limits=None), columns)
    by_column = setting if setting is not None and setting.ndim == 1 else np.full(values.shape[1], np.nan)
    if stated.ndim == 2:
        of_zeros = np.ma.median(np.ma.masked_where((values != 0) | np.isnan(stated), stated), 0).filled(
            np.nan
        )
        by_column = np.where(by_column > 0, by_column, of_zeros)
        table = replace(table, values=with_own_limits(values, stated))
    if composition and (too_high := np.flatnonzero(by_column >= total)).size:
        raise ValueError(
            f"detection_limit is {by_column[too_high[0]]:g} for "
            f"{(columns or table.columns).describe(too_high[0])}, but a row of X adds up to only about "
            f"{total:g}; give the limit in the units of X."
        )
    limits = replace(limits, by_column=np.where(by_column > 0, by_column, limits.by_column))
    if stated.ndim == 2:
        limits = replace(limits, typical=_typical(table.values[:: len(values) // 10_000 + 1], limits))
    if setting is not None and setting.ndim == 2:
        limits = replace(
            limits, table_checksum=checksum(values), table_limits=np.abs(table.values[values == 0])
        )
    return limits, table


def with_limits(
    limits: Limits, detection_limit: object, table: Table, columns: Columns | None = None
) -> Table:
    """New rows with the limits that they state, that are given, or that they had when they were fitted."""
    values, stated = table.values, read_limits(detection_limit, table, columns)
    if detection_limit is None and limits.table_limits is not None:
        if checksum(values) == limits.table_checksum and (values == 0).sum() == len(limits.table_limits):
            stated = np.full(values.shape, np.nan)
            stated[values == 0] = limits.table_limits
        elif ((values == 0) & (True if stated is None else np.isnan(stated))).any():
            warn_about_table(
                "The fit had a detection limit for each cell, but these rows have zeros without one, which "
                "get their column's median limit. Pass their `detection_limit`, or write them as '<0.05'."
            )
    if stated is not None:
        values = with_own_limits(values, stated)
    if limits.is_closed and limits.shares is None and not values.min() > 0:
        sums = table.values.sum(1)
        factor = np.median(sums[sums > 0]) / limits.typical_total if (sums > 0).any() else 1
        if not 1 / OTHER_UNITS < factor < OTHER_UNITS:  # As when percentages come back as proportions.
            values = with_own_limits(values, limits.by_column * factor)
    return table if values is table.values else replace(table, values=values)


def _typical(values: np.ndarray, limits: Limits) -> PerColumn:
    """Where a column's limits differ, the one limit that would give about its share of zeros.

    The limits of the zeros would give too many, because high limits make most of the zeros.
    """
    typical, own = limits.by_column.copy(), limits.of_cells(values)
    for j, (cells, of_cells) in enumerate(zip(values.T, own.T, strict=True)):
        if len(np.unique(of_cells[cells <= 0])) > 1:
            filled = np.where(cells <= 0, of_cells / 2, cells)[known := ~np.isnan(cells)]
            typical[j] = np.quantile(filled, np.mean(cells[known] <= 0))
    return typical


def _is_step(smallest: PerColumn, sample: np.ndarray, table: Table) -> np.ndarray:
    """Whether a column has other low values, and all of them are multiples of its smallest."""
    multiples = np.where((sample > 0) & (sample < 100 * smallest), sample, 0) / smallest
    n_others, n_misses = table.sharding.total(
        [(multiples > 1.5).sum(0), (abs(multiples - multiples.round()) > 1e-4).sum(0)]
    )
    return (n_others > 0) & (n_misses == 0)


def _of_the_rest(shares: PerColumn, zero: np.ndarray, table: Table) -> PerColumn:
    """Limits that are shares of whole rows, as shares of what is measured in the rows where they apply."""
    hidden, count = table.sharding.total([(zero @ shares) @ zero, zero.sum(0)])
    return shares / np.maximum(1 - hidden / np.maximum(count, 1), 0.2)


def _finite(smallest: PerColumn) -> PerColumn:
    """A column with no positive value, as a rare part may be in one fold, takes the lowest of all."""
    return np.where(smallest < np.inf, smallest, smallest.min())
