"""Sums a mixture's labels out, with gradients that stay finite beside infinite terms."""

from functools import reduce

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

_FEW = 16
"""Up to so many components, XLA adds them faster one by one than by a reduction."""


@jax.custom_jvp
def weighted_logsumexp(
    log_weights: Float[Array, "*#batch components"], logs: Float[Array, "*#batch components"]
) -> Float[Array, "*batch"]:
    """`log(sum(exp(log_weights + logs)))`, in which a weight of zero cancels an infinite term."""
    return _result_and_terms(log_weights, logs)[0]


@weighted_logsumexp.defjvp
def _jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    result, terms, total = _result_and_terms(*primals)
    return result, (terms * _components_first(tangents[0] + tangents[1], terms.ndim)).sum(0) / total


def _components_first(array: Array, ndim: int) -> Array:
    return jnp.moveaxis(jnp.array(array, ndmin=ndim), -1, 0)


def _result_and_terms(log_weights: Array, logs: Array) -> tuple[Array, Array, Array]:
    """Huge numbers stand in for infinities along the way, so that none is subtracted from another."""
    huge, ndim = jnp.finfo(logs.dtype).max / 4, max(log_weights.ndim, logs.ndim)
    joint = jnp.clip(_components_first(logs, ndim), -huge, huge) + _components_first(log_weights, ndim)
    top = jax.lax.stop_gradient(joint.max(0))
    terms = jnp.exp(joint - top)
    total = reduce(jnp.add, terms) if len(terms) <= _FEW else terms.sum(0)
    return jnp.where(abs(top) >= huge, top * jnp.inf, top) + jnp.log(total), terms, total
