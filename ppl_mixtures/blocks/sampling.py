"""Reparameterized draws in log space, where small concentrations do not underflow.

Gammas come from Marsaglia, G. and Tsang, W. W. (2000), A simple method for generating gamma variables, ACM
Transactions on Mathematical Software, 26(3), 363-372.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from ppl_mixtures.arrays import max_by_index
from ppl_mixtures.blocks.dirichlet import Blocks

_RARELY_REJECTS = 1000.0
"""From this shape on, the proposal's derivative is within 1e-6 of the exact one, which is slow."""


def sample_log_proportions(
    key: PRNGKeyArray, blocks: Blocks, a: Float[Array, "*batch entries"]
) -> Float[Array, "*batch entries"]:
    """The log of one draw from every block."""
    logs = sample_log_gamma(key, a)
    logs -= blocks.spread(max_by_index(jax.lax.stop_gradient(logs), blocks.of_entry, blocks.size))
    return logs - blocks.spread(jnp.log(blocks.total(jnp.exp(logs))))


def sample_log_gamma(key: PRNGKeyArray, a: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """The log of a Gamma(a) draw: `log Gamma(a + 1) - Exponential / a`."""
    gamma_key, exponential_key = jax.random.split(key)
    flat = a.ravel()  # XLA draws random bits several times faster along one axis
    step = _accepted_step(gamma_key, jax.lax.stop_gradient(flat) + 2 / 3)
    return _log_gamma(flat, step, jax.random.exponential(exponential_key, flat.shape, a.dtype)).reshape(
        a.shape
    )


def _accepted_step(key: PRNGKeyArray, d: Array) -> Array:
    """A `t` that makes `d (1 + t)^3` a Gamma(d + 1/3) draw: Marsaglia and Tsang's method on whole arrays."""

    def propose(state: tuple[Array, Array]) -> tuple[Array, Array]:
        key, step = state
        key, normal_key, uniform_key = jax.random.split(key, 3)
        t = jax.random.normal(normal_key, d.shape, d.dtype) * jax.lax.rsqrt(9 * d)
        series = t**4 * (-1 / 4 + t * (1 / 5 + t * (-1 / 6 + t / 7)))
        remainder = jnp.where(abs(t) < 0.02, series, jnp.log1p(t) - t * (1 - t * (1 / 2 - t / 3)))
        rejected = (t <= -1) | (
            jnp.log(jax.random.uniform(uniform_key, d.shape, d.dtype)) > 3 * d * remainder
        )
        return key, jnp.where((step == jnp.inf) & ~rejected, t, step)

    pending = jnp.where(d > 0, jnp.inf, jnp.nan).astype(d.dtype)
    return jax.lax.while_loop(lambda state: (state[1] == jnp.inf).any(), propose, (key, pending))[1]


@jax.custom_jvp
def _log_gamma(a: Array, step: Array, exponential: Array) -> Array:
    log_draw = jnp.log(a + 2 / 3) + 3 * jnp.log1p(step) - exponential / a
    return jnp.where(a > 0, jnp.maximum(log_draw, jnp.finfo(a.dtype).min), jnp.nan)


@_log_gamma.defjvp
def _log_gamma_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    """The derivative at a fixed quantile. It is capped, so that a part that underflows gets 0, not NaN."""
    a, step, exponential = primals
    d, small = a + 2 / 3, a < _RARELY_REJECTS
    draw = jnp.where(small, d * (1 + step) ** 3, 1)
    exact = jax.lax.random_gamma_grad(jnp.where(small, a + 1, 1), draw) / draw
    slope = jnp.where(small, exact, (1 - 1.5 * step / (1 + step)) / d) + exponential / a / a
    return _log_gamma(*primals), jnp.minimum(slope, jnp.finfo(a.dtype).max ** 0.75) * tangents[0]


def sample_multinomial(key: PRNGKeyArray, trials: Array, log_probs: Float[Array, "*batch parts"]) -> Array:
    """Counts that sum to `trials` exactly, even where `trials` is traced or float32 cannot hold it."""

    def take(left: Array, part: tuple[Array, Array]) -> tuple[Array, Array]:
        key, log_odds = part
        rarer = jax.random.binomial(key, left, jax.nn.sigmoid(-abs(log_odds)), dtype=log_odds.dtype)
        rarer = jnp.minimum(rarer.astype(left.dtype), left)
        count = jnp.where(log_odds < 0, rarer, left - rarer)
        return left - count, count

    logs = jnp.moveaxis(jax.lax.stop_gradient(log_probs), -1, 0)
    log_odds = logs[:-1] - jax.lax.cumlogsumexp(logs[1:], reverse=True)
    last, counts = jax.lax.scan(take, trials, (jax.random.split(key, len(log_odds)), log_odds))
    return jnp.moveaxis(jnp.concatenate([counts, last[None]]), 0, -1)
