"""The gamma function with its large terms taken out, so that they can cancel on paper and not in float32.

The method is from Loader, C. (2000), Fast and accurate computation of binomial probabilities.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6}


def _series(z: Array, weight: Callable[[int], int]) -> Array:
    """The sum of `B_n / (weight(n) z^(n - 1))` over the Bernoulli numbers that the precision needs."""
    order, inverse = 14 if z.dtype == jnp.float64 else 6, 1 / z
    total = _BERNOULLI[order] / weight(order) * inverse
    for n in range(order - 2, 0, -2):
        total = (total * inverse + _BERNOULLI[n] / weight(n)) * inverse
    return total


def _shifted(a: Array) -> tuple[int, Array]:
    """The point from which Stirling's series is exact to rounding, and `a` moved up past it."""
    start = 8 if a.dtype == jnp.float64 else 4
    return start, jnp.where(a < start, a + start, a)


@jax.custom_jvp
@jax.jit
def lgamma_gap(a: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """`a log(a) - a - lgamma(a)`, which tends to `log(a / 2 pi) / 2`. NaN for a negative `a`."""
    start, z = _shifted(a)
    rising = math.prod((a + i) / z for i in range(1, start))
    shift = jnp.where(a < start, (a + 1) * jnp.log(a / z) + start + jnp.log(rising), 0)
    return jnp.log(z * (0.5 / math.pi)) * 0.5 - _series(z, lambda n: n * (n - 1)) + shift


@jax.jit
def digamma_gap(a: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """`log(a) - digamma(a)`, the derivative of `lgamma_gap`, which tends to `1 / 2a`."""
    start, z = _shifted(a)
    shift = jnp.where(a < start, sum(1 / (a + i) for i in range(start)) - jnp.log(z / a), 0)
    return (0.5 + _series(z, lambda n: n) + z * shift) / z  # Ending in a quotient, it is one kernel.


lgamma_gap.defjvps(lambda tangent, _, a: tangent * digamma_gap(a))


def _excess_and_log_ratio(a: Array, fitted: Array, log_fitted: Array) -> tuple[Array, Array]:
    """`fitted - a` and `log(fitted / a)`. Near `a` both come from one rounded ratio, so errors cancel."""
    ratio = jnp.clip(fitted / a, 1 / 4, 4)  # Clipping also keeps the compiler from skipping that rounding.
    near = (ratio > 1 / 4) & (ratio < 4)
    excess = jnp.where(near, a * (ratio - 1), fitted - a)
    return excess, jnp.where(near, jnp.log(ratio), log_fitted - jnp.log(a))


@jax.custom_jvp
def deviance(a: Float[Array, "..."], fitted: Float[Array, "..."], log_fitted: Float[Array, "..."]) -> Array:
    """`a log(a / fitted) + fitted - a`, with an error in step with `fitted - a` and not with `a`.

    `log_fitted` stands in where `fitted` underflows, and carries its whole gradient.
    """
    excess, log_ratio = _excess_and_log_ratio(a, fitted, log_fitted)
    return excess - a * log_ratio


@deviance.defjvp
def _deviance_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    excess, log_ratio = _excess_and_log_ratio(*primals)
    return deviance(*primals), excess * tangents[2] - log_ratio * tangents[0]
