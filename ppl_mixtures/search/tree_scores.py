"""Scores pieces of a tree under fixed responsibilities, many at a time and in NumPy, so nothing compiles.

A node is the set of its leaves, as the bits of an integer. A tree's message length is a sum over its
blocks, and a block's depends on the rows only through the weighted sums of its nodes' log masses.
"""

from collections.abc import Collection, Sequence
from functools import reduce

import numpy as np
from jaxtyping import Float
from scipy.special import digamma

from ppl_mixtures.arrays import trigamma
from ppl_mixtures.blocks import Blocks, newton
from ppl_mixtures.blocks.lengths import block_lengths, is_held_by_prior
from ppl_mixtures.blocks.priors import GammaPrior
from ppl_mixtures.families.continuous import Dense
from ppl_mixtures.families.factor import Responsibilities
from ppl_mixtures.parallel.chunks import CHUNK_CELLS, slices
from ppl_mixtures.search.criteria import nest_length

COLLAPSE = 100.0
"""Nats a row, more than any collapse gains: a nest may hold a tie of all the rows, but not of some."""
TOLERANCE = 0.03
"""Of a block's mode. It leaves an error of about a millionth of a nat a row."""

Node = int
Block = frozenset[Node]
"""The children of a node. They are disjoint, so the node is their sum."""


class TreeScorer:
    """Remembers every node and block that it has scored."""

    def __init__(self, x: Dense, weights: Responsibilities, prior: GammaPrior) -> None:
        self.weights, self.n, self.prior = weights, weights.sum(1), prior
        self.leaves = [1 << leaf for leaf in range(x.shape[1])]
        self.nest_length = nest_length(x.shape[1])
        columns = np.ascontiguousarray((x / x.sum(1, keepdims=True)).T)
        self.leaf_logs = np.log(columns)
        self._masses = dict(zip(self.leaves, columns, strict=True))
        self._log_sums = dict(zip(self.leaves, self.leaf_logs @ weights.T, strict=True))
        self._lengths: dict[Block, float] = {}

    def hold(self, block: Block) -> Node:
        """Keeps the mass of a node that has entered the tree, so that its own parents can be scored."""
        if (node := sum(block)) not in self._masses:
            self._masses[node] = self._mass(block)
            if node not in self._log_sums:
                self._log_sums[node] = self.weights @ np.log(self._masses[node])
        return node

    def lengths(self, blocks: Sequence[Block]) -> list[float]:
        """Each block's share of the message. A block that is a child of another must come before it."""
        if new := [block for block in dict.fromkeys(blocks) if block not in self._lengths]:
            layout, a, sums = self._solve(new)
            cost = block_lengths(layout, a, self.n, self.prior)
            if (tied := is_held_by_prior(layout, a, self.n, self.prior)).any():
                cost += COLLAPSE * (tied & ~tied.all(0)) * self.n[:, None]
            lengths = (cost - newton.log_likelihood(layout, a, self.n, sums)).sum(0) + self.nest_length
            self._lengths.update(zip(new, lengths.tolist(), strict=True))
        return [self._lengths[block] for block in blocks]

    def residuals(self, nodes: Sequence[Node]) -> Float[np.ndarray, "nodes rows"]:
        """The log masses less their components' means, as unit vectors, whose products are correlations."""
        logs = np.log([self._masses[node] for node in nodes])
        means = np.array([self._log_sums[node] for node in nodes]) / self.n
        row_weights = self.weights.sum(0)
        logs -= means @ (self.weights / row_weights)
        logs *= np.sqrt(row_weights)
        return (logs / np.sqrt(np.vecdot(logs, logs) + 1e-300)[:, None]).astype(np.float32)

    def pair_gains(self, siblings: Sequence[Node], first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The score statistic for nesting each pair of siblings: what one Newton step promises, in nats."""
        pairs = [(siblings[i], siblings[j]) for i, j in zip(first.tolist(), second.tolist(), strict=True)]
        self._add_log_sums(pairs)
        pair_sums = np.array([self._log_sums[left + right] for left, right in pairs]).T
        a, n = self._solve([siblings])[1], self.n[:, None]
        total = a.sum(1, keepdims=True)
        joint, inverse = a[:, first] + a[:, second], 1 / trigamma(a, terms=2)
        gradient = pair_sums - self._log_sums[sum(siblings)][:, None] - n * (digamma(joint) - digamma(total))
        shared, outer = trigamma(joint, terms=2), trigamma(total)
        apart = inverse[:, first] + inverse[:, second]
        slack = 1 - outer * (inverse.sum(1, keepdims=True) - apart + 1 / shared)
        below = apart / np.maximum(1 - shared * apart, 1e-15)
        above = (1 + outer / shared / np.maximum(slack, 1e-15)) / shared
        return (gradient**2 * (below + above) / (2 * n)).sum(0)

    def _solve(self, blocks: Sequence[Collection[Node]]) -> tuple[Blocks, np.ndarray, np.ndarray]:
        self._add_log_sums(blocks)
        layout = Blocks(np.repeat(np.arange(len(blocks)), [len(block) for block in blocks]), len(blocks))
        children = np.array([self._log_sums[child] for block in blocks for child in block])
        parents = np.array([self._log_sums[sum(block)] for block in blocks])
        sums = np.ascontiguousarray((children - parents[layout.of_entry]).T)
        return layout, newton.mode(layout, self.n, sums, self.prior, tolerance=TOLERANCE), sums

    def _add_log_sums(self, blocks: Sequence[Collection[Node]]) -> None:
        new = {node: block for block in reversed(blocks) if (node := sum(block)) not in self._log_sums}
        nodes = list(new)
        for run in slices(len(nodes), 1 + CHUNK_CELLS // 4 // self.weights.shape[1]):
            masses = np.array([self._mass(new[node]) for node in nodes[run]])
            self._log_sums.update(zip(nodes[run], np.log(masses, out=masses) @ self.weights.T, strict=True))

    def _mass(self, block: Collection[Node]) -> np.ndarray:
        return reduce(np.add, [self._masses[child] for child in block])
