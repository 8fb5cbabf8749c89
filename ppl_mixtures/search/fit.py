"""A whole fit: search on a bounded sample of the rows, then polish on all of them."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from ppl_mixtures.families.factor import Parameters, take
from ppl_mixtures.families.family import Family
from ppl_mixtures.fitting.e_step import e_step
from ppl_mixtures.fitting.em import EMResult, fit_em
from ppl_mixtures.fitting.rows import Rows
from ppl_mixtures.fitting.variational import fit_variational
from ppl_mixtures.parallel.sharding import Sharding
from ppl_mixtures.search.annealing import anneal, sweep_sizes
from ppl_mixtures.search.clusters.fit import (
    Clustering,
    fit_without_outliers,
    one_for_each_cluster,
    only_shape_is_left,
)
from ppl_mixtures.search.clusters.outliers import find_floors
from ppl_mixtures.search.dropout import choose_dropout
from ppl_mixtures.search.published import split_while_halves_survive
from ppl_mixtures.search.rounding import Grid
from ppl_mixtures.search.sample import draw_rows, pool_repeats
from ppl_mixtures.search.search import Candidate, Search, is_shorter
from ppl_mixtures.search.sizing import adjust_size, best_of_size, choose_by_splitting, improve, shrink
from ppl_mixtures.search.structure import relearn
from ppl_mixtures.search.units import first_units

SAMPLE_ROWS = 20_000
ROWS_PER_COMPONENT = 600
SAMPLE_CELLS = 4_000_000


@dataclass(frozen=True)
class Plan:
    """The estimator's settings that the search and the polish need."""

    size: int | None
    method: str
    n_starts: int
    schedule: Sequence[float]
    order: int
    tolerance: float
    max_steps: int
    seeks_clusters: bool = False
    """Whether to join the components of one cluster, and to set gross outliers aside."""


class Outcome(NamedTuple):
    family: Family
    run: EMResult
    clustering: Clustering = Clustering()


def fit_mixture(
    search: Search,
    plan: Plan,
    family: Family,
    values: np.ndarray,
    weights: np.ndarray | None,
    sharding: Sharding,
) -> Outcome:
    """Fits from scratch."""
    n_rows = int(sharding.total(values.shape[0]))
    index, sample_weights = draw_rows(n_rows, _sample_size(plan, values.shape[1]), weights, search.random)
    sample = sharding.rows(values, index)
    if isinstance(sample, np.ndarray):  # Counts are sparse, and not rounded but whole.
        sample, sample_weights = pool_repeats(family, sample, sample_weights)
        search.grid = None if plan.size else Grid.of(sample, sample_weights)
    if search.learn_units:
        family = family.replace(units=first_units(sample, sample_weights))
    family = family.with_default_priors(sample, sample_weights)
    rows = Rows(family, sample, sample_weights)
    if plan.seeks_clusters:
        search.is_enough = only_shape_is_left
    best, joins = _search(search, plan, rows), []
    if plan.seeks_clusters:
        best, joins = one_for_each_cluster(search, best)
    if np.ptp(
        sharding.gather([best.size, zlib.crc32(np.array(best.rows.family.tree.parents).tobytes())]), axis=0
    ).any():
        raise RuntimeError("The processes chose different models; give all the same settings and software.")
    clustering = Clustering(
        joins, find_floors(best, max(n_rows, rows.count)) if plan.seeks_clusters else None
    )
    if len(index) < (n_rows if weights is None else np.count_nonzero(weights)):
        start = jax.tree.map(lambda field: sharding.gather(field)[0], best.parameters)
        rows = Rows(best.rows.family, values, weights, sharding=sharding)
        return polish(search, plan, rows, start, clustering)
    rows = best.rows if best.rows.count == rows.count else rows.with_family(best.rows.family)
    family, run, clustering = polish(search, plan, rows, best.parameters, clustering)
    continues = not (plan.method == "closed_form" or "lost" in best.parameters or clustering.n_outliers)
    lead_in = best.history[:-1] if continues and rows is best.rows else []
    lead_in = [each + run.history[0] - best.history[-1] for each in lead_in]  # The prior may have moved.
    return Outcome(family, run._replace(history=[*lead_in, *run.history]), clustering)


def polish(search: Search, plan: Plan, rows: Rows, start: Parameters, clustering: Clustering) -> Outcome:
    """Runs to convergence from a start, and puts the heaviest component first."""
    family, start = rows.family, choose_dropout(search, rows, start, plan.max_steps)
    settings = {"tolerance": plan.tolerance, "max_steps": plan.max_steps, "on_step": search.on_step}
    if plan.method == "closed_form":
        posterior, history, converged = fit_variational(rows, start, order=plan.order, **settings)  # type: ignore
        run = EMResult(e_step(rows, posterior.mean), history, converged)
    else:
        run, clustering = fit_without_outliers(partial(fit_em, **settings), rows, start, clustering)  # type: ignore
    parameters, sums, *_ = run.state
    order = np.lexsort([parameters["concentration"].sum(1), -parameters["weights"].round(9)])
    state = run.state._replace(parameters=take(parameters, order), sums=take(sums, order))
    return Outcome(family, run._replace(state=state), clustering.in_order(order))


def _search(search: Search, plan: Plan, rows: Rows) -> Candidate:
    if size := plan.size:
        best = _with_flat_rival(search, lambda s: best_of_size(s, rows, size), improve)
        for _ in range(plan.n_starts - 1):
            best = _shorter(search, "restart", best_of_size(search, rows, size), best)
        return anneal(search, best, plan.schedule) if plan.method == "em" else best
    if plan.method == "em":
        return _with_flat_rival(search, lambda s: sweep_sizes(s, rows, plan.schedule), shrink)
    if plan.method == "variational":
        return _with_flat_rival(search, lambda s: choose_by_splitting(s, rows), adjust_size)
    if search.learns_structure:  # The published algorithm has no way to learn a tree or units.
        rows = choose_by_splitting(replace(search, moves=[]), rows).rows
    return split_while_halves_survive(search, rows, plan.order)


def _with_flat_rival(
    search: Search, begin: Callable[[Search], Candidate], resume: Callable[[Search, Candidate], Candidate]
) -> Candidate:
    """A tree that is learned early can hide clusters, so a second search finds the clusters first."""
    best = begin(search)
    if search.learn_tree and best.rows.family.tree.nests:
        flat = begin(
            replace(search, learn_tree=False, max_components=min(search.max_components, best.size + 2))
        )
        best = _shorter(search, "flat start", resume(search, relearn(search, flat)), best)
        best = _shorter(search, "flat tree", flat, best)
    return best


def _shorter(search: Search, move: str, rival: Candidate, best: Candidate) -> Candidate:
    return rival if search.note(move, (), rival, is_shorter(rival, best)) else best


def _sample_size(plan: Plan, n_columns: int) -> int:
    most = min(SAMPLE_ROWS, max(2000, SAMPLE_CELLS // n_columns))
    if plan.size is None:
        return most
    return max(min(most, max(5000, ROWS_PER_COMPONENT * plan.size)), 20 * plan.size)
