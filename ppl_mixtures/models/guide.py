"""The mean-field guide: the variational family of the closed-form updates, for SVI."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpyro
from jaxtyping import Array, ArrayLike, PRNGKeyArray
from numpyro.distributions import Dirichlet, Gamma, constraints

from ppl_mixtures.blocks.sampling import sample_log_gamma


class GammaFactor(Gamma):
    """NumPyro's Gamma, with draws whose gradient stays quick at the shapes, up to billions, of a factor."""

    def sample(self, key: PRNGKeyArray, sample_shape: Sequence[int] = ()) -> Array:
        shapes = jnp.broadcast_to(self.concentration, (*sample_shape, *self.batch_shape))
        return jnp.maximum(jnp.exp(sample_log_gamma(key, shapes)) / self.rate, jnp.finfo(shapes.dtype).tiny)


class DirichletFactor(Dirichlet):
    """NumPyro's Dirichlet, likewise."""

    def sample(self, key: PRNGKeyArray, sample_shape: Sequence[int] = ()) -> Array:
        logs = sample_log_gamma(key, jnp.broadcast_to(self.concentration, self.shape(tuple(sample_shape))))
        return jnp.maximum(jax.nn.softmax(logs), jnp.finfo(logs.dtype).tiny)


def mean_field_guide(
    start: Mapping[str, ArrayLike], shapes: Mapping[str, ArrayLike] | None = None
) -> Callable[..., None]:
    """A guide for any of the mixtures: a Dirichlet for the weights, and a Gamma for every other number.

    Its parameters are `<site>_mean` and `<site>_shape`, which for the weights is the Dirichlet's total. Its
    means are good, but its draws are too narrow to serve as intervals.

    Args:
        start: Each site's first mean, such as a fit's `site_values()`. There is no default, because from an
            uninformed start one component tends to take all the rows.
        shapes: Each site's first shapes. By default 100 for each number.
    """

    def guide(*args: Any, **kwargs: Any) -> None:
        for name, value in start.items():
            value, is_simplex = jnp.asarray(value, float), name == "weights"
            if is_simplex and value.size == 1:
                continue
            first = jnp.asarray((shapes or {}).get(name, 100.0 * (value.size if is_simplex else 1)), float)
            support = constraints.simplex if is_simplex else constraints.positive
            mean = numpyro.param(f"{name}_mean", value, constraint=support)
            shape = numpyro.param(
                f"{name}_shape",
                jnp.broadcast_to(first, () if is_simplex else value.shape),
                constraint=constraints.positive,
            )
            factor = (
                DirichletFactor(shape * mean) if is_simplex else GammaFactor(shape, shape / mean).to_event()
            )
            numpyro.sample(name, factor)

    return guide
