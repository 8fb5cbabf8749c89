"""Reads the trees of scikit-bio, DendroPy and Biopython by their attributes, without importing them."""

from typing import Any

from ppl_mixtures.trees.newick import is_support_value
from ppl_mixtures.trees.outline import ROOT, Outline


def outline_of_foreign(tree: Any) -> Outline | None:
    """The outline of another package's tree, or of one of its nodes. None for anything else."""
    top = tree.root if hasattr(tree, "rooted") and hasattr(tree, "root") else getattr(tree, "seed_node", tree)
    if _children(top) is None:
        return None
    outline = Outline()
    pending = [(ROOT, top)]
    while pending:
        parent, node = pending.pop()
        children, name = _children(node) or [], _name(node)
        if not children and not name:
            raise ValueError(f"The {type(tree).__name__} has a leaf without a name; name it or remove it.")
        copy = outline.add(parent, "" if children and is_support_value(name) else name)
        pending += [(copy, child) for child in reversed(children)]
    return outline


def _children(node: Any) -> list[Any] | None:
    if hasattr(node, "child_nodes"):  # DendroPy
        return node.child_nodes()
    children = getattr(node, "clades", getattr(node, "children", None))  # Biopython, scikit-bio
    return children if isinstance(children, list) and hasattr(node, "name") else None


def _name(node: Any) -> str:
    name = (node.taxon or node).label if hasattr(node, "child_nodes") else node.name
    return "" if name is None else str(name)
