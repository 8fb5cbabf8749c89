"""The family of docs/adding-a-family.md gets everything from an unchanged engine."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy import special, stats
from sklearn.metrics import adjusted_rand_score

import ppl_mixtures as ppm

Mixture = runpy.run_path(Path(__file__).parents[1] / "docs/examples/gamma_liouville.py")[
    "GammaLiouvilleMixture"
]
A, SHAPE, MEAN = np.array([[20, 5, 9, 4.0], [5, 18, 4, 9]]), np.array([4, 30.0]), np.array([10, 25.0])
RANDOM = np.random.default_rng(0)
LABELS = (np.arange(600) >= 400).astype(int)
TOTALS = RANDOM.gamma(SHAPE[LABELS], (MEAN / SHAPE)[LABELS])
X = np.array([RANDOM.dirichlet(a) for a in A[LABELS]]) * TOTALS[:, None]


@pytest.fixture(scope="module")
def fit():
    return Mixture(units=None, random_state=0).fit(X)


def test_it_chooses_its_size_and_scores_as_scipy_does(fit):
    sites = fit.site_values()
    assert (fit.n_components_, fit.tree_.nests) == (2, ())
    joint = [
        stats.dirichlet.logpdf((X / TOTALS[:, None]).T, a)
        + stats.gamma.logpdf(TOTALS, shape, scale=mean / shape)
        for a, shape, mean in zip(sites["concentration"], sites["shape"], sites["mean"], strict=True)
    ]
    expected = special.logsumexp(joint, 0, fit.weights_[:, None]) - 3 * np.log(TOTALS)
    np.testing.assert_allclose(fit.score_samples(X), expected)
    np.testing.assert_allclose(fit.distribution_.log_prob(X), expected, atol=1e-3)


def test_one_component_without_a_prior_is_scipys_maximum():
    sites = Mixture(1, units=None, prior=None, tol=1e-9).fit(X[:400]).site_values()
    shape, _, scale = stats.gamma.fit(TOTALS[:400], floc=0)
    np.testing.assert_allclose([sites["shape"][0], sites["mean"][0]], [shape, shape * scale], rtol=1e-5)


def test_it_learns_units_and_takes_zeros():
    x = np.where(X > 0.3, X, 0) * [1, 1000, 1, 1]
    assert (x == 0).any()
    assert adjusted_rand_score(LABELS, Mixture(random_state=0).fit_predict(x)) > 0.97


def test_its_posterior_has_the_spread_of_theory_and_svi_agrees(fit):
    draws = fit.to_arviz(X, predictive_draws=0)["posterior"]
    spread = np.log(draws["mean"]).std(["chain", "draw"])
    np.testing.assert_allclose(spread, (fit.site_values()["shape"] * [400, 200]) ** -0.5, rtol=0.1)
    report = fit.cross_check(X)
    assert "SVI" in report.summary.index
    assert report.agrees


def test_it_is_saved_and_opened_with_its_class(fit, tmp_path):
    fit.save(path := tmp_path / "fit.json")
    np.testing.assert_array_equal(ppm.load(path, Mixture).score_samples(X), fit.score_samples(X))
    with pytest.raises(ValueError, match="pass its class"):
        ppm.load(path)


def test_a_rounded_column_does_not_stop_the_search():
    rounded = np.column_stack([X[:, 0].round(1) + 0.1, X[:, 1:]])
    assert Mixture(units=None, random_state=0).fit(rounded).n_components_ == 2
