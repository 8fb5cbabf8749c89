"""Small fits that the tests share."""

import copy
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.posterior import Case, simulate
from ppl_mixtures import Tree
from ppl_mixtures.fitting.rows import Rows
from ppl_mixtures.posterior.mixture import MixturePosterior

TREE = Tree.from_newick("((x1,x2)L,(x3,x4,x5)R);")
COMPOSITIONS = Case(TREE, 600, spread=0.9)
VECTORS = COMPOSITIONS._replace(has_total=True)


def fitted(case, seed):
    simulation = simulate(case, seed)
    return simulation.estimator.fit(simulation.x), simulation.x


def posterior_of(fit, x):
    values = fit.read_table(x, fit.result_.columns).values
    return MixturePosterior(Rows(fit.result_.family, values), fit.result_.parameters)


def with_parameters(fit, **changes):
    changed = copy.copy(fit)
    changed.result_ = replace(fit.result_, parameters=fit.result_.parameters | changes)
    return changed


@pytest.fixture(scope="session")
def compositions():
    return fitted(COMPOSITIONS, 0)


@pytest.fixture(scope="session")
def vectors():
    return fitted(VECTORS, 1)


@pytest.fixture(scope="session")
def untidy():
    """A fit with units, zeros, row weights and an empty row."""
    _, x, _, estimator = simulate(VECTORS._replace(n_rows=300, zero_share=0.1), 1)
    weights = np.random.default_rng(0).integers(0, 4, len(x))
    x[7] = np.nan
    return estimator.set_params(units=[1, 2, 1, 0.5, 3]).fit(x, sample_weight=weights), x, weights
