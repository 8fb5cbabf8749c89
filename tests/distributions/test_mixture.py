import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
import scipy.stats
from numpy.testing import assert_allclose
from scipy.special import logsumexp

from ppl_mixtures import distributions as ppm
from ppl_mixtures.trees import Tree
from tests.distributions import oracles

KEY = jax.random.key(0)
THREE = Tree.flat(3)


@pytest.mark.parametrize(
    "tree", [Tree.flat(32), oracles.random_tree(np.random.default_rng(0), 12)], ids=["flat", "deep"]
)
def test_within_a_hundredth_of_a_nat_at_any_concentration(tree):
    rng, weights = np.random.default_rng(0), np.array([0.2, 0.3, 0.5])
    for size in [*np.geomspace(0.1, 1e3, 13), 1e4, 1e6, 1e8]:
        a = np.float32(size * rng.uniform(0.2, 1, (3, len(tree.branches))))
        x = np.float32([np.maximum(oracles.draw(rng, tree, row), 1e-30) for row in a])
        joint = np.log(weights) + [
            [oracles.nested_density(tree, distribution, row) for distribution in a] for row in x
        ]
        mixture = ppm.Mixture(weights, ppm.DirichletTree(a, tree))
        assert_allclose(mixture.log_prob(x), logsumexp(joint, 1), atol=0.01, err_msg=str(size))
        assert_allclose(mixture.component_log_probs(x), joint, atol=0.01, rtol=1e-5)


def test_many_rows_need_no_array_of_rows_by_components_by_parts():
    rng = np.random.default_rng(0)
    a, x = rng.uniform(1, 9, (20, 32)), rng.dirichlet(np.full(32, 5.0), 5003)

    def score(a):
        scores = ppm.Mixture(np.ones(20), ppm.DirichletTree(a, Tree.flat(32))).log_prob(x)
        return scores.sum(), scores

    compiled = jax.jit(jax.grad(score, has_aux=True)).lower(a).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 4 * 5003 * 20 * 32
    for size in 1, 300:
        joint = np.array(
            [scipy.stats.dirichlet(size * distribution).logpdf(x.T) for distribution in a]
        ) - np.log(20)
        shares = scipy.special.softmax(joint, 0)
        mean_log = scipy.special.digamma(size * a) - scipy.special.digamma(size * a.sum(1, keepdims=True))
        gradient, scores = compiled(size * a)
        assert_allclose(scores, logsumexp(joint, 0), rtol=1e-5, atol=1e-3)
        assert_allclose(
            gradient, shares @ np.log(x) - shares.sum(1)[:, None] * mean_log, rtol=1e-3, atol=0.02
        )


@pytest.mark.parametrize("size", [1e4, 1e6, 1e8])
def test_components_that_overlap_or_differ_in_where_they_are_sharp(size):
    rng, nodes = np.random.default_rng(1), np.array(oracles.FOUR.parents)
    shared, other = rng.uniform(0.2, 1, (2, 6))
    a = np.float32(
        [
            size * shared,
            size * shared * (1 + rng.normal(size=6) / size**0.5),
            5 * shared,
            other * np.where(nodes == 0, size, 5),
            other[::-1] * np.where(nodes == 1, size, 5),
        ]
    )
    x = np.float32([oracles.draw(rng, oracles.FOUR, row) for row in np.repeat(a, 6, 0)])
    joint = [[oracles.nested_density(oracles.FOUR, each, row) for each in a] for row in x]
    mixture = ppm.Mixture(np.ones(5), ppm.DirichletTree(a, oracles.FOUR))
    assert_allclose(mixture.log_prob(x), logsumexp(joint, 1) - np.log(5), atol=0.01)


