"""The `Tree` class."""

import html
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Self

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from ppl_mixtures.exceptions import warn_about_table
from ppl_mixtures.trees.drawing import draw
from ppl_mixtures.trees.foreign import outline_of_foreign
from ppl_mixtures.trees.layout import Layout
from ppl_mixtures.trees.lineages import without_prefix
from ppl_mixtures.trees.linkage import outline_of_linkage
from ppl_mixtures.trees.names import check_leaf_count, listing, read_names, read_names_or_count, repeated
from ppl_mixtures.trees.nested import outline_of_nested
from ppl_mixtures.trees.newick import outline_of_newick, write_newick
from ppl_mixtures.trees.outline import ROOT, Aliases, Fields, Outline
from ppl_mixtures.trees.taxonomy import outline_of_taxonomy
from ppl_mixtures.trees.validation import valid_fields

MAX_DELTA_CELLS = 100_000_000


@dataclass(frozen=True)
class Tree:
    """A rooted tree whose leaves are the parts of a composition. Immutable, hashable, static under jit.

    Build one with `from_newick`, `from_nested`, `from_taxonomy`, `from_linkage`, `flat`, `cascade` or `of`.
    A *nest* is an inner node other than the root, and a *branch* is a leaf or a nest.

    Attributes
    ----------
    leaves : tuple of str
        The parts, in the order of an observation's last axis. That order is free of the topology.
    nests : tuple of str
        The inner nodes other than the root, children before parents.
    parents : tuple of int
        For each branch, the index in `nests` of the node that it hangs from; `len(nests)` is the root.
    aliases : tuple of (str, str)
        Pairs of a further name and the branch that it means, or "" for the root. A phylum with one class
        splits nothing, so the two are one branch, and the phylum's name is kept here. Trees that differ only
        in their aliases are equal.

    Examples
    --------
    >>> tree = Tree.from_newick("(((a,b)Bacilli)Firmicutes,c);")
    >>> tree.branches, tree.leaves_under("Firmicutes")
    (('a', 'b', 'c', 'Bacilli'), ('a', 'b'))
    """

    leaves: tuple[str, ...]
    nests: tuple[str, ...]
    parents: tuple[int, ...]
    aliases: Aliases = field(default=(), compare=False)

    def __post_init__(self) -> None:
        leaves, nests, parents, aliases = valid_fields(self.leaves, self.nests, self.parents, self.aliases)
        vars(self).update(leaves=leaves, nests=nests, parents=parents, aliases=aliases)

    @classmethod
    def of(cls, tree: object, what: str = "The tree") -> "Tree":
        """A tree from any of the forms that a `tree` argument may take.

        Parameters
        ----------
        tree : Tree, str, path, list, dict or another package's tree
            Text and paths go to `from_newick`, and lists and dicts to `from_nested`. The trees and nodes of
            scikit-bio, DendroPy and Biopython keep their names and topology.
        what : str
            What an error calls the argument.

        Raises
        ------
        ValueError
            For anything else. The message says what it is.
        """
        if isinstance(tree, Tree):
            return tree
        if isinstance(tree, str | os.PathLike):
            return cls.from_newick(tree)
        if outline := outline_of_foreign(tree):
            return cls.from_outline(outline)
        holds_names = getattr(getattr(tree, "dtype", None), "kind", "") in tuple("OUT") and not hasattr(
            tree, "iloc"
        )
        if isinstance(tree, list | tuple | Mapping) or holds_names:
            return cls.from_outline(outline_of_nested(tree))
        kind = (
            "None"
            if tree is None
            else f"a {type(tree).__module__}.{type(tree).__name__}".replace("builtins.", "")
        )
        raise ValueError(
            f"{what} is {kind}; pass a Tree, Newick text or its path, nested lists or dicts, or a tree of "
            "scikit-bio, DendroPy or Biopython. For a table of ranks or lineages use Tree.from_taxonomy, and "
            "for a linkage matrix Tree.from_linkage."
        )

    @classmethod
    def from_outline(cls, outline: Outline) -> Self:
        """The tree of an outline, with single-child nodes skipped and every nest named."""
        return cls(*outline.tidy())

    @classmethod
    def from_newick(cls, source: str | os.PathLike[str]) -> Self:
        """A tree from Newick text. Names are read as written.

        Branch lengths, comments and support values are dropped, and single-child nodes become `aliases`. A
        nest with no name, or a repeated one, is called node1, node2, ...

        Parameters
        ----------
        source : str or path
            The text, or the path of a UTF-8 file. Lines may be wrapped anywhere.

        Raises
        ------
        ValueError
            If the text is malformed. The message gives the line and the column.

        Examples
        --------
        >>> Tree.from_newick("((x1:0.1,x2:0.2)L,(x3,'x 4')95);").branches
        ('x1', 'x2', 'x3', 'x 4', 'L', 'node1')
        """
        return cls.from_outline(outline_of_newick(source))

    @classmethod
    def from_nested(cls, nested: Iterable[object]) -> Self:
        """A tree from lists (unnamed nests) and dicts (named nests) of leaf names.

        Parameters
        ----------
        nested : list, tuple or dict
            Lists and dicts may hold each other to any depth. The leaves keep the order in which they stand.

        Raises
        ------
        ValueError
            If a list is empty, or a name is missing or repeated.

        Examples
        --------
        >>> Tree.from_nested({"L": ["x1", "x2"], "R": ["x3", "x4"]}).branches
        ('x1', 'x2', 'x3', 'x4', 'L', 'R')
        """
        return cls.from_outline(outline_of_nested(nested))

    @classmethod
    def from_taxonomy(cls, table: object) -> Self:
        """A tree from each leaf's lineage, as QIIME, mothur, MetaPhlAn, SILVA or SINTAX writes it.

        Confidences are dropped and unknown ranks are skipped. The leaves keep the order of the rows.

        Parameters
        ----------
        table : DataFrame, Series, dict, list or biom.Table
            One row for each leaf, with its whole lineage in one column, or with one column for each rank
            from the broadest to the finest. The leaf names are the index, unless that is unnamed integers.
            Otherwise they are the last rank's column or, beside whole lineages, the first column of unique
            names or else the lineages themselves.

        Raises
        ------
        ValueError
            If leaf names are missing or repeated, or the ranks are out of order.

        Warns
        -----
        TableWarning
            If the tree comes out flat, or a column may have been misread.

        Examples
        --------
        >>> Tree.from_taxonomy([["fruit", "fig"], ["nut", "pecan"], ["fruit", "plum"]]).to_newick()
        '((fig,plum)fruit,pecan);'
        >>> Tree.from_taxonomy({"a": "B(100);F(97);", "b": "B(100);F(81);", "c": "B(99);P(99);"}).to_newick()
        '((a,b)F,c);'
        """
        outline, leaves = outline_of_taxonomy(table)
        tree = cls.from_outline(outline).with_leaf_order(leaves)
        if not tree.nests and len(leaves) > 2:
            warn_about_table(
                f"No taxon groups some of the leaves ({listing(leaves, 3)}) apart from the rest, so the tree "
                "is flat. Check that those are the leaves, and that ranks are separated by ';' or '|'."
            )
        return tree

    @classmethod
    def from_linkage(cls, linkage: ArrayLike, names: Iterable[str] | int) -> Self:
        """The binary tree of a hierarchical clustering of the parts.

        Parameters
        ----------
        linkage : array of shape (leaves - 1, 4)
            As from `scipy.cluster.hierarchy.linkage(X.T)`.
        names : sequence of str, or int
            The parts in the order that was clustered, which the leaves keep. A count gives x1, x2, ...

        Raises
        ------
        ValueError
            If the matrix is not a linkage over that many parts.
        """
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
        nested: list[object] = list(leaves[-2:])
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
        return type(self)(
            leaves, self.nests, tuple(parent[name] for name in (*leaves, *self.nests)), self.aliases
        )

    def with_leaf_names(self, names: Iterable[str]) -> Self:
        """The same tree with its leaves renamed, in their order. A nest gives up a name that a leaf takes."""
        leaves = read_names(names)
        if len(leaves) != len(self.leaves):
            raise ValueError(f"Got {len(leaves)} names for {len(self.leaves)} leaves; give one for each.")
        taken = set(leaves)
        nests = tuple(f"{nest} (nest)" if nest in taken else nest for nest in self.nests)
        new = dict(zip((*self.branches, ""), (*leaves, *nests, ""), strict=True))
        return type(self)(
            leaves, nests, self.parents, tuple((alias, new[old]) for alias, old in self.aliases)
        )

    def find(self, name: str) -> str:
        """The branch that a name means, or "" for the root.

        The name may be one of `aliases`, and may lack a rank's prefix such as `p__`. A taxon comes before a
        leaf of the same name.

        Raises
        ------
        ValueError
            If no branch has the name, or several do.

        Examples
        --------
        >>> Tree.from_newick("(((a,b)c__Bacilli)p__Firmicutes,c);").find("Firmicutes")
        'c__Bacilli'
        """
        nests = [(nest, nest) for nest in self.nests]
        leaves = [(leaf, leaf) for leaf in self.leaves]
        found: list[str] = []
        for is_bare, pairs in product((False, True), (nests, self.aliases, leaves)):
            matches = (
                branch for each, branch in pairs if (without_prefix(each) if is_bare else each) == name
            )
            found = found or list(dict.fromkeys(matches))
        if len(found) > 1:
            raise ValueError(
                f"{name!r} stands for several branches of the tree; choose from {listing(found)}."
            )
        if not found:
            choices = f"its nests are {listing(self.nests)}" if self.nests else "it is flat"
            raise ValueError(f"The tree has no nest or leaf {name!r}; {choices}.")
        return found[0]

    def names_of(self, name: str) -> tuple[str, ...]:
        """Every name of a branch, from the broadest to its own.

        Examples
        --------
        >>> Tree.from_newick("(((a,b)Bacilli)Firmicutes,c);").names_of("Bacilli")
        ('Firmicutes', 'Bacilli')
        """
        branch = name if name in self._aliases_of else self.find(name)
        return tuple(filter(None, (*self._aliases_of[branch], branch)))

    def leaves_under(self, name: str) -> tuple[str, ...]:
        """The leaves that belong to a branch, which `find` looks up, in their order."""
        return (branch,) if (branch := self.find(name)) in self.leaves else self.subtree(name).leaves

    def prune(self, leaves: Iterable[str]) -> Self:
        """The tree on these leaves alone, in the order given. Nests left with one child become `aliases`.

        Raises
        ------
        ValueError
            If a leaf is unknown or repeated, or fewer than two are left.

        Examples
        --------
        >>> Tree.from_newick("((a,b)L,(c,d)R);").prune(["a", "c", "d"]).to_newick()
        '(a,(c,d)R);'
        """
        leaves = self._own_leaves(leaves)
        check_leaf_count(len(leaves))
        if len(leaves) == len(self.leaves):
            return self.with_leaf_order(leaves)
        return self._part(len(self.parents), set(leaves)).with_leaf_order(leaves)

    def subtree(self, name: str) -> Self:
        """The tree under a nest, which `find` looks up. The leaves keep their order."""
        if not (nest := self.find(name)):
            return self
        if nest in self.leaves:
            raise ValueError(
                f"The tree has no nest {name!r}: that is the single leaf {nest!r}. Use leaves_under."
            )
        part = self._part(self.branches.index(nest), set(self.leaves))
        inside = set(part.leaves)
        return part.with_leaf_order([leaf for leaf in self.leaves if leaf in inside])

    def to_newick(self) -> str:
        """Newick text that `from_newick` reads back with the same branches and topology.

        It holds no `aliases`. Newick orders leaves by the topology; `with_leaf_order(self.leaves)`
        restores any other order.
        """
        return write_newick(self.branches, self._children)

    def delta(self) -> Float[np.ndarray, "nodes children leaves"]:
        """`delta[s, t, k]` is 1 if child `t` of inner node `s` leads to leaf `k`, and otherwise 0.

        The nodes are `nests` and then the root. A node's children come in the order of `branches`, padded
        with zeros to the largest number of children. The leaves come in the order of `leaves`.

        Examples
        --------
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
        return draw(self.branches, self._children, self._aliases_of)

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

    def __reduce__(self) -> tuple[type, Fields]:
        """Leaves the caches behind: a string's hash differs between processes."""
        return type(self), (self.leaves, self.nests, self.parents, self.aliases)

    @cached_property
    def _hash(self) -> int:
        return hash((self.leaves, self.nests, self.parents))

    @cached_property
    def _aliases_of(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {branch: [] for branch in (*self.branches, "")}
        for alias, branch in self.aliases:
            found[branch].append(alias)
        return found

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
        names = (*self.branches, "")
        wanted = [leaf in leaves for leaf in self.leaves]
        for children in self._children[len(self.leaves) :]:
            wanted.append(any(wanted[child] for child in children))
        outline = Outline()
        pending = [(top, ROOT)]
        while pending:
            node, copy = pending.pop()
            for name in (*self._aliases_of[names[node]], names[node]):
                copy = outline.add(copy, name)
            pending += [(child, copy) for child in reversed(self._children[node]) if wanted[child]]
        return self.from_outline(outline)
