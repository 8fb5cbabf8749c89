"""Alternates the fit with searches for a better tree and better units."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from ppl_mixtures.blocks.priors import GammaPrior
from ppl_mixtures.fitting.initialize import from_responsibilities
from ppl_mixtures.search.moves import loosen
from ppl_mixtures.search.search import TOLERANCE, Candidate, Search, is_shorter
from ppl_mixtures.search.tree_search import joined_tree, learn_tree
from ppl_mixtures.search.units import learn_units
from ppl_mixtures.trees import Tree

TreeFinder = Callable[[np.ndarray, np.ndarray, GammaPrior, Tree], Tree]

MAX_ROUNDS = 15
FEW_COLUMNS = 32
"""With more, a tree is built afresh only in the first round."""


def relearn(
    search: Search, fit: Candidate, *, record: bool = True, enough: float = 5.0, to_beat: float = np.inf
) -> Candidate:
    """Proposes structures under the current responsibilities until one saves under `enough` nats.

    It also gives up if the rounds that are left, at the last one's pace, would not reach `to_beat`.
    """
    for attempt in range(MAX_ROUNDS * search.learns_structure):
        afresh = attempt == 0 or fit.rows.values.shape[1] <= FEW_COLUMNS
        if (rival := _propose(search, fit, partial(learn_tree, afresh=afresh))) is None:
            break
        # A better tree may starve the components that stood in for it; later moves remove them.
        gain = fit.length - rival.length
        better = gain > 5 * TOLERANCE
        if record:
            search.note("relearn", (), rival, better)
        if better:
            fit = rival
        if not better or gain < enough or fit.length - gain * (MAX_ROUNDS - attempt) > to_beat:
            break
    return fit


def refine(search: Search, fit: Candidate) -> Candidate:
    """The last touches. Units and responsibilities close in slowly, so their search goes on longer."""
    if (loosened := loosen(search, fit)) is not fit:
        search.note("loosen", (), loosened)
        fit = relearn(search, loosened)
    if not search.learn_units:
        return fit
    return relearn(replace(search, learn_tree=False), untangle(search, fit), enough=0.2)


def untangle(search: Search, fit: Candidate) -> Candidate:
    """Wrong units and a wrong tree can hold each other in place, so this starts from a unit-free tree."""
    if not (search.learn_tree and search.learn_units and fit.rows.values.shape[1] <= FEW_COLUMNS):
        return fit
    rival = _propose(search, fit, joined_tree)
    rival = relearn(search, rival, record=False) if rival else fit
    return rival if search.note("untangle", (), rival, is_shorter(rival, fit)) else fit


def _propose(search: Search, fit: Candidate, find_tree: TreeFinder) -> Candidate | None:
    rows, family = fit.rows, fit.rows.family
    x = family.latent_rows(rows.values, fit.parameters, fit.responsibilities)
    weights = fit.responsibilities * rows.weights + 1e-12 / len(x)
    if search.learn_tree:
        family = family.replace(tree=find_tree(x, weights, family.tree_prior, family.tree))
    if search.learn_units:
        family = learn_units(family, x, weights, fit.parameters)
    elif family.tree == rows.family.tree:
        return None
    rows = rows.with_family(family)
    return search.settle(
        rows, from_responsibilities(rows, fit.responsibilities, fit.parameters), max_steps=30
    )
