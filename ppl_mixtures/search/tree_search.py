"""Searches for the tree with the shortest message under fixed responsibilities.

It builds trees from the leaves up in two ways, improves them and the current tree by local moves, and
keeps the best. Nests that do not pay for their parameters are dissolved, so flat data gives a flat tree.
"""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
from jaxtyping import Float

from ppl_mixtures.blocks.priors import GammaPrior
from ppl_mixtures.search.tree_scores import Block, Node, TreeScorer
from ppl_mixtures.trees import Tree
from ppl_mixtures.trees.outline import ROOT, Outline

Topology = dict[Node, Block]
"""The children of each inner node. A node is a larger number than any of its descendants."""

LEAST_GAIN = 0.01
"""In nats, for a local move. It is above the error of the blocks' modes."""
MAX_COLUMNS = 2000
SMALL_BLOCK = 16
"""Up to this many siblings, every local move is tried."""
CHECKED_PAIRS = 16
"""If so many of the most promising pairs all pay as nests, the next ones are taken on trust."""
MOST_JOINED = 1000
"""Neighbour joining, which is cubic, is tried up to this many leaves."""
TREE_CELLS = 200_000
"""Trees are proposed from about so many cells of the table, and at least 2,000 rows."""


def learn_tree(
    x: Float[np.ndarray, "rows leaves"],
    weights: Float[np.ndarray, "components rows"],
    prior: GammaPrior,
    current: Tree,
    *,
    afresh: bool,
) -> Tree:
    """The best tree found for rows without zeros, of which component `k` holds `weights[k]`.

    Unless `afresh`, it only improves the current tree.
    """
    scorer, known = _scorer(x, weights, prior), _topology(current)
    found = [_improve(scorer, dict(known))]
    if afresh:
        found.append(_improve(scorer, _agglomerate(scorer)))
        if max(map(len, found)) > 1 and len(scorer.leaves) <= MOST_JOINED:
            found.append(_improve(scorer, _join_neighbours(scorer)))
    best = min(found, key=lambda topology: round(sum(scorer.lengths(list(topology.values()))), 6))
    return current if best == known else _tree(best, current.leaves)


def joined_tree(
    x: Float[np.ndarray, "rows leaves"],
    weights: Float[np.ndarray, "components rows"],
    prior: GammaPrior,
    current: Tree,
) -> Tree:
    """The neighbour-joining tree, of which only the root depends on the columns' units."""
    return _tree(_join_neighbours(_scorer(x, weights, prior)), current.leaves)


def _scorer(x: np.ndarray, weights: np.ndarray, prior: GammaPrior) -> TreeScorer:
    stride = int(np.ceil(len(x) / max(2000, TREE_CELLS / x.shape[1])))
    return TreeScorer(x[::stride], weights[:, ::stride], prior)


def _agglomerate(scorer: TreeScorer) -> Topology:
    """Nests the pairs of the root's children that shorten the message most, several at once if many."""
    topology: Topology = {}
    roots, residuals = list(scorer.leaves), scorer.residuals(scorer.leaves)
    while len(roots) > 2:
        first, second = _likely_pairs(residuals)
        ranked = np.argsort(-scorer.pair_gains(roots, first, second))
        pairs = _disjoint(
            (frozenset({roots[first[i]], roots[second[i]]}) for i in ranked), 1 + len(roots) // 8
        )
        block = frozenset(roots)
        if (
            len(roots) <= SMALL_BLOCK
        ):  # It takes its best pair whatever that costs: larger nests may pay later.
            pairs = pairs[:1]
        else:
            gains = _gains(scorer, [((block,), _regroup(block, pair)) for pair in pairs[:CHECKED_PAIRS]])
            pairs = pairs if gains.min() > 0 else [pairs[i] for i in np.flatnonzero(gains > 0)]
        if not pairs:
            break
        topology.update({scorer.hold(pair): pair for pair in pairs})
        nested, nests = frozenset().union(*pairs), [sum(pair) for pair in pairs]
        kept = [j for j, node in enumerate(roots) if node not in nested]
        roots, residuals = (
            [roots[j] for j in kept] + nests,
            np.vstack([residuals[kept], scorer.residuals(nests)]),
        )
    return topology | {sum(roots): frozenset(roots)}


