"""Reads the arguments that hold one number for each row or each column."""

from numbers import Real
from typing import Any

import numpy as np
from jaxtyping import Float

from ppl_mixtures.tables.table import Columns, Table
from ppl_mixtures.trees.matching import match_names
from ppl_mixtures.trees.names import is_blank, is_group, items_in_order, listing, repeated


def read_weights(sample_weight: Any, table: Table) -> Float[np.ndarray, " rows"] | None:
    """A weight for each row of `table.values`, from one for each row of the input, by position."""
    if sample_weight is None:
        return None
    weights = np.asarray(sample_weight)
    if weights.shape != (table.n_input_rows,):
        raise ValueError(
            f"sample_weight has shape {weights.shape}, but X has {table.n_input_rows} rows; give one weight "
            "a row."
        )
    _check_same_row_order(sample_weight, table.index)
    weights = weights if table.kept is None else weights[table.kept]
    if weights.dtype.kind in "biuf":
        numbers = weights.astype(float)
    else:
        numbers = np.array(
            [float(weight) if isinstance(weight, Real) else np.nan for weight in weights.tolist()]
        )
    fine = (numbers >= 0) & (numbers < np.inf)
    if not fine.all():
        row = int(fine.argmin())
        raise ValueError(
            f"sample_weight is {listing(weights[row : row + 1].tolist())} at {table.describe_row(row)}; a "
            "weight must be a finite number, 0 or more. Use 0 to leave a row out."
        )
    if not numbers.any():
        raise ValueError("Every weight in sample_weight is zero; give some rows a positive weight.")
    return numbers


def _check_same_row_order(sample_weight: Any, index: Any) -> None:
    own = getattr(sample_weight, "index", None)
    if index is not None and hasattr(own, "equals") and not index.equals(own) and index.isin(own).all():
        raise ValueError(
            "sample_weight has the row labels of X in another order; pass sample_weight.loc[X.index] to "
            "match by label, or sample_weight.to_numpy() to match by position."
        )


def per_column(value: Any, columns: Columns, name: str) -> Float[np.ndarray, " columns"]:
    """The argument called `name` as one positive number a column, with NaN for the columns left out.

    `value` is one number for all, a sequence in the columns' order, or a dict or Series by column name.

    >>> per_column({"Clay": 0.5}, Columns(("sand", "clay"), named=True), "detection_limit").tolist()
    [nan, 0.5]
    """
    if not is_group(value):
        return np.full(len(columns.names), _positive(value, name))
    items = _by_name(value, columns, name) if hasattr(value, "items") else items_in_order(value)
    if len(items) != len(columns.names):
        raise ValueError(
            f"{name} has {len(items)} values, but X has {len(columns.names)} columns; give one number, one "
            "for each column, or a dict by column name."
        )
    return np.array(
        [
            np.nan if is_blank(item) else _positive(item, f"{name} for {columns.describe(j)}")
            for j, item in enumerate(items)
        ]
    )


def _by_name(mapping: Any, columns: Columns, name: str) -> list[Any]:
    keys = [str(key) for key, _ in mapping.items()]
    if repeats := repeated(keys):
        raise ValueError(f"{name} names {listing(repeats)} more than once; give each column one value.")
    column_of = match_names(keys, columns.names)
    if unknown := [key for key in keys if key not in column_of]:
        raise ValueError(
            f"{name} names {listing(unknown)}, but the columns of X are {listing(columns.names)}; use those "
            "names, or pass a list in their order."
        )
    given = {column_of[str(key)]: item for key, item in mapping.items()}
    return [given.get(column) for column in columns.names]


def _positive(value: Any, name: str) -> float:
    number = value.item() if getattr(value, "ndim", None) == 0 else value
    if isinstance(number, bool) or not isinstance(number, Real) or not 0 < float(number) < np.inf:
        raise ValueError(f"{name} is {listing([number])}, but must be a positive, finite number.")
    return float(number)
