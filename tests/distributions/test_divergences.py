import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import scipy.special
from numpy.testing import assert_allclose
from numpyro.distributions import kl_divergence
from numpyro.infer import TraceMeanField_ELBO

from ppl_mixtures import distributions as ppm
from ppl_mixtures.trees import Tree
from tests.distributions import oracles
from tests.distributions.oracles import FOUR, FOUR_CONCENTRATION

OTHER = np.array([2, 2, 3, 3, 6, 2.0])
P, Q = ppm.DirichletTree(FOUR_CONCENTRATION, FOUR), ppm.DirichletTree(OTHER, FOUR)


def test_to_and_from_a_dirichlet():
    dirichlet, on_tree = dist.Dirichlet(np.array([1, 2, 3, 4.0])), [1, 2, 3, 4, 3, 7]
    assert kl_divergence(P, dirichlet) == pytest.approx(
        oracles.kl(FOUR, FOUR_CONCENTRATION, on_tree), rel=1e-5
    )
    assert kl_divergence(dirichlet, P) == pytest.approx(
        oracles.kl(FOUR, on_tree, FOUR_CONCENTRATION), rel=1e-5
    )
    distance = ppm.bhattacharyya_distance(dirichlet.expand([2]), dist.Dirichlet(np.ones(4)))
    assert_allclose(distance, [oracles.bhattacharyya(Tree.flat(4), [1, 2, 3, 4], [1] * 4)] * 2, rtol=1e-5)


def test_the_same_topology_written_another_way_is_the_same_tree():
    swapped = Tree.from_nested({"B": ["c", "d"], "A": ["a", "b"]}).with_leaf_order(list("abcd"))
    other = ppm.DirichletTree(dict(a=2, b=2, c=3, d=3, A=6, B=2), swapped)
    assert kl_divergence(P, other) == pytest.approx(oracles.kl(FOUR, FOUR_CONCENTRATION, OTHER), rel=1e-5)


@pytest.mark.parametrize(
    ("p", "q", "message"),
    [
        (P, ppm.DirichletTree(OTHER, Tree.cascade(4)), "different trees"),
        (P, ppm.DirichletTree(OTHER, FOUR.with_leaf_order(["x2", "x1", "x3", "x4"])), "different orders"),
        (P, ppm.DirichletTree(OTHER, FOUR.with_leaf_order(["x1", "x3", "x2", "x4"])), "different trees"),
        (P, dist.Dirichlet(np.ones(3)), "different trees"),
        (P, ppm.InvertedBetaLiouville(OTHER, 1, 1, tree=FOUR), "positive vector"),
        (ppm.InvertedDirichlet([1, 2, 3]), ppm.InvertedBetaLiouville([1, 2], 3, 3, units=[1, 2]), "units"),
    ],
)
def test_no_closed_form(p, q, message):
    for divergence in kl_divergence, ppm.hellinger_distance:
        with pytest.raises(NotImplementedError, match=message):
            divergence(p, q)


def test_mean_field_elbo_uses_the_closed_form_or_falls_back():
    def site(distribution):
        with numpyro.plate("rows", 200):
            numpyro.sample("x", distribution)

    def loss(prior):
        elbo = TraceMeanField_ELBO()
        return (
            jax.jit(lambda key: elbo.loss(key, {}, lambda: site(prior), lambda: site(P)))(jax.random.key(0))
            / 200
        )

    exact = oracles.kl(FOUR, FOUR_CONCENTRATION, [1, 1, 1, 1, 2, 2])
    assert loss(dist.Dirichlet(np.ones(4))) == pytest.approx(exact, rel=1e-5)
    assert 1e-4 < abs(loss(ppm.DirichletTree(np.ones(4), Tree.flat(4))) - exact) < 0.2


