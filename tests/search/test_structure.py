import numpy as np
import pytest
from sklearn.datasets import load_iris, load_wine
from sklearn.metrics import adjusted_rand_score

import ppl_mixtures as ppm
from tests.simulation import Truth, clades, clear_nesting


@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize(("seed", "size"), [(0, 1), (1, 2), (2, 3)])
def test_an_eight_leaf_tree_is_recovered_from_2000_rows(seed, size, flat):
    random = np.random.default_rng(seed)
    truth = clear_nesting(8, size, random, flat)
    fit = ppm.NestedDirichletMixture(random_state=0).fit(truth.draw(2000, random)[0])
    assert (clades(fit.tree_), fit.n_components_) == (clades(truth.tree), size)


def test_many_leaves_are_nested_several_at_a_time():
    random = np.random.default_rng(0)
    truth = clear_nesting(70, 1, random)
    fit = ppm.NestedDirichletMixture(1).fit(truth.draw(2000, random)[0])
    assert clades(fit.tree_) == clades(truth.tree)


def test_true_units_are_recovered_and_their_jacobian_is_scored():
    units = np.array([1e-3, 1, 20, 50])
    a = np.array([[2, 3, 9, 5], [8, 2, 3, 6.0]])
    truth = Truth(ppm.Tree.flat(4), [0.5, 0.5], a, [[9, 12, 1], [20, 9, 3]])
    x, _ = truth.draw(4000, np.random.default_rng(0))
    fit = ppm.InvertedBetaLiouvilleMixture(2, random_state=0).fit(x * units * 7)
    np.testing.assert_allclose(fit.units_, units, rtol=0.1)
    assert 0 < fit.score(x * units * 7) + 4 * np.log(7) - truth.score(x) < 0.005


@pytest.mark.parametrize("size", [3, "auto"])
@pytest.mark.parametrize("load", [load_wine, load_iris])
def test_neither_a_columns_unit_nor_the_columns_order_changes_the_clusters(load, size):
    x = load().data
    random = np.random.default_rng(0)
    factors, order = 10 ** random.uniform(-4, 4, x.shape[1]), random.permutation(x.shape[1])
    changed = (x * factors)[:, order]
    first, second = (
        ppm.InvertedBetaLiouvilleMixture(size, random_state=0).fit(table) for table in (x, changed)
    )
    np.testing.assert_array_equal(first.predict(x), second.predict(changed))
    assert second.score(changed) + np.log(factors).sum() == pytest.approx(first.score(x), abs=1e-3)


def test_learned_units_rescue_the_wines():
    x, labels = load_wine(return_X_y=True)
    published = ppm.InvertedBetaLiouvilleMixture(3, tree="flat", units=None, random_state=0)
    assert adjusted_rand_score(labels, published.fit_predict(x)) < 0.5
    assert adjusted_rand_score(labels, ppm.InvertedBetaLiouvilleMixture(random_state=0).fit_predict(x)) > 0.8


def test_too_many_columns_to_learn_a_tree_are_refused():
    with pytest.raises(ValueError, match=r"up to 2,000 columns.*tree='flat'"):
        ppm.NestedDirichletMixture().fit(np.random.default_rng(0).random((5, 2001)))


@pytest.mark.parametrize("size", ["auto", "density"])
@pytest.mark.parametrize("seed", [0, 7, 10])
def test_components_do_not_stand_in_for_a_nest_in_every_cluster(seed, size):
    random = np.random.default_rng(seed)
    a = np.array([[20, 6, 6, 3, 3, 8], [5, 18, 4, 8, 3, 3], [4, 4, 15, 3, 9, 9]])
    x = random.gamma(a[random.integers(3, size=1000)])
    x[:, 3:5] *= random.gamma(4, size=(1000, 1)) / 4
    fit = ppm.NestedDirichletMixture(size, random_state=seed).fit(x)
    assert fit.n_components_ == 3
    assert fit.tree_.to_newick() == "((x1,x2,x3,x6)node1,(x4,x5)node2);"
