"""Many rows may take a shortcut. They must score as they do a few at a time, where they cannot."""

import jax
import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose

from ppl_mixtures import distributions as ppm
from ppl_mixtures.distributions.tree_density import SHORTCUT_CELLS
from ppl_mixtures.trees import Tree
from tests.distributions.oracles import FOUR

A = np.float32([1, 5, 1.5, 2.5, 3, 4])
COPIES = SHORTCUT_CELLS // 4
FAMILIES = {
    "flat": lambda a: ppm.DirichletTree(a[:4], Tree.flat(4), validate_args=False),
    "positive": lambda a: ppm.InvertedBetaLiouville(a, 3, 4, tree=FOUR),
    "mixture": lambda a: ppm.Mixture([1, 2], ppm.DirichletTree(a * np.float32([[1], [2]]), FOUR)),
}
ORDINARY = [0.1, 0.2, 0.3, 0.4]


@pytest.mark.usefixtures("quick_compilation")
@pytest.mark.parametrize("name", FAMILIES)
def test_values_and_gradients_do_not_depend_on_the_number_of_rows(name):
    def score(a, x):
        return FAMILIES[name](a).log_prob(x)

    @jax.jit
    def last_two(a, x):
        """The scores with and without a gradient, and the gradient of an ordinary row beside an odd one."""
        scores, pull_back = jax.vjp(lambda a: score(a, x)[-2:], a)
        return score(a, x)[-2:], scores, pull_back(np.float32([1, 0]))[0] * a

    rows = [[0.4, 0.3, 0.2, 0.1], [0, 0.5, 0.2, 0.3], [0.5, 0, 0.2, 0.3], [-0.1, 0.6, 0.2, 0.3]]
    rows += [[nan, 0.5, 0.2, 0.3], [1e-30, 0.5, 0.2, 0.3]] + [[inf, 1, 1, 1]] * (name != "flat")
    for a, row in [(A, row) for row in rows] + [(1e6 * A, rows[0])]:
        many = np.float32([ORDINARY] * COPIES + [row])
        for got, expected in zip(last_two(a, many), last_two(a, many[-2:]), strict=True):
            assert_allclose(got, expected, rtol=1e-5, atol=1e-4, equal_nan=False, err_msg=str(row))


@pytest.mark.parametrize("name", ["flat", "mixture"])
def test_under_grad_and_vmap_one_form_is_still_chosen(name):
    def scores(a, x):
        return jax.vmap(lambda a, x: FAMILIES[name](a).log_prob(x))(a, x).sum()

    batches = np.stack([A, A]), np.float32([[ORDINARY] * COPIES] * 2)
    assert "cond[" in str(jax.make_jaxpr(jax.grad(scores, (0, 1)))(*batches))
