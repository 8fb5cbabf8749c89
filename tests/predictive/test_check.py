"""The check passes tables that come from the model, and names the misfit that was planted in others."""

import io

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import ppl_mixtures as ppm
from ppl_mixtures.predictive.envelope import compare
from ppl_mixtures.predictive.simulation import tables_like
from tests.simulation import Truth, draw_tree

NAMES = ["a", "b", "<i>$c", "d", "e", "f"]
TREE = ppm.Tree.from_nested({"L": NAMES[:3], "R": NAMES[3:]})
A = np.array([[8.0, 4, 0.6, 5, 5, 5, 20, 6], [2, 9, 0.6, 9, 3, 3, 6, 20]])


def counts(seed, change=lambda shares, random: shares):
    random = np.random.default_rng(seed)
    shares = change(Truth(TREE, [0.6, 0.4], A).draw(400, random)[0], random)
    totals = random.integers(50, 500, 400)
    return pd.DataFrame(random.multinomial(totals, shares / shares.sum(1, keepdims=True)), columns=NAMES)


def flagged(report, check):
    return list(report.table.xs(check).query("flagged").index)


@pytest.fixture(scope="module")
def fit():
    return ppm.DirichletTreeMultinomialMixture(2, tree=TREE, random_state=0).fit(counts(0))


def test_a_well_specified_fit_passes_and_reports_the_tables_own_numbers(fit):
    X = counts(0)
    report, shares = fit.predictive_check(X), X.div(X.sum(axis=1), axis=0)
    assert report.passes
    assert report.misfits.empty
    observed = report.table["observed"]
    np.testing.assert_allclose(observed["mean"][NAMES], shares.mean())
    np.testing.assert_allclose(observed["spread"][NAMES], shares.std(ddof=0))
    np.testing.assert_allclose(observed["zeros"][NAMES], X.eq(0).mean())
    assert observed["richness", "50th percentile"] == X.gt(0).sum(axis=1).median()
    pd.testing.assert_frame_equal(report.table, fit.predictive_check(X[NAMES[::-1]]).table)


@pytest.mark.parametrize(
    ("change", "check", "item"),
    [
        (lambda x, random: x * [1, 1, 1, 1.6, 1, 1], "mean", "d"),
        (lambda x, random: x * random.lognormal(0, [0, 0, 0, 0.9, 0, 0], x.shape), "spread", "d"),
        (lambda x, random: x * (random.random(x.shape) > [0, 0, 0, 0.1, 0, 0]), "zeros", "d"),
        (
            lambda x, random: x * random.lognormal(0, 0.6, (len(x), 1)) ** [1, 0, 0, 1, 0, 0],
            "correlation",
            "a & d",
        ),
    ],
)
def test_planted_misfit_is_flagged_where_it_is(fit, change, check, item):
    report = fit.predictive_check(counts(1, change))
    assert not report
    assert check in report.verdict
    assert item in flagged(report, check)
    # Shares add up to one, so a misfit in some parts shows in the others too.
    assert report.misfits.xs(check).index[0] == item or check == "correlation"
    assert report.table.loc[(check, item), "distance"] > 1
    assert report.summary.loc[check, "farthest"].startswith(report.misfits.xs(check).index[0])


def test_a_thousand_parts_raise_no_false_alarm_and_hide_no_misfit():
    random = np.random.default_rng(0)
    shares = random.dirichlet(100 * random.dirichlet(np.full(1000, 0.3)) + 1e-4, 80)
    X = random.multinomial(2000, shares)
    model = ppm.DirichletTreeMultinomialMixture(1, tree="flat", random_state=0)
    assert model.fit(X).predictive_check(X).passes

    # One common part comes in bursts, and a third of the rows lose their rare parts.
    part = np.argsort(-X.sum(0))[5]
    X[:, part] *= np.where(random.random(80) < 0.15, 10, 0)
    X[::3, X.mean(0) < 2] = 0
    report = model.fit(X).predictive_check(X)
    assert f"x{part + 1}" in flagged(report, "spread")
    assert flagged(report, "richness")
    assert len(repr(report).splitlines()) < 16
    panels = ppm.plots.plot_predictive_check(report)
    red = next(line for line in panels[1].lines if line.get_label() == "_flagged")
    assert len(red.get_xdata()) == len(flagged(report, "spread"))
    assert f"x{part + 1}" in [text.get_text() for text in panels[1].get_legend().get_texts()]
    panels[0].figure.savefig(io.BytesIO(), dpi=20)
    pyplot.close(panels[0].figure)


