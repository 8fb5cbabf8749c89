import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

import ppl_mixtures as ppm
from tests.simulation import separated

ND, IBL = ppm.NestedDirichletMixture, ppm.InvertedBetaLiouvilleMixture
NO_DIRECTION = dict.fromkeys(
    ["check_estimators_dtypes", "check_sample_weights_pandas_series", "check_sample_weights_not_an_array"],
    "its data hold a row of zeros, which has no proportions",
)
CANNOT_APPLY = {
    "check_sample_weight_equivalence_on_sparse_data": "scikit-learn 1.6 runs it whatever the sparse tag says",
}


@pytest.mark.filterwarnings("ignore::ppl_mixtures.TableWarning")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks(
    [ND(), IBL()],
    expected_failed_checks=lambda each: CANNOT_APPLY | (NO_DIRECTION if type(each) is ND else {}),
)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


class RoundedCounts(ppm.DirichletTreeMultinomialMixture):
    """The checks' tables are fractions, which a mixture of counts rightly refuses."""

    def read_table(self, X, *args, **options):
        try:
            X = (
                (5 * X).ceil()
                if sparse.issparse(X)
                else np.ceil(5 * np.asarray(X).astype(float, casting="safe"))
            )
        except TypeError:
            X = np.ceil(5 * X.astype(float)) if X.dtype == object else X
        return super().read_table(X, *args, **options)


@pytest.mark.filterwarnings("ignore::ppl_mixtures.TableWarning")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks(
    [RoundedCounts(max_components=3)],
    expected_failed_checks=lambda _: dict.fromkeys(
        ["check_estimator_sparse_array", "check_estimator_sparse_matrix"],
        "it takes whatever has predict_proba for a classifier",
    ),
)
def test_scikit_learns_own_checks_on_counts(estimator, check):
    check(estimator)


def test_pipelines_grid_searches_and_pickles():
    truth, x, _ = separated(0, 3, 6)
    pipeline = make_pipeline(FunctionTransformer(np.exp), ND(tree=truth.tree, random_state=0))
    search = GridSearchCV(pipeline, {"nesteddirichletmixture__n_components": [1, 2, 3]}, cv=2).fit(np.log(x))
    assert search.best_estimator_[-1].n_components_ == 3
    copy = pickle.loads(pickle.dumps(search.best_estimator_))
    np.testing.assert_array_equal(copy.predict_proba(np.log(x)), search.predict_proba(np.log(x)))


@pytest.mark.parametrize("positive", [False, True])
def test_weights_equal_repeated_rows_from_the_same_start(positive):
    x = separated(1, 2, 6, positive)[1][:300]
    counts = np.random.default_rng(0).integers(0, 4, 300)
    start = (IBL if positive else ND)(2, warm_start=True, tol=1e-9, random_state=0).fit(x)
    weighted, repeated = (pickle.loads(pickle.dumps(start)) for _ in range(2))
    weighted.fit(x, sample_weight=counts)
    repeated.fit(x.repeat(counts, 0))
    assert weighted.moves_.empty
    np.testing.assert_allclose(weighted.concentration_, repeated.concentration_, rtol=1e-6)
    assert weighted.score(x, sample_weight=counts) == pytest.approx(repeated.score(x.repeat(counts, 0)))
    assert not np.allclose(weighted.concentration_, start.concentration_, rtol=1e-3)
    with pytest.raises(ValueError, match="sample_weight has shape"):
        weighted.fit(x, sample_weight=counts[1:])


@pytest.mark.parametrize("estimator", [ND(random_state=0), IBL(random_state=0), IBL(3, random_state=0)])
def test_weights_and_repeated_rows_in_any_order_lead_to_one_search(estimator):
    x = separated(3, 2, 6, positive=True)[1][:60]
    counts = np.random.default_rng(0).integers(0, 4, 60)
    weighted = clone(estimator).fit(x[::-1], sample_weight=counts[::-1])
    # The lengths are restated by the final run, which adds the rows up in their own order.
    pd.testing.assert_frame_equal(
        weighted.moves_, clone(estimator).fit(x.repeat(counts, 0)).moves_, rtol=1e-9
    )


def test_a_few_heavy_rows_among_many_light_ones_make_a_cluster():
    random = np.random.default_rng(0)
    x = np.vstack([random.dirichlet([30, 10, 10], 100_000), random.dirichlet([10, 10, 30], 20)])
    for seed in range(3):
        fit = ND(2, tree="flat", random_state=seed).fit(x, sample_weight=np.r_[np.ones(100_000), [2500] * 20])
        np.testing.assert_allclose(fit.weights_, [2 / 3, 1 / 3], atol=0.01)


@pytest.mark.parametrize("method", ["variational", "em"])
def test_one_seed_gives_one_fit(method):
    x = separated(2, 3, 6, barely=True)[1][:500]
    first = ND(5, method=method, random_state=7).fit(x)
    np.testing.assert_array_equal(clone(first).fit(x).concentration_, first.concentration_)
