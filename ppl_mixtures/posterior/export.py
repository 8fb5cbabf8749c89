"""Draws as ArviZ wants them."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import jax
import numpy as np
from numpy.typing import ArrayLike

from ppl_mixtures.distributions import Mixture
from ppl_mixtures.distributions.multinomial import draw_counts
from ppl_mixtures.families.counts import Counts
from ppl_mixtures.families.factor import take
from ppl_mixtures.families.reparameterization import Sites
from ppl_mixtures.posterior.mixture import CONDITIONS, Draws, MixturePosterior

if TYPE_CHECKING:
    from xarray import DataTree

MAX_CELLS = 2**29
"""Four gigabytes for one array."""


def refuse_huge(what: str, n_cells: int, otherwise: str = "") -> None:
    """Raises a ValueError if an array of draws would not fit in memory."""
    if n_cells > MAX_CELLS:
        raise ValueError(
            f"The {what} would take {8 * n_cells / 2**30:,.1f} GB, past the limit of "
            f"{8 * MAX_CELLS // 2**30} GB; ask for fewer draws{otherwise}."
        )


def to_datatree(
    posterior: MixturePosterior,
    draws: Draws,
    derived: Mapping[str, np.ndarray],
    row_labels: ArrayLike,
    *,
    pointwise: bool,
    n_predictive: int,
    random: np.random.Generator,
) -> "DataTree":
    """The draws with their rows. What is `derived` from them has a value for each component and part."""
    from xarray import Dataset, DataTree

    (sites, diagnostics), rows, tree = draws, posterior.rows, posterior.family.tree
    n_chains, scores = diagnostics.n_chains, posterior.score(sites, pointwise)
    labels = {"branch": list(tree.branches), "part": list(tree.leaves), "row": row_labels}

    def dataset(variables: Mapping[str, tuple[list[str], np.ndarray]]) -> Dataset:
        found = Dataset(variables)
        return found.assign_coords({axis: labels.get(str(axis), range(n)) for axis, n in found.sizes.items()})

    def by_chain(arrays: Mapping[str, np.ndarray], *axes: str) -> Dataset:
        split = {name: each.reshape(n_chains, -1, *each.shape[1:]) for name, each in arrays.items()}
        return dataset({name: (["chain", "draw", *axes][: each.ndim], each) for name, each in split.items()})

    sizes = {"lp": scores.objective, "component_size": scores.overlap.sum(1)}
    statistics = by_chain(sizes | diagnostics.by_draw, "component")
    groups = {
        "posterior": by_chain(sites, "component", "branch").assign(by_chain(derived, "component", "part")),
        "sample_stats": statistics.assign({f"chain_{name}": statistics[name].mean("draw") for name in sizes}),
        "observed_data": dataset({"x": (["row", "part"], posterior.family.observations(rows.values))}),
        "constant_data": dataset({"responsibility": (["row", "component"], posterior.responsibilities)}),
    }
    groups["posterior"].attrs = {"inference_library": "ppl_mixtures", "conditional_on": CONDITIONS}
    groups["sample_stats"].attrs = diagnostics.overall
    if scores.pointwise is not None:
        groups["log_likelihood"] = by_chain({"x": scores.pointwise}, "row")
    if posterior.log_allowed is not None:
        groups["constant_data"]["allowed"] = ("row", "component"), posterior.log_allowed.T == 0
    if (rows.weights != 1).any():
        groups["constant_data"]["sample_weight"] = "row", rows.weights
    if n_predictive:
        first = np.arange(len(scores.objective)).reshape(n_chains, -1)[:, : -(-n_predictive // n_chains)]
        tables = _predict(posterior, take(sites, first.ravel()), random)
        groups["posterior_predictive"] = by_chain({"x": tables}, "row", "part")
    return DataTree.from_dict(groups)


def _predict(posterior: MixturePosterior, sites: Sites, random: np.random.Generator) -> np.ndarray:
    """One simulated table for each draw."""
    rows, steps = posterior.rows, posterior.track(range(len(sites["weights"])), "Simulating tables")
    if isinstance(rows.family, Counts):
        layout, totals, tables = rows.family.tree.layout, rows.values.sum(1).astype(np.int64), []
        for i in steps:
            a = random.choice(sites["concentration"][i], len(rows), p=sites["weights"][i])
            tables.append(draw_counts(layout, a, totals, random))
        return np.array(tables)

    @jax.jit
    def simulate(draw: Sites, seed: int) -> jax.Array:
        components = rows.family.observed_components(posterior.mode | draw, rows.values)
        return Mixture(draw["weights"], components).expand((len(rows),)).sample(jax.random.key(seed))

    with jax.enable_x64(True):
        return np.array([simulate(take(sites, i), random.integers(2**31)) for i in steps])
