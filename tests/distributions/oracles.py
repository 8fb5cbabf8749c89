"""The textbook formulas in 60 digits, written without the package's index arrays, and random trees."""

import mpmath as mp
import numpy as np

from ppl_mixtures.trees import Tree

mp.mp.dps = 60
FOUR = Tree.from_nested({"L": ["x1", "x2"], "R": ["x3", "x4"]})
FOUR_CONCENTRATION = np.array([2, 5, 1.5, 2.5, 3, 4])


def random_tree(rng, n_leaves):
    """Joins two to four nodes at a time, and shuffles the leaves' order."""
    names = [f"x{i}" for i in range(n_leaves)]
    nodes = list(names)
    while len(nodes) > 3:
        joined = [nodes.pop(rng.integers(len(nodes))) for _ in range(rng.integers(2, min(5, len(nodes))))]
        nodes.append(joined)
    return Tree.from_nested(nodes).with_leaf_order(rng.permutation(names).tolist())


def children(tree):
    """For each inner node, the root last, its branches."""
    return [[e for e, parent in enumerate(tree.parents) if parent == k] for k in range(len(tree.nests) + 1)]


def exact(values):
    return [mp.mpf(float(value)) for value in values]


def node_sums(tree, leaves):
    """The sum under each branch, and then under the root."""
    sums = exact(leaves)
    for block in children(tree):
        sums.append(sum(sums[e] for e in block))
    return sums


def log_beta(a):
    return sum(map(mp.loggamma, a)) - mp.loggamma(sum(a))


def log_normalizer(tree, a):
    return sum(log_beta([a[e] for e in block]) for block in children(tree))


def nested_density(tree, a, x):
    """The paper's A6: leaves to the power `a - 1`, and nests to the power `a` less their children's."""
    a, n_leaves, (*masses, total) = exact(a), len(x), node_sums(tree, x)
    lowered = [1] * n_leaves + [sum(a[e] for e in block) for block in children(tree)[:-1]]
    powers = sum((a[e] - lowered[e]) * mp.log(mass / total) for e, mass in enumerate(masses))
    return float(powers - log_normalizer(tree, a))


def liouville_density(tree, a, alpha, beta, scale, x):
    (alpha, beta, scale), total = exact([alpha, beta, scale]), sum(exact(x))
    size = (alpha - len(x)) * mp.log(total) + beta * mp.log(scale) - (alpha + beta) * mp.log(scale + total)
    return nested_density(tree, a, x) + float(size - log_beta([alpha, beta]))


def count_probability(tree, a, counts):
    a, sums = exact(a), node_sums(tree, counts)
    orders = mp.loggamma(sums[-1] + 1) - sum(mp.loggamma(int(count) + 1) for count in counts)
    return float(orders + log_normalizer(tree, np.add(a, sums[:-1])) - log_normalizer(tree, a))


def branch_mean_logs(tree, a):
    totals = [sum(a[e] for e in block) for block in children(tree)]
    return [mp.digamma(a[e]) - mp.digamma(totals[k]) for e, k in enumerate(tree.parents)]


def kl(tree, p, q):
    p, q = exact(p), exact(q)
    linear = np.dot(np.subtract(p, q), branch_mean_logs(tree, p))
    return float(log_normalizer(tree, q) - log_normalizer(tree, p) + linear)


def bhattacharyya(tree, p, q):
    p, q = exact(p), exact(q)
    return float(
        (log_normalizer(tree, p) + log_normalizer(tree, q)) / 2 - log_normalizer(tree, np.add(p, q) / 2)
    )


def moment(tree, a, leaves):
    """The mean of the product of the listed leaves: a ratio of normalizers."""
    a, powers = exact(a), node_sums(tree, np.bincount(leaves, minlength=len(tree.leaves)))
    return mp.exp(log_normalizer(tree, np.add(a, powers[:-1])) - log_normalizer(tree, a))


def draw(rng, tree, a):
    """One composition, from NumPy's Dirichlets."""
    masses = np.ones(len(a) + 1)
    for k, block in reversed(list(enumerate(children(tree)))):
        masses[block] = masses[len(tree.leaves) + k] * rng.dirichlet(np.asarray(a, float)[block])
    return masses[: len(tree.leaves)]
