"""The calibrated draws against quadrature, NUTS on a hand-written model, and the truth."""

import numpy as np
import pytest
from ppl_mixtures.checks import calibrated, hamiltonian, laplace
from ppl_mixtures.checks.draws import from_chains, relabel
from ppl_mixtures.checks.target import Target
from ppl_mixtures.inference.family import Parameters
from scipy import special, stats
from sklearn.exceptions import ConvergenceWarning

import ppl_mixtures as ppm
from benchmarks.posterior import POSTERIOR_ONLY, columns, covered, handwritten_nuts, width_ratios
from tests.checks.conftest import COMPOSITIONS, VECTORS, fitted


def assert_moments(draws, grid, log_density):
    weights = special.softmax(log_density)
    mean = (weights * grid).sum()
    sd = np.sqrt((weights * (grid - mean) ** 2).sum())
    assert draws.mean() == pytest.approx(mean, abs=0.1 * sd)
    assert draws.std() == pytest.approx(sd, rel=0.07)


@pytest.fixture(params=["importance", "hmc"])
def sampler(request, monkeypatch):
    monkeypatch.setattr(calibrated, "LARGEST_K_HAT", -np.inf if request.param == "hmc" else np.inf)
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
    reference = handwritten_nuts(x, fit, 1500, dense_mass=True)
    for method in ("calibrated", "nuts"):
        np.testing.assert_allclose(
            width_ratios(fit.to_arviz(x, method=method, **POSTERIOR_ONLY), reference), 1, atol=0.15
        )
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
    good, approximate = fit.to_arviz(x, **POSTERIOR_ONLY), laplace.approximate
    monkeypatch.setattr(
        laplace, "approximate", lambda t: (g := approximate(t))._replace(factor=0.6 * g.factor)
    )
    repaired = fit.to_arviz(x, **POSTERIOR_ONLY)
    assert repaired["sample_stats"].attrs["sampler"] == "hmc"
    assert repaired["posterior"].sizes["chain"] == 4
    np.testing.assert_allclose(width_ratios(repaired, good), 1, atol=0.15)


def test_chains_that_find_a_better_optimum_say_so(compositions):
    fit, x = compositions
    target = Target(fit._posterior_rows(x, None)[0], fit._fit.parameters)
    draws = hamiltonian.sample(target, laplace.approximate(target), 100, np.random.default_rng(0))
    assert hamiltonian._better_mode(target, draws) is None
    target.mode = target.mode._replace(concentration=1.5 * target.mode.concentration)
    assert "nats above the fit's" in hamiltonian._better_mode(target, draws)


def test_a_spare_component_gives_a_warning():
    x = np.random.default_rng(0).dirichlet([9, 5, 3], 200)
    fit = ppm.NestedDirichletMixture(1, tree="flat", random_state=0).fit(x)
    fit._record = type(fit._record)(
        **vars(fit._record)
        | {"parameters": fit._fit.parameters.take([0, 0])._replace(weights=np.array([0.5, 0.5]))}
    )
    with pytest.warns(ConvergenceWarning, match="chains have not mixed"):
        fit.to_arviz(x, 100, **POSTERIOR_ONLY)


def test_k_hat_sees_a_heavy_tail():
    log_ratios = np.random.default_rng(0).exponential(size=4000)
    assert calibrated.smooth(0.9 * log_ratios)[1] > 0.7
    assert calibrated.smooth(0.2 * log_ratios)[1] < 0.4


def test_the_gradient_is_that_of_the_density(untidy):
    fit, x, weights = untidy
    target = Target(fit._posterior_rows(x, weights)[0], fit._fit.parameters)
    gaussian = laplace.approximate(target)
    position = gaussian.positions(np.random.default_rng(0).normal(size=target.coordinates.size))
    value, slope = target.log_density_and_gradient(position)
    ahead, behind = (target.log_densities(position + step * gaussian.factor.T) for step in (1e-4, -1e-4))
    np.testing.assert_allclose(slope @ gaussian.factor, (ahead - behind) / 2e-4, atol=1e-3)
    np.testing.assert_allclose((ahead + behind) / 2, value, atol=1e-5)


def test_swapped_components_are_put_back():
    fit, x = fitted(VECTORS, 2)
    sites, family = columns(fit.to_arviz(x, 100, **POSTERIOR_ONLY)), fit._fit.family
    a = np.dstack([sites["concentration"], sites["alpha"], sites["beta"]])
    a[:, 1, :-2] = a[:, 0, :-2]  # Only their totals tell these two apart.
    draws = Parameters(sites["weights"], a, np.log(sites["scale"]))
    orders = np.random.default_rng(0).permuted(np.tile(np.arange(3), (100, 1)), axis=1)
    swapped = Parameters(*(field[np.arange(100)[:, None], orders] for field in draws[:3]))
    np.testing.assert_array_equal(relabel(family, swapped, draws.take(0)).concentration, a)


def test_chains_that_disagree_are_a_concern():
    a = np.exp(np.random.default_rng(0).normal(size=(1000, 1, 2)))
    statistics = {"diverging": np.zeros(1000, bool)}
    assert from_chains(Parameters(np.ones((1000, 1)), a), statistics).concern is None
    assert "diverged" in from_chains(Parameters(np.ones((1000, 1)), a), {"diverging": a[:, 0, 0] > 2}).concern
    a[:250] *= 5
    assert "not mixed" in from_chains(Parameters(np.ones((1000, 1)), a), statistics).concern
