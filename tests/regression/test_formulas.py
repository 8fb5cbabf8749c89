import json

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pytest

import ppl_mixtures as ppm
from ppl_mixtures.regression.formula import Coding

Regression = ppm.NestedDirichletRegression
FORMULAS = [
    "dose * site",
    "np.log(dose) + I(dose**2) + C(site, contr.sum)",
    "bs(dose, df=4) + C(site, Treatment('west'))",
    "poly(dose, 3) + C(core % 2)",
    "cr(dose, df=3, constraints='center') + I(site == 'east')",
    "scale(log(`dose` + 1)):site + center(core)",
    "C(site, levels=['west', 'east', 'north'])",
]


@pytest.mark.parametrize("formula", FORMULAS)
def test_the_design_is_formulaics(formula, covariates):
    coding, design = Coding.learn(formula, covariates)
    theirs = formulaic.model_matrix(formula, covariates)
    assert coding.terms == list(theirs.columns)
    np.testing.assert_allclose(design.fixed, theirs.to_numpy(float) @ coding.basis, atol=1e-9)
    np.testing.assert_allclose(design.fixed.T @ design.fixed / 60, np.eye(len(coding.terms)), atol=1e-9)


@pytest.mark.parametrize("formula", FORMULAS)
def test_new_rows_get_the_fitted_coding_also_from_a_file(formula, covariates, amounts, tmp_path, monkeypatch):
    model = Regression(f"{formula} + (1|core)", precision="scale(dose)").fit(covariates, amounts)
    model.save(tmp_path / "fit.json")
    monkeypatch.setattr(
        "formulaic.materializers.base.stateful_eval", lambda *_, **__: pytest.fail("It ran code.")
    )
    loaded = ppm.load(tmp_path / "fit.json")
    for each in (model, loaded):
        pd.testing.assert_frame_equal(each.predict(covariates[5:6]), model.predict(covariates)[5:6])
    pd.testing.assert_frame_equal(loaded.effects(), model.effects())
    assert loaded.get_params() == model.get_params()


@pytest.mark.parametrize(
    "kind", [ppm.DirichletTreeMultinomialRegression, ppm.InvertedBetaLiouvilleRegression]
)
@pytest.mark.parametrize("formula", ["1", "dose + (1|site/core)"])
def test_every_kind_is_saved(kind, formula, covariates, counts, tmp_path):
    model = kind(formula, tree="((a,b)L,c,d,e);", prior=ppm.RegressionPrior(slope=1)).fit(
        covariates, counts + 1
    )
    model.save(tmp_path / "fit.json")
    loaded = ppm.load(tmp_path / "fit.json")
    assert (type(loaded), loaded.prior) == (kind, model.prior)
    assert loaded.score(covariates, counts + 1) == model.score(covariates, counts + 1)
    pd.testing.assert_frame_equal(loaded.effects(), model.effects())


@pytest.mark.parametrize(
    "call",
    ["open({!r}, 'w')", "np.save({!r}, dose)", "I(dose.to_csv({!r}))", "I([open({!r}, 'w') for _ in dose])"],
)
def test_a_formula_in_a_file_is_never_run(call, covariates, amounts, tmp_path):
    path = tmp_path / "fit.json"
    Regression("dose").fit(covariates, amounts).save(path)
    content = json.loads(path.read_text())
    content["mean"]["formula"] = content["settings"]["formula"] = call.format(str(tmp_path / "made"))
    path.write_text(json.dumps(content))
    loaded = ppm.load(path)
    for use in (lambda: loaded.predict(covariates), lambda: loaded.fit(covariates, amounts)):
        with pytest.raises(ValueError, match="is not allowed"):
            use()
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    "damage", [{"scales": [[1.0]]}, {"units": [1, 1]}, {"coefficients": {"mean": [[0.0]]}}, {"mean": 3}]
)
def test_a_damaged_file_is_refused(damage, covariates, amounts, tmp_path):
    path = tmp_path / "fit.json"
    Regression("dose").fit(covariates, amounts).save(path)
    path.write_text(json.dumps(json.loads(path.read_text()) | damage))
    with pytest.raises(ValueError, match="damaged"):
        ppm.load(path)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("dose + I(2 * dose + 1)", r"'I\(2 \* dose \+ 1\)' is collinear with .*'dose'"),
        ("dose + I(0 * dose)", "is 0 in every row"),
        ("depth", "no column 'depth'"),
        ("log(dose - 2)", r"is nan at row \d+ \(index 's\d+'\)"),
        ("Y ~ dose", "right-hand side alone"),
        ("dose + (dose|core)", "Random slopes"),
        ("dose | site", "precision="),
        ("0 + site", "no intercept"),
        ("dose +* site", "cannot be read"),
        ("C(dose)", "60 terms"),
        ("(1|dose)", "60 levels in 60 rows"),
        ("C(dose > 0)", "in every row"),
        ("I(3)", "one value for each row"),
        (None, "A formula is text"),
    ],
)
def test_a_bad_formula_names_the_cause(formula, message, covariates, amounts):
    with pytest.raises(ValueError, match=message):
        Regression(formula).fit(covariates, amounts)


