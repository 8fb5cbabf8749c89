import jax
import numpy as np
import pytest
from scipy import special

from ppl_mixtures.blocks import Blocks, newton
from ppl_mixtures.blocks.moments import match_moments
from ppl_mixtures.blocks.priors import FLAT, GammaPrior

BLOCKS = Blocks(np.array([0, 1, 0, 1, 1, 2, 2]), 3)


def exact_sums(a, n):
    totals = np.stack([a[:, BLOCKS.of_entry == block].sum(1) for block in BLOCKS.of_entry], 1)
    return n[:, None] * (special.digamma(a) - special.digamma(totals))


@pytest.mark.parametrize("start", [None, 1e-3, 1.0, 1e6])
def test_mode_inverts_the_mean_log_from_any_start(start):
    a = np.exp(np.random.default_rng(0).uniform(np.log(0.01), np.log(1e5), (500, 7)))
    n = np.full(500, 40.0)
    found = newton.mode(BLOCKS, n, exact_sums(a, n), FLAT, start and np.full_like(a, start))
    np.testing.assert_allclose(found, a, rtol=1e-5)


def test_curvature_is_the_hessian_that_autodiff_finds():
    a, n, prior = np.array([[0.5, 2, 3, 40, 1, 7, 9.0]]), np.array([12.0]), GammaPrior(0.7, 0.1)
    with jax.enable_x64(True):
        hessian = jax.hessian(lambda a: (12 * BLOCKS.log_normalizer(a)).sum() - 0.7 * jax.numpy.log(a).sum())
        expected = np.array(jax.jit(hessian)(a[0]))
    curvature, vector = newton.Curvature.at(BLOCKS, a, n, prior), np.arange(7.0)
    np.testing.assert_allclose(curvature.solve(vector[None])[0], np.linalg.solve(expected, vector))
    np.testing.assert_allclose(curvature.log_determinant().sum(), np.linalg.slogdet(expected)[1])


def test_moments_invert_a_dirichlets_mean_and_variance():
    a = np.array([0.5, 2, 3, 40, 1, 7, 9.0])
    total = np.array([3.5, 43, 16])[BLOCKS.of_entry]
    mean = a / total
    np.testing.assert_allclose(match_moments(BLOCKS, mean, mean * (1 - mean) / (total + 1)), a)