def test_pairwise_table():
    a = np.stack([FOUR_CONCENTRATION, OTHER, OTHER * 1e6])
    distributions = ppm.DirichletTree(a, FOUR)
    distances = np.array([[oracles.bhattacharyya(FOUR, p, q) for q in a] for p in a])
    assert_allclose(ppm.pairwise(ppm.bhattacharyya_kernel, distributions), np.exp(-distances), rtol=1e-4)
    assert_allclose(
        ppm.pairwise(ppm.hellinger_distance, distributions), np.sqrt(-np.expm1(-distances)), rtol=1e-4
    )
    table = ppm.pairwise(kl_divergence, distributions, ppm.DirichletTree(a[:2], FOUR))
    assert_allclose(table, [[oracles.kl(FOUR, p, q) for q in a[:2]] for p in a], rtol=1e-4)


def test_pairwise_table_of_traced_distributions_with_shared_units():
    a = np.array([[1.0, 2], [5, 3]])
    table = jax.jit(lambda distributions: ppm.pairwise(kl_divergence, distributions))(
        ppm.InvertedBetaLiouville(a, 2, 3, units=[1, 9])
    )
    assert_allclose(table, [[oracles.kl(Tree.flat(2), p, q) for q in a] for p in a], atol=1e-5)


def test_hellinger_gradient_at_zero_is_zero():
    gradient = jax.jit(jax.grad(lambda a: ppm.hellinger_distance(ppm.DirichletTree(a, FOUR), Q)))(OTHER)
    assert_allclose(gradient, 0)


def total_divergences(p, q):
    """KL and Bhattacharyya between two totals, by Gauss-Legendre on panels that crowd around both modes."""
    modes, steps = (
        [np.log(scale * alpha / beta) for alpha, beta, scale in (p, q)],
        np.geomspace(1e-4, 1e4, 200),
    )
    edges = np.unique(np.add.outer(modes, [steps, -steps]))
    nodes, weights = np.polynomial.legendre.leggauss(16)
    half = np.diff(edges)[:, None] / 2
    t, weights = np.longdouble(edges[:-1, None] + half * (nodes + 1)), half * weights

    def log_density(alpha, beta, scale):
        log_odds = t - np.log(np.longdouble(scale))
        constant = float(oracles.log_beta(oracles.exact([alpha, beta])))
        return np.float64(-alpha * np.logaddexp(0, -log_odds) - beta * np.logaddexp(0, log_odds) - constant)

    log_p, log_q = log_density(*p), log_density(*q)
    kl = (weights * np.exp(log_p) * (log_p - log_q)).sum()
    return kl, -scipy.special.logsumexp((log_p + log_q) / 2, b=weights)


def test_totals_with_different_scales():
    p = np.array([[0.01, 0.02, 1], [1e6, 2e6, 1], [5, 1e6, 1e6], [0.5, 40, 1e-3]])
    q = np.array([[0.03, 0.01, 50], [2e6, 2e6, 0.5 + 2**-11], [6, 1e3, 1e3], [30, 2, 1e2]])
    expected = np.array([total_divergences(*pair) for pair in zip(p, q, strict=True)]).T
    for x64, limit in (False, 1e-3), (True, 1e-8):
        with jax.enable_x64(x64):
            distributions = [ppm.InvertedBetaLiouville([1, 2], *totals.T) for totals in (p, q)]
            assert_allclose(
                [kl_divergence(*distributions), ppm.bhattacharyya_distance(*distributions)],
                expected,
                rtol=limit,
                atol=limit,
            )


def test_gradients_in_the_scale_where_the_scales_meet():
    def divergences(totals):
        distributions = ppm.InvertedBetaLiouville([1, 2], *totals), ppm.InvertedBetaLiouville([1, 2], 3, 8, 2)
        return kl_divergence(*distributions), ppm.bhattacharyya_distance(*distributions)

    point, move = np.array([5.0, 6.0, 2.0]), np.array([0.5, -1, 1])
    ahead, behind = (total_divergences(point + step * move, (3, 8, 2)) for step in (1e-4, -1e-4))
    slopes = jax.jit(lambda point: jax.jvp(divergences, (point,), (move,))[1])(point)
    assert_allclose(slopes, np.subtract(ahead, behind) / 2e-4, rtol=1e-3)
