"""Reads tables of counts, dense or sparse."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from ppl_mixtures.parallel.sharding import Sharding
from ppl_mixtures.tables.reading import read_table, table_of
from ppl_mixtures.tables.sources import open_source
from ppl_mixtures.tables.table import Columns, Table

MAX_COUNT = 2.0**53


class CountMatrix(sparse.csr_array):
    """A sparse matrix whose length is its number of rows, as an array's is."""

    def __len__(self) -> int:
        return self.shape[0]


def read_counts(X: object, *, like: Columns | None = None) -> Table:
    """Like `read_table`, but the values are whole numbers in a `CountMatrix`, and a row may be all zero.

    Sparse input is never made dense.

    >>> read_counts([[0, 3], [0, 0]]).values.nnz
    1
    """
    if Sharding.of(X).across_hosts:
        raise ValueError("Counts are fitted in one process; gather X, or pass a sparse matrix.")
    source = open_source(X)
    if not sparse.issparse(source.cells):
        table = read_table(source, like=like, zero_rows=True)
    elif source.cells.dtype.kind == "c":
        raise ValueError("Complex data not supported: X is a complex sparse matrix; pass real counts.")
    else:
        cells = sparse.csr_array(source.cells, dtype=float, copy=True)
        table = table_of(replace(source, cells=cells), like, censored=False)
    counts = CountMatrix(table.values, dtype=float)
    counts.sum_duplicates()
    counts.eliminate_zeros()
    fine = (counts.data > 0) & (counts.data <= MAX_COUNT) & (counts.data == np.round(counts.data))
    if fine.all():
        return replace(table, values=counts)
    cell = int(fine.argmin())
    row, value = int(np.searchsorted(counts.indptr, cell, "right")) - 1, counts.data[cell]
    column = int(counts.indices[cell])
    found = f"X has {value:.10g} at {table.describe_row(row)}, {table.columns.describe(column)}"
    if value < 0:
        raise ValueError(f"Negative values in data: {found}; counts cannot be negative. Drop the row.")
    if not value <= MAX_COUNT:
        raise ValueError(f"{found}; a count cannot be NaN, inf or above 2^53. Correct it or drop the row.")
    raise ValueError(
        f"{found}, which is not a whole number. Pass the raw counts or, for proportions and normalised "
        "abundances, use NestedDirichletMixture."
    )
