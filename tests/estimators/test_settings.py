"""Settings mean what they say."""

import threading

import jax
import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from threadpoolctl import threadpool_info, threadpool_limits

import ppl_mixtures as ppm
from ppl_mixtures.fitting import e_step
from ppl_mixtures.parallel.threads import worker_threads
from ppl_mixtures.search import fit as fitting
from tests.simulation import clear_nesting, separated

ND, IBL, DTM = (
    ppm.NestedDirichletMixture,
    ppm.InvertedBetaLiouvilleMixture,
    ppm.DirichletTreeMultinomialMixture,
)
X = separated(2, 3, 6)[1][:500]


def test_a_prior_that_equals_the_default_is_used_for_counts():
    counts = np.random.default_rng(0).multinomial(50, [0.2, 0.3, 0.5], 200)
    same, near = (DTM(1, tree="flat", prior=ppm.Prior(0.1, rate)).fit(counts) for rate in (1e-7, 1.0001e-7))
    np.testing.assert_allclose(same.concentration_, near.concentration_, rtol=0.01)
    assert same.concentration_.min(axis=None) > 1e5


@pytest.mark.parametrize("criterion", ["message_length", "bic"])
def test_a_model_has_one_criterion_and_its_charges_are_visible(criterion):
    random = np.random.default_rng(0)
    x = clear_nesting(5, 2, random).draw(400, random)[0] * random.gamma(20, size=(400, 1))
    learned = IBL("density", criterion=criterion, random_state=0).fit(x)
    given = IBL(
        learned.n_components_, tree=learned.tree_, units=learned.units_.to_numpy(), random_state=0
    ).fit(x)
    figure = learned.bic_ / 2 if criterion == "bic" else learned.message_length_
    assert learned.selection_[learned.n_components_] == pytest.approx(figure)
    assert learned.moves_.query("accepted")["length"].iloc[-1] == pytest.approx(figure)
    assert learned.tree_length_ == pytest.approx(len(learned.tree_.nests) * np.log(10))
    assert (given.tree_length_, given.units_length_) == (0, 0) < (learned.tree_length_, learned.units_length_)
    charges = learned.tree_length_ + learned.units_length_
    assert learned.message_length_ - charges == pytest.approx(given.message_length_, abs=0.5)
    assert learned.bic_ - 2 * learned.tree_length_ - 4 * np.log(400) == pytest.approx(given.bic_, abs=0.5)


@pytest.mark.parametrize("mean", [1 / 500, 20])
def test_weights_that_are_not_whole_count_as_their_effective_number(mean):
    weights = np.random.default_rng(5).uniform(0.5, 1.5, len(X))
    fit, reference = (
        ND(tree="flat", random_state=0).fit(X, sample_weight=w) for w in (mean * weights, weights)
    )
    assert fit.result_.summary.n_rows == pytest.approx(weights.sum() ** 2 / (weights @ weights))
    np.testing.assert_allclose(fit.concentration_, reference.concentration_, rtol=1e-6)


@pytest.mark.parametrize("size", ["auto", "density"])
def test_copies_of_continuous_rows_buy_no_components(size):
    oils = ppm.datasets.load_olive_oil().data.query("linolenic > 0 and arachidic > 0")[::3]
    once = ND(size, random_state=0).fit(oils)
    weighted = ND(size, random_state=0).fit(oils, sample_weight=np.full(len(oils), 5))
    repeated = ND(size, random_state=0).fit(oils.loc[oils.index.repeat(5)])
    assert once.n_components_ == weighted.n_components_ == repeated.n_components_
    assert weighted.log_likelihood_ == pytest.approx(repeated.log_likelihood_)


def test_rows_that_recur_by_chance_on_a_coarse_grid_all_count():
    random = np.random.default_rng(0)
    labels = random.integers(2, size=6000)
    x = np.round(100 * np.array([random.dirichlet(a) for a in np.array([[300, 200], [200, 180]])[labels]]))
    assert len(np.unique(x, axis=0)) < 40
    assert ND("density", random_state=0).fit(x).n_components_ == 2


def test_weights_and_copies_of_counts_give_one_fit():
    random = np.random.default_rng(0)
    counts, weights = random.multinomial(30, X[:80]), random.integers(1, 4, 80)
    weighted = DTM(2, tree="flat", random_state=0).fit(counts, sample_weight=weights)
    copied = DTM(2, tree="flat", random_state=0).fit(random.permutation(counts.repeat(weights, 0)))
    np.testing.assert_allclose(weighted.concentration_, copied.concentration_, rtol=1e-6)


