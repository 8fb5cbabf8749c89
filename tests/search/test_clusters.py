import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import adjusted_rand_score

import ppl_mixtures as ppm
from ppl_mixtures.search.clusters.joining import SHALLOW
from ppl_mixtures.search.clusters.shape import single_length, skewed_length
from ppl_mixtures.search.clusters.valleys import discriminant_scores, valley
from tests.shapes import ESTIMATORS, KINDS, SHAPES, overlapping, shaped, spoiled

ND = ppm.NestedDirichletMixture


def quick(kind, size="auto"):
    """Counts learn their tree slowly."""
    return ESTIMATORS[kind](size, tree="flat" if kind == "counts" else "learn", random_state=0)


def valley_between(points, side):
    return valley(points, side * 1.0, 1.0 - side)


@pytest.fixture(scope="module")
def joined():
    x, _ = shaped(1, "correlated", 2, 1000)
    return ND(random_state=0).fit(x), x


@pytest.fixture(scope="module")
def trimmed():
    x, n_clean = spoiled(0, 4)
    return ND(tree="flat", random_state=0).fit(x), x, n_clean


@pytest.mark.parametrize("law", [stats.norm(), stats.expon(), stats.t(3)])
@pytest.mark.parametrize("level", [0.5, 0.9])
def test_one_cluster_cut_in_two_seldom_has_a_valley(law, level):
    tables = law.rvs((50, 400, 3), random_state=0)
    valleys = [valley_between(points, points[:, 0] > np.quantile(points[:, 0], level)) for points in tables]
    assert np.mean(np.greater(valleys, SHALLOW)) >= 0.9


def test_a_small_cluster_on_the_flank_of_a_large_one_has_a_valley():
    points, side = np.random.default_rng(0).normal(size=(5000, 3)), np.arange(5000) < 500
    assert valley_between(points + np.outer(side, [4.5, 0, 0]), side) < SHALLOW


def test_many_columns_do_not_part_two_random_halves():
    assert valley_between(np.random.default_rng(0).normal(size=(40, 30)), np.arange(40) < 20) > SHALLOW


def test_each_score_comes_from_a_regression_on_the_other_rows():
    points, side = np.random.default_rng(0).normal(size=(30, 4)), (np.arange(30) < 12) * 1.0
    points -= points.mean(0)
    ridge = sum(30 * np.mean(side == k) * points[side == k].var(0).sum() for k in (0, 1)) / 30
    others, target = points[1:], (side - side.mean())[1:]
    expected = points[0] @ np.linalg.solve(others.T @ others + ridge * np.eye(4), others.T @ target)
    assert discriminant_scores(points, side, 1 - side)[0] == pytest.approx(expected)


def test_the_single_t_is_as_short_as_the_true_one():
    mixing = np.random.default_rng(0).normal(size=(4, 4))
    law = stats.multivariate_t(np.ones(4), mixing @ mixing.T, df=5, seed=0)
    points = law.rvs(2000)
    # Its 15 parameters cost half of log n each, and gain about half a nat each.
    expected = -law.logpdf(points).sum() + 15 * (np.log(2000) - 1) / 2
    assert single_length(points, np.ones(2000), np.log(2000) / 2) == pytest.approx(expected, abs=8)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("shape", "size"), list(zip(SHAPES, (1, 2, 3), strict=True)))
def test_a_cluster_is_not_split_for_its_shape(kind, shape, size):
    x, labels = shaped(size, shape, size, 1000, kind)
    fit = quick(kind).fit(x)
    assert fit.n_components_ == size
    assert fit.joins_["joined"].any()
    assert adjusted_rand_score(labels, fit.predict(x)) > 0.9


def test_many_rows_do_not_split_a_cluster():
    assert ND(random_state=0).fit(shaped(4, "skewed", 2, 50_000)[0]).n_components_ == 2


@pytest.mark.parametrize("kind", KINDS)
def test_true_components_that_overlap_are_kept(kind):
    fit = quick(kind).fit(overlapping(0, 3, kind)[0])
    assert fit.n_components_ == 3
    assert (fit.joins_["saving"] < 0).any()


def test_density_keeps_what_auto_joins(joined):
    fit, x = joined
    density = ND("density", random_state=0).fit(x)
    assert density.n_components_ > fit.n_components_ == 2
    assert density.message_length_ < fit.message_length_
    assert density.joins_.empty


def test_the_classifier_models_each_class_by_its_density():
    x, labels = shaped(1, "correlated", 2, 600)
    assert ppm.MixtureClassifier(ND(tree="flat"), random_state=0).fit(x, labels).n_components_.min() > 1


def test_the_published_rule_joins_nothing():
    fit = ND(method="closed_form", tree="flat", max_iter=2000, tol=0.1, random_state=0)
    assert fit.fit(shaped(1, "correlated", 1, 200)[0]).n_components_ > 1


def test_what_was_joined_is_shown(joined):
    fit, _ = joined
    assert fit.joins_.query("joined")["weight"].sum() == pytest.approx(1)
    reason = fit.selection_.attrs["joins"][0]
    assert "no valley" in reason
    assert reason in fit._repr_html_()
    assert any(
        "joined into 2" in text.get_text() for text in ppm.plots.plot_selection(fit).get_legend().texts
    )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("n_outliers", [1, 12])
def test_gross_outliers_get_no_component_and_bend_none(kind, n_outliers):
    x, n_clean = spoiled(n_outliers, n_outliers, kind)
    settings = {"tree": "flat", "random_state": 0} | ({"units": None} if kind == "amounts" else {})
    fit, clean = ESTIMATORS[kind](**settings).fit(x), ESTIMATORS[kind](3, **settings).fit(x[:n_clean])
    np.testing.assert_allclose(fit.concentration_, clean.concentration_, rtol=0.02)
    np.testing.assert_array_equal(fit.is_outlier(x), np.arange(len(x)) >= n_clean)
    assert fit.n_outliers_ == n_outliers
    assert fit.log_likelihood_ == pytest.approx(fit.score_samples(x).sum())


