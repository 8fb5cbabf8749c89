import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

import ppl_mixtures as ppm
from tests.simulation import Truth

ND, IBL = ppm.NestedDirichletMixture, ppm.InvertedBetaLiouvilleMixture
NEWICK = "((fine_sand,silt,clay)mineral,(peat,roots)organic,water);"
NAMES = ["fine sand", "silt", "clay", "peat", "roots", "water"]


@pytest.fixture(scope="module")
def table():
    a = np.array([[40, 10, 20, 30, 10, 30, 50, 30], [10, 30, 20, 10, 30, 50, 40, 30.0]])
    x, _ = Truth(ppm.Tree.from_newick(NEWICK), [0.6, 0.4], a).draw(300, np.random.default_rng(0))
    return pd.DataFrame(x, columns=NAMES)


@pytest.fixture(scope="module")
def fit(table):
    return ND(tree=NEWICK, random_state=0).fit(table)


def read_back(table, **options):
    return pd.read_csv(io.StringIO(table.to_csv(index=False, **options)))


FORMS = {
    "percent": (lambda t: t * 100, 1e-6),
    "integer ppm": (lambda t: (t * 1e6).round().astype(int), 1e-3),
    "rounded percent": (lambda t: (t * 100).round(2), 5e-3),
    "float32": (lambda t: t.astype("float32"), 1e-4),
    "nullable": (lambda t: t.astype("Float64"), 1e-6),
    "polars": (lambda t: pl.DataFrame(t.to_dict("list")), 1e-6),
    "reversed columns": (lambda t: t.iloc[:, ::-1], 1e-6),
    "shouted names": (lambda t: t.rename(columns=lambda name: f" {name.upper()} "), 1e-6),
    "array": (lambda t: t.to_numpy(), 1e-6),
    "saved": (lambda t: read_back(t, lineterminator="\r\n"), 1e-6),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_table_gives_one_fit(table, fit, form):
    change, tolerance = FORMS[form]
    other = ND(tree=NEWICK, random_state=0).fit(change(table))
    np.testing.assert_array_equal(other.predict(change(table)), fit.predict(table))
    np.testing.assert_array_equal(fit.predict(change(table)), fit.predict(table))
    np.testing.assert_allclose(np.sort(other.concentration_), np.sort(fit.concentration_), rtol=tolerance)


def test_results_carry_the_names_in_the_tables_order(table):
    fit = ND(2, tree=NEWICK, random_state=0).fit(table[["water", "peat", "silt", "clay"]])
    assert list(fit.concentration_) == ["water", "peat", "silt", "clay", "mineral"]
    assert list(fit.sample(2)[0]) == list(fit.feature_names_in_) == list(fit.detection_limit_.index)


def test_empty_rows_change_nothing_and_stay_in_place(table, fit):
    gappy = table.reindex([-1, *range(100), -2, *range(100, 300), -3])
    other, empty = ND(tree=NEWICK, random_state=0).fit(gappy), gappy.index < 0
    np.testing.assert_array_equal(other.concentration_, fit.concentration_)
    np.testing.assert_array_equal(other.predict(gappy) == -1, empty)
    np.testing.assert_array_equal(np.isnan(other.predict_proba(gappy)).any(1), empty)
    np.testing.assert_array_equal(other.score_samples(gappy)[~empty], fit.score_samples(table))
    assert other.score(gappy) == fit.score(table)


def with_cell(table, value):
    table = table.copy()
    table.loc[17, "clay"] = value
    return table


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: with_cell(t, -999), "(?s)(?=.*-999)(?=.*row 17)(?=.*'clay')"),
        (lambda t: with_cell(t, np.inf), "(?s)(?=.*inf)(?=.*row 17)(?=.*'clay')"),
        (lambda t: t.assign(site="north"), "'site'"),
        (lambda t: read_back(t, decimal=","), "decimal"),
        (lambda t: t.mul(t.index != 17, axis=0), "(?i)row 17"),
        (lambda t: t.assign(gravel=t["silt"] ** 2), "'gravel'"),
    ],
)
def test_a_bad_table_is_named_when_fitting_and_when_predicting(table, fit, change, message):
    for call in (ND(tree=NEWICK).fit, fit.predict):
        with pytest.raises(ValueError, match=message):
            call(change(table))


@pytest.mark.parametrize(
    ("estimator", "change", "message"),
    [
        (ND, lambda t: t.assign(clay=0.0), "'clay'"),
        (ND, lambda t: t.assign(total=t.sum(axis=1)), "'total'"),
        (IBL, lambda t: (100 * t).round(1), "NestedDirichletMixture"),
    ],
)
def test_a_table_that_cannot_be_fitted_is_named(table, estimator, change, message):
    with pytest.raises(ValueError, match=message):
        estimator().fit(change(table))


