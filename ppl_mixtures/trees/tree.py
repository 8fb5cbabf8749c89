"""The `Tree` class."""

import html
import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from ppl_mixtures.trees.drawing import draw
from ppl_mixtures.trees.layout import Layout
from ppl_mixtures.trees.linkage import outline_of_linkage
from ppl_mixtures.trees.names import check_leaf_count, listing, read_names, read_names_or_count, repeated
from ppl_mixtures.trees.nested import outline_of_nested
from ppl_mixtures.trees.newick import outline_of_newick, write_newick
from ppl_mixtures.trees.outline import ROOT, Outline
from ppl_mixtures.trees.taxonomy import outline_of_taxonomy
from ppl_mixtures.trees.validation import valid_fields

MAX_DELTA_CELLS = 100_000_000


@dataclass(frozen=True)
class Tree:
    """A rooted tree whose leaves are the parts of a composition. Immutable, hashable, static under jit.

    Attributes:
        leaves: The parts, in the order of an observation's last axis. It is free of the topology.
        nests: The inner nodes other than the root, children before parents.
        parents: For each branch, the index in `nests` of the node that it hangs from; `len(nests)` is
            the root.
    """

    leaves: tuple[str, ...]
    nests: tuple[str, ...]
    parents: tuple[int, ...]

    def __post_init__(self) -> None:
        leaves, nests, parents = valid_fields(self.leaves, self.nests, self.parents)
        vars(self).update(leaves=leaves, nests=nests, parents=parents)

    @classmethod
    def from_outline(cls, outline: Outline) -> Self:
        """The tree of an outline, with single-child nodes skipped and every nest named."""
        return cls(*outline.tidy())

    @classmethod
    def from_newick(cls, source: str | os.PathLike[str]) -> Self:
        """A tree from Newick text or the path of a file. Names are read as written.

        Branch lengths, comments, support values and single-child nodes are dropped. A nest with no name,
        or a repeated one, is called node1, node2, ...

        >>> Tree.from_newick("((x1:0.1,x2:0.2)L,(x3,'x 4')95);").branches
        ('x1', 'x2', 'x3', 'x 4', 'L', 'node1')
        """
        return cls.from_outline(outline_of_newick(source))

    @classmethod
    def from_nested(cls, nested: Any) -> Self:
        """A tree from lists (unnamed nests) and dicts (named nests) of leaf names.

        >>> Tree.from_nested({"L": ["x1", "x2"], "R": ["x3", "x4"]}).branches
        ('x1', 'x2', 'x3', 'x4', 'L', 'R')
        """
        return cls.from_outline(outline_of_nested(nested))

    @classmethod
    def from_taxonomy(cls, table: Any) -> Self:
        """A tree from a table with one row a leaf and one column a rank, the broadest first.

        The leaf names are the index (unless it is unnamed integers), or else the last column; they keep
        the order of the rows. A missing rank is skipped.

        >>> Tree.from_taxonomy([["fruit", "fig"], ["nut", "pecan"], ["fruit", "plum"]]).to_newick()
        '((fig,plum)fruit,pecan);'
        """
        outline, leaves = outline_of_taxonomy(table)
        return cls.from_outline(outline).with_leaf_order(leaves)

    @classmethod
    def from_linkage(cls, linkage: ArrayLike, names: Iterable[str] | int) -> Self:
        """The binary tree of a SciPy linkage matrix over `names`. The leaves keep that order."""
        leaves = read_names_or_count(names)
        return cls.from_outline(outline_of_linkage(linkage, leaves)).with_leaf_order(leaves)

    @classmethod
    def flat(cls, names_or_count: Iterable[str] | int) -> Self:
        """Every leaf under the root: the tree of a Dirichlet. A count gives the leaves x1, x2, ..."""
        leaves = read_names_or_count(names_or_count)
        return cls(leaves, (), (0,) * len(leaves))

    @classmethod
    def cascade(cls, names_or_count: Iterable[str] | int) -> Self:
        """The comb (x1,(x2,(x3,x4))): the tree of a generalized Dirichlet."""
        leaves = read_names_or_count(names_or_count)
        nested: Any = list(leaves[-2:])
        for leaf in reversed(leaves[:-2]):
            nested = [leaf, nested]
        return cls.from_nested(nested)

    @property
    def branches(self) -> tuple[str, ...]:
        """Leaves, then nests: the order of a `concentration`."""
        return self.leaves + self.nests

    @cached_property
    def layout(self) -> Layout:
        """The topology as NumPy arrays."""
        return Layout.of(np.array(self.parents), len(self.leaves))

    def with_leaf_order(self, leaves: Sequence[str]) -> Self:
        """The same tree, for observations whose parts come in another order."""
        leaves = self._own_leaves(leaves)
        if len(leaves) < len(self.leaves):
            absent = sorted(set(self.leaves) - set(leaves))
            raise ValueError(f"The new order lacks {listing(absent)}; name each leaf once, or use prune.")
        parent = dict(zip(self.branches, self.parents, strict=True))
        return type(self)(leaves, self.nests, tuple(parent[name] for name in (*leaves, *self.nests)))

    def prune(self, leaves: Iterable[str]) -> Self:
        """The tree on these leaves alone, in the order given. Nests left with one child are skipped.

        >>> Tree.from_newick("((a,b)L,(c,d)R);").prune(["a", "c", "d"]).to_newick()
        '(a,(c,d)R);'
        """
        leaves = self._own_leaves(leaves)
        check_leaf_count(len(leaves))
        if len(leaves) == len(self.leaves):
            return self.with_leaf_order(leaves)
        return self._part(len(self.parents), set(leaves)).with_leaf_order(leaves)

    def subtree(self, name: str) -> Self:
        """The tree under a nest, which becomes its root. The leaves keep their order."""
        if name not in self.nests:
            nests = f"its nests are {listing(self.nests)}" if self.nests else "it is flat"
            raise ValueError(f"The tree has no nest {name!r}; {nests}.")
        part = self._part(self.branches.index(name), set(self.leaves))
        inside = set(part.leaves)
        return part.with_leaf_order([leaf for leaf in self.leaves if leaf in inside])

    def to_newick(self) -> str:
        """Newick text that `from_newick` reads back with the same names and topology.

        Newick orders leaves by the topology; `with_leaf_order(self.leaves)` restores any other order.
        """
        return write_newick(self.branches, self._children)

    def delta(self) -> Float[np.ndarray, "nodes children leaves"]:
        """`delta[s, t, k]` is 1 if child `t` of inner node `s` leads to leaf `k`, and otherwise 0.

        The nodes are `nests` and then the root. A node's children come in the order of `branches`, padded
        with zeros to the largest number of children. The leaves come in the order of `leaves`.

        >>> Tree.from_newick("((a,b)L,c);").delta().astype(int).tolist()
        [[[1, 0, 0], [0, 1, 0]], [[0, 0, 1], [1, 1, 0]]]
        """
        n = len(self.leaves)
        shape = (len(self.nests) + 1, max(map(len, self._children)), n)
        if math.prod(shape) > MAX_DELTA_CELLS:
            raise ValueError(
                f"delta() would have shape {shape}, over the limit of {MAX_DELTA_CELLS:,} cells; "
                "`tree.parents` and `tree.layout` hold the same facts in linear space."
            )
        delta = np.zeros(shape)
        for node, children in enumerate(self._children[n:]):
            for place, child in enumerate(sorted(children)):
                if child < n:
                    delta[node, place, child] = 1
                else:
                    delta[node, place] = delta[child - n].sum(0)
        return delta

    def __str__(self) -> str:
        return draw(self.branches, self._children)

    def __repr__(self) -> str:
        if len(self.leaves) <= 20 and len(newick := self.to_newick()) <= 80:
            return f"<Tree {newick}>"
        return (
            f"<Tree of {len(self.leaves):,} leaves and {len(self.nests):,} nests: {listing(self.leaves, 3)}>"
        )

    def _repr_html_(self) -> str:
        return f'<pre style="line-height: 1.2">{html.escape(str(self))}</pre>'

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        """Leaves the caches behind: a string's hash differs between processes."""
        return type(self), (self.leaves, self.nests, self.parents)

    @cached_property
    def _hash(self) -> int:
        return hash((self.leaves, self.nests, self.parents))

    @cached_property
    def _children(self) -> list[list[int]]:
        """The children of each branch and then of the root, as they are written.

        They follow the order of the leaves, except that nests keep their order among themselves. So a tree
        read back from its Newick text has its `nests` in the same order.
        """
        n = len(self.leaves)
        children: list[list[int]] = [[] for _ in range(len(self.parents) + 1)]
        for branch, parent in enumerate(self.parents):
            children[n + parent].append(branch)
        first_leaf = list(range(n))
        for below in children[n:]:
            nests = iter([child for child in below if child >= n])
            below.sort(key=first_leaf.__getitem__)
            first_leaf.append(first_leaf[below[0]])
            below[:] = [child if child < n else next(nests) for child in below]
        return children

    def _own_leaves(self, leaves: Iterable[str]) -> tuple[str, ...]:
        names, known = read_names(leaves), set(self.leaves)
        if unknown := [name for name in names if name not in known]:
            raise ValueError(
                f"The tree has no leaves {listing(unknown)}; its leaves are {listing(self.leaves)}."
            )
        if repeats := repeated(names):
            raise ValueError(f"The leaves {listing(repeats)} are listed more than once; list each once.")
        return names

    def _part(self, top: int, leaves: set[str]) -> Self:
        """What leads from node `top` down to `leaves`."""
        names = self.branches
        wanted = [leaf in leaves for leaf in self.leaves]
        for children in self._children[len(self.leaves) :]:
            wanted.append(any(wanted[child] for child in children))
        outline = Outline()
        pending = [(top, ROOT)]
        while pending:
            node, copy = pending.pop()
            pending += [
                (child, outline.add(copy, names[child])) for child in self._children[node] if wanted[child]
            ]
        return self.from_outline(outline)
