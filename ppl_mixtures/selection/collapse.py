"""Blocks whose rows tie exactly, so that their density is bounded only by the prior."""

import numpy as np
from jaxtyping import Bool
from scipy.special import digamma

from ppl_mixtures.arrays import trigamma
from ppl_mixtures.blocks import Blocks, newton
from ppl_mixtures.inference.climb import Point
from ppl_mixtures.inference.counts import CountFamily
from ppl_mixtures.inference.family import Family, Penalty
from ppl_mixtures.inference.prior import Prior


def collapsed(
    blocks: Blocks, a: newton.Entries, n: newton.Counts, penalty: Penalty
) -> Bool[np.ndarray, "components blocks"]:
    """Whether a block's total is past half of that at which the weak prior stops identical rows."""
    children = blocks.total(np.ones(a.shape[1]))
    rate = min(Prior.rate, penalty.rate or np.inf)
    return 2 * rate * blocks.total(a) > n[:, None] * (children - 1) / 2 + penalty.shape * children


def tied_blocks(family: Family, a: newton.Entries, n: newton.Counts) -> Bool[np.ndarray, "components blocks"]:
    """`collapsed` for a family. Counts have probabilities, which no precision can take past one."""
    return collapsed(family.blocks, a, n, family.penalty) & (not isinstance(family, CountFamily))


def windfall(family: Family, point: Point) -> float:
    """The log likelihood that collapsed blocks gain by being narrower than the same block over all rows.

    It is negative where all rows tie, since the prior then lets the whole be narrower than its clusters.
    """
    blocks, a, n = family.blocks, point.parameters.concentration, point.sums.n
    tied = tied_blocks(family, a, n)
    if not tied.any():
        return 0.0
    pooled = newton.mode(blocks, n.sum()[None], point.sums.log_proportions.sum(0)[None], family.penalty)
    freedom = n[:, None] * (blocks.total(np.ones(a.shape[1])) - 1) / 2
    narrowing = blocks.total(a) / blocks.total(pooled)
    if (log_scale := point.parameters.log_scale) is not None:  # Sums at different scales do not pool.
        mean, variance = log_scale + digamma(a[:, -2]) - digamma(a[:, -1]), trigamma(a[:, -2:]).sum(1)
        narrowing[:, -1] = (
            np.average(variance + (mean - np.average(mean, weights=n)) ** 2, weights=n) / variance
        )
    return float((tied * freedom * np.log(narrowing)).sum())
