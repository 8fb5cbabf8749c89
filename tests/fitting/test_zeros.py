import jax
import numpy as np
import numpyro
import pandas as pd
import pytest
from numpyro.infer.util import log_density, log_likelihood
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score

import ppl_mixtures as ppm
from tests.shapes import nested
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
        assert float(total) == pytest.approx(fit.log_likelihood_, abs=0.01)  # Its quadrature has other nodes.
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


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("estimator", [ppm.NestedDirichletMixture, ppm.InvertedBetaLiouvilleMixture])
def test_draws_so_sparse_that_they_underflow_are_fitted(estimator):
    x = np.random.default_rng(3).gamma(0.01, size=(1500, 6))
    assert (x == 0).any()
    fit = estimator(1, tree=NESTED).fit(x)
    assert fit.converged_
    np.testing.assert_allclose(fit.concentration_.loc[0], [0.01] * 6 + [0.03, 0.02], rtol=0.15)


def test_a_column_that_is_both_censored_and_dropped_out_is_recovered():
    random = np.random.default_rng(7)
    x = draw_tree(FLAT, LAWS["moderate"][:6], 4000, random)
    clean, limit = concentration(x, FLAT), np.quantile(x[:, 1], 0.2)
    x[:, 1] *= (x[:, 1] > limit) & (random.random(4000) > 0.15)
    fit = ppm.NestedDirichletMixture(1, tree=FLAT, detection_limit={"x2": limit}).fit(x)
    assert np.abs(np.log(fit.concentration_.loc[0] / clean)).max() < np.log(1.1)
    assert fit.lost_.loc[0, "x2"] == pytest.approx(0.15, abs=0.06)


@pytest.mark.parametrize("limit", [1.5, None])
def test_a_limit_is_set_against_each_rows_own_total(limit):
    random = np.random.default_rng(8)
    x = random.dirichlet([2, 20, 30, 40], 3000) * 100 * np.exp(random.normal(size=(3000, 1)))
    x[:, 0] *= x[:, 0] > 1.5
    a = concentration(x, "flat", detection_limit=limit)
    assert a[0] / a.sum() == pytest.approx(2 / 92, rel=0.03)


@pytest.fixture(scope="module")
def batches():
    """Amounts from two laboratories, with their limits, and the table as it was reported."""
    random = np.random.default_rng(9)
    x, _ = Truth(NESTED, [1.0], np.array([LAWS["moderate"]]), [[20, 30, 4]]).draw(400, random)
    x = pd.DataFrame(x, [f"s{i}" for i in range(400)], NESTED.leaves)
    limits = 0 * x + np.quantile(x, random.choice([0.03, 0.3], 400), axis=0)
    return x, limits, x.where(x > limits, 0).mask(random.random(x.shape) < 0.04)


@pytest.mark.parametrize(
    "estimator", [ppm.NestedDirichletMixture(), ppm.InvertedBetaLiouvilleMixture(units=None)]
)
def test_limits_by_cell_and_missing_cells_mean_the_same_everywhere(estimator, batches, tmp_path):
    x, limits, reported = (each[(batches[2] > 0).any(axis=1)] for each in batches)
    estimator = clone(estimator).set_params(n_components=1, tree=NESTED)
    clean = clone(estimator).fit(x).concentration_
    text = reported.astype(object).mask(reported == 0, limits.map("<{!r}".format))
    from_text = clone(estimator).fit(text)
    fit = estimator.set_params(detection_limit=limits.iloc[::-1, ::-1]).fit(reported)
    assert (fit.n_zeros_, fit.n_missing_) == ((reported == 0).sum().sum(), reported.isna().sum().sum())
    np.testing.assert_allclose(fit.concentration_, clean, rtol=0.12)
    np.testing.assert_allclose(from_text.concentration_, fit.concentration_, rtol=1e-6)

    fit.save(tmp_path / "fit.json")
    loaded, scores = ppm.load(tmp_path / "fit.json"), fit.score_samples(reported)
    pd.testing.assert_frame_equal(loaded.detection_limit, fit.detection_limit)
    assert scores.sum() == pytest.approx(fit.log_likelihood_)
    np.testing.assert_allclose(loaded.score_samples(reported), scores)
    np.testing.assert_allclose(fit.score_samples(text[:50]), scores[:50], atol=1e-2)
    np.testing.assert_allclose(
        fit.score_samples(reported[:50], detection_limit=limits[:50]), scores[:50], atol=1e-2
    )
    with pytest.warns(ppm.TableWarning, match="zeros without one"):
        fit.predict(reported[:50])

    positive = isinstance(fit, ppm.InvertedBetaLiouvilleMixture)
    model = ppm.models.inverted_beta_liouville_mixture if positive else ppm.models.nested_dirichlet_mixture
    draw = {site: value[None] for site, value in fit.site_values().items()}
    for arguments in (fit.model_arguments(), fit.model_arguments() | {"detection_limit": limits}):
        np.testing.assert_allclose(
            log_likelihood(model, draw, reported, **arguments)["x"][0], scores, atol=1e-2
        )


def test_simulated_rows_have_zeros_only_if_the_table_had():
    x = 100 * draw_tree(FLAT, LAWS["moderate"][:6], 500, np.random.default_rng(10))
    fit = ppm.NestedDirichletMixture(1, tree=FLAT, detection_limit=4, random_state=0).fit(x * (x > 4))
    np.testing.assert_allclose((fit.sample(4000)[0] == 0).mean(0), (x < 4).mean(0), atol=0.04)
    assert fit.set_params(warm_start=True).fit(x).sample(4000)[0].all()


