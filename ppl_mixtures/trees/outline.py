"""The raw list of nodes that every way of describing a tree is first turned into."""

import re
from collections import Counter
from itertools import count

ROOT = 0

Aliases = tuple[tuple[str, str], ...]
Fields = tuple[tuple[str, ...], tuple[str, ...], tuple[int, ...], Aliases]


class Outline:
    """Nodes as someone wrote them, each after its parent. Inner nodes may lack a name or have one child."""

    def __init__(self) -> None:
        self.names: list[str] = [""]
        self.children: list[list[int]] = [[]]
        self.longer_names: dict[int, str] = {}
        """What to call a nest if its name turns out to be used twice."""

    def add(self, parent: int, name: str = "") -> int:
        """Adds a node, and returns its number."""
        self.children[parent].append(len(self.names))
        self.names.append(name)
        self.children.append([])
        return len(self.names) - 1

    def tidy(self) -> Fields:
        """The fields of a `Tree`, with the nodes in the order that Newick text names them."""
        parent: dict[int, int] = {}
        chains: dict[int, list[str]] = {}
        visits = []
        pending = [self._skip_single(ROOT, chains)]
        while pending:
            visits.append(node := pending.pop())
            children = [self._skip_single(child, chains) for child in self.children[node]]
            parent.update(dict.fromkeys(children, node))
            pending += children
        root, *others = visits
        if not others:
            return ((self.names[root],) if root != ROOT else ()), (), (), ()
        leaves = [node for node in reversed(others) if not self.children[node]]
        nests = [node for node in reversed(others) if self.children[node]]
        block = {node: i for i, node in enumerate([*nests, root])}
        leaf_names = tuple(self.names[node] for node in leaves)
        nest_names = self._unique_names(nests, leaf_names)
        aliases = tuple(
            (alias, name)
            for node, name in zip([*leaves, *nests, root], [*leaf_names, *nest_names, ""], strict=True)
            for alias in dict.fromkeys(chains[node])
            if alias != name and alias.strip() and not re.fullmatch(r"node\d+", alias)
        )
        return leaf_names, nest_names, tuple(block[parent[node]] for node in leaves + nests), aliases

    def _skip_single(self, node: int, chains: dict[int, list[str]]) -> int:
        """The end of a chain of single children. It takes the chain's lowest name, and `chains` gets all."""
        names = [self.names[node]]
        while len(self.children[node]) == 1:
            (child,) = self.children[node]
            self.names[child] = self.names[child] or self.names[node]
            names.append(self.names[child])
            node = child
        chains[node] = names
        return node

    def _unique_names(self, nests: list[int], leaves: tuple[str, ...]) -> tuple[str, ...]:
        """Keeps the names that are used once, lengthens others where it can, and numbers the rest."""
        uses = Counter([*(self.names[node] for node in nests), *leaves])
        names = [
            self.names[node] if uses[self.names[node]] == 1 else self.longer_names.get(node, "")
            for node in nests
        ]
        uses = Counter([*names, *leaves])
        fresh = (name for i in count(1) if (name := f"node{i}") not in uses)
        return tuple(name if name.strip() and uses[name] == 1 else next(fresh) for name in names)
