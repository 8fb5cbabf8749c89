"""The posterior of a mixture of counts."""

import arviz_stats
import numpy as np
import pytest
from scipy import sparse, stats

import ppl_mixtures as ppm
from benchmarks.posterior import POSTERIOR_ONLY, columns
from ppl_mixtures.posterior import gaussian
from tests.posterior.conftest import posterior_of
from tests.posterior.test_calibration import assert_moments


def test_a_beta_binomial_posterior_matches_quadrature():
    random = np.random.default_rng(0)
    totals = random.integers(5, 40, 80)
    x = random.multinomial(totals, random.dirichlet([1, 2], 80))
    fit = ppm.DirichletTreeMultinomialMixture(1, prior=ppm.Prior(1.5, 0.5), random_state=0).fit(x)
    result = fit.to_arviz(sparse.csr_array(x), 2000, predictive_draws=4)

    a, b = grids = np.meshgrid(*[np.exp(np.linspace(-2, 3, 80))] * 2)
    log_density = stats.betabinom.logpmf(x[:, :1, None], totals[:, None, None], a, b).sum(0)
    log_density += sum(stats.gamma.logpdf(grid, 1.5, scale=2) + np.log(grid) for grid in grids)
    assert_moments(np.log(columns(result)["concentration"][:, 0, 0]), np.log(a), log_density)
    np.testing.assert_array_equal(result["observed_data"]["x"], x)
    assert (result["posterior_predictive"]["x"].sum("part") == totals).all()
    assert result["posterior_predictive"]["x"].dtype.kind == "i"
    with pytest.raises(ValueError, match="which this family lacks"):
        fit.to_arviz(x, method="mean_field")


def test_the_cross_check_runs_svi_alone():
    random = np.random.default_rng(0)
    x = random.multinomial(
        50, np.vstack([random.dirichlet([9, 2, 2], 200), random.dirichlet([2, 2, 9], 100)])
    )
    fit = ppm.DirichletTreeMultinomialMixture(2, tree="flat", random_state=0).fit(x)
    report = fit.cross_check(x)
    assert (report.differences, list(report.summary.index)) == ([], ["fit", "SVI"])


def test_a_row_without_counts_is_left_out():
    x = np.random.default_rng(0).multinomial(60, np.random.default_rng(1).dirichlet([3, 4, 5], 80))
    x[5] = 0
    result = (
        ppm.DirichletTreeMultinomialMixture(1, tree="flat", random_state=0)
        .fit(x)
        .to_arviz(x, predictive_draws=0)
    )
    assert 5 not in result["log_likelihood"]["row"]
    assert np.isfinite(arviz_stats.loo(result).elpd)


def test_intervals_cover_the_truth_on_a_wide_table():
    random = np.random.default_rng(0)
    a = np.exp(random.normal(-2, 1.5, 200) + random.normal(0, 0.6, (2, 200)))
    x = random.multinomial(1500, np.vstack([random.dirichlet(a[0], 60), random.dirichlet(a[1], 40)]))
    result = (
        ppm.DirichletTreeMultinomialMixture(2, tree="flat", random_state=0)
        .fit(x)
        .to_arviz(x, **POSTERIOR_ONLY)
    )
    low, high = np.quantile(columns(result)["concentration"], [0.05, 0.95], axis=0)
    assert ((low < a) & (a < high)).mean() == pytest.approx(0.9, abs=0.04)
    assert result["sample_stats"].attrs["divergences"] == 0


def test_a_row_between_two_components_of_a_wide_table_is_held_in_the_fits():
    """Both components have the same rows but for the order of the columns, and one row is symmetric."""
    random = np.random.default_rng(0)
    rows = random.poisson(random.gamma(np.exp(random.normal(size=300)), size=(10, 300)))
    half = random.poisson(random.gamma(1.5, size=150))
    x = np.vstack([rows, rows[:, ::-1], np.r_[half, half[::-1]]])
    fit = ppm.DirichletTreeMultinomialMixture(2, tree="flat", prior=ppm.Prior(2, 2), random_state=0).fit(x)
    result, members = fit.to_arviz(x, **POSTERIOR_ONLY), np.eye(2)[fit.predict(x)]
    np.testing.assert_array_equal(result["constant_data"]["allowed"], members)
    assert (result["sample_stats"]["component_size"] == members.sum(0)).all()
    weights, exact = columns(result)["weights"][:, 0], stats.beta(*members.sum(0) + 1)
    assert (weights.mean(), weights.std()) == pytest.approx((exact.mean(), exact.std()), abs=0.012)


def test_empty_columns_hold_few_rows_and_the_gradient_follows_those_that_are():
    random = np.random.default_rng(0)
    shares = np.vstack([random.dirichlet([9, 3, 3], 25), random.dirichlet([3, 3, 9], 25)])
    x = np.hstack([random.multinomial(40, shares), np.zeros((50, 30), int)])
    fit = ppm.DirichletTreeMultinomialMixture(2, tree="flat", random_state=0).fit(x)
    posterior = posterior_of(fit, x)
    near = gaussian.laplace(posterior)
    posterior.confine(near.positions(random.normal(size=(96, len(near.mean)))))
    assert np.isfinite(posterior.log_allowed).all(0).mean() > 0.9

    posterior.log_allowed[0, :5] = posterior.log_allowed[1, 5:10] = -np.inf
    step = 1e-5 * random.normal(size=len(near.mean))
    behind, ahead = posterior.log_density(near.mean + np.array([-step, step]))
    [value], [gradient] = posterior.log_density_and_gradient(near.mean[None])
    assert (value, 2 * gradient @ step) == pytest.approx(((behind + ahead) / 2, ahead - behind), rel=1e-4)
