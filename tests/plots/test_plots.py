import copy
import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import sparse, special, stats
from scipy.spatial.distance import pdist

import ppl_mixtures as ppm
from ppl_mixtures import plots
from ppl_mixtures.plots.heatmap import GROUP_COLORS
from ppl_mixtures.plots.names import BranchNames
from ppl_mixtures.plots.style import RoundTicks, percent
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
    assert ax.get_title().startswith("The 3 of 9 branches")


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
    fit = ppm.InvertedBetaLiouvilleMixture(1, tree="flat").fit(amounts)
    plots.plot_profiles(fit, amounts, level=None, ax=ax)
    np.testing.assert_allclose(line(ax, "_observed 0").get_xdata(), amounts.mean()[::-1], rtol=0.02)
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


def test_observed_means_stand_beside_the_fitted_ones(fit, ax):
    """The rows are changed after the fit, so the two must differ."""
    rows = X * [1, 1, 1.3, 1, 1, 1]
    plots.plot_profiles(fit, rows, level=None, ax=ax)
    shares, weights = rows.div(rows.sum(axis=1), axis=0)[names(ax)], fit.predict_proba(rows)[:, 1]
    np.testing.assert_allclose(line(ax, "_observed 1").get_xdata(), np.average(shares, 0, weights))
    assert line(ax, "_observed 1").get_xdata()[2] != pytest.approx(line(ax, "1 (").get_xdata()[2], rel=0.02)


def test_draws_bring_their_rows_weights_and_detection_limits_with_them(ax):
    rows = (100 * X[:150]).mask(lambda percent: percent < 1.5, 0)
    weights = 1 + np.arange(150) % 2
    fit = ppm.NestedDirichletMixture(2, tree=TREE, detection_limit=1.5, random_state=0)
    fit.fit(rows, sample_weight=weights)
    draws = fit.to_arviz(
        rows, 100, "mean_field", sample_weight=weights, log_likelihood=False, predictive_draws=0
    )
    plots.plot_profiles(fit, draws, ax=ax)
    shares = rows.div(rows.sum(axis=1), axis=0)[names(ax)]
    expected = np.average(shares, 0, weights * fit.predict_proba(rows)[:, 1])
    np.testing.assert_allclose(line(ax, "_observed 1").get_xdata(), expected, rtol=1e-3)
    assert "of 12 observed means" in ax.get_xlabel()


def test_a_branch_under_a_hidden_parent_is_a_share_of_the_nest_that_is_shown(ax):
    tree = ppm.Tree.from_nested([[[NAMES[:2], "c"], "d"], "e", "f"])
    fit = ppm.NestedDirichletMixture(3, tree=tree, random_state=0).fit(X)
    plots.plot_tree(fit, X, level=None, max_branches=1, ax=ax)
    [name] = names(ax)
    assert "node" not in name
    np.testing.assert_allclose(line(ax, "0 (").get_xdata(), line(ax, "_observed 0").get_xdata(), rtol=0.03)


def test_numbered_nests_are_named_by_their_taxon_or_their_main_parts():
    tree = ppm.Tree.from_newick("(((o1,o2,o3),o4),((o5,o6),(o7,o8)kept));")
    mean = np.array([10, 30, 20, 1, 10, 10, 10, 10]) / 101
    taxonomy = pd.DataFrame(
        {"phylum": [*"FFFBBBB"], "genus": ["Lacto", "Lacto", "Strep", "Prev", "Prev", "Bact", "Bact"]},
        tree.leaves[:7],
    )
    above = [len(tree.leaves) + parent for parent in tree.parents]

    def nests(taxonomy):
        names = BranchNames(tree, mean, taxonomy)
        return [names.branch(nest, above[nest]) for nest in range(8, len(above))]

    assert nests(None) == ["o2 + o3 + 1 more", "o2 + o3 + 2 more", "o5 + o6", "kept [2]", "o5 + o6 + 2 more"]
    assert nests(taxonomy)[:3] == ["Lacto o2 + Strep o3 + 1 more", "mostly F [4]", "B [2]"]
    with pytest.raises(ValueError, match="give it a row for each part"):
        nests(taxonomy.set_axis([*"stuvwxy"]))


