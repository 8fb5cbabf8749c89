"""Matches a table's columns to the fitted columns, and to the leaves of a tree."""

from ppl_mixtures.tables.table import Columns
from ppl_mixtures.trees import Tree
from ppl_mixtures.trees.matching import Index, column_order, has_no_names, match_names
from ppl_mixtures.trees.names import listing
from ppl_mixtures.trees.newick import is_newick


def fitted_order(columns: Columns, fitted: Columns, index: Index | None = None) -> list[int] | None:
    """Where each fitted column is among `columns`; None if they are in place already."""
    count, problem = len(fitted.names), ""
    if len(columns.names) != count:  # scikit-learn's checks expect these words.
        problem = (
            f"X has {len(columns.names)} features, but ppl_mixtures is expecting {count} features as input. "
        )
    try:
        labels = columns.names if columns.named else None
        order = column_order(labels, fitted.names, "X", chosen_names=fitted.named)
    except ValueError as error:
        raise ValueError(f"{problem}{error}{_if_transposed(index, fitted.names)}") from None
    if problem:
        raise ValueError(f"{problem}Pass these columns: {listing(fitted.names)}.")
    return order


def match_tree(tree: object, columns: Columns, index: Index | None = None) -> Tree:
    """The user's `tree` argument as a Tree with one leaf for each column, in the columns' order.

    `tree` is "flat", "cascade" or anything that `Tree.of` takes. Leaves take the spelling of their columns,
    and those without a column are pruned. Columns without names are the leaves by position, and the tree
    keeps its own names. The table's `index` only serves to word an error.

    >>> match_tree("((a,b)L,(c,d)R);", Columns(("D", "C", "A"), named=True)).branches
    ('D', 'C', 'A', 'R')
    """
    tree = _as_tree(tree, columns)
    leaf_of = match_names(columns.names, tree.leaves) if columns.named else {}
    if not leaf_of and (not columns.named or has_no_names(columns.names, tree.leaves)):
        if len(tree.leaves) != len(columns.names):
            raise ValueError(
                f"X has {len(columns.names)} columns without names that match the tree, which has "
                f"{len(tree.leaves)} leaves ({listing(tree.leaves)}); pass one column a leaf in that order, "
                f"or a DataFrame with their names.{_if_transposed(index, tree.leaves)}"
            )
        return tree.with_leaf_names(columns.names) if columns.named else tree
    if lacking := [name for name in columns.names if name not in leaf_of]:
        used = set(leaf_of.values())
        spare = [leaf for leaf in tree.leaves if leaf not in used]
        other_way = _if_transposed(index, tree.leaves) or " To match by position instead, pass X.to_numpy()."
        raise ValueError(
            f"The tree has no leaves for the columns {listing(lacking)}; add them to the tree, or drop or "
            "rename them."
            + (f" Its leaves without a column are {listing(spare)}." if spare else "")
            + ("" if leaf_of else other_way)
        )
    return tree.prune([leaf_of[name] for name in columns.names]).with_leaf_names(columns.names)


def _if_transposed(index: Index | None, names: tuple[str, ...]) -> str:
    if index is None or len(match_names([str(label) for label in index[:2]], names)) < 2:
        return ""
    return " The rows of X have those names, so it seems to be transposed; pass X.T."


def _as_tree(tree: object, columns: Columns) -> Tree:
    if not isinstance(tree, str) or (tree not in ("flat", "cascade", "learn") and is_newick(tree)):
        return Tree.of(tree)
    if tree in ("flat", "cascade"):
        return Tree.flat(columns.names) if tree == "flat" else Tree.cascade(columns.names)
    if tree == "learn":
        raise ValueError("tree='learn' needs a fit to learn from; here, pass a tree, 'flat' or 'cascade'.")
    raise ValueError(
        f"tree={listing([tree])} is not one of 'flat', 'cascade' and 'learn', nor Newick text or the path of "
        "a file that exists."
    )
