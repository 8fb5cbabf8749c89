"""The observed rows that a plot sets beside a fit."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, Union

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from ppl_mixtures.aliases import TableLike
from ppl_mixtures.estimators.base import BaseMixture
from ppl_mixtures.parallel.chunks import rows_per_chunk, slices
from ppl_mixtures.tables import per_row

if TYPE_CHECKING:
    from xarray import DataTree

Cells = Float[np.ndarray, "rows parts"]
Weights = Float[np.ndarray, "rows components"]
TableOrDraws: TypeAlias = Union[TableLike, "DataTree"]

MOST_ROWS = 3000
"""Of a longer table, evenly spaced rows are drawn."""
MOST_GROUPS = 20


class Shown(NamedTuple):
    """The rows that are drawn one by one, with each one's component and known group."""

    values: Cells
    components: Int[np.ndarray, " rows"]
    groups: Int[np.ndarray, " rows"] | None
    group_names: list[str]


def shown_rows(fit: BaseMixture, X: TableLike, groups: ArrayLike | None = None) -> Shown:
    """Dense rows in the fitted order of columns. A missing cell is NaN."""
    import pandas as pd

    table = fit.read_table(X, fit.result_.columns)
    every = slice(None, None, -(-table.values.shape[0] // MOST_ROWS))
    values = table.values[every]
    cells = fit.result_.family.observations(values) * 1.0
    filled = (cells > 0).any(1)  # A row without counts has no shares.
    shown = Shown(cells[filled], fit.result_.labels(values)[filled], None, [])
    if groups is None:
        return shown
    groups = per_row(groups, table, "groups")[every][filled]
    if groups.ndim > 1:
        raise ValueError(f"groups has {groups.shape[1]} columns; give one label for each row.")
    codes, names = pd.factorize(groups, sort=True, use_na_sentinel=False)
    if len(names) > MOST_GROUPS:
        raise ValueError(
            f"groups has {len(names):,} different labels, past the limit of {MOST_GROUPS}; merge some."
        )
    return shown._replace(groups=codes, group_names=["unknown" if pd.isna(n) else str(n) for n in names])


def whole_totals(values: Cells, expected: Cells) -> Float[np.ndarray, "rows 1"]:
    """Each row's total, with its missing cells taken to hold their `expected` share of it."""
    measured = expected.sum(1, where=~np.isnan(values)) / expected.sum(1)
    return (np.nansum(values, 1) / measured)[:, None]


class Members(NamedTuple):
    """The rows that a fit describes, and the weight of each in each component."""

    read: Callable[[slice], Cells]
    """Gives some of the rows, so that a sparse table is never dense all at once."""
    weights: Weights

    @classmethod
    def of(cls, fit: BaseMixture, X: TableOrDraws) -> "Members":
        """Reads a table, or the one that `to_arviz` kept. Outliers that the fit sets aside get no weight."""
        from xarray import DataTree

        if isinstance(X, DataTree):
            cells, constants = X["observed_data"]["x"].to_numpy(), X["constant_data"].to_dataset()
            weights = constants["responsibility"] * constants.get("sample_weight", 1)
            return cls(lambda run: cells[run], weights.to_numpy())
        result = fit.result_
        values = fit.read_table(X, result.columns).values
        kept = ~result.outliers(values)[:, None]
        return cls(
            lambda run: result.family.observations(values[run]), result.responsibilities(values) * kept
        )

    def mean(
        self, statistic: Callable[[Cells, Weights], np.ndarray]
    ) -> Float[np.ndarray, "components lines"]:
        """Each component's mean of some statistics of a row, over the rows in which they are not NaN."""
        sums, counts = 0.0, 0.0
        for run in slices(len(self.weights), rows_per_chunk(self.read(slice(1)).size)):
            with np.errstate(invalid="ignore"):
                values = statistic(self.read(run) * 1.0, self.weights[run])
            sums += self.weights[run].T @ np.nan_to_num(values)
            counts += self.weights[run].T @ ~np.isnan(values)
        return sums / np.where(np.asarray(counts) >= 0.5, counts, np.nan)
