"""The closed-form variational updates of a whole mixture, as published but for their errors.

Every parameter of a `ConjugateFactor` has a Gamma factor, and any other takes its M-step. The updates need
about four steps for each unit of a block's total concentration, so they serve to teach and to check; `fit_em`
reaches the same point in far fewer.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import numpy as np
from jaxtyping import Bool
from scipy.special import digamma

from ppl_mixtures.blocks.newton import PerComponent
from ppl_mixtures.families import Family, Parameters, Sums
from ppl_mixtures.families.factor import PHANTOM_ROWS, ConjugateFactor, Variational
from ppl_mixtures.fitting.e_step import State, e_step
from ppl_mixtures.fitting.rows import Rows

Free = Bool[np.ndarray, " components"]
Arrays = TypeVar("Arrays")


class MeanField(NamedTuple):
    """The variational posterior: Gamma factors for some sites, and point estimates for the others."""

    gammas: Variational
    points: Parameters

    @property
    def mean(self) -> Parameters:
        return self.points | {site: gamma.mean for site, gamma in self.gammas.items()}


class VariationalResult(NamedTuple):
    posterior: MeanField
    history: list[float]
    converged: bool


def conjugate_factors(family: Family) -> list[ConjugateFactor]:
    """The factors that have closed-form updates."""
    return [factor for factor in family.factors if isinstance(factor, ConjugateFactor)]


def mean_field_at(family: Family, parameters: Parameters, count: float) -> MeanField:
    """The posterior with these means, and the shapes that the first-order updates give for `count` rows."""
    gammas = Variational()
    for factor in conjugate_factors(family):
        gammas |= factor.variational_start(parameters, count * parameters["weights"])
    return MeanField(gammas, {site: value for site, value in parameters.items() if site not in gammas})


def update_labels(
    rows: Rows, posterior: MeanField, order: int = 1, offset: PerComponent | float = 0.0
) -> State:
    """The update of the labels' factor: an E-step with the expected log densities."""
    for factor in conjugate_factors(rows.family):
        offset = offset + factor.variational_offset(posterior.gammas, order)
    return e_step(rows, posterior.mean, offset=offset)


def update_parameters(family: Family, posterior: MeanField, sums: Sums, order: int = 1) -> MeanField:
    """The updates of all the other factors, from the sums of `update_labels`."""
    n = sums["n"] + PHANTOM_ROWS
    gammas, points = Variational(), {"weights": n / n.sum()}
    for factor in family.factors:
        if isinstance(factor, ConjugateFactor):
            gammas |= factor.variational_update(posterior.gammas, sums, order)
        else:
            points |= factor.m_step(posterior.mean, sums)
    return MeanField(gammas, points)


def update_weights(
    n: PerComponent, free: Free, prior_counts: PerComponent
) -> tuple[PerComponent, PerComponent]:
    """The weights during a split, and how far the mean of their logs lies from the log of their means.

    Free weights are `n / N`. The fixed ones share the rest by a Dirichlet factor, whose concentrations
    are `prior_counts + n`.
    """
    n = n + PHANTOM_ROWS
    counts = np.where(free, 0, prior_counts + n)
    weights, log_gap = n / n.sum(), np.zeros(len(n))
    if not free.all():
        fixed, total = counts[~free], counts.sum()
        weights[~free] = weights[~free].sum() * fixed / total
        log_gap[~free] = digamma(fixed) - digamma(total) - np.log(fixed / total)
    return weights, log_gap


def keep_fixed(new: Arrays, old: Arrays, free: Free) -> Arrays:
    """`new` for the free components and `old` for the others, in every array."""
    return jax.tree.map(lambda a, b: np.where(free, a.T, b.T).T, new, old)


def evidence_bound(family: Family, posterior: MeanField, state: State) -> float:
    """The evidence lower bound. It rests on an expansion, so it is no true bound and may fall a little."""
    return state.log_likelihood + sum(
        -factor.variational_kl(posterior.gammas)
        if isinstance(factor, ConjugateFactor)
        else factor.log_prior(posterior.points)
        for factor in family.factors
    )


def fit_variational(
    rows: Rows,
    start: Parameters,
    *,
    order: int,
    tolerance: float,
    max_steps: int,
    free: Free | None = None,
    on_step: Callable[[], object] = lambda: None,
) -> VariationalResult:
    """Repeats the updates, for the `free` components only if those are given.

    It has converged when the bound would gain under `tolerance` nats in another hundred such steps.
    """
    family, history = rows.family, list[float]()
    posterior = mean_field_at(family, start, rows.count)
    prior_counts, log_gap = rows.count * start["weights"], np.zeros(len(start["weights"]))
    for _ in range(max_steps):
        on_step()
        state = update_labels(rows, posterior, order, log_gap)
        history.append(float(evidence_bound(family, posterior, state)))
        if len(history) > 10 and 10 * np.ptp(history[-11:]) < tolerance:
            return VariationalResult(posterior, history, True)
        updated = update_parameters(family, posterior, state.sums, order)
        if free is not None:
            updated = keep_fixed(updated, posterior, free)
            updated.points["weights"], log_gap = update_weights(state.sums["n"], free, prior_counts)
        posterior = updated
    return VariationalResult(posterior, history, False)
