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
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np


def special(array: AnyArray) -> ModuleType:
    """The special functions that go with an array."""
    return jax.scipy.special if isinstance(array, jax.Array) else scipy.special


def trigamma(x: AnyArray) -> AnyArray:
    """The derivative of digamma."""
    return jax.scipy.special.polygamma(1, x) if isinstance(x, jax.Array) else scipy.special.zeta(2, x)


def sum_by_index(values: AnyArray, index: AnyArray, size: int) -> AnyArray:
    """`out[..., i]` is the sum of the `values[..., j]` that have `index[j] == i`."""
    *batch, _ = values.shape
    if namespace(values, index) is jnp:
        return jnp.moveaxis(jax.ops.segment_sum(jnp.moveaxis(values, -1, 0), index, size), 0, -1)
    cells = math.prod(batch) * size
    targets = np.arange(0, cells, size)[:, None] + index
    return np.bincount(targets.ravel(), values.ravel(), cells).reshape(*batch, size)
