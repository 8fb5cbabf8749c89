"""A Liouville distribution with any total, for families that are built outside the package."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray
from numpyro.distributions import Distribution, constraints


class Liouville(Distribution):
    """The distribution of `units * total * direction`, for independent proportions and a positive total."""

    support = constraints.independent(constraints.positive, 1)
    pytree_data_fields = ("direction", "total", "units")

    def __init__(self, direction: Distribution, total: Distribution, units: ArrayLike) -> None:
        self.direction, self.total, self.units = direction, total, units
        super().__init__(
            jnp.broadcast_shapes(direction.batch_shape, total.batch_shape), direction.event_shape
        )

    def sample(self, key: PRNGKeyArray, sample_shape: Sequence[int] = ()) -> Array:
        direction, total = (
            part.expand(self.batch_shape).sample(own_key, tuple(sample_shape))
            for part, own_key in zip((self.direction, self.total), jax.random.split(key), strict=True)
        )
        return self.units * total[..., None] * direction

    def log_prob(self, value: ArrayLike, intermediates: None = None) -> Array:
        x = jnp.asarray(value) / self.units
        total = x.sum(-1)
        log_jacobian = (x.shape[-1] - 1) * jnp.log(total) + jnp.log(self.units).sum(-1)
        return self.direction.log_prob(x / total[..., None]) + self.total.log_prob(total) - log_jacobian
