"""Lists the gaps of some rows, and the inner nodes above them, as a forest with one tree for each row.

A branch is *hidden* if no leaf under it was measured, and a *gap* if its parent is not hidden too.
"""

from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from ppl_mixtures.arrays import sum_by_index
from ppl_mixtures.trees import Layout

NO_LIMIT = 1e3
"""The log of a missing cell's limit."""


class Gaps(NamedTuple):
    """Leaves of the forest."""

    reading: Int[np.ndarray, " gaps"]
    parent: Int[np.ndarray, " gaps"]


class Nodes(NamedTuple):
    """The forest's inner nodes in order of depth, so that the roots come first."""

    row: Int[np.ndarray, " nodes"]
    block: Int[np.ndarray, " nodes"]
    branch: Int[np.ndarray, " nodes"]
    parent: Int[np.ndarray, " nodes"]
    """A root is its own parent, and its `branch` means nothing."""
    measured: Float[np.ndarray, " nodes"]
    """The measured mass under the node."""
    known: Float[np.ndarray, " nodes"]
    """The mass of its children that are measured in full."""
    room: Float[np.ndarray, " nodes"]
    """The sum of the limits of its gaps that have one."""


class Level(NamedTuple):
    """The nests at one depth, the nodes above them, and where among those each nest's parent is."""

    above: slice
    nests: slice
    parent: Int[np.ndarray, " nests"]


class Children(NamedTuple):
    """The gaps and the nests."""

    branch: Int[np.ndarray, " children"]
    parent: Int[np.ndarray, " children"]


class Tier(NamedTuple):
    """The readings of hidden nests of one height, which follow from earlier readings."""

    block: Int[np.ndarray, " nests"]
    child: Int[np.ndarray, " children"]
    owner: Int[np.ndarray, " children"]


