"""The moves that learn the tree and the units, under the current responsibilities."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from ppl_mixtures.blocks.priors import GammaPrior
from ppl_mixtures.families import Family
from ppl_mixtures.fitting.initialize import from_responsibilities
from ppl_mixtures.fitting.rows import Rows
from ppl_mixtures.search.gaps import search_despite_gaps
from ppl_mixtures.search.search import Candidate, Rival, Search
from ppl_mixtures.search.tree_search import joined_tree, learn_tree
from ppl_mixtures.search.units import first_units, learn_units
from ppl_mixtures.trees import Tree

TreeFinder = Callable[[np.ndarray, np.ndarray, GammaPrior, Tree], Tree]

FEW_COLUMNS = 40
"""With more, trees cost so much to build that few are."""


def flattened(search: Search, family: Family) -> Family:
    """The family on a flat tree, unless its tree was given."""
    return family.replace(tree=Tree.flat(family.tree.leaves)) if search.learned.tree else family


def unstructured(search: Search, rows: Rows) -> Family:
    """The family that a search starts from: a flat tree and a guess at the units, unless these are given."""
    family = flattened(search, rows.family)
    if search.learned.units:
        family = family.replace(units=first_units(rows.values, rows.weights))
    return family.with_default_priors(rows.values, rows.weights)


def restructure(search: Search, fit: Candidate) -> Iterator[Rival]:
    """Improves the tree and the units. A wide table's tree is built afresh only once for each size."""
    if any(search.learned) and _is_measured(fit):
        afresh = len(fit.rows.family.tree.leaves) <= FEW_COLUMNS or search.is_first_try(
            "build a tree", fit.size
        )
        yield from _propose(search, fit, partial(learn_tree, afresh=afresh), "relearn")


def relearn_units(search: Search, fit: Candidate) -> Iterator[Rival]:
    """Improves the units on the tree as it is."""
    if search.learned.units and _is_measured(fit):
        yield from _propose(search, fit, lambda x, weights, prior, tree: tree, "relearn")


def untangle(search: Search, fit: Candidate) -> Iterator[Rival]:
    """Wrong units and a wrong tree can hold each other in place, so this tries two trees that need no units.

    They are the neighbour-joining tree and the flat one.
    """
    if (
        all(search.learned)
        and fit.rows.values.shape[1] <= FEW_COLUMNS
        and search.is_first_try("untangle", fit.size)
    ):
        finders: list[TreeFinder] = [joined_tree, lambda x, weights, prior, tree: Tree.flat(tree.leaves)]
        for find_tree in finders[: 1 + bool(fit.rows.family.tree.nests)]:
            [(move, components, rival)] = _propose(search, fit, find_tree, "untangle")
            yield Rival(move, components, relearn(search, rival) if find_tree is joined_tree else rival)


def relearn(search: Search, fit: Candidate) -> Candidate:
    """Repeats `restructure` while it gains, off the record."""
    return search_despite_gaps(search, fit, [restructure], record=False)


def _is_measured(fit: Candidate) -> bool:
    """Trees and units are proposed on completed rows, which say little if most of their cells are made up."""
    return not (fit.rows.n_incomplete and fit.rows.is_mostly_zeros)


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
        move,
        (),
        search.settle(rows, from_responsibilities(rows, fit.responsibilities, fit.parameters), against=fit),
    )
