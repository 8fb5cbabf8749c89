"""What the fields of a `Tree` must satisfy."""

from collections import Counter
from numbers import Integral
from types import UnionType
from typing import Any

from ppl_mixtures.trees.names import check_leaf_count, is_blank, is_group, items_in_order, listing, repeated
from ppl_mixtures.trees.outline import Fields


def valid_fields(leaves: object, nests: object, parents: object, aliases: object) -> Fields:
    """The fields as tuples of plain strings and integers, or a ValueError."""
    leaves, nests = _items(leaves, "leaves", str, "names"), _items(nests, "nests", str, "names")
    parents = _items(parents, "parents", Integral, "integers")
    leaves, nests, parents = tuple(map(str, leaves)), tuple(map(str, nests)), tuple(map(int, parents))
    check_leaf_count(len(leaves))
    branches, root = leaves + nests, len(nests)
    if repeats := repeated(branches):
        raise ValueError(f"The tree uses the names {listing(repeats)} more than once; rename the repeats.")
    if len(parents) != len(branches):
        raise ValueError(
            f"The tree has {len(branches)} branches but {len(parents)} parents; give one for each."
        )
    for branch, parent in enumerate(parents):
        lowest = max(0, branch - len(leaves) + 1)
        if not lowest <= parent <= root:
            raise ValueError(
                f"The parent of {branches[branch]!r} is {parent}, but must be from {lowest} to {root} (the "
                "root): nests come after their children."
            )
    sizes = Counter(parents)
    for node, name in enumerate([*nests, "root"]):
        if sizes[node] < 2:
            raise ValueError(f"Node {name!r} needs at least 2 children and has {sizes[node]}; remove it.")
    known, pairs = {*branches, ""}, _items(aliases, "aliases", list | tuple, "pairs of names")
    for pair in pairs:
        if len(pair) != 2 or not all(isinstance(name, str) for name in pair) or pair[1] not in known:
            raise ValueError(f"The alias {listing([pair])} must be a name, and then a branch of the tree.")
    return leaves, nests, parents, tuple(map(tuple, pairs))


def _items(values: object, field: str, kind: type | UnionType, plural: str) -> list[Any]:
    if not is_group(values):
        raise ValueError(f"A tree's {field} must be a sequence of {plural}, not {listing([values])}.")
    items = items_in_order(values)
    for i, item in enumerate(items):
        if not isinstance(item, kind) or isinstance(item, bool) or is_blank(item):
            raise ValueError(f"A tree's {field} must be {plural}, but {field}[{i}] is {listing([item])}.")
    return items
