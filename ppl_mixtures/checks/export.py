"""Draws as ArviZ wants them."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from ppl_mixtures.checks import bridge, calibrated, laplace, mean_field, nuts, svi
from ppl_mixtures.checks.draws import Draws, pick
from ppl_mixtures.checks.scores import score
from ppl_mixtures.checks.target import CONDITIONS, Target
from ppl_mixtures.inference.counts import CountRows
from ppl_mixtures.inference.family import Parameters
from ppl_mixtures.inference.rows import Rows

if TYPE_CHECKING:
    from xarray import DataTree

METHODS = ("calibrated", "mean_field", "svi", "nuts")
MAX_CELLS = 2**29
"""Four gigabytes for one array."""


def draw(
    method: str,
    rows: Rows,
    fit: Parameters,
    n_draws: int,
    random: np.random.Generator,
    on_step: Callable[[], object],
) -> Draws:
    """Draws by one of `METHODS`, numbered as the fit's components are."""
    if method == "mean_field":
        if not bridge.has_closed_forms(rows.family):
            raise ValueError("method='mean_field' needs closed-form updates, which counts lack; use 'svi'.")
        return mean_field.sample(rows, fit, n_draws, random)
    target = Target(rows, fit, on_step)
    arguments = target, laplace.approximate(target), n_draws, random
    if method == "calibrated":
        return calibrated.sample(*arguments)
    return (svi if method == "svi" else nuts).sample(*arguments)[1]


def refuse_huge(what: str, n_cells: int, remedy: str) -> None:
    if n_cells > MAX_CELLS:
        raise ValueError(
            f"The {what} would take {8 * n_cells / 2**30:,.1f} GB, past the limit of "
            f"{8 * MAX_CELLS // 2**30} GB; ask for fewer draws, or pass {remedy}."
        )


def to_datatree(
    rows: Rows,
    positions: np.ndarray,
    fit: Parameters,
    draws: Draws,
    *,
    pointwise: bool,
    n_predictive: int,
    random: np.random.Generator,
) -> "DataTree":
    """The draws with their rows, which are labelled by `positions`."""
    from arviz_base import from_dict

    def by_chain(values: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {name: value.reshape(draws.n_chains, -1, *value.shape[1:]) for name, value in values.items()}

    scores, sites = (
        score(rows, draws.parameters, fit.lost, pointwise=pointwise),
        bridge.site_values(draws.parameters),
    )
    groups = {
        "posterior": by_chain(sites),
        "sample_stats": by_chain(
            {"lp": scores.objective, "component_size": scores.sizes, **draws.statistics}
        ),
        "observed_data": {"x": bridge.observations(rows)},
    }
    if (rows.weights != 1).any():
        groups["constant_data"] = {"sample_weight": rows.weights}
    if n_predictive:
        every = np.arange(len(scores.objective)).reshape(draws.n_chains, -1)
        first = draws.parameters.take(every[:, : -(-n_predictive // draws.n_chains)].ravel())
        groups["posterior_predictive"] = by_chain({"x": _predict(rows, first, fit.lost, random)})

    tree = rows.family.tree
    coords = {
        "component": np.arange(len(fit.weights)),
        "branch": list(tree.branches),
        "part": list(tree.leaves),
        "row": positions,
    }
    dims = {name: ["component"] for name in (*sites, "component_size")}
    dims |= {"concentration": ["component", "branch"], "x": ["row", "part"], "sample_weight": ["row"]}
    settings: dict[str, Any] = {
        "coords": coords,
        "sample_dims": ["chain", "draw"],
        "index_origin": 0,
        "check_conventions": False,
    }
    result = from_dict(groups, dims=dims, **settings)
    if scores.pointwise is not None:
        terms = {"log_likelihood": by_chain({"x": scores.pointwise})}
        result["log_likelihood"] = from_dict(terms, dims={"x": ["row"]}, **settings)["log_likelihood"]
    statistics = result["sample_stats"]
    for name in ("lp", "component_size"):
        statistics[f"chain_{name}"] = statistics[name].mean("draw")
    statistics.attrs = draws.diagnostics
    result["posterior"].attrs |= {"inference_library": "ppl_mixtures", "conditional_on": CONDITIONS}
    return result


def _predict(
    rows: Rows, draws: Parameters, lost: np.ndarray | None, random: np.random.Generator
) -> np.ndarray:
    """One simulated table for each draw."""
    tables = np.empty(
        (len(draws.weights), *rows.values.shape), np.int64 if isinstance(rows, CountRows) else float
    )
    with jax.enable_x64(True):
        for i in range(len(tables)):
            law = bridge.predictive_law(rows, pick(draws, i, lost))
            tables[i] = law.sample(jax.random.key(random.integers(2**31)))
    return tables
