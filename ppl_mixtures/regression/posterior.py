"""What a regression offers beyond its point estimate: posterior draws, and a cross-check."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import jax
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from ppl_mixtures.aliases import Seed, TableLike
from ppl_mixtures.estimators.posterior import FEWEST_DRAWS
from ppl_mixtures.estimators.progress import Progress
from ppl_mixtures.estimators.settings import whole_number
from ppl_mixtures.parallel.threads import worker_threads
from ppl_mixtures.posterior import hamiltonian, sampling
from ppl_mixtures.posterior.cross_check import DRAWS
from ppl_mixtures.posterior.export import refuse_huge
from ppl_mixtures.posterior.gaussian import Gaussian
from ppl_mixtures.posterior.report import LEGEND, TOLERANCE, CrossCheck, Finding
from ppl_mixtures.posterior.target import Diagnostics, Positions
from ppl_mixtures.regression import svi
from ppl_mixtures.regression.design import Design
from ppl_mixtures.regression.fit import RegressionResult, make_objective
from ppl_mixtures.regression.inputs import Covariates
from ppl_mixtures.regression.likelihood import Predictors
from ppl_mixtures.regression.objective import join
from ppl_mixtures.regression.response import Response
from ppl_mixtures.regression.target import RegressionPosterior

if TYPE_CHECKING:
    from xarray import DataTree

    from ppl_mixtures.regression.base import BaseRegression

MOST_DENSE = 400
"""Up to this many coordinates, Laplace's approximation is refined as a dense matrix."""


