"""Matches columns by name: to the fitted columns, and to the leaves of a tree."""

import os
from typing import Any

from ppl_mixtures.tables.table import Columns
from ppl_mixtures.trees import Tree
from ppl_mixtures.trees.matching import match_names
from ppl_mixtures.trees.names import is_group, listing
from ppl_mixtures.trees.newick import is_newick

_BY_POSITION = "To match by position instead, pass X.to_numpy()."


def fitted_order(columns: Columns, fitted: Columns) -> list[int] | None:
    """Where each fitted column is among `columns`; None if they are in place already."""
    problems = []
    if len(columns.names) != len(fitted.names):
        problems.append(
            f"X has {len(columns.names)} features, but ppl_mixtures is expecting {len(fitted.names)} "
            "features as input."
        )
    if not (columns.named and fitted.named) or columns.names == fitted.names:
        if problems:
            raise ValueError(f"{problems[0]} Pass the columns it was fitted on: {listing(fitted.names)}.")
        return None
    matches = match_names(fitted.names, columns.names)
    if missing := [name for name in fitted.names if name not in matches]:
        problems.append(f"X lacks the fitted columns {listing(missing)}; add them.")
    used = set(matches.values())
    if extra := [name for name in columns.names if name not in used]:
        problems.append(
            f"X has the columns {listing(extra)}, which the fit has not seen; drop or rename them."
        )
    if problems:
        raise ValueError(" ".join(problems if matches else [*problems, _BY_POSITION]))
    position = {name: j for j, name in enumerate(columns.names)}
    order = [position[matches[name]] for name in fitted.names]
    return None if order == sorted(order) else order


def match_tree(tree: Any, columns: Columns) -> Tree:
    """The user's `tree` argument as a Tree with one leaf for each column, in the columns' order.

    `tree` is a Tree, Newick text or its path, nested lists or dicts, "flat" or "cascade". Leaves take the
    spelling of their columns, and those without a column are pruned. Columns without names are the leaves
    by position, and the tree keeps its own names.

    >>> match_tree("((a,b)L,(c,d)R);", Columns(("D", "C", "A"), named=True)).branches
    ('D', 'C', 'A', 'R')
    """
    tree = _as_tree(tree, columns)
    if not columns.named:
        if len(tree.leaves) != len(columns.names):
            raise ValueError(
                f"X has {len(columns.names)} columns without names, and the tree has {len(tree.leaves)} "
                f"leaves ({listing(tree.leaves)}); pass one column a leaf in that order, or a DataFrame with "
                "names."
            )
        return tree
    leaf_of = match_names(columns.names, tree.leaves)
    if lacking := [name for name in columns.names if name not in leaf_of]:
        used = set(leaf_of.values())
        spare = [leaf for leaf in tree.leaves if leaf not in used]
        raise ValueError(
            f"The tree has no leaves for the columns {listing(lacking)}; add them to the tree, or drop or "
            "rename them."
            + (f" Its leaves without a column are {listing(spare)}." if spare else "")
            + ("" if leaf_of else f" {_BY_POSITION}")
        )
    tree = tree.prune([leaf_of[name] for name in columns.names])
    nests = tuple(f"{nest} (nest)" if nest in leaf_of else nest for nest in tree.nests)
    return Tree(columns.names, nests, tree.parents)


def _as_tree(tree: Any, columns: Columns) -> Tree:
    if isinstance(tree, Tree):
        return tree
    if is_group(tree):
        return Tree.from_nested(tree)
    if tree in ("flat", "cascade"):
        return Tree.flat(columns.names) if tree == "flat" else Tree.cascade(columns.names)
    if tree == "learn":
        raise ValueError("tree='learn' needs a fit to learn from; here, pass a tree, 'flat' or 'cascade'.")
    if isinstance(tree, str | os.PathLike) and is_newick(tree):
        return Tree.from_newick(tree)
    raise ValueError(
        f"tree={listing([tree])} is not one of 'flat', 'cascade' and 'learn', nor a Tree, nested lists, "
        "Newick text or the path of a file that exists."
    )
