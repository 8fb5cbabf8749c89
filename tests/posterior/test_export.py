"""What `to_arviz` returns, and what it refuses."""

import warnings

import arviz_stats
import jax
import numpy as np
import pandas as pd
import pytest
import xarray
from scipy import special, stats
from sklearn.exceptions import NotFittedError

import ppl_mixtures as ppm
from benchmarks.posterior import columns, width_ratios
from tests.posterior.conftest import with_parameters


@pytest.fixture(scope="module")
def plain():
    random = np.random.default_rng(0)
    x = 100 * np.vstack([random.dirichlet([30, 10, 10], 200), random.dirichlet([10, 10, 20], 100)])
    fit = ppm.NestedDirichletMixture(2, tree="flat", prior=ppm.Prior(), random_state=0).fit(x)
    return fit, x, fit.to_arviz(x, 400)


def test_dimensions_have_names(vectors):
    fit, x = vectors
    result = fit.to_arviz(x, 200, predictive_draws=0)
    posterior = result["posterior"]
    assert set(posterior) == {"weights", "concentration", "alpha", "beta", "scale", "mean_share"}
    assert posterior["concentration"].dims == ("chain", "draw", "component", "branch")
    assert tuple(posterior["branch"].values) == fit.tree_.branches
    assert result["log_likelihood"]["x"].sizes == {"chain": 1, "draw": 200, "row": len(x)}
    assert tuple(result["observed_data"]["part"].values) == fit.tree_.leaves
    assert "posterior_predictive" not in result


def test_mean_shares_are_those_of_each_draws_distribution(vectors):
    fit, x = vectors
    draw = fit.to_arviz(x, 100, predictive_draws=0)["posterior"].isel(chain=0, draw=7)
    assert draw["mean_share"].dims == ("component", "part")
    np.testing.assert_allclose(
        draw["mean_share"], ppm.DirichletTree(draw["concentration"].values, fit.tree_).mean, 1e-5
    )


def test_rows_keep_their_labels_unless_those_repeat(plain, tmp_path):
    fit, x, _ = plain
    X = pd.DataFrame(x, [f"S{i}" for i in range(len(x))], fit.tree_.leaves)
    result = fit.to_arviz(X, 100, predictive_draws=0)
    np.testing.assert_allclose(result["observed_data"]["x"].sel(row="S17"), x[17] / 100)
    assert list(result["log_likelihood"]["row"].values) == list(X.index)
    result.to_netcdf(tmp_path / "draws.nc")
    repeated = fit.to_arviz(X.set_axis(["S"] * len(x)), 100, predictive_draws=0)
    np.testing.assert_array_equal(repeated["log_likelihood"]["row"], range(len(x)))


def test_weights_that_are_not_whole_give_the_same_intervals_at_any_scale(plain):
    _, x, _ = plain
    weights, estimator = (
        np.random.default_rng(0).uniform(size=len(x)),
        ppm.NestedDirichletMixture(2, tree="flat", random_state=0),
    )
    small, large = (
        estimator.fit(x, sample_weight=w).to_arviz(x, sample_weight=w, predictive_draws=0)
        for w in (weights / 300, 90 * weights)
    )
    np.testing.assert_allclose(width_ratios(small, large), 1, atol=0.05)
    effective_rows = weights.sum() ** 2 / (weights @ weights)
    assert columns(small)["weights"][:, 0].std() == pytest.approx(np.sqrt(2 / 9 / effective_rows), rel=0.15)


def test_a_mesh_changes_nothing(plain):
    fit, x, result = plain
    with jax.set_mesh(jax.make_mesh((1,), ("rows",), axis_types=(jax.sharding.AxisType.Explicit,))):
        xarray.testing.assert_equal(fit.to_arviz(x, 400), result)


def test_progress_has_a_total(plain, capsys):
    fit, x, _ = plain
    with_parameters(fit).set_params(progress=True).to_arviz(x, predictive_draws=0)
    assert "Weighing proposals:   0%" in capsys.readouterr().err


def test_pointwise_likelihood_sizes_and_log_joint_match_scipy(plain):
    _, x, result = plain
    np.testing.assert_allclose(result["observed_data"]["x"], x / 100)
    for draw in (0, 171, 399):
        weights, a = (columns(result)[name][draw] for name in ("weights", "concentration"))
        joint = np.log(weights) + np.array([stats.dirichlet.logpdf(x.T / 100, each) for each in a]).T
        densities, found = special.logsumexp(joint, 1), result["sample_stats"].isel(chain=0, draw=draw)
        np.testing.assert_allclose(result["log_likelihood"]["x"][0, draw], densities, atol=1e-9)
        np.testing.assert_allclose(found["component_size"], special.softmax(joint, 1).sum(0))
        prior = (stats.gamma.logpdf(a, 0.1, scale=1e7) + np.log(a)).sum()
        assert float(found["lp"]) == pytest.approx(densities.sum() + prior)
    np.testing.assert_allclose(result["sample_stats"]["chain_component_size"], [[200, 100]], atol=5)


def test_predictive_draws_look_like_the_rows(plain):
    _, x, result = plain
    simulated = result["posterior_predictive"]["x"].to_numpy()
    assert simulated.shape == (1, 50, 300, 3)
    assert stats.ks_2samp(simulated[..., 0].ravel(), x[:, 0] / 100).pvalue > 0.05


