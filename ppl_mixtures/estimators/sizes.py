"""Doubt about the number of components: the sizes that came close, and how well each predicts new rows."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import KFold

from ppl_mixtures.aliases import TableLike
from ppl_mixtures.estimators.fitted import FittedMixture
from ppl_mixtures.estimators.settings import whole_number

if TYPE_CHECKING:
    import pandas as pd


def compare_sizes(
    self: FittedMixture, X: TableLike, sizes: Iterable[int] | None = None, *, n_folds: int = 5
) -> "pd.DataFrame":
    """`selection_`, with each size's held-out density beside it. It makes one fit for each size and fold.

    The best density often has more components than there are clusters, since they also model shape.

    Parameters
    ----------
    X : table of shape (rows, parts)
        The table that was fitted.
    sizes : iterable of int, optional
        The numbers of components. By default those in `selection_`.
    n_folds : int, default 5
        Each row is scored by a fit to the other folds, which has this estimator's settings.

    Returns
    -------
    DataFrame
        By size: `length` from `selection_`, or NaN if the search did not try it; `held_out`, the mean log
        density of a row; and `standard_error`, that of the difference from the best `held_out`.

    Raises
    ------
    ValueError
        If `sizes` is empty, or `n_folds` is under 2 or over the number of rows.
    """

    sizes = self.selection_.index if sizes is None else sizes
    if not (sizes := sorted({whole_number("sizes", size) for size in sizes})):
        raise ValueError("There are no sizes to compare; give some, such as sizes=[2, 3, 4].")
    is_filled = ~np.isnan(self.score_samples(X))
    filled = np.flatnonzero(is_filled)
    scores = np.empty((len(sizes), len(filled)))
    for _, fold in KFold(whole_number("n_folds", n_folds), shuffle=True, random_state=0).split(filled):
        weights = is_filled.astype(float)
        weights[filled[fold]] = 0
        for row, size in enumerate(sizes):
            fit = clone(self).set_params(n_components=size).fit(X, sample_weight=weights)
            scores[row, fold] = np.asarray(fit.score_samples(X))[filled[fold]]
    gaps = scores - scores[scores.mean(1).argmax()]
    columns = {"held_out": scores.mean(1), "standard_error": gaps.std(1, ddof=1) / np.sqrt(len(filled))}
    return self.selection_.reindex(sizes).to_frame().assign(**columns)
