"""The calibrated draws against quadrature, NUTS on a hand-written model, and the truth."""

import numpy as np
import pytest
from scipy import special, stats

import ppl_mixtures as ppm
from benchmarks.posterior import POSTERIOR_ONLY, columns, covered, handwritten_nuts, width_ratios
from ppl_mixtures.posterior import gaussian, importance, sampling
from ppl_mixtures.posterior.target import Diagnostics
from tests.posterior.conftest import COMPOSITIONS, VECTORS, posterior_of


def assert_moments(draws, grid, log_density):
    weights = special.softmax(log_density)
    mean = (weights * grid).sum()
    sd = np.sqrt((weights * (grid - mean) ** 2).sum())
    assert draws.mean() == pytest.approx(mean, abs=0.1 * sd)
    assert draws.std() == pytest.approx(sd, rel=0.07)


@pytest.fixture(params=["importance", "hmc"])
def sampler(request, monkeypatch):
    """The chains run as they do on a wide table."""
    if request.param == "hmc":
        monkeypatch.setattr(gaussian, "MOST_DENSE", 0)
        monkeypatch.setattr(sampling, "MOST_DENSE", 0)
    else:
        monkeypatch.setattr(importance, "k_hat_limit", lambda _: np.inf)
    return request.param


def test_a_skewed_beta_posterior_matches_quadrature(sampler):
    x = np.random.default_rng(0).dirichlet([6, 2], 15)
    fit = ppm.NestedDirichletMixture(1, prior=ppm.Prior(1.5, 0.1), random_state=0).fit(x)
    result = fit.to_arviz(x, 3000, **POSTERIOR_ONLY)
    assert result["sample_stats"].attrs["sampler"] == sampler

    a, b = grids = np.meshgrid(*[np.exp(np.linspace(-3, 6, 200))] * 2)
    log_density = stats.beta.logpdf(x[:, :1, None], a, b).sum(0)
    log_density += sum(stats.gamma.logpdf(grid, 1.5, scale=10) + np.log(grid) for grid in grids)
    draws = np.log(columns(result)["concentration"][:, 0])
    assert_moments(draws[:, 0], np.log(a), log_density)
    assert_moments(draws[:, 0] - draws[:, 1], np.log(a / b), log_density)


def test_the_totals_ridge_matches_quadrature(sampler):
    random = np.random.default_rng(1)
    total = 5 * random.gamma(6, size=60) / random.gamma(3, size=60)
    x = total[:, None] * random.dirichlet([5, 5], 60)
    fit = ppm.InvertedBetaLiouvilleMixture(1, units=None, random_state=0).fit(x)
    result = fit.to_arviz(x, 3000, **POSTERIOR_ONLY)
    assert result["sample_stats"].attrs["sampler"] == sampler

    logs = np.log(total)
    size, ratio, center = np.meshgrid(
        np.linspace(-0.6, 2, 30), np.linspace(-14, 14, 90), logs.mean() + np.linspace(-0.9, 0.9, 40)
    )
    alpha, beta = np.exp(size) * (1 + np.exp(ratio)), np.exp(size) * (1 + np.exp(-ratio))
    log_scale = center - ratio
    log_density = sum(stats.betaprime.logpdf(value, alpha, beta, scale=np.exp(log_scale)) for value in total)
    log_density += stats.norm.logpdf(log_scale, logs.mean(), np.sqrt(9 + logs.var()))
    log_density += 0.1 * np.log(alpha * beta) - 1e-7 * (alpha + beta)
    draws = columns(result)
    for name, grid in {"alpha": np.log(alpha), "beta": np.log(beta), "scale": log_scale}.items():
        assert_moments(np.log(draws[name]), grid, log_density)


def test_separate_clusters_give_the_weights_their_dirichlet_posterior(sampler):
    random = np.random.default_rng(0)
    x = np.vstack([random.dirichlet([900, 100, 100], 30), random.dirichlet([100, 100, 900], 6)])
    fit = ppm.NestedDirichletMixture(2, tree="flat", prior=ppm.Prior(2, 0.005), random_state=0).fit(x)
    grid = np.linspace(1e-3, 1 - 1e-3, 999)
    draws = columns(fit.to_arviz(x, 2000, **POSTERIOR_ONLY))["weights"][:, 1]
    assert_moments(draws, grid, stats.beta.logpdf(grid, 7, 31))


