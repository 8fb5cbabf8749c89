"""Computes the statistics of a predictive check on the observed table and on simulated ones."""

from collections.abc import Callable, Sequence
from itertools import chain, islice
from numbers import Integral

import numpy as np
from jaxtyping import Float, Int
from numpyro.distributions import Distribution
from scipy import stats

from ppl_mixtures.predictive.envelope import compare
from ppl_mixtures.predictive.report import PredictiveCheck
from ppl_mixtures.predictive.simulation import Cells, at_known_limits, tables_like

FEWEST_SIMULATIONS, MOST_SIMULATIONS = 100, 1000
MOST_ROWS = 2000
"""A longer table is checked on a random sample of its rows."""
MOST_CORRELATED = 50
"""Correlations are checked among this many of the most abundant parts."""
FEWEST_OCCURRENCES = 5
"""A part that occurs in fewer rows, observed and predicted, is judged only through the rows' richness."""
PERCENTILES = range(5, 100, 5)


def check_predictions(
    predict: Callable[[Int[np.ndarray, " chosen"]], tuple[Cells, Distribution]],
    n_rows: int,
    parts: Sequence[str],
    *,
    amounts: bool,
    n_simulations: int,
    random: np.random.Generator,
) -> PredictiveCheck:
    """Sets a table against tables that are simulated row by row from a model.

    Parameters
    ----------
    predict
        Takes the positions of some rows. Returns those rows, with 0 under a detection limit and NaN in a
        missing cell, and a batch of distributions with one for each.
    n_rows, parts
        The table's number of rows, and the names of its columns.
    amounts
        Whether to compare the values themselves, and not their shares of the row.
    """
    import pandas as pd

    if not (isinstance(n_simulations, Integral) and FEWEST_SIMULATIONS <= n_simulations <= MOST_SIMULATIONS):
        raise ValueError(
            f"n_simulations={n_simulations!r} is not allowed; give a whole number from {FEWEST_SIMULATIONS} "
            f"to {MOST_SIMULATIONS:,}."
        )
    if n_rows < FEWEST_OCCURRENCES:
        raise ValueError(f"A check needs at least {FEWEST_OCCURRENCES} rows, and the table has {n_rows}.")
    chosen = np.sort(random.choice(n_rows, min(n_rows, MOST_ROWS), replace=False))
    observed, distribution = at_known_limits(*predict(chosen), amounts)
    measured = ~np.isnan(observed) & (amounts | (observed > 0).any(1, keepdims=True))
    n_measured = np.maximum(measured.sum(0), 1)
    main = np.sort(np.argsort(-np.sqrt(_shares(np.nan_to_num(observed))).sum(0))[:MOST_CORRELATED])

    def summarize(table: Cells) -> tuple[np.ndarray, ...]:
        table = np.nan_to_num(table) if amounts else _shares(np.nan_to_num(table))
        mean, present = table.sum(0) / n_measured, table > 0
        spread = np.sqrt(((table - mean) ** 2 * measured).sum(0) / n_measured)
        return mean, spread, present.sum(0), np.percentile(present.sum(1), PERCENTILES), table[:, main]

    simulated = islice(tables_like(observed, distribution, random), n_simulations)
    summaries = [summarize(table) for table in chain([observed], simulated)]
    mean, spread, occurrences, richness, main_values = map(np.array, zip(*summaries, strict=True))
    common = np.maximum(occurrences[0], occurrences.mean(0)) >= FEWEST_OCCURRENCES
    zeros = (measured.sum(0) - occurrences) / n_measured
    first, second = np.triu_indices(len(main), 1)
    pairs = [f"{parts[i]} & {parts[j]}" for i, j in zip(main[first], main[second], strict=True)]

    tables = {
        "mean": pd.DataFrame(compare(mean, judged=common, scale=_fourth_root), list(parts)),
        "spread": pd.DataFrame(compare(spread, judged=common, scale=_fourth_root), list(parts)),
    }
    if (observed == 0).any() or zeros.mean(0).max() * len(observed) >= 1:
        tables["zeros"] = pd.DataFrame(compare(zeros, judged=common, step=1 / len(observed)), list(parts))
        tables["richness"] = pd.DataFrame(
            compare(richness, step=1), [f"{p}th percentile" for p in PERCENTILES]
        )
    if amounts or len(parts) > 2:  # Two shares always mirror each other.
        tables["correlation"] = pd.DataFrame(
            compare(_leftover_correlations(main_values)[:, first, second]), pairs
        )
    return PredictiveCheck(
        pd.concat(tables, names=["check", "of"]), len(chosen), n_rows, n_simulations, amounts
    )


def _fourth_root(values: np.ndarray) -> np.ndarray:
    """Evens out the long upper tail that a rare part's mean and spread have."""
    return values**0.25


def _shares(table: Cells) -> Cells:
    totals = table.sum(1, keepdims=True)
    return table / np.where(totals > 0, totals, 1)


def _leftover_correlations(
    tables: Float[np.ndarray, "tables rows parts"],
) -> Float[np.ndarray, "tables parts parts"]:
    """The correlations over rows of each cell's rank among the same cell of all the tables.

    The rank says how high a value is for its own row, so clusters, covariates and depths drop out.
    """
    residuals = np.stack([stats.rankdata(part, axis=0) for part in np.moveaxis(tables, 2, 0)], 1)
    residuals -= residuals.mean(2, keepdims=True)
    residuals /= np.maximum(np.linalg.norm(residuals, axis=2, keepdims=True), 1e-12)
    return residuals @ residuals.swapaxes(1, 2)