@pytest.mark.filterwarnings("ignore:The inplace keyword")  # ArviZ calls pandas so.
def test_summary_loo_and_compare(plain):
    _, x, result = plain
    summary = arviz_stats.summary(result)
    assert summary["r_hat"].isna().all(), "independent draws have no R-hat that could fail"
    assert result["sample_stats"].attrs["importance_ess"] >= 400
    assert arviz_stats.loo(result).p == pytest.approx(7, abs=2)
    single = (
        ppm.NestedDirichletMixture(1, tree="flat", random_state=0).fit(x).to_arviz(x, 400, predictive_draws=0)
    )
    assert list(arviz_stats.compare({"one": single, "two": result}).index) == ["two", "one"]


def test_netcdf_round_trip(plain, tmp_path):
    plain[2].to_netcdf(tmp_path / "draws.nc")
    with xarray.open_datatree(tmp_path / "draws.nc") as loaded:
        xarray.testing.assert_equal(loaded, plain[2])
        assert loaded["sample_stats"].attrs["k_hat"] == plain[2]["sample_stats"].attrs["k_hat"]


@pytest.mark.filterwarnings("ignore:Dataset.to_array is deprecated")  # ArviZ calls it, under a newer xarray.
@pytest.mark.parametrize("plot", ["plot_trace", "plot_forest", "plot_ppc_dist"])
def test_plots(plain, plot):
    plots = pytest.importorskip("arviz", minversion="1.0")
    assert getattr(plots, plot)(plain[2], backend="none").viz


def test_a_seed_repeats_the_draws(plain):
    fit, x, result = plain
    xarray.testing.assert_equal(fit.to_arviz(x, 400), result)
    assert not fit.to_arviz(x, 400, random_state=1)["posterior"].equals(result["posterior"])


def test_a_weight_counts_as_so_many_rows(plain):
    _, x, _ = plain
    weights = np.arange(len(x)) % 4
    copies, estimator = (
        np.repeat(x, weights, axis=0),
        ppm.NestedDirichletMixture(2, tree="flat", random_state=0),
    )
    weighted = estimator.fit(x, sample_weight=weights).to_arviz(x, sample_weight=weights, predictive_draws=0)
    repeated = estimator.fit(copies).to_arviz(copies, predictive_draws=0)
    np.testing.assert_allclose(width_ratios(weighted, repeated), 1, atol=0.1)
    totals = [float(result["log_likelihood"]["x"].sum("row").mean()) for result in (weighted, repeated)]
    assert totals[0] == pytest.approx(totals[1], abs=0.4)


def test_rows_keep_their_places_and_their_zeros(untidy):
    fit, x, weights = untidy
    result = fit.to_arviz(x, 200, sample_weight=weights)
    kept = np.flatnonzero(np.isfinite(x[:, 0]) & (weights > 0))
    np.testing.assert_array_equal(result["log_likelihood"]["row"], kept)
    np.testing.assert_array_equal(result["constant_data"]["sample_weight"], weights[kept])
    each = result["log_likelihood"]["x"].median(["chain", "draw"]) / weights[kept]
    assert np.median(abs(each - fit.score_samples(x)[kept])[x[kept, 0] == 0]) < 0.2
    assert float((result["posterior_predictive"]["x"][..., 0] == 0).mean()) == pytest.approx(0.1, abs=0.04)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"method": "laplace"}, "method='laplace' is not one of"),
        ({"draws": 10}, "draws=10 is too few"),
        ({"draws": 2.5}, "draws=2.5 is not allowed"),
        ({"predictive_draws": -1}, "predictive_draws=-1"),
        ({"draws": 10**9, "log_likelihood": False, "predictive_draws": 0}, "The draws would take 52.2 GB"),
        ({"draws": 10**7}, "log_likelihood=False"),
        ({"draws": 10**6, "predictive_draws": 10**6}, "predictive_draws=0"),
        ({"sample_weight": np.full(300, 2)}, "X has 600 rows .* the fit had 300"),
        ({"X": np.random.default_rng(1).dirichlet([5, 5, 5], 300)}, "pass the X and sample_weight"),
    ],
)
def test_bad_arguments(plain, change, message):
    fit, x, _ = plain
    with pytest.raises(ValueError, match=message):
        fit.to_arviz(**{"X": x, **change})


@pytest.mark.parametrize("call", ["to_arviz", "cross_check"])
def test_fits_without_a_posterior(plain, call):
    fit, x, _ = plain
    with pytest.raises(NotFittedError):
        getattr(ppm.NestedDirichletMixture(), call)(x)
    with pytest.raises(ValueError, match="prior=None has no posterior"):
        getattr(ppm.NestedDirichletMixture(2, tree="flat", prior=None, random_state=0).fit(x), call)(x)

    tied = np.vstack([x[:200], np.tile([5.0, 5, 90], (30, 1))])
    with warnings.catch_warnings(action="ignore"):
        collapsed = with_parameters(fit, concentration=np.array([[30.0, 10, 10], [5, 5, 90]]))
        collapsed.set_params(warm_start=True).fit(tied)
    with pytest.raises(ValueError, match=r"Component 1 rests on 30\.0 rows"):
        getattr(collapsed, call)(tied)
