"""The pooled prior: its algebra against dense matrices and autodiff, its evidence, and its fits."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest
from numpyro.infer.util import log_density
from scipy import linalg, stats
from scipy.special import gammaln, logsumexp, softmax
from sklearn.metrics import adjusted_rand_score

import ppl_mixtures as ppm
from ppl_mixtures.blocks import Blocks
from ppl_mixtures.blocks.pooling import Effects, Information, Laplace
from ppl_mixtures.blocks.priors import BetaPrimePrior, GammaPrior
from ppl_mixtures.families.pooled_prior import PooledPrior
from ppl_mixtures.fitting.e_step import e_step
from ppl_mixtures.fitting.rows import Rows
from tests.simulation import draw_tree

Counts, Proportions = ppm.DirichletTreeMultinomialMixture, ppm.NestedDirichletMixture
Amounts = ppm.InvertedBetaLiouvilleMixture
TREE = ppm.Tree.from_newick("((x1,x2),(x3,x4,x5),x6);")
VARIANCES = np.array([2.0, 1.3, 0.4, 0.2])


def projections(block, size):
    """For each effect, the matrix that takes the flattened logs to it, and how many logs share each value."""
    within = (block[:, None] == block) / np.bincount(block)[block]
    across, children = np.full((size, size), 1 / size), np.tile(np.bincount(block)[block], size)
    return [
        (np.kron(across, within), size * children),
        (np.kron(across, np.eye(len(block)) - within), size),
        (np.kron(np.eye(size) - across, within), children),
        (np.kron(np.eye(size) - across, np.eye(len(block)) - within), 1),
    ]


def covariance(block, size, variances):
    return sum(v * m * matrix for v, (matrix, m) in zip(variances, projections(block, size), strict=True))


def two_clusters(kind, n_rows=60, seed=0):
    random = np.random.default_rng(seed)
    a = random.uniform(3, 12, len(TREE.branches)) * np.exp([[0.0] * 8, [1, -1, 0, 0, 0, 1, -1, 0.5]])
    x = np.vstack([draw_tree(TREE, each, n_rows // 2, random) for each in a])
    if kind is Counts:
        return random.multinomial(200, x)
    return x * random.gamma(20, size=(len(x), 1)) if kind is Amounts else x


def types_among_rare_taxa(n_rare, n_types):
    random, labels = np.random.default_rng(1), np.arange(60) % n_types
    a = np.tile(np.r_[np.full(10, 3.0), np.full(n_rare, 0.03)], (2, 1))
    a[0, :5] = a[1, 5:10] = 0.01
    return np.array([random.multinomial(1500, random.dirichlet(a[k])) for k in labels]), labels


@pytest.mark.parametrize("size", [1, 2, 5])
@pytest.mark.parametrize("block", [np.zeros(7, int), np.array([0, 1, 0, 2, 1, 1, 2, 2, 2])])
def test_the_algebra_agrees_with_dense_matrices(block, size):
    random, blocks = np.random.default_rng(size), Blocks(block, block.max() + 1)
    a, diagonal, logs = random.uniform(1, 3, (3, size, len(block)))
    prior = Effects.of(blocks, 0.3, VARIANCES)
    information = Information.of(blocks, a, diagonal, 0.9 / blocks.total(a * a / diagonal))
    laplace, spread = Laplace(prior, information), covariance(block, size, VARIANCES)
    shared = linalg.block_diag(*(np.outer(s, s) * (block[:, None] == block) for s in information.shared))
    precision = np.linalg.inv(spread) + np.diag(diagonal.ravel()) - shared

    normal = stats.multivariate_normal(np.full(a.size, 0.3), spread)
    assert prior.log_density(logs) == pytest.approx(normal.logpdf(logs.ravel()))
    np.testing.assert_allclose(prior.gradient(logs).ravel(), np.linalg.solve(spread, 0.3 - logs.ravel()))
    np.testing.assert_allclose(np.tile(prior.curvature(size), size), np.linalg.inv(spread).diagonal())
    np.testing.assert_allclose(laplace.solve(logs).ravel(), np.linalg.solve(precision, logs.ravel()))
    assert laplace.log_determinant() == pytest.approx(np.linalg.slogdet(precision)[1])
    determined = np.eye(a.size) - np.linalg.inv(spread @ precision)
    freedom = [np.trace(matrix @ determined) for matrix, _ in projections(block, size)]
    np.testing.assert_allclose(laplace.freedom, freedom, atol=1e-10)


def test_the_numpyro_twin_has_the_same_density_and_draws_from_it():
    block = TREE.layout.block
    prior = PooledPrior(0.1, 1e-7, 0.3, VARIANCES, 2, block)
    with jax.enable_x64(True):
        twin = prior.distribution()
        a = np.asarray(twin.sample(jax.random.key(0), (20_000,)))
        density = jax.jit(lambda twin, a: twin.log_prob(a))(twin, a[:5])
    np.testing.assert_allclose(density, (prior.log_density(a[:5]) - np.log(a[:5])).sum((1, 2)))
    logs = np.log(a).reshape(len(a), -1)
    np.testing.assert_allclose(logs.mean(0), 0.3, atol=0.06)
    np.testing.assert_allclose(np.cov(logs.T), covariance(block, 2, VARIANCES), atol=0.12)


@pytest.mark.parametrize(
    ("kind", "model"),
    [
        (Counts, ppm.models.dirichlet_tree_multinomial_mixture),
        (Proportions, ppm.models.nested_dirichlet_mixture),
    ],
)
def test_the_gradient_is_that_of_the_numpyro_model_and_the_fit_is_its_mode(kind, model):
    x = two_clusters(kind)
    fit = kind(2, tree=TREE, tol=1e-8, random_state=0).fit(x)
    family, mode = fit.result_.family, fit.result_.parameters
    assert isinstance(family.priors["concentration"], PooledPrior)

    def log_posterior(logs):
        sites = {"weights": mode["weights"], "concentration": jax.numpy.exp(logs)}
        return log_density(model, (x,), fit.model_arguments(), sites)[0] + logs.sum()

    away = mode["concentration"] * np.random.default_rng(0).uniform(0.7, 1.4, (2, 8))
    with jax.enable_x64(True):
        gradient = jax.jit(jax.grad(log_posterior))
        at_mode, expected = gradient(np.log(mode["concentration"])), gradient(np.log(away))
    state = e_step(Rows(family, fit.read_table(x).values), mode | {"concentration": away})
    np.testing.assert_allclose(family.gradient(*state[:2])[2:], np.ravel(expected), rtol=1e-6)
    np.testing.assert_allclose(at_mode, 0, atol=1e-2)


def test_the_evidence_of_counts_agrees_with_importance_sampling_and_is_highest_at_the_fitted_variances():
    x, block = two_clusters(Counts), TREE.layout.block
    fit = Counts(2, tree=TREE, tol=1e-8, random_state=0).fit(x)
    family, mode, labels = fit.result_.family, fit.result_.parameters, fit.predict(x)
    prior, counts = family.priors["concentration"], TREE.layout.branch_sums(x.astype(float))
    member, logs = block[:, None] == np.arange(3), np.log(mode["concentration"])

    def log_likelihood(logs):
        a = np.exp(logs)[..., labels, :]
        of_totals = gammaln((a + counts) @ member) - gammaln(a @ member)
        return (gammaln(a + counts) - gammaln(a)).sum((-2, -1)) - of_totals.sum((-2, -1))

    sums = e_step(Rows(family, fit.read_table(x).values), mode).sums
    laplace = Laplace(prior.effects, family.factors[0].expand(mode["concentration"], sums)[1])
    spread = np.array([laplace.solve(unit).ravel() for unit in np.eye(16).reshape(-1, 2, 8)])
    proposal = stats.multivariate_t(logs.ravel(), spread, df=10, seed=0)
    draws = proposal.rvs(4000)
    ratios = log_likelihood(draws.reshape(-1, 2, 8)) - log_likelihood(logs) - proposal.logpdf(draws)

    def evidence(variances):
        normal = stats.multivariate_normal(np.full(16, prior.center), covariance(block, 2, variances))
        return logsumexp(ratios + normal.logpdf(draws)) - np.log(len(draws))

    ours = prior.effects.log_density(logs) + (16 * np.log(2 * np.pi) - laplace.log_determinant()) / 2
    assert ours == pytest.approx(evidence(prior.variances), abs=0.5)  # Laplace errs by 0.3 here.

    def with_hyperprior(variances):
        return evidence(variances) - (np.log(variances) + [4, 4, 0.25, 0.25] / variances).sum() / 2

    for factors in (*(1 + 0.5 * np.eye(4)), *1 / (1 + 0.5 * np.eye(4))):
        assert with_hyperprior(prior.variances * factors) < with_hyperprior(prior.variances)


@pytest.mark.parametrize("n_rare", [50, 800, 3000])
@pytest.mark.parametrize("n_types", [1, 2])
def test_rare_taxa_neither_hide_types_nor_make_them(n_rare, n_types):
    counts, labels = types_among_rare_taxa(n_rare, n_types)
    fit = Counts("density", tree="flat", random_state=0).fit(counts)
    assert fit.n_components_ == n_types
    assert adjusted_rand_score(labels, fit.predict(counts)) == 1


@pytest.mark.parametrize("kind", [Proportions, Amounts])
@pytest.mark.parametrize("n_types", [1, 2])
def test_wide_continuous_tables_show_types_that_differ_in_a_few_parts(kind, n_types):
    random, labels = np.random.default_rng(0), np.arange(40) % n_types
    a = np.tile(random.uniform(5, 20, 200), (2, 1))
    a[1, :20] *= 2.2
    fit = kind("density", tree="flat", random_state=0).fit(x := random.gamma(a[labels]))
    assert fit.n_components_ == n_types
    assert adjusted_rand_score(labels, fit.predict(x)) == 1


def test_taxa_that_are_absent_from_a_component_have_a_bounded_posterior():
    counts, _ = types_among_rare_taxa(200, 2)
    fit = Counts(2, tree="flat", random_state=0).fit(counts := np.c_[counts, np.zeros((60, 5), int)])
    a = fit.result_.parameters["concentration"]
    assert a[:, -5:].min() > 1e-4
    assert a[:, -5:].max() < a[:, 10:-5].mean()


@pytest.mark.parametrize("precision", [0.5, 50, 5e4])
def test_ample_counts_give_the_maximum_likelihood_fit(precision):
    random = np.random.default_rng(0)
    means = np.array([[0.7, 0.1, 0.15, 0.05], [0.05, 0.15, 0.1, 0.7]])[: 1 + (precision > 1)]
    counts = random.multinomial(10**6, np.vstack([random.dirichlet(precision * m, 1500) for m in means]))
    fits = (Counts(len(means), tree="flat", prior=p, random_state=0).fit(counts) for p in ("weak", None))
    np.testing.assert_allclose(*(np.sort(fit.concentration_, None) for fit in fits), rtol=0.005)


@pytest.mark.parametrize("precision", [1, 1e3, 1e6])
def test_a_hundred_rows_of_proportions_are_near_the_maximum_likelihood_fit(precision):
    x = np.random.default_rng(0).dirichlet(precision * softmax(np.arange(5) / 2), 100)
    weak, none = (Proportions(1, tree="flat", prior=p).fit(x).concentration_ for p in ("weak", None))
    np.testing.assert_allclose(weak, none, rtol=0.02)


def test_units_do_not_matter():
    x = two_clusters(Amounts)
    one, other = (Amounts(2, tree=TREE, random_state=0).fit(y) for y in (x, x * [1e6, 1, 1e-3, 5, 1, 1]))
    np.testing.assert_allclose(one.concentration_, other.concentration_, rtol=1e-3)


def test_only_the_default_is_pooled_and_only_without_ample_rows():
    def prior(x, **settings):
        weights = settings.pop("weights", None)
        fit = Proportions(1, tree="flat", **settings).fit(x, sample_weight=weights)
        return fit.result_.family.priors["concentration"]

    x = two_clusters(Proportions)
    assert isinstance(prior(x), PooledPrior)
    assert prior(x, prior=ppm.Prior()) == prior(x, method="closed_form") == GammaPrior(0.1, 1e-7)
    assert prior(np.tile(x, (3, 1))) == prior(x, weights=np.full(60, 3)) == GammaPrior(0.1, 1e-7)
    assert not prior(x, prior=None).is_proper


@pytest.mark.parametrize("kind", [Counts, Amounts])
def test_the_objective_rises_and_a_warm_start_stays(kind):
    fit = kind(tree="flat", warm_start=True, random_state=0).fit(x := two_clusters(kind))
    assert fit.converged_
    assert np.diff(fit.history_).min() > -1e-8
    before = fit.message_length_
    assert fit.fit(x).message_length_ == pytest.approx(before, abs=0.05)


def test_the_closed_forms_stand_still_at_the_pooled_mode_and_know_their_distance_from_the_prior():
    fit = Proportions(2, tree=TREE, tol=1e-10, random_state=0).fit(x := two_clusters(Proportions))
    family, mode = fit.result_.family, fit.result_.parameters
    factor, sums = family.factors[0], e_step(Rows(family, x), mode).sums
    start = factor.variational_start(mode, sums["n"])
    after = factor.variational_update(start, sums, order=1)["concentration"]
    np.testing.assert_allclose(after.mean, mode["concentration"], rtol=1e-5)

    gammas = stats.gamma(start["concentration"].shape, scale=1 / start["concentration"].rate)
    a = gammas.rvs((4000, 2, 8), random_state=0)
    gaps = gammas.logpdf(a) + np.log(a) - family.priors["concentration"].log_density(a)
    assert factor.variational_kl(start) == pytest.approx(gaps.sum((1, 2)).mean(), abs=0.15)


def test_the_prior_is_saved_and_must_suit_the_fit(tmp_path):
    fit, path = Counts(2, tree=TREE, random_state=0).fit(two_clusters(Counts)), tmp_path / "fit.json"
    fit.save(path)
    mode, loaded = fit.result_.parameters, ppm.load(path)
    assert loaded.result_.family.log_prior(mode) == fit.result_.family.log_prior(mode)
    assert loaded.model_arguments()["priors"]["concentration"].event_shape == (2, 8)
    saved = json.loads(path.read_text())
    for edit in [
        {"n_components": 3},
        {"block_of_branch": [0] * 8},
        {"block_of_branch": []},
        {"variances": [1, 1, -1, 1]},
        {"variances": [1, 1]},
        {"center": [0, 1]},
    ]:
        path.write_text(
            json.dumps(saved | {"priors": {"concentration": saved["priors"]["concentration"] | edit}})
        )
        with pytest.raises(ValueError, match=r"fit\.json"):
            ppm.load(path)


def test_a_fit_of_format_1_keeps_its_half_cauchy_prior():
    fit = ppm.load(Path(__file__).parents[1] / "estimators/saved/format_1_counts.json")
    assert fit.result_.family.priors["concentration"] == BetaPrimePrior(0.5, 0.5)


def test_with_zeros_and_missing_cells_plain_clusters_are_those_of_the_unpooled_fit():
    x = two_clusters(Proportions)
    x[x < 0.02], x[::12, 2] = 0, np.nan
    fit = Proportions(tree=TREE, random_state=0).fit(x)
    # Without pooling, the second component saves only about the 3 nats that it must.
    unpooled = Proportions(2, tree=TREE, prior=ppm.Prior(), random_state=0).fit(x)
    assert isinstance(fit.result_.family.priors["concentration"], PooledPrior)
    assert fit.converged_
    assert fit.n_components_ == 2
    assert adjusted_rand_score(unpooled.predict(x), fit.predict(x)) == 1