def test_false_alarms_are_one_in_a_hundred_however_many_the_statistics():
    random = np.random.default_rng(0)
    for width in (1, 60):
        alarms = [compare(random.gamma(0.5, size=(101, width)))["flagged"].any() for _ in range(800)]
        assert 0.002 < np.mean(alarms) < 0.02


def test_simulated_counts_have_the_trees_moments_and_the_rows_totals():
    random, observed = np.random.default_rng(0), np.full((20_000, 6), 10.0)
    table = next(
        tables_like(observed, ppm.DirichletTreeMultinomial(np.tile(A[0], (20_000, 1)), TREE), random)
    )
    reference = random.multinomial(60, draw_tree(TREE, A[0], 20_000, random))
    assert (table.sum(1) == 60).all()
    np.testing.assert_allclose(table.mean(0), reference.mean(0), rtol=0.04)
    np.testing.assert_allclose(np.corrcoef(table.T), np.corrcoef(reference.T), atol=0.04)


def test_positive_vectors_are_checked_in_their_own_units_on_a_sample_of_a_long_table():
    random = np.random.default_rng(0)
    X = Truth(TREE, [1], A[:1] + 2, [[9, 12, 3]]).draw(2500, random)[0]
    model = ppm.InvertedBetaLiouvilleMixture(1, tree=TREE, units=None, random_state=0).fit(
        pd.DataFrame(X, columns=NAMES)
    )
    report = model.predictive_check(pd.DataFrame(X, columns=NAMES))
    assert report.passes
    assert list(report.summary.index) == ["mean", "spread", "correlation"]
    assert "2,000 of the 2,500 rows" in repr(report)
    assert "<i>" not in report._repr_html_()
    assert len(flagged(model.predictive_check(pd.DataFrame(1.3 * X, columns=NAMES)), "mean")) == 6


def test_missing_cells_and_limits_that_differ_by_cell_raise_no_false_alarm():
    random = np.random.default_rng(0)
    X = Truth(ppm.Tree.flat(3), [1], np.array([[2.0, 3, 9]]), [[9, 12, 20]]).draw(300, random)[0]
    limits = random.choice([0.5, 2, 2], X.shape) * [1, 1, 0]
    # As in a laboratory's report, only the cells under their limit state it.
    stated, X = np.where(limits > X, limits, np.nan), np.where(limits > X, 0, X)
    X[::10, 2] = np.nan
    model = ppm.InvertedBetaLiouvilleMixture(
        1, tree="flat", units=None, detection_limit=stated, random_state=0
    )
    report = model.fit(X).predictive_check(X)
    assert report.passes
    assert report.table.loc[("zeros", "x1"), "observed"] == np.mean(X[:, 0] < 2)
    assert report.table.loc[("zeros", "x3"), "predicted"] == 0
    assert report.table.loc[("mean", "x3"), "observed"] == pytest.approx(np.nanmean(X[:, 2]))


def test_a_regression_passes_with_its_covariate_and_fails_without():
    random = np.random.default_rng(0)
    covariates = pd.DataFrame({"depth": random.normal(size=200)})
    odds = np.exp(np.outer(covariates["depth"], [0.6, 0.6, 0, 0, 0]))
    Y = random.multinomial(300, [random.dirichlet(40 * row / row.sum()) for row in odds])
    right, wrong = (
        ppm.DirichletTreeMultinomialRegression(formula, random_state=0)
        .fit(covariates, Y)
        .predictive_check(covariates, Y)
        for formula in ("depth", "1")
    )
    assert right.passes
    assert "x1 & x2" in flagged(wrong, "correlation")


def test_bad_arguments_are_named(fit):
    with pytest.raises(ValueError, match="n_simulations=10 is not allowed"):
        fit.predictive_check(counts(0), n_simulations=10)
    with pytest.raises(ValueError, match="at least 5 rows"):
        fit.predictive_check(counts(0)[:3])
    with pytest.raises(ValueError, match="pass the result of"):
        ppm.plots.plot_predictive_check(fit)
    with pytest.raises(ValueError, match="axes has 0 panels; give 5"):
        ppm.plots.plot_predictive_check(fit.predictive_check(counts(0)), axes=[])
