"""`read_table`: from whatever the user passes as X to checked numbers."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from ppl_mixtures.exceptions import warn_about_table
from ppl_mixtures.parallel.chunks import row_slices
from ppl_mixtures.parallel.sharding import Sharding
from ppl_mixtures.tables.doubts import NO_NAME, doubt_about_header
from ppl_mixtures.tables.matching import fitted_order
from ppl_mixtures.tables.ranges import check_ranges
from ppl_mixtures.tables.sources import Source, open_source
from ppl_mixtures.tables.table import Columns, Table, describe_input_row
from ppl_mixtures.tables.text import to_numbers
from ppl_mixtures.trees.names import is_blank, listing, numbered, repeated


def read_table(
    X: object, *, like: Columns | None = None, zero_rows: bool = False, missing: bool = False
) -> Table:
    """The non-negative numbers of a table. Wholly empty rows are left out.

    Parameters
    ----------
    X : array, list of rows, DataFrame, AnnData or biom.Table
        Arrays of float32 and float64 are not copied unless empty rows must go.
    like : Columns, optional
        The fitted columns, which become the table's. X is matched to them by `column_order`.
    zero_rows : bool
        Whether a row may have no positive cell.
    missing : bool
        Whether cells may be unmeasured. An empty cell is then NaN, and text such as "<0.05" is 0 with its
        limit in `Table.limits`.

    Raises
    ------
    ValueError
        If X is no such table. The message names the place and the remedy.

    Warns
    -----
    TableWarning
        If the header suggests a misread file, or the rows are far from those that `like` was fitted to.

    Examples
    --------
    >>> table = read_table([[1, None], [None, None], ["2.5", "<0.1"]], missing=True)
    >>> table.values.tolist(), table.limits.tolist(), table.realign([7, 8], -1).tolist()
    ([[1.0, nan], [2.5, 0.0]], [[nan, nan], [nan, 0.1]], [7, -1, 8])
    """
    source = open_source(X)
    if sparse.issparse(source.cells):
        if source.labels is None:
            raise ValueError("X is a sparse matrix, and sparse input is not supported; pass X.toarray().")
        source = replace(source, cells=source.cells.toarray())
    table = table_of(source, like, censored=missing)
    table = _without_empty_rows(replace(table, sharding=Sharding.of(X)), zero_rows, missing)
    check_ranges(table)
    return table


def table_of(source: Source, like: Columns | None, *, censored: bool) -> Table:
    """The source's numbers, dense or sparse, in the order of `like`. Their values are not yet checked."""
    has_new_header = source.labels is not None and (like is None or source.labels != like.names)
    if has_new_header:
        source = _without_blank_columns(source)
    n_rows, n_columns = source.cells.shape
    columns = Columns(source.labels or numbered(n_columns), named=source.labels is not None)
    if has_new_header:
        _check_header(columns.names)
    order = None if like is None else fitted_order(columns, like, source.index)
    if n_rows == 0:
        raise ValueError(f"X has no rows (shape={source.cells.shape}); check how it was read or filtered.")
    values, limits = to_numbers(source, columns, censored=censored)
    if n_columns < 2:
        raise ValueError(
            f"X has {n_columns} feature(s) (shape={values.shape}) while a minimum of 2 is required. Give "
            "each part a column; for a single proportion p, pass the columns p and 1 - p."
        )
    is_unchecked = has_new_header and not (like and like.named) and not sparse.issparse(values)
    if is_unchecked and (doubt := doubt_about_header(columns.names, values, source.index)):
        warn_about_table(doubt)
    if order is not None:
        values, limits = values[:, order], None if limits is None else limits[:, order]
    return Table(values, like or columns, index=source.index, limits=limits)


def _without_blank_columns(source: Source) -> Source:
    """Spreadsheets often save columns that have neither a name nor a value."""
    if sparse.issparse(source.cells):
        return source
    labels = source.labels or ()
    kept = [
        j
        for j, label in enumerate(labels)
        if not NO_NAME.fullmatch(label) or not all(map(is_blank, source.cells[:, j]))
    ]
    if len(kept) == len(labels):
        return source
    return replace(source, cells=source.cells[:, kept], labels=tuple(labels[j] for j in kept))


def _check_header(names: tuple[str, ...]) -> None:
    if repeats := repeated(name.strip() for name in names):
        raise ValueError(
            f"X has duplicate column names: {listing(repeats)}; rename, add up or drop the repeats."
        )
    if len(names) == 1:
        separators = [repr(mark) for mark in ";\t|," if mark in names[0]] or ["..."]
        raise ValueError(
            f"X has 1 feature(s), the column {listing(names)}, while a minimum of 2 is required. If that is "
            f"all the names run together, read the file with sep={separators[0]}, and decimal=',' if it has "
            "decimal commas; if it is a title, with skiprows=. For a single proportion p, pass p and 1 - p."
        )


def _without_empty_rows(table: Table, zero_rows: bool, missing: bool) -> Table:
    """Checks every cell. A clean chunk is told by its minimum and its row sums alone."""
    values, kept = table.values, None
    ones = np.ones(values.shape[1], values.dtype)
    with np.errstate(over="ignore", invalid="ignore"):
        for rows in row_slices(values):
            chunk = values[rows]
            sums = chunk @ ones
            if chunk.min() >= 0 and sums.min() > 0 and sums.max() < np.inf:
                continue
            blank = np.isnan(chunk)
            empty, sums = blank.all(1), np.where(blank, 0, chunk) @ ones
            cells_are_fine = ((chunk >= 0) | (blank & missing)).all(1)
            fine = empty | (cells_are_fine & ((sums > 0) | zero_rows) & (sums < np.inf))
            if not fine.all():
                raise ValueError(_fault_in_row(table, rows.start + int(fine.argmin()), missing))
            if empty.any():
                kept = np.ones(len(values), bool) if kept is None else kept
                kept[rows] = ~empty
    if kept is None:
        return table
    if not kept.any():
        raise ValueError("X has no rows with values: every cell is empty (NaN); check how it was read.")
    return replace(
        table, values=values[kept], kept=kept, limits=None if table.limits is None else table.limits[kept]
    )


def _fault_in_row(table: Table, row: int, missing: bool) -> str:
    cells, where = table.values[row], describe_input_row(row, table.index)
    cells = np.where(np.isnan(cells) & missing, 0, cells)
    fine = (cells >= 0) & (cells < np.inf)
    if fine.all() and cells.any():
        return (
            f"The values in {where} of X, up to {cells.max():g}, are too large to add up; use a larger unit."
        )
    if fine.all():
        return f"X is all zero in {where}, which therefore has no proportions; drop the row."
    j = int(fine.argmin())
    where = f"{where}, {table.columns.describe(j)}"
    if np.isinf(cells[j]):
        return f"X has {cells[j]} at {where}; parts must be finite. Correct the cell or drop the row."
    if cells[j] < 0:
        return (
            f"Negative values in data: X has {cells[j]:g} at {where}, and parts cannot be negative. If it "
            f"marks a missing value, {'write NaN' if missing else 'drop the row'}; if a value below the "
            "detection limit, write 0. Pass amounts, not logs or centred values."
        )
    return (
        f"X has a missing value (NaN) at {where}. If the part is absent, write 0; otherwise drop the row or "
        "the column. If the file's rows end in a separator that its header lacks, read it with "
        "index_col=False."
    )