@pytest.mark.parametrize("n_rows", range(1, 13))
def test_rows_that_do_not_vary_are_refused(n_rows):
    with pytest.raises(ValueError, match=r"vary|1 sample"):
        ND(1).fit(np.tile([0.2, 0.3, 0.5], (n_rows, 1)))


def assert_finite(fit, x):
    assert all(np.isfinite(field).all() for field in fit.result_.parameters.values())
    assert np.isfinite(fit.score_samples(x)).all()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("prior", ["weak", None])
@pytest.mark.parametrize("size", [1, 2, 3, "auto"])
def test_three_rows_with_a_constant_column_fit(size, prior):
    x = np.array([[0.2, 0.3, 0.5], [0.2, 0.6, 0.2], [0.2, 0.1, 0.7]])
    assert_finite(ND(size, prior=prior, random_state=0).fit(x), x)
    assert_finite(IBL(size, prior=prior, random_state=0).fit(x * [1, 2, 7]), x)


@pytest.mark.parametrize(("estimator", "size"), [(ND, 2), (ND, 3), (IBL, 3)])
def test_a_component_that_collapses_on_duplicates_is_named(estimator, size):
    x = np.vstack([np.random.default_rng(0).gamma(4, size=(20, 3)), np.tile([2, 3, 9.0], (10, 1))])
    with pytest.warns(ConvergenceWarning, match="collapsed") as caught:
        fit = estimator(size, random_state=0).fit(x)
    assert_finite(fit, x)
    assert any(
        f"Component {fit.predict(x)[-1]} has collapsed onto 10.0 rows" in str(w.message) for w in caught
    )


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("outlier", [1e-300, 1e-30, 1e6, 1e30])
@pytest.mark.parametrize("estimator", [ND, IBL])
def test_an_extreme_outlier_leaves_the_clusters_standing(table, fit, estimator, outlier):
    x = with_cell(table.mul(np.random.default_rng(0).gamma(20, size=300), axis=0), outlier)
    other = estimator(random_state=0).fit(x)
    assert_finite(other, x)
    assert adjusted_rand_score(fit.predict(table), other.predict(x)) > 0.9


def test_the_olive_oils_are_used_whole():
    oils = ppm.datasets.load_olive_oil()
    fit = ND(9, tree=oils.tree, random_state=0).fit(oils.data)
    assert fit.n_zeros_ == (oils.data.to_numpy() == 0).sum() > 0
    assert adjusted_rand_score(oils.area, fit.predict(oils.data)) > 0.7


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_raw_table_of_code_metrics_ends_in_a_finite_fit(real_table):
    x = real_table("nasa_cm1")
    fit = IBL("density", max_components=3, random_state=0).fit(x)
    assert_finite(fit, x)
    assert fit.n_components_ == 3


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("method", ["variational", "em"])
@pytest.mark.parametrize(("a", "n_rows"), [([3000, 100, 100, 60], 500), ([900, 50, 40, 40], 2000)])
def test_coarse_rounding_makes_no_clusters(a, n_rows, method):
    random = np.random.default_rng(0)
    one, other = (np.maximum(np.round(100 * random.dirichlet(b, n_rows)), 1) for b in (a, a[::-1]))
    assert ND(method=method, random_state=0).fit(one).n_components_ == 1
    assert ND(method=method, random_state=0).fit(np.vstack([one, other])).n_components_ == 2


