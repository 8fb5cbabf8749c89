"""The distribution of a positive vector's log total `t`, for which `sigmoid(t - log_scale)` is a Beta."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient
from jaxtyping import Array, Float

from ppl_mixtures.arrays import pair
from ppl_mixtures.blocks import Blocks, centered

BLOCK = Blocks(np.zeros(2, np.int32), 1)
_GRID = np.linspace(-1, 1, 257)


def log_density(
    alpha: Array, beta: Array, odds: Array, log_odds: Array, origin: Array | bool = False
) -> Array:
    """The log density of `t` where `total / scale` is `odds`, which may have over- or underflowed.

    Far out it is linear in `log_odds`, which also carries the whole gradient. At the `origin` the total is 0,
    and `log_odds` leaves out its infinite log.
    """
    dtype = jnp.result_type(alpha, beta, odds)
    edge = float(jnp.finfo(dtype).max) ** 0.5
    below = jnp.where(origin | (odds < 1 / edge), log_odds + math.log(edge), 0)
    above = jnp.where(odds > edge, math.log(edge) - log_odds, 0)
    deviance = _deviance(alpha, beta, jnp.clip(odds, 1 / edge, edge), log_odds - below + above)
    return centered.log_peak(BLOCK, pair(alpha, beta)) - deviance + alpha * below + beta * above


@jax.custom_jvp
def _deviance(alpha: Array, beta: Array, odds: Array, log_odds: Array) -> Array:
    """How far the log density is below its peak. `log_odds` is there for its derivative only."""
    first, second = _ratios(alpha, beta, odds)
    return alpha * (first - 1 - jnp.log(first)) + beta * (second - 1 - jnp.log(second))


@_deviance.defjvp
def _deviance_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    alpha, beta, odds, _ = primals
    first, second = _ratios(alpha, beta, odds)
    slope = (beta * odds - alpha) / (1 + odds)
    tangent = slope * tangents[3] - jnp.log(first) * tangents[0] - jnp.log(second) * tangents[1]
    return _deviance(*primals), tangent


def _ratios(alpha: Array, beta: Array, odds: Array) -> tuple[Array, Array]:
    """The Beta's two proportions, each over its mean.

    The floor makes the compiler round each once, so that `ratio - 1` and `log(ratio)` err alike.
    """
    rest, floor = 1 / (1 + odds), jnp.finfo(odds.dtype).tiny
    return jnp.maximum(odds * rest * (1 + beta / alpha), floor), jnp.maximum(rest * (1 + alpha / beta), floor)


class BetaPrime(NamedTuple):
    """The parameters, all of one shape."""

    alpha: Float[Array, "*batch"]
    beta: Float[Array, "*batch"]
    scale: Float[Array, "*batch"]

    @property
    def mode(self) -> Array:
        """The total whose log is the most likely."""
        return self.scale * (self.alpha / self.beta)

    def log_prob(self, center: Array, offset: Array) -> Array:
        """The log density at `t = log(center) + offset`, which is not added up because it would round."""
        odds = center / self.scale
        log_odds = jnp.log(odds) + offset
        near = abs(offset) < 1
        moved = jnp.exp(
            jnp.where(near, offset, jnp.minimum(log_odds, 0.9 * math.log(jnp.finfo(odds.dtype).max)))
        )
        return log_density(self.alpha, self.beta, jnp.where(near, odds, 1) * moved, log_odds)

    def slope(self, center: Array) -> Array:
        """The derivative of the log density at `t = log(center)`."""
        return self.alpha / (1 + center / self.scale) - self.beta / (1 + self.scale / center)

    def curvature(self, center: Array) -> Array:
        """Minus the second derivative."""
        return (self.alpha + self.beta) / (1 + center / self.scale) / (1 + self.scale / center)


def _nodes(curvature: Array, tail_rate: Array) -> tuple[Array, Array]:
    """Offsets and log weights, on a new first axis, of a trapezoid rule that widens towards the tails."""
    width = stop_gradient(jnp.minimum(1, jax.lax.rsqrt(curvature)))
    reach = stop_gradient(jnp.arcsinh(12 + 40 / (tail_rate * width)))
    v = _GRID.astype(width.dtype).reshape(-1, *[1] * width.ndim) * reach
    return width * jnp.sinh(v), jnp.log(width * jnp.cosh(v) * reach * (2 / (len(_GRID) - 1)))


def kl_divergence(p: BetaPrime, q: BetaPrime) -> Array:
    """By quadrature around the mode of `p`."""
    center = stop_gradient(p.mode)
    offsets, log_weights = _nodes(p.curvature(center), jnp.minimum(p.alpha, p.beta))
    log_p = p.log_prob(center, offsets)
    return (jax.nn.softmax(log_p + log_weights, 0) * (log_p - q.log_prob(center, offsets))).sum(0)


def bhattacharyya_distance(p: BetaPrime, q: BetaPrime) -> Array:
    """By quadrature around the mode of `p q`."""
    fixed_p, fixed_q = stop_gradient((p, q))
    center = _bisect(lambda at: fixed_p.slope(at) + fixed_q.slope(at), fixed_p.mode, fixed_q.mode)
    curvature = (p.curvature(center) + q.curvature(center)) / 2
    offsets, log_weights = _nodes(curvature, jnp.minimum(p.alpha + q.alpha, p.beta + q.beta) / 2)
    return -jax.nn.logsumexp((p.log_prob(center, offsets) + q.log_prob(center, offsets)) / 2 + log_weights, 0)


def _bisect(falling: Callable[[Array], Array], one_end: Array, other_end: Array) -> Array:
    """The root of a falling function between two positive numbers."""

    def halve(_: int, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = jnp.sqrt(ends[0]) * jnp.sqrt(ends[1])
        below = falling(middle) > 0
        return jnp.where(below, middle, ends[0]), jnp.where(below, ends[1], middle)

    return jax.lax.fori_loop(
        0, 40, halve, (jnp.minimum(one_end, other_end), jnp.maximum(one_end, other_end))
    )[0]