@pytest.mark.parametrize("concentration", [0.2, 500])
def test_the_models_own_tails_are_no_outliers(concentration):
    x = np.random.default_rng(0).dirichlet(np.full(5, concentration), 5000)
    assert ND(tree="flat", random_state=0).fit(x).n_outliers_ == 0


def test_the_posterior_leaves_the_outliers_out(trimmed):
    fit, x, _ = trimmed
    draws = fit.to_arviz(x, 200, log_likelihood=False, predictive_draws=0)["posterior"]["concentration"]
    np.testing.assert_allclose(draws.mean(("chain", "draw")), fit.concentration_, rtol=0.05)


def test_joins_and_outliers_are_saved(joined, trimmed, tmp_path):
    path = tmp_path / "fit.json"
    for fit, x, *_ in (joined, trimmed):
        fit.save(path)
        assert ppm.load(path).joins_.equals(fit.joins_)
        np.testing.assert_array_equal(ppm.load(path).is_outlier(x), fit.is_outlier(x))
    content = json.loads(path.read_text())
    content["clustering"]["floors"].pop()
    path.write_text(json.dumps(content))
    with pytest.raises(ValueError, match="floor"):
        ppm.load(path)


def test_held_out_density_ranks_the_sizes(trimmed):
    _, x, n_clean = trimmed
    fit = ND(tree="flat", random_state=0).fit(x := x[:n_clean])
    table = fit.compare_sizes(x, [1, 3], n_folds=3)
    assert table["length"][3] == pytest.approx(fit.message_length_)
    assert table["held_out"][3] - table["held_out"][1] > 10 * table["standard_error"][1] > 0
    assert 0 < fit.score(x) - table["held_out"][3] < 0.2
    assert fit.close_sizes_ == []
    with pytest.raises(ValueError, match="no sizes"):
        fit.compare_sizes(x, [])


def test_the_fit_says_when_another_size_is_about_as_good():
    """As two components draw apart, the evidence for the second passes through doubt."""
    verdicts = []
    for gap in np.linspace(0.1, 0.4, 16):
        a = 20 * np.exp(gap * np.array([[1, -1, 0], [-1, 1, 0]]))
        gammas = stats.gamma.ppf(np.random.default_rng(0).random((200, 3)), a[np.arange(200) % 2])
        fit = ND("density", tree="flat", random_state=0).fit(gammas / gammas.sum(1, keepdims=True))
        verdicts.append((fit.n_components_, fit.close_sizes_))
        assert ("About as good" in fit._repr_html_()) == bool(fit.close_sizes_)
    assert (verdicts[0], verdicts[-1]) == ((1, []), (2, []))
    assert (1, [2]) in verdicts or (2, [1]) in verdicts


@pytest.mark.parametrize(("name", "least"), [("vaginal_cst", 0.6), ("hmp_body_sites", 0.9)])
def test_the_types_of_a_sparse_table_are_found(data_folder, name, least):
    table = pd.read_csv(data_folder / name / "data.csv")
    labels = quick("counts").fit_predict(table.filter(regex="^(?!label)"))
    assert adjusted_rand_score(table["label"], labels) > least


def test_a_sparse_continuum_keeps_its_types(real_table):
    assert ESTIMATORS["counts"](random_state=0).fit(real_table("twins")).n_components_ >= 4


@pytest.mark.parametrize("kind", ["shares", "amounts"])
def test_zeros_do_not_join_true_components(kind):
    x, _ = overlapping(0, 2, kind, 1000)
    limit = np.quantile(x, 0.05)
    fit = ESTIMATORS[kind](tree="flat", detection_limit=limit, random_state=0).fit(np.where(x < limit, 0, x))
    assert fit.n_components_ == 2


def test_a_skewed_t_is_shorter_only_for_skewed_rows():
    random, weights = np.random.default_rng(0), np.ones(2000)
    mixing, sources = random.normal(size=(3, 3)), random.gamma(2, size=(2000, 3))
    truth = 2000 * np.linalg.slogdet(mixing)[1] - stats.gamma(2).logpdf(sources).sum()
    skewed, cost = sources @ mixing, np.log(2000) / 2
    assert truth < skewed_length(skewed, weights, cost) < single_length(skewed, weights, cost) - 300
    even = random.normal(size=(2000, 3)) @ mixing
    assert skewed_length(even, weights, cost) > single_length(even, weights, cost)


@pytest.mark.parametrize("seed", range(1, 4))
def test_the_olive_oils_areas_do_not_turn_on_a_few_rows(seed):
    oils = ppm.datasets.load_olive_oil()
    fit = ppm.NestedDirichletMixture(random_state=seed).fit(oils.data.sample(550, random_state=seed))
    assert adjusted_rand_score(oils.area, fit.predict(oils.data)) > 0.7


def test_the_heavy_tails_of_several_clusters_are_no_cluster_of_their_own():
    x, _ = shaped(3065, "heavy-tailed", 6, 3000, "amounts")
    assert ESTIMATORS["amounts"](random_state=3065).fit(x).n_components_ == 6


def test_the_clusters_describe_a_real_table_better_than_one_component(data_folder):
    x = pd.read_csv(data_folder / "kola_chorizon_dl" / "data.csv").filter(regex="^(?!label|covariate)")
    x = x[(x > 0).all(axis=1)]
    clusters, single = (ppm.NestedDirichletMixture(size, random_state=0).fit(x) for size in ("auto", 1))
    assert clusters.score(x) >= single.score(x)
