"""Reads tables of counts, dense or sparse."""

import sys
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from ppl_mixtures.parallel.sharding import Sharding
from ppl_mixtures.tables.matching import fitted_order
from ppl_mixtures.tables.reading import read_table
from ppl_mixtures.tables.table import Columns, Table
from ppl_mixtures.trees.names import numbered

MAX_COUNT = 2.0**53


class CountMatrix(sparse.csr_array):
    """A sparse matrix whose length is its number of rows, as an array's is."""

    def __len__(self) -> int:
        return self.shape[0]


def read_counts(X: Any, *, like: Columns | None = None) -> Table:
    """Like `read_table`, but the values are whole numbers in a `CountMatrix`, and a row may be all zero.

    >>> read_counts([[0, 3], [0, 0]]).values.nnz
    1
    """
    if Sharding.of(X).across_hosts:
        raise ValueError("Counts are fitted in one process; gather X, or pass a sparse matrix.")
    table = _sparse_table(X, like) or read_table(X, like=like, zero_rows=True)
    counts = CountMatrix(table.values, dtype=float, copy=sparse.issparse(table.values))
    counts.sum_duplicates()
    counts.eliminate_zeros()
    fine = (counts.data > 0) & (counts.data <= MAX_COUNT) & (counts.data == np.round(counts.data))
    if not fine.all():
        cell = int(fine.argmin())
        row, value = int(np.searchsorted(counts.indptr, cell, "right")) - 1, counts.data[cell]
        place = (
            f"X has {value:.10g} at {table.describe_row(row)}, {table.columns.describe(counts.indices[cell])}"
        )
        if value < 0:
            raise ValueError(f"Negative values in data: {place}; counts cannot be negative. Drop the row.")
        if not value <= MAX_COUNT:
            raise ValueError(
                f"{place}; a count cannot be NaN, inf or above 2^53. Correct it or drop the row."
            )
        raise ValueError(
            f"{place}, which is not a whole number. Pass the raw counts or, for proportions and normalised "
            "abundances, use NestedDirichletMixture."
        )
    return replace(table, values=counts)


def _sparse_table(X: Any, like: Columns | None) -> Table | None:
    pandas, index = sys.modules.get("pandas"), None
    if pandas and isinstance(X, pandas.DataFrame) and X.shape[1] and hasattr(X, "sparse"):
        if any(dtype.fill_value != 0 for dtype in X.dtypes):
            return None
        X, index, columns = X.sparse.to_coo(), X.index, Columns(tuple(map(str, X.columns)), named=True)
    elif sparse.issparse(X):
        columns = Columns(numbered(X.shape[-1]), named=False)
    else:
        return None
    if X.ndim != 2 or X.shape[0] < 1 or X.shape[1] < 2 or X.dtype.kind == "c":
        raise ValueError(
            f"X is {X.dtype} of shape {X.shape}; pass real counts with a row and 2 columns or more."
        )
    values, order = sparse.csr_array(X), None if like is None else fitted_order(columns, like)
    return Table(values if order is None else values[:, order], like or columns, None, index)
