import jax
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import ppl_mixtures as ppm
from ppl_mixtures.regression import svi
from ppl_mixtures.regression.fit import make_objective
from ppl_mixtures.regression.objective import join
from ppl_mixtures.regression.target import RegressionPosterior

Proportions, Positive = ppm.NestedDirichletRegression, ppm.InvertedBetaLiouvilleRegression


def test_missing_cells_reach_scipys_maximum(covariates, amounts):
    """The measured parts of a Dirichlet, closed to one, are a Dirichlet."""
    x, Y = covariates.dose.to_numpy() - 3, amounts[list("abc")].copy()
    Y.iloc[::3, 0] = Y.iloc[1::6, 2] = np.nan
    patterns = [(rows.index, rows.dropna(axis=1)) for _, rows in Y.groupby([Y.a.isna(), Y.c.isna()])]

    def loss(p):
        odds = pd.DataFrame(np.exp(np.r_[0, p[:2]] + np.outer(x, np.r_[0, p[2:4]])), Y.index, Y.columns)
        a, total = np.exp(p[4]) * odds.div(odds.sum(axis=1), axis=0), 0
        for index, rows in patterns:  # It is a product of Betas.
            y, own = rows.to_numpy(), a.loc[index, rows.columns].to_numpy()
            left, own_left = (each[:, ::-1].cumsum(1)[:, ::-1] for each in (y, own))
            logs = stats.beta.logpdf((y / left)[:, :-1], own[:, :-1], own_left[:, 1:])
            total -= (logs - np.log(left / left[:, :1])[:, :-1]).sum()
        return total

    best = optimize.minimize(loss, [0, 0, 0, 0, 3])
    model = Proportions("dose", prior=None).fit(covariates, Y)
    assert model.log_likelihood_ == pytest.approx(-best.fun, abs=0.01)
    np.testing.assert_allclose(
        model.coef_.loc["dose"] - model.coef_.loc["dose", "a"], np.r_[0, best.x[2:4]], atol=2e-3
    )


@pytest.mark.parametrize("kind", [Proportions, Positive])
def test_slopes_and_dropout_are_recovered_through_zeros(kind):
    random = np.random.default_rng(0)
    x, slopes = random.normal(size=400), np.array([0.8, 0, 0, 0, 0])
    odds = np.array([1, 2, 8, 10, 12]) * np.exp(np.outer(x, slopes))
    Y = 100 * random.gamma(33 * odds / odds.sum(1, keepdims=True))
    Y *= (random.gamma(50, odds.sum(1) / 20) / Y.sum(1))[:, None]
    Y[random.random(400) < 0.1, 3] = 0
    Y[Y < 2] = 0
    Y[random.random(400) < 0.1, 4] = np.nan
    assert 0.35 < (Y[:, 0] == 0).mean() < 0.7

    model = kind("x", detection_limit=2).fit({"x": x}, Y)
    np.testing.assert_allclose(model.coef_.iloc[1, :5], slopes - slopes.mean(), atol=0.07)
    assert np.exp(model.precision_coef_.iloc[0, 0]) == pytest.approx(33, rel=0.1)
    np.testing.assert_allclose(model.lost_, [0, 0, 0, 0.1, 0], atol=0.04)
    np.testing.assert_allclose(model.effects().estimate[:5], slopes, atol=0.1)


def test_gaps_go_through_a_file_and_to_the_numpyro_model(covariates, amounts, tmp_path):
    Y = amounts.astype(object).mask(amounts < 3.5, "<3.5")
    Y.iloc[::7, 1] = None
    model = Positive("dose + (1|core)", precision="dose", tree="((a,b)L,c,d,e);").fit(covariates, Y)
    model.save(tmp_path / "fit.json")
    loaded = ppm.load(tmp_path / "fit.json")
    assert loaded.score_samples(covariates, Y).sum() == pytest.approx(model.log_likelihood_)
    complete = np.flatnonzero((amounts >= 3.5).all(axis=1) & Y.b.notna())
    np.testing.assert_allclose(
        loaded.score_samples(covariates, Y.iloc[complete]), model.score_samples(covariates, Y)[complete]
    )

    result, (frame, response, _) = loaded.result_, loaded.read(covariates, Y)
    objective = make_objective(response, result.designs(frame), result.prior)
    posterior = RegressionPosterior(objective, join(*result.coefficients), result.scales)
    point = np.random.default_rng(0).normal(size=len(posterior.origin))
    with jax.enable_x64(True):
        expected = posterior.pull_back(svi.model_log_joint(posterior, response), point)[1]
    np.testing.assert_allclose(posterior.log_density_and_gradient(point[None])[1][0], expected, atol=1e-5)


def test_real_limits_that_differ_by_cell(study, data_folder, tmp_path):
    covariates, Y = study("heron_lead")
    limits = pd.read_csv(data_folder / "heron_lead" / "detection_limits.csv")
    model = Positive("log1p(dosage)", detection_limit=limits).fit(covariates, Y)
    # At the two highest doses, the medians of bone and kidney are up over 20-fold, the brain's 3-fold.
    assert model.effects().set_index("branch").credible[["Bone", "Kidney", "Brain"]].tolist() == [
        True,
        True,
        False,
    ]
    model.save(tmp_path / "fit.json")
    assert ppm.load(tmp_path / "fit.json").score(covariates, Y) * len(Y) == pytest.approx(
        model.log_likelihood_
    )


def test_a_heavily_censored_part_keeps_its_effect():
    random, group = np.random.default_rng(0), np.arange(2000) % 2
    Y = random.gamma([20, 15, 4, 10], size=(2000, 4)) * np.exp(np.outer(group, [0, 0, 0.7, 0]))
    model = ppm.NestedDirichletRegression("group", detection_limit={"x3": 5})
    whole = model.fit({"group": group}, Y).effects().estimate[2]
    Y[:, 2] *= Y[:, 2] > 5
    assert model.fit({"group": group}, Y).effects().estimate[2] == pytest.approx(whole, abs=0.04)
