import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special, stats
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

import ppl_mixtures as ppm
from tests.estimators.test_scikit_learn import CANNOT_APPLY, IBL, ND
from tests.simulation import separated, tree_log_density

TRUTH, X, COMPONENT = separated(0, 3, 6)
Y = np.where(COMPONENT == 1, "lone", "pair")


@pytest.fixture(scope="module")
def fit():
    return ppm.MixtureClassifier(random_state=0).fit(pd.DataFrame(X, columns=list("abcdef")), Y)


@pytest.mark.filterwarnings("ignore::ppl_mixtures.TableWarning")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks(
    [ppm.MixtureClassifier(IBL(1, units=None))], expected_failed_checks=lambda _: CANNOT_APPLY
)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_each_class_chooses_its_size_and_nears_the_true_rule(fit):
    assert dict(zip(fit.classes_, fit.n_components_, strict=True)) == {"lone": 1, "pair": 2}
    x, _ = TRUTH.draw(2000, np.random.default_rng(1))
    assert abs(fit.predict_proba(x)[:, 0] - special.softmax(TRUTH.joint(x), 1)[:, 1]).mean() < 0.01


@pytest.mark.parametrize(
    ("class_prior", "lone"),
    [("empirical", (Y == "lone").mean()), ("uniform", 0.5), ({"pair": 1, "lone": 9}, 0.9), ([1, 3], 0.25)],
)
def test_probabilities_follow_bayes_rule(class_prior, lone):
    fit = ppm.MixtureClassifier(ND(1, tree=TRUTH.tree), class_prior=class_prior).fit(X, Y)
    first, second = (tree_log_density(TRUTH.tree, m.concentration_.to_numpy()[0], X) for m in fit.estimators_)
    expected = special.expit(first - second + special.logit(lone))
    np.testing.assert_allclose(fit.predict_proba(X)[:, 0], expected, rtol=1e-7)


def test_columns_match_by_name_and_empty_rows_keep_their_place(fit):
    frame = pd.DataFrame(np.insert(X, 2, np.nan, 0), columns=list("ABCDEF")).iloc[:, ::-1]
    assert fit.predict(frame).tolist() == [*fit.predict(X[:2]), None, *fit.predict(X[2:])]
    assert np.isnan(fit.predict_proba(frame)).any(1).nonzero()[0].tolist() == [2]
    labels = [*Y[:2], None, *Y[2:]]
    assert fit.score(frame, labels) == (fit.predict(X) == Y).mean()
    again = ppm.MixtureClassifier(random_state=0).fit(frame.iloc[:, ::-1], labels)
    np.testing.assert_array_equal(again.predict_proba(X), fit.predict_proba(X))


@pytest.mark.parametrize("mixture", [ND, IBL])
def test_a_class_may_lack_a_column_and_all_share_the_limits(mixture):
    random = np.random.default_rng(0)
    x, y = random.gamma(8, size=(400, 6)) * [1, 1, 1, 1, 1, 1e4], np.arange(400) % 2
    x[y == 1, 5] = 0
    fit = ppm.MixtureClassifier(mixture(1), random_state=0).fit(x[:300], y[:300])
    seen = x[:300]
    for one in fit.estimators_:
        np.testing.assert_allclose(one.detection_limit_, seen.min(0, where=seen > 0, initial=np.inf))
    assert [one.n_zeros_ for one in fit.estimators_] == [0, 150]
    assert np.isfinite(fit.predict_log_proba(x)).all()
    assert fit.score(x[300:], y[300:]) == 1


@pytest.mark.parametrize("mixture", [ND, IBL])
@pytest.mark.parametrize("n_rows", [1, 3])
def test_a_tiny_class_is_fitted_with_a_warning(mixture, n_rows):
    x, y = np.random.default_rng(0).gamma(8, size=(60, 6)), np.arange(60) < n_rows
    with pytest.warns(ConvergenceWarning) as caught:
        fit = ppm.MixtureClassifier(mixture(2), random_state=0).fit(x, y)
    assert any(f"In class True: A fit to {n_rows} rows" in str(one.message) for one in caught)
    assert fit.n_components_.tolist() == [2, 1]
    assert np.isfinite(fit.predict_log_proba(x)).all()


def test_sparse_counts_with_rows_and_columns_of_zeros():
    counts = np.random.default_rng(0).multinomial(30, X)
    counts[0], counts[Y == "lone", 0] = 0, 0
    mixture = ppm.DirichletTreeMultinomialMixture(1, tree="flat")
    fit = ppm.MixtureClassifier(mixture).fit(sparse.csr_array(counts), Y)
    laws = [
        stats.dirichlet_multinomial(one.concentration_.iloc[0], counts[1:].sum(1)) for one in fit.estimators_
    ]
    joint = np.column_stack([law.logpmf(counts[1:]) for law in laws]) + np.log(fit.class_prior_)
    expected = np.vstack([fit.class_prior_, special.softmax(joint, 1)])
    np.testing.assert_allclose(fit.predict_proba(sparse.csr_array(counts)), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("settings", "y", "message"),
    [
        ({}, Y[1:], "but X has"),
        ({}, [*Y[:7], np.nan, *Y[8:]], "nan at row 7"),
        ({}, pd.Series([1, *Y[1:]]), "mixes text and numbers"),
        ({}, ["same"] * len(Y), "only one class, 'same'"),
        ({"class_prior": {"lone": 1, "other": 1}}, Y, "each of the classes 'lone', 'pair'"),
        ({"class_prior": [1, 0]}, Y, "class_prior=.1, 0."),
        ({"class_prior": "balanced"}, Y, "class_prior='balanced'"),
        ({"estimator": ND}, Y, "not a mixture of this package"),
    ],
)
def test_bad_input_is_named(settings, y, message):
    with pytest.raises(ValueError, match=message):
        ppm.MixtureClassifier(**settings).fit(X, y)
