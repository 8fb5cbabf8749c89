"""Three models built from the package's parts recover the parameters of rows that NumPy drew."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS

import ppl_mixtures as ppm

TREE = ppm.Tree.from_newick("((a,b)L,c);")


def draw(concentration, random):
    """One composition for each row of concentrations on the branches a, b, c and L."""
    a, b, c, left = np.transpose(concentration)
    mass, share = random.beta(left, c), random.beta(a, b)
    return np.column_stack([mass * share, mass * (1 - share), 1 - mass])


def posterior(model, **settings):
    chain = MCMC(NUTS(model, **settings), num_warmup=300, num_samples=400, progress_bar=False)
    chain.run(jax.random.key(0))
    return jax.device_get(chain.get_samples())


def assert_recovers(draws, truth, widest):
    """The truth is within the posterior, and the posterior is narrow enough for that to mean something."""
    assert (abs(draws.mean(0) - truth) < 3.5 * draws.std(0)).all()
    assert draws.std(0).max() < widest


def test_groups_share_components_and_pool_their_weights():
    random = np.random.default_rng(0)
    concentration = np.array([[20.0, 8, 6, 18], [6, 14, 20, 10]])
    weights, group = random.dirichlet([7, 3], 12), np.repeat(np.arange(12), 50)
    x = draw(concentration[(random.random(600) < weights[group, 1]) * 1], random)
    fit = ppm.NestedDirichletMixture(2, tree=TREE, random_state=0).fit(x)

    def model():
        overall = numpyro.sample("weights", dist.Dirichlet(np.ones(2)))
        pooling = numpyro.sample("pooling", dist.LogNormal(2.0, 1.0))
        with numpyro.plate("group", 12):
            own = numpyro.sample("group_weights", dist.Dirichlet(pooling * overall))
        a = numpyro.sample("concentration", dist.LogNormal(2.5, 1.5).expand((2, 4)).to_event())
        with numpyro.plate("row", len(x)):
            numpyro.sample("x", ppm.Mixture(own[group], ppm.DirichletTree(a, TREE)), obs=x)

    draws = posterior(model, init_strategy=fit.init_strategy())
    assert_recovers(np.log(draws["concentration"]), np.log(concentration), 0.15)
    assert_recovers(draws["group_weights"], weights, 0.09)
    assert_recovers(np.log(draws["pooling"]), np.log(10), 0.7)


def test_branch_means_follow_covariates():
    random = np.random.default_rng(1)
    design = np.column_stack([np.ones(400), random.normal(size=(400, 2))])
    slopes, precision = np.array([[0.5, -0.3], [0.8, 0.0], [0.0, -0.6]]), np.array([25.0, 12])

    def branches(slopes, precision):
        first, second = (precision * jax.nn.sigmoid(sign * design @ slopes) for sign in (1, -1))
        return jnp.stack([first[:, 0], second[:, 0], second[:, 1], first[:, 1]], -1)

    x = draw(np.asarray(branches(slopes, precision)), random)

    def model():
        slopes = numpyro.sample("slopes", dist.Normal().expand((3, 2)).to_event())
        precision = numpyro.sample("precision", dist.LogNormal(2.5, 1.5).expand((2,)).to_event())
        with numpyro.plate("row", len(x)):
            numpyro.sample("x", ppm.DirichletTree(branches(slopes, precision), TREE), obs=x)

    draws = posterior(model)
    assert_recovers(draws["slopes"], slopes, 0.05)
    assert_recovers(np.log(draws["precision"]), np.log(precision), 0.1)


def test_a_latent_tree_over_multinomial_counts():
    random = np.random.default_rng(2)
    concentration = np.array([6.0, 3, 4, 8])
    chances = draw(np.tile(concentration, (60, 1)), random)
    counts = random.multinomial(200, chances)

    def model():
        a = numpyro.sample("concentration", dist.LogNormal(2.5, 1.5).expand((4,)).to_event())
        with numpyro.plate("row", len(counts)):
            latent = numpyro.sample("chances", ppm.DirichletTree(a, TREE))
            numpyro.sample("counts", dist.Multinomial(200, latent), obs=counts)

    draws = posterior(model)
    assert_recovers(np.log(draws["concentration"]), np.log(concentration), 0.3)
    errors = (draws["chances"].mean(0) - chances) / draws["chances"].std(0)
    assert 0.8 < errors.std() < 1.2
