"""The steps that "auto" adds to the search: set outliers aside, join components, and fit the clusters."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ppl_mixtures.blocks.newton import PerComponent
from ppl_mixtures.families.factor import Parameters, Responsibilities, take
from ppl_mixtures.fitting.e_step import e_step
from ppl_mixtures.fitting.em import EMResult
from ppl_mixtures.fitting.initialize import from_responsibilities
from ppl_mixtures.fitting.rows import Rows
from ppl_mixtures.search.clusters.joining import Join, find_clusters
from ppl_mixtures.search.clusters.outliers import below_floors, find_floors, scattered, strays, without
from ppl_mixtures.search.moves import choose_size, from_k_means
from ppl_mixtures.search.search import Candidate, Search
from ppl_mixtures.search.structure import flattened, relearn

SPARE_COMPONENTS = 5
"""The search stops splitting once so many components, and half of all, only model shape."""
TRIMMING_ROUNDS = 4
MOST_GROWTH = 3
"""A component that takes so many times the rows of its cluster describes other rows."""
MOST_DRIFT = 0.1
"""The share of the rows that a learned tree may take from their clusters."""


class Clustering(NamedTuple):
    """What "auto" did beyond the search. It is empty for any other `n_components`."""

    joins: Sequence[Join] = ()
    floors: PerComponent | None = None
    """A row whose `log_densities` are all below these is an outlier."""
    n_outliers: float = 0.0
    """How many of the fitted rows were set aside."""

    def in_order(self, order: np.ndarray) -> "Clustering":
        """For components that have been renumbered."""
        return self if self.floors is None else self._replace(floors=self.floors[order])


def only_shape_is_left(fit: Candidate) -> bool:
    """Whether further splits are likely to be joined again."""
    if fit.size <= SPARE_COMPONENTS:
        return False
    n_clusters = len(find_clusters(fit)[0])
    return fit.size - n_clusters >= max(SPARE_COMPONENTS, n_clusters)


def one_for_each_cluster(search: Search, fit: Candidate) -> tuple[Candidate, list[Join]]:
    """The fit of the clusters, and the joins that led to it."""
    rows, aside = fit.rows, search.aside()

    def on_all_rows(fit: Candidate) -> Candidate:
        """The record's lengths must be of the same rows, so they include the outliers."""
        if fit.rows.count == rows.count:
            return fit
        state = e_step(every := rows.with_family(fit.rows.family), fit.parameters)
        return search.judge(every, state, [state.objective])

    if (trimmed := _trim(aside, fit)) is not fit:
        fit = choose_size(aside, trimmed)
        search.note("set outliers aside", (), on_all_rows(fit))
    while True:
        clusters, joins = find_clusters(fit)
        if len(clusters) == fit.size:
            break
        searched, fit = fit, _fit_clusters(aside, fit, clusters)
        joined = tuple(k for join in joins if join.joined for k in join.components)
        search.note("join", joined, on_all_rows(fit))
        if not fit.is_better_than(searched):
            break
        # The search had missed this tree, so it goes on from here.
        if (further := choose_size(aside, fit)) is fit:
            break
        search.note("merge and refit", (), on_all_rows(fit := further))
    return on_all_rows(fit), joins


def _fit_clusters(search: Search, searched: Candidate, clusters: Responsibilities) -> Candidate:
    """The tree is learned anew, and kept unless it draws rows out of their clusters.

    It is kept even then if it beats the fit that was `searched`, or if without it the clusters describe the
    rows worse than one component does. That last is no guide if most cells are zero, as rare parts rule it.
    """

    def loyalty(fit: Candidate) -> float:
        return rows.weights @ (fit.responsibilities * clusters).sum(0) / rows.count

    rows = searched.rows.with_family(flattened(search, searched.rows.family))
    plain = search.settle(rows, from_responsibilities(rows, clusters))
    # The tails of several clusters can share a component, and that of one tail can grow into its cluster.
    has_grown = plain.state.sums["n"] > MOST_GROWTH * (clusters @ rows.weights)
    if (is_tails := scattered(plain) | has_grown).any():
        plain = search.settle(rows, take(plain.parameters, ~is_tails))
        clusters = plain.responsibilities
    learned = relearn(search, plain)
    if loyalty(learned) > loyalty(plain) - MOST_DRIFT or learned.is_better_than(searched):
        return learned
    if rows.is_mostly_zeros:
        return plain
    return learned if relearn(search, from_k_means(search, rows, 1)).score < plain.score else plain


def fit_without_outliers(
    fit: Callable[[Rows, Parameters], EMResult], rows: Rows, start: Parameters, clustering: Clustering
) -> tuple[EMResult, Clustering]:
    """Fits the rows that are not its own outliers. The state that it returns is that of all the rows."""
    if (floors := clustering.floors) is None:
        return fit(rows, start), clustering
    outliers = below_floors(rows, start, floors)
    for _ in range(2 * TRIMMING_ROUNDS):
        run = fit(kept := without(rows, outliers), start)
        if kept is rows:
            too_many = rows.sharding.total(rows.weights @ outliers) > 0
            return run, clustering._replace(floors=None if too_many else floors, n_outliers=0.0)
        start, before = run.state.parameters, outliers
        outliers = below_floors(rows, start, floors)
        if not rows.sharding.total(np.count_nonzero(outliers != before)):
            break
    return run._replace(state=e_step(rows, start)), clustering._replace(n_outliers=rows.count - kept.count)


def _trim(search: Search, fit: Candidate) -> Candidate:
    """The fit without its outliers. They hide each other by widening a component, so this takes rounds."""
    rows, outliers = fit.rows, np.zeros(len(fit.rows), bool)
    for _ in range(TRIMMING_ROUNDS):
        solid = ~strays(fit)
        start = take(fit.parameters, solid)
        found = outliers | below_floors(rows, start, find_floors(fit, rows.count)[solid])
        if (found == outliers).all() or (kept := without(rows, found)) is rows:
            break
        # A small component stays if most of its rows are no outliers.
        held = fit.responsibilities * rows.weights
        start = take(fit.parameters, held @ found < held @ ~found)
        start["weights"] /= start["weights"].sum()
        fit, outliers = search.settle(kept, start), found
    return fit
