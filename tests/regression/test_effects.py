import numpy as np
import pytest
from scipy import stats

import ppl_mixtures as ppm
from benchmarks.regression_tables import simulate
from ppl_mixtures.regression.effects import discoveries, probabilities

Counts = ppm.DirichletTreeMultinomialRegression


@pytest.mark.parametrize(
    "conditions", [["Control", "Salm"], ["Control", "Salm", "H.poly.Day3", "H.poly.Day10"]]
)
def test_salmonella_changes_only_enterocytes(study, conditions):
    covariates, Y = study("haber")
    effects = Counts("Condition").fit(covariates, Y[covariates.Condition.isin(conditions)]).effects()
    [found] = effects.query("credible").itertuples()
    assert (found.term, found.branch) == ("Condition[T.Salm]", "Enterocyte")
    assert 0 < found.low < 1.35 < found.high  # scCODA's estimate


def test_a_change_shows_in_its_part_and_its_nest_alone(covariates, amounts):
    model = ppm.NestedDirichletRegression("dose + site", tree="((a,b)L,(c,d)R,e);").fit(covariates, amounts)
    effects = model.effects(fdr=0.01)
    assert list(effects.columns) == ["term", "branch", "estimate", "low", "high", "probability", "credible"]
    found = effects.query("credible").set_index(["term", "branch"]).estimate
    assert set(found.index) == {("dose", "a"), ("dose", "L"), ("site[T.west]", "d"), ("site[T.west]", "R")}
    assert found["dose", "a"] == pytest.approx(0.5, abs=0.1)
    assert found["site[T.west]", "R"] == pytest.approx(np.log((6 + 5 * np.e) / 11), abs=0.15)


def test_positive_vectors_change_absolutely(covariates, amounts):
    Y = amounts.mul(np.exp(0.3 * covariates.dose), axis=0)
    effects = ppm.InvertedBetaLiouvilleRegression("dose + site").fit(covariates, Y).effects(level=0.999)
    dose = effects.query("term == 'dose'").set_index("branch")
    assert dose.credible.all()
    assert dose.index[-1] == "total"
    truth = [0.8, 0.3, 0.3, 0.3, 0.3]
    assert ((dose.low[:5] < truth) & (dose.high[:5] > truth)).all()


def test_the_largest_part_takes_no_other_with_it():
    """So many rows would show any bias. The Dirichlet's own coefficients have one here."""
    data = simulate(
        np.random.default_rng(0), "logistic normal", 10_000, changes="largest", counts=False, size=2
    )
    model = ppm.NestedDirichletRegression("x").fit(data.covariates, data.Y)
    np.testing.assert_allclose(model.effects().estimate, data.truth, atol=0.06)
    assert np.ptp(model.coef_.loc["x"] - data.truth) > 2 * np.ptp(model.effects().estimate - data.truth)


@pytest.mark.parametrize(
    ("distribution", "subjects"), [("Gamma", None), ("correlated, heavy tails", "between")]
)
def test_intervals_cover(distribution, subjects):
    random, covered, false, found = np.random.default_rng(0), [], [], []
    for _ in range(30):
        data = simulate(random, distribution, n_rows=64, n_parts=30, subjects=subjects)
        effects = Counts(data.formula).fit(data.covariates, data.Y).effects(fdr=0.1)
        covered += list((effects.low < data.truth) & (data.truth < effects.high))
        false.append((data.truth[effects.credible] == 0).sum() / max(effects.credible.sum(), 1))
        found += list(effects.credible[data.truth != 0])
    assert 0.86 < np.mean(covered) < 0.94
    assert np.mean(found) > 0.5
    assert np.mean(false) < 0.1 + 2 * stats.sem(false)


def test_shuffled_labels_of_real_counts_find_nothing(study):
    _, Y = study("twins")
    random = np.random.default_rng(0)
    fits = (Counts("x").fit({"x": random.random(40) < 0.4}, Y.sample(40, random_state=i)) for i in range(20))
    assert sum(fit.effects().credible.any() for fit in fits) <= 2


def test_probabilities_agree_with_the_verdicts():
    random = np.random.default_rng(0)
    for _ in range(50):
        p_values = random.random(20) ** random.choice([1, 8], 20)
        chances, credible = probabilities(p_values), discoveries(p_values, 0.1)
        assert (np.diff(chances[np.argsort(p_values)]) <= 1e-12).all()
        assert (1 - chances[credible]).sum() <= 0.1 * credible.sum() + 1e-12