def test_new_levels(covariates, amounts):
    model = Regression("dose + site + (1|core)").fit(covariates, amounts)
    new = covariates[:2].assign(core=99)
    pd.testing.assert_frame_equal(model.predict(new), model.predict(new.drop(columns="core")))
    assert not np.allclose(model.predict(new), model.predict(covariates[:2]))
    with pytest.raises(ValueError, match=r"'south' at row 1 .* never saw"):
        model.predict(new.assign(site=["east", "south"]))
    with pytest.raises(ValueError, match="'dose' is missing at row 0"):
        model.predict(new.assign(dose=[np.nan, 1]))
    with pytest.raises(ValueError, match="the type that it had"):
        model.predict(new.assign(dose=["low", "high"]))


def test_tables_of_any_kind_are_put_side_by_side(covariates, amounts):
    expected = Regression("dose + site").fit(covariates, amounts).log_likelihood_
    unused = covariates.assign(site=pd.Categorical(covariates.site, ["west", "moon", "north", "east"]))
    for given in (
        covariates[::-1],
        pl.DataFrame(covariates.to_dict("list")),
        covariates.to_dict("list"),
        unused,
        covariates.convert_dtypes(),
    ):
        assert Regression("dose + site").fit(given, amounts).log_likelihood_ == pytest.approx(
            expected, abs=1e-4
        )
    assert Regression("site").fit(unused, amounts).coef_.index[1] == "site[T.north]"
    assert Regression("x1").fit(covariates[["dose"]].to_numpy(), amounts).coef_.shape == (2, 5)
    with pytest.raises(ValueError, match="no rows labelled"):
        Regression("dose").fit(covariates[1:], amounts)
    with pytest.raises(ValueError, match="59 rows and Y has 60"):
        Regression("dose").fit(covariates[1:], amounts.to_numpy())

    gap = amounts.copy()
    gap.iloc[3] = np.nan
    model = Regression("dose").fit(covariates, gap)
    assert model.log_likelihood_ == pytest.approx(
        Regression("dose").fit(covariates, gap.dropna()).log_likelihood_
    )
    assert np.flatnonzero(np.isnan(model.score_samples(covariates, gap))).tolist() == [3]


def test_a_formula_past_the_limits_is_refused():
    rows, Y = np.arange(2000), np.random.default_rng(0).poisson(5, (2000, 200))
    covariates = {"name": rows.astype(str), "first": rows // 2, "second": rows % 900}
    for formula in ("name", "(1|first) + (1|second)"):
        with pytest.raises(ValueError, match="past the limit"):
            ppm.DirichletTreeMultinomialRegression(formula).fit(covariates, Y)


def test_a_dict_of_series_is_matched_by_its_labels(covariates, amounts):
    shuffled = Regression("dose").fit({"dose": covariates.dose[::-1]}, amounts)
    pd.testing.assert_frame_equal(shuffled.coef_, Regression("dose").fit(covariates, amounts).coef_)


def test_binned_covariates_are_saved(covariates, amounts, tmp_path):
    binned = covariates.assign(band=pd.cut(covariates.dose, 3))
    model = Regression("band").fit(binned, amounts)
    model.save(tmp_path / "fit.json")
    pd.testing.assert_frame_equal(ppm.load(tmp_path / "fit.json").predict(binned), model.predict(binned))


def test_nested_levels_are_known_as_floats_too(covariates, amounts):
    model = Regression("dose + (1|site:core)").fit(covariates, amounts)
    pd.testing.assert_frame_equal(
        model.predict(covariates.astype({"core": float})), model.predict(covariates)
    )
