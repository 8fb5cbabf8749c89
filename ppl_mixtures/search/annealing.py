"""Generalized EM: deterministic annealing, and one fit for each number of components."""

from collections.abc import Sequence

import numpy as np

from ppl_mixtures.fitting.rows import Rows
from ppl_mixtures.search.cuts import CUTS
from ppl_mixtures.search.moves import propose_splits, split
from ppl_mixtures.search.search import Candidate, Search, is_higher, is_shorter
from ppl_mixtures.search.sizing import from_k_means, one_component, shrink
from ppl_mixtures.search.structure import relearn

JITTER = 0.1
PATIENCE = 2
"""The sweep ends after this many sizes in a row fail to shorten the message."""


def anneal(search: Search, fit: Candidate, schedule: Sequence[float]) -> Candidate:
    """Softens the responsibilities by each exponent in turn, and keeps the result only if it is better.

    Components that a low exponent has merged cannot part again by themselves, so each stage jitters them.
    """
    if fit.size == 1 or not len(schedule):
        return fit
    annealed = fit
    for exponent in (*(exponent for exponent in schedule if exponent < 1), 1.0):
        a = annealed.parameters["concentration"]
        jittered = a * np.exp(JITTER * search.random.standard_normal(a.shape) / np.sqrt(1 + a))
        annealed = search.settle(fit.rows, annealed.parameters | {"concentration": jittered}, 100, exponent)
    return annealed if search.note("anneal", (), annealed, is_higher(annealed, fit)) else fit


def sweep_sizes(search: Search, rows: Rows, schedule: Sequence[float]) -> Candidate:
    """Fits one component, two, and so on, each from k-means and from the best split of the last size."""
    best = last = one_component(search, rows)
    fits = [best]
    while last.size < min(search.max_components, best.size + PATIENCE, len(rows)):
        starts = [split(search, last, proposal) for proposal in propose_splits(search, last, CUTS)[:1]]
        starts.append(from_k_means(search, last.rows, last.size + 1, record=False))
        last = relearn(search, min(starts, key=lambda fit: (fit.n_spurious, fit.length)), record=False)
        fits.append(last)
        if search.note("add", (), last, is_shorter(last, best)):
            best = last
    # Annealing comes last, so that it cannot lead the sweep away from what plain EM finds.
    for fit in fits[max(best.size - 2, 0) : best.size + 1]:
        if is_shorter(annealed := anneal(search, fit, schedule), best):
            best = annealed
    # A smaller size may have lost only because its tree and units were learned first.
    return shrink(search, best) if search.learns_structure else best
