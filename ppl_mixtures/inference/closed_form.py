"""The closed-form variational updates of a whole mixture, as published but for their errors.

Every concentration, alpha, beta and scale has a Gamma factor. The updates need about four steps for each
unit of a block's total concentration, so they serve to teach and to check; `climb` reaches the same
point in far fewer.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from ppl_mixtures.blocks.variational import GammaFactor, expected_log_constant, update_concentration
from ppl_mixtures.inference.family import Family, Parameters
from ppl_mixtures.inference.rows import Rows
from ppl_mixtures.inference.sweep import PerComponent, Sums, summarize
from ppl_mixtures.inference.update import keep_fixed, log_loss_prior, total_share, update_lost, update_weights


class Factors(NamedTuple):
    """The variational posterior."""

    weights: PerComponent
    concentration: GammaFactor
    """The tree's branches and, if the family has a total, alpha and beta."""
    scale: GammaFactor | None = None
    lost: Float[np.ndarray, "components branches"] | None = None

    @property
    def mean(self) -> Parameters:
        log_scale = None if self.scale is None else np.log(self.scale.mean)
        return Parameters(self.weights, self.concentration.mean, log_scale, self.lost)


class Run(NamedTuple):
    factors: Factors
    history: list[float]
    converged: bool


def factors_at(family: Family, parameters: Parameters, count: float) -> Factors:
    """Factors with these means, and the shapes that the first-order updates give them for `count` rows."""
    weights, a, log_scale, lost = parameters
    n = count * weights
    shape = family.penalty.shape - n[:, None] * a * family.blocks.mean_log(a)
    scale = None
    if log_scale is not None:
        scale_shape = family.penalty.shape + n * a[:, -1]
        scale = GammaFactor(scale_shape, scale_shape / np.exp(log_scale))
    return Factors(weights, GammaFactor(shape, shape / a), scale, lost)


def scale_prior(family: Family) -> tuple[float, float]:
    """The shape and rate of the conjugate prior that the closed forms need on the scale."""
    penalty = family.penalty
    return penalty.shape, penalty.rate / np.exp(penalty.log_scale_mean)


def update_scale(
    n: PerComponent,
    alpha: PerComponent,
    beta: PerComponent,
    inverse_sums: PerComponent,
    prior_shape: float,
    prior_rate: float,
) -> GammaFactor:
    """The scale's factor, from the tangent to `log(scale + total)` at the scale's current mean.

    `u = u0 + n beta` and `v = v0 + (alpha + beta) inverse_sums`, which adds up `r / (scale + total)`.
    """
    return GammaFactor(prior_shape + n * beta, prior_rate + (alpha + beta) * inverse_sums)


def expect(rows: Rows, factors: Factors, order: int = 1, log_gap: PerComponent | float = 0.0) -> Sums:
    """The update of the labels' factor: a pass in which `R` takes the place of `-lB(a)`."""
    blocks, mean = rows.family.blocks, factors.mean
    constants = expected_log_constant(blocks, factors.concentration, order)
    bonus = log_gap + (constants + blocks.log_normalizer(mean.concentration)).sum(1)
    if factors.scale is not None:
        bonus += mean.concentration[:, -1] * factors.scale.log_gap
    return summarize(rows, mean, bonus=bonus)


def maximize(family: Family, factors: Factors, sums: Sums, order: int = 1) -> Factors:
    """The updates of all other factors, from the sums of `expect`."""
    mean, scale = factors.mean, factors.scale
    statistics = sums.log_proportions.copy()
    if scale is not None:
        statistics[:, -1] += sums.n * scale.log_gap
    # Sums of log proportions are negative; those that stand in for rows with zeros might not be.
    statistics = np.minimum(statistics, 0)
    concentration = update_concentration(
        family.blocks, factors.concentration, sums.n, statistics, family.penalty, order
    )
    if scale is not None:  # It must see the new alpha and beta: updated side by side, the three diverge.
        alpha, beta = concentration.mean[:, -2:].T
        inverse_sums = np.maximum(sums.n - total_share(mean, sums), 0) / scale.mean
        scale = update_scale(sums.n, alpha, beta, inverse_sums, *scale_prior(family))
    weights, _ = update_weights(sums.n, np.ones(len(sums.n), bool), sums.n)
    return Factors(weights, concentration, scale, None if mean.lost is None else update_lost(mean.lost, sums))


def objective(family: Family, factors: Factors, sums: Sums) -> float:
    """The evidence bound. It rests on an expansion, so it is no true bound and may fall a little."""
    value = (
        sums.log_likelihood - factors.concentration.kl_from(family.penalty.shape, family.penalty.rate).sum()
    )
    if factors.scale is not None:
        value -= factors.scale.kl_from(*scale_prior(family)).sum()
    if factors.lost is not None:
        value += log_loss_prior(factors.lost[factors.lost > 0]).sum()
    return float(value)


def iterate(
    rows: Rows,
    factors: Factors,
    *,
    order: int,
    tolerance: float,
    max_steps: int,
    free: Bool[np.ndarray, " components"] | None = None,
    on_step: Callable[[], object] = lambda: None,
) -> Run:
    """Repeats the updates, for the `free` components only if those are given.

    It has converged when the objective would gain under `tolerance` nats in another hundred such steps.
    """
    family, history = rows.family, list[float]()
    prior_counts, log_gap = rows.count * factors.weights, np.zeros(len(factors.weights))
    for _ in range(max_steps):
        on_step()
        sums = expect(rows, factors, order, log_gap)
        history.append(objective(family, factors, sums))
        if len(history) > 10 and 10 * np.ptp(history[-11:]) < tolerance:
            return Run(factors, history, True)
        updated = maximize(family, factors, sums, order)
        if free is not None:
            weights, log_gap = update_weights(sums.n, free, prior_counts)
            updated = keep_fixed(updated, factors, free)._replace(weights=weights)
        factors = updated
    return Run(factors, history, False)