@pytest.mark.parametrize(("scale", "inverse"), [("log", np.exp), ("logit", special.expit)])
def test_every_range_gets_several_distinct_ticks(scale, inverse, ax):
    ax.set_xscale(scale)
    ax.xaxis.set_major_locator(RoundTicks())
    for middle, reach in np.random.default_rng(0).uniform([-7, -3], [7, 2], (60, 2)):
        ax.set_xlim(inverse([middle - np.exp(reach), middle + np.exp(reach)]))
        assert 3 <= len(set(map(percent, ax.get_xticks()))) == len(ax.get_xticks()) <= 10


def test_the_heat_map_holds_the_rows_in_the_order_of_their_components(fit, ax):
    groups = pd.Series(np.where(X["a"] > 0.2, "rich", NAMES[1]))
    plots.plot_heatmap(fit, X, groups=groups, standardize=False, ax=ax)
    cells = pd.DataFrame(ax.images[0].get_array().T, columns=names(ax)[2:])[NAMES]
    np.testing.assert_allclose(cells.sort_values("a"), X.sort_values("a"))
    assert (np.diff(fit.predict(cells)) >= 0).all()
    strip = ax.images[1].get_array()[1]
    np.testing.assert_array_equal((strip == GROUP_COLORS[1]).all(1), cells["a"] > 0.2)
    with pytest.raises(ValueError, match="600 different labels"):
        plots.plot_heatmap(fit, X, groups=range(600))


def test_the_ordination_keeps_aitchison_distances_and_outlines_each_cluster(ax):
    rows = X[NAMES[:3]]
    fit = ppm.NestedDirichletMixture(2, tree="flat", random_state=0).fit(rows)
    plots.plot_ordination(fit, rows, ax=ax)
    points, logs = line(ax, "1 (").get_xydata(), np.log(rows[fit.predict(rows) == 1].to_numpy())
    np.testing.assert_allclose(pdist(points), pdist(logs - logs.mean(1, keepdims=True)))
    assert line(ax, "_ellipse 1").get_path().contains_points(points).mean() == pytest.approx(0.8, abs=0.02)


@pytest.mark.parametrize("plot", [plots.plot_heatmap, plots.plot_ordination])
def test_rows_of_sparse_counts_with_an_empty_one(plot, ax):
    counts = np.random.default_rng(0).multinomial(8, X) * (np.arange(600) > 0)[:, None]
    fit = ppm.DirichletTreeMultinomialMixture(1, tree="flat").fit(counts[1:])
    plot(fit, sparse.csr_array(counts), ax=ax)
    assert 599 in [len(line.get_xdata()) for line in ax.lines] + [
        image.get_array().shape[1] for image in ax.images
    ]


def test_a_missing_cell_neither_hides_its_row_nor_swells_the_other_shares(fit, ax):
    """The part "c" is a tenth of every component, and the rows are in units of their own."""
    rows = X.assign(c=np.nan).mul(np.arange(1, 601), axis=0)
    plots.plot_profiles(fit, rows, level=None, ax=ax)
    expected = pd.Series(np.average(X, 0, fit.predict_proba(X)[:, 0]), NAMES).mask(rows.isna().all())
    np.testing.assert_allclose(line(ax, "_observed 0").get_xdata(), expected[names(ax)], rtol=0.02)

    ax.clear()
    plots.plot_heatmap(fit, rows, standardize=False, ax=ax)
    assert ax.images[0].get_array().sum(0).mean() == pytest.approx(1 - X["c"].mean(), abs=0.005)
    assert "grey cells are missing" in ax.get_xlabel()


def test_the_heat_maps_numbers_do_not_run_together(fit, ax):
    labels = fit.predict(X)
    plots.plot_heatmap(fit, pd.concat([X[labels == 0], X[labels == 1][:2], X[labels == 2][:2]]), ax=ax)
    assert [label.get_text() for label in ax.get_xticklabels()] == ["0", "1"]