def to_arviz(
    self: "BaseRegression",
    covariates: Covariates,
    Y: TableLike,
    draws: int = 1000,
    *,
    log_likelihood: bool = True,
    predictive_draws: int = 50,
    random_state: Seed = None,
) -> "DataTree":
    """Calibrated posterior draws for ArviZ, with named terms, branches and levels.

    Laplace's approximation is corrected by importance sampling, or by Hamiltonian Monte Carlo where that
    would not be reliable. The draws take the fitted distribution as true, which `effects` does not.

    Parameters
    ----------
    covariates, Y : tables
        Those that were fitted.
    draws : int
        How many in all. Markov chains round it up to a multiple of four.
    log_likelihood : bool
        Whether to keep each row's log likelihood, which `loo` needs.
    predictive_draws : int
        For how many of the draws to simulate a table; 0 for none.
    random_state : int, RandomState or None
        By default the estimator's.

    Returns
    -------
    xarray.DataTree
        The posterior has the sites of the regressions in `ppl_mixtures.models`. The sampler's diagnostics
        are in `sample_stats.attrs`.

    Raises
    ------
    ValueError
        If the fit has no prior, or the tables are not the fitted ones.

    Warns
    -----
    ConvergenceWarning
        If Markov chains were needed and did not mix.
    """
    from xarray import Dataset, DataTree

    if (draws := whole_number("draws", draws)) < FEWEST_DRAWS:
        raise ValueError(f"draws={draws} is too few to judge a sampler by; ask for {FEWEST_DRAWS} or more.")
    n_tables = predictive_draws and min(whole_number("predictive_draws", predictive_draws, ", or 0"), draws)
    result, random = self.result_, _generator(self, random_state)
    with _posterior(self, covariates, Y) as (posterior, response, rows):
        refuse_huge("draws", draws * len(posterior.origin))
        refuse_huge(
            "log likelihood", bool(log_likelihood) * draws * len(rows), ", or pass log_likelihood=False"
        )
        refuse_huge("predictive draws", n_tables * response.values.size, ", or pass predictive_draws=0")
        positions, diagnostics = _sample(posterior, draws, random)
        axes, labels = _axes(result)
        labels |= {"row": rows, "part": list(result.schema.tree.leaves)}

        def by_chain(arrays: dict[str, np.ndarray], axes: dict[str, list[str]]) -> Dataset:
            split = {
                name: each.reshape(diagnostics.n_chains, -1, *each.shape[1:]) for name, each in arrays.items()
            }
            found = Dataset(
                {name: (["chain", "draw", *axes.get(name, [])], each) for name, each in split.items()}
            )
            return found.assign_coords(
                {axis: labels.get(str(axis), np.arange(n)) for axis, n in found.sizes.items()}
            )

        observed = Dataset({"y": (["row", "part"], response.recorded(response.values))})
        groups = {
            "posterior": by_chain(_sites(result, posterior, positions), axes),
            "sample_stats": by_chain(diagnostics.by_draw, {}).assign_attrs(diagnostics.overall),
            "observed_data": observed.assign_coords(row=rows, part=labels["part"]),
        }
        groups["posterior"].attrs = {
            "inference_library": "ppl_mixtures",
            "fit_log_likelihood": self.log_likelihood_,
        }
        if log_likelihood:
            predictors = (posterior.objective.predictors(posterior.parameters(each)[0]) for each in positions)
            groups["log_likelihood"] = by_chain(
                {"y": np.array([response.log_densities(at) for at in predictors])}, {"y": ["row"]}
            )
        if n_tables:
            chains = positions.reshape(diagnostics.n_chains, -1, positions.shape[1])
            first = np.concatenate(chains[:, : -(-n_tables // len(chains))])
            tables = _simulate(result, posterior, response, first, random)
            groups["posterior_predictive"] = by_chain({"y": tables}, {"y": ["row", "part"]})
    if diagnostics.concern is not None:
        warnings.warn(diagnostics.concern, ConvergenceWarning, stacklevel=2)
    return DataTree.from_dict(groups)


def cross_check(
    self: "BaseRegression", covariates: Covariates, Y: TableLike, *, random_state: Seed = None
) -> CrossCheck:
    """Runs SVI on the fitted rows, from a start far from the fit, and compares its answer with the fit.

    SVI, or stochastic variational inference, runs on the NumPyro model of `ppl_mixtures.models`. It seeks the
    posterior's mean and the fit is its mode, so the gap between those two is allowed.

    Parameters
    ----------
    covariates, Y : tables
        Those that were fitted.
    random_state : int, RandomState or None
        By default the estimator's.

    Returns
    -------
    CrossCheck
        A printable report, with `agrees`, `differences`, `summary` and `table`.
    """
    result, random = self.result_, _generator(self, random_state)
    with _posterior(self, covariates, Y) as (posterior, response, _):
        positions, diagnostics = _sample(posterior, DRAWS, random)
        guessed = svi.sample(posterior, response, DRAWS, random)
        fit, calibrated, other = (
            _quantities(result, _sites(result, posterior, each))
            for each in (posterior.origin[None], positions, guessed)
        )
    spread, values = calibrated.std().to_numpy(), fit.iloc[0].to_numpy()
    skew, distances = ((each.mean().to_numpy() - values) / spread for each in (calibrated, other))
    excess, differences = np.nan_to_num(abs(distances) - TOLERANCE - abs(skew), nan=np.inf), []
    if (excess > 0).any():
        worst = excess.argmax()
        differences.append(
            f"{(excess > 0).sum()} of {excess.size} quantities differ from the fit's. The clearest is "
            f"{fit.columns[worst]}, {abs(distances[worst]):.1f} standard deviations apart."
        )
    widths, concerns = other.std().to_numpy() / spread, [diagnostics.concern] if diagnostics.concern else []
    findings = {
        "fit": Finding(values, 0 * values, 1 + 0 * values, {"width": 1.0}, concerns),
        "SVI": Finding(other.mean().to_numpy(), distances, widths, {"width": np.median(widths)}, differences),
    }
    legend = f"{LEGEND} width: the median standard deviation over the calibrated one."
    return CrossCheck(fit.columns.rename("quantity"), spread, findings, legend)


def share_draws(result: RegressionResult, design: Design, draws: "DataTree") -> Iterator[np.ndarray]:
    """The leaves' mean shares in each of `to_arviz`'s draws, with random intercepts of zero."""
    if draws["posterior"].attrs.get("fit_log_likelihood") != result.summary.log_likelihood:
        raise ValueError("The draws come from another fit; pass this model's to_arviz(covariates, Y).")
    matrix = design.fixed @ np.linalg.inv(result.mean.basis)
    for coef in np.concatenate(draws["posterior"]["coef"].to_numpy()):
        yield result.mean_shares(Predictors(matrix @ coef, np.zeros((1, result.blocks.size))))


@contextmanager
def _posterior(
    model: "BaseRegression", covariates: Covariates, Y: TableLike
) -> Iterator[tuple[RegressionPosterior, Response, np.ndarray]]:
    """The posterior on the fitted rows, those rows, and their labels."""
    result, summary = model.result_, model.result_.summary
    if result.prior is None:
        raise ValueError(
            "A fit with prior=None has no posterior; fit with prior='weak', which gives almost the same "
            "estimate."
        )
    frame, response, table = model.read(covariates, Y)
    objective, mode = (
        make_objective(response, result.designs(frame), result.prior),
        join(*result.coefficients),
    )
    found = response.log_densities(objective.predictors(mode)).sum()
    # The slack lets through a table that was saved with fewer digits.
    if len(frame) != summary.n_rows or not abs(found - summary.log_likelihood) < 1e-4 * summary.n_rows + 0.01:
        raise ValueError(
            f"These tables have {len(frame):,} rows with a log likelihood of {found:,.2f}, but the fit had "
            f"{summary.n_rows:,} with {summary.log_likelihood:,.2f}; pass those that were fitted."
        )
    labels = np.arange(table.n_input_rows) if table.index is None else table.index.to_flat_index().to_numpy()
    with Progress(None, "Sampling") as progress, worker_threads(1):
        posterior = RegressionPosterior(objective, mode, result.scales)
        posterior.track = progress.track
        yield posterior, response, labels if table.kept is None else labels[table.kept]


def _sample(
    posterior: RegressionPosterior, n_draws: int, random: np.random.Generator
) -> tuple[Positions, Diagnostics]:
    if (size := len(posterior.origin)) <= MOST_DENSE:
        return sampling.sample(posterior, n_draws, random)[:2]
    return hamiltonian.sample(posterior, Gaussian(posterior.origin, sparse.eye_array(size)), n_draws, random)


def _sites(
    result: RegressionResult, posterior: RegressionPosterior, positions: Positions
) -> dict[str, np.ndarray]:
    draws = [
        result.sites(posterior.objective.split(point), scales)
        for point, scales in map(posterior.parameters, positions)
    ]
    return {name: np.array([draw[name] for draw in draws]) for name in draws[0]}


def _axes(result: RegressionResult) -> tuple[dict[str, list[str]], dict[str, object]]:
    """Each site's axes, and each axis's labels."""
    axes = {"coef": ["term", "branch"], "precision_coef": ["precision_term", "node"]}
    labels: dict[str, object] = {"term": result.mean.terms, "precision_term": result.precision.terms}
    labels |= {"branch": result.schema.branches, "node": result.schema.nodes}
    if result.schema.drops_out.any():
        axes["lost"], labels["part_with_zeros"] = (
            ["part_with_zeros"],
            np.array(result.schema.tree.leaves)[result.schema.drops_out].tolist(),
        )
    for name, levels in result.mean.groupings.items():
        axes |= {f"{name}_intercept": [f"{name}_level", "branch"], f"{name}_scale": ["node"]}
        labels[f"{name}_level"] = levels
    return axes, labels


def _quantities(result: RegressionResult, sites: dict[str, np.ndarray]) -> pd.DataFrame:
    """A column for each coefficient and each log scale. The random intercepts are left out."""
    axes, labels = _axes(result)
    columns = {"skew": sites["skew"]} if "skew" in sites else {}
    for site in (site for site in axes if not site.endswith("_intercept")):
        name, values = (
            (f"log {site}", np.log(sites[site])) if site.endswith(("_scale", "lost")) else (site, sites[site])
        )
        cells = pd.MultiIndex.from_product([labels[axis] for axis in axes[site]])
        columns |= {
            f"{name}[{', '.join(cell)}]": each
            for cell, each in zip(cells, values.reshape(len(values), -1).T, strict=True)
        }
    return pd.DataFrame(columns)


def _simulate(
    result: RegressionResult,
    posterior: RegressionPosterior,
    response: Response,
    positions: Positions,
    random: np.random.Generator,
) -> np.ndarray:
    """One table for each draw, for the fitted rows and their random intercepts."""
    tables = []
    with jax.enable_x64(True):
        for i in posterior.track(range(len(positions)), "Simulating tables"):
            at = posterior.objective.predictors(posterior.parameters(positions[i])[0])
            tables.append(
                np.asarray(result.recorded(at, response).sample(jax.random.key(random.integers(2**31))))
            )
    return np.array(tables)


def _generator(model: "BaseRegression", random_state: Seed) -> np.random.Generator:
    random = check_random_state(model.random_state if random_state is None else random_state)
    return np.random.default_rng(random.randint(2**31))
