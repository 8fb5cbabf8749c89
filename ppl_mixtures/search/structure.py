"""The moves that learn the tree and the units, under the current responsibilities."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from ppl_mixtures.blocks.priors import GammaPrior
from ppl_mixtures.fitting.initialize import from_responsibilities
from ppl_mixtures.search.search import Candidate, Rival, Search, run_search
from ppl_mixtures.search.tree_search import joined_tree, learn_tree
from ppl_mixtures.search.units import learn_units
from ppl_mixtures.trees import Tree

TreeFinder = Callable[[np.ndarray, np.ndarray, GammaPrior, Tree], Tree]

FEW_COLUMNS = 32
"""With more, a tree that needs no units is seldom better than the current one, and costs much more."""


def restructure(search: Search, fit: Candidate) -> Iterator[Rival]:
    """Improves the tree and the units. The tree is also built afresh, if it is flat or the size is new."""
    if any(search.learned):
        afresh = search.is_first_try("build a tree", fit.size) or not fit.rows.family.tree.nests
        yield from _propose(search, fit, partial(learn_tree, afresh=afresh), "relearn")


def untangle(search: Search, fit: Candidate) -> Iterator[Rival]:
    """Wrong units and a wrong tree can hold each other in place, so this starts from a unit-free tree."""
    if (
        all(search.learned)
        and fit.rows.values.shape[1] <= FEW_COLUMNS
        and search.is_first_try("untangle", fit.size)
    ):
        for move, components, rival in _propose(search, fit, joined_tree, "untangle"):
            yield Rival(move, components, relearn(search, rival))


def relearn(search: Search, fit: Candidate) -> Candidate:
    """Repeats `restructure` while it gains, off the record."""
    return run_search(search, fit, [restructure], record=False)


def _propose(search: Search, fit: Candidate, find_tree: TreeFinder, move: str) -> Iterator[Rival]:
    rows, family = fit.rows, fit.rows.family
    x = fit.completed.family.latent_rows(fit.completed.values, fit.parameters, fit.responsibilities)
    weights = fit.responsibilities * rows.weights + 1e-12 / len(x)
    if search.learned.tree:
        family = family.replace(tree=find_tree(x, weights, family.tree_prior, family.tree))
    if search.learned.units:
        family = learn_units(family, x, weights, fit.parameters)
    elif family.tree == rows.family.tree:
        return
    rows = rows.with_family(family)
    yield Rival(
        move, (), search.settle(rows, from_responsibilities(rows, fit.responsibilities, fit.parameters))
    )
