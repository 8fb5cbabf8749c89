import numpy as np
import pytest
from scipy import special, stats

import ppl_mixtures as ppm
from ppl_mixtures.fitting.initialize import from_responsibilities
from ppl_mixtures.fitting.rows import Rows
from ppl_mixtures.search.moves import exchange, remove
from ppl_mixtures.search.search import Search, run_search
from tests.simulation import Truth, separated


def estimator(positive, **settings):
    cls = ppm.InvertedBetaLiouvilleMixture if positive else ppm.NestedDirichletMixture
    return cls(**{"random_state": 0} | settings)


@pytest.mark.parametrize("method", ["variational", "em"])
@pytest.mark.parametrize(
    ("seed", "size", "positive"), [(0, 1, False), (1, 1, True), (2, 3, False), (3, 4, True), (4, 7, False)]
)
def test_the_true_number_is_found_with_no_arguments(method, seed, size, positive):
    _, x, _ = separated(seed, size, 6, positive)
    fit = estimator(positive, method=method).fit(x)
    assert fit.n_components_ == size == fit.selection_.idxmin()
    assert fit.selection_.min() == pytest.approx(fit.message_length_, abs=1)
    assert size + 1 in fit.selection_.index


@pytest.mark.parametrize("settings", [{}, {"method": "em"}, {"method": "em", "criterion": "bic"}])
def test_two_clear_clusters_give_two_on_every_seed(settings):
    for seed in range(5):
        random = np.random.default_rng(seed)
        x = np.vstack([random.dirichlet([30, 5, 10], 150), random.dirichlet([5, 25, 20], 100)])
        assert estimator(False, random_state=seed, **settings).fit(x).n_components_ == 2


def test_em_does_not_split_one_cluster_whose_first_tree_is_poor():
    truth, *_ = separated(1043, 1, positive=True)
    x, _ = truth.draw(2000, np.random.default_rng(1043))
    assert estimator(True, method="em").fit(x).n_components_ == 1


def test_clusters_that_differ_only_in_their_totals_or_their_spread_are_found():
    random, tree = np.random.default_rng(0), ppm.Tree.flat(6)
    by_total = Truth(tree, [0.5, 0.5], np.full((2, 6), 5.0), [[60, 60, 1], [60, 60, 3]]).draw(400, random)[0]
    by_spread = Truth(tree, [0.5, 0.5], np.array([[3.0] * 6, [60.0] * 6])).draw(400, random)[0]
    assert estimator(True).fit(by_total).n_components_ == 2
    assert estimator(False).fit(by_spread).n_components_ == 2


@pytest.mark.parametrize("seed", range(4))
def test_a_given_number_reaches_the_true_likelihood(seed):
    truth, x, _ = separated(seed, 8, 6, barely=True)
    fit = estimator(False, n_components=8, tree=truth.tree, random_state=seed).fit(x)
    assert fit.score(x) > truth.score(x) - 0.01
    assert fit.converged_
    assert fit.weights_.sum() == pytest.approx(1, abs=1e-12)


def test_moves_undo_a_wrong_start():
    a = np.array([[90, 10, 10], [10, 90, 10], [10, 60, 60.0]])
    x, labels = Truth(ppm.Tree.flat(3), np.full(3, 1 / 3), a).draw(600, np.random.default_rng(0))
    best = estimator(False, n_components=3, tree="flat").fit(x)
    rows, search = Rows(best.result_.family, x), Search(0, 10)
    halved = (labels == 0) & (x[:, 0] > np.median(x[labels == 0, 0]))

    stuck = search.settle(rows, from_responsibilities(rows, np.eye(3)[:, np.where(halved, 2, labels > 0)]))
    assert stuck.state.log_likelihood < best.log_likelihood_ - 100
    assert run_search(search, stuck, [exchange]).state.log_likelihood == pytest.approx(
        best.log_likelihood_, abs=0.1
    )
    too_many = search.settle(rows, from_responsibilities(rows, np.eye(4)[:, labels + 3 * halved]))
    assert run_search(search, too_many, [remove]).size == 3


@pytest.mark.parametrize("schedule", [(0.8, 0.9), (0.05, 0.2, 0.5, 1.0)])
@pytest.mark.parametrize("seed", range(3))
def test_annealing_never_ends_below_plain_em(seed, schedule):
    x = separated(seed, 4, 6, barely=True)[1]
    plain, annealed = (
        estimator(False, n_components=5, tree="cascade", method="em", annealing=s).fit(x)
        for s in (None, schedule)
    )
    assert "anneal" in set(annealed.moves_["move"]) - set(plain.moves_["move"])
    assert annealed.history_[-1] >= plain.history_[-1] - 1e-6


def test_message_length_and_bic_follow_their_formulas():
    x = np.random.default_rng(0).dirichlet([3, 5, 9], 200)
    fit = estimator(False, n_components=1, tree="flat", prior=None).fit(x)
    a = fit.components_.concentration[0]
    log_likelihood = stats.dirichlet.logpdf(x.T, a).sum()
    information = 200 * np.outer(a, a) * (np.diag(special.polygamma(1, a)) - special.polygamma(1, a.sum()))
    log_prior = np.log(2) + np.log(a / a.sum()).sum() - np.log(np.log(1e9))
    expected = np.linalg.slogdet(information)[1] / 2 - log_prior + 1.5 * (1 - np.log(12)) - log_likelihood
    assert fit.message_length_ == pytest.approx(expected)
    assert fit.bic_ == pytest.approx(3 * np.log(200) - 2 * log_likelihood)


def test_the_cap_on_the_size_is_announced():
    with pytest.warns(UserWarning, match="max_components=2"):
        assert estimator(False, max_components=2).fit(separated(2, 3, 6)[1]).n_components_ == 2


def test_rows_that_only_their_own_pull_holds_in_a_component_are_freed(real_table):
    x = real_table("parkinson_speech")
    fit = estimator(False).fit(x)
    restarts = estimator(False, n_components=fit.n_components_, tree=fit.tree_, n_init=5).fit(x)
    assert fit.history_[-1] > restarts.history_[-1] - 3
