import jax
import numpy as np
import numpyro
import pytest
from numpyro.infer.util import log_density
from sklearn.metrics import adjusted_rand_score

import ppl_mixtures as ppm
from tests.simulation import Truth, draw_tree

NESTED = ppm.Tree.from_newick("((x1,x2,x3),(x4,x5),x6);")
FLAT = ppm.Tree.flat(6)
LAWS = {
    "sparse": [0.3, 0.5, 1, 2, 0.4, 4, 2, 3],
    "moderate": [2, 3, 9, 4, 5, 12, 8, 6],
    "concentrated": [20, 24, 90, 22, 60, 100, 90, 60],
}


def concentration(x, tree, positive=False, **settings):
    estimator = ppm.InvertedBetaLiouvilleMixture(units=None) if positive else ppm.NestedDirichletMixture()
    return estimator.set_params(n_components=1, tree=tree, **settings).fit(x).concentration_.to_numpy()[0]


@pytest.mark.parametrize("limit", [None, 1e-5])
@pytest.mark.parametrize("tree", [FLAT, NESTED], ids=["flat", "nested"])
def test_one_zero_in_200_rows_moves_no_concentration_by_5_percent(tree, limit):
    x = draw_tree(
        tree, [200, 300, 500, 100, 5, 800, 300, 400][: len(tree.branches)], 200, np.random.default_rng(0)
    )
    clean = concentration(x, tree)
    for column in range(6):
        holed = x.copy()
        holed[0, column] = 0
        np.testing.assert_allclose(concentration(holed, tree, detection_limit=limit), clean, rtol=0.05)


@pytest.mark.parametrize("law", LAWS)
@pytest.mark.parametrize(("tree", "positive"), [(FLAT, False), (NESTED, False), (NESTED, True)])
def test_a_fifth_censored_keeps_the_concentrations_within_a_quarter(tree, positive, law):
    truth = Truth(
        tree, [1.0], np.array([LAWS[law][: len(tree.branches)]]), [[20, 30, 4]] if positive else None
    )
    x, _ = truth.draw(1000, np.random.default_rng(1))
    clean = concentration(x, tree, positive)
    for limit in (np.quantile(x, 0.2), np.quantile(x, 0.2, axis=0)):
        holed = x * (x > limit)
        ratio = concentration(holed[holed.any(1)], tree, positive) / clean
        assert np.abs(np.log(ratio)).max() < np.log(1.25)


def test_only_the_part_that_is_lost_gets_a_chance_of_loss():
    random = np.random.default_rng(6)
    x = draw_tree(FLAT, LAWS["moderate"][:6], 2000, random)
    x[:, 0] *= x[:, 0] > np.quantile(x[:, 0], 0.2)
    x[:, 2] *= random.random(2000) > 0.1
    lost = ppm.NestedDirichletMixture(1, tree=FLAT).fit(x).lost_.loc[0]
    np.testing.assert_allclose(lost, [0, 0, 0.1, 0, 0, 0], atol=0.01)


def test_parts_lost_at_random_make_no_clusters():
    random = np.random.default_rng(2)
    a = np.array([[40, 10, 20, 30, 10, 30, 50, 30], [10, 30, 20, 10, 30, 50, 40, 30.0]])
    x, labels = Truth(NESTED, [0.6, 0.4], a).draw(500, random)
    x[:50, 2] = 0
    fit = ppm.NestedDirichletMixture(tree=NESTED, random_state=0).fit(x)
    assert (fit.n_components_, fit.n_zeros_) == (2, 50)
    assert adjusted_rand_score(labels, fit.predict(x)) > 0.97
    assert fit.weights_ @ fit.lost_["x3"] == pytest.approx(0.1, abs=0.03)


