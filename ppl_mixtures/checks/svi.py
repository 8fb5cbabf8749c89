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
from ppl_mixtures.checks.draws import Draws, logs, pick, relabel
from ppl_mixtures.checks.laplace import Gaussian
from ppl_mixtures.checks.target import Target
from ppl_mixtures.inference.family import Parameters
from ppl_mixtures.models import mean_field_guide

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
    rows, mode, coordinates = target.rows, target.mode._replace(lost=None), target.coordinates
    ahead, behind = (
        logs(coordinates.parameters(coordinates.origin + h * gaussian.factor.T)[0]) for h in (1e-3, -1e-3)
    )
    axes = (ahead - behind).T / 2e-3
    start = coordinates.point(gaussian.positions(PERTURBATION * random.choice([-1, 1], coordinates.size)))
    shapes = {name: np.full_like(value, rows.count) for name, value in site_values(mode).items()}
    shapes["weights"] = np.float64(rows.count)
    shapes["concentration"] *= 1 + site_values(mode)["concentration"] * mode.weights[:, None]
    with jax.enable_x64(True):
        model, key = conditioned_model(rows, target.mode), jax.random.key(random.integers(2**31))
        means, shapes, losses = jax.device_get(_optimize(model, start._replace(lost=None), shapes, axes, key))

    sites = {
        name: random.gamma(shapes[name], mean / shapes[name], (n_draws, *mean.shape))
        for name, mean in means.items()
        if name != "weights"
    }
    sites["weights"] = random.dirichlet(shapes["weights"] * means["weights"], n_draws)
    bound = -float(losses[-AVERAGED:].mean())
    diagnostics = {"sampler": "svi", "evidence_bound": bound}
    if not np.isfinite(bound):
        concern = "SVI met a loss that is not finite; use fewer components or a tighter Prior."
        return start, Draws(from_sites(sites), diagnostics, {}, concern=concern)
    mean = relabel(rows.family, jax.tree.map(lambda field: field[None], from_sites(means)), mode)
    draws = Draws(relabel(rows.family, from_sites(sites), mode), diagnostics, {})
    return pick(mean, 0, target.mode.lost), draws


@jax.jit
def _optimize(
    model: Partial, start: Parameters, shapes: dict[str, Array], axes: Array, key: PRNGKeyArray
) -> tuple[dict[str, Array], dict[str, Array], Array]:
    """Adam on the evidence bound. Returns the guide's means and shapes, averaged over the last steps."""
    n_components, size = len(start.weights), start.concentration.size

    def factors(free: Any) -> tuple[dict[str, Array], dict[str, Array]]:
        shift, log_shapes = free
        by_weight, by_entry, by_scale = jnp.split(axes @ shift, [n_components, n_components + size])
        mean = Parameters(
            jax.nn.softmax(jnp.log(start.weights) + by_weight),  # type: ignore[arg-type]
            start.concentration * jnp.exp(by_entry.reshape(n_components, -1)),  # type: ignore[arg-type]
            None if start.log_scale is None else start.log_scale + by_scale,  # type: ignore[arg-type]
        )
        return site_values(mean), jax.tree.map(jnp.exp, log_shapes)

    def loss(free: Any, key: PRNGKeyArray) -> Array:
        return Trace_ELBO().loss(key, {}, model, mean_field_guide(*factors(free)))

    def rate(step: Array) -> Array:
        return FIRST_RATE * (LAST_RATE / FIRST_RATE) ** jnp.minimum(step / (STEPS - AVERAGED), 1)

    adam = numpyro.optim.Adam(rate, b1=0.8, b2=0.98)

    def step(state: Any, key: PRNGKeyArray) -> tuple[Any, Any]:
        value, slope = jax.value_and_grad(loss)(adam.get_params(state), key)
        return adam.update(slope, state), (value, adam.get_params(state))

    first = adam.init((jnp.zeros(axes.shape[1]), jax.tree.map(jnp.log, shapes)))
    _, (losses, path) = jax.lax.scan(step, first, jax.random.split(key, STEPS))
    return *factors(jax.tree.map(lambda values: values[-AVERAGED:].mean(0), path)), losses
