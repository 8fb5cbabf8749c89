"""The models' densities against SciPy, and their use with NumPyro's handlers."""

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import handlers, optim
from numpyro.infer import SVI, Predictive, Trace_ELBO, log_likelihood
from numpyro.infer.autoguide import AutoDiagonalNormal
from numpyro.infer.util import compute_log_probs
from scipy import special, stats

import ppl_mixtures as ppm
from ppl_mixtures.models import (
    dirichlet_tree_multinomial_mixture,
    inverted_beta_liouville_mixture,
    mean_field_guide,
    nested_dirichlet_mixture,
)

KEY = jax.random.key(0)
A = np.array([[30.0, 10, 10], [10, 10, 20]])
SITES = {"weights": np.array([0.7, 0.3]), "concentration": A}
TOTAL = {"alpha": np.array([5.0, 9]), "beta": np.array([4.0, 6]), "scale": np.array([2.0, 7])}
RANDOM = np.random.default_rng(0)
X = np.vstack([RANDOM.dirichlet(A[0], 280), RANDOM.dirichlet(A[1], 120)])
COUNTS = RANDOM.multinomial(RANDOM.integers(0, 60, len(X)), X)


def log_probs(model, sites, x, **arguments):
    with jax.enable_x64(True):
        found, _ = compute_log_probs(model, (x,), {"n_components": 2, **arguments}, sites, sum_log_prob=False)
        return jax.device_get(found)


def mixed(densities):
    return special.logsumexp(np.log(SITES["weights"]) + np.array(densities).T, axis=1)


def test_compositions_are_divided_by_their_sums():
    found = log_probs(nested_dirichlet_mixture, SITES, 100 * X)
    np.testing.assert_allclose(found["x"], mixed([stats.dirichlet.logpdf(X.T, a) for a in A]), atol=1e-9)
    assert found["concentration"] == pytest.approx(stats.lognorm.logpdf(A, 1.5, scale=np.exp(2.5)).sum())


def test_vectors_with_units():
    totals, units = np.linspace(1, 20, len(X)), np.array([1.0, 10, 0.5])
    found = log_probs(
        inverted_beta_liouville_mixture, SITES | TOTAL, X * totals[:, None] * units, units=units
    )
    densities = [
        stats.dirichlet.logpdf(X.T, a) + stats.betaprime.logpdf(totals, alpha, beta, scale=scale)
        for a, alpha, beta, scale in zip(A, *TOTAL.values(), strict=True)
    ]
    np.testing.assert_allclose(found["x"], mixed(densities) - 2 * np.log(totals) - np.log(5), atol=1e-9)


def test_counts_with_their_own_totals():
    expected, some = np.zeros(len(COUNTS)), COUNTS[COUNTS.any(1)]  # An empty row is certain, given its total.
    expected[COUNTS.any(1)] = mixed([stats.dirichlet_multinomial.logpmf(some, a, some.sum(1)) for a in A])
    np.testing.assert_allclose(
        log_probs(dirichlet_tree_multinomial_mixture, SITES, COUNTS)["x"], expected, atol=1e-8
    )


def test_priors_weights_and_named_columns():
    priors = {
        "weights": dist.Dirichlet(np.array([3.0, 2])),
        "concentration": dist.Gamma(np.array([1.0, 2, 3]), 0.1),
    }
    weights, table = np.arange(len(X)) % 3, pd.DataFrame(X, columns=list("abc"))[["c", "a", "b"]]
    found = log_probs(
        nested_dirichlet_mixture, SITES, table, tree="(a,b,c);", priors=priors, sample_weight=weights
    )
    np.testing.assert_allclose(
        found["x"], weights * mixed([stats.dirichlet.logpdf(X.T, a) for a in A]), atol=1e-9
    )
    assert found["weights"] == pytest.approx(stats.beta.logpdf(0.7, 3, 2))
    assert found["concentration"] == pytest.approx(stats.gamma.logpdf(A, [1, 2, 3], scale=10).sum())


def test_a_fit_with_zeros_and_its_model_share_one_objective():
    x = np.where(X < 0.1, 0, X)
    fit = ppm.NestedDirichletMixture(2, tree="flat", random_state=0).fit(x)
    found = log_probs(nested_dirichlet_mixture, fit.site_values(), x, **fit.model_arguments())
    np.testing.assert_allclose(found["x"], fit.score_samples(x), atol=1e-5)  # Its quadrature has other nodes.
    assert found["concentration"] == pytest.approx(
        stats.gamma.logpdf(fit.concentration_, 0.1, scale=1e7).sum()
    )
    by_default = log_probs(nested_dirichlet_mixture, fit.site_values(), x, lost=fit.lost_.to_numpy())
    np.testing.assert_allclose(by_default["x"], found["x"])


@pytest.mark.parametrize(
    ("model", "x"), [(nested_dirichlet_mixture, X), (dirichlet_tree_multinomial_mixture, COUNTS)]
)
def test_a_subsample_scores_its_own_rows_scaled_up(model, x):
    weights, index = 1.0 + np.arange(len(x)) % 3, jax.numpy.arange(5, 400, 10)
    whole = log_probs(model, SITES, x, sample_weight=weights)["x"]
    part = log_probs(model, SITES | {"row": index}, x, sample_weight=weights, subsample_size=40)["x"]
    np.testing.assert_allclose(part, 10 * whole[index], atol=1e-8)


