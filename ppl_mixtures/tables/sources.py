"""Takes the cells, column labels and row labels out of each kind of container."""

import os
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.sparse

from ppl_mixtures.parallel.sharding import local_rows
from ppl_mixtures.trees.names import is_blank, is_group, listing


class Source(NamedTuple):
    """A table before anything in it has been checked."""

    cells: np.ndarray | list[np.ndarray]
    """One array a column: the transposed table, or a list if the columns differ in type."""
    n_rows: int
    labels: tuple[str, ...] | None = None
    index: Any = None
    labels_were_text: bool = True
    """If not, they cannot have come from a line of a file."""


def open_source(X: Any) -> Source:
    """The contents of an array, a list of rows or a data frame, without a copy where that is possible."""
    if isinstance(X, np.ndarray):
        return _from_array(X)
    if isinstance(X, jax.Array):
        return _from_array(local_rows(X))
    if (pandas := sys.modules.get("pandas")) and isinstance(X, pandas.DataFrame):
        return _from_pandas(X)
    if hasattr(type(X), "columns"):
        return _from_other_frame(X)
    if scipy.sparse.issparse(X):
        raise ValueError("X is a sparse matrix, and sparse input is not supported; pass X.toarray().")
    if isinstance(X, str | os.PathLike):
        raise ValueError(f"X is {listing([X])}, not a table; read a file first, as with pandas.read_csv.")
    if isinstance(X, Mapping):
        raise ValueError("X is a dict, not a table; pass pandas.DataFrame(X), or a Bunch's `.data`.")
    if isinstance(X, list | tuple):
        _check_rows(X)
    return _from_array(np.asarray(X))


def _from_array(array: np.ndarray) -> Source:
    if array.dtype.names and array.ndim == 1:
        return Source([_unmasked(array[name]) for name in array.dtype.names], len(array), array.dtype.names)
    if array.ndim != 2:
        remedy = {
            0: "Pass an array, a list of rows or a DataFrame.",
            1: "Reshape your data: a single row is [row], X.reshape(1, -1) or frame.iloc[[i]].",
        }.get(array.ndim, "Reshape your data, for example with X.reshape(len(X), -1).")
        raise ValueError(f"X must be a 2-D table of rows and columns, but has shape {array.shape}. {remedy}")
    return Source(_unmasked(array).T, len(array))


def _unmasked(array: np.ndarray) -> np.ndarray:
    if isinstance(array, np.ma.MaskedArray):
        return np.where(array.mask, np.nan if array.dtype.kind in "fiu" else np.array(None), array.data)
    return array if isinstance(array, np.memmap) else np.asarray(array)


def _from_pandas(frame: Any) -> Source:
    labels = tuple("" if is_blank(label) else str(label) for label in frame.columns.tolist())
    header = (len(frame), labels, frame.index, frame.columns.dtype.kind not in "fiu")
    if all(isinstance(dtype, np.dtype) and dtype.kind in "fiu" for dtype in set(frame.dtypes.tolist())):
        return Source(frame.to_numpy().T, *header)
    cells = []
    for label, column in frame.items():
        if column.dtype.name == "category":
            raise ValueError(
                f"X has categories in column {label!r}. If they are labels, drop the column; if they are "
                "amounts, convert it with astype(float)."
            )
        cells.append(
            column.to_numpy(float, na_value=np.nan) if column.dtype.kind in "fiu" else column.to_numpy(object)
        )
    return Source(cells, *header)


def _from_other_frame(native: Any) -> Source:
    import narwhals

    frame = narwhals.from_native(native, pass_through=True)
    if not isinstance(frame, narwhals.DataFrame):
        raise ValueError(
            f"X is a {type(native).__name__}, not a table in memory; collect it into a DataFrame."
        )
    cells = [
        column.to_numpy() if column.dtype.is_numeric() else np.fromiter(column.to_list(), object)
        for column in frame.iter_columns()
    ]
    return Source(cells, len(frame), tuple(frame.columns))


def _check_rows(rows: Any) -> None:
    """Rows of unequal length, and rows with names of their own, which an array would lose."""
    width = None
    for i, row in enumerate(rows):
        if hasattr(row, "keys"):
            raise ValueError(f"Row {i} of X is a {type(row).__name__} with names; pass pandas.DataFrame(X).")
        length = len(row) if isinstance(row, list) or is_group(row) else 1
        width = length if width is None else width
        if length != width:
            raise ValueError(
                f"Row {i} of X has {length} values and row 0 has {width}; give every row as many."
            )