@pytest.mark.parametrize("estimator", [ppm.NestedDirichletMixture, ppm.InvertedBetaLiouvilleMixture])
def test_users_models_see_the_likelihood_that_the_fit_scores(estimator):
    truth = Truth(NESTED, [0.5, 0.5], np.array([LAWS["sparse"], LAWS["moderate"]]), [[9, 9, 1], [20, 9, 3]])
    x, _ = truth.draw(200, np.random.default_rng(3))
    x *= x > np.quantile(x, 0.1)
    if estimator is ppm.NestedDirichletMixture:
        x /= x.sum(1, keepdims=True)
    fit = estimator(2, tree=NESTED, random_state=0).fit(x)
    with jax.enable_x64(True):
        total, _ = log_density(lambda: numpyro.sample("x", fit.likelihood_, obs=x), (), {}, {})
        assert float(total) == pytest.approx(fit.log_likelihood_, abs=1e-6)
    assert fit.score_samples(x).sum() == pytest.approx(fit.log_likelihood_, abs=1e-6)


def test_a_first_zero_at_prediction_time_is_scored():
    a = np.array([LAWS["concentrated"], LAWS["concentrated"][::-1]], float)
    x, _ = Truth(NESTED, [0.5, 0.5], a).draw(300, np.random.default_rng(4))
    fit = ppm.NestedDirichletMixture(2, tree=NESTED, random_state=0).fit(x)
    holed = x * (1 - np.eye(6)[np.arange(300) % 6])
    assert np.isfinite(fit.score_samples(holed)).all()
    assert (fit.predict(holed) == fit.predict(x)).mean() > 0.99


def test_a_detection_limit_is_in_the_units_of_the_table():
    x = draw_tree(FLAT, LAWS["sparse"][:6], 300, np.random.default_rng(5))
    x *= x > 1e-3
    as_shares = concentration(x, FLAT, detection_limit=1e-3)
    np.testing.assert_allclose(concentration(100 * x, FLAT, detection_limit=0.1), as_shares, rtol=1e-6)
    assert np.abs(concentration(x, FLAT, detection_limit={"x1": 1e-5}) / as_shares - 1).max() > 0.1
    with pytest.raises(ValueError, match=r"detection_limit is 5 for column 'x1'.*units of X"):
        concentration(x, FLAT, detection_limit=5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((0.0,), "`detection_limit`.*above 0"),
        ((0.1, 1.0), r"`lost`.*\[0, 1\)"),
        (([0.1, 0.1],), "`detection_limit`"),
    ],
)
def test_bad_censoring_parameters_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        ppm.ZeroCensored(ppm.DirichletTree([1, 2, 3], "(a,b,c);"), *arguments)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("estimator", [ppm.NestedDirichletMixture, ppm.InvertedBetaLiouvilleMixture])
def test_draws_so_sparse_that_they_underflow_are_fitted(estimator):
    x = np.random.default_rng(3).gamma(0.01, size=(1500, 6))
    assert (x == 0).any()
    fit = estimator(1, tree=NESTED).fit(x)
    assert fit.converged_
    np.testing.assert_allclose(fit.concentration_.loc[0], [0.01] * 6 + [0.03, 0.02], rtol=0.15)


def test_gradients_are_finite_beside_tiny_siblings():
    def total(a):
        law = ppm.ZeroCensored(ppm.DirichletTree(a, "((a,b),c);"), 1e-37)
        return law.log_prob(np.array([[0, 1e-20, 1], [1e-30, 1, 0]])).sum()

    assert np.isfinite(jax.jit(jax.grad(total))(np.array([0.01, 0.02, 0.03, 0.04]))).all()


def test_gradients_are_finite_where_limits_exceed_the_whole_row():
    def total(a):
        law = ppm.InvertedBetaLiouville(a, 3.0, 4.0, tree="((a,b)N,c,d);")
        return ppm.ZeroCensored(law, np.array([50.0, 1e-3, 1e-3, 1e-3])).log_prob(np.array([0, 0, 0.5, 0.5]))

    assert np.isfinite(jax.jit(jax.grad(total))(np.array([200.0, 1, 1, 1, 1]))).all()
