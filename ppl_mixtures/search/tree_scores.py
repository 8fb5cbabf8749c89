"""Scores pieces of a tree under fixed responsibilities, many at a time and in NumPy, so nothing compiles.

A node is the set of its leaves, as the bits of an integer. A tree's message length is a sum over its
blocks, and a block's depends on the rows only through the weighted sums of its nodes' log masses.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Float
from scipy.special import digamma

from ppl_mixtures.arrays import trigamma
from ppl_mixtures.blocks import Blocks, newton
from ppl_mixtures.blocks.lengths import block_lengths, collapsed
from ppl_mixtures.blocks.priors import GammaPrior
from ppl_mixtures.search.criteria import nest_length

COLLAPSE = 100.0
"""Nats a row, more than any collapse gains: a nest may hold a tie of all the rows, but not of some."""

Node = int
Block = frozenset[Node]
"""The children of a node. They are disjoint, so the node is their sum."""


class TreeScorer:
    """Remembers every node and block that it has scored."""

    def __init__(
        self,
        x: Float[np.ndarray, "rows leaves"],
        weights: Float[np.ndarray, "components rows"],
        prior: GammaPrior,
    ) -> None:
        self.weights, self.n, self.prior = weights, weights.sum(1), prior
        self.leaves = [1 << leaf for leaf in range(x.shape[1])]
        self.nest_length = nest_length(x.shape[1])
        columns = np.ascontiguousarray((x / x.sum(1, keepdims=True)).T)
        self._masses = dict(zip(self.leaves, columns, strict=True))
        self._log_sums = dict(zip(self.leaves, np.log(columns) @ weights.T, strict=True))
        self._lengths: dict[Block, float] = {}

    def hold(self, block: Block) -> Node:
        """Keeps the mass of a node that has entered the tree, so that its own parents can be scored."""
        if (node := sum(block)) not in self._masses:
            self._masses[node] = self._mass(block)
            self._log_sums[node] = self.weights @ np.log(self._masses[node])
        return node

    def lengths(self, blocks: Sequence[Block]) -> list[float]:
        """Each block's share of the message. A block that is a child of another must come before it."""
        if new := [block for block in dict.fromkeys(blocks) if block not in self._lengths]:
            layout, a, sums = self._solve(new)
            cost = block_lengths(layout, a, self.n, self.prior)
            tied = collapsed(layout, a, self.n, self.prior)
            cost += COLLAPSE * (tied & ~tied.all(0)) * self.n[:, None]
            lengths = (cost - newton.log_likelihood(layout, a, self.n, sums)).sum(0) + self.nest_length
            self._lengths.update(zip(new, lengths.tolist(), strict=True))
        return [self._lengths[block] for block in blocks]

    def pair_sums(self, node: Node, others: Sequence[Node]) -> Float[np.ndarray, "components others"]:
        """The sums of the log mass that a node has together with each of the others."""
        masses = np.array([self._masses[other] for other in others]) + self._masses[node]
        return self.weights @ np.log(masses, out=masses).T

    def pair_gains(
        self, siblings: Sequence[Node], first: np.ndarray, second: np.ndarray, pair_sums: np.ndarray
    ) -> Float[np.ndarray, " pairs"]:
        """The score statistic for nesting each pair of siblings: what one Newton step promises, in nats."""
        block = frozenset(siblings)
        a, n = self._solve([siblings])[1], self.n[:, None]
        total = a.sum(1, keepdims=True)
        joint, inverse = a[:, first] + a[:, second], 1 / trigamma(a)
        slope = pair_sums - self._log_sums[sum(block)][:, None] - n * (digamma(joint) - digamma(total))
        shared, outer, apart = trigamma(joint), trigamma(total), inverse[:, first] + inverse[:, second]
        slack = 1 - outer * (inverse.sum(1, keepdims=True) - apart + 1 / shared)
        below = apart / np.maximum(1 - shared * apart, 1e-15)
        above = (1 + outer / shared / np.maximum(slack, 1e-15)) / shared
        return (slope**2 * (below + above) / (2 * n)).sum(0)

    def _solve(self, blocks: Sequence[Iterable[Node]]) -> tuple[Blocks, np.ndarray, np.ndarray]:
        sums, sizes = [], []
        for block in blocks:
            if (node := sum(block)) not in self._log_sums:
                self._log_sums[node] = self.weights @ np.log(self._mass(block))
            sums.append(np.array([self._log_sums[child] for child in block]) - self._log_sums[node])
            sizes.append(len(sums[-1]))
        layout, statistics = Blocks(np.repeat(np.arange(len(sizes)), sizes), len(sizes)), np.vstack(sums).T
        return layout, newton.mode(layout, self.n, statistics, self.prior), statistics

    def _mass(self, block: Iterable[Node]) -> np.ndarray:
        return np.sum([self._masses[child] for child in block], axis=0)
