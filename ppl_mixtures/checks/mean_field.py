"""The closed-form updates beside a fit: where they lead, and draws from their factors."""

import numpy as np

from ppl_mixtures.checks.draws import Draws
from ppl_mixtures.checks.laplace import Gaussian
from ppl_mixtures.checks.target import Target
from ppl_mixtures.inference import closed_form
from ppl_mixtures.inference.family import Parameters
from ppl_mixtures.inference.rows import Rows

LONGEST_STEP = 10.0
"""In standard deviations along any axis. Further out the curvature says little."""


def fixed_point(target: Target, gaussian: Gaussian) -> Parameters:
    """Where the closed-form updates would end, from one of their steps.

    They crawl, so the step's own length says nothing. But it is a gradient divided by the factors' rates,
    and the inverse Hessian turns that gradient into the distance still to go.
    """
    rows, mode = target.rows, target.mode
    factors = closed_form.factors_at(rows.family, mode, rows.count)
    moved = closed_form.maximize(rows.family, factors, closed_form.expect(rows, factors))
    slopes = [rows.count * (moved.weights - factors.weights)]
    slopes.append((moved.concentration.rate * (moved.concentration.mean - mode.concentration)).ravel())
    if moved.scale is not None and factors.scale is not None:
        # The scale's update has seen the new alpha and beta, whose share of its step is taken out again.
        alpha, beta = mode.concentration[:, -2:].T
        new_alpha, new_beta = moved.concentration.mean[:, -2:].T
        coupling = rows.count * moved.weights * (alpha * new_beta - beta * new_alpha) / (alpha + beta)
        slopes.append(moved.scale.rate * (moved.scale.mean - factors.scale.mean) - coupling)
    origin = target.coordinates.origin
    step = target.coordinates.pull_back(origin, np.concatenate(slopes)) @ gaussian.factor
    step *= LONGEST_STEP / max(np.abs(step).max(), LONGEST_STEP)
    return target.coordinates.point(origin + gaussian.factor @ step)


def sample(rows: Rows, mean: Parameters, n_draws: int, random: np.random.Generator) -> Draws:
    """Draws from the Gamma factors with these means. The weights get a Dirichlet, as if labelled."""
    factors = closed_form.factors_at(rows.family, mean, rows.count)

    def draw(shape: np.ndarray, rate: np.ndarray) -> np.ndarray:
        return np.maximum(random.gamma(shape, 1 / rate, (n_draws, *shape.shape)), np.finfo(float).tiny)

    weights = random.dirichlet(1 + rows.count * mean.weights, n_draws)
    log_scale = None if factors.scale is None else np.log(draw(*factors.scale))
    bound = closed_form.objective(rows.family, factors, closed_form.expect(rows, factors))
    draws = Parameters(weights, draw(*factors.concentration), log_scale)
    return Draws(draws, {"sampler": "mean_field", "evidence_bound": bound}, {})
