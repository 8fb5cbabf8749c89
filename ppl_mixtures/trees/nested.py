"""Reads a tree from nested lists and dicts."""

from collections.abc import Mapping

from ppl_mixtures.trees.names import is_group, items_in_order, listing, read_name
from ppl_mixtures.trees.outline import ROOT, Outline


def outline_of_nested(nested: object) -> Outline:
    """Reads lists and dicts. A dict's keys name its nests, also when the dict stands in a list."""
    if not is_group(nested):
        raise ValueError(
            f"Expected lists or dicts of leaf names, such as [['a', 'b'], 'c'], but got {listing([nested])}; "
            "for Newick text use Tree.from_newick."
        )
    outline = Outline()
    pending = [(ROOT, nested, "the tree")]
    while pending:
        node, content, place = pending.pop()
        items = (
            items_in_order(content) if is_group(content) and not isinstance(content, Mapping) else [content]
        )
        for item in items:
            if isinstance(item, Mapping):
                for key, inner in item.items():
                    name = read_name(key, f"A key in {place}")
                    pending.append((outline.add(node, name), inner, f"nest {name!r}"))
            elif is_group(item):
                pending.append((outline.add(node), item, place))
            else:
                outline.add(node, read_name(item, f"A leaf in {place}"))
        if not outline.children[node]:
            raise ValueError(f"There is an empty list or dict in {place}; put leaf names in it or remove it.")
    return outline
