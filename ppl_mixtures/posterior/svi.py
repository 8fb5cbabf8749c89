"""Stochastic variational inference on the NumPyro model, with the mean-field guide."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpyro.infer import Trace_ELBO

from ppl_mixtures.families import Parameters
from ppl_mixtures.models import mean_field_guide
from ppl_mixtures.posterior.gaussian import Gaussian
from ppl_mixtures.posterior.mean_field import gamma_draws
from ppl_mixtures.posterior.mixture import Draws, MixturePosterior
from ppl_mixtures.posterior.model import conditioned_model
from ppl_mixtures.posterior.target import Diagnostics, Track

STEPS = 600
AVERAGED = 300
FIRST_RATE, LAST_RATE = 0.2, 0.03
PERTURBATION = 2.0
"""How many standard deviations from the mode it starts, along every axis of the posterior."""


def sample(
    posterior: MixturePosterior, gaussian: Gaussian, n_draws: int, random: np.random.Generator
) -> tuple[Parameters, Draws]:
    """The means of the guide's optimum, and draws from it."""
    with jax.enable_x64(True):
        means, shapes, bound = optimize(posterior, gaussian, random)
    if not np.isfinite(bound):
        raise ValueError("SVI met a loss that is not finite; use fewer components, or a tighter Prior.")
    sites = {"weights": random.dirichlet(shapes.pop("weights") * means["weights"], n_draws)}
    sites |= {site: gamma_draws(means[site], shapes[site], n_draws, random) for site in shapes}
    return means, Draws(sites, Diagnostics({"sampler": "svi", "evidence_bound": bound}, {}))


def optimize(
    posterior: MixturePosterior, gaussian: Gaussian, random: np.random.Generator
) -> tuple[Parameters, Parameters, float]:
    """Adam on the evidence bound. Returns the guide's means and shapes and the bound, averaged at the end.

    The means move along the posterior's own axes. That changes no optimum, but plain steps would crawl as the
    closed forms do, and stay near any start.
    """
    model, size, n = conditioned_model(posterior), len(gaussian.mean), posterior.state.sums["n"]
    # The first shapes are of the right order, and no more.
    shapes = {site: ((1 + posterior.mode[site]).T * n).T for each in posterior.factors for site in each.sites}
    shapes["weights"] = np.array(n.sum())
    ends = np.cumsum([value.size for value in shapes.values()])

    def unravel(vector: np.ndarray) -> Parameters:
        return {
            s: vector[end - v.size : end].reshape(v.shape)
            for (s, v), end in zip(shapes.items(), ends, strict=True)
        }

    @jax.jit
    @functools.partial(jax.value_and_grad, argnums=(0, 1))
    def bound(log_means: Parameters, log_shapes: Array, seed: int) -> Array:
        guide = mean_field_guide(jax.tree.map(jnp.exp, log_means), unravel(jnp.exp(log_shapes)))
        return -Trace_ELBO().loss(jax.random.key(seed), {}, model, guide)

    log_shapes = np.log(np.concatenate([value.ravel() for value in shapes.values()]))

    def bound_and_gradient(free: np.ndarray) -> tuple[float, np.ndarray]:
        position = gaussian.positions(free[:size])
        means = posterior.point(position)
        log_means = {site: np.log(means[site]) for site in shapes}
        value, (of_means, of_shapes) = jax.device_get(bound(log_means, free[size:], random.integers(2**31)))
        return value, np.r_[posterior.chain_rule(position, of_means) @ gaussian.factor, of_shapes]

    start = np.r_[PERTURBATION * random.choice([-1, 1], size), log_shapes]
    average, mean_bound = ascend(bound_and_gradient, start, posterior.track)
    return posterior.point(gaussian.positions(average[:size])), unravel(np.exp(average[size:])), mean_bound


def ascend(
    bound_and_gradient: Callable[[np.ndarray], tuple[float, np.ndarray]], free: np.ndarray, track: Track
) -> tuple[np.ndarray, float]:
    """Adam on a noisy bound. Returns the guide's parameters and the bound, averaged over the last steps."""
    momentum, scale, average, mean_bound = 0 * free, 0 * free, 0 * free, 0.0
    for step in track(range(STEPS), "Running SVI"):
        value, gradient = bound_and_gradient(free)
        momentum += max(0.2, 1 / (step + 1)) * (gradient - momentum)
        scale += max(0.02, 1 / (step + 1)) * (gradient**2 - scale)
        rate = FIRST_RATE * (LAST_RATE / FIRST_RATE) ** min(step / (STEPS - AVERAGED), 1)
        free = free + rate * momentum / (np.sqrt(scale) + 1e-8)
        if step >= STEPS - AVERAGED:
            average, mean_bound = average + free / AVERAGED, mean_bound + value / AVERAGED
    return average, float(mean_bound)
