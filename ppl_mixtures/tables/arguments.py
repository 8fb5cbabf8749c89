"""Reads the arguments that hold a value for each row, each column or each cell of a table."""

from dataclasses import replace
from numbers import Real

import numpy as np
from jaxtyping import Float

from ppl_mixtures.tables.sources import open_source
from ppl_mixtures.tables.table import Columns, Table
from ppl_mixtures.tables.text import to_numbers
from ppl_mixtures.trees.matching import align_rows, has_no_names, match_names
from ppl_mixtures.trees.names import is_blank, is_group, items_in_order, listing, repeated


def per_row(value: object, table: Table, name: str) -> np.ndarray:
    """The argument called `name`, with an entry for each row of the input, on the rows of `table.values`.

    A Series or DataFrame is matched by `align_rows`.
    """
    array = np.asarray(align_rows(value, table.index, name))
    if array.shape[:1] != (table.n_input_rows,):
        raise ValueError(
            f"{name} has shape {array.shape}, but X has {table.n_input_rows} rows; give one for each row."
        )
    return array if table.kept is None else array[table.kept]


def read_weights(sample_weight: object, table: Table) -> Float[np.ndarray, " rows"] | None:
    """A weight for each row of `table.values`, or None if there are none."""
    if sample_weight is None:
        return None
    weights = per_row(sample_weight, table, "sample_weight")
    if weights.ndim != 1:
        shape = (table.n_input_rows, *weights.shape[1:])
        raise ValueError(f"sample_weight has shape {shape}; give one number for each row.")
    if weights.dtype.kind in "biuf":
        numbers = weights.astype(float)
    else:
        numbers = np.array([float(each) if isinstance(each, Real) else np.nan for each in weights.tolist()])
    fine = (numbers >= 0) & (numbers < np.inf)
    if not fine.all():
        row = int(fine.argmin())
        raise ValueError(
            f"sample_weight is {listing(weights[row : row + 1].tolist())} at {table.describe_row(row)}; a "
            "weight must be finite and not negative. Use 0 to leave a row out."
        )
    if not numbers.any():
        raise ValueError("Every weight in sample_weight is zero; give some rows a positive weight.")
    return numbers


def per_column(
    value: object, columns: Columns, name: str, *, zero_is_blank: bool = False
) -> Float[np.ndarray, " columns"]:
    """The argument called `name` as one positive number a column, with NaN for the columns left out.

    `value` is one number for all, a sequence in the columns' order, or a dict or Series by column name.

    >>> per_column({"Clay": 0.5}, Columns(("sand", "clay"), named=True), "detection_limit").tolist()
    [nan, 0.5]
    """
    if not is_group(value):
        return np.full(len(columns.names), _positive(value, name))
    if hasattr(value, "items"):
        labels, items = tuple(str(key) for key, _ in value.items()), [item for _, item in value.items()]
    else:
        labels, items = None, items_in_order(value)
    numbers = np.full(len(columns.names), np.nan)
    for j, item in zip(_positions(labels, len(items), columns, name), items, strict=True):
        if not (is_blank(item) or (zero_is_blank and np.ndim(item) == 0 and item == 0)):
            numbers[j] = _positive(item, f"{name} for {columns.describe(j)}")
    return numbers


def read_limits(
    detection_limit: object, table: Table, columns: Columns | None = None
) -> Float[np.ndarray, "*rows columns"] | None:
    """The detection limits of a table, in its own units, with NaN where none is given.

    Parameters
    ----------
    detection_limit : float, sequence, dict, Series, table or None
        One number, one for each column, or a table with one row or with the rows of X. Labelled rows and
        columns are matched by name. An entry of 0 or NaN gives no limit.
    table : Table
        A limit that one of its cells states, as "<0.05" does, wins over `detection_limit`.
    columns : Columns, optional
        Other names for the table's columns, such as the leaves of a tree.

    Returns
    -------
    array of shape (columns,) or (rows, columns), or None
        It has the rows of `table.values` only if limits were given by row or stated in cells.
    """
    if detection_limit is None:
        return table.limits
    columns, name = columns or table.columns, "detection_limit"
    if not _is_table(detection_limit):
        limits = per_column(detection_limit, columns, name, zero_is_blank=True)
    else:
        limits = _per_cell(detection_limit, table, columns, name)
    return limits if table.limits is None else np.where(np.isnan(table.limits), limits, table.limits)


def _is_table(value: object) -> bool:
    if isinstance(value, list | tuple):
        return any(map(is_group, value))
    return len(getattr(value, "shape", ())) > 1


def _per_cell(value: object, table: Table, columns: Columns, name: str) -> Float[np.ndarray, "*rows columns"]:
    try:
        source = open_source(value)
    except ValueError as error:
        raise ValueError(f"{name} cannot be read as a table like X: {error}") from None
    n_rows, width = source.cells.shape
    if width == 1 and source.labels is None:  # One limit for each row.
        source, width = (
            replace(source, cells=np.repeat(source.cells, len(columns.names), 1)),
            len(columns.names),
        )
    positions = _positions(source.labels, width, columns, name)
    given = Columns(tuple(columns.names[j] for j in positions), columns.named)
    limits = np.full((n_rows, len(columns.names)), np.nan)
    limits[:, positions] = to_numbers(source, given, what=name)[0]
    if (bad := np.argwhere((limits < 0) | np.isinf(limits))).size:
        i, j = bad[0].tolist()
        raise ValueError(
            f"{name} is {limits[i, j]:g} in its row {i}, {columns.describe(j)}; give a positive, finite "
            "number, or NaN for no limit."
        )
    limits[limits == 0] = np.nan
    if n_rows == 1:
        return limits[0]
    if source.index is not None:
        import pandas as pd

        return per_row(pd.DataFrame(limits, source.index), table, name)
    return per_row(limits, table, name)


def _positions(labels: tuple[str, ...] | None, count: int, columns: Columns, name: str) -> list[int]:
    """The column that each of `count` values belongs to. Labelled values may leave columns out."""
    if repeats := repeated(labels or ()):
        raise ValueError(f"{name} names {listing(repeats)} more than once; give each column one value.")
    column_of = match_names(labels or (), columns.names)
    if labels is None or (not column_of and count > 1 and has_no_names(labels, ())):
        if count != len(columns.names):
            raise ValueError(
                f"{name} has {count} values, but X has {len(columns.names)} columns; give one number, one "
                "for each column, or a dict by column name."
            )
        return list(range(count))
    if unknown := [label for label in labels if label not in column_of]:
        raise ValueError(
            f"{name} names {listing(unknown)}, but the columns of X are {listing(columns.names)}; use those "
            "names, or pass a list in their order."
        )
    position = {column: j for j, column in enumerate(columns.names)}
    return [position[column_of[label]] for label in labels]


def _positive(value: object, name: str) -> float:
    number = np.asarray(value).item() if getattr(value, "ndim", None) == 0 else value
    if isinstance(number, bool) or not isinstance(number, Real) or not 0 < float(number) < np.inf:
        raise ValueError(f"{name} is {listing([number])}, but must be a positive, finite number.")
    return float(number)
