"""What a zero does to a density that has a factor `mass ** (a - neutral)` for each of several masses.

Each zero casts a vote, and the sum of the votes decides. So a table of rows and components needs only a
matrix product.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float


def zeros_among(masses: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """1 for a zero, 0 for a positive number, and NaN for what is negative, infinite or missing."""
    return jnp.where((masses >= 0) & (masses < jnp.inf), (masses == 0).astype(masses.dtype), jnp.nan)


def votes(a: Float[Array, "*#shape"], neutral: Float[Array, "*#shape"]) -> Float[Array, "*shape"]:
    """1 where a zero makes the density vanish, and a tiny negative number where it makes it infinite."""
    eps = jnp.finfo(a.dtype).eps
    return jnp.where(a > neutral * (1 + 2 * eps), 1, (a < neutral * (1 - 2 * eps)) * -eps)


def verdict(total_votes: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """What to add to the log density. That is 0 without votes, and -inf if zeros pull both ways."""
    return -total_votes / (total_votes == 0)
