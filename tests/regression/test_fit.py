import json

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, sparse, stats
from scipy.special import logsumexp, softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import cross_val_score

import ppl_mixtures as ppm
from ppl_mixtures.regression.design import Design, NormalEquations

TREE = "((a,b)L,(c,d)R,e);"
Proportions, Counts = ppm.NestedDirichletRegression, ppm.DirichletTreeMultinomialRegression
Positive = ppm.InvertedBetaLiouvilleRegression


@pytest.mark.parametrize(("name", "term"), [("arctic_lake_depth", "depth"), ("blood_samples", "Disease")])
def test_maximum_likelihood_is_dirichletregs(study, data_folder, name, term):
    covariates, Y = study(name)
    fits = json.loads((data_folder / name / "reference.json").read_text())["fits"]
    x = covariates[term] if term == "depth" else covariates[term] == "B"
    alternative = [fit for fit in fits if fit["parametrisation"] == "alternative"]
    assert len(alternative) == 2
    for theirs in alternative:
        model = Proportions(term, precision=theirs["formula"].split("|")[1], prior=None).fit(covariates, Y)
        intercepts, slopes = np.reshape([0, 0, *theirs["coefficients"][: 2 * Y.shape[1] - 2]], (-1, 2)).T
        assert model.log_likelihood_ == pytest.approx(theirs["log_likelihood"], abs=1e-5)
        np.testing.assert_allclose(
            model.predict(covariates), softmax(intercepts + np.outer(x, slopes), 1), atol=1e-4
        )


def test_counts_reach_scipys_maximum(covariates, counts):
    x, y = covariates.dose.to_numpy() - 3, counts.to_numpy()

    def loss(p):
        shares = softmax(np.r_[0, p[:4]] + np.outer(x, np.r_[0, p[4:8]]), 1)
        return -stats.dirichlet_multinomial.logpmf(
            y, shares * np.exp(p[8] + p[9] * x)[:, None], y.sum(1)
        ).sum()

    best = optimize.minimize(loss, np.r_[np.zeros(8), 3, 0])
    model = Counts("dose", precision="dose", prior=None).fit(covariates, counts)
    assert model.log_likelihood_ == pytest.approx(-best.fun, abs=1e-5)
    np.testing.assert_allclose(
        model.coef_.loc["dose"] - model.coef_.loc["dose", "a"], np.r_[0, best.x[4:8]], atol=1e-3
    )
    assert model.precision_coef_.loc["dose", "root"] == pytest.approx(best.x[9], abs=1e-3)


def test_the_total_reaches_scipys_maximum(covariates, amounts):
    x = covariates.dose.to_numpy()
    totals = stats.betaprime.rvs(4, 7, scale=np.exp(2 + 0.4 * x), random_state=0)
    Y = amounts.div(amounts.sum(axis=1) / totals, axis=0)

    def loss(p):
        return -stats.betaprime.logpdf(totals, *np.exp(p[:2]), scale=np.exp(p[2] + p[3] * x)).sum()

    best = optimize.minimize(loss, [1, 2, 2, 0.4])
    model, direction = (kind("dose", prior=None).fit(covariates, Y) for kind in (Positive, Proportions))
    assert model.log_likelihood_ == pytest.approx(
        direction.log_likelihood_ - best.fun - 4 * np.log(totals).sum(), abs=1e-4
    )
    np.testing.assert_allclose(model.scale_coef_, best.x[2:], atol=0.02)


def test_a_trees_nodes_are_separate_regressions(covariates, counts):
    model = Counts("dose + (1|core)", tree=TREE).fit(covariates, counts)
    alone = Counts("dose + (1|core)").fit(covariates, counts[["c", "d"]])
    np.testing.assert_allclose(model.coef_[["c", "d"]], alone.coef_, atol=5e-3)
    np.testing.assert_allclose(model.random_scales_["R"], alone.random_scales_["root"], rtol=0.03)


@pytest.mark.parametrize("kind", [Proportions, Counts, Positive])
def test_the_distribution_gives_the_scores_and_predictions(kind, covariates, amounts, counts):
    Y = {Proportions: amounts.div(amounts.sum(axis=1), axis=0), Counts: counts, Positive: amounts}[kind]
    settings = {"units": [1, 2, 1, 0.5, 1]} if kind is Positive else {}
    model = kind("dose + site + (1|core)", precision="dose", tree=TREE, **settings).fit(covariates, Y)
    fitted = model.distribution(covariates, *[Y.sum(axis=1)] * (kind is Counts))
    np.testing.assert_allclose(fitted.log_prob(Y.to_numpy()), model.score_samples(covariates, Y), atol=2e-3)
    mean = fitted.prior.mean if kind is Counts else fitted.mean
    np.testing.assert_allclose(mean, model.predict(covariates), rtol=1e-4)
    assert model.score(covariates, Y) * len(Y) == pytest.approx(model.log_likelihood_)


