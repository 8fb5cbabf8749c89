"""Ways to steer what JAX computes, which survive vmap and grad."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool


@jax.custom_batching.custom_vmap
def everywhere(condition: Bool[Array, "..."]) -> Bool[Array, ""]:
    """`condition.all()`, over vmapped axes too, so that a `lax.cond` on it still runs only one branch."""
    return condition.all()


everywhere.def_vmap(lambda _, __, condition: (everywhere(condition), False))


@jax.custom_jvp
def with_gradient_of(value: Array, stand_in: Array) -> Array:
    """`value`, with the derivatives of `stand_in`, which equals it on paper."""
    return value


with_gradient_of.defjvp(lambda primals, tangents: (with_gradient_of(*primals), tangents[1]))


@jax.custom_jvp
def unless_differentiated(shortcut: Array, general: Array) -> Array:
    """`general` where a derivative is taken, and `shortcut` otherwise. The compiler drops the other."""
    return shortcut


unless_differentiated.defjvp(lambda primals, tangents: (primals[1], tangents[1]))


def recomputed(function: Callable[..., Array]) -> Callable[..., Array]:
    """The function, with a gradient that stores only its arguments. For a branch or a loop's body."""
    return jax.checkpoint(function, prevent_cse=False)


def in_chunks(function: Callable[[Array], Array], rows: Array, n_chunks: int) -> Array:
    """`function(rows)`, in at least so many turns along the first axis. A gradient stores no turn's work."""
    if n_chunks <= 1:
        return function(rows)
    n_rows = len(rows)
    n_chunks = min(range(n_chunks, 2 * n_chunks), key=lambda n: -n_rows % n)
    padded = jnp.pad(rows, [(0, -n_rows % n_chunks)] + [(0, 0)] * (rows.ndim - 1))
    results = jax.lax.map(recomputed(function), padded.reshape(n_chunks, -1, *rows.shape[1:]))
    return results.reshape(-1, *results.shape[2:])[:n_rows]
