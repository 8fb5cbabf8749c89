"""A tree as index arrays, and the two sums that run along it."""

from itertools import chain
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy import sparse

from ppl_mixtures.arrays import AnyArray, logsumexp_by_index, namespace, sum_by_index

MANY_ROWS = 200
"""With more, NumPy adds up the branches faster one by one than by scattering."""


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
        if self._is_small_and_known() and isinstance(leaves, jax.Array):
            membership = self.masses(np.eye(self.n_leaves)).astype(leaves.dtype)
            return jnp.matmul(leaves, membership, precision="highest")
        if namespace(leaves, self.block) is np and leaves.ndim == 2 and len(leaves) > MANY_ROWS:
            masses = np.zeros((self.n_blocks, len(leaves)))
            for child, parent in zip(chain(leaves.T, masses), self.block.tolist(), strict=False):
                masses[parent] += child
            return masses.T
        return self.accumulate(sum_by_index(leaves, self.block[: self.n_leaves], self.n_blocks))

    def _is_small_and_known(self) -> bool:
        """Whether a leaves x blocks matrix is at hand, and a product with it beats scattering."""
        return isinstance(self.block, np.ndarray) and self.n_blocks > 1 and self.n_leaves <= 128

    def log_masses(self, log_leaves: Float[Array, "*batch leaves"]) -> Float[Array, "*batch blocks"]:
        """`log(masses(exp(log_leaves)))` without underflow. JAX only."""
        logs = logsumexp_by_index(log_leaves, self.block[: self.n_leaves], self.n_blocks)
        for ancestor in self.jumps:
            targets = jnp.concatenate([jnp.arange(self.n_blocks), ancestor])
            logs = logsumexp_by_index(jnp.concatenate([logs, logs], -1), targets, self.n_blocks + 1)[..., :-1]
        return logs

    def branch_sums(self, leaves: Float[AnyArray, "*batch leaves"]) -> Float[AnyArray, "*batch branches"]:
        """The sum of the leaves under each branch."""
        return namespace(leaves, self.block).concatenate([leaves, self.masses(leaves)[..., :-1]], -1)

    def path_sums(self, branches: Float[AnyArray, "*batch branches"]) -> Float[AnyArray, "*batch branches"]:
        """The sum of the branch values from the root down to each branch, itself included."""
        xp = namespace(branches, self.block)
        nothing = xp.zeros_like(branches[..., :1])
        above = xp.concatenate([branches[..., self.n_leaves :], nothing], -1)
        for ancestor in self.jumps:
            above = above + xp.concatenate([above, nothing], -1).take(ancestor, -1)
        return branches + above.take(self.block, -1)


def matching_branches(layout: Layout, other: Layout) -> Int[np.ndarray, " branches"] | None:
    """For each branch, the one in `other` with the same leaves under it; None if the topologies differ."""
    n_leaves = layout.n_leaves
    if (n_leaves, layout.n_blocks) != (other.n_leaves, other.n_blocks):
        return None
    match = {leaf: leaf for leaf in range(n_leaves)}
    other_parents = (other.block + n_leaves).tolist()
    for branch, parent in enumerate((layout.block + n_leaves).tolist()):
        if match[branch] == len(other_parents):
            return None
        if match.setdefault(parent, other_parents[match[branch]]) != other_parents[match[branch]]:
            return None
    return np.array([match[branch] for branch in range(len(other_parents))])


def ancestors(layout: Layout) -> sparse.csr_array:
    """Marks the inner nodes above each leaf."""
    leaf, node = np.arange(layout.n_leaves), layout.block[: layout.n_leaves]
    pairs = []
    while len(leaf):
        pairs.append([leaf, node])
        nest = node < layout.n_blocks - 1
        leaf, node = leaf[nest], layout.block[layout.n_leaves + node[nest]]
    leaves, nodes = np.hstack(pairs)
    return sparse.csr_array((np.ones(len(leaves)), (leaves, nodes)), (layout.n_leaves, layout.n_blocks))


def common_ancestors(layout: Layout) -> Int[np.ndarray, "leaves leaves"]:
    """The lowest node above each pair of leaves. Nodes are numbered as branches, and then the root."""
    n_leaves = layout.n_leaves
    lowest = np.diag(np.arange(n_leaves, dtype=np.int32))
    under = {leaf: [leaf] for leaf in range(n_leaves)}
    for branch, parent in enumerate((layout.block + n_leaves).tolist()):
        arriving, present = under.pop(branch), under.setdefault(parent, [])
        lowest[np.ix_(arriving, present)] = lowest[np.ix_(present, arriving)] = parent
        present += arriving
    return lowest
