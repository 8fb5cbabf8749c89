"""A whole fit: search on a bounded sample of the rows, then polish on all of them."""

import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import numpy as np

from ppl_mixtures.inference import closed_form
from ppl_mixtures.inference.climb import Summit, climb, evaluate
from ppl_mixtures.inference.family import Family, Parameters
from ppl_mixtures.inference.imputation import filled
from ppl_mixtures.inference.place import Place
from ppl_mixtures.inference.rows import Rows, rows_of
from ppl_mixtures.inference.start import from_memberships
from ppl_mixtures.selection.annealing import anneal, sweep_sizes
from ppl_mixtures.selection.losses import choose_losses
from ppl_mixtures.selection.rounding import Grid
from ppl_mixtures.selection.sample import draw_rows, pool_repeats
from ppl_mixtures.selection.search import Candidate, Search, is_shorter
from ppl_mixtures.selection.sizing import adjust_size, best_of_size, choose_by_splitting, improve, shrink
from ppl_mixtures.selection.structure import relearn
from ppl_mixtures.selection.survival import split_while_halves_survive
from ppl_mixtures.selection.units import first_units

SAMPLE_ROWS = 20_000
ROWS_PER_COMPONENT = 600
SAMPLE_CELLS = 4_000_000
CENSORED_CELLS = 60_000
"""Past this many rows with zeros x branches x components, their likelihood is too slow to search with."""
PRUNED_CELLS = 500_000
"""And past this many, too slow to remove components with."""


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


class Outcome(NamedTuple):
    family: Family
    summit: Summit


def fit_mixture(
    search: Search, plan: Plan, family: Family, values: np.ndarray, weights: np.ndarray | None, place: Place
) -> Outcome:
    """Fits from scratch."""
    n_rows = int(place.total(len(values)))
    index, sample_weights = draw_rows(n_rows, _sample_size(plan, values.shape[1]), weights, search.random)
    sample = place.rows(values, index)
    if isinstance(sample, np.ndarray):  # Counts are sparse, and not rounded but whole.
        sample, sample_weights = pool_repeats(family, sample, sample_weights)
        search.grid = None if plan.size else Grid.of(sample, sample_weights)
    if search.learn_units:
        family = replace(family, units=first_units(sample, sample_weights))
    if family.has_total:
        family = family.centred_on(family.standardize(sample), sample_weights)
    rows = rows_of(family, sample, sample_weights, roomy=search.learn_tree)
    best = _search_within_budget(search, plan, rows)
    if np.ptp(
        place.gather([best.size, zlib.crc32(np.array(best.rows.family.tree.parents).tobytes())]), axis=0
    ).any():
        raise RuntimeError("The processes chose different models; give all the same settings and software.")
    if len(index) < (n_rows if weights is None else np.count_nonzero(weights)):
        start = jax.tree.map(lambda field: place.gather(field)[0], best.parameters)
        return polish(search, plan, rows_of(best.rows.family, values, weights, place=place), start)
    family, summit = polish(search, plan, best.rows, best.parameters)
    lead_in = [] if plan.method == "closed_form" or rows.has_zeros else best.history[:-1]
    return Outcome(family, summit._replace(history=[*lead_in, *summit.history]))


def polish(search: Search, plan: Plan, rows: Rows, start: Parameters) -> Outcome:
    """Runs to convergence from a start, and puts the heaviest component first."""
    family, start = rows.family, choose_losses(search, rows, start, plan.max_steps)
    settings = {"tolerance": plan.tolerance, "max_steps": plan.max_steps, "on_step": search.on_step}
    if plan.method == "closed_form":
        factors = closed_form.factors_at(family, start, rows.count)
        run = closed_form.iterate(rows, factors, order=plan.order, **settings)  # type: ignore[arg-type]
        summit = Summit(evaluate(rows, run.factors.mean), run.history, run.converged)
    else:
        summit = climb(rows, start, **settings)  # type: ignore[arg-type]
    parameters, sums, _ = summit.point
    order = np.lexsort([parameters.concentration.sum(1), -parameters.weights.round(9)])
    point = summit.point._replace(parameters=parameters.take(order), sums=sums.take(order))
    return Outcome(family, summit._replace(point=point))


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


def _search_within_budget(search: Search, plan: Plan, rows: Rows) -> Candidate:
    affordable = CENSORED_CELLS // (rows.n_censored * rows.width) if rows.has_zeros else math.inf
    if affordable >= (plan.size or search.max_components):
        return _search(search, plan, rows)
    if plan.size is None and affordable >= 4:
        best = _search(replace(search, max_components=int(affordable)), plan, rows)
        if best.size < affordable:
            return best
    return _search_filled(search, plan, rows)


def _search_filled(search: Search, plan: Plan, rows: Rows) -> Candidate:
    """Searches on stand-ins for the zeros, and leaves the likelihood of the zeros the last word."""
    family = rows.family
    stand_ins = filled(rows) * (1 if family.units is None else family.units)
    draft = _search(search, plan, Rows(family, stand_ins, rows.weights, roomy=rows.roomy))
    rows = Rows(draft.rows.family, rows.values, rows.weights)
    fit = search.settle(rows, from_memberships(rows, draft.memberships), max_steps=30)
    if plan.size is None and (alive := fit.point.sums.n >= 1).any() and not alive.all():
        fit = search.settle(rows, fit.parameters.take(alive), max_steps=1)
    search.moves.clear()  # Their lengths are those of other data.
    search.note("stand-ins", (), fit)
    if plan.size or fit.size * rows.n_censored * rows.width > PRUNED_CELLS:
        return fit
    return shrink(replace(search, learn_tree=False, learn_units=False), fit)


def _sample_size(plan: Plan, n_columns: int) -> int:
    most = min(SAMPLE_ROWS, max(2000, SAMPLE_CELLS // n_columns))
    if plan.size is None:
        return most
    return max(min(most, max(5000, ROWS_PER_COMPONENT * plan.size)), 20 * plan.size)
