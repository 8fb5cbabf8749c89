"""What a fit must refuse, though a prediction need not."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from jaxtyping import Float

from ppl_mixtures.parallel.chunks import CHUNK_CELLS, row_slices
from ppl_mixtures.tables.table import Table
from ppl_mixtures.tables.totals import ROUND_OFF, constant_total, total_column
from ppl_mixtures.trees.names import listing

Weights = Float[np.ndarray, " rows"] | None

MOST_DENSE_CELLS = 10**7
"""Larger tables of counts do not come from spreadsheets, and are not searched for totals."""


def check_fit_table(table: Table, *, composition: bool, weights: Weights = None) -> None:
    """Raises a ValueError if the table cannot be fitted, or holds something that is not data.

    Args:
        table: What `read_table` returned.
        composition: Whether the rows will be divided by their sums. If not, their totals must vary.
        weights: What `read_weights` returned. Rows of weight zero do not count.
    """
    if table.place.across_hosts:
        table = Table(_rows_of_every_host(table), table.columns)
    sample = _spread_sample(table.values, weights)
    _check_rows_vary(table, weights, sample, composition)
    _check_no_zero_column(table, weights)
    _check_only_parts(table, weights, sample)
    if not composition and (total := constant_total(sample)) is not None:
        raise ValueError(
            f"The rows of X all add up to {total:.5g}, rounding aside, so they are compositions and their "
            "totals hold nothing to fit; use NestedDirichletMixture, or pass the amounts before they were "
            "normalised."
        )


def check_count_table(table: Table, weights: Weights = None) -> None:
    """The same for what `read_counts` returned. Counts need not vary, and a column may be all zero."""
    totals = table.values.sum(1)
    counted = np.flatnonzero(totals > 0 if weights is None else totals * weights)
    if not len(counted):
        raise ValueError("X has no counts: every row of positive weight is all zero; check how it was read.")
    if np.prod(table.values.shape) <= MOST_DENSE_CELLS:
        dense = replace(table, values=table.values.toarray())  # type: ignore[attr-defined]
        _check_only_parts(dense, weights, _spread_sample(dense.values[counted], None))


def _check_only_parts(table: Table, weights: Weights, sample: np.ndarray) -> None:
    _check_no_row_numbers(table)
    _check_no_total_row(table, weights)
    if (j := total_column(sample)) is not None:
        raise ValueError(
            f"In X, {table.columns.describe(j)} is the total of the others ({sample[0, j]:g} against their "
            f"{sample[0].sum() - sample[0, j]:g} in the first row), so it is not a part; drop it."
        )


def _rows_of_every_host(table: Table) -> np.ndarray:
    """An even spread of each host's rows, and those that hold each column's largest value."""
    values = table.values
    picks = np.r_[values.argmax(0), np.linspace(0, len(values) - 1, 200).astype(int)]
    return np.concatenate(table.place.gather(values[picks].astype(float)))


def _counted_chunks(values: np.ndarray, weights: Weights) -> Iterator[np.ndarray]:
    """The rows of positive weight. Each check stops at the first chunk that clears the table."""
    for rows in row_slices(values):
        yield values[rows] if weights is None else values[rows][weights[rows] > 0]


def _spread_sample(values: np.ndarray, weights: Weights) -> np.ndarray:
    """A bounded number of the rows of positive weight, evenly spaced from the first to the last."""
    counted = None if weights is None else np.flatnonzero(weights)
    n = len(values if counted is None else counted)
    size = min(n, 1000, max(32, CHUNK_CELLS // values.shape[1]))
    picks = np.linspace(0, n - 1, size).round().astype(int)
    return np.asarray(values[picks if counted is None else counted[picks]], float)


def _check_rows_vary(table: Table, weights: Weights, sample: np.ndarray, composition: bool) -> None:
    def scaled(rows: np.ndarray) -> np.ndarray:
        return rows / rows.sum(1, keepdims=True, dtype=float) if composition else rows

    counted = "" if weights is None else " of positive weight"
    if len(sample) == 1:
        raise ValueError(f"X has 1 sample{counted}, so its rows do not vary; a fit needs rows that differ.")
    first = scaled(sample[:1])
    if all(
        (abs(scaled(rows) - first) <= ROUND_OFF * first).all()
        for rows in _counted_chunks(table.values, weights)
    ):
        shown = ", ".join(f"{value:.4g}" for value in first[0, :6]) + (", ..." if first.size > 6 else "")
        raise ValueError(
            f"The rows{counted} of X do not vary: {'divided by its sum, ' if composition else ''}each is "
            f"[{shown}]. A fit needs rows that differ."
        )


def _check_no_zero_column(table: Table, weights: Weights) -> None:
    seen = np.zeros(table.values.shape[1], bool)
    for rows in _counted_chunks(table.values, weights):
        seen |= rows.any(0)
        if seen.all():
            return
    zero = np.flatnonzero(~seen).tolist()
    names = [table.columns.names[j] for j in zero] if table.columns.named else zero
    raise ValueError(
        f"X is all zero in column{'s' * (len(zero) > 1)} "
        f"{listing(names)}{'' if weights is None else ', in the rows of positive weight'}. A part that never "
        "occurs cannot be fitted; drop it, as with X.loc[:, X.any()]."
    )


def _check_no_row_numbers(table: Table) -> None:
    first = table.values[:1000, 0]
    if table.columns.named and len(first) >= 10 and (np.diff(first) == 1).all():
        raise ValueError(
            f"In X, {table.columns.describe(0)} counts {first[0]:g}, {first[1]:g}, {first[2]:g}, ... like a "
            "saved index; read the file with index_col=0, or drop it. If it is a part, move it from the "
            "first place."
        )


def _check_no_total_row(table: Table, weights: Weights) -> None:
    values = table.values
    if len(values) < 5 or (weights is not None and weights[-1] == 0):
        return
    last, sums = values[-1].astype(float), np.zeros(values.shape[1])
    slack = 1e-3 * last.sum()
    for rows in row_slices(values):
        sums += values[:-1][rows].sum(0, dtype=float)
        if sums.sum() > last.sum() + slack:
            return
    if abs(sums - last).sum() <= slack and (abs(sums - last) <= 0.05 * last).mean() > 0.5:
        raise ValueError(
            f"The last row of X, {table.describe_row(len(values) - 1)}, is the total of the rows above it; "
            "drop it."
        )
