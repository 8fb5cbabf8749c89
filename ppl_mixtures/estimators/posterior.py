"""What a fit offers beyond its point estimate: a cross-check, posterior draws, and a start for NumPyro."""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal, Union, get_args

import numpy as np
from numpy.typing import ArrayLike
from numpyro.infer import init_to_value
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from ppl_mixtures.aliases import Seed, TableLike
from ppl_mixtures.estimators.fitted import FittedMixture
from ppl_mixtures.estimators.progress import Progress
from ppl_mixtures.estimators.settings import effective_weights, one_of, read_n_jobs, whole_number
from ppl_mixtures.families import Censored
from ppl_mixtures.fitting.e_step import e_step
from ppl_mixtures.fitting.rows import Rows
from ppl_mixtures.parallel.sharding import without_mesh
from ppl_mixtures.parallel.threads import worker_threads
from ppl_mixtures.posterior import export, mean_field, nuts, sampling, svi
from ppl_mixtures.posterior.cross_check import cross_check as compare_methods
from ppl_mixtures.posterior.gaussian import approximate
from ppl_mixtures.posterior.mixture import Draws, MixturePosterior
from ppl_mixtures.posterior.report import CrossCheck
from ppl_mixtures.result import leaf_shares
from ppl_mixtures.tables import read_weights

if TYPE_CHECKING:
    from xarray import DataTree

Sampler = Literal["calibrated", "mean_field", "svi", "nuts"]

FEWEST_DRAWS = 100


def cross_check(
    self: FittedMixture,
    X: TableLike,
    *,
    sample_weight: ArrayLike | None = None,
    nuts: bool = False,
    random_state: Seed = None,
) -> CrossCheck:
    """Runs the closed-form updates and SVI on the fitted rows, and compares their answers with the fit.

    SVI, or stochastic variational inference, runs on a NumPyro model that shares no likelihood code with the
    fit, but for that of zeros and missing cells. Distances are in standard deviations of the posterior.

    Parameters
    ----------
    X : table of shape (rows, parts)
        The table that was fitted.
    sample_weight : array of shape (rows,), optional
        The weights that it was fitted with.
    nuts : bool
        Whether to run NumPyro's No-U-Turn Sampler as well.
    random_state : int, RandomState or None
        By default the estimator's.

    Returns
    -------
    CrossCheck
        A printable report, with `agrees`, `differences`, `summary` and `table`.

    Raises
    ------
    ValueError
        If the fit has no prior, or a component has too few rows or identical ones.
    """
    with _posterior(self, _without_outliers(self, *_read_rows(self, X, sample_weight))[0]) as posterior:
        return compare_methods(posterior, self.result_.parameters, nuts, _generator(self, random_state))


