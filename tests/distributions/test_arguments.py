"""What users may pass, and what they are told when it is wrong."""

import re

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose
from numpyro.infer import MCMC, NUTS
from numpyro.infer.util import log_density
from scipy.special import softmax

from ppl_mixtures import ZeroCensored
from ppl_mixtures import distributions as ppm
from tests.distributions import oracles
from tests.distributions.oracles import FOUR, FOUR_CONCENTRATION

ONE = ppm.DirichletTree(FOUR_CONCENTRATION, FOUR)
TWO = ppm.DirichletTree([FOUR_CONCENTRATION] * 2, FOUR)
IBL = ppm.InvertedBetaLiouville
MISTAKES = {
    "DirichletTree's `concentration` is -3.0 at index [1, 4] ('L'); make it positive and finite": lambda: (
        ppm.DirichletTree([[1] * 6, [1, 1, 1, 1, -3, 1]], FOUR)
    ),
    "is inf at index [0] ('x1')": lambda: ppm.DirichletTree([inf, 1, 1, 1, 1, 1], FOUR),
    "has shape (4,); give it a last axis of length 6": lambda: ppm.DirichletTree([1] * 4, FOUR),
    "lacks the columns 'b'": lambda: ppm.DirichletTree({"a": 1, "c": 1}, "(a,b);"),
    "has the keys 'a', 'b'; give one": lambda: ppm.DirichletTree({"a": 1, "b": 1}, "(x1,x2);"),
    "`logits` is nan at index [1] ('b')": lambda: ppm.DirichletTree.from_logits([0, nan], 1, "(a,b);"),
    "`mean` is 0.0 at index [0] ('a')": lambda: ppm.DirichletTree.from_mean([0, 1], 1, "(a,b);"),
    "`precision` is -1.0 at index [2] ('root')": lambda: ppm.DirichletTree.from_mean(
        [1] * 4, [1, 1, -1], FOUR
    ),
    "pass precision[..., None]": lambda: ppm.DirichletTree.from_mean(np.ones((5, 4)), np.ones(5), FOUR),
    "`concentration` got the batch shapes": lambda: ppm.DirichletTree(
        {"a": [1, 1], "b": [1, 1, 1]}, "(a,b);"
    ),
    "`concentration` is ['a', 'b']; pass a number": lambda: ppm.DirichletTree(["a", "b"], "(a,b);"),
    "`concentration` is [[1], [1, 2]]; pass": lambda: ppm.DirichletTree([[1], [1, 2]], "(a,b);"),
    "DirichletTree's `tree` is None; pass a Tree": lambda: ppm.DirichletTree([1, 1], None),
    "NestedDirichlet's `nest_concentration` is 0.0 at index [1] ('R')": lambda: ppm.NestedDirichlet(
        [1] * 4, [1, 0], FOUR
    ),
    "GeneralizedDirichlet's `concentration0` is nan at index [1]": lambda: ppm.GeneralizedDirichlet(
        [1, 1], [1, nan]
    ),
    "InvertedBetaLiouville's `beta` is -2.0; make it": lambda: IBL([1, 2], 1, -2),
    "InvertedBetaLiouville's `units` is 0.0 at index [1] ('x2')": lambda: IBL([1, 2], 1, 2, units=[1, 0]),
    "`concentration` has shape (); give it a last axis of length 2": lambda: IBL(1, 1, 2),
    "`alpha` (2,), `beta` (3,)": lambda: IBL([1, 2], [1, 1], [1, 1, 1]),
    "InvertedDirichlet's `concentration` is -1.0 at index [2]": lambda: ppm.InvertedDirichlet([1, 1, -1]),
    "`total_count` is 2.5; use a whole number": lambda: ppm.DirichletTreeMultinomial([1] * 6, FOUR, 2.5),
    "`total_count` is 3000000000; keep it within": lambda: ppm.DirichletTreeMultinomial(
        [1] * 6, FOUR, 3 * 10**9
    ),
    "`value` has shape (1,); give it a last axis of length 4": lambda: ONE.log_prob([1.0]),
    "`value` (3,), its own (2,)": lambda: TWO.log_prob(np.full((3, 4), 0.25)),
    "`counts` is -1.0 at index [2] ('x3')": lambda: ONE.posterior([1, 1, -1, 1]),
    "Mixture's `weights` is -0.5 at index [0]": lambda: ppm.Mixture([-0.5, 1.5], TWO),
    "The sum of Mixture's `weights` is 0.0": lambda: ppm.Mixture([0, 0], TWO),
    "has batch shape (2,); give it a last batch axis of length 3": lambda: ppm.Mixture([1, 1, 1], TWO),
    "pass one distribution, batched": lambda: ppm.Mixture([1, 1], [ONE, ONE]),
    "`value` has shape (5, 3)": lambda: ppm.Mixture([1, 1], TWO).log_prob(np.ones((5, 3))),
    "pass total_count[..., None]": lambda: ppm.Mixture(
        [1, 1], ppm.DirichletTreeMultinomial([1] * 6, FOUR, [3, 4])
    ),
    "pairwise's `p` has no batch axis": lambda: ppm.pairwise(ppm.hellinger_distance, ONE),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_explained(message):
    with pytest.raises(ValueError, match=re.escape(message)):
        MISTAKES[message]()


def test_known_parameters_are_checked_inside_jit_too():
    with pytest.raises(ValueError, match=r"`beta` is -1\.0"):
        jax.jit(lambda alpha: IBL([1, 2], alpha, -1))(1.0)


def test_numpy_parameters_keep_their_digits():
    a = np.array([1 + 1e-12, 2, 3])
    distribution = IBL(a, a, 1.5, units=a)
    assert distribution.concentration is distribution.alpha is distribution.units is a
    assert ppm.Mixture(a, distribution).weights is a
    assert ppm.NestedDirichlet(a, a[:1], "((a,b),c);").branch_concentration.tolist() == [*a, a[0]]


NAMED = pd.Series([2.0, 3, 4], ["sand", "silt", "clay"])
SOIL = ppm.DirichletTree(np.stack([NAMED, NAMED + 1]), "(sand,silt,clay);")


@pytest.mark.parametrize(
    "distribution",
    [
        ppm.DirichletTree(NAMED[::-1], SOIL.tree),
        IBL(NAMED, 2, 3),
        ppm.InvertedDirichlet({**NAMED, "divisor": 2}),
        ppm.Mixture([1, 2], SOIL),
        ppm.Mixture([1, 2], SOIL.mask(np.array([True, True]))),
        ppm.Mixture([1, 2], ZeroCensored(SOIL, 0.01)),
    ],
)
def test_labels_are_matched_by_name_or_refused(distribution):
    row = pd.Series([0.5, 0.3, 0.2], ["Clay", "Silt", "Sand"])
    expected = distribution.log_prob(np.array([0.2, 0.3, 0.5]))
    for value in row, row.to_dict(), row.to_frame().T, row.to_frame().T.astype("Float64"):
        assert_allclose(distribution.log_prob(value), expected, atol=1e-5)
    with pytest.raises(ValueError, match="lacks the columns 'clay'"):
        distribution.log_prob(row.rename({"Clay": "mud"}))


def test_labelled_parameters_are_matched_to_each_other():
    assert ppm.DirichletTree(NAMED[::-1], SOIL.tree).concentration.tolist() == [2, 3, 4]
    assert ppm.GeneralizedDirichlet(NAMED, NAMED[::-1]).concentration0.tolist() == [2, 3, 4]
    assert IBL(NAMED, 1, 1, units=NAMED[::-1]).units.tolist() == [2, 3, 4]


def model_of(build, x, mask=True):
    def model():
        size = numpyro.sample("size", dist.LogNormal())
        with numpyro.plate("rows", len(x)), numpyro.handlers.mask(mask=mask):
            numpyro.sample("x", build(size * np.ones(3)), obs=np.array(x))

    return model


def plain(a):
    return ppm.DirichletTree(a, SOIL.tree)


def mixed(a):
    return ppm.Mixture([1, 1], plain(a * np.array([[1], [2]])))


def counted(a):
    return ppm.DirichletTreeMultinomial(a, SOIL.tree)


@pytest.mark.parametrize(
    ("build", "row", "message"),
    [
        (plain, [0, 0.4, 0.6], r"is 0.0 at index \[0, 0\] \('sand'\).*ZeroCensored"),
        (mixed, [0.4, 0, 0.6], r"is 0.0 at index \[0, 1\] \('silt'\).*ZeroCensored"),
        (lambda a: IBL(a, 2, 2), [0, 4, 6], "ZeroCensored"),
        (plain, [20, 30, 50], "is 100 at index .*divide each row"),
        (plain, [nan, 0.5, 0.5], "mask its row"),
        (counted, [0.2, 0.3, 0.5], "for proportions, use DirichletTree"),
        (counted, [2, 3, 5], "pass total_count=counts.sum"),
    ],
)
def test_data_that_a_site_cannot_take_get_the_remedy(build, row, message):
    def potential(size):
        return log_density(model_of(build, [row, row]), (), {}, {"size": size})[0]

    with pytest.raises(ValueError, match=message):
        jax.eval_shape(potential, 2.0)


def test_the_remedy_comes_from_a_sampler_and_masked_rows_need_none():
    x = [[0.2, 0.3, 0.5], [0, 0.4, 0.6]]
    with pytest.raises(ValueError, match="ZeroCensored"):
        MCMC(NUTS(model_of(plain, x)), num_warmup=1, num_samples=1).run(jax.random.key(0))
    assert np.isfinite(log_density(model_of(plain, x, np.array([True, False])), (), {}, {"size": 2.0})[0])
    assert np.isfinite(log_density(model_of(plain, x), (), {}, {"size": 1.0})[0])


@pytest.mark.parametrize("tree", [SOIL.tree, oracles.random_tree(np.random.default_rng(0), 9)])
def test_mean_and_precision(tree):
    rng, nodes = np.random.default_rng(0), oracles.children(tree)
    logits, precision = rng.normal(size=(5, len(tree.branches))) + 900, rng.uniform(1, 9, (5, len(nodes)))
    known = ppm.DirichletTree.from_logits(logits, precision, tree)
    for node, branches in enumerate(nodes):
        assert_allclose(
            known.concentration[:, branches], softmax(logits[:, branches], 1) * precision[:, [node]]
        )

    @jax.jit
    def traced(logits, mean, precision):
        counts = ppm.DirichletTreeMultinomial
        return counts.from_logits(logits, precision, tree, 7), counts.from_mean(mean, precision, tree, 7)

    for counts in traced(logits, 100 * known.mean, precision):
        assert_allclose(counts.concentration, known.concentration, rtol=1e-3)
        assert counts.total_count == 7
    by_name = dict(zip(["root", *tree.nests[::-1]], precision.T[::-1], strict=True))
    assert_allclose(ppm.DirichletTree.from_logits(logits, by_name, tree).concentration, known.concentration)


def test_integers_are_read_as_floats():
    whole = ppm.DirichletTree(jax.numpy.array([1, 2, 3, 4, 5, 6]), FOUR)
    assert whole.log_prob([0.1, 0.2, 0.3, 0.4]) == ppm.DirichletTree(np.arange(1.0, 7), FOUR).log_prob(
        [0.1, 0.2, 0.3, 0.4]
    )