@pytest.mark.parametrize(
    ("model", "arguments"),
    [
        (nested_dirichlet_mixture, {}),
        (inverted_beta_liouville_mixture, {}),
        (dirichlet_tree_multinomial_mixture, {"total_count": np.arange(100, 130)}),
    ],
)
def test_prior_draws_look_like_data(model, arguments):
    simulate = jax.jit(
        lambda: Predictive(model, num_samples=100)(
            KEY, tree="((a,b),c);", n_components=2, n_rows=30, **arguments
        )
    )
    x = np.asarray(simulate()["x"])
    shares = x / x.sum(-1, keepdims=True)
    assert x.shape == (100, 30, 3)
    assert ((shares > 1e-3) & (shares < 0.999)).mean() > 0.85
    assert 0.02 < np.median(shares.std(1)) < 0.3
    if arguments:
        assert (x.sum(-1) == arguments["total_count"]).all()


def test_subsampled_svi_with_the_guide_finds_the_fit():
    fit = ppm.NestedDirichletMixture(2, tree="flat", random_state=0).fit(X)
    start = {"weights": [0.5, 0.5], "concentration": [[8, 5, 5], [5, 5, 8]]}
    svi = SVI(
        nested_dirichlet_mixture, mean_field_guide(start), optim.Adam(lambda t: 0.05 * 0.999**t), Trace_ELBO()
    )
    found = svi.run(KEY, 4000, X, n_components=2, subsample_size=100, progress_bar=False).params
    np.testing.assert_allclose(found["weights_mean"], fit.weights_, atol=0.02)
    np.testing.assert_allclose(found["concentration_mean"], fit.concentration_, rtol=0.1)


def test_the_guide_draws_from_its_factors():
    guide = mean_field_guide(SITES, {"weights": 5.0, "concentration": 0.7})
    draws = jax.jit(Predictive(guide, num_samples=3000))(KEY)
    assert stats.kstest(draws["weights"][:, 0], stats.beta(3.5, 1.5).cdf).pvalue > 0.01
    assert stats.kstest(draws["concentration"][:, 1, 2], stats.gamma(0.7, scale=20 / 0.7).cdf).pvalue > 0.01


def test_a_scoped_model_starts_at_the_fit_under_an_autoguide():
    fit = ppm.NestedDirichletMixture(2, tree="flat", random_state=0).fit(X)
    model = handlers.scope(nested_dirichlet_mixture, "diet")
    guide = AutoDiagonalNormal(model, init_loc_fn=fit.init_strategy("diet"))
    svi = SVI(model, guide, optim.Adam(0.01), Trace_ELBO())
    start = guide.median(svi.get_params(svi.init(KEY, X, n_components=2)))
    np.testing.assert_allclose(start["diet/concentration"], fit.concentration_, rtol=1e-4)
    each = log_likelihood(model, jax.tree.map(lambda value: value[None], start), X, n_components=2)["diet/x"]
    np.testing.assert_allclose(each[0], fit.score_samples(X), atol=1e-3)


@pytest.mark.parametrize(
    ("x", "arguments", "message"),
    [
        (None, {}, "give it `tree` and `n_rows`"),
        (X[0], {}, r"shape \(3,\)"),
        (X, {"tree": "(a,b);"}, "3 features.*expecting 2"),
        (pd.DataFrame(X, columns=list("abd")), {"tree": "(a,b,c);"}, "lacks the columns 'c'"),
        (-X, {}, "cannot be negative"),
        (0 * X, {}, "all zero"),
        (X, {"n_components": 0}, "n_components=0"),
        (X, {"priors": {"scale": dist.Gamma(1.0)}}, "has 'scale'"),
        (X, {"sample_weight": [1, 2]}, "one for each row"),
        (X, {"sample_weight": -X[:, 0]}, "finite and not negative"),
    ],
)
def test_bad_arguments(x, arguments, message):
    with pytest.raises(ValueError, match=message):
        log_probs(nested_dirichlet_mixture, SITES, x, **arguments)


def test_bad_counts():
    with pytest.raises(ValueError, match="not a whole number"):
        dirichlet_tree_multinomial_mixture(X, n_components=2)
    with pytest.raises(ValueError, match="give it `total_count`"):
        dirichlet_tree_multinomial_mixture(tree="(a,b);", n_components=2, n_rows=3)


def test_labels_are_matched_as_the_estimators_match_them():
    def density(x, weights):
        return log_probs(nested_dirichlet_mixture, SITES, x, tree="(a,b,c);", sample_weight=weights)["x"]

    frame = pd.DataFrame(X, [f"s{i}" for i in range(len(X))], ["A", "B", "C"])
    weights = pd.Series(np.arange(len(X)), frame.index)
    np.testing.assert_allclose(density(frame.iloc[:, ::-1], weights[::-1]), density(X, weights.to_numpy()))
