"""The cross-check agrees with good fits, and fails on wrong data, wrong fits and planted errors."""

import numpy as np
import pandas as pd
import pytest

import ppl_mixtures as ppm
from benchmarks.posterior import simulate
from ppl_mixtures.blocks.priors import GammaPrior
from ppl_mixtures.families import beta_prime, direction
from ppl_mixtures.fitting.variational import fit_variational
from ppl_mixtures.posterior import gaussian, mean_field, svi
from ppl_mixtures.posterior.cross_check import log_quantities
from tests.posterior.conftest import COMPOSITIONS, VECTORS, fitted, posterior_of, with_parameters


@pytest.fixture
def svi_at_mode(monkeypatch):
    """Spares the compilation, for tests of the other methods."""

    def optimize(posterior, gaussian, random):
        shapes = {site: np.full_like(value, 1e4) for site, value in posterior.mode.items()}
        return posterior.mode, shapes | {"weights": 1e4}, 0.0

    monkeypatch.setattr(svi, "optimize", optimize)


def failing(report):
    return set(report.summary.index[~report.summary["agrees"]])


def test_the_report():
    fit, x = fitted(VECTORS._replace(n_rows=200, tree=ppm.Tree.from_newick("(x1,(x2,x3)R);"), spread=1.5), 1)
    report = fit.cross_check(x, nuts=True)
    assert report.differences == []
    assert str(report).startswith("The cross-check agrees.")
    assert list(report.summary.index) == ["fit", "closed form", "SVI", "NUTS"]
    assert report.summary.loc["fit", "objective"] == pytest.approx(fit.history_[-1])
    assert (report.summary.loc[["closed form", "SVI"], "concentration width"] < 0.6).all()
    np.testing.assert_allclose(report.table["fit"].xs("weight", level="quantity"), fit.weights_)
    assert report.table.loc[(1, "concentration[R]"), "fit"] == pytest.approx(fit.concentration_.loc[1, "R"])


def test_it_fails_on_other_rows_of_the_same_distribution(compositions, svi_at_mode):
    fit, _ = compositions
    other, _ = fit.sample(600, random_state=1)
    report = fit.cross_check(other)
    assert not report.agrees
    assert failing(report) == {"closed form", "SVI"}
    assert "nats above the fit's" in " ".join(report.differences)


def test_it_fails_on_totals_in_other_units(vectors, svi_at_mode):
    fit, x = vectors
    assert "The clearest is total[" in fit.cross_check(1.1 * x).differences[0]


def test_it_fails_on_a_fit_whose_shares_are_slightly_off(compositions, svi_at_mode):
    fit, x = compositions
    a = fit.concentration_.to_numpy().copy()
    a[0, 0] *= 1.06  # Under one standard deviation of that concentration
    assert "The clearest is share[" in with_parameters(fit, concentration=a).cross_check(x).differences[0]


@pytest.mark.parametrize(
    ("module", "update", "data"),
    [(direction, "update_concentration", "compositions"), (beta_prime, "update_scale", "vectors")],
)
def test_it_fails_on_a_planted_error_in_an_update(module, update, data, request, monkeypatch, svi_at_mode):
    fit, x = request.getfixturevalue(data)
    right = getattr(module, update)
    monkeypatch.setattr(module, update, lambda *a: (q := right(*a))._replace(shape=1.01 * q.shape))
    assert failing(fit.cross_check(x)) == {"closed form"}


def test_it_fails_if_the_model_has_another_prior(compositions, monkeypatch):
    (fit, x), wrong = compositions, GammaPrior(1, 1).distribution()
    monkeypatch.setattr(type(fit.result_.family.priors["concentration"]), "distribution", lambda _: wrong)
    assert failing(fit.cross_check(x)) == {"SVI"}


def test_it_fails_if_svi_stays_at_its_start(compositions, monkeypatch):
    fit, x = compositions
    monkeypatch.setattr(svi, "ascend", lambda gradient, start, track: (start, 0.0))
    assert fit.cross_check(x).summary["agrees"].to_dict() == {"fit": True, "closed form": True, "SVI": False}


def test_one_step_finds_where_the_closed_forms_end():
    _, x, _, estimator = simulate(COMPOSITIONS._replace(n_rows=150), 3)
    posterior = posterior_of(estimator.fit(x), x)
    end = fit_variational(posterior.rows, posterior.mode, order=1, tolerance=0, max_steps=3000).posterior.mean
    guess = mean_field.fixed_point(posterior, gaussian.laplace(posterior))
    mode, end, guess = (log_quantities(posterior.family, each)[1] for each in (posterior.mode, end, guess))
    assert abs(guess - end).max() < 0.25 * abs(mode - end).max()


def test_it_takes_zeros_weights_units_and_empty_rows(untidy):
    fit, x, weights = untidy
    assert fit.cross_check(x, sample_weight=weights).differences == []


def test_one_component_and_names_that_look_like_markup(svi_at_mode):
    random = np.random.default_rng(0)
    X, other = (pd.DataFrame(random.dirichlet(a, 200), columns=["<b>$a$", "<i>"]) for a in ([5, 9], [9, 5]))
    fit = ppm.NestedDirichletMixture(1, random_state=0).fit(X)
    assert fit.cross_check(X).agrees
    html = fit.cross_check(other)._repr_html_()
    assert "[&lt;" in html
    assert "[<" not in html
