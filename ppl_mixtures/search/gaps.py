"""Searches a table that has zeros or missing cells, by structural EM (Friedman, 1998).

Rows with gaps cost many times as much to score as complete ones. So the gaps are filled with draws from the
current fit, the moves run on the filled rows, and only their result is judged on the rows as they are.
"""

from collections.abc import Sequence

import numpy as np

from ppl_mixtures.families import Family, Parameters
from ppl_mixtures.fitting.e_step import responsibilities
from ppl_mixtures.fitting.initialize import from_responsibilities
from ppl_mixtures.fitting.rows import Rows
from ppl_mixtures.search.search import FEWEST_ROWS, Candidate, Proposer, Search, run_search

ROUNDS = 3
"""The most times that the gaps are filled, each time from a better fit."""


def search_despite_gaps(
    search: Search,
    fit: Candidate,
    moves: Sequence[Proposer],
    exact_moves: Sequence[Proposer] = (),
    *,
    record: bool = True,
) -> Candidate:
    """Like `run_search`. If the gaps were filled, the `exact_moves` then mend what their draws got wrong.

    A table of mostly zeros is searched as it is, since filled rows would say more of the draws than of it.
    """
    if not fit.rows.n_incomplete or fit.rows.is_mostly_zeros:
        return run_search(search, fit, moves, record=record)
    found = _search_filled(aside := search.aside(), fit, moves)
    search.n_steps = aside.n_steps
    if found:
        rival = search.settle(*found, against=fit)
        if rival.n_spurious:
            rival = run_search(search, rival, exact_moves, record=False)
        accepted = rival.is_better_than(fit)
        if record:
            search.note("fill gaps and search", (), rival, accepted)
        fit = rival if accepted else fit
    return run_search(search, fit, exact_moves, record=record)


def _search_filled(
    search: Search, fit: Candidate, moves: Sequence[Proposer]
) -> tuple[Rows, Parameters] | None:
    """The rows with the tree and units that the moves found, and a start. None if no move was accepted."""
    rows, found = fit.rows, fit
    for _ in range(ROUNDS):
        filled = rows.completed(found.parameters, found.responsibilities)
        search.best_of_size.clear()  # Those fits were of other draws.
        start = search.settle(filled, from_responsibilities(filled, found.responsibilities, found.parameters))
        if (better := run_search(search, start, moves)) is start:
            break
        found, family = better, better.rows.family
        rows = rows.with_family(rows.family.shaped_like(family).replace(priors=family.priors))
    return None if found is fit else (rows, rows.family.resumed(found.parameters))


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