def _likely_pairs(residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every pair of a small block; otherwise each node with its most and least correlated ones."""
    if (size := len(residuals)) <= SMALL_BLOCK:
        return np.nonzero(np.less.outer(nodes := np.arange(size), nodes))  # type: ignore[return-value]
    correlation = residuals @ residuals.T
    np.fill_diagonal(correlation, 0)
    marked = np.zeros((size, size), bool)
    marked[np.arange(size), correlation.argmax(1)] = marked[np.arange(size), correlation.argmin(1)] = True
    return np.nonzero(np.triu(marked | marked.T, 1))  # type: ignore[return-value]


def _disjoint(pairs: Iterator[Block], count: int) -> list[Block]:
    chosen, taken = [], 0
    for pair in pairs:
        if not taken & sum(pair):
            chosen.append(pair)
            taken |= sum(pair)
            if len(chosen) == count:
                break
    return chosen


def _join_neighbours(scorer: TreeScorer) -> Topology:
    """Neighbour joining on the variances of log ratios within components, which add up along a true tree.

    They do not depend on the columns' units, so this start also serves while those are still wrong.
    """
    logs, weights = scorer.leaf_logs.T, scorer.weights
    means = weights @ logs
    scatter = (logs.T * weights.sum(0)) @ logs - (means.T / weights.sum(1)) @ means
    distance = scatter.diagonal() + scatter.diagonal()[:, None] - 2 * scatter
    topology, nodes = {}, list(scorer.leaves)
    while len(nodes) > 3:
        remoteness = distance.sum(1) / (len(nodes) - 2)
        closeness = distance - remoteness - remoteness[:, None]
        if len(nodes) == 4:  # Each pair ties with the other two nodes; take the nearer pair.
            closeness += 1e-6 * distance
        np.fill_diagonal(closeness, np.inf)
        i, j = sorted(divmod(int(closeness.argmin()), len(nodes)))
        topology[nodes[i] + nodes[j]] = frozenset({nodes[i], nodes[j]})
        distance[i] = distance[:, i] = (distance[i] + distance[j] - distance[i, j]) / 2
        distance = np.delete(np.delete(distance, j, 0), j, 1)
        nodes[i] += nodes.pop(j)
    return _reroot(scorer, topology | {sum(nodes): frozenset(nodes)})


def _reroot(scorer: TreeScorer, topology: Topology) -> Topology:
    """The same tree, hung from the inner node that gives the shortest message."""
    for node in sorted(topology):
        scorer.hold(topology[node])
    root = max(topology)
    sides, steps = {root: topology[root]}, {}
    for parent in sorted(topology, reverse=True):
        for node in (child for child in topology[parent] if child in topology):
            rest = sides[parent] - {node}
            sides[node] = topology[node] | {scorer.hold(rest)}
            steps[node] = parent, ((topology[node], sides[parent]), (rest, sides[node]))
    gain = {root: 0.0}
    for (node, (parent, _)), step_gain in zip(
        steps.items(), _gains(scorer, [step for _, step in steps.values()]), strict=True
    ):
        gain[node] = gain[parent] + step_gain
    node = best = max(gain, key=gain.__getitem__)
    turned = {}
    while node != root:
        parent, (_, (rest, _)) = steps[node]
        turned[sum(rest)] = rest
        del topology[node]
        node = parent
    return topology | turned | {root: sides[best]}


Rewrite = tuple[tuple[Block, ...], tuple[Block, ...]]
"""Blocks to take out of a tree, and blocks to put in, children first."""


def _improve(scorer: TreeScorer, topology: Topology) -> Topology:
    """Applies the best local moves that touch different blocks, until none shortens the message."""
    for node in sorted(topology):
        scorer.hold(topology[node])
    changed = set(topology)
    while rewrites := [rewrite for node in topology for rewrite in _rewrites(topology, node, changed)]:
        gains, changed, waiting = _gains(scorer, rewrites), set(), set()
        for i in np.argsort(-gains)[: np.count_nonzero(gains > LEAST_GAIN)]:
            old, new = rewrites[i]
            touched = {sum(block) for block in old}
            if touched & changed:
                waiting |= touched
                continue
            for node in touched:
                del topology[node]
            topology.update({scorer.hold(block): block for block in new})
            changed |= touched | {sum(block) for block in new}
        changed |= waiting
    return topology


def _rewrites(topology: Topology, node: Node, changed: set[Node]) -> Iterator[Rewrite]:
    """The moves within one node's block and those of its children, if any of these has changed."""
    block = topology[node]
    small = len(block) <= SMALL_BLOCK
    if node in changed and small and len(block) > 2:
        yield from (((block,), _regroup(block, frozenset(pair))) for pair in combinations(block, 2))
    nests = {child for child in block if child in topology}
    if not small and node in changed and len(nests) > 1:
        inner = tuple(topology[nest] for nest in nests)
        yield (*inner, block), ((block - nests).union(*inner),)
    for nest in nests:
        if node not in changed and nest not in changed:
            continue
        inside, outside = topology[nest], block - {nest}
        everyone = inside | outside
        groups: list[Block] = []
        if small:
            groups += [inside | {joiner} for joiner in outside if len(outside) > 1]
            groups += [inside - {leaver} for leaver in inside if len(inside) > 2]
        if len(inside) * len(outside) <= SMALL_BLOCK:
            groups += [inside - {leaver} | {joiner} for leaver in inside for joiner in outside]
            groups += [outside] * (len(outside) > 1)
        yield (inside, block), (everyone,)
        yield from (((inside, block), _regroup(everyone, group)) for group in groups)


def _regroup(siblings: Block, group: Block) -> tuple[Block, Block]:
    """The two blocks that nest a group of the siblings."""
    return group, siblings - group | {sum(group)}


def _gains(scorer: TreeScorer, rewrites: list[Rewrite]) -> np.ndarray:
    blocks = [block for old, new in rewrites for block in old + new]
    signs = [sign for old, new in rewrites for sign in (1,) * len(old) + (-1,) * len(new)]
    rewrite = np.repeat(np.arange(len(rewrites)), [len(old) + len(new) for old, new in rewrites])
    return np.bincount(rewrite, np.multiply(signs, scorer.lengths(blocks)), len(rewrites))


def _topology(tree: Tree) -> Topology:
    children: list[list[Node]] = [[] for _ in range(len(tree.nests) + 1)]
    for branch, parent in enumerate(tree.parents):
        nest = branch - len(tree.leaves)
        children[parent].append(1 << branch if nest < 0 else sum(children[nest]))
    return {sum(block): frozenset(block) for block in children}


def _tree(topology: Topology, leaves: tuple[str, ...]) -> Tree:
    outline = Outline()
    pending = [(ROOT, max(topology))]
    while pending:
        number, node = pending.pop()
        for child in sorted(topology[node], key=lambda child: child & -child):
            if child in topology:
                pending.append((outline.add(number), child))
            else:
                outline.add(number, leaves[child.bit_length() - 1])
    return Tree.from_outline(outline).with_leaf_order(leaves)
