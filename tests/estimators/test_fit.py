import subprocess
import sys

import numpy as np
import pytest
from scipy import optimize, stats
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

import ppl_mixtures as ppm
from ppl_mixtures.search import fit as fitting
from tests.simulation import Truth, separated

ND, IBL = ppm.NestedDirichletMixture, ppm.InvertedBetaLiouvilleMixture


def test_the_arctic_lakes_maximum_likelihood(real_table):
    fit = ND(1, tree="flat", prior=None).fit(real_table("arctic_lake"))
    np.testing.assert_allclose(fit.components_.concentration[0], [1.021200, 2.318380, 1.298666], atol=6e-7)
    assert fit.log_likelihood_ == pytest.approx(39.529294, abs=6e-7)


def test_the_water_mazes_maximum_likelihood(real_table):
    maze = real_table("water_maze")
    flat, nested = (ND(1, tree=tree, prior=None).fit(maze) for tree in ("flat", "((AQ1,OQ),(AQ2,TQ));"))
    np.testing.assert_allclose(
        flat.concentration_.loc[0], [9.777397, 6.105349, 5.446817, 5.891797], atol=6e-7
    )
    expected = [9.190972, 11.635293, 10.329810, 5.550322, 8.091248, 11.174181]
    np.testing.assert_allclose(nested.concentration_.loc[0], expected, atol=6e-7)
    assert flat.score(maze) * 14 == pytest.approx(51.455804, abs=6e-7)
    assert nested.score(maze) * 14 == pytest.approx(53.235254, abs=6e-7)


def test_a_total_without_a_prior_is_scipys_maximum_likelihood():
    x, _ = Truth(ppm.Tree.flat(3), [1.0], [[2, 3, 4]], [[3, 5, 40]]).draw(2000, np.random.default_rng(0))
    law = IBL(1, tree="flat", units=None, prior=None, tol=1e-9).fit(x).components_

    def loss(logs):
        return -stats.betaprime.logpdf(x.sum(1), *np.exp(logs[:2]), scale=np.exp(logs[2])).mean()

    best = optimize.minimize(loss, np.log([3, 5, 40]), method="Nelder-Mead", tol=1e-10).x
    np.testing.assert_allclose(np.r_[law.alpha, law.beta, law.scale], np.exp(best), rtol=1e-4)


@pytest.mark.parametrize("total", [stats.gamma(5), stats.invgamma(5), stats.lognorm(0.3), stats.gamma(5e4)])
def test_totals_at_the_ends_of_the_ridge_converge(total):
    random = np.random.default_rng(0)
    s = total.rvs(1000, random_state=random)
    fit = IBL(1, tree="flat", units=None).fit(random.dirichlet([2, 3, 4], 1000) * s[:, None])
    law = fit.components_
    assert fit.converged_
    assert (
        stats.betaprime.logpdf(s, law.alpha, law.beta, scale=law.scale).mean() > total.logpdf(s).mean() - 2e-3
    )


@pytest.mark.parametrize("a", [[0.05, 0.1, 0.2], [200, 300, 500], [2e5, 3e5, 5e5], [5, 4e9, 6e9]])
def test_the_default_prior_leaves_ample_data_alone(a):
    x = np.random.default_rng(0).dirichlet(a, 700) + 1e-300
    weak, none = (ND(1, tree="flat", prior=p).fit(x).components_.concentration[0] for p in ("weak", None))
    np.testing.assert_allclose(weak, none, rtol=0.01)
    np.testing.assert_allclose(weak, a, rtol=0.15)


def test_a_users_prior_is_used():
    x = np.random.default_rng(0).dirichlet([200, 300, 500], 700)
    a = ND(1, tree="flat", prior=ppm.Prior(1, 1)).fit(x).components_.concentration[0]

    def loss(logs):
        return -stats.dirichlet.logpdf(x.T, np.exp(logs)).sum() - stats.loggamma.logpdf(logs, 1).sum()

    np.testing.assert_allclose(a, np.exp(optimize.minimize(loss, np.log([90, 130, 200])).x), rtol=1e-4)


