"""NumPyro's NUTS on the NumPyro model, started and preconditioned from the fit."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, PRNGKeyArray
from numpyro.infer.hmc import hmc
from numpyro.infer.util import log_density

from ppl_mixtures.checks.bridge import conditioned_model, site_values
from ppl_mixtures.checks.draws import CHAINS, Draws, from_chains, relabel
from ppl_mixtures.checks.laplace import Gaussian
from ppl_mixtures.checks.straight import bend, carry_over, straighten
from ppl_mixtures.checks.target import Target
from ppl_mixtures.inference.family import Parameters

WARM_UP = 300


def sample(
    target: Target, gaussian: Gaussian, n_draws: int, random: np.random.Generator
) -> tuple[Parameters, Draws]:
    """The posterior's center, and the draws of four chains."""
    mode, size = target.mode._replace(lost=None), target.coordinates.size
    frame, starts = carry_over(target.coordinates, gaussian), random.normal(size=(CHAINS, size))
    with jax.enable_x64(True):
        model, key = conditioned_model(target.rows, target.mode), jax.random.key(random.integers(2**31))
        noise, statistics = jax.device_get(_run(model, mode, frame, starts, key, -(-n_draws // CHAINS)))
    parameters = relabel(target.rows.family, bend(frame.positions(noise.reshape(-1, size)), mode), mode)
    center = bend(straighten(parameters).mean(0), mode)._replace(lost=target.mode.lost)
    return center, from_chains(parameters, jax.tree.map(np.ravel, statistics), sampler="nuts")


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
