"""Seeded random trees and concentrations, against the textbook formulas in high precision."""

import jax
import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose
from numpyro.distributions import kl_divergence
from scipy.special import gammaln

from ppl_mixtures import distributions as ppm
from ppl_mixtures.trees import Tree
from tests.distributions import oracles

SIZES = 10.0 ** np.arange(-1, 8)


def distributions_of_all_sizes(rng, tree):
    """Concentrations from 0.1 to 1e8 and a typical row for each, all held exactly by float32."""
    a = np.float32(SIZES[:, None] * rng.uniform(1, 10, (len(SIZES), len(tree.branches))))
    return a, np.float32([np.maximum(oracles.draw(rng, tree, row), 1e-30) for row in a])


@pytest.mark.parametrize(
    ("seed", "n_leaves", "dtype"), [(0, 6, "float64"), (1, 9, "float32"), (2, 140, "float32")]
)
def test_densities_and_divergences(seed, n_leaves, dtype):
    rng = np.random.default_rng(seed)
    tree = oracles.random_tree(rng, n_leaves)
    a, x = distributions_of_all_sizes(rng, tree)
    near = np.float32(a * np.exp(rng.normal(size=a.shape) / np.sqrt(a + 10)))
    counts = np.array([rng.multinomial(10 ** rng.integers(1, 7), row / row.sum()) for row in np.float64(x)])
    alpha, beta, scale = a[:, 0], a[:, 1], np.float32(a[:, 1] / a[:, 0] * 64)

    def compute(x):  # the parameters are constants, which the compiler is freest to rearrange
        distribution, other = ppm.DirichletTree(a, tree), ppm.DirichletTree(near, tree)
        return {
            "density": distribution.log_prob(x / x.sum(-1, keepdims=True) if dtype == "float64" else x),
            "liouville": ppm.InvertedBetaLiouville(a, alpha, beta, scale, tree).log_prob(64 * x),
            "counts": ppm.DirichletTreeMultinomial(a, tree, counts.sum(-1)).log_prob(counts),
            "kl": kl_divergence(distribution, other),
            "bhattacharyya": ppm.bhattacharyya_distance(distribution, other),
        }

    with jax.enable_x64(dtype == "float64"):
        a, near, x, alpha, beta, scale = (array.astype(dtype) for array in (a, near, x, alpha, beta, scale))
        got = jax.device_get(jax.jit(compute)(x))
    for i, size in enumerate(SIZES):
        expected = {
            "density": oracles.nested_density(tree, a[i], x[i]),
            "liouville": oracles.liouville_density(tree, a[i], alpha[i], beta[i], scale[i], 64 * x[i]),
            "counts": oracles.count_probability(tree, a[i], counts[i]),
            "kl": oracles.kl(tree, a[i], near[i]),
            "bhattacharyya": oracles.bhattacharyya(tree, a[i], near[i]),
        }
        limit = 1e-9 if dtype == "float64" else 1e-3
        assert {name: got[name][i] for name in got} == pytest.approx(expected, rel=limit, abs=limit), size


def test_moments_keep_their_relative_precision_in_float32():
    rng = np.random.default_rng(3)
    tree = oracles.random_tree(rng, 7)
    a = np.float32(10 ** rng.uniform(-3, 7, (5, len(tree.branches))))
    distribution = ppm.DirichletTree(a, tree)
    for row, mean, variance, covariance in zip(
        a, distribution.mean, distribution.variance, distribution.covariance_matrix, strict=True
    ):
        first = np.array([oracles.moment(tree, row, [i]) for i in range(7)])
        second = np.array([[oracles.moment(tree, row, [i, j]) for i in range(7)] for j in range(7)])
        expected = (second - np.outer(first, first)).astype(float)
        assert_allclose(mean, first.astype(float), rtol=1e-4)
        assert_allclose(variance, np.diag(expected), rtol=1e-4)
        assert_allclose(covariance, expected, rtol=1e-3, atol=1e-37)


