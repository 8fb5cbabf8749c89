import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer import MCMC, NUTS, Predictive
from numpyro.infer.util import log_density

import ppl_mixtures as ppm
from ppl_mixtures.regression import svi
from ppl_mixtures.regression.fit import make_objective
from ppl_mixtures.regression.objective import join
from ppl_mixtures.regression.target import RegressionPosterior

Counts = ppm.DirichletTreeMultinomialRegression


def test_draws_agree_with_nuts_on_a_model_written_by_hand(covariates, counts):
    """Twenty-four rows of six cores: few enough that the posterior is far from Normal."""
    table, y = covariates[:24], counts[:24][["a", "b", "c"]]
    x, core = ((table.dose - table.dose.mean()) / table.dose.std(ddof=0)).to_numpy(), table.core.to_numpy()

    def by_hand():
        intercept = numpyro.sample("intercept", dist.ZeroSumNormal(10.0, (3,)))
        slope = numpyro.sample("slope", dist.ZeroSumNormal(2.0, (3,)))
        scale = numpyro.sample("scale", dist.HalfNormal(1.0))
        cores = scale * numpyro.sample("cores", dist.ZeroSumNormal(1.0, (3,)).expand([6]))
        precision = jnp.exp(numpyro.sample("precision", dist.Normal(3.0, 5.0)))
        shares = jax.nn.softmax(intercept + x[:, None] * slope + cores[core])
        numpyro.sample(
            "y", dist.DirichletMultinomial(precision * shares, y.to_numpy().sum(1)), obs=y.to_numpy()
        )

    with jax.enable_x64(True):
        chain = MCMC(NUTS(by_hand, max_tree_depth=6), num_warmup=300, num_samples=2000, progress_bar=False)
        chain.run(jax.random.key(0))
        theirs = jax.device_get(chain.get_samples())
    model = Counts("x + (1|core)").fit({"x": x, "core": core}, y)
    ours = model.to_arviz(
        {"x": x, "core": core}, y, log_likelihood=False, predictive_draws=0, random_state=0
    )["posterior"]
    pairs = {"slope": ours["coef"].sel(term="x"), "intercept": ours["coef"].sel(term="Intercept")}
    pairs |= {"scale": ours["core_scale"], "precision": ours["precision_coef"]}
    for name, values in pairs.items():
        found, expected = values.to_numpy().reshape(1000, -1), theirs[name].reshape(2000, -1)
        assert (abs(found.mean(0) - expected.mean(0)) < 0.2 * expected.std(0)).all(), name
        np.testing.assert_allclose(found.std(0), expected.std(0), rtol=0.2, err_msg=name)


def test_the_posterior_is_that_of_the_numpyro_model(covariates, counts):
    model = Counts("dose + (1|site) + (1|core)", precision="dose", tree="((a,b)L,c,d,e);").fit(
        covariates, counts + 1
    )
    result, (frame, response, _) = model.result_, model.read(covariates, counts + 1)
    objective = make_objective(response, result.designs(frame), result.prior)
    posterior = RegressionPosterior(objective, join(*result.coefficients), result.scales)
    points = np.random.default_rng(0).normal(size=(3, len(posterior.origin)))
    values, gradients = posterior.log_density_and_gradient(points)
    with jax.enable_x64(True):
        log_joint = svi.model_log_joint(posterior, response)
        expected, expected_gradients = zip(
            *(posterior.pull_back(log_joint, each) for each in points), strict=True
        )
    np.testing.assert_allclose(np.diff(values), np.diff(expected), atol=1e-6)
    np.testing.assert_allclose(gradients, expected_gradients, atol=1e-6)
    ahead, behind = (posterior.log_density(points[:1] + side * points[1]) for side in (1e-5, -1e-5))
    assert (ahead - behind)[0] / 2e-5 == pytest.approx(gradients[0] @ points[1], rel=1e-5)


