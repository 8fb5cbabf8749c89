"""SVI on the NumPyro model, which shares no likelihood code for complete rows with the fit."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax.tree_util import Partial
from jaxtyping import Array, PRNGKeyArray
from numpyro.infer import Trace_ELBO

from ppl_mixtures.checks.bridge import conditioned_model, from_sites, site_values
from ppl_mixtures.checks.draws import Draws, pick, relabel
from ppl_mixtures.checks.laplace import Gaussian
from ppl_mixtures.checks.straight import bend, carry_over
from ppl_mixtures.checks.target import Target
from ppl_mixtures.inference.family import Parameters
from ppl_mixtures.models import mean_field_guide

Sites = dict[str, Array]

STEPS = 600
AVERAGED = 300
FIRST_RATE, LAST_RATE = 0.2, 0.03
PERTURBATION = 2.0
"""How many standard deviations from the mode it starts, along every axis of the posterior."""


def sample(
    target: Target, gaussian: Gaussian, n_draws: int, random: np.random.Generator
) -> tuple[Parameters, Draws]:
    """The means of the mean-field guide's optimum, and draws from it.

    The means move along the posterior's own axes. That changes no optimum, but plain steps would crawl as the
    closed forms do, and stay near any start.
    """
    rows, mode = target.rows, target.mode._replace(lost=None)
    start = PERTURBATION * random.choice([-1, 1], target.coordinates.size)
    frame = carry_over(target.coordinates, gaussian)
    sizes = rows.count * mode.weights
    # The first shapes are of the right order, and no more.
    shapes = {name: ((1 + value).T * sizes).T for name, value in site_values(mode).items()}
    shapes |= {"weights": sizes.sum(), **({"scale": shapes["beta"]} if "scale" in shapes else {})}
    with jax.enable_x64(True):
        model, key = conditioned_model(rows, target.mode), jax.random.key(random.integers(2**31))
        means, shapes, losses = jax.device_get(_optimize(model, mode, frame, (start, shapes), key))

    bound = -float(losses[-AVERAGED:].mean())
    if not np.isfinite(bound):
        raise ValueError("SVI met a loss that is not finite; use fewer components, or a tighter Prior.")
    sites = {
        name: random.gamma(shapes[name], mean / shapes[name], (n_draws, *mean.shape))
        for name, mean in means.items()
        if name != "weights"
    }
    sites["weights"] = random.dirichlet(shapes["weights"] * means["weights"], n_draws)
    mean = relabel(rows.family, jax.tree.map(lambda field: field[None], from_sites(means)), mode)
    draws = Draws(
        relabel(rows.family, from_sites(sites), mode), {"sampler": "svi", "evidence_bound": bound}, {}
    )
    return pick(mean, 0, target.mode.lost), draws


@jax.jit
def _optimize(
    model: Partial, like: Parameters, frame: Gaussian, start: tuple[Array, Sites], key: PRNGKeyArray
) -> tuple[Sites, Sites, Array]:
    """Adam on the evidence bound. Returns the guide's means and shapes, averaged over the last steps."""

    def factors(free: Any) -> tuple[Sites, Sites]:
        noise, log_shapes = free
        return site_values(bend(frame.positions(noise), like)), jax.tree.map(jnp.exp, log_shapes)

    def loss(free: Any, key: PRNGKeyArray) -> Array:
        return Trace_ELBO().loss(key, {}, model, mean_field_guide(*factors(free)))

    def rate(step: Array) -> Array:
        return FIRST_RATE * (LAST_RATE / FIRST_RATE) ** jnp.minimum(step / (STEPS - AVERAGED), 1)

    adam = numpyro.optim.Adam(rate, b1=0.8, b2=0.98)

    def step(state: Any, key: PRNGKeyArray) -> tuple[Any, Any]:
        value, slope = jax.value_and_grad(loss)(adam.get_params(state), key)
        return adam.update(slope, state), (value, adam.get_params(state))

    first = adam.init((start[0], jax.tree.map(jnp.log, start[1])))
    _, (losses, path) = jax.lax.scan(step, first, jax.random.split(key, STEPS))
    return *factors(jax.tree.map(lambda values: values[-AVERAGED:].mean(0), path)), losses
