"""Rows with zeros, and rows outside the support."""

import jax
import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose

from ppl_mixtures import distributions as ppm
from ppl_mixtures.trees import Tree
from tests.distributions import oracles
from tests.distributions.oracles import FOUR, FOUR_CONCENTRATION

both_precisions = pytest.mark.parametrize("x64", [False, True])
LIMIT = "the limit from inside"


@both_precisions
def test_zeros_in_a_tree(x64):
    one, nest, two = [0, 0.25, 0.25, 0.5], [0, 0, 0.4, 0.6], [0, 0.5, 0, 0.5]
    cases = [
        ([1, 5, 2, 2, 3, 4], one, LIMIT),
        ([0.5, 5, 2, 2, 3, 4], one, inf),
        ([2, 5, 2, 2, 3, 4], one, -inf),
        ([0.5, 5, 2, 2, 3, 4], two, -inf),
        ([0.5, 5, 1, 2, 3, 4], two, inf),
        ([1, 1, 2, 2, 2, 4], nest, LIMIT),
        ([1, 1, 2, 2, 3, 4], nest, -inf),
        ([1, 1, 2, 2, 1, 4], nest, inf),
        ([2, 5, 2, 2, 3, 4], nest, -inf),
        ([0.1, 0.7, 2, 2, 0.8, 4], nest, inf),
    ]
    a, x = (np.array([case[i] for case in cases], float) for i in (0, 1))
    expected = [oracles.nested_density(FOUR, a, np.add(x, 1e-40)) if v is LIMIT else v for a, x, v in cases]
    with jax.enable_x64(x64), np.errstate(divide="ignore"):
        distribution = ppm.DirichletTree(a, FOUR)
        assert_allclose(distribution.log_prob(x), expected, atol=1e-5)
        assert_allclose(distribution.log_prob_from_log(np.log(x)), expected, atol=1e-5)


@both_precisions
def test_zeros_and_extremes_in_a_positive_vector(x64):
    cases = [
        ([1, 3], 5, [0, 2], LIMIT),
        ([0.5, 3], 5, [0, 2], inf),
        ([1, 1], 2, [0, 0], LIMIT),
        ([1, 1], 3, [0, 0], -inf),
        ([1, 1], 1, [0, 0], inf),
        ([0.5, 0.5], 3, [0, 0], -inf),
        ([2, 1], 1, [0, 0], -inf),
        ([2, 3], 5, [1e-30, 1e30], LIMIT),
        ([2, 3], 5, [1e-30, 1e-31], LIMIT),
    ]
    a, alpha, x = (np.array([case[i] for case in cases], float) for i in range(3))
    expected = [
        oracles.liouville_density(Tree.flat(2), a, alpha, 6, 2, np.add(x, 1e-60)) if v is LIMIT else v
        for a, alpha, x, v in cases
    ]
    with jax.enable_x64(x64), np.errstate(divide="ignore"):
        distribution = ppm.InvertedBetaLiouville(a, alpha, 6, 2)
        assert_allclose(distribution.log_prob(x), expected, rtol=1e-5, atol=1e-5)
        assert_allclose(distribution.log_prob_from_log(np.log(x)), expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("distribution", "good", "bad"),
    [
        (
            ppm.DirichletTree([1, 1, 1], Tree.flat(3)),
            [0.2, 0.3, 0.5],
            [[0.5, 0.6, 0.2], [0.333] * 3, [0, 0, 0]],
        ),
        (ppm.InvertedBetaLiouville([1, 1, 1], 3, 2), [1, 2, 3], [[-1, 2, 1], [-1, -2, -1], [-1, 1, 0]]),
        (
            ppm.DirichletTreeMultinomial([1, 1, 1], Tree.flat(3), 5),
            [1, 0, 4],
            [[9, 9, 2], [0.5, 0.5, 4], [-1, 1, 5]],
        ),
    ],
    ids=["simplex", "positive", "counts"],
)
def test_outside_the_support_is_minus_infinity_also_as_a_jit_argument(distribution, good, bad):
    score = jax.jit(lambda distribution, x: distribution.log_prob(x))
    for row in [*bad, [-0.5, 0.5, 1], [nan, 0.5, 0.5], [inf, 1, 1], [inf, -inf, 1]]:
        inside, outside = score(distribution, np.array([good, row], float))
        assert np.isfinite(inside)
        assert outside == -inf, row


def test_an_eager_call_warns_of_rows_outside_the_support():
    with pytest.warns(UserWarning, match="Out-of-support"):
        assert ppm.DirichletTree(FOUR_CONCENTRATION, FOUR).log_prob([0.5, 0.6, 0.2, 0.1]) == -inf


def test_rows_rounded_to_six_decimals_are_scored_as_their_closure():
    rng, tree = np.random.default_rng(0), Tree.flat(10)
    a = np.full(10, 500.0)
    x = rng.dirichlet(a, 100).round(6)
    assert_allclose(
        ppm.DirichletTree(a, tree).log_prob(x), [oracles.nested_density(tree, a, r) for r in x], atol=2e-3
    )


@both_precisions
def test_masked_missing_rows_leave_the_gradient_as_it_is(x64):
    x = np.array([[0.1, 0.2, 0.3, 0.4], [nan] * 4])

    def score(a):
        return ppm.DirichletTree(a, FOUR).mask(np.array([True, False])).log_prob(x).sum()

    with jax.enable_x64(x64):
        gradient = jax.jit(jax.grad(score))(FOUR_CONCENTRATION)
    mean_logs = np.array(oracles.branch_mean_logs(FOUR, FOUR_CONCENTRATION), float)
    assert_allclose(gradient, np.log([1 / 3, 2 / 3, 3 / 7, 4 / 7, 0.3, 0.7]) - mean_logs, atol=1e-5)


def test_infinite_moments_are_infinite():
    distribution = ppm.InvertedBetaLiouville([2, 3], 5, [0.5, 1, 2, 2.5])
    assert np.isposinf(distribution.mean).all(-1).tolist() == [True, True, False, False]
    assert np.isposinf(distribution.covariance_matrix).all((-1, -2)).tolist() == [True, True, True, False]
    assert np.isposinf(ppm.Mixture([1, 0, 0, 1], distribution).variance).all()
    assert_allclose(ppm.Mixture([0, 0, 0, 1], distribution).variance, distribution.variance[3], rtol=1e-5)
