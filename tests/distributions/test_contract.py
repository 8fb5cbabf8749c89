"""What every family owes to NumPyro and to probability. A new family adds one entry to `FAMILIES`."""

import itertools
import pickle
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from numpyro.contrib.control_flow import scan
from numpyro.distributions.batch_util import promote_batch_shape
from numpyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO, autoguide, log_likelihood
from numpyro.infer.util import log_density

from ppl_mixtures import distributions as ppm

TREE = "((a,b)N,c);"
A = np.array([3.0, 4.0, 5.0, 9.0], np.float32)
FAMILIES = {
    "DirichletTree": lambda a: ppm.DirichletTree(a, TREE),
    "NestedDirichlet": lambda a: ppm.NestedDirichlet(a[..., :3], a[..., 3:], TREE),
    "GeneralizedDirichlet": lambda a: ppm.GeneralizedDirichlet(a[..., :2], a[..., 2:]),
    "InvertedDirichlet": lambda a: ppm.InvertedDirichlet(a),
    "InvertedBetaLiouville": lambda a: ppm.InvertedBetaLiouville(
        a, a[..., 0], a[..., 3], 2, TREE, [1, 2, 0.5]
    ),
    "DirichletTreeMultinomial": lambda a: ppm.DirichletTreeMultinomial(a, TREE, 6),
    "Mixture": lambda a: ppm.Mixture([0.3, 0.7], ppm.DirichletTree(a[..., None, :] + np.eye(2, 4) * 5, TREE)),
}
CONTINUOUS = [name for name, build in FAMILIES.items() if not build(A).is_discrete]
REPARAMETERISED = [name for name in CONTINUOUS if name != "Mixture"]
DISTINCT = ["DirichletTree", "InvertedBetaLiouville", "DirichletTreeMultinomial", "Mixture"]
"""The others are these in another notation, and are left out of the slowest tests."""
KEY = jax.random.key(0)

pytestmark = pytest.mark.usefixtures("quick_compilation")
every_family = pytest.mark.parametrize("name", FAMILIES)


def quadrature(distribution):
    """Points and weights that integrate over the support."""
    if distribution.is_discrete:
        points = np.array(list(itertools.product(range(8), repeat=3)))
        return points, np.ones(len(points))
    nodes, weights = np.polynomial.legendre.leggauss(40)
    on_simplex = distribution.support(np.ones(3) / 3) and not distribution.support(np.ones(3))
    axes = 2 if on_simplex else 3
    u, v, *size = (grid.ravel() for grid in np.meshgrid(*[(nodes + 1) / 2] * axes))
    weights = np.prod(np.meshgrid(*[weights / 2] * axes), 0).ravel() * (1 - u)
    points = np.stack([u, (1 - u) * v, (1 - u) * (1 - v)], -1)
    if on_simplex:
        return points, weights
    total = size[0] / (1 - size[0])
    return points * total[:, None], weights * total**2 / (1 - size[0]) ** 2


@cache
def integrated(name):
    """Points, their probabilities, and their log densities."""
    points, weights = quadrature(FAMILIES[name](A))
    log_prob = np.asarray(FAMILIES[name](A).log_prob(points), float)
    return points, weights * np.exp(log_prob), log_prob


@cache
def draws(name):
    return np.asarray(FAMILIES[name](A).sample(KEY, (20_000,)))


@cache
def scores(name):
    """The log densities of the first six draws."""
    return np.asarray(FAMILIES[name](A).log_prob(draws(name)[:6]))


@every_family
def test_density_integrates_to_one(name):
    assert integrated(name)[1].sum() == pytest.approx(1, abs=1e-4)


@every_family
def test_closed_forms_match_the_integrals(name):
    points, mass, log_prob = integrated(name)
    covariance = np.cov(points.T, aweights=mass, bias=True)
    expected = {"mean": mass @ points, "variance": np.diag(covariance), "covariance_matrix": covariance}
    if name in CONTINUOUS:
        expected["mean_log"] = mass @ np.log(points)
    got = jax.jit(lambda distribution: {quantity: getattr(distribution, quantity) for quantity in expected})(
        FAMILIES[name](A)
    )
    for quantity, value in expected.items():
        assert_allclose(got[quantity], value, rtol=1e-3, err_msg=quantity)
    if name in REPARAMETERISED:
        assert FAMILIES[name](A).entropy() == pytest.approx(-mass @ log_prob, abs=1e-3)


@every_family
def test_draws_follow_the_density(name):
    points, mass, _ = integrated(name)
    assert FAMILIES[name](A).support(draws(name)).all()
    for statistic in np.sqrt, np.asarray, lambda x: np.sqrt(x * x[:, [1, 2, 0]]), lambda x: np.exp(-3 * x):
        values = statistic(draws(name).astype(float))
        assert (abs(values.mean(0) - mass @ statistic(points)) < 4 * values.std(0) / len(values) ** 0.5).all()


@pytest.mark.parametrize("name", REPARAMETERISED)
def test_gradients_of_draws_match_the_gradient_of_the_mean(name):
    def means(a):
        distribution = FAMILIES[name](a)
        assert distribution.has_rsample
        return distribution.rsample(KEY, (10_000,)).mean(0), distribution.mean

    _, (sampled, exact) = jax.jit(lambda: jax.jvp(means, (A,), (np.float32([1, -1, 0.5, 2]),)))()
    assert_allclose(sampled, exact, rtol=0.03, atol=1e-3)


