"""The `Tree` class."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from ppl_mixtures.trees.layout import Layout
from ppl_mixtures.trees.outline import Outline, outline_of_nested

MAX_LEAVES = 100_000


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
        _check_leaf_count(len(self.leaves))
        if repeated := [name for name, count in Counter(self.branches).items() if count > 1]:
            raise ValueError(f"The tree uses the names {repeated[:10]} more than once; rename the repeats.")

    @classmethod
    def from_outline(cls, outline: Outline) -> Self:
        """The tree of an outline, with single-child nodes skipped and every nest named."""
        return cls(*outline.tidy())

    @classmethod
    def from_nested(cls, nested: Any) -> Self:
        """A tree from lists (unnamed nests) and dicts (named nests) of leaf names.

        >>> Tree.from_nested({"L": ["x1", "x2"], "R": ["x3", "x4"]}).branches
        ('x1', 'x2', 'x3', 'x4', 'L', 'R')
        """
        return cls.from_outline(outline_of_nested(nested))

    @classmethod
    def flat(cls, names_or_count: Iterable[str] | int) -> Self:
        """Every leaf under the root: the tree of a Dirichlet. A count gives the leaves x1, x2, ..."""
        leaves = _leaf_names(names_or_count)
        return cls(leaves, (), (0,) * len(leaves))

    @classmethod
    def cascade(cls, names_or_count: Iterable[str] | int) -> Self:
        """The comb (x1,(x2,(x3,x4))): the tree of a generalized Dirichlet."""
        leaves = _leaf_names(names_or_count)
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
        if sorted(leaves) != sorted(self.leaves):
            odd = sorted(set(leaves) ^ set(self.leaves))
            raise ValueError(f"The new order must name each leaf once; it differs in {odd[:10]}.")
        parent = dict(zip(self.branches, self.parents, strict=True))
        return type(self)(tuple(leaves), self.nests, tuple(parent[name] for name in (*leaves, *self.nests)))


def _leaf_names(names_or_count: Iterable[str] | int) -> tuple[str, ...]:
    if isinstance(names_or_count, int | np.integer):
        _check_leaf_count(int(names_or_count))
        return tuple(f"x{i + 1}" for i in range(names_or_count))
    return tuple(map(str, names_or_count))


def _check_leaf_count(count: int) -> None:
    if count < 2:
        raise ValueError(f"A tree needs at least 2 leaves, and this one has {count}.")
    if count > MAX_LEAVES:
        raise ValueError(
            f"A tree may have {MAX_LEAVES:,} leaves, and this one has {count:,}; merge the rarest parts."
        )
