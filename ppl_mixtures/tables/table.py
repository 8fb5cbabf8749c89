"""The records that describe a table once it has been read."""

from dataclasses import dataclass, field
from typing import Generic, TypeVar

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike
from scipy import sparse

from ppl_mixtures.parallel.sharding import Sharding
from ppl_mixtures.trees.matching import Index
from ppl_mixtures.trees.names import listing

Values = TypeVar("Values", bound=np.ndarray | sparse.csr_array)


@dataclass(frozen=True)
class Columns:
    """What is known of a table's columns.

    Attributes
    ----------
    names : tuple of str
        Input without names gets x1, x2, ... and, once it is fitted, the leaves of its tree.
    named : bool
        Whether the input had names.
    ranges : array of shape (2, columns + 1), or None
        The lowest and highest share of each column, and total, among the fitted rows. `read_table` checks
        new rows against them.
    """

    names: tuple[str, ...]
    named: bool
    ranges: np.ndarray | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        ranges = None if self.ranges is None else np.array(self.ranges, float)
        if ranges is not None and not (
            ranges.shape == (2, len(self.names) + 1) and all(ranges[0] <= ranges[1])
        ):
            raise ValueError("the ranges do not match the columns")
        vars(self).update(names=tuple(self.names), ranges=ranges)

    def describe(self, column: int) -> str:
        """A column in a message: `column 'clay'`, or `column 2`, counted from 0."""
        return f"column {listing([self.names[column]]) if self.named else column}"


@dataclass(frozen=True, eq=False)
class Table(Generic[Values]):
    """Checked numbers, and what is needed to speak of them in the input's terms.

    Attributes
    ----------
    values : array of shape (rows, columns)
        The rows that are not wholly empty; sparse for counts. No cell is negative or infinite, and NaN marks
        a missing one. It may be the caller's own array, so do not write to it.
    columns : Columns
        The names of the columns of `values`.
    kept : array of bool, or None
        Which of the input's rows are in `values`; None if all are.
    index : pandas.Index or None
        The input's row labels, if it has any.
    sharding : Sharding
        Where the input was. Across hosts, the other fields describe this process's rows.
    limits : array of shape (rows, columns), or None
        The detection limits that cells such as "<0.05" state, and NaN elsewhere; None if no cell states one.
    """

    values: Values
    columns: Columns
    kept: Bool[np.ndarray, " input_rows"] | None = None
    index: Index | None = None
    sharding: Sharding = field(default_factory=Sharding)
    limits: Float[np.ndarray, "rows columns"] | None = None

    @property
    def n_input_rows(self) -> int:
        """The number of the input's rows, the wholly empty ones included."""
        return self.values.shape[0] if self.kept is None else len(self.kept)

    def realign(self, per_row_values: ArrayLike, fill: int | float | None) -> np.ndarray:
        """Results for the rows of `values`, put back on the input's rows, with `fill` for the empty ones."""
        results = np.asarray(per_row_values)
        if self.kept is None:
            return results
        numeric = results.dtype.kind in "biuf" and isinstance(fill, int | float | np.number)
        dtype = np.result_type(results, fill) if numeric else np.dtype(object)
        aligned = np.full((len(self.kept), *results.shape[1:]), fill, dtype)
        aligned[self.kept] = results
        return aligned

    def describe_row(self, row: int) -> str:
        """Row `row` of `values` in a message, by its place in the input: `row 17 (index 'S18')`."""
        return describe_input_row(
            row if self.kept is None else int(np.flatnonzero(self.kept)[row]), self.index
        )


def describe_input_row(position: int, index: Index | None) -> str:
    """`row 17`, counted from 0, and its index label if that differs."""
    label = position if index is None else index[position : position + 1].tolist()[0]
    return f"row {position}" if str(label) == str(position) else f"row {position} (index {listing([label])})"