def to_arviz(
    self: FittedMixture,
    X: TableLike,
    draws: int = 1000,
    method: Sampler = "calibrated",
    *,
    sample_weight: ArrayLike | None = None,
    log_likelihood: bool = True,
    predictive_draws: int = 50,
    random_state: Seed = None,
) -> "DataTree":
    """Posterior draws for ArviZ, given the tree, the number of components, the units and `lost_`.

    On a very wide table, rows may also be held in their components, as `constant_data["allowed"]` shows.

    Parameters
    ----------
    X : table of shape (rows, parts)
        The table that was fitted. Rows that are empty or have no weight are left out of the result.
    draws : int
        How many in all. Markov chains round it up to a multiple of four.
    method : {"calibrated", "nuts", "mean_field", "svi"}
        The first two have the posterior's spread. "calibrated" corrects Laplace's approximation by
        importance sampling [1]_ or, where that is unreliable, runs Hamiltonian Monte Carlo [2]_. "nuts" is
        NumPyro's No-U-Turn Sampler [3]_. The last two are too narrow, and serve for comparison.
    sample_weight : array of shape (rows,), optional
        The weights that the table was fitted with.
    log_likelihood : bool
        Whether to keep each row's log likelihood, which ArviZ's `loo` needs.
    predictive_draws : int
        For how many of the draws to simulate a table; 0 for none.
    random_state : int, RandomState or None
        By default the estimator's.

    Returns
    -------
    xarray.DataTree
        Its `posterior` has the parameters and `mean_share`, each part's mean share of a row in each
        component. The sampler's diagnostics are in `sample_stats.attrs`.

    Raises
    ------
    ValueError
        If X is not the fitted table, the fit has no prior, a component has too few rows or identical ones,
        or an array would take over 4 GB.

    Warns
    -----
    ConvergenceWarning
        If the chains have not mixed, or found a better optimum than the fit's.

    References
    ----------
    .. [1] Vehtari, Simpson, Gelman, Yao and Gabry (2024). Pareto smoothed importance sampling. Journal of
       Machine Learning Research 25(72).
    .. [2] Shahbaba, Lan, Johnson and Neal (2014). Split Hamiltonian Monte Carlo. Statistics and Computing 24.
    .. [3] Hoffman and Gelman (2014). The No-U-Turn Sampler. Journal of Machine Learning Research 15.
    """
    one_of("method", method, get_args(Sampler))
    if (draws := whole_number("draws", draws)) < FEWEST_DRAWS:
        raise ValueError(f"draws={draws} is too few to judge a sampler by; ask for {FEWEST_DRAWS} or more.")
    n_tables = predictive_draws and min(whole_number("predictive_draws", predictive_draws, ", or 0"), draws)
    export.refuse_huge("draws", draws * self.result_.family.n_parameters(self.result_.parameters))
    rows, labels = _read_rows(self, X, sample_weight)
    _require_fitted_rows(self, rows)
    rows, labels = _without_outliers(self, rows, labels)
    n_terms, n_cells = bool(log_likelihood) * draws * len(rows), n_tables * math.prod(rows.values.shape)
    export.refuse_huge("log likelihood", n_terms, ", or pass log_likelihood=False")
    export.refuse_huge("predictive draws", n_cells, ", or pass predictive_draws=0")

    random = _generator(self, random_state)
    with _posterior(self, rows) as posterior:
        result = _draw(posterior, method, draws, random)
        derived = {"mean_share": leaf_shares(self.tree_, result.sites["concentration"])}
        tree = export.to_datatree(
            posterior, result, derived, labels, pointwise=log_likelihood, n_predictive=n_tables, random=random
        )
    if result.diagnostics.concern is not None:
        warnings.warn(result.diagnostics.concern, ConvergenceWarning, stacklevel=2)
    tree["posterior"].attrs["fit_log_likelihood"] = self.log_likelihood_
    return tree


def site_values(self: FittedMixture, scope: str | None = None) -> dict[str, np.ndarray]:
    """The fit by the site names of `ppl_mixtures.models`.

    Parameters
    ----------
    scope : str, optional
        The prefix, if the model runs under `numpyro.handlers.scope`.

    Returns
    -------
    dict of ndarray
        A copy of each site's value, with the components on the first axis.
    """
    prefix = "" if scope is None else f"{scope}/"
    return {prefix + name: value.copy() for name, value in self.result_.parameters.items() if name != "lost"}


def init_strategy(self: FittedMixture, scope: str | None = None) -> Callable[..., Any]:
    """A start for NUTS or an autoguide.

    Parameters
    ----------
    scope : str, optional
        As in `site_values`.

    Returns
    -------
    callable
        A NumPyro init strategy. It starts the fit's sites at the fit, and all others as NumPyro would.
    """
    return init_to_value(values=site_values(self, scope))


def model_arguments(self: FittedMixture) -> dict[str, Any]:
    """The keywords that give the model in `ppl_mixtures.models` this fit's likelihood and priors."""
    family, parameters = self.result_.family, self.result_.parameters
    arguments: dict[str, Any] = {"tree": family.tree, "n_components": self.n_components_}
    if family.units is not None:
        arguments["units"] = family.units
    if "lost" in parameters and isinstance(family, Censored):
        arguments |= {"detection_limit": family.limits, "lost": parameters["lost"]}
    if _has_prior(self):
        arguments["priors"] = {site: prior.distribution() for site, prior in family.priors.items()}
    return arguments


