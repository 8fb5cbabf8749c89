"""Derivatives, and the exponential-family form, against differences taken in high precision."""

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

from ppl_mixtures import distributions as ppm
from ppl_mixtures.blocks.stirling import digamma_gap, lgamma_gap
from ppl_mixtures.trees import Tree
from tests.distributions import oracles
from tests.distributions.oracles import FOUR, FOUR_CONCENTRATION


def differences(function, point, step=1e-6):
    """The gradient in the logs of the arguments."""
    moves = np.exp(step * np.eye(len(point)))
    return np.array([function(point * move) - function(point / move) for move in moves]) / (2 * step)


@pytest.mark.parametrize(("dtype", "limit"), [("float32", 2e-6), ("float64", 1e-13)])
def test_gamma_function_gaps(dtype, limit):
    a = np.append(np.geomspace(1e-30, 1e30, 61), np.linspace(0.1, 12, 120)).astype(dtype)
    with jax.enable_x64(dtype == "float64"):
        gap, slope = np.asarray(lgamma_gap(a)), np.asarray(digamma_gap(a))
    exact = oracles.exact(a)
    assert_allclose(gap, [float(x * mp.log(x) - x - mp.loggamma(x)) for x in exact], rtol=limit, atol=limit)
    assert_allclose(slope, [float(mp.log(x) - mp.digamma(x)) for x in exact], rtol=5 * limit)


@pytest.mark.parametrize("x64", [False, True])
def test_gradient_of_a_density_in_every_argument(x64):
    def score(p):
        return ppm.InvertedBetaLiouville(p[:6], *p[6:9], FOUR, p[9:13]).log_prob(p[13:])

    def exact(p):
        return oracles.liouville_density(FOUR, p[:6], *p[6:9], p[13:] / p[9:13]) - np.log(p[9:13]).sum()

    gradient = jax.jit(jax.grad(score))
    for size, first in [(1, 1), (1e3, 1), (1, 1e-25), (1e-3, 1)]:
        point = np.array([*size * FOUR_CONCENTRATION, 5, 6, 2, 1, 2, 1, 0.5, first, 5, 1.75, 1.45])
        with jax.enable_x64(x64):
            got = point * np.asarray(gradient(point))
        assert_allclose(got, differences(exact, point), rtol=1e-5, atol=1e-5 if x64 else 2e-3)


@pytest.mark.parametrize("n_rows", [1, 2])
def test_slope_in_the_overall_concentration_survives_float32(n_rows):
    def scores(log_size):
        distributions = ppm.DirichletTree(
            jnp.exp(log_size) * np.array([[1, 2, 3, 2], [3, 1, 1, 1]]), Tree.flat(4)
        )
        return ppm.Mixture([0.5, 0.5], distributions).log_prob(np.array([[1, 2, 3, 2]] * n_rows) / 8).mean()

    slope = jax.jit(jax.grad(scores))
    assert_allclose([slope(np.log(size)) for size in (1e4, 1e6, 1e8)], 1.5, atol=1e-3)


def test_gradient_of_counts():
    counts = np.array([7, 0, 0, 300])
    gradient = jax.jit(jax.grad(lambda a: ppm.DirichletTreeMultinomial(a, FOUR, 307).log_prob(counts)))
    for a in FOUR_CONCENTRATION * np.array([[1e-3], [1], [1e3]]):
        assert_allclose(
            a * gradient(a), differences(lambda a: oracles.count_probability(FOUR, a, counts), a), atol=2e-3
        )


def test_exponential_family_form():
    natural, x = np.array([*FOUR_CONCENTRATION, 5, 6]), np.array([1, 2, 3, 0.5])

    def build(natural):
        return ppm.InvertedBetaLiouville(natural[:6], *natural[6:], 2, FOUR, [1, 2, 1, 0.5])

    with jax.enable_x64(True):
        distribution = build(natural)
        log_prob = (
            distribution.natural_parameters @ distribution.sufficient_statistics(x)
            - distribution.log_normalizer
            - np.log(x).sum()
        )
        assert_allclose(log_prob, distribution.log_prob(x), rtol=1e-12)
        assert_allclose(
            distribution.log_normalizer, scipy.special.betaln(natural[::2], natural[1::2]).sum(), rtol=1e-12
        )
        hessian = jax.jit(jax.hessian(lambda natural: build(natural).log_prob(x)))(natural)
        assert_allclose(distribution.fisher_information, -hessian, atol=1e-10)
