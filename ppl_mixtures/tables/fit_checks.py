"""What a fit refuses or warns of, though a prediction need not.

Only what is certainly wrong is an error. The guesses are in `doubts`.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from jaxtyping import Float

from ppl_mixtures.exceptions import warn_about_table
from ppl_mixtures.parallel.chunks import row_slices
from ppl_mixtures.tables.doubts import Rows, doubt_about_columns, doubt_about_counts, doubt_about_orientation
from ppl_mixtures.tables.sums import ROUND_OFF, add_up, constant_total
from ppl_mixtures.tables.table import Table
from ppl_mixtures.trees.names import listing

Weights = Float[np.ndarray, " rows"] | None
Sample = Float[np.ndarray, "sampled columns"]

SAMPLE_CELLS = 250_000
MOST_DENSE_CELLS = 10**7
"""Larger tables of counts are not made dense to be checked."""


def check_fit_table(table: Table, *, composition: bool, weights: Weights = None) -> None:
    """Refuses a table that cannot be fitted, and warns if it may not be what was meant.

    Parameters
    ----------
    table : Table
        What `read_table` returned.
    composition : bool
        Whether the rows will be divided by their sums. If not, their totals must vary.
    weights : array of shape (rows,), optional
        What `read_weights` returned. Rows of weight zero do not count.
    """
    if table.sharding.across_hosts:
        table = Table(_rows_of_every_host(table), table.columns)
    _check_rows_vary(table, weights, composition)
    _check_every_column_occurs(table, weights)
    sample = _complete_sample(table.values, weights)
    total = constant_total(sample) if len(sample) > 1 else None
    doubt = _check_sums(table, weights, sample, total, composition)
    if total is not None and not composition:
        doubt = (
            f"The rows of X all add up to about {total:.5g}, so they are compositions and their totals hold "
            "nothing to fit; use NestedDirichletMixture, or pass the amounts before they were normalised."
        )
        if add_up(sample, total):
            raise ValueError(doubt)
    if doubt := doubt or (doubt_about_counts(sample) if composition and len(sample) else None):
        warn_about_table(doubt)


def check_count_table(table: Table, weights: Weights = None) -> None:
    """The same for what `read_counts` returned. Counts need not vary, and a column may be all zero."""
    totals = table.values.sum(1)
    if not (totals if weights is None else totals * weights).any():
        raise ValueError("X has no counts: every row of positive weight is all zero; check how it was read.")
    if np.prod(table.values.shape) <= MOST_DENSE_CELLS:
        table = replace(table, values=table.values.toarray())
        sample = _complete_sample(table.values, totals if weights is None else totals * weights)
        if doubt := _check_sums(table, weights, sample, constant_total(sample), composition=True):
            warn_about_table(doubt)


def _check_sums(
    table: Table, weights: Weights, sample: Sample, total: float | None, composition: bool
) -> str | None:
    """Refuses a row or column of totals, and returns the first doubt about the rest."""
    doubt = doubt_about_orientation(table, total)
    if doubt or len(sample) < 3:
        return doubt
    _check_no_total_row(table, weights)
    j = int((sample / sample.sum(1, keepdims=True)).sum(0).argmax())
    if sample.shape[1] > 2 and add_up(np.delete(sample, j, 1), sample[:, j]):
        raise ValueError(
            f"In X, {table.columns.describe(j)} is the total of the others ({sample[0, j]:g} against their "
            f"{sample[0].sum() - sample[0, j]:g} in the first row), so it is not a part; drop it."
        )
    return doubt_about_columns(table, sample, composition)


def _rows_of_every_host(table: Table) -> Rows:
    """An even spread of each host's rows, and for each column the first row in which it is positive."""
    values = table.values
    picks = np.r_[(values > 0).argmax(0), np.linspace(0, len(values) - 1, 200).astype(int)]
    return np.concatenate(table.sharding.gather(values[picks].astype(float)))


def _counted_chunks(values: Rows, weights: Weights) -> Iterator[np.ndarray]:
    """The rows of positive weight. Each check stops at the first chunk that clears the table."""
    for rows in row_slices(values):
        yield values[rows] if weights is None else values[rows][weights[rows] > 0]


def _complete_sample(values: Rows, weights: Weights) -> Sample:
    """Evenly spaced rows of positive weight, without those that lack a cell or are all zero."""
    counted = None if weights is None else np.flatnonzero(weights)
    n = len(values if counted is None else counted)
    picks = np.linspace(0, n - 1, min(n, 1000, max(32, SAMPLE_CELLS // values.shape[1]))).round().astype(int)
    sample = np.asarray(values[picks if counted is None else counted[picks]], float)
    complete = sample[sample.sum(1) > 0]
    return complete if len(complete) >= min(5, len(sample)) else complete[:0]


def _check_rows_vary(table: Table, weights: Weights, composition: bool) -> None:
    counted, first = "" if weights is None else " of positive weight", None
    if (len(table.values) if weights is None else np.count_nonzero(weights)) == 1:
        raise ValueError(f"X has 1 sample{counted}, so its rows do not vary; a fit needs rows that differ.")
    for rows in filter(len, _counted_chunks(table.values, weights)):
        with np.errstate(invalid="ignore"):
            rows = rows / np.nansum(rows, 1, keepdims=True, dtype=float) if composition else rows
        first = rows[0] if first is None else first
        if not np.allclose(rows, first, rtol=ROUND_OFF, atol=0, equal_nan=True):
            return
    assert first is not None
    shown = ", ".join(f"{value:.4g}" for value in first[:6]) + (", ..." if first.size > 6 else "")
    raise ValueError(
        f"The rows{counted} of X do not vary: {'divided by its sum, ' if composition else ''}each is "
        f"[{shown}]. A fit needs rows that differ."
    )


def _check_every_column_occurs(table: Table, weights: Weights) -> None:
    seen = np.zeros(table.values.shape[1], bool)
    for rows in _counted_chunks(table.values, weights):
        seen |= (rows > 0).any(0)
        if seen.all():
            return
    absent = np.flatnonzero(~seen).tolist()
    names = listing(table.columns.names[j] if table.columns.named else j for j in absent)
    counted = "" if weights is None else ", in the rows of positive weight"
    where = f"column{'s' * (len(absent) > 1)} {names}{counted}"
    if np.isnan(table.values[:, absent]).all():
        raise ValueError(
            f"X has only missing values (NaN) in {where}; drop it. If the file's rows end in a separator "
            "that its header lacks, read it with index_col=False."
        )
    raise ValueError(
        f"X is all zero in {where}. A part that never occurs cannot be fitted; drop it, as with "
        "X.loc[:, X.any()]."
    )


def _check_no_total_row(table: Table, weights: Weights) -> None:
    values = table.values
    if len(values) < 5 or (weights is not None and weights[-1] == 0):
        return
    last, sums = np.nan_to_num(values[-1].astype(float)), np.zeros(values.shape[1])
    slack = 1e-3 * last.sum()
    for rows in row_slices(values):
        sums += np.nansum(values[:-1][rows], 0, dtype=float)
        if sums.sum() > last.sum() + slack:
            return
    if abs(sums - last).sum() <= slack and (abs(sums - last) <= 0.05 * last).mean() > 0.5:
        raise ValueError(
            f"The last row of X, {table.describe_row(len(values) - 1)}, is the total of the rows above it; "
            "drop it."
        )
