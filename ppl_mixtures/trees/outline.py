"""The raw list of nodes that every way of describing a tree is first turned into."""

from collections import Counter
from collections.abc import Mapping
from itertools import count
from typing import Any

ROOT = 0


class Outline:
    """Nodes as someone wrote them, each after its parent. Inner nodes may lack a name or have one child."""

    def __init__(self) -> None:
        self.names: list[str | None] = [None]
        self.children: list[list[int]] = [[]]

    def add(self, parent: int, name: str | None = None) -> int:
        """Adds a node, and returns its number."""
        self.children[parent].append(len(self.names))
        self.names.append(name)
        self.children.append([])
        return len(self.names) - 1

    def tidy(self) -> tuple[tuple[str, ...], tuple[str, ...], tuple[int, ...]]:
        """The `leaves`, `nests` and `parents` of a `Tree`, in the order that Newick text names them."""
        parent: dict[int, int] = {}
        visits = []
        pending = [self._skip_single(ROOT)]
        while pending:
            visits.append(node := pending.pop())
            children = [self._skip_single(child) for child in self.children[node]]
            parent.update(dict.fromkeys(children, node))
            pending += children
        root, *others = visits
        leaves = [node for node in reversed(others) if not self.children[node]]
        nests = [node for node in reversed(others) if self.children[node]]
        block = {node: i for i, node in enumerate([*nests, root])}
        leaf_names = tuple(self.names[node] or "" for node in leaves)
        if "" in leaf_names:
            raise ValueError(f"Leaf {leaf_names.index('') + 1} of the tree has no name; name or remove it.")
        parents = tuple(block[parent[node]] for node in leaves + nests)
        return leaf_names, _unique([self.names[node] for node in nests], leaf_names), parents

    def _skip_single(self, node: int) -> int:
        while len(self.children[node]) == 1:
            node = self.children[node][0]
        return node


def _unique(nests: list[str | None], leaves: tuple[str, ...]) -> tuple[str, ...]:
    """Keeps the names that are used once, and numbers the other nests."""
    uses = Counter([*nests, *leaves])
    fresh = (name for i in count(1) if (name := f"node{i}") not in uses)
    return tuple(name if name and uses[name] == 1 else next(fresh) for name in nests)


def outline_of_nested(nested: Any) -> Outline:
    """Reads lists and dicts. A dict's keys name its nests, also when the dict stands in a list."""
    outline = Outline()
    pending = [(ROOT, nested)]
    while pending:
        node, content = pending.pop()
        for item in content if isinstance(content, list | tuple) else [content]:
            if isinstance(item, Mapping):
                pending += [(outline.add(node, str(name)), inner) for name, inner in item.items()]
            elif isinstance(item, list | tuple):
                pending.append((outline.add(node), item))
            else:
                outline.add(node, str(item))
    return outline
