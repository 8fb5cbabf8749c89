"""NumPyro's NUTS on the NumPyro model, started and preconditioned from the fit."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, PRNGKeyArray
from numpyro.infer.hmc import hmc
from numpyro.infer.util import log_density

from ppl_mixtures.arrays import AnyArray, namespace
from ppl_mixtures.checks.bridge import conditioned_model, site_values
from ppl_mixtures.checks.draws import CHAINS, Draws, from_chains, logs, relabel
from ppl_mixtures.checks.laplace import Gaussian
from ppl_mixtures.checks.target import Target
from ppl_mixtures.inference.family import Parameters

WARM_UP = 300


def sample(
    target: Target, gaussian: Gaussian, n_draws: int, random: np.random.Generator
) -> tuple[Parameters, Draws]:
    """The posterior's center, and the draws of four chains."""
    mode, size = target.mode._replace(lost=None), target.coordinates.size
    noise = random.normal(size=(1000 + 4 * size, size))
    guesses = straighten(target.coordinates.parameters(gaussian.positions(noise))[0])
    # Regressing on the noise gives the best linear map with far less sampling error than a covariance.
    factor = np.linalg.lstsq(noise - noise.mean(0), guesses - guesses.mean(0))[0].T
    frame = Gaussian(guesses.mean(0), factor)
    starts = np.linalg.solve(factor, (guesses[:CHAINS] - frame.mean).T).T
    with jax.enable_x64(True):
        model, key = conditioned_model(target.rows, target.mode), jax.random.key(random.integers(2**31))
        noise, statistics = jax.device_get(_run(model, mode, frame, starts, key, -(-n_draws // CHAINS)))
    parameters = relabel(target.rows.family, bend(frame.positions(noise.reshape(-1, size)), mode), mode)
    center = bend(straighten(parameters).mean(0), mode)._replace(lost=target.mode.lost)
    return center, from_chains(parameters, jax.tree.map(np.ravel, statistics), sampler="nuts")


def straighten(draws: Parameters) -> np.ndarray:
    """Log weight ratios and log concentrations, in which a total's ridge is nearly straight.

    With `r = log(alpha / beta)`, a total is `log(alpha beta / (alpha + beta))`, `r` and `log(scale) + r`.
    """
    weights, a, log_scale, _ = draws
    if log_scale is not None:
        alpha, beta = a[..., -2], a[..., -1]
        a = np.dstack([a[..., :-2], alpha * beta / (alpha + beta), alpha / beta])
        log_scale = log_scale + np.log(alpha / beta)
    return logs(Parameters(weights / weights[:, :1], a, log_scale))[:, 1:]


def bend(positions: AnyArray, like: Parameters) -> Parameters:
    """The inverse of `straighten`. Its Jacobian from the log concentrations and log scales is one."""
    xp, start = namespace(positions), len(like.weights) - 1
    logits, log_a, centers = xp.split(positions, [start, start + like.concentration.size], -1)
    odds = xp.exp(xp.concatenate([xp.zeros_like(positions[..., :1]), logits], -1))
    weights, log_a = odds / odds.sum(-1, keepdims=True), log_a.reshape(*odds.shape, -1)
    if like.log_scale is None:
        return Parameters(weights, xp.exp(log_a))
    ratio = log_a[..., -1:]
    shapes = log_a[..., -2:-1] + xp.logaddexp(0, xp.concatenate([ratio, -ratio], -1))
    return Parameters(weights, xp.exp(xp.concatenate([log_a[..., :-2], shapes], -1)), centers - ratio[..., 0])


@jax.jit(static_argnames="length")  # type: ignore[call-overload]
def _run(
    model: Partial, like: Parameters, frame: Gaussian, starts: Array, key: PRNGKeyArray, length: int
) -> tuple[Array, dict[str, Array]]:
    def potential(noise: Array) -> Array:
        sites = site_values(bend(frame.positions(noise), like))  # type: ignore[arg-type]
        log_jacobian = sum(jnp.log(value).sum() for value in sites.values())
        return -log_density(model, (), {}, sites)[0] - log_jacobian

    def chain(start: Array, key: PRNGKeyArray) -> tuple[Array, dict[str, Array]]:
        initialize, move = hmc(potential, algo="NUTS")

        def step(state: tuple, _: None) -> tuple[tuple, tuple[Array, dict[str, Array]]]:
            new = move(state)
            return new, (
                new.z,
                {
                    "acceptance_rate": new.accept_prob,
                    "diverging": new.diverging,
                    "energy": new.energy,
                    "n_steps": new.num_steps,
                    "step_size": new.adapt_state.step_size,
                },
            )

        first = initialize(start, WARM_UP, step_size=0.3, target_accept_prob=0.85, rng_key=key)
        _, path = jax.lax.scan(step, first, length=WARM_UP + length)
        return jax.tree.map(lambda values: values[WARM_UP:], path)

    return jax.lax.map(lambda pair: chain(*pair), (starts, jax.random.split(key, CHAINS)))
