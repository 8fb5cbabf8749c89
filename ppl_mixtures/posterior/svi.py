"""Stochastic variational inference on the NumPyro model, with the family of `models.mean_field_guide`."""

from collections.abc import Callable, Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpyro.distributions import Dirichlet, Gamma
from numpyro.infer.util import log_density
from scipy.special import gammaincinv, ndtr

from ppl_mixtures.families import Parameters
from ppl_mixtures.families.reparameterization import Sites
from ppl_mixtures.posterior.gaussian import Gaussian
from ppl_mixtures.posterior.mean_field import gamma_draws
from ppl_mixtures.posterior.mixture import Draws, MixturePosterior
from ppl_mixtures.posterior.model import conditioned_model
from ppl_mixtures.posterior.target import Diagnostics, Track

STEPS = 240
AVERAGED = 140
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
    size, n = len(gaussian.mean), posterior.state.sums["n"]
    # The first shapes are of the right order, and no more.
    first = {site: ((1 + posterior.mode[site]).T * n).T for each in posterior.factors for site in each.sites}
    first["weights"] = np.array(n.sum())
    cuts = np.cumsum([value.size for value in first.values()])[:-1]
    bound = jax.jit(jax.value_and_grad(partial(_bound, conditioned_model(posterior)), (0, 1)))
    ends = np.cumsum([posterior.mode[site].size for site in first])
    normals = mirrored_noise(ends[-1], random)

    def guide(free: np.ndarray) -> tuple[np.ndarray, Parameters, Parameters]:
        position, shapes = (
            gaussian.positions(free[:size]),
            zip(first, np.split(np.exp(free[size:]), cuts), strict=True),
        )
        return (
            position,
            posterior.point(position),
            {site: each.reshape(first[site].shape) for site, each in shapes},
        )

    def bound_and_gradient(free: np.ndarray) -> tuple[float, np.ndarray]:
        position, means, shapes = guide(free)
        logs = ({site: np.log(each[site]) for site in first} for each in (means, shapes))
        level = dict(zip(first, np.split(ndtr(next(normals)), ends[:-1]), strict=True))
        noise = {site: _log_gamma(shape, level[site]) for site, shape in _gamma_shapes(means, shapes).items()}
        value, (of_means, of_shapes) = jax.device_get(bound(*logs, noise))
        of_position = posterior.chain_rule(position, of_means) @ gaussian.factor
        return value, np.concatenate([of_position, *(of_shapes[site].ravel() for site in first)])

    start = [PERTURBATION * random.choice([-1, 1], size), *(np.log(each).ravel() for each in first.values())]
    average, mean_bound = ascend(bound_and_gradient, np.concatenate(start), posterior.track)
    return *guide(average)[1:], mean_bound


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


def _bound(
    model: Callable[[], None], log_means: Sites, log_shapes: Sites, noise: dict[str, tuple[Array, Array]]
) -> Array:
    """The evidence lower bound at one draw from the guide, which moves smoothly with its parameters.

    The gradient in the shapes flows only through the draw. The rest is zero on average, and only adds noise.
    """
    means, shapes = jax.tree.map(jnp.exp, (log_means, log_shapes))
    draws, log_guide, held = {}, 0.0, _gamma_shapes(means, jax.lax.stop_gradient(shapes))
    for site, shape in _gamma_shapes(means, shapes).items():
        log_draw, slope = noise[site]
        draw = means[site] * jnp.exp(log_draw + slope * (shape / jax.lax.stop_gradient(shape) - 1))
        draws[site] = draw / draw.sum() if site == "weights" else draw
        factor = Dirichlet(held[site]) if site == "weights" else Gamma(held[site], held[site] / means[site])
        log_guide += factor.log_prob(draws[site]).sum()
    return log_density(model, (), {}, draws)[0] - log_guide


def _gamma_shapes(means: Sites, shapes: Sites) -> Sites:
    """The weights' Dirichlet has one shape, its total. It is Gamma variables divided by their sum."""
    return shapes | {"weights": shapes["weights"] * means["weights"]}


def mirrored_noise(size: int, random: np.random.Generator) -> Iterator[np.ndarray]:
    """Standard Normal noise for each step. Every second step mirrors the last, which cancels most of it."""
    while True:
        yield (noise := random.normal(size=size))
        yield -noise


def _log_gamma(shape: np.ndarray, level: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The log of a Gamma draw with a mean of one, and its slope in the log shape at a fixed quantile.

    Compiling JAX's sampler would take longer than all the rest of the work.
    """
    level, step = level.reshape(shape.shape), 1e-3
    here, ahead = (np.log(gammaincinv(s, level) / s + 1e-100) for s in (shape, shape * np.exp(step)))
    return here, (ahead - here) / step