def test_widths_match_nuts_and_mean_field_does_not(compositions):
    fit, x = compositions
    reference = handwritten_nuts(x, fit, 1000, dense_mass=True)
    np.testing.assert_allclose(width_ratios(fit.to_arviz(x, **POSTERIOR_ONLY), reference), 1, atol=0.15)
    for method in ("mean_field", "svi"):
        result = fit.to_arviz(x, method=method, **POSTERIOR_ONLY)
        assert np.median(width_ratios(result, reference)) < 0.6
        for name, draws in columns(reference).items():
            assert (abs(columns(result)[name].mean(0) - draws.mean(0)) < 0.6 * draws.std(0)).all()


def test_intervals_cover_the_truth():
    hits = [covered(case, seed)[0]["concentration"] for case in (COMPOSITIONS, VECTORS) for seed in range(12)]
    assert 0.84 < np.mean(hits) < 0.96


def test_a_bad_approximation_is_noticed_and_repaired(compositions, monkeypatch):
    fit, x = compositions
    good, approximate = fit.to_arviz(x, **POSTERIOR_ONLY), gaussian.laplace
    monkeypatch.setattr(gaussian, "laplace", lambda t: (g := approximate(t))._replace(factor=0.6 * g.factor))
    repaired = fit.to_arviz(x, **POSTERIOR_ONLY)
    assert repaired["sample_stats"].attrs["sampler"] == "hmc"
    assert repaired["posterior"].sizes["chain"] == 4
    np.testing.assert_allclose(width_ratios(repaired, good), 1, atol=0.15)


def test_chains_that_find_other_and_better_clusters_say_so(compositions):
    fit, x = compositions
    posterior, chains = posterior_of(fit, x), Diagnostics({}, {}, n_chains=4)
    positions = np.tile(posterior.origin, (4, 1))
    posterior.state = posterior.state._replace(objective=posterior.state.objective - 10)
    assert posterior.draws(positions, chains).diagnostics.concern is None
    posterior.responsibilities = posterior.responsibilities[::-1]
    assert "10 nats above the fit's" in posterior.draws(positions, chains).diagnostics.concern


@pytest.mark.parametrize("kind", ["untidy", "counts"])
def test_the_gradient_is_that_of_the_density(kind, untidy):
    fit, x, _ = untidy
    if kind == "counts":
        x = np.random.default_rng(0).poisson(np.nan_to_num(x[:80]) + 1)
        fit = ppm.DirichletTreeMultinomialMixture(2, tree=fit.tree_, random_state=0).fit(x)
    posterior = posterior_of(fit, x)
    near = gaussian.laplace(posterior)
    positions = near.positions(np.random.default_rng(0).normal(size=(2, len(near.mean))))
    for position, value, gradient in zip(
        positions, *posterior.log_density_and_gradient(positions), strict=True
    ):
        ahead, behind = (posterior.log_density(position + step * near.factor.T) for step in (1e-4, -1e-4))
        np.testing.assert_allclose(gradient @ near.factor, (ahead - behind) / 2e-4, atol=1e-3)
        np.testing.assert_allclose((ahead + behind) / 2, value, atol=1e-5)


def test_the_log_jacobian_is_that_of_the_map(vectors):
    coordinates = posterior_of(*vectors).coordinates

    def logs(positions):
        sites = coordinates.parameters(positions)[0]
        # The prior of the weights is flat in the weights themselves, and all but one are free.
        others = (
            np.log(value).reshape(len(positions), -1) for site, value in sites.items() if site != "weights"
        )
        return np.hstack([sites["weights"][:, 1:], *others])

    positions = np.random.default_rng(0).normal(0, 0.3, (3, len(coordinates.origin)))
    steps = 1e-5 * np.eye(positions.shape[1])
    found = [np.linalg.slogdet(logs(at + steps) - logs(at - steps))[1] for at in positions]
    np.testing.assert_allclose(np.diff(coordinates.parameters(positions)[1]), np.diff(found), atol=1e-5)


def test_swapped_components_are_put_back(vectors):
    fit, x = vectors
    draws = columns(fit.to_arviz(x, 100, **POSTERIOR_ONLY))
    orders = np.random.default_rng(0).permuted(np.tile(np.arange(3), (100, 1)), axis=1)
    swapped = {site: value[np.arange(100)[:, None], orders] for site, value in draws.items()}
    for site, value in posterior_of(fit, x).relabel(swapped).items():
        np.testing.assert_array_equal(value, draws[site])
