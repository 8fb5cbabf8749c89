"""`read_table`: from whatever the user passes as X to checked numbers."""

from dataclasses import replace
from typing import Any

import numpy as np

from ppl_mixtures.parallel.chunks import row_slices
from ppl_mixtures.parallel.sharding import Sharding
from ppl_mixtures.tables.header import check_header_is_not_data, tidy_header
from ppl_mixtures.tables.matching import fitted_order
from ppl_mixtures.tables.sources import Source, open_source
from ppl_mixtures.tables.table import Columns, Table, describe_input_row
from ppl_mixtures.tables.text import to_numbers
from ppl_mixtures.trees.names import numbered


def read_table(X: Any, *, like: Columns | None = None, zero_rows: bool = False) -> Table:
    """The finite, non-negative numbers of a table, or a ValueError that names the place and the remedy.

    Args:
        X: An array, a list of rows, or a pandas or polars DataFrame. Arrays of float32 and float64 are not
            copied unless empty rows must go.
        like: The fitted columns, which become the table's. X is matched to them by name and reordered, or
            by position if either has no names.
        zero_rows: Whether a row may be all zero.

    >>> table = read_table([[1, 3], [None, None], ["2.5", 0]])
    >>> table.values.tolist(), table.realign([7, 8], -1).tolist()
    ([[1.0, 3.0], [2.5, 0.0]], [7, -1, 8])
    """
    source = open_source(X)
    header_is_new = like is None or source.labels != like.names
    if header_is_new:
        source = tidy_header(source)
    columns = _columns(source, like)
    order = None if like is None else fitted_order(columns, like)
    table = _without_empty_rows(
        Table(_values(source, columns), columns, None, source.index, Sharding.of(X)), zero_rows
    )
    if columns.named and source.labels_were_text and header_is_new and not (like and like.named):
        check_header_is_not_data(columns.names, table.values)
    if like is None or like is columns:
        return table
    return replace(table, values=table.values if order is None else table.values[:, order], columns=like)


def _columns(source: Source, like: Columns | None) -> Columns:
    if source.labels is not None:
        return Columns(source.labels, named=True)
    if like is not None and not like.named and len(like.names) == len(source.cells):
        return like
    return Columns(numbered(len(source.cells)), named=False)


def _values(source: Source, columns: Columns) -> np.ndarray:
    cells = source.cells
    if source.n_rows == 0:
        raise ValueError(f"X has no rows (shape={0, len(cells)}); check how it was read or filtered.")
    if isinstance(cells, np.ndarray) and cells.dtype.kind in "fiu":
        values = cells.T if cells.dtype in (np.float32, np.float64) else cells.T.astype(float)
    else:
        single = all(column.dtype == np.float32 for column in cells)
        values = np.empty((source.n_rows, len(cells)), np.float32 if single else np.float64)
        for j in range(len(cells)):
            values[:, j] = to_numbers(source, j, columns)
    if len(cells) < 2:
        raise ValueError(
            f"X has {len(cells)} feature(s) (shape={values.shape}) while a minimum of 2 is required. Give "
            "each part a column; for a single proportion p, pass the columns p and 1 - p."
        )
    return values


def _without_empty_rows(table: Table, zero_rows: bool) -> Table:
    """Checks every cell. A clean chunk is told by its minimum and its row sums alone."""
    values, kept = table.values, None
    ones = np.ones(values.shape[1], values.dtype)
    with np.errstate(over="ignore", invalid="ignore"):
        for rows in row_slices(values):
            chunk = values[rows]
            sums = chunk @ ones
            if chunk.min() >= 0 and sums.min() > 0 and sums.max() < np.inf:
                continue
            empty = np.isnan(chunk).all(1)
            fine = empty | ((chunk >= 0).all(1) & ((sums > 0) | zero_rows) & (sums < np.inf))
            if not fine.all():
                raise ValueError(_fault_in_row(table, rows.start + int(fine.argmin())))
            kept = np.ones(len(values), bool) if kept is None else kept
            kept[rows] = ~empty
    if kept is None:
        return table
    if not kept.any():
        raise ValueError("X has no rows with values: every cell is empty (NaN); check how it was read.")
    return replace(table, values=values[kept], kept=kept)


def _fault_in_row(table: Table, row: int) -> str:
    cells, where = table.values[row], describe_input_row(row, table.index)
    fine = (cells >= 0) & (cells < np.inf)
    if fine.all() and cells.any():
        return (
            f"The values in {where} of X, up to {cells.max():g}, are too large to add up; use a larger unit."
        )
    if fine.all():
        return f"X is all zero in {where}, which therefore has no proportions; drop the row."
    j = int(fine.argmin())
    column = table.columns.describe(j)
    if np.isinf(cells[j]):
        return (
            f"X has {cells[j]} at {where}, {column}; parts must be finite. Correct the cell or drop the row."
        )
    if cells[j] < 0:
        return (
            f"Negative values in data: X has {cells[j]:g} at {where}, {column}, and parts cannot be "
            "negative. If it marks a missing value, drop the row; if a value below the detection limit, "
            "write 0. Pass amounts, not logs or centred values."
        )
    if len(table.values) > 1 and np.isnan(table.values[:, j]).all():
        return (
            f"X has only missing values (NaN) in {column}; drop the column. If the file's rows end in a "
            "separator that its header lacks, read it with index_col=False."
        )
    return (
        f"X has a missing value (NaN) at {where}, {column}. If the part is absent or below the detection "
        "limit, write 0; otherwise drop the row or fill it in."
    )
