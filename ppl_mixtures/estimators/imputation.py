"""`fit.impute`: a table with its zeros and missing cells filled in."""

from typing import TYPE_CHECKING, Union, cast

import numpy as np
from sklearn.utils import check_random_state

from ppl_mixtures.aliases import LimitsLike, Seed, TableLike
from ppl_mixtures.estimators.fitted import MAX_SAMPLED_CELLS, FittedMixture
from ppl_mixtures.estimators.settings import whole_number
from ppl_mixtures.families import Censored
from ppl_mixtures.families.zeros.imputation import conditional_draws, conditional_means
from ppl_mixtures.tables import Table
from ppl_mixtures.trees.matching import column_labels, column_order

if TYPE_CHECKING:
    import pandas as pd

Completed = Union[np.ndarray, "pd.DataFrame"]


def impute(
    self: FittedMixture,
    X: TableLike,
    draws: int | None = None,
    *,
    detection_limit: LimitsLike = None,
    random_state: Seed = None,
) -> Completed | list[Completed]:
    """X in its own units, with each zero and missing cell at its mean given the rest of its row.

    A zero is taken to be under its detection limit, and is never imputed above it. Measured cells are left as
    they are, so a composition is not closed again. A wholly empty row stays NaN.

    Parameters
    ----------
    X : table of shape (rows, parts)
    draws : int, optional
        For multiple imputation, the number of tables to return, with those cells drawn in place of their
        means. They are drawn at the fitted parameters, so they leave out the uncertainty in those.
    detection_limit : float, list, dict or table like X, optional
        The limits of these rows, if they are not the fit's.
    random_state : int, RandomState or None
        For the draws. By default the estimator's.

    Returns
    -------
    ndarray, or DataFrame with the labels of X if it has any
        With `draws`, a list of them.

    Raises
    ------
    ValueError
        If the tables would take over 4 GB.

    Examples
    --------
    >>> from ppl_mixtures import NestedDirichletMixture
    >>> X = 100 * np.random.default_rng(0).dirichlet([10, 30, 60], 500)
    >>> fit = NestedDirichletMixture(1, tree="flat", detection_limit=8).fit(X * (X > 8))
    >>> fit.impute([[0, 30, 63], [10, np.nan, 60]]).round().tolist()
    [[7.0, 30.0, 63.0], [10.0, 31.0, 60.0]]
    """
    result = self.result_
    table, family = self.read_table(X, result.columns, detection_limit), cast(Censored, result.family)
    if draws is not None and whole_number("draws", draws) * table.values.size > MAX_SAMPLED_CELLS:
        raise ValueError(
            f"draws={draws:,} tables would take over {8 * MAX_SAMPLED_CELLS // 2**30} GB; ask for fewer."
        )
    given = family, result.parameters, table.values, result.responsibilities(table.values, self.n_jobs).T
    if draws is None:
        return _like(X, table, conditional_means(*given))
    random = check_random_state(self.random_state if random_state is None else random_state)
    tables = conditional_draws(*given, int(draws), np.random.default_rng(random.randint(2**31)))
    return [_like(X, table, each) for each in tables]


def _like(X: TableLike, table: Table, values: np.ndarray) -> Completed:
    """The values on the rows of X, with its labels, and with its columns in its own order."""
    values = table.realign(values, np.nan)
    if (labels := column_labels(X)) is None:
        return values
    import pandas as pd

    names = table.columns.names
    if len(labels) != len(names):  # Its blank columns were left out.
        return pd.DataFrame(values, table.index, list(names))
    order = column_order(labels, names, "X") if table.columns.named else None
    return pd.DataFrame(
        values if order is None else values[:, np.argsort(order)], table.index, getattr(X, "columns", labels)
    )