class Forest(NamedTuple):
    """The nodes, the gaps of which the first `n_top` hang from roots, and the gaps' readings.

    A *reading* is a hidden branch with the limits of its leaves. Rows that share parameters share readings.
    Those of leaves come first, and then those of each tier.
    """

    n_rows: int
    nodes: Nodes
    levels: tuple[Level, ...]
    gaps: Gaps
    n_top: int
    children: Children
    branch: Int[np.ndarray, " readings"]
    missing: Bool[np.ndarray, " readings"]
    log_limit: Float[np.ndarray, " readings"]
    """The log of the sum of the limits of a reading's leaves, which is `NO_LIMIT` if any is missing."""
    n_leaf_readings: int
    tiers: tuple[Tier, ...]

    @property
    def top(self) -> Gaps:
        """The gaps that hang from roots."""
        return Gaps(*(field[: self.n_top] for field in self.gaps))

    @property
    def has_nested_zeros(self) -> bool:
        """Whether the rates of nests depend on which zeros dropped out."""
        return bool(self.levels and self.nodes.room.any())

    @classmethod
    def of(
        cls,
        layout: Layout,
        x: Float[np.ndarray, "rows leaves"],
        limits: Float[np.ndarray, "rows leaves"],
        owner: Int[np.ndarray, " rows"],
    ) -> Self:
        """The forest of rows that are 0 where they were not measured. A missing cell's limit is infinite.

        Sets of parameters lie one after another on their last axis, and `owner` says which is each row's.
        """
        n_leaves, n_rows = layout.n_leaves, len(x)
        masses = layout.masses(x)
        branch_masses = np.concatenate([x, masses[..., :-1]], -1)
        hidden, inner = branch_masses == 0, (layout.masses(1.0 * (x == 0)) > 0) & (masses > 0)
        inner[:, -1] = True
        first_branch, first_block = owner * len(layout.block), owner * layout.n_blocks

        listed = np.concatenate([np.zeros((n_rows, n_leaves), bool), inner[:, :-1]], -1)
        known = sum_by_index(np.where(listed, 0, branch_masses), layout.block, layout.n_blocks)
        room = layout.branch_sums(np.where(x > 0, 0, limits))
        is_bounded = hidden & (room < np.inf)
        fields = masses, known, sum_by_index(np.where(is_bounded, room, 0), layout.block, layout.n_blocks)
        depth = np.append(layout.path_sums(np.ones(len(layout.block)))[n_leaves:], [0])
        row, block, starts = _sorted_by(depth, inner)
        node = np.zeros(inner.shape, int)
        node[row, block] = np.arange(len(row))
        parent = node[row, np.append(layout.block[n_leaves:], [-1])[block]]
        branch = first_branch[row] + np.minimum(block + n_leaves, len(layout.block) - 1)
        nodes = Nodes(row, first_block[row] + block, branch, parent, *(field[row, block] for field in fields))
        depths = [slice(start, end) for start, end in pairwise(starts.tolist())]
        levels = tuple(Level(above, nests, parent[nests] - above.start) for above, nests in pairwise(depths))

        finite = limits < np.inf
        log_limits = np.where(finite, np.log(np.where(finite & (x == 0), limits, 1)), NO_LIMIT)
        row, branch, starts, reading = _readings(layout, hidden, log_limits, owner)
        tiers = []
        for start, end in pairwise(starts[1:]):
            rows, blocks = row[start:end], branch[start:end] - n_leaves
            owner, child = np.nonzero(blocks[:, None] == layout.block)
            tiers.append(Tier(first_block[rows] + blocks, reading[rows[owner], child], owner))

        under_nest = layout.block < layout.n_blocks - 1
        gap_row, gap_branch, _ = _sorted_by(1 * under_nest, hidden & inner[:, layout.block])
        gaps = Gaps(reading[gap_row, gap_branch], node[gap_row, layout.block[gap_branch]])
        children = Children(
            np.r_[first_branch[gap_row] + gap_branch, nodes.branch[n_rows:]],
            np.r_[gaps.parent, parent[n_rows:]],
        )
        return cls(
            n_rows,
            nodes,
            levels,
            gaps,
            int(np.count_nonzero(gaps.parent < n_rows)),
            children,
            first_branch[row] + branch,
            layout.branch_sums(1.0 * finite)[row, branch] == 0,
            np.minimum(np.log(room[row, branch]), NO_LIMIT),
            int(starts[1]),
            tuple(tiers),
        )


def _sorted_by(rank: np.ndarray, marked: Bool[np.ndarray, "rows columns"]) -> tuple[np.ndarray, ...]:
    """The rows and columns of the marks in the order of their columns' ranks, and where each rank starts."""
    order = np.argsort(rank, kind="stable")
    place, row = np.nonzero(marked.T[order])
    return row, order[place], _starts(rank[order[place]])


def _starts(ranks: np.ndarray) -> np.ndarray:
    return np.searchsorted(ranks, np.arange(ranks.max(initial=0) + 2))


def _readings(
    layout: Layout, hidden: np.ndarray, log_limits: np.ndarray, owner: np.ndarray
) -> tuple[np.ndarray, ...]:
    """A row and the branch of each reading, where each height starts, and each hidden branch's reading.

    Rows share a branch's reading if they have the same parameters, and the same limits under it.
    """
    height = np.zeros(len(layout.block) + 1, int)
    for child, parent in enumerate((layout.block + layout.n_leaves).tolist()):
        height[parent] = max(height[parent], height[child] + 1)
    row, branch, _ = _sorted_by(height[:-1], hidden)
    fingerprint = layout.branch_sums(log_limits * np.random.default_rng(0).uniform(1, 2, layout.n_leaves))[
        row, branch
    ]
    rank = np.cumsum(np.diff(branch, prepend=0) != 0) * (owner.max() + 1) + owner[row]
    _, kept, position = np.unique(rank + 1j * fingerprint.round(11), return_index=True, return_inverse=True)
    reading = np.zeros(hidden.shape, int)
    reading[row, branch] = position
    return row[kept], branch[kept], _starts(height[branch[kept]]), reading
