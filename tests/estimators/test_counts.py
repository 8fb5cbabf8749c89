import numpy as np
import pandas as pd
import pytest
from scipy import optimize, sparse, special, stats
from sklearn.metrics import adjusted_rand_score

import ppl_mixtures as ppm
from ppl_mixtures.fitting.e_step import e_step
from ppl_mixtures.fitting.rows import Rows
from tests.simulation import Truth, clades, clear_nesting

DTM = ppm.DirichletTreeMultinomialMixture
TREE = ppm.Tree.from_newick("((x1,x2,x3)L,(x4,x5)R,x6);")
A = np.array([[9, 1, 0.2, 5, 1, 2, 12, 3], [1, 6, 4, 1, 8, 0.3, 4, 9], [3, 3, 9, 4, 4, 14, 3, 3]])


def counts_of(truth, n_rows, totals, seed=0):
    random = np.random.default_rng(seed)
    shares, labels = truth.draw(n_rows, random)
    return random.multinomial(random.integers(*totals, len(shares)), shares), labels


@pytest.fixture(scope="module")
def data():
    return counts_of(Truth(TREE, [0.5, 0.3, 0.2], A), 600, (30, 300))


@pytest.fixture(scope="module")
def fit(data):
    return DTM(tree=TREE, random_state=0).fit(data[0])


def test_the_size_the_clusters_and_the_parameters_are_recovered(fit, data):
    assert (fit.n_components_, fit.converged_) == (3, True)
    assert adjusted_rand_score(data[1], fit.predict(data[0])) > 0.95
    np.testing.assert_allclose(fit.components_.concentration, A, rtol=0.35)


def test_scores_are_products_of_scipys_dirichlet_multinomials(fit, data):
    y = data[0]
    pmf, root = (
        stats.dirichlet_multinomial.logpmf,
        np.column_stack([y[:, 5], y[:, :3].sum(1), y[:, 3:5].sum(1)]),
    )

    def block(counts, a):
        return [pmf(row, a, row.sum()) if row.any() else 0 for row in counts]

    joint = [
        np.sum([block(y[:50, :3], a[:3]), block(y[:50, 3:5], a[3:5]), block(root[:50], a[5:])], 0)
        for a in fit.components_.concentration
    ]
    expected = special.logsumexp(joint, 0, fit.weights_[:, None])
    np.testing.assert_allclose(fit.score_samples(y[:50]), expected)
    np.testing.assert_allclose(fit.distribution_given(y[:50].sum(1)).log_prob(y[:50]), expected, atol=1e-3)


@pytest.mark.parametrize("scale", [1, 1e7])
def test_the_gradient_is_that_of_the_objective(fit, data, scale):
    family, like = fit.result_.family, fit.result_.parameters | {"concentration": scale * A}
    rows = Rows(family, fit.read_table(data[0]).values)
    slope, centre = family.gradient(like, e_step(rows, like).sums), family.to_vector(like)
    step = 1e-5 * np.random.default_rng(0).normal(size=len(centre))
    ahead, behind = (e_step(rows, family.from_vector(centre + s, like)).objective for s in (step, -step))
    assert (ahead - behind) / 2 == pytest.approx(slope @ step, rel=1e-3)


def test_one_component_without_a_prior_is_scipys_maximum(data):
    y = data[0][:100, :3] + [1, 0, 0]
    best = optimize.minimize(
        lambda logs: -stats.dirichlet_multinomial.logpmf(y, np.exp(logs), y.sum(1)).sum(), [0, 0, 0]
    )
    np.testing.assert_allclose(
        DTM(1, tree="flat", prior=None).fit(y).concentration_.loc[0], np.exp(best.x), rtol=1e-4
    )


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.coo_array, sparse.csc_array, pd.DataFrame])
def test_sparse_and_dense_give_one_fit(fit, data, form):
    x = form(data[0])
    if form is pd.DataFrame:
        x = x.set_axis(TREE.leaves, axis=1).astype(pd.SparseDtype(int, 0))
    np.testing.assert_array_equal(
        DTM(tree=TREE, random_state=0).fit(x).predict_proba(x), fit.predict_proba(data[0])
    )


@pytest.mark.parametrize("prior", ["weak", None])
def test_precisions_that_run_away_stay_finite(prior):
    random = np.random.default_rng(0)
    multinomial = random.multinomial(50, [0.2, 0.8], 200)
    all_or_none = 20 * np.eye(2)[random.integers(0, 2, 200)]
    y = np.vstack([np.hstack([multinomial, all_or_none, np.zeros((200, 1))]), np.zeros(5)])
    fit = DTM(1, tree="((a,b)tight,(c,d)loose,never);", prior=prior).fit(y)
    a = fit.concentration_.loc[0]
    assert fit.converged_
    assert a["a"] + a["b"] > 100
    assert max(a["c"], a["d"]) < 0.02
    assert np.isfinite(a).all()
    assert fit.score_samples(y)[-1] == pytest.approx(0)


@pytest.mark.parametrize("seed", range(3))
def test_one_cluster_is_not_split(seed):
    a = np.exp(np.random.default_rng(seed).normal(-1, 1.5, (1, 40)))
    fit = DTM(random_state=0).fit(counts_of(Truth(ppm.Tree.flat(40), [1.0], a), 300, (50, 500), seed)[0])
    assert (fit.n_components_, fit.tree_.nests) == (1, ())


def test_a_tree_is_learned_from_counts():
    truth = clear_nesting(8, 2, np.random.default_rng(0))
    fit = DTM(random_state=0).fit(counts_of(truth, 2000, (1000, 5000))[0])
    assert (clades(fit.tree_), fit.n_components_) == (clades(truth.tree), 2)


def test_a_saved_fit_predicts_and_draws_alike(fit, data, tmp_path):
    fit.save(tmp_path / "fit.json")
    loaded = ppm.load(tmp_path / "fit.json")
    np.testing.assert_array_equal(loaded.score_samples(data[0]), fit.score_samples(data[0]))
    assert (loaded.sample(5)[0].sum(1) == int(np.median(data[0].sum(1)))).all()


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("value", "message"),
    [
        (2.5, "2.5 at row 3, column 1.*NestedDirichletMixture"),
        (-1, "-1 at row 3, column 1"),
        (np.nan, "row 3, column 1"),
    ],
)
def test_bad_counts_are_named(data, form, value, message):
    y = data[0].astype(float)
    y[3, 1] = value
    with pytest.raises(ValueError, match=message):
        DTM().fit(form(y))


def test_a_column_of_totals_is_named(data):
    with pytest.raises(ValueError, match="column 6 is the total"):
        DTM().fit(np.column_stack([data[0], data[0].sum(1)]))


def test_the_twins_reference_values(real_table):
    twins = real_table("twins")
    assert DTM(1, tree="flat", prior=None).fit(twins).log_likelihood_ == pytest.approx(-38783.505, abs=1e-3)
    for seed in range(3):
        assert DTM(4, tree="flat", prior=None, random_state=seed).fit(twins).log_likelihood_ >= -37424.843


def test_the_combo_reference_values(real_table, data_folder):
    flat, nested = (
        DTM(1, tree=t, prior=None).fit(real_table("combo")) for t in ("flat", data_folder / "combo/tree.nwk")
    )
    assert flat.log_likelihood_ == pytest.approx(-13845.530, abs=1e-3)
    assert nested.log_likelihood_ == pytest.approx(-13153.797, abs=0.5)
