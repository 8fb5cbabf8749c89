"""Draws from a posterior, and the matching of their components to a fit's."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float
from numpyro.diagnostics import effective_sample_size, split_gelman_rubin
from scipy.optimize import linear_sum_assignment
from scipy.special import digamma

from ppl_mixtures.arrays import trigamma
from ppl_mixtures.inference.family import Family, Parameters

CHAINS = 4
LARGEST_R_HAT = 1.05


class Draws(NamedTuple):
    """What a sampler returns."""

    parameters: Parameters
    """With a first axis over the draws, one chain after another, and without `lost`."""
    diagnostics: dict[str, Any]
    statistics: dict[str, np.ndarray]
    """The sampler's own record of each draw."""
    n_chains: int = 1
    concern: str | None = None
    """Why the draws are not to be trusted, if so."""


def pick(draws: Parameters, index: int, lost: np.ndarray | None) -> Parameters:
    """One of the draws, with these chances of loss."""
    weights, a, log_scale, _ = draws
    return Parameters(weights[index], a[index], None if log_scale is None else log_scale[index], lost)


def relabel(family: Family, draws: Parameters, reference: Parameters) -> Parameters:
    """Renumbers each draw's components so that they best explain the rows of the reference's components."""
    n_branches, blocks = family.n_branches, family.blocks
    a, own = draws.concentration, reference.concentration
    normalizer = blocks.log_normalizer(a)[..., : family.tree.layout.n_blocks].sum(-1)
    score = blocks.mean_log(own)[:, :n_branches] @ a[..., :n_branches].swapaxes(1, 2)
    score += (np.log(draws.weights) - normalizer)[:, None]
    if family.has_total:
        own_mean, own_variance = (moment[:, None] for moment in log_total_moments(reference))
        mean, variance = (moment[:, None] for moment in log_total_moments(draws))
        score -= (np.log(variance) + (own_variance + (own_mean - mean) ** 2) / variance) / 2
    orders = [linear_sum_assignment(each, maximize=True)[1] for each in score * reference.weights[:, None]]
    return jax.tree.map(lambda field: field[np.arange(len(orders))[:, None], np.array(orders)], draws)


def log_total_moments(parameters: Parameters) -> tuple[np.ndarray, np.ndarray]:
    """The mean and variance of each component's log total."""
    alpha, beta = parameters.concentration[..., -2], parameters.concentration[..., -1]
    return parameters.log_scale + digamma(alpha) - digamma(beta), trigamma(alpha) + trigamma(beta)


def logs(parameters: Parameters) -> Float[np.ndarray, "draws entries"]:
    """Each draw's log weights, log concentrations and log scales, side by side."""
    weights, a, log_scale, _ = parameters
    parts = [np.log(weights), np.log(a).reshape(len(a), -1)]
    return np.hstack(parts if log_scale is None else [*parts, log_scale])


def from_chains(parameters: Parameters, statistics: dict[str, np.ndarray], **diagnostics: Any) -> Draws:
    """The relabelled draws of `CHAINS` Markov chains, with a verdict on their mixing."""
    several = parameters.weights.shape[1] > 1
    values = logs(parameters)[:, int(not several) :]
    chains = values.reshape(CHAINS, -1, values.shape[1])
    r_hat, ess = float(split_gelman_rubin(chains).max()), float(effective_sample_size(chains).min())
    diverging = int(statistics["diverging"].sum())
    concern = None
    if not (r_hat < LARGEST_R_HAT and ess > len(values) / 10 and diverging <= len(values) / 50):
        cause = "The data may not tell all the components apart; use fewer, a" if several else "Use a"
        concern = (
            f"The chains have not mixed: R-hat is {r_hat:.2f}, and {len(values)} draws, of which {diverging} "
            f"diverged, are worth {ess:.0f}. {cause} tighter Prior, or more draws."
        )
    diagnostics |= {"largest_r_hat": r_hat, "smallest_ess": ess, "divergences": diverging}
    return Draws(parameters, diagnostics, statistics, CHAINS, concern)
