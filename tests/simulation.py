"""Mixtures with known parameters, drawn and scored with NumPy and SciPy alone."""

from dataclasses import dataclass

import numpy as np
from scipy import special, stats
from sklearn.metrics import adjusted_rand_score

from ppl_mixtures import Tree


def random_tree(n_leaves, random, most_children=4):
    nodes = [f"x{i + 1}" for i in range(n_leaves)]
    while len(nodes) > most_children or (len(nodes) > 2 and random.random() < 0.5):
        random.shuffle(nodes)
        size = random.integers(2, min(most_children, len(nodes) - 1) + 1)
        nodes = [*nodes[size:], nodes[:size]]
    return Tree.from_nested(nodes).with_leaf_order([f"x{i + 1}" for i in range(n_leaves)])


def clades(tree):
    """The sets of leaves under the nests, which fix a topology."""
    return {frozenset(tree.subtree(nest).leaves) for nest in tree.nests}


def blocks_from_root(tree):
    parents = np.array(tree.parents)
    for node in reversed(range(len(tree.nests) + 1)):
        yield len(tree.leaves) + node, np.flatnonzero(parents == node)


def draw_tree(tree, a, n_rows, random):
    mass = np.ones((n_rows, len(tree.branches) + 1))
    for node, children in blocks_from_root(tree):
        mass[:, children] = mass[:, [node]] * random.dirichlet(np.asarray(a, float)[children], n_rows)
    return np.maximum(mass[:, : len(tree.leaves)], 1e-300)


def tree_log_density(tree, a, x):
    mass = np.hstack([x, np.zeros((len(x), len(tree.nests) + 1))])
    density = np.zeros(len(x))
    for node, children in reversed(list(blocks_from_root(tree))):
        mass[:, node] = mass[:, children].sum(1)
        density += stats.dirichlet.logpdf((mass[:, children] / mass[:, [node]]).T, a[children])
        density -= (len(children) - 1) * np.log(mass[:, node])
    return density


@dataclass
class Truth:
    """A mixture of trees or, with a row of (alpha, beta, scale) for each component, of Liouville laws."""

    tree: Tree
    weights: np.ndarray
    concentration: np.ndarray
    totals: np.ndarray | None = None

    def draw(self, n_rows, random):
        sizes = np.round(n_rows * np.asarray(self.weights)).astype(int)
        labels = np.repeat(np.arange(len(sizes)), sizes)
        x = np.vstack(
            [draw_tree(self.tree, a, n, random) for a, n in zip(self.concentration, sizes, strict=True)]
        )
        if self.totals is not None:
            alpha, beta, scale = np.asarray(self.totals)[labels].T
            x *= (scale * random.gamma(alpha) / random.gamma(beta))[:, None]
        order = random.permutation(len(x))
        return x[order], labels[order]

    def joint(self, x):
        total = x.sum(1, keepdims=True)
        joint = np.column_stack(
            [tree_log_density(self.tree, np.asarray(a), x / total) for a in self.concentration]
        )
        if self.totals is not None:
            alpha, beta, scale = np.asarray(self.totals).T
            joint += stats.betaprime.logpdf(total, alpha, beta, scale=scale) - (x.shape[1] - 1) * np.log(
                total
            )
        return joint + np.log(self.weights)

    def score(self, x):
        return special.logsumexp(self.joint(x), axis=1).mean()


def separated(seed, n_components=None, n_parts=None, positive=False, flat=False, barely=False):
    """A random mixture that labels its own rows with an adjusted Rand index of 0.9 or more.

    Components start at a random distance, or with `barely` at almost none, and move apart until it does.
    It has 1 to 10 components, 3 to 50 parts, weights down to 3%, and 100 rows in its smallest component.
    """
    random = np.random.default_rng(seed)
    size = n_components or int(random.integers(1, 11))
    n_parts = n_parts or round(np.exp(random.uniform(np.log(3), np.log(50))))
    tree = Tree.flat(n_parts) if flat else random_tree(n_parts, random)
    weights = 0.03 + (1 - 0.03 * size) * random.dirichlet(np.ones(size))
    centre = random.uniform(np.log(3), np.log(60), len(tree.branches) + 3)
    offsets = random.normal(size=(size, len(centre)))
    n_rows = max(400, int(np.ceil(100 / weights.min())))
    for spread in (0.05 if barely else random.uniform(0.05, 0.8)) * 1.2 ** np.arange(60):
        # Past a point, components are made tighter and not moved further, so that all stay in range.
        values = np.exp(centre + min(spread, 0.8) * offsets) * max(spread / 0.8, 1) ** 2
        truth = Truth(tree, weights, values[:, :-3], values[:, -3:] if positive else None)
        x, labels = truth.draw(n_rows, random)
        if adjusted_rand_score(labels, truth.joint(x).argmax(1)) >= 0.9:
            return truth, x, labels
    raise AssertionError("the components never parted")


def clear_nesting(n_leaves, n_components, random, flat=False):
    """A mixture on a random tree. A Dirichlet would give a nest its children's total; here it has a fifth."""
    tree = Tree.flat(n_leaves) if flat else random_tree(n_leaves, random)
    a = random.uniform(2, 10, (n_components, len(tree.branches)))
    for node, children in list(blocks_from_root(tree))[1:]:
        a[:, children] *= 5 * a[:, [node]] / a[:, children].sum(1, keepdims=True)
    return Truth(tree, np.full(n_components, 1 / n_components), a)
