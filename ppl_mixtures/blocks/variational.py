"""Closed-form variational updates for Dirichlet blocks whose concentrations have Gamma factors.

Throughout, a factor is Gamma(shape u, rate v), `a = u / v`, `d = digamma(u) - log u` and
`g = digamma(A) - digamma(a)`.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import digamma, gammaln

from ppl_mixtures.arrays import trigamma
from ppl_mixtures.blocks.dirichlet import Blocks
from ppl_mixtures.blocks.newton import Entries, PerBlock, PerComponent
from ppl_mixtures.blocks.priors import GammaPrior


class GammaFactor(NamedTuple):
    """Independent Gamma distributions, one for each entry of the two arrays."""

    shape: np.ndarray
    rate: np.ndarray

    @property
    def mean(self) -> np.ndarray:
        return self.shape / self.rate

    @property
    def log_gap(self) -> np.ndarray:
        """`d`, the mean of the log minus the log of the mean."""
        return digamma(self.shape) - np.log(self.shape)

    def kl_from(self, shape: float, rate: float) -> np.ndarray:
        """The KL divergence of each factor from a Gamma prior."""
        u, v = self
        return (
            (u - shape) * digamma(u)
            - gammaln(u)
            + gammaln(shape)
            + shape * np.log(v / rate)
            + u * (rate - v) / v
        )


def factor_at_mode(blocks: Blocks, a: Entries, n: PerComponent, prior: GammaPrior) -> GammaFactor:
    """The factors with the means `a`, and the shapes that the first-order update gives them for `n` rows."""
    shape = prior.shape - n[:, None] * a * blocks.mean_log(a)
    return GammaFactor(shape, shape / a)


def expected_log_constant(blocks: Blocks, factor: GammaFactor, order: int = 1) -> PerBlock:
    """`R`, the expansion in `log a` of `E[-lB(a)]`, which has no closed form.

    First order: `R = -lB(a) + sum(a g d)`. The second order adds, with `e = d^2 + trigamma(u)`,
    `sum(a^2 (trigamma(A) - trigamma(a)) e) / 2 + trigamma(A) sum_{l != m}(a_l d_l a_m d_m) / 2`.
    """
    a, d = factor.mean, factor.log_gap
    value = -blocks.log_normalizer(a) - blocks.total(a * blocks.mean_log(a) * d)
    if order == 2:
        shared = trigamma(blocks.total(a))
        own = a**2 * (blocks.spread(shared) - trigamma(a)) * (d**2 + trigamma(factor.shape))
        cross = blocks.total(a * d) ** 2 - blocks.total((a * d) ** 2)
        value += (blocks.total(own) + shared * cross) / 2
    return value


def update_concentration(
    blocks: Blocks, factor: GammaFactor, n: PerComponent, sums: Entries, prior: GammaPrior, order: int = 1
) -> GammaFactor:
    """The next factors, from `n` rows whose log proportions add up to `sums`.

    `u = u0 + n a (g + trigamma(A) sum_{m != l}(a_m d_m))` and `v = v0 - sums`. The first order drops
    the trigamma term. Where that term would make the increment negative, the first order stands in.
    """
    a = factor.mean
    slope = -blocks.mean_log(a)
    if order == 2:
        shifts = a * factor.log_gap
        others = blocks.spread(blocks.total(shifts)) - shifts
        corrected = slope + blocks.spread(trigamma(blocks.total(a))) * others
        slope = np.where(corrected > 0, corrected, slope)
    return GammaFactor(prior.shape + n[:, None] * a * slope, prior.rate - sums)


def update_scale(
    n: PerComponent,
    alpha: PerComponent,
    beta: PerComponent,
    inverse_sums: PerComponent,
    prior_shape: float,
    prior_rate: float,
) -> GammaFactor:
    """The factor of an Inverted Beta-Liouville scale, from the tangent to `log(scale + total)` at its mean.

    `u = u0 + n beta` and `v = v0 + (alpha + beta) inverse_sums`, which adds up `r / (scale + total)`.
    """
    return GammaFactor(prior_shape + n * beta, prior_rate + (alpha + beta) * inverse_sums)
