"""Searches a table that has zeros or missing cells, by structural EM (Friedman, 1998).

Rows with gaps cost many times as much to score as complete ones. So the gaps are filled with draws from the
current fit, the moves run on the filled rows, and only their result is judged on the rows as they are.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from ppl_mixtures.families import Family, Parameters
from ppl_mixtures.families.factor import take
from ppl_mixtures.fitting.e_step import responsibilities
from ppl_mixtures.fitting.initialize import from_responsibilities
from ppl_mixtures.fitting.rows import Rows
from ppl_mixtures.search.search import FEWEST_ROWS, Candidate, Proposer, Rival, Search, run_search

ROUNDS = 3
"""The most times that the gaps are filled, each time from a better fit."""
MANY_ZEROS = 0.1
"""With a larger share of zeros, draws from one component blur the clusters, so it is first split as it is."""
FIRST_COMPONENTS = 4
"""It is split into no more, since further ones would each take the rows that lost some part."""
EXACT_RIVALS = 3
BRIEF_STEPS = 4
"""The EM steps on the true rows before the gaps are filled again."""


def search_despite_gaps(
    search: Search,
    fit: Candidate,
    moves: Sequence[Proposer],
    exact_moves: Sequence[Proposer] = (),
    *,
    record: bool = True,
) -> Candidate:
    """Like `run_search`. The `moves` run on filled rows.

    The `exact_moves` run on the true rows. The first takes components out, and the others add some. Without
    any, the number of components stays as it is. A table of mostly zeros gets only these, since filled rows
    would say more of the draws than of it.
    """
    if not fit.rows.n_incomplete:
        return run_search(search, fit, moves, record=record)
    exact_moves = [partial(_on_true_rows, move) for move in exact_moves]
    if fit.rows.is_mostly_zeros:
        return run_search(search, fit, exact_moves or moves, record=record)
    aside, clusters, like = search.aside(), fit.responsibilities, fit.parameters
    if fit.size == 1 and np.mean(fit.rows.values <= 0) > MANY_ZEROS:
        # These components may stand in for a nest, so they give the draws and not the start.
        few = replace(search, max_components=min(search.max_components, FIRST_COMPONENTS))
        fit = run_search(few, fit, exact_moves[1:], record=record)
        aside.n_steps = few.n_steps
    rival = fit
    for _ in range(ROUNDS):
        aside.best_of_size.clear()  # Those fits were of other draws.
        start = aside.settle(rival.drawn, from_responsibilities(rival.drawn, clusters, like))
        if (found := run_search(aside, start, moves)) is start and found.size == rival.size:
            break
        family = fit.rows.family.shaped_like(found.rows.family).replace(priors=found.rows.family.priors)
        # On the true rows, the components that held only bad draws starve.
        brief = replace(aside, max_steps=min(aside.max_steps, BRIEF_STEPS))
        rival = brief.settle(fit.rows.with_family(family), family.resumed(found.parameters))
        rival = _without_starved(brief, rival) if exact_moves else rival
        clusters, like = rival.responsibilities, rival.parameters
    search.n_steps = aside.n_steps
    if rival is not fit:
        rival = search.settle(rival.rows, rival.parameters, against=fit)
        if rival.n_spurious:
            rival = run_search(search, rival, exact_moves[:1], record=False)
        accepted = rival.is_better_than(fit)
        if record:
            search.note("fill gaps and search", (), rival, accepted)
        fit = rival if accepted else fit
    return run_search(search, fit, exact_moves, record=record)


def _on_true_rows(move: Proposer, search: Search, fit: Candidate) -> Iterator[Rival]:
    """A move's first few rivals. One that loses only by starved components is offered without them."""
    for name, components, rival in islice(move(search, fit), EXACT_RIVALS):
        if fit.n_starved < rival.n_starved and rival.score < fit.score:
            rival = _without_starved(search, rival)
        yield Rival(name, components, rival)


def _without_starved(search: Search, fit: Candidate) -> Candidate:
    """As the others take up their rows, and learn a chance of dropout from them, more may starve."""
    while 0 < fit.n_starved < fit.size:
        fit = search.settle(fit.rows, take(fit.parameters, fit.state.sums["n"] >= FEWEST_ROWS))
    return fit


def with_borrowing(sample: Rows, parameters: Parameters, posed: Family) -> Family:
    """The sample's family, with the prior that was `posed` if some component misses a whole column.

    A long table gives up the pooled prior. But such a component has only the others to learn the column from.
    """
    family = sample.family
    if not sample.n_incomplete or not (missing := np.isnan(sample.values)).any():
        return family
    n_present = (responsibilities(sample, parameters).T * sample.weights) @ ~missing[:, missing.any(0)]
    if n_present.min() >= FEWEST_ROWS:
        return family
    return family.replace(priors={**family.priors, "concentration": posed.priors["concentration"]})