@pytest.mark.parametrize("name", ["groundwater_cu_zn", "heron_lead", "la_paloma"])
def test_real_tables_fit_as_they_come(name, real_table, data_folder):
    table, limits = (
        real_table(name).filter(regex="^(?!covariate)"),
        pd.read_csv(data_folder / name / "detection_limits.csv"),
    )
    estimator = ppm.NestedDirichletMixture if name == "la_paloma" else ppm.InvertedBetaLiouvilleMixture
    fit = estimator(detection_limit=limits, random_state=0).fit(table)
    filled, zero = fit.impute(table).to_numpy(), (table == 0).to_numpy()
    assert fit.converged_
    assert (filled > 0).all()
    assert (filled < limits.to_numpy())[zero].all()


def test_a_row_is_no_outlier_for_its_missing_cells():
    random = np.random.default_rng(0)
    x = random.gamma(random.uniform(1000, 10_000, 20), size=(200, 20))
    x[:8, 5:] = np.nan
    x[0, 0] *= 3
    fit = ppm.NestedDirichletMixture(tree="flat", random_state=0).fit(x)
    assert np.flatnonzero(fit.is_outlier(x)).tolist() == [0]


def test_a_part_that_had_no_zeros_is_simulated_without_a_limit():
    oils = ppm.datasets.load_olive_oil().data
    simulated = ppm.NestedDirichletMixture(3, tree="flat", random_state=0).fit(oils).sample(4000)[0]
    assert (simulated.loc[:, oils.all()] == 0).mean().max() < 0.002
    assert (simulated.loc[:, ~oils.all()] == 0).mean().min() > 0.02


def _leaf_sets(tree):
    return {tuple(np.flatnonzero(under)) for under in tree.layout.masses(np.eye(len(tree.leaves))).T}


@pytest.mark.parametrize("gaps", ["zeros", "missing"])
def test_the_default_search_finds_the_clusters_and_the_tree_despite_gaps(gaps):
    random = np.random.default_rng(11)
    a = np.c_[random.uniform(3, 20, (2, 6)), [[2, 150], [2, 150]]]
    x, _ = Truth(NESTED, [0.5, 0.5], a).draw(600, random)
    holed = (
        x * (x > np.quantile(x, 0.15))
        if gaps == "zeros"
        else np.where(random.random(x.shape) < 0.1, np.nan, x)
    )
    fit = ppm.NestedDirichletMixture(random_state=0).fit(holed)
    told = ppm.NestedDirichletMixture(2, tree=NESTED, random_state=0).fit(holed)
    assert fit.n_components_ == 2
    assert _leaf_sets(NESTED) <= _leaf_sets(fit.tree_)
    assert adjusted_rand_score(told.predict(holed), fit.predict(holed)) > 0.9


def test_a_component_that_misses_a_whole_column_borrows_it():
    random = np.random.default_rng(12)
    x = np.vstack(
        [random.dirichlet(a, 200) for a in ([40, 10, 10, 20, 5], [10, 40, 10, 20, 5], [10, 10, 40, 20, 5])]
    )
    x[:200, 4] = np.nan
    fit = ppm.NestedDirichletMixture(3, tree="flat", random_state=0).fit(x)
    assert fit.converged_
    np.testing.assert_allclose(fit.impute(x)[:200, 4].mean(), 5 / 85, rtol=0.3)


def test_a_zero_in_a_rounded_column_lies_under_half_a_step():
    x = 100 * np.random.default_rng(13).dirichlet([0.8, 30, 40], 3000)
    fit = ppm.NestedDirichletMixture(1, tree="flat", random_state=0).fit(rounded := x.round(1))
    assert fit.detection_limit_.iloc[0] == pytest.approx(0.05, rel=0.01)
    assert (fit.sample(20_000)[0][:, 0] == 0).mean() == pytest.approx((rounded[:, 0] == 0).mean(), rel=0.15)


def test_the_rows_that_lost_one_part_get_no_component_of_their_own():
    x, _, _, gaps = nested(1031)
    assert gaps == "3% dropped out"
    assert ppm.NestedDirichletMixture(random_state=0).fit(x).n_components_ == 4


@pytest.mark.parametrize("seed", [2, 4, 6])
@pytest.mark.parametrize(("censored", "dropout", "missing"), [(0, 0, 0.3), (0.15, 0.1, 0), (0, 0.05, 0)])
def test_tight_clusters_are_neither_lost_nor_joined_for_their_gaps(censored, dropout, missing, seed):
    random = np.random.default_rng(seed)
    labels = random.integers(3, size=250)
    x = random.gamma(200 * np.exp(random.normal(size=(3, 7)))[labels])
    x[:, :2] *= np.exp(0.7 * random.normal(size=(250, 1)))
    x[(x < np.quantile(x, censored, axis=0)) | (random.random(x.shape) < dropout)] = 0
    x[random.random(x.shape) < missing] = np.nan
    fit = ppm.NestedDirichletMixture(random_state=0).fit(x)
    assert fit.n_components_ == 3
    assert adjusted_rand_score(labels, fit.predict(x)) > 0.9


def test_the_default_limit_is_halved_only_if_the_column_is_its_multiples():
    x = np.random.default_rng(14).gamma(3, size=(40, 4))
    x[:, 0], x[1:, 1], x[:5, 2] = np.arange(40) % 4, 0, 0
    limits = ppm.InvertedBetaLiouvilleMixture(1, tree="flat").fit(x).detection_limit_
    np.testing.assert_allclose(limits, [0.5, x[0, 1], x[5:, 2].min(), x[:, 3].min()])
