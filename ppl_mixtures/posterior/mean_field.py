"""The closed-form updates beside a fit: where they lead, and draws from their factors."""

import numpy as np

from ppl_mixtures.families import Parameters
from ppl_mixtures.families.factor import ConjugateFactor
from ppl_mixtures.fitting.variational import conjugate_factors, evidence_bound, mean_field_at, update_labels
from ppl_mixtures.posterior.gaussian import Gaussian
from ppl_mixtures.posterior.mixture import Draws, MixturePosterior
from ppl_mixtures.posterior.target import Diagnostics

LONGEST_STEP = 10.0
"""In standard deviations along any axis. Further out the curvature says little."""


def has_closed_forms(posterior: MixturePosterior) -> bool:
    """Whether every sampled site has a closed-form update."""
    return all(isinstance(factor, ConjugateFactor) for factor in posterior.factors)


def fixed_point(posterior: MixturePosterior, gaussian: Gaussian) -> Parameters:
    """Where the closed-form updates would end, from one of their steps.

    They crawl, so the step's own length says nothing. But it is a gradient divided by the factors' rates,
    and the posterior's covariance turns that gradient into the distance still to go.
    """
    mean_field = mean_field_at(posterior.family, posterior.mode, posterior.rows.count)
    sums = update_labels(posterior.rows, mean_field).sums
    gradient = {"weights": sums["n"]}
    for factor in conjugate_factors(posterior.family):
        gradient |= factor.variational_gradient(mean_field.gammas, sums)
    step = posterior.chain_rule(posterior.origin, gradient) @ gaussian.factor
    step *= LONGEST_STEP / max(np.abs(step).max(), LONGEST_STEP)
    return posterior.point(posterior.origin + gaussian.factor @ step)


def sample(posterior: MixturePosterior, mean: Parameters, n_draws: int, random: np.random.Generator) -> Draws:
    """Draws from the Gamma factors with these means. The weights get a Dirichlet, as if labelled."""
    if not has_closed_forms(posterior):
        raise ValueError("method='mean_field' needs closed-form updates, which this family lacks; use 'svi'.")
    rows = posterior.rows
    mean_field = mean_field_at(rows.family, mean, rows.count)
    sites = {"weights": random.dirichlet(1 + rows.count * mean["weights"], n_draws)}
    for site, gamma in mean_field.gammas.items():
        sites[site] = gamma_draws(gamma.mean, gamma.shape, n_draws, random)
    bound = float(evidence_bound(rows.family, mean_field, update_labels(rows, mean_field)))
    return Draws(sites, Diagnostics({"sampler": "mean_field", "evidence_bound": bound}, {}))


def gamma_draws(mean: np.ndarray, shape: np.ndarray, n_draws: int, random: np.random.Generator) -> np.ndarray:
    """Draws from Gamma distributions, none of which underflows to zero."""
    return np.maximum(random.gamma(shape, mean / shape, (n_draws, *mean.shape)), np.finfo(float).tiny)
