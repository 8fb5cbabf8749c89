import numpy as np
import pytest
from scipy import stats

import ppl_mixtures as ppm
from ppl_mixtures.families import Compositions
from ppl_mixtures.search.rounding import Grid


@pytest.mark.parametrize("sd", [1e-4, 1e-3, 0.1])
def test_a_tied_column_is_overstated_by_the_log_of_its_step_times_its_density(sd):
    random = np.random.default_rng(0)
    x = np.column_stack([np.repeat([0.1, 0.0, 0.11], [30, 10, 20]), random.uniform(1, 2, 60)])
    shares = (np.arange(60) < 40)[None] * 1.0
    found = Grid.of(x, np.ones(60)).overstatement(shares, np.array([[(sd / 0.1) ** 2, 1e-12]]))
    assert found == pytest.approx(30 * max(stats.norm.logpdf(0, scale=sd) + np.log(0.01), 0))


def test_relative_variances_are_those_of_the_logs_of_draws():
    tree = ppm.Tree.from_newick("((a,b),c);")
    a = np.array([[3.0, 5.0, 2.0, 20.0]])
    random = np.random.default_rng(0)
    inner, outer = random.dirichlet(a[0, :2], 200_000), random.dirichlet(a[0, 2:], 200_000)
    draws = np.column_stack([inner * outer[:, 1:], outer[:, 0]])
    found = Compositions(tree, {}).relative_variances({"concentration": a})
    np.testing.assert_allclose(found[0], np.log(draws).var(0), rtol=0.02)
