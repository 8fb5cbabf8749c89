"""What users may pass, and what they are told when it is wrong."""

import re

import jax
import numpy as np
import pandas as pd
import pytest
from numpy import inf, nan

from ppl_mixtures import distributions as ppm
from tests.distributions.oracles import FOUR, FOUR_CONCENTRATION

LAW = ppm.DirichletTree(FOUR_CONCENTRATION, FOUR)
TWO = ppm.DirichletTree([FOUR_CONCENTRATION] * 2, FOUR)
IBL = ppm.InvertedBetaLiouville
MISTAKES = {
    "DirichletTree's `concentration` is -3.0 at index [1, 4] ('L'); make it positive and finite": lambda: (
        ppm.DirichletTree([[1] * 6, [1, 1, 1, 1, -3, 1]], FOUR)
    ),
    "is inf at index [0] ('x1')": lambda: ppm.DirichletTree([inf, 1, 1, 1, 1, 1], FOUR),
    "has shape (4,); give it a last axis of length 6": lambda: ppm.DirichletTree([1] * 4, FOUR),
    "lacks 'b' and has the unknown names 'c'": lambda: ppm.DirichletTree({"a": 1, "c": 1}, "(a,b);"),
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
    "`value` has shape (1,); give it a last axis of length 4": lambda: LAW.log_prob([1.0]),
    "`value` (3,), its own (2,)": lambda: TWO.log_prob(np.full((3, 4), 0.25)),
    "`counts` is -1.0 at index [2] ('x3')": lambda: LAW.posterior([1, 1, -1, 1]),
    "Mixture's `weights` is -0.5 at index [0]": lambda: ppm.Mixture([-0.5, 1.5], TWO),
    "The sum of Mixture's `weights` is 0.0": lambda: ppm.Mixture([0, 0], TWO),
    "has batch shape (2,); give it a last batch axis of length 3": lambda: ppm.Mixture([1, 1, 1], TWO),
    "pass one distribution, batched": lambda: ppm.Mixture([1, 1], [LAW, LAW]),
    "`value` has shape (5, 3)": lambda: ppm.Mixture([1, 1], TWO).log_prob(np.ones((5, 3))),
    "pass total_count[..., None]": lambda: ppm.Mixture(
        [1, 1], ppm.DirichletTreeMultinomial([1] * 6, FOUR, [3, 4])
    ),
    "pairwise's `p` is a single law": lambda: ppm.pairwise(ppm.hellinger_distance, LAW),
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
    law = IBL(a, a, 1.5, units=a)
    assert law.concentration is law.alpha is law.units is a
    assert ppm.Mixture(a, law).weights is a
    assert ppm.NestedDirichlet(a, a[:1], "((a,b),c);").branch_concentration.tolist() == [*a, a[0]]


def test_labelled_columns_are_matched_by_name():
    table = pd.DataFrame([[0.4, 0.3, 0.2, 0.1]], columns=FOUR.leaves[::-1])
    shuffled = ppm.DirichletTree(pd.Series(FOUR_CONCENTRATION, FOUR.branches)[::-1], FOUR)
    for law in shuffled, ppm.Mixture([1, 1], TWO):
        assert float(law.log_prob(table)[0]) == pytest.approx(3.22253, abs=1e-4)


def test_integers_are_read_as_floats():
    whole = ppm.DirichletTree(jax.numpy.array([1, 2, 3, 4, 5, 6]), FOUR)
    assert whole.log_prob([0.1, 0.2, 0.3, 0.4]) == ppm.DirichletTree(np.arange(1.0, 7), FOUR).log_prob(
        [0.1, 0.2, 0.3, 0.4]
    )
