"""The posterior of a mixture of counts."""

import numpy as np
import pytest
from scipy import sparse, stats

import ppl_mixtures as ppm
from benchmarks.posterior import columns
from tests.checks.test_calibration import assert_moments


def test_a_beta_binomial_posterior_matches_quadrature():
    random = np.random.default_rng(0)
    totals = random.integers(5, 40, 80)
    x = random.multinomial(totals, random.dirichlet([1, 2], 80))
    fit = ppm.DirichletTreeMultinomialMixture(1, random_state=0).fit(x)
    result = fit.to_arviz(sparse.csr_array(x), 2000, predictive_draws=4)

    a, b = grids = np.meshgrid(*[np.exp(np.linspace(-2, 3, 80))] * 2)
    log_density = stats.betabinom.logpmf(x[:, :1, None], totals[:, None, None], a, b).sum(0)
    log_density += sum(stats.halfcauchy.logpdf(np.sqrt(grid)) + np.log(grid) / 2 for grid in grids)
    assert_moments(np.log(columns(result)["concentration"][:, 0, 0]), np.log(a), log_density)
    np.testing.assert_array_equal(result["observed_data"]["x"], x)
    assert (result["posterior_predictive"]["x"].sum("part") == totals).all()
    assert result["posterior_predictive"]["x"].dtype.kind == "i"
    prior = fit.model_arguments()["priors"]["concentration"]
    assert prior.log_prob(4.0) == pytest.approx(stats.halfcauchy.logpdf(2) - np.log(4), abs=1e-4)
    with pytest.raises(ValueError, match="which counts lack"):
        fit.to_arviz(x, method="mean_field")


def test_the_cross_check_runs_svi_alone():
    random = np.random.default_rng(0)
    x = random.multinomial(
        50, np.vstack([random.dirichlet([9, 2, 2], 200), random.dirichlet([2, 2, 9], 100)])
    )
    fit = ppm.DirichletTreeMultinomialMixture(2, tree="flat", random_state=0).fit(x)
    report = fit.cross_check(x)
    assert (report.differences, list(report.summary.index)) == ([], ["fit", "SVI"])
    assert not fit.cross_check(x[:, [1, 0, 2]]).agrees