@pytest.mark.parametrize("prior", ["weak", None])
@pytest.mark.parametrize("n_rows", [20, 700])
def test_tight_clusters_are_recovered_and_not_called_collapsed(prior, n_rows):
    a = np.array([[2e9, 3e9, 5e9], [5e9, 3e9, 2e9]])
    random = np.random.default_rng(0)
    x = np.vstack([random.dirichlet(a[0], n_rows + 1), random.dirichlet(a[1], n_rows)])
    fit = ND(2, tree="flat", prior=prior, random_state=0).fit(x)
    np.testing.assert_allclose(fit.concentration_, a, rtol=4 / np.sqrt(n_rows))


def test_max_iter_bounds_the_search(monkeypatch):
    passes, original = [], e_step._chunk_sums
    monkeypatch.setattr(e_step, "_chunk_sums", lambda *arguments: passes.append(1) or original(*arguments))
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        ND(max_iter=1, random_state=0).fit(ppm.datasets.load_olive_oil().data)
    assert len(passes) < 100


def test_a_cluster_too_rare_for_the_sample_is_found_and_a_tail_is_not(monkeypatch):
    monkeypatch.setattr(fitting, "SAMPLE_ROWS", 2000)
    random = np.random.default_rng(0)
    labels = random.integers(2, size=100_000)
    x = random.gamma(np.array([[30, 10, 10, 5], [10, 30, 5, 10]])[labels])
    x /= x.sum(1, keepdims=True)
    assert ND(tree="flat", random_state=0).fit(x).n_components_ == 2
    x[:30], labels[:30] = random.dirichlet([2, 2, 200, 2], 30), 2
    fit = ND(tree="flat", random_state=0).fit(x)
    assert fit.n_components_ == 3
    assert adjusted_rand_score(labels == 2, fit.predict(x) == 2) == 1


def blas_threads():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


def test_overlapping_fits_leave_blas_as_they_found_it():
    with threadpool_limits(2):
        inside, leave = threading.Event(), threading.Event()

        def other():
            with worker_threads():
                inside.set()
                leave.wait()

        with worker_threads():
            (thread := threading.Thread(target=other, daemon=True)).start()
            inside.wait()
            assert blas_threads() == {1}
        leave.set()
        thread.join()
        assert blas_threads() == {2}


@pytest.mark.parametrize(
    ("limit", "n_jobs", "uses_threads"), [(2, None, True), (1, None, False), (2, 1, False), (1, 2, True)]
)
def test_a_fit_obeys_the_current_limit_and_n_jobs(monkeypatch, limit, n_jobs, uses_threads):
    seen, original = set(), e_step._chunk_sums
    monkeypatch.setattr(
        e_step, "_chunk_sums", lambda *given: seen.add(threading.get_ident()) or original(*given)
    )
    with threadpool_limits(limit):
        ND(1, tree="flat", n_jobs=n_jobs).fit(np.random.default_rng(0).dirichlet([3, 4, 5], 50_000))
    assert (len(seen) > 1) == uses_threads


def test_a_fit_works_inside_a_mesh():
    expected = ND(3, tree="flat", random_state=0).fit(X)
    with jax.set_mesh(jax.make_mesh((1,), ("rows",), (jax.sharding.AxisType.Explicit,))):
        fit = ND(3, tree="flat", random_state=0).fit(jax.device_put(X, jax.P("rows")))
        assert fit.sample(5)[0].shape == (5, 6)
    np.testing.assert_allclose(fit.concentration_, expected.concentration_, rtol=1e-3)


def test_a_huge_sample_is_refused():
    with pytest.raises(ValueError, match="n_samples=1,000,000,000 would take"):
        ND(1).fit(X).sample(10**9)


def test_a_common_weight_buys_no_components_on_a_coarse_grid():
    x = np.round(100 * X[:, :3] / X[:, :3].sum(1, keepdims=True))
    once, weighted = (ND(tree="flat", random_state=0).fit(x, sample_weight=np.full(500, w)) for w in (1, 20))
    assert once.n_components_ == weighted.n_components_


def test_shallow_rows_of_counts_are_no_outliers():
    random = np.random.default_rng(0)
    depths = np.r_[np.full(288, 20_000), np.full(12, 100)]
    counts = random.multinomial(depths, random.dirichlet(random.uniform(20, 200, 20), 300))
    assert DTM(tree="flat", random_state=0).fit(counts).n_outliers_ == 0
    counts[:3] = random.multinomial(20_000, random.dirichlet(np.full(20, 0.3), 3))
    assert DTM(tree="flat", random_state=0).fit(counts).is_outlier(counts).nonzero()[0].tolist() == [0, 1, 2]


def test_a_classifier_reads_new_rows_with_their_own_limits():
    random = np.random.default_rng(0)
    x = np.vstack([random.dirichlet([1, 40, 40], 200), random.dirichlet([12, 40, 40], 300)])
    classifier = ppm.MixtureClassifier(ND(1, tree="flat")).fit(x, np.arange(500) >= 200)
    row = [[0, 0.5, 0.5]]
    assert [classifier.predict(row, detection_limit=limit)[0] for limit in (0.02, 0.4)] == [False, True]