def test_no_result_depends_on_units_reference_levels_or_order(covariates, counts):
    first = Counts("dose + site", precision="dose").fit(covariates, counts)
    other = covariates.assign(dose=1e6 * covariates.dose + 1e9).sample(frac=1, random_state=0)
    second = Counts("C(site, Treatment('west')) + dose", precision="dose").fit(other, counts[list("dbeac")])
    pd.testing.assert_frame_equal(
        first.predict(covariates), second.predict(other).loc[counts.index, list("abcde")], atol=1e-5
    )
    one, two = (
        each.effects().query("term == 'dose'").set_index("branch").sort_index() for each in (first, second)
    )
    np.testing.assert_allclose(one[["estimate", "low"]], 1e6 * two[["estimate", "low"]], atol=1e-4)
    np.testing.assert_allclose(one.probability, two.probability, atol=1e-3)


def test_random_intercepts_agree_with_quadrature():
    """Two rows to a subject, where the joint mode would double the precision."""
    random, subject = np.random.default_rng(0), np.arange(300) // 2
    mean = stats.logistic.cdf(random.normal(0.5, 0.7, 150))[subject]
    y = random.beta(30 * mean, 30 * (1 - mean))
    grid = np.linspace(-5, 5, 101)

    def loss(p):
        mean, precision = stats.logistic.cdf(p[0] + np.exp(p[1]) * grid), np.exp(p[2])
        rows = stats.beta.logpdf(y[:, None], precision * mean, precision * (1 - mean))
        return -logsumexp(rows[::2] + rows[1::2] - grid**2 / 2, 1).sum()

    _, log_scale, log_precision = optimize.minimize(loss, [0.5, -0.4, 3.4]).x
    model = Proportions("(1|subject)").fit({"subject": subject}, np.column_stack([y, 1 - y]))
    assert np.sqrt(2) * model.random_scales_.iloc[0, 0] == pytest.approx(np.exp(log_scale), rel=0.03)
    assert model.precision_coef_.iloc[0, 0] == pytest.approx(log_precision, abs=0.04)


def test_normal_equations_are_those_of_the_dense_matrix():
    random = np.random.default_rng(0)
    design = Design(
        random.normal(size=(30, 2)), (random.integers(3, size=30), random.integers(7, size=30)), (3, 7)
    )
    weights, penalty, vector = (
        random.gamma(2, size=(30, 4)),
        random.gamma(2, size=(12, 4)),
        random.normal(size=(12, 4)),
    )
    X = np.hstack([design.fixed, np.eye(3)[design.levels[0]], np.eye(7)[design.levels[1]]])
    equations = NormalEquations(design, weights, penalty)
    for j in range(4):
        inverse = np.linalg.inv(X.T * weights[:, j] @ X + np.diag(penalty[:, j]))
        np.testing.assert_allclose(equations.solve(vector)[:, j], inverse @ vector[:, j])
        np.testing.assert_allclose(equations.variances()[:, j], inverse.diagonal())
        np.testing.assert_allclose(
            sum(equations.prediction_variances())[:, j], (X @ inverse @ X.T).diagonal()
        )


@pytest.mark.parametrize("prior", ["weak", None])
def test_absent_parts_and_empty_rows_give_finite_answers(covariates, counts, prior):
    Y = counts.assign(a=counts.a * (covariates.site != "north"), b=0)
    Y.iloc[7] = 0
    model = Counts("site", tree=TREE, prior=prior).fit(covariates, sparse.csr_array(Y.to_numpy()))
    effects = model.effects().set_index(["term", "branch"])
    assert np.isfinite(model.coef_).all(axis=None)
    assert np.isfinite(effects[["estimate", "low", "high", "probability"]]).all(axis=None)
    assert effects.credible["site[T.north]", "a"]
    assert not effects.credible[:, "b"].any()
    assert model.predict({"site": ["north"]}).a[0] < 0.01


@pytest.mark.parametrize("seed", range(6, 12))
def test_awkward_tables_converge(seed):
    random = np.random.default_rng(seed)
    n_rows, n_parts = random.integers(8, 60), random.integers(2, 25)
    covariates = {"x": random.standard_t(2, n_rows), "g": np.arange(n_rows) % 3, "h": np.arange(n_rows) // 4}
    logs = random.normal(0, 3, n_parts) + np.outer(np.tanh(covariates["x"]), random.normal(0, 2, n_parts))
    Y = np.exp(logs + 10 ** random.uniform(-2, 0.4) * random.normal(size=logs.shape))
    kind = (Counts, Proportions, Positive)[seed % 3]
    if kind is Counts:
        Y = random.multinomial(10 ** random.integers(1, 6, n_rows), Y / Y.sum(1, keepdims=True))
    formula = random.choice(["x", "x + C(g) + (1|h)", "x + (1|g) + (1|h)"])
    model = kind(str(formula), tree=str(random.choice(["flat", "cascade"]))).fit(covariates, Y)
    assert model.converged_
    assert np.isfinite(model.effects()[["estimate", "low", "high", "probability"]]).all(axis=None)


def test_too_few_steps_warn(covariates, amounts):
    with pytest.warns(ConvergenceWarning, match="did not converge in 1 steps"):
        assert not Proportions("dose", max_iter=1).fit(covariates, amounts).converged_


def test_cross_validation_prefers_the_true_terms(covariates, amounts):
    true, null = (
        cross_val_score(Proportions(f), covariates, amounts, cv=3).mean() for f in ("dose + site", "1")
    )
    assert true > null + 1
