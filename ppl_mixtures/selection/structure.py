"""Alternates the fit with searches for a better tree and better units."""

from dataclasses import replace

import numpy as np

from ppl_mixtures.inference.start import from_memberships, stand_ins
from ppl_mixtures.selection.search import TOLERANCE, Candidate, Search
from ppl_mixtures.selection.tree_search import learn_tree
from ppl_mixtures.selection.units import learn_units

MAX_ROUNDS = 15
FEW_COLUMNS = 32
"""With more, a tree is built afresh only in the first round."""


def relearn(search: Search, fit: Candidate, *, record: bool = True, enough: float = 5.0) -> Candidate:
    """Proposes structures under the current responsibilities until one saves under `enough` nats."""
    for attempt in range(MAX_ROUNDS * search.learns_structure):
        if (rival := _propose(search, fit, attempt == 0 or fit.rows.values.shape[1] <= FEW_COLUMNS)) is None:
            break
        # A better tree may starve the components that stood in for it; later moves remove them.
        gain = fit.length - rival.length
        better = gain > 5 * TOLERANCE
        if record:
            search.note("relearn", (), rival, better)
        if better:
            fit = rival
        if not better or gain < enough:
            break
    return fit


def refine(search: Search, fit: Candidate) -> Candidate:
    """Units and memberships close in on each other slowly, so the last search for units goes on longer."""
    return relearn(replace(search, learn_tree=False), fit, enough=0.2) if search.learn_units else fit


def _propose(search: Search, fit: Candidate, afresh: bool) -> Candidate | None:
    rows, family, log_scale = fit.rows, fit.rows.family, fit.parameters.log_scale
    x = stand_ins(rows, fit.parameters, fit.memberships)
    shares = fit.memberships.T * rows.weights + 1e-12 / len(x)
    skew = 0.0 if log_scale is None else log_scale - shares @ np.log(x.sum(1)) / shares.sum(1)
    if search.learn_tree:
        family = replace(
            family,
            tree=learn_tree(x, shares, family.penalty._replace(tail=0.0), family.tree, afresh=afresh),
            tree_is_learned=True,
        )
    if search.learn_units:
        family = learn_units(family, x, shares, skew)
    elif family.tree == rows.family.tree:
        return None
    rows = rows.read_as(family)
    return search.settle(rows, from_memberships(rows, fit.memberships, skew), max_steps=30)