def test_the_default_prior_has_no_units():
    x = separated(0, 2, 6, positive=True)[1]
    small, large = (
        IBL(2, tree="flat", units=None, random_state=0).fit(x * f).components_ for f in (1e-6, 1e6)
    )
    np.testing.assert_allclose(small.alpha, large.alpha, rtol=1e-4)
    np.testing.assert_allclose(small.scale * 1e12, large.scale, rtol=1e-4)


@pytest.mark.parametrize("positive", [False, True])
def test_the_fit_and_its_distribution_tell_one_story(positive):
    truth, x, labels = separated(1, 3, 6, positive)
    fit = (IBL if positive else ND)(3, tree=truth.tree, n_init=3, random_state=0)
    assert adjusted_rand_score(labels, fit.fit_predict(x)) > 0.88
    assert fit.converged_
    assert np.diff(fit.history_).min() > -1e-8
    assert (np.diff(fit.weights_) <= 0).all()
    assert fit.components_.batch_shape == (3,)
    assert fit.score(x) * len(x) == pytest.approx(fit.log_likelihood_)
    np.testing.assert_allclose(fit.distribution_.log_prob(x), fit.score_samples(x), atol=0.01)
    np.testing.assert_array_equal(fit.predict_proba(x).argmax(1), fit.predict(x))
    draws, components = fit.sample(20_000)
    np.testing.assert_allclose(np.log(draws).mean(0), np.log(x).mean(0), atol=0.05)
    assert (fit.predict(draws) == components).mean() > 0.9


def test_running_out_of_steps_is_announced():
    with pytest.warns(ConvergenceWarning, match="did not converge.*max_iter"):
        fit = ND(4, tree="flat", max_iter=1, tol=1e-12, random_state=0).fit(separated(0, 2, 6)[1])
    assert not fit.converged_


def test_a_large_table_is_searched_on_a_sample_and_fitted_whole(monkeypatch):
    truth, x, _ = separated(2, 3, 6)
    x = x[:1000].copy()
    x[7, 2] = 0
    whole = ND(tree=truth.tree, random_state=0).fit(x)
    monkeypatch.setattr(fitting, "SAMPLE_ROWS", 400)
    sampled = ND(tree=truth.tree, random_state=0).fit(x)
    assert np.ptp(sampled.selection_) < 0.6 * np.ptp(whole.selection_)
    assert sampled.selection_.min() == sampled.message_length_
    assert sampled.log_likelihood_ == pytest.approx(whole.log_likelihood_, abs=0.01)


def test_progress_is_shown_only_when_wanted(capsys):
    x = separated(0, 2, 6)[1]
    ND(2, tree="flat").fit(x)
    assert capsys.readouterr().err == ""
    ND(2, tree="flat", progress=True).fit(x)
    assert "Fitting" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_components": 0}, "n_components=0.*1 or more, or 'auto'"),
        ({"n_components": 2.5}, "n_components=2.5"),
        ({"n_components": 31}, "more than the 30 rows"),
        ({"max_components": 10**6}, "limit of 1,000"),
        ({"method": "EM"}, "method='EM' is not one of 'variational', 'em'"),
        ({"prior": 1}, "prior=1.*'weak'"),
        ({"prior": None, "method": "closed_form"}, "needs a prior"),
        ({"tree": "flatt"}, "'flat', 'cascade' and 'learn'"),
        ({"units": "mm"}, "units='mm'"),
        ({"units": [1, -2, 3]}, "units for column 'x2' is -2"),
        ({"annealing": (0.9, 0.5)}, "rising exponents"),
        ({"tol": 0}, "tol=0"),
        ({"order": 3}, "order=3"),
        ({"criterion": "aic"}, "criterion='aic'"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        IBL(**settings).fit(np.random.default_rng(0).gamma(3, size=(30, 3)))


def test_a_bad_prior_is_named():
    with pytest.raises(ValueError, match="rate=-1; give a positive"):
        ppm.Prior(rate=-1)


def test_importing_is_light_and_nothing_global_changes():
    script = """
import sys, jax, numpy as np, ppl_mixtures as ppm
heavy = {"sklearn", "pandas", "matplotlib", "arviz_base", "arviz_stats", "dendropy"} & sys.modules.keys()
assert not heavy, heavy
ppm.NestedDirichletMixture(1).fit(np.random.default_rng(0).random((20, 3)))
assert not jax.config.jax_enable_x64
"""
    subprocess.run([sys.executable, "-c", script], check=True)
