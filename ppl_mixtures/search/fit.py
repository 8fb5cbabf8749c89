"""A whole fit: a search on a bounded sample of the rows, and then a final run on all of them."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from ppl_mixtures.families.factor import Parameters, take
from ppl_mixtures.families.family import Family
from ppl_mixtures.fitting.e_step import e_step
from ppl_mixtures.fitting.em import EMResult, continued, fit_em
from ppl_mixtures.fitting.rows import Rows
from ppl_mixtures.fitting.variational import fit_variational
from ppl_mixtures.search.clusters.fit import (
    Clustering,
    fit_without_outliers,
    one_for_each_cluster,
    only_shape_is_left,
)
from ppl_mixtures.search.clusters.joining import Join
from ppl_mixtures.search.clusters.outliers import find_floors
from ppl_mixtures.search.gaps import with_borrowing
from ppl_mixtures.search.moves import AMPLE_ROWS, anneal, choose_size, from_k_means, keep_size, try_sizes
from ppl_mixtures.search.published import split_while_halves_survive
from ppl_mixtures.search.rare import add_rare_clusters
from ppl_mixtures.search.rounding import Grid
from ppl_mixtures.search.sample import draw_sample, without_copies
from ppl_mixtures.search.search import Candidate, Search, run_search
from ppl_mixtures.search.structure import unstructured

SAMPLE_ROWS = 20_000
"""The most rows that a search reads."""
SAMPLE_CELLS = 4_000_000
"""A wider table gives it fewer."""
ROWS_PER_COMPONENT = 600
"""Enough to find the components when their number is given."""


@dataclass(frozen=True)
class Plan:
    """The estimator's settings that the search and the final run need."""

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
    clustering: Clustering
    winner: Candidate | None = None
    """The fit as the search left it, if there was a search."""


def fit_mixture(search: Search, plan: Plan, rows: Rows) -> Outcome:
    """Fits from scratch."""
    sharding, n_rows = rows.sharding, int(rows.sharding.total(np.count_nonzero(rows.weights)))
    size = _sample_size(plan, sharding.gather(rows.family.row_cost(rows.values)).mean())
    sample = draw_sample(rows, size, search.seed)
    if not (plan.size or rows.family.is_discrete):
        sample = without_copies(sample)
        search.grid = Grid.of(sample.values, sample.weights)
    if plan.seeks_clusters:
        search.is_enough = only_shape_is_left
    best = _search(search, plan, sample.with_family(unstructured(search, sample)))

    posed, rows, joins = rows.family, rows.with_family(best.rows.family), list[Join]()
    if n_rows > size and plan.size is None and plan.method != "closed_form":
        best = add_rare_clusters(search, best, rows, only_clusters=plan.seeks_clusters)
    if plan.seeks_clusters:
        best, joins = one_for_each_cluster(search, best)
    model = [best.size, zlib.crc32(np.array(best.rows.family.tree.parents).tobytes())]
    if np.ptp(sharding.gather(model), axis=0).any():
        raise RuntimeError("The processes chose different models; give all the same settings and software.")

    clustering = Clustering(
        joins, find_floors(best, max(n_rows, rows.count)) if plan.seeks_clusters else None
    )
    start = jax.tree.map(lambda field: sharding.gather(field)[0], best.parameters)
    family, run, clustering, _ = run_to_convergence(
        search, plan, rows.with_family(with_borrowing(best.rows, start, posed)), start, clustering
    )
    if plan.method != "closed_form" and math.isclose(run.history[0], best.history[-1], abs_tol=1):
        run = run._replace(history=continued(best.history, run.history))
    return Outcome(family, run, clustering, best)


def run_to_convergence(
    search: Search, plan: Plan, rows: Rows, start: Parameters, clustering: Clustering
) -> Outcome:
    """The final run, after which the heaviest component comes first."""
    settings = {"tolerance": plan.tolerance, "max_steps": plan.max_steps, "on_step": search.on_step}
    if plan.method == "closed_form":
        posterior, history, converged = fit_variational(rows, start, order=plan.order, **settings)  # type: ignore
        run = EMResult(e_step(rows, posterior.mean), history, converged)
    else:
        run, clustering = fit_without_outliers(partial(fit_em, **settings), rows, start, clustering)  # type: ignore
    parameters, sums, *_ = run.state
    order = np.lexsort([parameters["concentration"].sum(1), -parameters["weights"].round(9)])
    state = run.state._replace(parameters=take(parameters, order), sums=take(sums, order))
    return Outcome(rows.family, run._replace(state=state), clustering.in_order(order))


def _search(search: Search, plan: Plan, rows: Rows) -> Candidate:
    fit = from_k_means(search, rows, plan.size or 1)
    if plan.method == "closed_form" and not plan.size:
        if any(search.learned):  # The published algorithm has no way to learn a tree or units.
            rows = choose_size(search.aside(), fit).rows
        return split_while_halves_survive(search, rows, plan.order)
    search.note("start", (), fit)
    is_thorough = plan.method == "em" or (not plan.seeks_clusters and len(rows) < AMPLE_ROWS)
    fit = keep_size(search, fit) if plan.size else choose_size(search, fit, *[try_sizes] * is_thorough)
    for attempt in range(1, plan.n_starts if plan.size else 0):
        rival = keep_size(search, from_k_means(search, rows, fit.size, attempt), record=False)
        if search.note("restart", (), rival, rival.is_better_than(fit)):
            fit = rival
    if plan.method == "em":
        fit = run_search(search, fit, [partial(anneal, schedule=plan.schedule)])
    return fit


def _sample_size(plan: Plan, row_cost: float) -> int:
    most = min(SAMPLE_ROWS, max(2000, int(SAMPLE_CELLS / row_cost)))
    if plan.size is None:
        return most
    return max(min(most, max(5000, ROWS_PER_COMPONENT * plan.size)), 20 * plan.size)
