import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from numpyro.infer import SVI, Trace_ELBO
from numpyro.infer.autoguide import AutoNormal
from scipy import special, stats

import ppl_mixtures as ppm

KEY = jax.random.key(0)


def flat(a, *censoring):
    return ppm.ZeroCensored(ppm.DirichletTree(a, "(a,b,c);"), *censoring)


@pytest.mark.parametrize("size", [1, 1e6])
def test_one_zero_is_a_beta_probability_in_float32_with_a_limit_for_each_row(size):
    a, limits = size * np.array([2.0, 8, 10]), np.array([[0.11095], [0.1112]])
    right = stats.beta.logcdf(limits[:, 0] / (1 + limits[:, 0]), a[0], a[1:].sum())
    found = flat(a, limits).log_prob([0, 4 / 9, 5 / 9])
    assert found.dtype == np.float32
    assert_allclose(found, right + stats.beta.logpdf(4 / 9, *a[1:]), atol=2e-3)


def test_the_density_does_not_jump_where_dropout_ends():
    scores = flat([10, 10, 10], 0.1, np.array([[0], [1e-9]])).log_prob([0, 0.5, 0.5]).tolist()
    assert scores[0] == pytest.approx(scores[1], abs=1e-4)


def test_missing_cells_and_the_support():
    rows = np.array(
        [[np.nan, 40, 60], [np.nan] * 3, [0, 0, 0], [0, 0.6, 0.6], [-0.1, 0.5, 0.6], [0.2, 0.2, 0.2]]
    )
    right = [stats.beta.logpdf(0.4, 3, 4), 0, *[-np.inf] * 4]
    assert_allclose(flat([2, 3, 4], 0.1).log_prob(rows), right, atol=1e-4)
    assert_allclose(jax.jit(flat([2, 3, 4], 0.1).log_prob)(rows), right, atol=1e-4)


@pytest.mark.parametrize(("newick", "a"), [("(a,b,c);", [1, 2, 3]), ("((a,b),c);", [1, 2, 3, 1.5])])
def test_each_pattern_of_zeros_has_its_sampled_frequency(newick, a):
    limits, lost = np.array([0.2, 0.12, 0.15]), np.array([0.05, 0.1, 0.02, 0.03][: len(a)])
    readings = ppm.ZeroCensored(ppm.DirichletTree(a, newick), limits, lost)
    seen = np.array(readings.sample(KEY, (400_000,))) > 0
    rows, frequencies = [np.eye(3)], [(seen == alone).all(1).mean() for alone in np.eye(3, dtype=bool)]
    widths = []
    for zero in range(3):
        first, second = np.delete(limits, zero)
        low, high = first / (1 + first), 1 / (1 + second)
        grid = low + (high - low) * (np.arange(300) + 0.5) / 300
        rows.append(np.insert(np.column_stack([grid, 1 - grid]), zero, 0, axis=1))
        widths.append((high - low) / 300)
        frequencies.append((seen == (np.arange(3) != zero)).all(1).mean())
    density = np.exp(readings.log_prob(np.vstack(rows)))
    assert_allclose(np.r_[density[:3], density[3:].reshape(3, -1).sum(1) * widths], frequencies, rtol=0.03)


def test_positive_vectors_follow_their_samples_in_the_users_units():
    base = ppm.InvertedBetaLiouville([2, 1, 3], 4, 5, 2, units=[10, 1, 0.1])
    readings = ppm.ZeroCensored(base, [1, 0.05, 0.01])
    seen = np.array(readings.sample(KEY, (400_000,))) > 0
    logs = np.log(0.01) + 0.03 * (np.arange(250) + 0.5)
    density = np.exp(readings.log_prob(np.exp(logs)[:, None] * [0, 0, 1]))
    assert 0.03 * density @ np.exp(logs) == pytest.approx((seen == [0, 0, 1]).all(1).mean(), rel=0.05)


def test_gradients_in_the_limit_and_the_dropout_in_float64():
    def right(limit, lost):
        return np.log(lost + (1 - lost) * special.betainc(2, 7, limit / (1 + limit))) + 2 * np.log1p(-lost)

    with jax.enable_x64(True):
        found = jax.grad(lambda *each: flat([2, 3, 4], *each).log_prob([0, 0.4, 0.6]), (0, 1))(0.1, 0.05)
    slopes = [(right(*(np.r_[0.1, 0.05] + step)) - right(0.1, 0.05)) / 1e-7 for step in 1e-7 * np.eye(2)]
    assert_allclose(found, slopes, rtol=1e-3)


def test_svi_with_particles_recovers_a_censored_part():
    x = np.array(flat([2, 10, 20], 0.05).sample(KEY, (80,)))
    x[::10, 1] = np.nan

    def model():
        a = numpyro.sample("a", dist.LogNormal(2, 1).expand([3]).to_event())
        with numpyro.plate("row", len(x)):
            numpyro.sample("x", flat(a, 0.05), obs=x)

    guide = AutoNormal(model, init_loc_fn=numpyro.infer.init_to_median)
    run = SVI(model, guide, numpyro.optim.Adam(0.15), Trace_ELBO(2)).run(KEY, 60, progress_bar=False)
    a = guide.median(run.params)["a"]
    assert a[0] / a.sum() == pytest.approx(2 / 32, rel=0.2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((0.0,), "`detection_limit`.*above 0"),
        ((0.1, 1.0), r"`lost`.*\[0, 1\)"),
        (([0.1, 0.1],), "`detection_limit`"),
    ],
)
def test_bad_parameters_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        flat([1, 2, 3], *arguments)


def test_percentages_at_a_site_are_named():
    def model():
        numpyro.sample("x", flat([1, 2, 3], 0.1), obs=np.array([[0, 40, 60.0]]))

    with pytest.raises(ValueError, match="divide each row and its limits"):
        numpyro.infer.util.log_density(model, (), {}, {})


def test_no_total_scores_nan_on_a_thread_that_flushes_subnormal_numbers():
    """With SciPy's `betaln`, shapes that add up to about 171.5 did."""

    def score(beta):
        amounts = ppm.InvertedBetaLiouville(np.array([2.0, 3.0]), 80.0, beta)
        return ppm.ZeroCensored(amounts, 0.3).log_prob(np.array([0.0, 0.7]))

    scores = jax.jit(score)(np.linspace(90, 93, 31))
    np.testing.assert_allclose(np.diff(scores, 2), 0, atol=1e-3)
