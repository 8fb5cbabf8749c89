"""Ways to steer what JAX computes, which hold under any composition of its transformations."""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool


@jax.custom_batching.custom_vmap
def everywhere(condition: Bool[Array, "..."]) -> Bool[Array, ""]:
    """`condition.all()`, over vmapped axes too, so that a `lax.cond` on it still runs only one branch."""
    return condition.all()


everywhere.def_vmap(lambda _, __, condition: (everywhere(condition), False))


def _first(first: Array, second: Array) -> Array:
    """`first`, with the axes of both, vmapped ones included. The compiler drops `second`.

    JAX fails on a custom derivative whose value and tangent do not have the same vmapped axes.
    """
    return jnp.where(True, first, second)


@jax.custom_jvp
def with_gradient_of(value: Array, stand_in: Array) -> Array:
    """`value`, with the derivatives of `stand_in`, which equals it on paper."""
    return _first(value, stand_in)


with_gradient_of.defjvp(lambda primals, tangents: (with_gradient_of(*primals), _first(*tangents[::-1])))


@jax.custom_jvp
def unless_differentiated(shortcut: Array, general: Array) -> Array:
    """`general` where a derivative is taken, and `shortcut` otherwise. The compiler drops the other."""
    return _first(shortcut, general)


unless_differentiated.defjvp(lambda primals, tangents: (_first(*primals[::-1]), _first(*tangents[::-1])))


def in_chunks(function: Callable[[Array], tuple[Array, ...]], rows: Array, size: int) -> tuple[Array, ...]:
    """`function(rows)`, on `size` entries of the first axis at a time. For constants to every derivative."""
    if len(rows) <= size or jax.typeof(rows).sharding.spec[0] is not None:  # Devices may share that axis.
        return function(rows)

    def fill(i: Array, results: tuple[Array, ...]) -> tuple[Array, ...]:
        # Dynamic slices move the last chunk back until it fits, so nothing is padded or copied.
        chunk = function(jax.lax.dynamic_slice_in_dim(rows, i * size, size))
        return jax.tree.map(
            partial(jax.lax.dynamic_update_slice_in_dim, start_index=i * size, axis=0), results, chunk
        )

    empty = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, rows))
    return jax.lax.fori_loop(0, math.ceil(len(rows) / size), fill, empty)
