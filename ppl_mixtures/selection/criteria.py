"""Message length and BIC, in nats: shorter is better.

The message states the parameters to the precision that the data warrant, and then the data:

    -log likelihood + log det(Fisher information) / 2 - log prior + (parameters / 2) (1 - log 12).

Its prior makes a block's mean uniform on the simplex and its total log-uniform over nine decades. The
fit's own Gamma prior is so vague that it would charge about 3.7 nats more for each parameter. Counts
are stated with their default prior, since a uniform mean is far from that of a sparse table.
"""

import math

import numpy as np
from scipy.special import gammaln

from ppl_mixtures.blocks import newton
from ppl_mixtures.inference.climb import Point
from ppl_mixtures.inference.counts import SPARSE_PENALTY
from ppl_mixtures.inference.family import LOSS_PRIOR, Family, Parameters
from ppl_mixtures.inference.sweep import Sums
from ppl_mixtures.inference.update import log_loss_prior, scale_information

ROUNDING = (1 - math.log(12)) / 2
"""The cost of stating a parameter on a lattice."""


def block_lengths(information: newton.Curvature, a: newton.Entries) -> newton.PerBlock:
    """The cost of stating each block's log concentrations."""
    blocks = information.blocks
    children = blocks.total(np.ones(a.shape[-1]))
    # The Jacobian of `log a` stands in both the information and the prior, and cancels.
    log_prior = gammaln(children) - children * np.log(blocks.total(a)) - math.log(math.log(1e9))
    return information.log_determinant() / 2 - log_prior + children * ROUNDING


def nest_length(n_leaves: int) -> float:
    """The cost of saying where a learned nest is: it joins one of about `leaves^2 / 2` pairs."""
    return math.log(math.comb(n_leaves, 2))


def tree_length(family: Family) -> float:
    """The cost of stating the tree, if it was learned."""
    return family.tree_is_learned * len(family.tree.nests) * nest_length(len(family.tree.leaves))


def component_lengths(family: Family, parameters: Parameters, sums: Sums) -> newton.Counts:
    """The cost of stating each component's parameters."""
    _, a, log_scale, lost = parameters
    n = np.maximum(sums.n, 1)
    if sums.cells is not None and sums.tallies is not None:
        information = sums.cells.information(a, sums.tallies, family.penalty).log_determinant() / 2
        entries = np.log(a) - SPARSE_PENALTY.log_density(a) + ROUNDING
        # Sparse counts may say less about a block than the prior does; it then costs nothing.
        return np.maximum(information + family.blocks.total(entries), 0).sum(1)
    lengths = block_lengths(newton.Curvature.at(family.blocks, a, n, family.penalty), a).sum(1)
    if log_scale is not None:
        mean, variance = family.scale_prior
        information = np.maximum(scale_information(family.penalty, a[:, -2:], n)[0], 0) + 1 / variance
        lengths += (np.log(2 * np.pi * variance * information) + (log_scale - mean) ** 2 / variance) / 2
        lengths += ROUNDING
    if lost is not None:
        chance = np.where(lost > 0, lost, 0.5)
        information = (n[:, None] + sum(LOSS_PRIOR)) * chance * (1 - chance)
        lengths += np.where(lost > 0, np.log(information) / 2 - log_loss_prior(chance) + ROUNDING, 0).sum(1)
    return lengths


def message_length(family: Family, point: Point) -> float:
    """The length of the message for a mixture and its rows, given the tree and the units."""
    n, size = np.maximum(point.sums.n, 1), len(point.sums.n)
    weights = ((size - 1) * math.log(n.sum()) - np.log(n / n.sum()).sum()) / 2
    weights += (size - 1) * ROUNDING - math.lgamma(size) - math.lgamma(size + 1)
    return float(
        component_lengths(family, point.parameters, point.sums).sum() + weights - point.sums.log_likelihood
    )


def count_parameters(parameters: Parameters) -> int:
    weights, a, log_scale, lost = parameters
    extra = (0 if log_scale is None else log_scale.size) + (0 if lost is None else np.count_nonzero(lost))
    return int(len(weights) - 1 + a.size + extra)


def half_bic(family: Family, point: Point) -> float:
    """The Bayesian information criterion, halved so that it is in nats."""
    return count_parameters(point.parameters) * math.log(point.sums.n.sum()) / 2 - point.sums.log_likelihood
