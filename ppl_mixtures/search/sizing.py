"""Searches over components: for their number, or for the best optimum with a given number."""

from collections.abc import Sequence

from ppl_mixtures.fitting.initialize import from_responsibilities, k_means
from ppl_mixtures.fitting.rows import Rows
from ppl_mixtures.search.cuts import CUTS, Cut
from ppl_mixtures.search.moves import loosen, propose_splits, removals, split
from ppl_mixtures.search.search import EVIDENCE, Candidate, Search, is_higher, is_shorter
from ppl_mixtures.search.structure import refine, relearn, untangle

MAX_ROUNDS = 30


def from_k_means(search: Search, rows: Rows, size: int, *, record: bool = True) -> Candidate:
    fit = search.settle(rows, from_responsibilities(rows, k_means(rows, size, search.random)))
    if record:
        search.note("start", (), fit)
    return fit


def one_component(search: Search, rows: Rows) -> Candidate:
    return untangle(search, relearn(search, from_k_means(search, rows, 1)))


def choose_by_splitting(search: Search, rows: Rows) -> Candidate:
    """Grows from one component until no split, merge, deletion or new tree shortens the message."""
    return adjust_size(search, one_component(search, rows))


def adjust_size(search: Search, fit: Candidate) -> Candidate:
    for _ in range(MAX_ROUNDS):
        if search.is_enough(fit):
            return fit
        before = fit
        fit, near_miss = _grow(search, fit, CUTS[:1])
        if fit is before:
            fit = shrink(search, fit)
        if fit is before:
            fit, other_miss = _grow(search, fit, CUTS[1:])
            near_miss = near_miss or other_miss
        if fit is not before:
            fit = relearn(search, fit)
        elif near_miss:
            # The split may pay only at a better optimum, or once the tree no longer stands in for it.
            rival = relearn(search, loosen(search, near_miss), record=False)
            if rival is not near_miss and search.note("split and refit", (), rival, is_shorter(rival, fit)):
                fit = rival
        if fit is before:
            break
    return refine(search, fit)


def _grow(search: Search, fit: Candidate, cuts: Sequence[Cut]) -> tuple[Candidate, Candidate | None]:
    """Tries each promising split once. Also returns the first one that failed."""
    near_miss = None
    if fit.size >= search.max_components:
        return fit, None
    # One split is always tried in full, so that the record shows what a larger mixture would cost.
    proposals = propose_splits(search, fit, cuts)
    if not proposals and cuts[0] is CUTS[0]:
        proposals = propose_splits(search, fit, cuts, screen=False)
    for rank, proposal in enumerate(proposals):
        if fit.size == search.max_components or (rank and proposal.gain < 0.7 * proposal.cost):
            break
        grown = split(search, fit, proposal)
        if search.note("split", (proposal.component,), grown, is_shorter(grown, fit)):
            fit = grown
        elif near_miss is None and proposal.gain > 0.4 * proposal.cost:
            near_miss = grown
    return fit, near_miss


def shrink(search: Search, fit: Candidate) -> Candidate:
    while fit.size > 1:
        move, components, smaller = removals(search, fit)[0]
        if not is_shorter(smaller, fit):
            # Two components may be standing in for a nest.
            smaller = relearn(search, smaller, record=False, to_beat=fit.length + 2 * EVIDENCE)
        if not search.note(move, components, smaller, is_shorter(smaller, fit)):
            break
        fit = smaller
    return fit


def best_of_size(search: Search, rows: Rows, size: int) -> Candidate:
    return improve(search, relearn(search, from_k_means(search, rows, size)))


def improve(search: Search, fit: Candidate) -> Candidate:
    """Alternates better optima of one size with a better tree and units."""
    for _ in range(MAX_ROUNDS):
        if (moved := exchange(search, fit)) is fit:
            break
        fit = relearn(search, moved)
    return refine(search, fit)


def exchange(search: Search, fit: Candidate) -> Candidate:
    """Leaves a poor optimum: splits one component, and gives up the one that is then needed least."""
    if fit.size == 1:
        return fit
    # A split of a true component gains half a nat for each parameter, and the best of many gains more.
    noise = 1.5 * fit.rows.family.n_parameters(fit.parameters) / fit.size * (not fit.n_starved)
    proposals = propose_splits(search, fit, CUTS, screen=not fit.n_starved)
    for proposal in sorted(proposals, key=lambda proposal: -proposal.gain)[:3]:
        if proposal.gain <= noise:
            break
        options = removals(search, split(search, fit, proposal), max_steps=5)
        undoing = {proposal.component, fit.size}
        move, components, rival = next(
            (option for option in options if not undoing >= set(option.components)), options[0]
        )
        rival = search.settle(rival.rows, rival.parameters)
        if search.note(f"split and {move}", (proposal.component, *components), rival, is_higher(rival, fit)):
            return rival
    return fit
