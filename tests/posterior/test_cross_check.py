"""The cross-check agrees with good fits, and fails on wrong data, wrong fits and planted errors."""

import copy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from ppl_mixtures.checks import bridge, laplace, mean_field, quantities, svi
from ppl_mixtures.checks.target import Target
from ppl_mixtures.inference import closed_form

import ppl_mixtures as ppm
from benchmarks.posterior import check, simulate
from tests.checks.conftest import COMPOSITIONS, VECTORS


def failing(report):
    return set(report.summary.index[~report.summary["agrees"]])


@pytest.mark.parametrize("case", [COMPOSITIONS, VECTORS], ids=["compositions", "vectors"])
def test_it_agrees_with_correct_fits(case):
    assert [check(case, seed).differences for seed in range(4)] == [[]] * 4


def test_the_report(compositions):
    fit, x = compositions
    report = fit.cross_check(x, nuts=True)
    assert report.agrees
    assert str(report).startswith("The cross-check agrees.")
    assert list(report.summary.index) == ["fit", "closed form", "SVI", "NUTS"]
    assert report.summary.loc["fit", "objective"] == pytest.approx(fit.history_[-1])
    assert (report.summary.loc[["closed form", "SVI"], "concentration width"] < 0.6).all()
    np.testing.assert_allclose(report.table["fit"].xs("weight", level="quantity"), fit.weights_)
    assert report.table.loc[(1, "concentration[R]"), "fit"] == pytest.approx(fit.concentration_.loc[1, "R"])


def test_it_fails_on_other_rows_of_the_same_law(compositions):
    fit, _ = compositions
    other, _ = fit.sample(600, random_state=1)
    report = fit.cross_check(other)
    assert not report.agrees
    assert failing(report) == {"closed form", "SVI"}
    assert "nats above the fit's" in " ".join(report.differences)


def test_it_fails_on_totals_in_other_units(vectors):
    fit, x = vectors
    assert "The clearest is total[" in fit.cross_check(1.1 * x).differences[0]


def test_it_fails_on_a_fit_whose_shares_are_slightly_off(compositions):
    fit, x = compositions
    spoilt, a = copy.copy(fit), fit._fit.parameters.concentration.copy()
    a[0, 0] *= 1.06  # Under one standard deviation of that concentration
    spoilt._record = replace(fit._fit, parameters=fit._fit.parameters._replace(concentration=a))
    assert "The clearest is share[" in spoilt.cross_check(x).differences[0]


@pytest.mark.parametrize(
    ("update", "data"), [("update_concentration", "compositions"), ("update_scale", "vectors")]
)
def test_it_fails_on_a_planted_error_in_an_update(update, data, request, monkeypatch):
    fit, x = request.getfixturevalue(data)
    right = getattr(closed_form, update)
    monkeypatch.setattr(closed_form, update, lambda *a: (q := right(*a))._replace(shape=1.01 * q.shape))
    assert failing(fit.cross_check(x)) == {"closed form"}


def test_it_fails_if_the_model_has_another_prior(compositions, monkeypatch):
    fit, x = compositions
    right = bridge.model_arguments
    monkeypatch.setattr(bridge, "model_arguments", lambda f, *a: right(replace(f, prior=ppm.Prior(1, 1)), *a))
    assert failing(fit.cross_check(x)) == {"SVI"}


def test_it_fails_if_svi_stays_at_its_start(compositions, monkeypatch):
    fit, x = compositions

    def idle(model, like, frame, start, key):
        return bridge.site_values(svi.bend(frame.positions(start[0]), like)), start[1], np.zeros(1)

    monkeypatch.setattr(svi, "_optimize", idle)
    assert fit.cross_check(x).summary["agrees"].to_dict() == {"fit": True, "closed form": True, "SVI": False}


def test_one_step_finds_where_the_closed_forms_end():
    _, x, _, estimator = simulate(COMPOSITIONS._replace(n_rows=150), 3)
    fit = estimator.fit(x)
    rows, family = fit._posterior_rows(x, None)[0], fit._fit.family
    target = Target(rows, fit._fit.parameters)
    start = closed_form.factors_at(family, target.mode, rows.count)
    end = closed_form.iterate(rows, start, order=1, tolerance=0, max_steps=3000).factors.mean
    guess = mean_field.fixed_point(target, laplace.approximate(target))
    mode, end, guess = (quantities.log_values(family, each) for each in (target.mode, end, guess))
    assert abs(guess - end).max() < 0.25 * abs(mode - end).max()


def test_it_takes_zeros_weights_units_and_empty_rows(untidy):
    fit, x, weights = untidy
    assert fit.cross_check(x, sample_weight=weights).differences == []


def test_one_component_and_names_that_look_like_markup():
    random = np.random.default_rng(0)
    X, other = (pd.DataFrame(random.dirichlet(a, 200), columns=["<b>$a$", "<i>"]) for a in ([5, 9], [9, 5]))
    fit = ppm.NestedDirichletMixture(1, random_state=0).fit(X)
    assert fit.cross_check(X).agrees
    html = fit.cross_check(other)._repr_html_()
    assert "[&lt;" in html
    assert "[<" not in html
