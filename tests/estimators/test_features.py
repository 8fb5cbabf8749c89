import numpy as np
import pandas as pd
import pytest
from scipy import integrate, sparse, stats
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

import ppl_mixtures as ppm
from tests.simulation import Truth, clades, clear_nesting, separated

NEWICK = "(((a,b)S,c)L,(d,e)R,f);"
FRAME = pd.DataFrame(np.random.default_rng(0).gamma(5, size=(40, 6)), columns=list("abcdef"))


@pytest.mark.filterwarnings("ignore::ppl_mixtures.TableWarning")
@parametrize_with_checks([ppm.TreeFeatures()])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(("max_depth", "count"), [(1, 3), (2, 7), (3, 9), (None, 9)])
def test_features_are_what_their_names_say(max_depth, count):
    features = ppm.TreeFeatures(NEWICK, max_depth=max_depth).set_output(transform="pandas").fit(FRAME)
    table = features.transform(FRAME.iloc[:, ::-1].rename(columns=str.upper))
    masses = FRAME.eval("S = a + b\nL = S + c\nR = d + e\ntotal = L + R + f")
    assert table.shape[1] == count
    assert features.depths_.tolist() == [1, 1, 1, 2, 2, 2, 2, 3, 3][:count]
    for name in table:
        np.testing.assert_allclose(table[name], masses.eval(name))


def test_zeros_stand_below_the_limit_and_empty_rows_keep_their_place():
    features = ppm.TreeFeatures("flat", log=False, detection_limit=2).fit([[50, 50, 0], [400, 600, 0]])
    expected = [[np.nan] * 3, np.array([30, 70, 1.3]) / 101.3]
    np.testing.assert_allclose(features.transform([[None] * 3, [30, 70, 0]]), expected)


def test_features_of_sparse_counts_are_finite():
    counts = np.random.default_rng(0).poisson([9, 1, 0.5, 0.1, 0.1, 0], (60, 6))
    counts[0] = 0
    features = ppm.TreeFeatures().fit(sparse.csr_array(counts), np.arange(60) % 2)
    assert np.isfinite(features.transform(np.vstack([counts, np.eye(6)]))).all()


def test_a_tree_is_learned_without_labels():
    truth = clear_nesting(6, 1, np.random.default_rng(0))
    x, _ = truth.draw(1000, np.random.default_rng(1))
    assert clades(ppm.TreeFeatures().fit(x).tree_) == clades(truth.tree) != set()
    assert clades(ppm.TreeFeatures().fit(x, x[:, 0]).tree_) == clades(truth.tree)


def test_labels_keep_the_classes_from_passing_for_a_nest():
    truth = Truth(ppm.Tree.flat(6), [0.5, 0.5], np.array([[40, 40, 40, 9, 9, 9], [9, 9, 9, 40, 40, 40]]))
    x, y = truth.draw(600, np.random.default_rng(0))
    assert ppm.TreeFeatures().fit(x).tree_.nests
    assert not ppm.TreeFeatures().fit(x, y).tree_.nests


def test_the_kernel_is_the_overlap_of_two_beta_laws():
    p = np.random.default_rng(0).beta(6, 9, 300)
    x, precision = np.column_stack([p, 1 - p]), sum(stats.beta.fit(p, floc=0, fscale=1)[:2])
    kernel = ppm.TreeFeatures().fit(x).kernel(x, x[:140], gamma=1)
    for i, j in [(0, 1), (299, 139), (130, 5)]:
        first, second = stats.beta(*precision * x[i]), stats.beta(*precision * x[j])
        overlap = integrate.quad(lambda t, f=first, s=second: np.sqrt(f.pdf(t) * s.pdf(t)), 0, 1)[0]
        assert kernel[i, j] == pytest.approx(overlap, rel=0.01)


def test_the_kernel_is_positive_definite_and_serves_an_svm():
    truth, x, y = separated(0, 3, 6)
    features = ppm.TreeFeatures(truth.tree).fit(x[:200], y[:200])
    kernel = features.kernel(x[:200])
    assert np.linalg.eigvalsh(kernel).min() > -1e-9
    assert (
        SVC(kernel="precomputed").fit(kernel, y[:200]).score(features.kernel(x[200:], x[:200]), y[200:])
        > 0.95
    )


def test_the_kernel_is_blind_below_max_depth():
    swapped = FRAME.rename(columns={"a": "b", "b": "a"})
    shallow, deep = (ppm.TreeFeatures(NEWICK, max_depth=d).fit(FRAME).kernel(FRAME, swapped) for d in (2, 3))
    np.testing.assert_allclose(shallow.diagonal(), 1)
    assert deep.diagonal().mean() < 0.95


@pytest.mark.parametrize("settings", [{"max_depth": 0}, {"log": "yes"}, {"tree": "deep"}])
def test_bad_settings_are_named(settings):
    with pytest.raises(ValueError, match=f"{next(iter(settings))}="):
        ppm.TreeFeatures(**settings).fit(FRAME)


def test_a_limit_is_set_against_its_own_row():
    features = ppm.TreeFeatures("flat", log=False, detection_limit=2).fit([[50, 50, 0], [400, 600, 0]])
    expected = [np.array([300, 700, 1.3]) / 1001.3, np.array([30, 70, 6.5]) / 106.5]
    np.testing.assert_allclose(features.transform([["300", "700", "0"], ["30", "70", "<10"]]), expected)
    with pytest.raises(ValueError, match=r"NaN.*row 0, column 2.*impute"):
        features.transform([[30, 70, None]])
