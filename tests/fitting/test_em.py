import jax
import numpy as np
import pytest
from scipy import special

import ppl_mixtures as ppm
from ppl_mixtures.censoring.limits import Limits
from ppl_mixtures.families import Censored, Compositions, PositiveVectors
from ppl_mixtures.families.factor import concatenate
from ppl_mixtures.fitting import rows as rows_module
from ppl_mixtures.fitting.e_step import e_step, log_joint, responsibilities
from ppl_mixtures.fitting.em import fit_em
from ppl_mixtures.fitting.initialize import from_responsibilities, k_means
from ppl_mixtures.fitting.rows import Rows
from ppl_mixtures.parallel import chunks
from ppl_mixtures.parallel.sharding import Sharding
from tests.simulation import separated


def problem(seed, positive, n_parts=6, zeros=False, n_rows=300):
    truth, *_ = separated(seed, 3, n_parts, positive, barely=True)
    x, _ = truth.draw(n_rows, np.random.default_rng(seed))
    limits = np.quantile(x, 0.1, axis=0)
    if zeros:
        x = x * ((x > limits) | (x == x.max(1, keepdims=True)))
    parameters = {"weights": truth.weights, "concentration": truth.concentration}
    family = Compositions(truth.tree, {"concentration": ppm.Prior().gamma})
    if positive:
        parameters |= dict(zip(("alpha", "beta", "scale"), truth.totals.T, strict=True))
        family = PositiveVectors(truth.tree, family.priors, prior=ppm.Prior(), units=np.ones(n_parts))
    rows = Rows(Censored(family.with_default_priors(x, np.ones(len(x))), Limits(limits, (x == 0).any(0))), x)
    if zeros:
        parameters["lost"] = from_responsibilities(rows, np.ones((3, len(x))))["lost"]
    return truth, rows, parameters


@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_the_e_step_agrees_with_scipy(seed, positive):
    truth, rows, parameters = problem(seed, positive)
    joint = truth.joint(rows.values)
    for variant in (rows, Rows(rows.family, rows.values, cache=False)):
        state = e_step(variant, parameters)
        assert state.log_likelihood == pytest.approx(special.logsumexp(joint, axis=1).sum(), rel=1e-11)
        np.testing.assert_allclose(state.sums["n"], special.softmax(joint, axis=1).sum(0))
        np.testing.assert_allclose(
            responsibilities(variant, parameters), special.softmax(joint, 1), atol=1e-10
        )
    tempered = e_step(rows, parameters, temperature=0.5)
    np.testing.assert_allclose(tempered.sums["n"], special.softmax(joint / 2, axis=1).sum(0))


@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize("positive", [False, True])
def test_gradient_is_that_of_the_objective(positive, zeros):
    _, rows, parameters = problem(4, positive, zeros=zeros)
    family, sums = rows.family, e_step(rows, parameters).sums
    slope, centre = family.gradient(parameters, sums), family.to_vector(parameters)
    for step in 1e-6 * np.random.default_rng(0).normal(size=(4, len(centre))):
        ahead, behind = (
            e_step(rows, family.from_vector(centre + s, parameters)).objective for s in (step, -step)
        )
        assert (ahead - behind) / 2 == pytest.approx(slope @ step, rel=1e-4)


@pytest.mark.parametrize(("zeros", "error"), [(False, 1e-12), (True, 1e-7)])
def test_sums_do_not_depend_on_the_chunks(monkeypatch, zeros, error):
    """The rows of a chunk share their quadrature nodes, so with zeros they agree only to its error."""
    _, rows, parameters = problem(0, False, zeros=zeros, n_rows=1500)
    whole = e_step(rows, parameters)
    monkeypatch.setattr(chunks, "CHUNK_CELLS", 1000)
    monkeypatch.setattr(rows_module, "CACHE_CELLS", 0)
    streamed = e_step(Rows(rows.family, rows.values), parameters)
    assert streamed.log_likelihood == pytest.approx(whole.log_likelihood, rel=error)
    np.testing.assert_allclose(streamed.sums["log_shares"], whole.sums["log_shares"], rtol=100 * error)


@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_em_only_rises_and_ends_where_the_gradient_vanishes(seed, positive):
    _, rows, _ = problem(seed, positive)
    start = from_responsibilities(rows, k_means(rows, 4, np.random.RandomState(seed)))
    state, history, converged = fit_em(rows, start, tolerance=1e-9, max_steps=1000)
    assert converged
    assert np.diff(history).min() > -1e-8
    assert np.abs(rows.family.gradient(state.parameters, state.sums)).max() < 0.02


@pytest.mark.parametrize("positive", [False, True])
def test_a_device_gives_the_hosts_sums(positive):
    _, rows, parameters = problem(1, positive)
    on_device = Rows(rows.family, rows.values, sharding=Sharding(tuple(jax.devices()[:1])))
    expected, found = (e_step(each, parameters, temperature=0.7) for each in (rows, on_device))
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
        assert fit(2, 3, zeros=5).n_components_ == 3
        assert not caplog.text
        jax.jit(lambda x: x + 1)(0)
    assert "Compiling" in caplog.text


@pytest.mark.parametrize("positive", [False, True])
def test_narrowed_rows_give_the_sums_of_all_the_components(positive):
    _, rows, parameters = problem(4, positive, zeros=True)
    near = rows.narrowed(parameters)
    assert near is not rows
    full, narrowed = e_step(rows, parameters), e_step(near, parameters)
    assert narrowed.log_likelihood == pytest.approx(full.log_likelihood, abs=1e-3)
    for name, sums in full.sums.items():
        np.testing.assert_allclose(narrowed.sums[name], sums, atol=5e-3)

    # A posterior scores the components of several draws at once.
    other = parameters | {"concentration": 1.1 * parameters["concentration"]}
    for (_, both), (_, second) in zip(
        near.map(log_joint, concatenate(parameters, other)), near.map(log_joint, other), strict=True
    ):
        np.testing.assert_allclose(both[3:], second, atol=1e-3)


@pytest.mark.parametrize("narrowed", [False, True])
def test_rows_that_may_have_lost_every_part_leave_the_gradient_right(narrowed):
    _, rows, parameters = problem(4, positive=True, zeros=True)
    values = rows.values.copy()
    values[:5], values[:5, 1:] = 0, np.nan
    rows, family = Rows(rows.family, values), rows.family
    rows = rows.narrowed(parameters) if narrowed else rows
    slope, centre = family.gradient(*e_step(rows, parameters)[:2]), family.to_vector(parameters)
    for step in 1e-6 * np.random.default_rng(0).normal(size=(3, len(centre))):
        ahead, behind = (
            e_step(rows, family.from_vector(centre + s, parameters)).objective for s in (step, -step)
        )
        assert (ahead - behind) / 2 == pytest.approx(slope @ step, abs=1e-7)
