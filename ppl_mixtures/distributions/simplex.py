"""The simplex, with a tolerance and an unconstraining map that hold up over thousands of parts."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float
from numpyro.distributions import biject_to, constraints, transforms

from ppl_mixtures.arrays import AnyArray


def sums_to_one(total: AnyArray, n_parts: int) -> AnyArray:
    """Allows each part its own rounding error, and that of being written with six decimals."""
    return abs(total - 1) <= n_parts * (5e-7 + jnp.finfo(jnp.result_type(total, float)).eps)


class _Simplex(type(constraints.simplex)):  # type: ignore[misc]
    def __call__(self, x: Float[AnyArray, "*batch parts"]) -> Bool[AnyArray, "*batch"]:
        return (x >= 0).all(-1) & sums_to_one(x.sum(-1), x.shape[-1])


class LogStickBreaking(transforms.StickBreakingTransform):
    """NumPyro's stick-breaking map, computed in log space and with no subtraction from 1."""

    def __call__(self, x: Float[Array, "*batch sticks"]) -> Float[Array, "*batch parts"]:
        parts = jax.nn.softmax(_log_parts(x))
        return jnp.maximum(parts, jnp.finfo(parts.dtype).tiny)

    def _inverse(self, y: Float[Array, "*batch parts"]) -> Float[Array, "*batch sticks"]:
        y = jnp.maximum(y, jnp.finfo(jnp.result_type(y, float)).tiny)
        rest = jax.lax.cumsum(y[..., 1:], y.ndim - 1, reverse=True)
        return jnp.log(y[..., :-1]) - jnp.log(rest) + _offsets(rest)

    def log_abs_det_jacobian(self, x: Array, y: Array, intermediates: None = None) -> Float[Array, "*batch"]:
        return _log_parts(x).sum(-1)


def _offsets(x: Array) -> Array:
    """Sends 0 to the centre of the simplex."""
    return jnp.log(jnp.arange(x.shape[-1], 0, -1, dtype=x.dtype))


@jax.jit
def _log_parts(x: Array) -> Array:
    logits, nothing = x - _offsets(x), jnp.zeros_like(x[..., :1])
    left = jnp.cumsum(jax.nn.log_sigmoid(-logits), -1)
    return jnp.concatenate([jax.nn.log_sigmoid(logits), nothing], -1) + jnp.concatenate([nothing, left], -1)


simplex = _Simplex()
biject_to.register(simplex, lambda _: LogStickBreaking())
