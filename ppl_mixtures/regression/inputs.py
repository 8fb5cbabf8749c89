"""Reads a regression's two tables, and puts their rows side by side."""

from collections.abc import Mapping

import narwhals as nw
import numpy as np
import pandas as pd

from ppl_mixtures.aliases import TableLike
from ppl_mixtures.tables import Table
from ppl_mixtures.trees.matching import align_rows
from ppl_mixtures.trees.names import listing, numbered, repeated

Covariates = TableLike | Mapping[str, object]
"""A DataFrame of any library, a named Series, a dict of columns, or an array whose columns are x1, x2, ..."""


def read_covariates(covariates: Covariates) -> pd.DataFrame:
    """The covariates as a pandas DataFrame whose column names are text."""
    if not isinstance(covariates, pd.DataFrame | pd.Series):
        native = nw.from_native(covariates, eager_only=True, pass_through=True)  # type: ignore[call-overload]
        if isinstance(native, nw.DataFrame):
            covariates = {name: native[name].to_list() for name in native.columns}
    try:
        frame = pd.DataFrame(covariates)
    except (ValueError, TypeError) as error:
        raise ValueError(
            f"The covariates are no table ({error}); pass a DataFrame or a dict of lists."
        ) from error
    unnamed = isinstance(frame.columns, pd.RangeIndex)
    frame = frame.set_axis(numbered(frame.shape[1]) if unnamed else list(map(str, frame.columns)), axis=1)
    if repeats := repeated(frame.columns):
        raise ValueError(f"The covariates have more than one column {listing(repeats)}; rename or drop them.")
    if not len(frame):
        raise ValueError("The covariates have no rows; check how they were read or filtered.")
    return frame


def beside(covariates: Covariates, table: Table) -> pd.DataFrame:
    """The covariates of the rows of `table.values`, by their labels if both tables have some."""
    frame = read_covariates(covariates)
    columns = covariates.values() if isinstance(covariates, Mapping) else [covariates]
    if any(isinstance(each, pd.DataFrame | pd.Series) for each in columns):
        frame = align_rows(frame, table.index, "covariates", "Y")
    if len(frame) != table.n_input_rows:
        raise ValueError(
            f"The covariates have {len(frame):,} rows and Y has {table.n_input_rows:,}; give both the same "
            "rows, or the same index."
        )
    return frame if table.kept is None else frame.iloc[np.flatnonzero(table.kept)]
