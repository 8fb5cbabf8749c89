"""The mean-field guide: the variational family of the closed-form updates, for SVI."""

from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
import numpyro
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, ArrayLike
from numpyro.distributions import Dirichlet, Gamma
from numpyro.distributions.constraints import positive, simplex

from ppl_mixtures.blocks.sampling import sample_log_gamma


def mean_field_guide(
    start: Mapping[str, ArrayLike], shapes: Mapping[str, ArrayLike] | None = None
) -> Callable[..., None]:
    """A guide for any of the mixtures: a Dirichlet for the weights, and a Gamma for every other number.

    Its parameters are `<site>_mean` and `<site>_shape`, which for the weights is the Dirichlet's total. Its
    means are good, but its draws are too narrow to serve as intervals.

    Parameters
    ----------
    start : dict
        Each site's first mean, such as a fit's `site_values()`. There is no default, because from an
        uninformed start one component tends to take all the rows.
    shapes : dict, optional
        Each site's first shapes. By default 100 for each number.

    Returns
    -------
    callable
        The guide, which takes and ignores the model's arguments.
    """

    def guide(*args: object, **kwargs: object) -> None:
        factors = {
            name: _factor(name, jnp.asarray(value, float), (shapes or {}).get(name))
            for name, value in start.items()
            if name != "weights" or jnp.size(jnp.asarray(value)) > 1
        }
        with numpyro.handlers.substitute(data=_draw_together(factors)):
            for name, factor in factors.items():
                numpyro.sample(name, factor.to_event())

    return guide


def _factor(name: str, first_mean: Array, first_shape: ArrayLike | None) -> Dirichlet | Gamma:
    is_simplex = name == "weights"
    if first_shape is None:
        first_shape = 100.0 * (first_mean.size if is_simplex else 1)
    first_shape = jnp.broadcast_to(jnp.asarray(first_shape, float), () if is_simplex else first_mean.shape)
    mean = numpyro.param(f"{name}_mean", first_mean, constraint=simplex if is_simplex else positive)
    shape = numpyro.param(f"{name}_shape", first_shape, constraint=positive)
    return Dirichlet(shape * mean) if is_simplex else Gamma(shape, shape / mean)


def _draw_together(factors: Mapping[str, Dirichlet | Gamma]) -> dict[str, Array]:
    """A draw from each factor, or none if the guide is not seeded.

    One call compiles several times faster than one a site, and unlike NumPyro's sampler its gradient stays
    quick at shapes in the billions.
    """
    if (key := numpyro.prng_key()) is None:
        return {}
    shapes, unravel = ravel_pytree({name: factor.concentration for name, factor in factors.items()})
    draws = {
        name: jax.nn.softmax(logs) if name == "weights" else jnp.exp(logs) / factors[name].rate
        for name, logs in unravel(sample_log_gamma(key, shapes)).items()
    }
    return {name: jnp.maximum(draw, jnp.finfo(draw.dtype).tiny) for name, draw in draws.items()}
