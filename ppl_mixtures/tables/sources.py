"""Takes the cells, column labels and row labels out of each kind of container."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from scipy import sparse

from ppl_mixtures.parallel.sharding import local_rows
from ppl_mixtures.trees.matching import Index, row_labels
from ppl_mixtures.trees.names import is_blank, is_group, listing


@dataclass(frozen=True, eq=False)
class Source:
    """A table before anything in it has been checked."""

    cells: Any
    """A dense or sparse matrix. Its dtype is `object` unless every column is of a numeric type."""
    labels: tuple[str, ...] | None = None
    index: Index | None = None


def open_source(X: Any) -> Source:
    """The contents of X, without a copy where that is possible. No container's package is imported."""
    if isinstance(X, Source):
        return X
    if isinstance(X, np.ndarray) or sparse.issparse(X):
        return _from_array(X)
    if isinstance(X, jax.Array):
        return _from_array(local_rows(X))
    if hasattr(X, "indexes") and getattr(X, "ndim", None) == 2:  # xarray
        return _from_pandas(X.to_pandas()) if X.dims[1] in X.indexes else _from_array(X.to_numpy())
    if hasattr(X, "iloc") and X.ndim == 2:
        return _from_pandas(X)
    if hasattr(X, "var_names") and getattr(X, "X", None) is not None:  # AnnData, perhaps still on disk
        return replace(_from_array(X.X[:]), labels=tuple(map(str, X.var_names)), index=row_labels(X))
    if hasattr(X, "matrix_data"):  # A biom.Table has one column for each sample.
        return Source(X.matrix_data.T, tuple(map(str, X.ids("observation"))), row_labels(X))
    if hasattr(type(X), "columns"):
        return _from_other_frame(X)
    if isinstance(X, str | os.PathLike):
        raise ValueError(f"X is {listing([X])}, not a table; read a file first, as with pandas.read_csv.")
    if isinstance(X, Mapping):
        raise ValueError("X is a dict, not a table; pass pandas.DataFrame(X), or a Bunch's `.data`.")
    if isinstance(X, list | tuple):
        _check_rows(X)
    elif not hasattr(X, "__array__"):
        raise ValueError(
            f"X is a {type(X).__name__} that holds no 2-D table; pass an array, a list of rows, a DataFrame, "
            "an AnnData with its X, or a biom.Table."
        )
    return _from_array(np.asarray(X))


def _from_array(array: Any) -> Source:
    if isinstance(array, np.ma.MaskedArray) and not array.dtype.names:
        array = np.where(array.mask, np.nan if array.dtype.kind in "fiu" else np.array(None), array.data)
    if array.dtype.names and array.ndim == 1:
        return Source(np.array(array.tolist(), object).reshape(-1, len(array.dtype)), array.dtype.names)
    if array.ndim != 2:
        remedy = "a single row is [row] or frame.iloc[[i]]" if array.ndim == 1 else "X.reshape(len(X), -1)"
        raise ValueError(
            f"X must be a 2-D table of rows and columns, but has shape {array.shape}. Reshape your data: "
            f"{remedy}."
        )
    return Source(np.asarray(array) if isinstance(array, np.matrix) else array)


def _from_pandas(frame: Any) -> Source:
    labels = tuple("" if is_blank(label) else str(label) for label in frame.columns.tolist())
    dtypes = set(frame.dtypes.tolist())
    if dtypes and all(isinstance(dtype, np.dtype) and dtype.kind in "fiu" for dtype in dtypes):
        cells = frame.to_numpy()
    elif dtypes and all(getattr(dtype, "fill_value", None) == 0 for dtype in dtypes):
        cells = frame.sparse.to_coo()
    elif all(dtype.kind in "fiu" for dtype in dtypes):
        cells = frame.to_numpy(float, na_value=np.nan)
    elif categories := [label for label, dtype in frame.dtypes.items() if dtype.name == "category"]:
        raise ValueError(
            f"X has categories in column {listing(categories[:1])}. If they are labels, drop the column; if "
            "they are amounts, convert it with astype(float)."
        )
    else:
        cells = frame.astype(object).to_numpy()
    return Source(cells, labels, frame.index)


def _from_other_frame(native: object) -> Source:
    import narwhals

    frame = narwhals.from_native(native, pass_through=True)
    if not isinstance(frame, narwhals.DataFrame):
        raise ValueError(
            f"X is a {type(native).__name__}, not a table in memory; collect it into a DataFrame."
        )
    if all(dtype.is_numeric() for dtype in frame.schema.values()):
        return Source(frame.to_numpy(), tuple(frame.columns))
    return Source(np.array(frame.rows(), object).reshape(frame.shape), tuple(frame.columns))


def _check_rows(rows: list | tuple) -> None:
    """Refuses rows of unequal length, and rows with names of their own, which an array would lose."""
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
