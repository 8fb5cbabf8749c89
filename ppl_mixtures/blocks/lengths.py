"""What Dirichlet blocks add to a message length, and what they gain by collapsing onto tied rows.

A message states each parameter as precisely as the rows warrant. In nats that costs

    log det(Fisher information) / 2 - log prior + (parameters / 2) (1 - log 12).

The prior here makes a block's mean uniform on the simplex and its total log-uniform over nine decades. The
fit's own Gamma prior is so vague that it would charge about 3.7 nats more for each parameter.
"""

import math

import numpy as np
from jaxtyping import Bool
from scipy.special import gammaln

from ppl_mixtures.blocks.dirichlet import Blocks
from ppl_mixtures.blocks.newton import MAX_CONCENTRATION, Curvature, Entries, PerBlock, PerComponent
from ppl_mixtures.blocks.priors import GammaPrior

LATTICE = (1 - math.log(12)) / 2
"""The cost of rounding one parameter to a lattice."""
WEAK_RATE = 1e-7
"""The rate of the default Gamma prior on a concentration."""


def block_lengths(blocks: Blocks, a: Entries, n: PerComponent, prior: GammaPrior) -> PerBlock:
    """The cost of stating each block's log concentrations."""
    information, children = Curvature.at(blocks, a, np.maximum(n, 1), prior, terms=2), blocks.children
    # The Jacobian of `log a` stands in both the information and the prior, and cancels.
    log_prior = gammaln(children) - children * np.log(blocks.total(a)) - math.log(math.log(1e9))
    return information.log_determinant() / 2 - log_prior + children * LATTICE


def is_held_by_prior(
    blocks: Blocks, a: Entries, n: PerComponent, prior: GammaPrior
) -> Bool[np.ndarray, "components blocks"]:
    """Whether a block's total is past half of that at which the weak prior stops identical rows.

    The search gives such a block no credit for being narrow.
    """
    children, rate = blocks.children, min(WEAK_RATE, prior.rate or np.inf)
    return 2 * rate * blocks.total(a) > n[:, None] * (children - 1) / 2 + prior.shape * children


def rows_tie(blocks: Blocks, n: PerComponent, sums: Entries) -> Bool[np.ndarray, "components blocks"]:
    """Whether a block's rows agree but for rounding: only then do their geometric means add up to 1."""
    return (blocks.total(np.exp(sums / (n[:, None] + 1e-300))) > 1 - 1 / MAX_CONCENTRATION) & (n[:, None] > 0)
