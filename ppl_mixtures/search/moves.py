"""The moves over components, and the lists of moves that make up each kind of search."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from ppl_mixtures.fitting.initialize import from_responsibilities, k_means
from ppl_mixtures.fitting.rows import Rows
from ppl_mixtures.search.clusters.joining import SHALLOW, find_clusters
from ppl_mixtures.search.cuts import CUTS
from ppl_mixtures.search.gaps import search_despite_gaps
from ppl_mixtures.search.proposals import Change, apply, propose_removals, propose_splits
from ppl_mixtures.search.search import Candidate, Proposer, Rival, Search, run_search
from ppl_mixtures.search.structure import relearn, relearn_units, restructure, unstructured, untangle

CHANCE_GAIN = 1.5
"""In nats a parameter, more than a split of a true component gains, even the best of many."""
PROMISING = 0.7
"""The share of its cost that a split must gain at once. It gains more when the other components adapt."""
AMPLE_ROWS = 5000
"""With so many rows, restarts cost much and seldom find a better optimum."""
ROWS_PER_PARAMETER = 2
"""With fewer, a row can pull its component enough to be held there."""
JITTER = 0.1


def choose_size(search: Search, fit: Candidate, *last: Proposer) -> Candidate:
    """Splits, merges and deletes components, and learns the tree and the units, while the score falls."""
    moves: list[Proposer] = [
        restructure,
        split,
        remove,
        exchange,
        remove_and_refit,
        untangle,
        partial(restart, more=1),
        temper,
        group_and_refit,
    ]
    return search_despite_gaps(search, fit, [*moves, *last], [remove, split])


def keep_size(search: Search, fit: Candidate, *, record: bool = True) -> Candidate:
    """Looks for a better optimum, tree and units with the same number of components."""
    return search_despite_gaps(search, fit, [restructure, exchange, untangle, restart, temper], record=record)


def from_k_means(search: Search, rows: Rows, size: int, attempt: int = 0) -> Candidate:
    """A fit from k-means. One seed, size and attempt give one start, whatever was tried before."""
    random = np.random.default_rng([search.seed, size, attempt])
    return search.settle(rows, from_responsibilities(rows, k_means(rows, size, random)))


def split(search: Search, fit: Candidate) -> Iterator[Rival]:
    """Splits all the promising components at once, and failing that each alone."""
    if fit.size >= search.max_components or search.is_enough(fit):
        return
    splits, cost = propose_splits(fit, CUTS), _cost_of_component(fit)
    promising = [each for each in splits if each.gain > PROMISING * cost]
    if len(together := promising[: search.max_components - fit.size]) > 1:
        yield _try(search, fit, together)
    # One split is always tried, so that the record shows what a larger mixture would cost.
    yield from (_try(search, fit, [each]) for each in promising or splits[:1])


def remove(search: Search, fit: Candidate) -> Iterator[Rival]:
    """Takes out all the components that clearly do not pay, and failing that the likeliest two in turn."""
    removals, cost = propose_removals(fit) if fit.size > 1 else [], _cost_of_component(fit)
    if len(together := _disjoint([each for each in removals if -each.gain < cost])[: fit.size // 2]) > 1:
        yield _try(search, fit, together)
    yield from (
        _try(search, fit, [each]) for each in removals[:2] if each is removals[0] or -each.gain < 4 * cost
    )


def remove_and_refit(search: Search, fit: Candidate) -> Iterator[Rival]:
    """Two components may be standing in for a nest, so a smaller fit gets a tree and units of its own."""
    smaller = search.best_of_size.get(fit.size - 1)
    if smaller and any(search.learned) and search.is_first_try("merge and refit", smaller.size):
        for *_, rival in restructure(search, smaller):
            has_hope = smaller.score - rival.score > (rival.score - fit.score) / 4
            yield Rival("merge and refit", (), relearn(search, rival) if has_hope else rival)


def group_and_refit(search: Search, fit: Candidate) -> Iterator[Rival]:
    """If components stand in for a nest in every cluster, no single merge pays.

    So this merges each group of components that have no valley between them, and learns the tree anew.
    """
    if search.learned.tree and fit.size > 2 and search.is_first_try("group and refit", fit.size):
        clusters, joins = find_clusters(fit)
        group = np.arange(fit.size)
        for join in reversed(joins):  # A group comes before its sides.
            if join.saving is not None and join.valley > SHALLOW:
                group[list(join.components)] = join.components[0]
        # Where a t states each group better, the family would not.
        if len(unions := (np.unique(group)[:, None] == group) @ fit.responsibilities) < len(clusters):
            start = search.settle(fit.rows, from_responsibilities(fit.rows, unions))
            yield Rival("merge and refit", (), relearn(search, start))


def exchange(search: Search, fit: Candidate) -> Iterator[Rival]:
    """Leaves a poor optimum: splits one component, and gives up the one that is then needed least."""
    for proposal in _real_splits(fit)[:3]:
        larger = search.settle(fit.rows, apply(fit.parameters, [proposal]))
        halves = {fit.size - 1, fit.size}
        for removal in [each for each in propose_removals(larger) if not halves >= set(each.components)][:2]:
            rival = search.settle(fit.rows, apply(larger.parameters, [removal]), against=fit)
            yield Rival(f"split and {_name(removal)}", proposal.components + removal.components, rival)


def anneal(search: Search, fit: Candidate, schedule: Sequence[float]) -> Iterator[Rival]:
    """Deterministic annealing: softens the responsibilities by each exponent in turn.

    Components that a low exponent has merged cannot part again by themselves, so each stage jitters them.
    """
    if fit.size > 1 and len(schedule) and search.is_first_try("anneal", fit.size):
        random, annealed = np.random.default_rng(search.seed), fit
        for exponent in (*(exponent for exponent in schedule if exponent < 1), 1.0):
            a = annealed.parameters["concentration"]
            jittered = a * np.exp(JITTER * random.standard_normal(a.shape) / np.sqrt(1 + a))
            annealed = search.settle(
                fit.rows, annealed.parameters | {"concentration": jittered}, None, exponent
            )
        yield Rival("anneal", (), annealed)


def temper(search: Search, fit: Candidate) -> Iterator[Rival]:
    """Frees rows that stay in a component only because they have pulled it, by softer responsibilities."""
    if fit.size > 1 and _has_few_rows(fit):
        softened = search.settle(fit.rows, fit.parameters, temperature=0.5)
        yield Rival("temper", (), search.settle(fit.rows, softened.parameters, against=fit))


def restart(search: Search, fit: Candidate, more: int = 0) -> Iterator[Rival]:
    """A tree or units that were learned early can hide clusters, so this finds them afresh without either.

    It starts with `more` components than the fit has, and then removes those that do not pay.
    """
    size = min(fit.size + 1, search.max_components, len(fit.rows)) if more else fit.size
    is_new = (
        size > 1
        and (more or any(search.learned) or _has_few_rows(fit) or _real_splits(fit))
        and search.is_first_try("restart", more)
    )
    if is_new and len(fit.rows) < AMPLE_ROWS and not search.is_enough(fit):
        start = from_k_means(
            search, fit.rows.with_family(unstructured(search, fit.rows)), size, attempt=1 - more
        )
        flat = run_search(search, start, [relearn_units, exchange], record=False)
        moves = [restructure, *[remove] * more]
        yield Rival("restart", (), run_search(search, flat, moves, record=False))


def try_sizes(search: Search, fit: Candidate) -> Iterator[Rival]:
    """Searches from scratch as if this size, or one of the next two, had been given."""
    for size in range(max(fit.size, 2), min(fit.size + 2, search.max_components, len(fit.rows)) + 1):
        if search.is_first_try("size", size) and not search.is_enough(fit):
            aside, rows = search.aside(), fit.rows.with_family(unstructured(search, fit.rows))
            rival = keep_size(aside, from_k_means(aside, rows, size))
            search.n_steps = aside.n_steps
            yield Rival("restart", (), rival)


def _has_few_rows(fit: Candidate) -> bool:
    return fit.rows.count < ROWS_PER_PARAMETER * fit.rows.family.n_parameters(fit.parameters)


def _real_splits(fit: Candidate) -> list[Change]:
    """The splits that gain more than chance would. If there are none, every component fits its rows."""
    if fit.size == 1:
        return []
    by_chance = CHANCE_GAIN * fit.rows.family.n_parameters(fit.parameters) / fit.size
    least = -np.inf if fit.n_starved else min(by_chance, _cost_of_component(fit))
    return [each for each in propose_splits(fit, CUTS) if each.gain > least]


def _cost_of_component(fit: Candidate) -> float:
    return sum(factor.component_length(*fit.state[:2]) for factor in fit.rows.family.factors)


def _try(search: Search, fit: Candidate, changes: Sequence[Change]) -> Rival:
    components = tuple(component for change in changes for component in change.components)
    return Rival(
        _name(changes[0]), components, search.settle(fit.rows, apply(fit.parameters, changes), against=fit)
    )


def _name(change: Change) -> str:
    return ("delete", "merge", "split")[len(change.replacement["weights"])]


def _disjoint(changes: Sequence[Change]) -> list[Change]:
    """The first changes that share no component."""
    chosen, taken = [], set[int]()
    for change in changes:
        if taken.isdisjoint(change.components):
            chosen.append(change)
            taken.update(change.components)
    return chosen