@pytest.mark.filterwarnings("ignore:The fit did not converge")  # Only the prior bounds a collapse.
@pytest.mark.parametrize(
    ("estimator", "widen"),
    [
        (ND, lambda x: np.column_stack([95 * x / x.sum(1, keepdims=True), np.full(300, 5.0)])),
        (ND, lambda x: np.column_stack([x, x[:, 0]])),
        (IBL, lambda x: np.column_stack([x, np.full(300, 5.0)])),
        (IBL, lambda x: np.column_stack([x, x[:, 0]])),
    ],
    ids=["constant share", "repeated part", "constant amount", "repeated amount"],
)
def test_a_constant_or_repeated_column_leaves_the_clusters_standing(estimator, widen):
    random = np.random.default_rng(1)
    x = widen(np.vstack([random.gamma(a, size=(150, 3)) for a in ([40, 9, 9], [9, 9, 40])]))
    with pytest.warns(ConvergenceWarning, match="collapsed"):
        labels = estimator(random_state=0).fit_predict(x)
    assert adjusted_rand_score(np.arange(300) // 150, labels) == 1


def test_a_fit_without_names_matches_labelled_rows_to_its_leaves(table, fit):
    unnamed = ND(2, tree=NEWICK, random_state=0).fit(table.to_numpy())
    np.testing.assert_allclose(
        unnamed.score_samples(table.iloc[:, ::-1]), unnamed.score_samples(table.to_numpy())
    )
    with pytest.raises(ValueError, match="transposed"):
        ND(2, tree=NEWICK).fit(table.set_axis([f"s{i}" for i in table.index]).T)


def test_classes_and_weights_follow_the_index(table, fit):
    x = table.set_axis([f"s{i}" for i in table.index])
    y, weights = pd.Series(fit.predict(x), x.index), pd.Series(np.arange(300) % 3, x.index)
    classifier = ppm.MixtureClassifier(ND(1, tree="flat"))
    right = classifier.fit(x, y.to_numpy(), weights.to_numpy()).predict_proba(x)
    np.testing.assert_array_equal(classifier.fit(x, y[::-1], weights.sort_values()).predict_proba(x), right)
    assert classifier.score(x, y.sort_values()) > 0.95


@pytest.mark.filterwarnings("error::ppl_mixtures.TableWarning")
def test_new_rows_in_other_units_are_named(table, fit, tmp_path):
    x = table.mul(np.random.default_rng(0).gamma(20, size=300), axis=0)
    IBL(2, tree="flat", random_state=0).fit(x).save(tmp_path / "fit.json")
    amounts = ppm.load(tmp_path / "fit.json")
    classifier = ppm.MixtureClassifier(IBL(1, tree="flat")).fit(x, fit.predict(x))
    for call in (amounts.predict, amounts.score_samples, classifier.predict):
        for rows in (x, x[:1], 1.5 * x, with_cell(x, 1e9)):
            call(rows)
        for rows, side in ((x / 1000, "below"), (x[:1] / 1000, "below"), (10 * x, "above")):
            with pytest.warns(ppm.TableWarning, match=f"their totals are .* {side} .* same units"):
                call(rows)
    fit.predict(1e6 * table)
    for call in (amounts.predict, fit.predict):
        with pytest.warns(ppm.TableWarning, match="column 'peat'.* above"):
            call(x.assign(peat=1000 * x["peat"]))


def test_the_objects_of_other_packages_are_fitted_and_saved(table, tmp_path):
    import anndata
    import biom
    import skbio

    counts = (table * 500).round().set_axis([f"s{i}" for i in table.index])
    estimator = ppm.DirichletTreeMultinomialMixture(1, tree=NEWICK)
    right = estimator.fit(counts).score_samples(counts)
    estimator.tree = skbio.TreeNode.read([NEWICK.replace("mineral", "mineral)rock").replace("((", "(((")])
    for x in (anndata.AnnData(counts), biom.Table(counts.to_numpy().T, NAMES, list(counts.index))):
        estimator.fit(x).save(tmp_path / "fit.json")
        loaded = ppm.load(tmp_path / "fit.json")
        np.testing.assert_allclose(loaded.score_samples(x), right)
        assert loaded.tree.find("rock") == loaded.tree_.find("rock") == "mineral"


def test_missing_cells_do_not_widen_the_ranges_that_new_rows_are_checked_against():
    x = np.random.default_rng(0).dirichlet([20, 30, 50, 2000], 300)
    holed = np.where((np.arange(300) < 10)[:, None] & (np.arange(4) == 3), np.nan, x)
    fit = ppm.NestedDirichletMixture(1, tree="flat").fit(holed)
    with pytest.warns(ppm.TableWarning, match="far from those that were fitted"):
        fit.predict(x * [30, 1, 1, 1])


def test_a_sample_has_about_the_zeros_of_a_table_whose_limits_differ_by_cell(tmp_path):
    random = np.random.default_rng(0)
    x = random.gamma([3, 5, 8], size=(1000, 3)) / random.gamma(10, size=(1000, 1))
    limits = np.where(random.random((1000, 1)) < 0.2, 0.6, 0.05) * [1, 0.01, 0.01]
    fit = ppm.InvertedBetaLiouvilleMixture(1, tree="flat", detection_limit=limits, random_state=0)
    fit.fit(x * (x > limits)).save(tmp_path / "fit.json")
    drawn, _ = ppm.load(tmp_path / "fit.json").sample(5000)
    assert (np.asarray(drawn)[:, 0] == 0).mean() == pytest.approx((x < limits)[:, 0].mean(), abs=0.1)