@pytest.mark.parametrize("x64", [False, True])
def test_dead_components_take_no_part(x64):
    def score(weights, a, x):
        return ppm.Mixture(weights, ppm.DirichletTree(a, THREE)).log_prob(x).sum()

    both = jax.jit(jax.value_and_grad(score, (0, 1)))
    inside, edge = np.array([[0.2, 0.3, 0.5]]), np.array([[0, 0.4, 0.6]])
    for first_weight, first, x in [(0.0, 2.0, inside), (0.0, 0.5, edge), (0.5, 2.0, edge)]:
        weights, a = np.array([first_weight, 0.5, 0.5]), np.array([[first, 2, 3], [1, 2, 3], [1, 2, 3]])
        with jax.enable_x64(x64):
            value, (by_weights, by_a) = jax.device_get(both(weights, a, x))
        assert value == pytest.approx(
            scipy.stats.dirichlet(a[1]).logpdf(x[0]) - np.log(weights.sum()), abs=1e-5
        )
        assert np.isfinite(by_weights).all()
        assert np.isfinite(by_a).all()
        assert (by_a[0] == 0).all()
    for first, expected in (2.0, -np.inf), (0.5, np.inf), (np.nan, np.nan):
        with jax.enable_x64(x64):
            assert_allclose(
                both(np.ones(3), np.array([[first, 2, 3], [2, 2, 3], [2, 2, 3]]), edge)[0], expected
            )


def test_a_bad_traced_component_does_not_spoil_the_others():
    score = jax.jit(lambda a, x: ppm.DirichletTree(a, THREE).log_prob(x[:, None]))
    x = np.array([[0.2, 0.3, 0.5], [0.6, 0.3, 0.1]])
    for bad in np.nan, np.inf, -9:
        spoiled, sound = score(np.array([[bad, 2, 3], [4, 2, 3]], float), x).T
        assert np.isnan(spoiled).all()
        assert_allclose(sound, scipy.stats.dirichlet([4, 2, 3]).logpdf(x.T), atol=1e-5)


def test_over_any_numpyro_distribution():
    weights, normals = (
        np.array([[1.0, 3.0], [2.0, 0.0]]),
        dist.Normal(np.array([-5.0, 5.0]), np.array([1.0, 0.5])),
    )
    mixture, x = ppm.Mixture(weights, normals), np.array([[-4.0], [0.0], [5.5]])
    shares = weights / weights.sum(1, keepdims=True)
    assert_allclose(
        mixture.log_prob(x), np.log(scipy.stats.norm([-5, 5], [1, 0.5]).pdf(x) @ shares.T), rtol=1e-5
    )
    draws, [labels] = jax.device_get(mixture.sample_with_intermediates(KEY, (5000,)))
    assert ((draws > 0) == labels).all()
    assert_allclose(labels.mean(0), [0.75, 0], rtol=0.03)
    assert_allclose(mixture.variance, draws.var(0), rtol=0.06)
    assert_allclose(ppm.Mixture(dist.Categorical(logits=np.ones(2)), normals).weights, 0.5)


def test_counts_with_one_total_a_row():
    a, counts = np.array([[1.0, 2, 3], [5, 1, 1]]), np.array([[1, 2, 3], [9, 0, 1]])
    totals = counts.sum(1, keepdims=True)
    mixture = ppm.Mixture([0.4, 0.6], ppm.DirichletTreeMultinomial(a, THREE, totals))
    expected = np.log(scipy.stats.dirichlet_multinomial(a, totals).pmf(counts[:, None]) @ [0.4, 0.6])
    assert_allclose(mixture.log_prob(counts), expected, rtol=1e-5)
    assert (mixture.log_prob(counts[::-1]) == -jnp.inf).all()
    assert (mixture.sample(KEY, (4,)).sum(-1) == totals.T).all()


def test_batches_of_mixtures_of_positive_vectors():
    rng = np.random.default_rng(0)
    a, (alpha, scale), x = (
        rng.uniform(1, 9, (4, 2, 3)),
        rng.uniform(1, 9, (2, 2)),
        rng.uniform(1, 9, (5, 1, 3)),
    )
    for units in np.array([1, 2, 3.0]), rng.uniform(1, 2, (2, 3)):
        mixture = ppm.Mixture([1, 1], ppm.InvertedBetaLiouville(a, alpha, 4, scale, units=units))
        each = np.broadcast_to(units, (2, 3))
        joint = [
            oracles.liouville_density(THREE, a[j, k], alpha[k], 4, scale[k], x[i, 0] / each[k])
            for i, j, k in np.ndindex(5, 4, 2)
        ]
        expected = logsumexp(np.reshape(joint, (5, 4, 2)) - np.log(2 * each.prod(1)), -1)
        assert_allclose(mixture.log_prob(x), expected, atol=1e-4)
