"""Draws at extreme parameters, in log space, of counts, and over many parts."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import scipy.special
import scipy.stats
from numpy.testing import assert_allclose
from numpyro.infer import MCMC, NUTS, Predictive

from ppl_mixtures import distributions as ppm
from ppl_mixtures.blocks.sampling import sample_log_gamma
from ppl_mixtures.distributions.multinomial import draw_counts
from ppl_mixtures.trees import Tree
from tests.distributions import oracles
from tests.distributions.oracles import FOUR, FOUR_CONCENTRATION

KEY = jax.random.key(0)

pytestmark = pytest.mark.usefixtures("quick_compilation")


def test_log_gamma_draws_and_their_slopes():
    a = np.float32([0.01, 0.3, 1, 7, 300, 900, 1100, 1e6])
    shapes = np.tile(a, (20_000, 1))
    logs, slopes = jax.jit(lambda a: jax.jvp(lambda a: sample_log_gamma(KEY, a), (a,), (a,)))(shapes)
    for shape, column in zip(a, np.float64(logs).T, strict=True):
        assert scipy.stats.kstest(column, scipy.stats.loggamma(float(shape)).cdf).pvalue > 1e-3
    error = np.float64(slopes).mean(0) - a * scipy.special.polygamma(1, np.float64(a))
    assert (abs(error) < 4 * np.std(slopes, 0) / 20_000**0.5).all()
    assert_allclose(np.std(slopes, 0)[4:], 0.5 / np.sqrt(a[4:]), rtol=0.03)


def test_mean_log_and_its_slope_at_a_hundredth():
    def mean_log(a):
        return ppm.DirichletTree(jnp.full(3, a), Tree.flat(3)).sample_log(KEY, (100_000,)).mean()

    assert_allclose(jax.jit(jax.value_and_grad(mean_log))(0.01), [-66.70, 6664], rtol=0.01)


def test_draws_at_a_hundredth_gather_at_the_corners_and_can_be_scored():
    distribution = ppm.DirichletTree([0.01] * 3, Tree.flat(3))
    x = distribution.sample(KEY, (10_000,))
    assert np.mean(np.max(x, -1) > 0.9) == pytest.approx(3 * scipy.stats.beta(0.01, 0.02).sf(0.9), abs=0.01)
    assert np.isfinite(distribution.log_prob(x)).all()


@pytest.mark.parametrize(
    "distribution",
    [
        ppm.DirichletTree(FOUR_CONCENTRATION / 300, FOUR),
        ppm.InvertedBetaLiouville(FOUR_CONCENTRATION / 300, 0.01, 0.02, 3, FOUR, [1, 2, 3, 4]),
    ],
    ids=["simplex", "positive"],
)
def test_log_space_density_of_log_space_draws_averages_to_the_entropy(distribution):
    logs = distribution.sample_log(KEY, (20_000,))
    assert np.min(logs) < -1000
    scores = np.float64(distribution.log_prob_from_log(logs))
    assert abs(scores.mean() + distribution.entropy()) < 4 * scores.std() / 20_000**0.5
    for log_x, score in zip(np.float64(logs[:5]), scores[:5], strict=True):
        with jax.enable_x64(True):
            log_x = log_x - scipy.special.logsumexp(log_x) * isinstance(distribution, ppm.DirichletTree)
            assert score == pytest.approx(float(distribution.log_prob_from_log(log_x)), rel=1e-4, abs=1e-3)


def test_gradient_of_a_draw_is_finite_at_1e_minus_30():
    def first_parts(a):
        tree, positive = ppm.DirichletTree(a[:6], FOUR), ppm.InvertedBetaLiouville(a[:4], a[6], a[7])
        return tree.sample(KEY, (50,))[:, 0].sum() + positive.sample(KEY, (50,))[:, 0].sum()

    gradient = jax.jit(jax.grad(first_parts))
    for tiny in [*np.eye(8, dtype=bool), np.ones(8, bool)]:
        assert np.isfinite(gradient(np.where(tiny, 1e-30, 2.0))).all()


def test_a_bad_traced_concentration_gives_nan_and_does_not_hang():
    def use(a):
        distribution = ppm.DirichletTree(a, Tree.flat(3))
        return distribution.log_prob(np.array([0.2, 0.3, 0.5])), distribution.sample(KEY).sum()

    use = jax.jit(use)
    for bad in -0.5, -1.5, -7.0, np.nan, np.inf:
        assert np.isnan(use(np.array([bad, 2, 3]))).all(), bad


def test_counts_have_exact_per_row_totals_and_the_right_spread():
    totals = np.array([0, 1, 1000, 20_000_001, 2**31 - 1])
    distribution = ppm.DirichletTreeMultinomial(FOUR_CONCENTRATION * 1e6, FOUR, totals)
    counts = np.asarray(distribution.sample(KEY, (4000,)))
    assert (counts.sum(-1) == totals).all()
    assert np.isfinite(distribution.log_prob(counts)).all()
    assert_allclose(counts.var(0), distribution.variance, rtol=0.15)
    assert (
        abs(counts.mean(0) - distribution.mean)
        <= 4 * np.sqrt(distribution.variance / 4000) + 1e-6 * distribution.mean
    ).all()


def test_counts_take_a_traced_total():
    def model():
        numpyro.sample(
            "x", ppm.DirichletTreeMultinomial(np.ones(6), FOUR, numpyro.sample("n", dist.Poisson(30)))
        )

    draws = Predictive(model, num_samples=20)(KEY)
    assert (draws["x"].sum(-1) == draws["n"]).all()


def test_posterior_and_marginal():
    distribution, counts = ppm.DirichletTree(FOUR_CONCENTRATION, FOUR), np.array([3, 0, 1, 2])
    x = np.asarray(distribution.sample(KEY, (5000,)))
    evidence = oracles.count_probability(FOUR, FOUR_CONCENTRATION, counts)
    likelihood = scipy.stats.multinomial.logpmf(
        counts, 6, np.float64(x[:5]) / np.float64(x[:5]).sum(-1)[:, None]
    )
    posterior = ppm.DirichletTreeMultinomial(FOUR_CONCENTRATION, FOUR, 6).posterior(counts)
    assert_allclose(
        posterior.log_prob(x[:5]), distribution.log_prob(x[:5]) + likelihood - evidence, atol=1e-4
    )
    right = distribution.marginal("R")
    assert right.tree.leaves == ("x3", "x4")
    assert (
        scipy.stats.kstest(x[:, 2] / x[:, 2:].sum(-1), scipy.stats.beta(*right.concentration).cdf).pvalue
        > 1e-3
    )


def test_unconstraining_map():
    transform = dist.biject_to(ppm.DirichletTree(FOUR_CONCENTRATION, FOUR).support)
    theirs, point = dist.biject_to(dist.constraints.simplex), np.array([0.3, -1, 2], np.float32)

    def uses(transform):
        return transform(point), transform.log_abs_det_jacobian(point, transform(point))

    jax.tree.map(
        lambda *pair: assert_allclose(*pair, rtol=1e-5), *jax.jit(lambda: (uses(transform), uses(theirs)))()
    )
    corner = jax.jit(lambda x: transform.inv(x))(np.array([1 - 2e-8, 1e-8, 1e-8]))
    assert_allclose(corner, [18.42, 0], atol=1e-2)
    proposals = jax.jit(lambda x: transform(x))(np.random.default_rng(0).uniform(-2, 2, (100, 4999)))
    assert transform.codomain(np.asarray(proposals)).all()


def test_a_latent_tree_of_a_thousand_leaves_samples_under_nuts():
    tree = Tree.from_nested([[f"x{i}_{j}" for j in range(25)] for i in range(40)])
    distribution = ppm.DirichletTree(np.append(np.full(1000, 2.0), np.full(40, 20.0)), tree)
    kernel = NUTS(lambda: numpyro.sample("x", distribution), max_tree_depth=6)
    mcmc = MCMC(kernel, num_warmup=100, num_samples=50, progress_bar=False)

    @jax.jit
    def run(key):
        mcmc.run(key)
        return mcmc.get_samples()["x"], mcmc.get_extra_fields()["diverging"]

    x, diverging = jax.device_get(run(KEY))
    assert not diverging.any()
    assert distribution.support(x).all()
    assert np.log(x).mean() == pytest.approx(float(distribution.mean_log.mean()), abs=0.02)


def test_counts_drawn_in_numpy_are_beta_binomial_at_each_node():
    a, random = np.array([0.01, 0.03, 1.5, 2.5, 3, 4]), np.random.default_rng(0)
    counts = draw_counts(oracles.FOUR.layout, np.tile(a, (20_000, 1)), np.full(20_000, 6), random)
    left = counts[:, :2].sum(1)
    assert_allclose(np.bincount(left) / 20_000, scipy.stats.betabinom(6, 3, 4).pmf(range(7)), atol=0.01)
    first = counts[left == 2, 0]
    expected = scipy.stats.betabinom(2, 0.01, 0.03).pmf(range(3))
    assert_allclose(np.bincount(first) / len(first), expected, atol=0.02)
