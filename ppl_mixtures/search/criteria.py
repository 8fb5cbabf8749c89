"""The criteria that choose among mixtures, in nats. Shorter is better.

The message length states the parameters as precisely as the rows warrant, and then the rows. Half the BIC
is its large-sample form. Both charge for a learned tree and for learned units.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ppl_mixtures.blocks.lengths import LATTICE
from ppl_mixtures.families import Family
from ppl_mixtures.fitting.e_step import State

UNIT_SPREAD = 3.0
"""The prior standard deviation of a log unit about its first guess."""


class Learned(NamedTuple):
    """Which parts of a family were learned from the rows."""

    tree: bool = False
    units: bool = False


Criterion = Callable[[Family, State, Learned], float]


def nest_length(n_leaves: int) -> float:
    """The cost of saying where a learned nest is: it joins one of about `leaves^2 / 2` pairs."""
    return math.log(math.comb(n_leaves, 2))


def tree_length(family: Family, learned: Learned) -> float:
    """The cost of stating the tree, if it was learned."""
    return learned.tree * len(family.tree.nests) * nest_length(len(family.tree.leaves))


def n_free_units(family: Family, learned: Learned) -> int:
    """The number of learned units. Their geometric mean is fixed, since the scale covers it."""
    return learned.units * (len(family.tree.leaves) - 1)


def units_length(family: Family, n_rows: float, learned: Learned) -> float:
    """The cost of stating learned units. A row has a Fisher information of about 1 on each log unit."""
    return n_free_units(family, learned) * (
        math.log(2 * math.pi * (1 + UNIT_SPREAD**2 * n_rows)) / 2 + LATTICE
    )


def message_length(family: Family, state: State, learned: Learned) -> float:
    """The length of the message that states a mixture and its rows."""
    n, size = np.maximum(state.sums["n"], 1), len(state.sums["n"])
    weights = ((size - 1) * math.log(n.sum()) - np.log(n / n.sum()).sum()) / 2
    weights += (size - 1) * LATTICE - math.lgamma(size) - math.lgamma(size + 1)
    structure = tree_length(family, learned) + units_length(family, state.sums["n"].sum(), learned)
    components = family.parameter_lengths(state.parameters, state.sums).sum()
    return float(structure + weights + components - state.log_likelihood)


def half_bic(family: Family, state: State, learned: Learned) -> float:
    """The Bayesian information criterion, halved so that it is in nats."""
    n_parameters = family.n_parameters(state.parameters) + n_free_units(family, learned)
    penalty = n_parameters * math.log(state.sums["n"].sum()) / 2
    return tree_length(family, learned) + penalty - state.log_likelihood
