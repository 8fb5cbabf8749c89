"""A tree as index arrays, and the two sums that run along it."""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int

from ppl_mixtures.arrays import AnyArray, namespace, sum_by_index


class Layout(NamedTuple):
    """A tree's topology as arrays, so that compiled code can take it as an argument.

    Nests are the inner nodes, children before parents. `blocks` counts the nests and then the root.
    Both sums double their reach at each step: they take log2(depth) steps and never subtract.
    """

    block: Int[AnyArray, " branches"]
    """The inner node that each branch hangs from."""
    jumps: Int[AnyArray, "steps blocks"]
    """Row `i` holds each inner node's ancestor `2 ** i` levels up, or `blocks` if there is none."""

    @classmethod
    def of(cls, block: Int[np.ndarray, " branches"], n_leaves: int) -> Self:
        """The layout of the tree in which branch `e` hangs from inner node `block[e]`."""
        n_blocks = len(block) - n_leaves + 1
        ancestor = np.append(block[n_leaves:], [n_blocks, n_blocks])
        jumps = []
        while (ancestor < n_blocks).any():
            jumps.append(ancestor[:-1])
            ancestor = ancestor[ancestor]
        return cls(block.astype(np.int32), np.array(jumps, np.int32).reshape(-1, n_blocks))

    @property
    def n_blocks(self) -> int:
        return self.jumps.shape[1]

    @property
    def n_leaves(self) -> int:
        return len(self.block) - self.n_blocks + 1

    def accumulate(self, values: Float[AnyArray, "*batch blocks"]) -> Float[AnyArray, "*batch blocks"]:
        """Each inner node's value plus those of all the inner nodes under it."""
        for ancestor in self.jumps:
            values = values + sum_by_index(values, ancestor, self.n_blocks + 1)[..., :-1]
        return values

    def masses(self, leaves: Float[AnyArray, "*batch leaves"]) -> Float[AnyArray, "*batch blocks"]:
        """The sum of the leaves under each inner node."""
        return self.accumulate(sum_by_index(leaves, self.block[: self.n_leaves], self.n_blocks))

    def path_sums(self, branches: Float[AnyArray, "*batch branches"]) -> Float[AnyArray, "*batch branches"]:
        """The sum of the branch values from the root down to each branch, itself included."""
        xp = namespace(branches, self.block)
        nothing = xp.zeros_like(branches[..., :1])
        above = xp.concatenate([branches[..., self.n_leaves :], nothing], -1)
        for ancestor in self.jumps:
            above = above + xp.concatenate([above, nothing], -1)[..., ancestor]
        return branches + above[..., self.block]