@pytest.mark.parametrize("seed", range(3))
def test_both_notations_match_both_printed_densities(seed):
    rng = np.random.default_rng(seed)
    tree = oracles.random_tree(rng, 8)
    a, x = rng.uniform(0.3, 9, len(tree.branches)), rng.dirichlet(np.ones(8))

    # A12, from the delta tensor alone: a branch is known by the leaves under it.
    indicators = np.array([oracles.node_sums(tree, leaf)[:-1] for leaf in np.eye(8)], float).T
    concentration = {tuple(under): value for under, value in zip(indicators, a, strict=True)}
    printed = (a[:8] - 1) @ np.log(x)
    for node in tree.delta():
        below = np.array([concentration[tuple(child)] for child in node if child.any()])
        own = concentration.get(tuple(node.sum(0)), below.sum())
        printed += (
            gammaln(below.sum()) - gammaln(below).sum() + (own - below.sum()) * np.log((node @ x).sum())
        )

    with jax.enable_x64(True):
        got = [
            float(distribution.log_prob(x))
            for distribution in (ppm.DirichletTree(a, tree), ppm.NestedDirichlet(a[:8], a[8:], tree))
        ]
    assert_allclose(got, printed, rtol=1e-11)
    assert_allclose(got, oracles.nested_density(tree, a, x), rtol=1e-11)


def test_special_cases_match_scipy():
    a, b, x = np.array([2, 0.5, 3.0]), np.array([4, 1.5, 6.0]), np.array([0.1, 0.2, 0.3, 0.4])
    full, left = np.append(a, 7), 1 - np.cumsum(x) + x
    dirichlet = scipy.stats.dirichlet(full).logpdf(x)
    sticks = (scipy.stats.beta(a, b).logpdf(x[:3] / left[:3]) - np.log(left[:3])).sum()
    counts = scipy.stats.dirichlet_multinomial(full, 9).logpmf([1, 0, 3, 5])
    pairs = [
        (ppm.NestedDirichlet(full, [2.5, 10], oracles.FOUR).log_prob(x), dirichlet),
        (ppm.NestedDirichlet(full, {}, Tree.flat(4)).log_prob(x), dirichlet),
        (ppm.GeneralizedDirichlet(a, b).log_prob(x), sticks),
        (ppm.InvertedDirichlet(full).log_prob(x[:3] / x[3]), dirichlet + 4 * np.log(x[3])),
        (ppm.DirichletTreeMultinomial(full, Tree.flat(4), 9).log_prob([1, 0, 3, 5]), counts),
    ]
    assert_allclose(*zip(*pairs, strict=True), atol=2e-5)


def test_constant_parameters_compile_to_the_same_numbers():
    """The compiler works constants out ahead, and JAX 0.8.1 does that wrongly for some kinds of indexing."""
    rng = np.random.default_rng(0)
    tree = oracles.random_tree(rng, 7)
    a, x = (
        np.float32(rng.uniform(1, 9, (3, len(tree.branches)))),
        np.float32(rng.dirichlet(np.ones(7), (4, 1))),
    )

    def quantities(a):
        each = ppm.DirichletTree(a, tree)
        return each.log_prob(x), each.covariance_matrix, each.entropy(), each.marginal(tree.nests[0]).mean

    for folded, computed in zip(jax.jit(lambda: quantities(a))(), jax.jit(quantities)(a), strict=True):
        assert_allclose(folded, computed, rtol=1e-4)


def test_a_cascade_of_ten_thousand_leaves():
    rng = np.random.default_rng(0)
    ones, rests = rng.uniform(1, 3, 9_999), 2.0 * np.arange(9_999, 0, -1)
    x = rng.dirichlet(np.full(10_000, 2.0), 2)
    left = np.cumsum(x[:, ::-1], 1)[:, :0:-1]
    expected = (scipy.stats.beta(ones, rests).logpdf(x[:, :-1] / left) - np.log(left)).sum(1)
    compiled = (
        jax.jit(lambda distribution, x: distribution.log_prob(x))
        .lower(distribution := ppm.GeneralizedDirichlet(ones, rests), x)
        .compile()
    )
    assert_allclose(compiled(distribution, x), expected, rtol=1e-5)
    assert compiled.memory_analysis().temp_size_in_bytes < 20e6
