import numpy as np
import pytest
from matplotlib.figure import Figure

import ppl_mixtures as ppm


@pytest.fixture
def ax():
    return Figure(layout="constrained").subplots()


@pytest.fixture(scope="module")
def table(amounts):
    return amounts.rename(columns={"a": "$a^$"})


@pytest.fixture(scope="module")
def model(covariates, table):
    tree = {"L": ["$a^$", "b"], "R": ["c", "d", "e"]}
    return ppm.NestedDirichletRegression("dose + site", tree=tree, random_state=0).fit(covariates, table)


def test_the_forest_has_the_credible_effects(model, ax):
    ppm.plots.plot_effects(model, ax=ax).figure.draw_without_rendering()
    credible = model.effects().query("credible")
    assert r"dose: \$a^\$" in [label.get_text() for label in ax.get_yticklabels()]
    np.testing.assert_allclose(
        np.sort(np.log(ax.collections[1].get_offsets()[:, 0])), np.sort(credible.estimate)
    )


def test_a_forest_of_nothing_says_so(covariates, amounts, ax):
    model = ppm.InvertedBetaLiouvilleRegression("I(core % 2)").fit(covariates, amounts)
    ppm.plots.plot_effects(model, fdr=1e-6, ax=ax).figure.draw_without_rendering()
    assert ax.get_title().endswith("none")


def test_each_branch_of_the_tree_has_its_own_effect(model, ax):
    ppm.plots.plot_effect_tree(model, "site[T.west]", ax=ax).figure.draw_without_rendering()
    names = [label.get_text().strip("├└│ ").split()[0].replace("\\", "") for label in ax.get_yticklabels()]
    expected = model.effects().set_index(["term", "branch"]).estimate["site[T.west]"][names]
    assert names == ["L", "$a^$", "b", "R", "c", "d", "e"]
    np.testing.assert_allclose(np.log(ax.collections[1].get_offsets()[:, 0]), expected)
    with pytest.raises(ValueError, match="which term"):
        ppm.plots.plot_effect_tree(model, ax=ax)


def test_shares_follow_the_predictions_inside_their_bands(model, covariates, table, ax):
    draws = model.to_arviz(covariates, table, 200, log_likelihood=False, predictive_draws=0)
    ppm.plots.plot_shares(model, covariates, table, "dose", parts=["b"], draws=draws, ax=ax)
    (_, observed), (dose, share) = (line.get_data() for line in ax.lines)
    np.testing.assert_allclose(observed, table.b / table.sum(axis=1))
    np.testing.assert_allclose(share, model.predict({"dose": dose, "site": covariates.site.mode()[0]}).b)
    assert ax.collections[0].get_paths()[0].contains_points(np.c_[dose, share][1:-1]).all()

    ax.clear()
    ppm.plots.plot_shares(
        model, covariates, table, "site", draws=draws, ax=ax
    ).figure.draw_without_rendering()
    assert [label.get_text() for label in ax.get_xticklabels()] == ["east", "north", "west"]


def test_a_term_in_small_units_is_shown_for_a_rise_that_can_be_seen(covariates, amounts, ax):
    rare = np.arange(len(covariates)) < 4
    model = ppm.NestedDirichletRegression("dose + rare").fit(
        covariates.assign(dose=100 * covariates.dose / covariates.dose.std(), rare=rare), amounts
    )
    estimates = model.effects().groupby("term", sort=False).estimate
    for (term, expected), step, label in zip(estimates, (100, 1), ("dose +100:", "rare:"), strict=True):
        ax.clear()
        ppm.plots.plot_effect_tree(model, term, ax=ax)
        assert ax.get_title().startswith(label)
        np.testing.assert_allclose(np.log(ax.collections[1].get_offsets()[:, 0]), step * expected)


def test_a_mixtures_plot_names_those_of_a_regression(model, table):
    with pytest.raises(ValueError, match="A regression has plot_effects"):
        ppm.plots.plot_heatmap(model, table)
