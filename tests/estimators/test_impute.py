from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import softmax

import ppl_mixtures as ppm
from tests.censoring.oracles import NESTED, Case
from tests.simulation import Truth

TREE = NESTED[1]
A = np.array([[2, 3, 9, 4, 5, 12, 20, 4], [9, 3, 2, 6, 2, 4, 5, 9.0]])
LIMIT = 0.15
ROWS = np.array(
    [[0, 0.3, 0.6, 0, 0, 0.9], [np.nan, 0, 0.5, 0.4, np.nan, 0.8], [0.4, 0.2, 0.2, 0.7, 0.2, 0.4]]
)


@pytest.fixture(
    scope="module", params=[ppm.NestedDirichletMixture(), ppm.InvertedBetaLiouvilleMixture(units=None)]
)
def fit(request):
    x, _ = Truth(TREE, [0.5, 0.5], A, [[20, 20, 2]] * 2).draw(300, np.random.default_rng(0))
    return request.param.set_params(n_components=2, tree=TREE, detection_limit=LIMIT, random_state=0).fit(x)


def completions(fit, row):
    """Complete rows and their weights, by brute force."""
    sites, found = fit.site_values(), []
    for k, a in enumerate(sites["concentration"]):
        total = (
            np.array([sites["alpha"][k], sites["beta"][k], np.log(sites["scale"][k])])
            if "alpha" in sites
            else None
        )
        x, log_weights = Case(TREE, a, 0 * a, row, None, total).completions(np.where(row == 0, LIMIT, np.inf))
        found.append((x, log_weights + np.log(fit.weights_[k])))
    return np.vstack([x for x, _ in found]), softmax(np.concatenate([weights for _, weights in found]))


def test_means_and_draws_are_the_conditional_ones(fit):
    means, draws = fit.impute(ROWS), np.array(fit.impute(ROWS, draws=600))
    for i, row in enumerate(ROWS[:2]):
        x, weights = completions(fit, row)
        np.testing.assert_allclose(means[i], weights @ x, rtol=0.03)
        for gap in np.flatnonzero(~(row > 0)):
            ranks = weights @ (x[:, [gap]] < draws[:, i, gap])
            assert stats.kstest(ranks, "uniform").statistic < 0.08
    assert (draws[:, ROWS == 0] < LIMIT).all()
    assert (draws[:, ROWS > 0] == ROWS[ROWS > 0]).all()


def test_a_frame_keeps_its_labels_its_order_and_its_empty_rows(fit):
    names = list(TREE.leaves)
    named = replace(fit.result_, columns=replace(fit.result_.columns, names=names, named=True))
    fit = type(fit)()
    fit.result_ = named
    table = pd.DataFrame(np.vstack([np.full(6, np.nan), ROWS]), list("wxyz"), names)
    order = [names[i] for i in (2, 0, 1, 5, 3, 4)]
    right = pd.DataFrame(fit.impute(table.to_numpy()), table.index, names)
    pd.testing.assert_frame_equal(fit.impute(table[order]), right[order])
    assert right.loc["w"].isna().all()


def test_too_many_draws_are_refused(fit):
    with pytest.raises(ValueError, match="ask for fewer"):
        fit.impute(ROWS, draws=10**9)


@pytest.mark.parametrize("limit", [None, 3])
def test_a_fit_to_percentages_reads_zeros_among_proportions(limit):
    x = 100 * np.random.default_rng(0).dirichlet([30, 10, 10, 3], 200)
    x *= x > 3
    fit = ppm.NestedDirichletMixture(1, tree="flat", detection_limit=limit).fit(x)
    np.testing.assert_allclose(fit.score_samples(x / 100), fit.score_samples(x), rtol=1e-9)
    if limit:
        stated = fit.score_samples(x / 100, detection_limit=limit / 100)
        np.testing.assert_allclose(stated, fit.score_samples(x), rtol=1e-9)
    np.testing.assert_allclose(fit.impute(x / 100), fit.impute(x) / 100, rtol=1e-6)
