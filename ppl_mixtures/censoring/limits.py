"""A fit's detection limits, and how a cell carries a limit of its own.

The engine moves rows about as one array. In it NaN is a missing cell, 0 is a zero under its column's limit,
and a negative number is a zero whose own limit is minus that number.
"""

import zlib
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float

Cells = Float[np.ndarray, "rows columns"]


@dataclass(frozen=True, eq=False)
class Limits:
    """The limits that a fit applies to zeros which bring none of their own.

    Attributes
    ----------
    by_column
        In the units of the fitted table.
    had_zeros
        Whether each column of that table had a zero.
    typical_total
        The median sum of its rows if they are compositions, and otherwise 1.
    shares
        If the limits grow with a row's measured sum, each as a share of it. They then stand for `by_column`.
    table_checksum, table_limits
        If the limits were given as a table: the `checksum` of the fitted rows, and the limit of each zero.
    is_closed
        Whether its rows were compositions with about one sum, so that a far other sum means other units.
    typical
        If the limits differed by cell, those that simulated rows take in place of `by_column`.
    """

    by_column: Float[np.ndarray, " columns"]
    had_zeros: Bool[np.ndarray, " columns"]
    typical_total: float = 1.0
    shares: Float[np.ndarray, " columns"] | None = None
    table_checksum: int | None = None
    table_limits: Float[np.ndarray, " zeros"] | None = None
    is_closed: bool = False
    typical: Float[np.ndarray, " columns"] | None = None

    @property
    def of_typical_row(self) -> Float[np.ndarray, " columns"]:
        """The limits of simulated rows, whose compositions sum to 1."""
        in_units = self.by_column if self.typical is None else self.typical
        return in_units / self.typical_total if self.shares is None else self.shares

    def of_cells(self, values: Cells) -> Cells:
        """Each cell's limit, in the units of its row."""
        usual = (
            self.by_column if self.shares is None else self.shares * measured(values).sum(1, keepdims=True)
        )
        return np.where(values < 0, -values, usual)


def measured(values: Cells) -> Cells:
    """The rows in float64, with 0 in every cell that was not measured."""
    return np.fmax(values, 0, dtype=float)


def with_own_limits(values: Cells, limits: Float[np.ndarray, "*rows columns"]) -> Cells:
    """The rows with each zero carrying its limit, unless that is NaN."""
    return np.where((values == 0) & (limits > 0), -limits, values)


def checksum(values: Cells) -> int:
    """A number by which to know a table again."""
    return zlib.crc32(np.nan_to_num(values, nan=-1).astype(np.float32).tobytes())
