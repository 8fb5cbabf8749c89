"""The Beta distribution function, differentiable in its shapes, which JAX's own is not."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

Triple = tuple[Array, Array, Array]

TERMS = 14


def beta_cdf(a: Array, b: Array, x: Array, log_kernel: Array) -> Array:
    """`P(Beta(a, b) < x)`, given `log_kernel = log(x^a (1 - x)^b / B(a, b))`. The arguments share one shape.

    A continued fraction serves everywhere but at the centre of a narrow law, where the cube root of an F
    variate is as good as Normal (Paulson's approximation). The two are blended, so that there is no jump.
    """
    lower = x * (a + b + 2) < a + 1  # The fraction converges in the lower tail, so the upper is mirrored.
    first, second = jnp.where(lower, a, b), jnp.where(lower, b, a)
    tail = jnp.exp(log_kernel) / first / _fraction(first, second, jnp.where(lower, x, 1 - x))
    by_fraction = jnp.clip(jnp.where(lower, tail, 1 - tail), 0, 1)

    root = jnp.exp(jnp.log(x / (1 - x) * b / a) / 3)
    z = ((1 - 1 / (9 * b)) * root - 1 + 1 / (9 * a)) * 3 / jnp.sqrt(root**2 / b + 1 / a)
    share = _ramp(a * b / (a + b) / 40 - 1) * _ramp(2 - jnp.abs(z))
    return by_fraction + share * ((1 + jax.lax.erf(z * 0.5**0.5)) / 2 - by_fraction)


def _ramp(x: Array) -> Array:
    x = jnp.clip(x, 0, 1)
    return x * x * (3 - 2 * x)


def _shorten(step: Array, tail: Array, a: Array, b: Array, x: Array) -> Array:
    """Two more levels of the fraction, which is evaluated from its far end."""
    m = (TERMS - 1 - step).astype(x.dtype)
    even = (m + 1) * (b - m - 1) * x / ((a + 2 * m + 1) * (a + 2 * m + 2))
    odd = -(a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1))
    return 1 + odd * tail / (tail + even)


@jax.custom_jvp
def _fraction(a: Array, b: Array, x: Array) -> Array:
    """The continued fraction `F` in `I(x; a, b) = x^a (1 - x)^b / (a B(a, b) F)`."""
    steps = jnp.arange(TERMS)
    return jax.lax.scan(lambda tail, step: (_shorten(step, tail, a, b, x), None), jnp.ones_like(x), steps)[0]


@_fraction.defjvp
def _fraction_jvp(point: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    # Partial derivatives are carried along, so that a gradient stores nothing for each term.
    a, b, x = point
    one, zero = jnp.ones_like(x), jnp.zeros_like(x)

    def advance(state: Triple, step: Array) -> tuple[Triple, None]:
        tail, by_a, by_b = state
        tail, derivative = jax.linearize(lambda *varied: _shorten(step, *varied, x), tail, a, b)  # type: ignore
        return (tail, derivative(by_a, one, zero), derivative(by_b, zero, one)), None

    (value, by_a, by_b), _ = jax.lax.scan(advance, (one, zero, zero), jnp.arange(TERMS))
    by_x = value * (a * (1 - value) / x - a - b) / (1 - x)
    return value, by_a * tangents[0] + by_b * tangents[1] + by_x * tangents[2]
