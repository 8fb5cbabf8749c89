import numpy as np
import pytest
from scipy import integrate, special, stats
from sklearn.metrics import adjusted_rand_score

import ppl_mixtures as ppm
from ppl_mixtures.closed_form import (
    Blocks,
    GammaFactor,
    expected_log_constant,
    update_concentration,
    update_weights,
)
from ppl_mixtures.fitting.rows import Rows
from ppl_mixtures.fitting.variational import fit_variational
from tests.simulation import Truth

BLOCK = Blocks(np.zeros(3, int), 1)
TREE = ppm.Tree.from_newick("((x1,x2)L,(x3,x4)R);")
A = np.array([[12, 2, 3, 9, 10, 3.0], [2, 11, 10, 2, 3, 9]])


def factor(mean, shape):
    return GammaFactor(np.array([shape], float), np.array([shape]) / np.array([mean]))


def test_the_cross_term_runs_over_the_other_entries():
    prior = ppm.Prior(1.0, 1.0)
    updated = update_concentration(
        BLOCK, factor([2, 3, 4], [4, 6, 20]), np.ones(1), -np.ones((1, 3)), prior, 2
    )
    assert updated.shape[0, 0] - 1 == pytest.approx(3.3516, abs=1e-4)  # the printed formula gives 3.3133
    np.testing.assert_allclose(updated.rate, 2)


def test_second_order_shapes_stay_positive():
    pair, wide = Blocks(np.zeros(2, int), 1), factor([50, 5], [0.1, 0.1])
    assert (update_concentration(pair, wide, np.ones(1), -np.ones((1, 2)), ppm.Prior(), 2).shape > 0).all()


def test_the_expansion_against_monte_carlo():
    q = factor([2, 3, 4], [40, 60, 50])
    a = np.random.default_rng(0).gamma(q.shape, 1 / q.rate, (1_000_000, 3))
    exact = np.mean(special.gammaln(a.sum(1)) - special.gammaln(a).sum(1))
    first, second = (expected_log_constant(BLOCK, q, order).item() for order in (1, 2))
    # The published second order leaves out this term of the Taylor series, and so stays below the truth.
    slope = q.mean * (special.digamma(9) - special.digamma(q.mean))
    left_out = (slope * (q.log_gap**2 + special.polygamma(1, q.shape))).sum() / 2
    assert second < first < exact
    assert second + left_out == pytest.approx(exact, abs=0.002)


def test_gamma_kl_agrees_with_quadrature():
    q, p = stats.gamma(7, scale=1 / 3), stats.gamma(0.5, scale=1 / 0.2)
    exact = integrate.quad(lambda x: q.pdf(x) * (q.logpdf(x) - p.logpdf(x)), 0, 40)[0]
    assert GammaFactor(np.array(7.0), np.array(3.0)).kl_from(0.5, 0.2) == pytest.approx(exact)


def test_fixed_weights_follow_their_dirichlet_factor():
    n, free = np.array([10, 30, 20, 40.0]), np.array([True, True, False, False])
    weights, log_gap = update_weights(n, free, np.array([0, 0, 5, 15.0]))
    fixed = stats.beta(25, 55, scale=0.6)
    np.testing.assert_allclose(weights, [0.1, 0.3, fixed.mean(), 0.6 - fixed.mean()])
    assert np.log(weights[2]) + log_gap[2] == pytest.approx(fixed.expect(np.log))


@pytest.mark.parametrize("order", [1, 2])
def test_closed_forms_crawl_from_afar_to_newtons_answer(order):
    x, _ = Truth(TREE, [0.6, 0.4], A).draw(1000, np.random.default_rng(0))
    record = ppm.NestedDirichletMixture(2, tree=TREE, random_state=0).fit(x).result_
    answer = record.parameters
    start = answer | {"concentration": answer["concentration"] / 3}
    run = fit_variational(Rows(record.family, x), start, order=order, tolerance=1e-4, max_steps=5000)
    assert run.converged
    assert len(run.history) > 100
    np.testing.assert_allclose(run.posterior.mean["concentration"], answer["concentration"], rtol=0.005)


def test_closed_forms_move_a_wrong_scale_to_the_same_density():
    truth = Truth(TREE, [1.0], A[:1], np.array([[2, 3, 5.0]]))
    x, _ = truth.draw(1000, np.random.default_rng(0))
    fit = ppm.InvertedBetaLiouvilleMixture(1, tree=TREE, units=None).fit(x)
    family, answer = fit.result_.family, fit.result_.parameters
    start = answer | {"scale": answer["scale"] / np.exp(2)}
    mean = fit_variational(Rows(family, x), start, order=1, tolerance=1e-3, max_steps=5000).posterior.mean
    reached = Truth(TREE, [1.0], mean["concentration"], np.c_[mean["alpha"], mean["beta"], mean["scale"]])
    assert reached.score(x) == pytest.approx(fit.score(x), abs=2e-4)


@pytest.mark.filterwarnings("ignore:The fit did not converge")
@pytest.mark.parametrize(("positive", "order"), [(False, 1), (False, 2), (True, 1)])
def test_the_published_splitting_finds_the_same_clusters(positive, order):
    truth = Truth(TREE, [0.6, 0.4], A, np.array([[4, 6, 1], [6, 4, 1.0]]) if positive else None)
    x, _ = truth.draw(200, np.random.default_rng(1))
    estimator = ppm.InvertedBetaLiouvilleMixture(units=None) if positive else ppm.NestedDirichletMixture()
    expected = estimator.set_params(tree=TREE, random_state=0).fit_predict(x)
    labels = estimator.set_params(method="closed_form", order=order, max_iter=500).fit_predict(x)
    assert estimator.n_components_ == 2
    assert not estimator.moves_["accepted"].all()
    assert adjusted_rand_score(expected, labels) == 1
