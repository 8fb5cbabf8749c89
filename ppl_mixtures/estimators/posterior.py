"""What a fit offers beyond its point estimate: a cross-check, posterior draws, and a start for NumPyro."""

import math
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpyro.infer import init_to_value
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from ppl_mixtures.estimators.fitted import FittedMixture
from ppl_mixtures.estimators.progress import Progress
from ppl_mixtures.estimators.settings import one_of, whole_number
from ppl_mixtures.fitting.rows import Rows
from ppl_mixtures.tables import read_weights

if TYPE_CHECKING:
    from xarray import DataTree

FEWEST_DRAWS = 100


def cross_check(
    self: FittedMixture, X: Any, *, sample_weight: Any = None, nuts: bool = False, random_state: Any = None
) -> "CrossCheck":
    """Runs the closed-form updates and SVI on the fitted rows, and compares their answers with the fit.

    Args:
        X: The table that was fitted.
        sample_weight: The weights that it was fitted with.
        nuts: Whether to run NUTS as well.
        random_state: By default the estimator's.

    Returns:
        A printable report, with `.agrees`, `.differences`, `.summary` and `.table`.
    """
    rows, _ = _posterior_rows(self, X, sample_weight)
    with Progress(self.progress, "Cross-checking") as progress:
        return run_cross_check(
            rows, self.result_.parameters, nuts, _generator(self, random_state), progress.update
        )


def to_arviz(
    self: FittedMixture,
    X: Any,
    draws: int = 1000,
    method: str = "calibrated",
    *,
    sample_weight: Any = None,
    log_likelihood: bool = True,
    predictive_draws: int = 50,
    random_state: Any = None,
) -> "DataTree":
    """Posterior draws for ArviZ, given the tree, the number of components, the units and `lost_`.

    Args:
        X: The table that was fitted. Rows that are empty or have no weight are left out of the result.
        draws: How many in all. Markov chains round it up to a multiple of four.
        method: "calibrated" and "nuts" have the posterior's spread. "mean_field" (the closed-form
            factors) and "svi" are too narrow, and serve for comparison.
        sample_weight: The weights that it was fitted with.
        log_likelihood: Whether to keep each row's log likelihood, which `loo` needs.
        predictive_draws: For how many of the draws to simulate a table; 0 for none.
        random_state: By default the estimator's.

    Returns:
        An `xarray.DataTree`. The sampler's diagnostics are in `sample_stats.attrs`.
    """
    one_of("method", method, export.METHODS)
    if whole_number("draws", draws) < FEWEST_DRAWS:
        raise ValueError(f"draws={draws} is too few to judge a sampler by; ask for {FEWEST_DRAWS} or more.")
    n_predictive = predictive_draws and min(
        whole_number("predictive_draws", predictive_draws, ", or 0"), draws
    )
    rows, positions = _posterior_rows(self, X, sample_weight)
    _require_fitted_rows(self, rows)
    export.refuse_huge(
        "log likelihood", bool(log_likelihood) * draws * len(positions), "log_likelihood=False"
    )
    export.refuse_huge("predictive draws", n_predictive * math.prod(rows.values.shape), "predictive_draws=0")

    fit, random = self.result_.parameters, _generator(self, random_state)
    with Progress(self.progress, "Sampling") as progress:
        result = export.draw(method, rows, fit, draws, random, progress.update)
    if result.concern is not None:
        warnings.warn(result.concern, ConvergenceWarning, stacklevel=2)
    tree = export.to_datatree(
        rows, positions, fit, result, pointwise=log_likelihood, n_predictive=n_predictive, random=random
    )
    tree["posterior"].attrs["fit_log_likelihood"] = self.log_likelihood_
    return tree


def site_values(self: FittedMixture, scope: str | None = None) -> dict[str, np.ndarray]:
    """The fit by the site names of `ppl_mixtures.models`, under the prefix of a `scope` if given."""
    prefix = "" if scope is None else f"{scope}/"
    return {prefix + name: value.copy() for name, value in self.result_.parameters.items() if name != "lost"}


def init_strategy(self: FittedMixture, scope: str | None = None) -> Callable[..., Any]:
    """A NumPyro init strategy that starts those sites at the fit, and all others as NumPyro would."""
    return init_to_value(values=site_values(self, scope))


def model_arguments(self: FittedMixture) -> dict[str, Any]:
    """The keywords that give the model in `ppl_mixtures.models` this fit's likelihood and priors."""
    return bridge.model_arguments(
        self.result_.family, self.result_.parameters, self.result_.parameters.lost is not None
    )


def _posterior_rows(self: FittedMixture, X: Any, sample_weight: Any) -> tuple[Rows, np.ndarray]:
    """The rows that count, and their positions in X."""
    family = self.result_.family
    if family.prior is None:
        raise ValueError(
            "A fit with prior=None has no posterior; fit with prior='weak', which gives almost the "
            "same estimate."
        )
    table = self.read_table(X, self.result_.columns)
    values, weights = table.values, read_weights(sample_weight, table)
    positions = np.arange(values.shape[0]) if table.kept is None else np.flatnonzero(table.kept)
    if weights is not None:
        values, positions, weights = values[weights > 0], positions[weights > 0], weights[weights > 0]
    return Rows(family, values, weights), positions


def _require_fitted_rows(self: FittedMixture, rows: Rows) -> None:
    record = self.result_
    found = evaluate(rows, record.parameters).sums.log_likelihood
    slack = 1e-4 * record.n_rows + 0.01  # It lets through a table that was saved with fewer digits.
    if not (math.isclose(rows.count, record.n_rows) and abs(found - record.log_likelihood) < slack):
        raise ValueError(
            f"X has {rows.count:,.10g} rows with a log likelihood of {found:,.2f}, but the fit had "
            f"{record.n_rows:,.10g} with {record.log_likelihood:,.2f}; pass the X and sample_weight that "
            "were fitted, or fit again."
        )


def _generator(self: FittedMixture, random_state: Any) -> np.random.Generator:
    random = check_random_state(self.random_state if random_state is None else random_state)
    return np.random.default_rng(random.randint(2**31))


def posterior_draws(
    fit: FittedMixture, X: Any, sample_weight: Any = None, random_state: Any = None
) -> dict[str, np.ndarray]:
    """The posterior by site, chains joined. X is the fitted table, or what `to_arviz` returned."""
    from xarray import DataTree

    if not isinstance(X, DataTree):
        extras: dict[str, Any] = {"log_likelihood": False, "predictive_draws": 0}
        X = to_arviz(fit, X, sample_weight=sample_weight, random_state=random_state, **extras)
    posterior = X["posterior"]
    if posterior.attrs.get("fit_log_likelihood") != fit.log_likelihood_:
        raise ValueError(
            "The draws in X come from another fit; pass this fit's to_arviz(X), or the table that it was "
            "fitted to."
        )
    return {name: np.concatenate(posterior[name].to_numpy()) for name in site_values(fit)}