def test_arviz_gets_named_terms_and_rows(covariates, counts):
    from arviz_stats import loo

    model = Counts("dose + site", random_state=0).fit(covariates, counts)
    draws = model.to_arviz(covariates, counts, 400, predictive_draws=8)
    coef = draws["posterior"]["coef"].sel(term="site[T.west]", branch="d")
    assert abs(coef.mean() - model.coef_.loc["site[T.west]", "d"]) < 0.3 * coef.std()
    assert draws["log_likelihood"]["row"].to_numpy().tolist() == list(counts.index)
    assert 9 < loo(draws).p < 17  # There are 13 parameters.
    assert (draws["posterior_predictive"]["y"].sum("part") == draws["observed_data"]["y"].sum("part")).all()
    with pytest.raises(ValueError, match="those that were fitted"):
        model.to_arviz(covariates, counts[1:])
    with pytest.raises(ValueError, match="no posterior"):
        Counts("dose", prior=None).fit(covariates, counts).to_arviz(covariates, counts)


def test_the_cross_check_agrees_and_can_disagree(covariates, amounts, monkeypatch):
    model = ppm.NestedDirichletRegression("dose + site", random_state=0).fit(covariates, amounts)
    report = model.cross_check(covariates, amounts)
    assert report.agrees, report
    assert abs(report.table["SVI distance"]["coef[dose, a]"]) < 0.3

    def shifted(design, y, **arguments):
        return nested(design, y * [1.5, 1, 1, 1, 1], **arguments)

    nested = ppm.models.nested_dirichlet_regression
    monkeypatch.setattr(ppm.models, "nested_dirichlet_regression", shifted)
    assert "coef[Intercept, a]" in model.cross_check(covariates, amounts).differences[0]


def test_the_models_nest_simulate_and_match_labels(covariates, counts):
    design = covariates[["dose"]].assign(one=1.0)

    def both(design, y):
        with numpyro.handlers.scope(prefix="first"):
            ppm.models.dirichlet_tree_multinomial_regression(design, y, tree="((a,b)L,c,d,e);", total_count=7)
        with numpyro.handlers.scope(prefix="second"):
            ppm.models.dirichlet_tree_multinomial_regression(
                design,
                y,
                tree="(a,b,c,d,e);",
                groups={"core": covariates.core},
                priors={"coef": dist.Normal(9, 0.1)},
                total_count=7,
            )

    sites = jax.eval_shape(lambda key: Predictive(both, num_samples=1)(key, design, None), jax.random.key(0))
    shapes = {name: sites[name].shape[1:] for name in ("first/coef", "second/core_intercept", "second/y")}
    assert list(shapes.values()) == [(2, 6), (15, 5), (60, 5)]

    @jax.jit
    def run(point):
        trace = numpyro.handlers.trace(numpyro.handlers.substitute(both, point)).get_trace(design, counts)
        matched = [log_density(both, (each, counts), {}, point)[0] for each in (design, design[::-1])]
        return trace["second/coef"]["fn"].mean, *matched

    random = np.random.default_rng(0)
    prior_mean, first, second = run(
        {name: random.random(each.shape[1:]) for name, each in sites.items() if name[-1] != "y"}
    )
    assert (np.asarray(prior_mean) == 9).all()
    assert first == pytest.approx(second)
    with pytest.raises(ValueError, match="60 rows"):
        ppm.models.nested_dirichlet_regression(np.ones((3, 1)), counts + 0.5)


def test_many_coefficients_are_drawn_without_a_dense_matrix(covariates, amounts, monkeypatch):
    model = ppm.NestedDirichletRegression("dose + site", random_state=0).fit(covariates, amounts)
    light = {"log_likelihood": False, "predictive_draws": 0}
    dense = model.to_arviz(covariates, amounts, **light)["posterior"]["coef"]
    monkeypatch.setattr("ppl_mixtures.regression.posterior.MOST_DENSE", 0)
    chains = model.to_arviz(covariates, amounts, 600, **light)["posterior"]["coef"]
    assert chains.sizes["chain"] == 4
    np.testing.assert_allclose(chains.std(["chain", "draw"]), dense.std(["chain", "draw"]), rtol=0.2)
