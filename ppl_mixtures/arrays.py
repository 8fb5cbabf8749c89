"""Lets one formula serve both JAX (densities, the pass over the rows) and NumPy (updates on small sums)."""

import math
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
import scipy.special

AnyArray = Any
"""A NumPy array, or a JAX array or tracer."""


def namespace(*arrays: AnyArray) -> ModuleType:
    """`jax.numpy` if any of the arrays is JAX's, otherwise NumPy."""
    for array in arrays:
        if type(array) is not np.ndarray and isinstance(array, jax.Array):  # The second test is slow.
            return jnp
    return np


def special(array: AnyArray) -> ModuleType:
    """The special functions that go with an array."""
    return jax.scipy.special if namespace(array) is jnp else scipy.special


def trigamma(x: AnyArray, terms: int = 5) -> AnyArray:
    """The derivative of digamma. SciPy's is slow on long arrays.

    Those take so many `terms` of the recurrence, and then of Stieltjes's continued fraction. Five leave a
    relative error under 1e-11, and two, which are enough to steer Newton's method, 2e-5.
    """
    if namespace(x) is jnp:
        return jax.scipy.special.polygamma(1, x)
    if np.size(x) < 10 * terms:
        return scipy.special.zeta(2, x)
    shifted = (x := np.asarray(x, float)) + (terms - 0.5)
    value, term = shifted.copy(), np.empty_like(shifted)
    for k in range(terms, 0, -1):
        np.divide(k**4 / (16 * k * k - 4), value, out=value)
        value += shifted
    np.reciprocal(value, out=value)
    for k in range(terms):
        value += np.reciprocal(np.square(np.add(x, k, out=term), out=term), out=term)
    return value


def sum_by_index(values: AnyArray, index: AnyArray, size: int) -> AnyArray:
    """`out[..., i]` is the sum of the `values[..., j]` that have `index[j] == i`."""
    *batch, _ = values.shape
    if namespace(values, index) is jnp:
        if size == 1:
            return jnp.sum(values, -1, keepdims=True)
        return jnp.moveaxis(jax.ops.segment_sum(jnp.moveaxis(values, -1, 0), index, size), 0, -1)
    if size == 1:
        return values.sum(-1, float, keepdims=True)
    cells = math.prod(batch) * size
    targets = index if cells == size else np.arange(0, cells, size)[:, None] + index
    return np.bincount(targets.ravel(), values.ravel(), cells).astype(float, copy=False).reshape(*batch, size)


def max_by_index(values: AnyArray, index: AnyArray, size: int) -> AnyArray:
    """Like `sum_by_index`, for the maximum."""
    if size == 1:
        return values.max(-1, keepdims=True)
    if namespace(values, index) is np:
        largest = np.full((*values.shape[:-1], size), -np.inf, values.dtype)
        np.maximum.at(largest, (..., index), values)  # type: ignore[arg-type]
        return largest
    return jnp.moveaxis(jax.ops.segment_max(jnp.moveaxis(values, -1, 0), index, size), 0, -1)


def logsumexp_by_index(values: jax.Array, index: AnyArray, size: int) -> jax.Array:
    """`log(sum_by_index(exp(values)))` without underflow. JAX only."""
    top = max_by_index(jax.lax.stop_gradient(values), index, size)
    top = jnp.where(jnp.isfinite(top), top, 0)
    return top + safe_log(sum_by_index(jnp.exp(values - top.take(index, -1)), index, size))


def safe_log(x: jax.Array) -> jax.Array:
    """The logarithm, with a gradient of 0 at 0."""
    return jnp.where(x == 0, -jnp.inf, jnp.log(jnp.where(x == 0, 1, x)))


def join(*arrays: AnyArray) -> AnyArray:
    """Concatenates along the last axis, and broadcasts the others."""
    xp = namespace(*arrays)
    batch = np.broadcast_shapes(*(array.shape[:-1] for array in arrays))
    filled = [array for array in arrays if array.shape[-1]]
    return xp.concatenate([xp.broadcast_to(array, (*batch, array.shape[-1])) for array in filled], -1)


def pair(first: AnyArray, second: AnyArray) -> AnyArray:
    """Two arrays side by side on a new last axis."""
    xp = namespace(first, second)
    return xp.stack(xp.broadcast_arrays(first, second), -1)


def is_traced(*values: object) -> bool:
    """Whether any array in the values is unknown for now, because JAX is tracing."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))
