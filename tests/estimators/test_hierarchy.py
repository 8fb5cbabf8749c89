import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats
from scipy.cluster.hierarchy import cut_tree, is_valid_linkage
from sklearn.exceptions import NotFittedError
from sklearn.metrics import adjusted_rand_score

import ppl_mixtures as ppm
from tests.simulation import Truth, draw_tree

TREE = ppm.Tree.from_newick("((x1,x2)L,(x3,x4)M,(x5,x6)R);")
# Two pairs: L and R tell the pairs apart, and one inner node tells apart the components of each.
TRUTH = Truth(
    TREE,
    np.array([0.4, 0.3, 0.2, 0.1]),
    np.array(
        [
            [30, 10, 20, 20, 20, 20, 90, 30, 15],
            [30, 10, 20, 20, 20, 20, 15, 30, 90],
            [10, 30, 20, 20, 20, 20, 90, 30, 15],
            [30, 10, 20, 20, 8, 32, 15, 30, 90.0],
        ]
    ),
)
X, LABELS = TRUTH.draw(1000, np.random.default_rng(0))


@pytest.fixture(scope="module")
def fit():
    return ppm.NestedDirichletMixture(4, tree=TREE, random_state=0).fit(X)


@pytest.fixture(scope="module")
def draws(fit):
    return fit.to_arviz(X, log_likelihood=False, predictive_draws=0)


def test_distances_match_quadrature():
    random = np.random.default_rng(0)
    x = np.vstack([random.dirichlet(a, 200) for a in ([20, 5], [6, 14])])
    fit = ppm.NestedDirichletMixture(2, random_state=0).fit(x)
    p, q = (stats.beta(*a) for a in fit.concentration_.to_numpy())
    overlap = integrate.quad(lambda t: np.sqrt(p.pdf(t) * q.pdf(t)), 0, 1)[0]
    both_ways = integrate.quad(lambda t: (p.pdf(t) - q.pdf(t)) * (p.logpdf(t) - q.logpdf(t)), 0, 1)[0]
    expected = {
        "bhattacharyya": -np.log(overlap),
        "hellinger": np.sqrt(1 - overlap),
        "symmetric_kl": both_ways,
    }
    for metric, distance in expected.items():
        np.testing.assert_allclose(fit.hierarchy(metric), [[0, 1, distance, 2]], rtol=1e-7)


@pytest.mark.parametrize("method", ["average", "complete", "single", "weighted"])
def test_cuts_are_scipys(fit, method):
    merges = fit.hierarchy(method=method)
    assert is_valid_linkage(merges)
    for n_clusters, height in zip((3, 2, 1), merges[:, 2], strict=True):
        ours = fit.component_clusters(n_clusters, method=method)
        assert adjusted_rand_score(ours, cut_tree(merges, n_clusters).ravel()) == 1
        np.testing.assert_array_equal(fit.component_clusters(height=height, method=method), ours)


def test_a_cut_finds_the_pairs_and_keeps_empty_rows_in_place(fit):
    labels = fit.cut(np.insert(X, 3, np.nan, 0), 2)
    assert labels[3] == -1
    np.testing.assert_array_equal(np.delete(labels, 3), LABELS % 2)
    np.testing.assert_array_equal(fit.cut(X), fit.predict(X))


def test_contrasts_name_the_branches_that_differ(fit, draws):
    table = fit.contrasts(draws, 2, level=0.99)
    assert set(table.groupby("cluster").head(2)["branch"]) == {"L", "R"}
    line = table.set_index(["cluster", "branch"])
    for branch, truth in {"L": 75 / 135, "x3": 0, "x1": (0.4 * 0.75 + 0.2 * 0.25) / 0.6 - 0.75}.items():
        assert line.loc[(0, branch), "difference_low"] < truth < line.loc[(0, branch), "difference_high"]


def test_contrasts_agree_with_simulated_rows_and_the_standard_error(fit, draws):
    line = fit.contrasts(draws).set_index(["cluster", "branch"]).loc[(2, "x1")]
    random, a = np.random.default_rng(1), fit.concentration_.to_numpy()
    rows = [draw_tree(TREE, a[k], int(2e5 * weight), random) for k, weight in enumerate(fit.weights_)]
    own, rest = (x[:, 0] / x[:, :2].sum(1) for x in (rows.pop(2), np.vstack(rows)))
    gap = own.mean() - rest.mean()
    expected = [own.mean(), rest.mean(), gap, gap / np.sqrt((own.var() + rest.var()) / 2)]
    np.testing.assert_allclose(line[["share", "others", "difference", "separation"]].tolist(), expected, 0.01)
    width = 2 * stats.norm.ppf(0.95) * own.std() / np.sqrt(200)
    assert line["share_high"] - line["share_low"] == pytest.approx(width, rel=0.15)


def test_one_component_has_no_merges_and_no_others():
    fit = ppm.NestedDirichletMixture(1, tree=TREE).fit(X)
    assert fit.hierarchy().shape == (0, 4)
    assert not fit.cut(X, 1).any()
    table = fit.contrasts(X, random_state=0)
    assert table["difference"].isna().all()
    assert (table["share_low"] < table["share"]).all()


@pytest.mark.parametrize("kind", ["counts", "amounts"])
def test_the_other_families_find_the_pairs(kind):
    random = np.random.default_rng(0)
    if kind == "counts":
        x, mixture = random.multinomial(400, X), ppm.DirichletTreeMultinomialMixture(4, tree=TREE)
    else:
        x, mixture = X * random.gamma(9, size=(len(X), 1)), ppm.InvertedBetaLiouvilleMixture(4, tree=TREE)
        mixture.set_params(units=None)
    fit = mixture.set_params(random_state=0).fit(pd.DataFrame(x, columns=TREE.leaves))
    assert adjusted_rand_score(fit.cut(x, 2, metric="symmetric_kl"), LABELS % 2) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n_clusters": 5}, "more than the fit's 4 components"),
        ({"n_clusters": 0}, "n_clusters=0"),
        ({"n_clusters": 2, "height": 1}, "give one"),
        ({"height": np.nan}, "height=nan"),
        ({"metric": "euclidean"}, "metric='euclidean'"),
        ({"method": "ward"}, "method='ward'"),
        ({"level": 90}, "level=90"),
    ],
)
def test_bad_arguments_are_named(fit, arguments, message):
    with pytest.raises(ValueError, match=message):
        fit.contrasts(X, **arguments)


def test_unfitted_mixtures_and_foreign_draws_are_refused(fit, draws):
    with pytest.raises(NotFittedError):
        ppm.NestedDirichletMixture().hierarchy()
    with pytest.raises(ValueError, match="another fit"):
        ppm.NestedDirichletMixture(fit.n_components_, tree=TREE).fit(X[::2]).contrasts(draws)
