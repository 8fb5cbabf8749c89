"""The law of an Inverted Beta-Liouville vector's log total `t`: `sigmoid(t - log_scale)` is a Beta."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient
from jaxtyping import Array, Float

from ppl_mixtures.arrays import pair
from ppl_mixtures.blocks import Blocks, centered
from ppl_mixtures.blocks.stirling import deviance

BLOCK = Blocks(np.zeros(2, np.int32), 1)
_GRID = np.linspace(-1, 1, 257)


def log_density(alpha: Array, beta: Array, odds: Array, log_odds: Array) -> Array:
    """The log density of `t` where `total / scale` is `odds`, which may have over- or underflowed."""
    both = alpha + beta
    odds = jnp.clip(odds, jnp.finfo(odds.dtype).tiny, 1 / jnp.finfo(odds.dtype).tiny)
    rest = both / (1 + odds)
    log_p, log_rest = jax.nn.log_sigmoid(log_odds), jax.nn.log_sigmoid(-log_odds)
    misfit = deviance(alpha, both * (odds / (1 + odds)), jnp.log(both) + log_p)
    misfit += deviance(beta, rest, jnp.log(both) + log_rest)
    return centered.log_peak(BLOCK, pair(alpha, beta)) - misfit


class BetaPrime(NamedTuple):
    """The law's parameters, all of one shape."""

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
        grown = jnp.exp(jnp.clip(offset, -60, 60))
        log_odds = jnp.log(odds) + offset
        far = jnp.exp(jnp.minimum(log_odds, 80))
        return log_density(self.alpha, self.beta, jnp.where(abs(offset) < 60, odds * grown, far), log_odds)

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
