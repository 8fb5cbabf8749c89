import copy
import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

import ppl_mixtures as ppm
from ppl_mixtures import plots
from ppl_mixtures.plots.ternary import CORNERS
from tests.simulation import Truth, draw_tree

NAMES = ["a", r"$\bad{$", "c", "d", "e", "f"]
TREE = ppm.Tree.from_nested({"L": NAMES[:2], "M": NAMES[2:4], "R": NAMES[4:]})
A = [
    [30, 10, 20, 20, 20, 20, 90, 30, 15],
    [30, 10, 20, 20, 20, 20, 15, 30, 90],
    [4, 36, 20, 20, 20, 20, 90, 30, 15],
]
X = pd.DataFrame(
    Truth(TREE, [0.5, 0.3, 0.2], np.array(A)).draw(600, np.random.default_rng(0))[0], columns=NAMES
)


@pytest.fixture(scope="module")
def fit():
    return ppm.NestedDirichletMixture(tree=TREE, random_state=0).fit(X)


@pytest.fixture
def ax():
    """Axes that must render afterwards, which they cannot if a name is read as mathematics."""
    figure = Figure()
    yield figure.subplots()
    figure.savefig(io.BytesIO(), dpi=20)


def line(ax, label):
    return next(line for line in ax.lines if line.get_label().startswith(label))


def names(ax):
    return [label.get_text().replace(r"\$", "$").rstrip() for label in ax.get_yticklabels()]


def test_the_tree_shows_each_share_with_its_posterior_interval(fit, ax):
    draws = fit.to_arviz(X, log_likelihood=False, predictive_draws=0)
    assert plots.plot_tree(fit, draws, level=0.8, ax=ax) is ax
    assert names(ax)[:4] == ["├ L [2]", "│ ├ a", f"│ └ {NAMES[1]}", "├ M [2]"]
    a = draws["posterior"]["concentration"].sel(component=2)
    share = a.sel(branch="a") / a.sel(branch=NAMES[:2]).sum("branch")
    assert line(ax, "2 (20%)").get_xdata()[1] == pytest.approx(0.1, abs=0.01)
    np.testing.assert_allclose(ax.collections[2].get_segments()[1][:, 0], np.quantile(share, [0.1, 0.9]))


def test_a_shortened_tree_keeps_the_branches_that_differ(fit, ax):
    plots.plot_tree(fit, max_branches=3, ax=ax)
    assert names(ax) == ["├ L [2]", "│ └ a", "└ R [2]"]
    assert ax.get_title().startswith("3 of 9 branches")


def test_profiles_are_the_components_means(fit, ax):
    plots.plot_profiles(fit, ax=ax)
    rows = draw_tree(TREE, fit.concentration_.loc[1], 100_000, np.random.default_rng(0))
    np.testing.assert_allclose(
        line(ax, "1 (").get_xdata(), pd.DataFrame(rows, columns=NAMES).mean()[names(ax)], 0.01
    )


def test_profiles_of_amounts_are_in_the_tables_units(ax):
    amounts = pd.DataFrame(
        np.random.default_rng(0).gamma(30, size=(600, 6)) * 10.0 ** np.arange(6), columns=NAMES
    )
    plots.plot_profiles(ppm.InvertedBetaLiouvilleMixture(1, tree="flat").fit(amounts), ax=ax)
    assert names(ax) == NAMES[::-1]
    np.testing.assert_allclose(line(ax, "0 (").get_xdata(), amounts.mean()[::-1], rtol=0.02)


def test_the_dendrogram_has_the_merges_and_the_cut_between_them(fit, ax):
    plots.plot_dendrogram(fit, 2, ax=ax)
    low, high = fit.hierarchy()[:, 2]
    assert {low, high, (low + high) / 2} <= {max(line.get_xdata()) for line in ax.lines}
    assert sorted(names(ax)) == ["0 (50%), cluster 0", "1 (30%), cluster 1", "2 (20%), cluster 0"]


def test_ternary_regions_hold_their_share_of_the_rows(ax):
    rows = stats.dirichlet([1, 1, 0.8, 0.8, 0.6, 0.6]).rvs(3000, random_state=0)
    fit = ppm.NestedDirichletMixture(1, tree=TREE).fit(rows)
    plots.plot_ternary(fit, {NAMES[1]: "l", "middle": ["c", "D"], "right": "R"}, rows, ax=ax)
    points = line(ax, "component 0").get_xydata()
    np.testing.assert_allclose(points, rows.reshape(-1, 3, 2).sum(2) @ CORNERS, atol=1e-9)
    [shading] = ax.collections
    within = [
        sum(path.contains_points(points) for path in outlines(band)) % 2 for band in shading.get_paths()
    ]
    np.testing.assert_allclose(np.mean(within, 1), [0.15, 0.3, 0.5], atol=0.03)


def outlines(band):
    return [type(band)(polygon) for polygon in band.to_polygons()]


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ("LMR", "not three groups"),
        (["L", "M", "g"], "Group 2 names 'g'"),
        (["L", "a", "R"], "'a' are in more"),
    ],
)
def test_bad_groups_are_named(fit, groups, message):
    with pytest.raises(ValueError, match=message):
        plots.plot_ternary(fit, groups)


def test_the_selection_curve_is_lowest_at_the_fit(fit, ax):
    plots.plot_selection(fit, ax=ax)
    sizes, lengths = line(ax, "best").get_xydata().T
    assert sizes[lengths.argmin()] == 3
    assert lengths[0] == pytest.approx(fit.selection_[1] - fit.selection_[3])
    assert line(ax, "split kept").get_xdata().tolist() == [2, 3]


def test_a_fit_without_a_search_has_no_curve(fit):
    with pytest.raises(ValueError, match="made no search"):
        plots.plot_selection(copy.deepcopy(fit).set_params(warm_start=True).fit(X))


def test_the_cross_check_shows_every_quantity(fit, ax):
    report = fit.cross_check(X)
    plots.plot_cross_check(report, ax=ax)
    np.testing.assert_array_equal(line(ax, "SVI").get_xydata(), report.table[["SVI distance", "SVI width"]])
    assert ax.get_title().startswith("The cross-check agrees.")


@pytest.mark.parametrize("plot", [plots.plot_tree, plots.plot_profiles, plots.plot_dendrogram])
def test_one_component_of_counts(plot, ax):
    counts = pd.DataFrame(np.random.default_rng(0).multinomial(50, X), columns=NAMES)
    plot(ppm.DirichletTreeMultinomialMixture(1, tree=TREE).fit(counts), ax=ax)
    assert "0 (100%)" in names(ax) + ax.get_legend_handles_labels()[1]
