"""NumPyro's NUTS on the NumPyro model, started and preconditioned from the fit."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpyro.infer.hmc import hmc
from numpyro.infer.util import log_density

from ppl_mixtures.families import Parameters
from ppl_mixtures.posterior.convergence import CHAINS, diagnose
from ppl_mixtures.posterior.export import MAX_CELLS
from ppl_mixtures.posterior.gaussian import Gaussian
from ppl_mixtures.posterior.mixture import Draws, MixturePosterior
from ppl_mixtures.posterior.model import conditioned_model

WARM_UP = 300


def sample(
    posterior: MixturePosterior, gaussian: Gaussian, n_draws: int, random: np.random.Generator
) -> Draws:
    """The draws of four chains."""
    model, length, size = conditioned_model(posterior), WARM_UP - (-n_draws // CHAINS), len(gaussian.mean)

    if size**2 > MAX_CELLS:
        raise ValueError(
            f"The fit has {size:,} parameters, too many for the dense covariance that guides NUTS; use "
            "method='calibrated', or merge rare columns."
        )

    def potential(noise: Array, gaussian: Gaussian) -> Array:
        draws, [log_jacobian] = posterior.coordinates.parameters(
            gaussian.mean + noise[None] @ gaussian.factor.T
        )
        sites: Parameters = {site: value[0] for site, value in draws.items()}
        of_logs = sum(jnp.log(value).sum() for site, value in sites.items() if site != "weights")
        return -log_density(model, (), {}, sites)[0] - log_jacobian - of_logs

    initialize, move = hmc(potential_fn_gen=lambda gaussian: lambda noise: potential(noise, gaussian))
    settings = {"step_size": 0.3, "target_accept_prob": 0.85}
    start = jax.jit(lambda z, key, *args: initialize(z, WARM_UP, model_args=args, rng_key=key, **settings))
    move, kept = jax.jit(move), []
    with jax.enable_x64(True):
        arguments = jax.device_put((Gaussian(gaussian.mean, gaussian.factor @ np.eye(size)),))
        for step in posterior.track(range(CHAINS * length), "Running NUTS"):
            if step % length == 0:
                state = start(random.normal(size=size), jax.random.key(random.integers(2**31)), *arguments)
            state = move(state, arguments)
            record = {
                "noise": state.z,
                "acceptance_rate": state.accept_prob,
                "diverging": state.diverging,
                "energy": state.energy,
                "n_steps": state.num_steps,
                "step_size": state.adapt_state.step_size,
            }
            kept += [jax.device_get(record)] if step % length >= WARM_UP else []
    by_draw = {name: np.array([draw[name] for draw in kept]) for name in kept[0]}
    positions = gaussian.positions(by_draw.pop("noise"))
    return posterior.draws(positions, diagnose(posterior.monitored(positions), by_draw, sampler="nuts"))