@every_family
def test_shapes(name):
    distribution = FAMILIES[name](np.broadcast_to(A, (2, 1, 4)))
    assert distribution.has_rsample == (name in REPARAMETERISED)
    variants = [
        (distribution, (2, 1), (3,)),
        (distribution.expand((4, 2, 5)), (4, 2, 5), (3,)),
        (distribution.mask(np.array([[True], [False]])).to_event(1), (2,), (1, 3)),
    ]
    for variant, batch, event in variants:
        assert (variant.batch_shape, variant.event_shape) == (batch, event)
        sample = jax.eval_shape(lambda variant=variant: variant.sample(KEY, (6,)))
        assert sample.shape == (6, *batch, *event)
        assert jax.eval_shape(variant.log_prob, sample).shape == (6, *batch)
    assert jax.eval_shape(lambda: distribution.covariance_matrix).shape == (2, 1, 3, 3)
    assert jax.eval_shape(distribution.log_prob, np.ones((0, 1, 5, 3))).shape == (0, 2, 5)


def test_shapes_are_inferred_without_arrays():
    assert ppm.DirichletTree.infer_shapes((5, 4), TREE) == ((5,), (3,))
    assert ppm.InvertedBetaLiouville.infer_shapes((3,), (2, 1), beta=(7,)) == ((2, 7), (3,))
    assert ppm.GeneralizedDirichlet.infer_shapes((2,), (5, 2)) == ((5,), (3,))


@every_family
def test_survives_pickling_and_new_values_do_not_retrace(name):
    distribution, traces = FAMILIES[name](A), []
    assert_allclose(pickle.loads(pickle.dumps(distribution)).log_prob(draws(name)[:6]), scores(name))
    record = jax.jit(lambda distribution: traces.append(distribution.event_shape))
    record(distribution), record(FAMILIES[name](A + 1))
    assert traces == [(3,)]


@every_family
def test_built_under_vmap_it_acts_as_a_batch(name):
    stacked, x = jax.vmap(FAMILIES[name])(np.stack([A + 1, A])), draws(name)[:6]
    assert jax.eval_shape(stacked.sample, KEY).shape == (2, 3)
    assert promote_batch_shape(stacked).batch_shape == (2,)
    mapped = jax.vmap(lambda distribution: distribution.log_prob(x))(stacked)
    assert_allclose(mapped, [FAMILIES[name](A + 1).log_prob(x), scores(name)], atol=1e-4)


@every_family
def test_in_a_model(name):
    """Under a subsampled plate, a mask over missing rows, `scan`, and NumPyro's own mixture."""
    x, present = draws(name)[:6], np.arange(6) > 0
    holed = x if name == "DirichletTreeMultinomial" else np.where(present[:, None], x, np.nan)

    def model():
        with numpyro.plate("rows", 6, subsample_size=2):
            numpyro.sample("subsampled", FAMILIES[name](A), obs=numpyro.subsample(jnp.asarray(x), 1))
        numpyro.sample("masked", FAMILIES[name](A).expand([6]).mask(present), obs=holed)
        twins = dist.MixtureSameFamily(dist.Categorical(logits=np.ones(2)), FAMILIES[name](np.stack([A, A])))
        numpyro.sample("mixed", twins, obs=x)
        scan(lambda _, row: (None, numpyro.sample("scanned", FAMILIES[name](A), obs=row)), None, x)

    total = jax.jit(lambda: log_density(model, (), {}, {"rows": jnp.array([1, 4])})[0])()
    expected = 3 * scores(name)[[1, 4]].sum() + scores(name)[1:].sum() + 2 * scores(name).sum()
    assert total == pytest.approx(expected, abs=1e-3)


@every_family
def test_predictive_and_log_likelihood(name):
    def model(x=None):
        a = numpyro.sample("a", dist.Gamma(A, 1).to_event(1))
        with numpyro.plate("rows", 6):
            numpyro.sample("x", FAMILIES[name](a), obs=x)

    posterior = {"a": np.stack([A + 1, A])}
    assert jax.eval_shape(Predictive(model, posterior), KEY)["x"].shape == (2, 6, 3)
    assert_allclose(log_likelihood(model, posterior, draws(name)[:6])["x"][1], scores(name), atol=1e-4)


def every_site(data):
    """Each family observed with an unknown overall concentration, and each continuous one latent."""
    for name in data:
        build = FAMILIES[name]
        log_size = numpyro.sample(f"{name} log size", dist.Normal())
        numpyro.sample(f"{name} data", build(A * jnp.exp(log_size)), obs=data[name])
        if name in CONTINUOUS:
            numpyro.sample(name, build(A))


def by_nuts(key, data):
    kernel = NUTS(every_site, max_tree_depth=4)
    chains = {"num_chains": 2, "chain_method": "vectorized"}
    mcmc = MCMC(kernel, num_warmup=150, num_samples=150, progress_bar=False, **chains)
    mcmc.run(key, data)
    return mcmc.get_samples()


def by_autoguide(key, data):
    guide = autoguide.AutoDiagonalNormal(every_site, init_loc_fn=numpyro.infer.init_to_feasible)
    svi = SVI(every_site, guide, numpyro.optim.Adam(0.02), Trace_ELBO(num_particles=2))
    params = svi.run(key, 600, data, progress_bar=False).params
    return guide.sample_posterior(key, params, sample_shape=(500,))


@pytest.mark.parametrize("infer", [by_nuts, by_autoguide])
def test_inference_with_vectorized_chains_and_several_particles(infer):
    data = {name: draws(name)[:100] for name in DISTINCT}
    with jax.enable_x64(True):
        samples = jax.device_get(jax.jit(infer)(KEY, data))
    for name in DISTINCT:
        log_size = samples[f"{name} log size"]
        assert abs(log_size.mean()) < 3.5 * log_size.std() < (0.6 if name in CONTINUOUS else 2.5)
    for name in set(DISTINCT) & set(CONTINUOUS):
        assert (abs(samples[name].mean(0) - draws(name).mean(0)) < 0.5 * draws(name).std(0)).all()
