import jax
import numpy as np
import pytest
from scipy import special

import ppl_mixtures as ppm
from ppl_mixtures.inference import rows as rows_module
from ppl_mixtures.inference.climb import climb, evaluate
from ppl_mixtures.inference.family import Family, Parameters
from ppl_mixtures.inference.place import Place
from ppl_mixtures.inference.rows import Rows
from ppl_mixtures.inference.start import from_memberships, k_means
from ppl_mixtures.inference.sweep import responsibilities, summarize
from ppl_mixtures.inference.update import flatten, gradient, unflatten
from tests.simulation import separated


def problem(seed, positive, n_parts=6, zeros=False, n_rows=300):
    truth, *_ = separated(seed, 3, n_parts, positive, barely=True)
    x, _ = truth.draw(n_rows, np.random.default_rng(seed))
    limits = np.quantile(x, 0.1, axis=0)
    if zeros:
        x = x * ((x > limits) | (x == x.max(1, keepdims=True)))
    family = Family(truth.tree, ppm.Prior(), limits, np.ones(n_parts) if positive else None)
    a, log_scale = truth.concentration, None
    if positive:
        a, log_scale = np.hstack([a, truth.totals[:, :2]]), np.log(truth.totals[:, 2])
    return truth, Rows(family, x), Parameters(truth.weights, a, log_scale)


@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_pass_agrees_with_scipy(seed, positive):
    truth, rows, parameters = problem(seed, positive)
    joint = truth.joint(rows.values)
    for variant in (rows, Rows(rows.family, rows.values, roomy=True, once=True)):
        sums = summarize(variant, parameters)
        assert sums.log_likelihood == pytest.approx(special.logsumexp(joint, axis=1).sum(), rel=1e-11)
        np.testing.assert_allclose(sums.n, special.softmax(joint, axis=1).sum(0))
        np.testing.assert_allclose(
            responsibilities(variant, parameters), special.softmax(joint, 1), atol=1e-10
        )
    tempered = summarize(rows, parameters, temperature=0.5)
    np.testing.assert_allclose(tempered.n, special.softmax(joint / 2, axis=1).sum(0))


@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize("positive", [False, True])
def test_gradient_is_that_of_the_objective(positive, zeros):
    _, rows, parameters = problem(4, positive, zeros=zeros)
    if zeros:
        parameters = parameters._replace(lost=np.tile(0.03 * rows.has_gap, (3, 1)))
    slope, centre = gradient(rows.family, parameters, summarize(rows, parameters)), flatten(parameters)
    for step in 1e-6 * np.random.default_rng(0).normal(size=(4, len(centre))):
        ahead, behind = (evaluate(rows, unflatten(centre + s, parameters)).objective for s in (step, -step))
        assert (ahead - behind) / 2 == pytest.approx(slope @ step, rel=1e-4)


def test_sums_do_not_depend_on_the_chunks(monkeypatch):
    _, rows, parameters = problem(0, False, zeros=True, n_rows=1500)
    whole = summarize(rows, parameters)
    monkeypatch.setattr(rows_module, "CHUNK_CELLS", 1000)
    monkeypatch.setattr(rows_module, "CACHE_CELLS", 0)
    streamed = summarize(Rows(rows.family, rows.values), parameters)
    assert streamed.log_likelihood == pytest.approx(whole.log_likelihood, rel=1e-12)
    np.testing.assert_allclose(streamed.log_proportions, whole.log_proportions, rtol=1e-10)


@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_a_climb_only_rises_and_ends_where_the_gradient_vanishes(seed, positive):
    _, rows, _ = problem(seed, positive)
    start = from_memberships(rows, k_means(rows, 4, np.random.RandomState(seed)))
    point, history, converged = climb(rows, start, tolerance=1e-9, max_steps=1000)
    assert converged
    assert np.diff(history).min() > -1e-8
    assert np.abs(gradient(rows.family, point.parameters, point.sums)).max() < 0.02


@pytest.mark.parametrize("positive", [False, True])
def test_a_device_gives_the_hosts_sums(positive):
    _, rows, parameters = problem(1, positive)
    on_device = Rows(rows.family, rows.values, place=Place(tuple(jax.devices()[:1])))
    expected, found = (summarize(each, parameters, temperature=0.7) for each in (rows, on_device))
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-10, atol=1e-10)


def test_a_search_compiles_nothing_for_its_candidates(caplog):
    def fit(seed, size, zeros):
        x = separated(seed, size, 9)[1][:500]
        x[:zeros, 0] = 0
        return ppm.NestedDirichletMixture(random_state=0).fit(x)

    fit(0, 2, zeros=3)
    with jax.log_compiles():
        assert len(fit(1, 3, zeros=0).moves_) > 5
        assert len(fit(2, 3, zeros=5).moves_) > 5
        assert not caplog.text
        jax.jit(lambda x: x + 1)(0)
    assert "Compiling" in caplog.text