def posterior_draws(
    fit: FittedMixture,
    X: Union[TableLike, "DataTree"],
    sample_weight: ArrayLike | None = None,
    random_state: Seed = None,
) -> dict[str, np.ndarray]:
    """The posterior by site, chains joined. X is the fitted table, or what `to_arviz` returned."""
    from xarray import DataTree

    if not isinstance(X, DataTree):
        X = to_arviz(
            fit,
            X,
            sample_weight=sample_weight,
            random_state=random_state,
            log_likelihood=False,
            predictive_draws=0,
        )
    posterior = X["posterior"]
    if posterior.attrs.get("fit_log_likelihood") != fit.log_likelihood_:
        raise ValueError(
            "The draws in X come from another fit; pass this fit's to_arviz(X), or the table that it was "
            "fitted to."
        )
    return {name: np.concatenate(posterior[name].to_numpy()) for name in site_values(fit)}


def _draw(posterior: MixturePosterior, method: Sampler, n_draws: int, random: np.random.Generator) -> Draws:
    if method == "mean_field":
        return mean_field.sample(posterior, posterior.mode, n_draws, random)
    if method == "calibrated":
        return posterior.draws(*sampling.sample(posterior, n_draws, random)[:2])
    gaussian = approximate(posterior, random)
    if method == "svi":
        return svi.sample(posterior, gaussian, n_draws, random)[1]
    return nuts.sample(posterior, gaussian, n_draws, random)


@contextmanager
def _posterior(fit: FittedMixture, rows: Rows) -> Iterator[MixturePosterior]:
    """The posterior, with the fit's threads and progress line, and outside any mesh of devices."""
    with (
        Progress(fit.progress, "Sampling") as progress,
        worker_threads(read_n_jobs(fit.n_jobs)),
        without_mesh(),
    ):
        yield MixturePosterior(rows, fit.result_.parameters, progress.track)


def _has_prior(fit: FittedMixture) -> bool:
    return all(prior.is_proper for prior in fit.result_.family.priors.values())


def _read_rows(fit: FittedMixture, X: TableLike, sample_weight: ArrayLike | None) -> tuple[Rows, np.ndarray]:
    """The rows that count, with their labels in X or, if those are missing or repeat, their positions."""
    if not _has_prior(fit):
        raise ValueError(
            "A fit with prior=None has no posterior; fit with prior='weak', which gives almost the "
            "same estimate."
        )
    table = fit.read_table(X, fit.result_.columns)
    values, weights = table.values, effective_weights(read_weights(sample_weight, table))
    positions = np.arange(values.shape[0]) if table.kept is None else np.flatnonzero(table.kept)
    counted = np.ones(len(positions), bool) if weights is None else weights > 0
    if fit.result_.family.is_discrete:
        counted &= (values != 0).sum(1) > 0
    if not counted.all():
        values, positions = values[counted], positions[counted]
        weights = None if weights is None else weights[counted]
    rows = Rows(fit.result_.family, values, weights)
    if table.index is None or not table.index.is_unique:
        return rows, positions
    labels = table.index[positions].to_numpy()
    return rows, labels if labels.dtype != object else np.array([str(label) for label in labels])


def _without_outliers(fit: FittedMixture, rows: Rows, labels: np.ndarray) -> tuple[Rows, np.ndarray]:
    """The rows that "auto" set aside did not shape the fit, so they do not shape its posterior."""
    if not fit.n_outliers_:
        return rows, labels
    kept = np.flatnonzero(~fit.result_.outliers(rows.values))
    return rows.subset(kept, rows.weights[kept]), labels[kept]


def _require_fitted_rows(fit: FittedMixture, rows: Rows) -> None:
    summary, found = fit.result_.summary, e_step(rows, fit.result_.parameters).log_likelihood
    # The slack lets through a table that was saved with fewer digits.
    is_same = abs(found - summary.log_likelihood) < 1e-4 * summary.n_rows + 0.01
    if summary.from_format_1 and "lost" in fit.result_.parameters:
        is_same = math.isclose(rows.count, summary.n_rows) and (rows.values <= 0).sum() == summary.n_zeros
    if not is_same:
        raise ValueError(
            f"X has {rows.count:,.10g} rows with a log likelihood of {found:,.2f}, but the fit had "
            f"{summary.n_rows:,.10g} with {summary.log_likelihood:,.2f}; pass the X and sample_weight that "
            "were fitted, or fit again."
        )


def _generator(fit: FittedMixture, random_state: Seed) -> np.random.Generator:
    random = check_random_state(fit.random_state if random_state is None else random_state)
    return np.random.default_rng(random.randint(2**31))
