"""The mode of the blocks' posterior given their sums, and the curvature there. NumPy, float64.

With `n` rows, `S` the sums of their log proportions and a Gamma(shape, rate) prior, the mode in `log a`
maximises the concave function

    Phi(a) = -n lB(a) + sum((S - rate) a + shape log a),

whose Hessian in each block is `z - diag(q)`, with `q = n trigamma(a) + shape / a^2`, `z = n trigamma(A)`.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ppl_mixtures.arrays import trigamma
from ppl_mixtures.blocks.dirichlet import Blocks
from ppl_mixtures.blocks.priors import GammaPrior

Entries = Float[np.ndarray, "components entries"]
PerBlock = Float[np.ndarray, "components blocks"]
PerComponent = Float[np.ndarray, " components"]

MAX_CONCENTRATION = 1e12
"""Past this, float64 cannot tell a block's spread from rounding error."""
MIN_CONCENTRATION = 1e-8
MOST_STEPS = 60
START, ROUGH = 0.03, 0.1
"""The tolerances of a start, and of a mode that a later step will improve anyway."""


class Curvature(NamedTuple):
    """Minus the Hessian of Phi, `diag(q) - z`, which the Sherman-Morrison formula inverts in linear time."""

    blocks: Blocks
    q: Entries
    z: PerBlock
    slack: PerBlock
    """`1 - z sum(1 / q)`, positive but for rounding."""

    @classmethod
    def at(
        cls, blocks: Blocks, a: Entries, n: PerComponent, prior: GammaPrior, terms: int = 5
    ) -> "Curvature":
        """`terms` is as in `trigamma`."""
        q = n[:, None] * trigamma(a, terms) + prior.shape / (a * a)
        z = n[:, None] * trigamma(blocks.total(a), terms)
        return cls(blocks, q, z, np.maximum(1 - z * blocks.total(1 / q), 1e-15))

    def solve(self, vector: Entries) -> Entries:
        shared = self.z * self.blocks.total(vector / self.q) / self.slack
        return (vector + self.blocks.spread(shared)) / self.q

    def log_determinant(self) -> PerBlock:
        return self.blocks.total(np.log(self.q)) + np.log(self.slack)


def expected_sums(blocks: Blocks, a: Entries, n: PerComponent, prior: GammaPrior) -> Entries:
    """The sums at which `a` is the mode. The gradient of Phi is `S` minus these."""
    return n[:, None] * blocks.mean_log(a) - prior.shape / a + prior.rate


def log_likelihood(blocks: Blocks, a: Entries, n: PerComponent, sums: Entries) -> PerBlock:
    """`sum(S a) - n lB(a)`: the rows' log likelihood but for a term that no tree or parameter changes."""
    return blocks.total(sums * a) - n[:, None] * blocks.log_normalizer(a)


def rough_mode(blocks: Blocks, n: PerComponent, sums: Entries, prior: GammaPrior) -> Entries:
    """About the mode, from `a = exp(digamma(a)) + offset`.

    The offset is 1/2 for a large `a`, which makes the equations linear. Small entries then get their own.
    """
    rows = n[:, None]
    typical, by_prior = np.exp(np.maximum(sums / rows, -600)), 1 + 2 * prior.shape / (rows + prior.shape)
    shortfall = np.maximum(1 - blocks.total(typical), 1 / MAX_CONCENTRATION) + prior.rate / rows
    powers = typical * blocks.spread((by_prior * blocks.children - 1) / 2 / shortfall)
    small = np.minimum(powers, 1e3)
    return powers + by_prior * (1 / np.log1p(1 / small) - small)


def shorten(blocks: Blocks, change: Entries) -> Entries:
    """Cuts each block's relative change so that no entry loses over 90%."""
    if change.min() >= -0.9:
        return change
    worst = np.full((len(change), blocks.size), 0.9)
    np.maximum.at(worst.T, blocks.of_entry, -change.T)
    return change * blocks.spread(0.9 / worst)


def mode(
    blocks: Blocks,
    n: PerComponent,
    sums: Entries,
    prior: GammaPrior,
    start: Entries | None = None,
    tolerance: float = 1e-4,
) -> Entries:
    """Maximises Phi by Newton's method, until a step changes no entry by more than the share `tolerance`.

    The error that is left is about the square of that.
    """
    a = rough_mode(blocks, n, sums, prior) if start is None else start
    for _ in range(MOST_STEPS):
        step = Curvature.at(blocks, a, n, prior, terms=2).solve(sums - expected_sums(blocks, a, n, prior))
        # Along a block's total, Phi is nearly `c log A - d A`, whose maximum one step in `1 / A` finds.
        totals = blocks.total(a)
        growth = blocks.total(step) / totals
        rotation = shorten(blocks, step / a - blocks.spread(growth))
        totals = np.minimum(1 / np.maximum(1 - growth, 0.1), MAX_CONCENTRATION / totals)
        before, a = a, np.maximum(a * (1 + rotation) * blocks.spread(totals), MIN_CONCENTRATION)
        if abs(a / before - 1).max() < tolerance + 1e-13 * a.max():  # Large totals add rounding noise.
            break
    return a
