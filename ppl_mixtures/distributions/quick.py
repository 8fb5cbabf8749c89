"""The log density of `x / sum(x)` under a Dirichlet tree as one product, for rows with no zeros.

With `b` the branch proportions, it is the density at a center plus `powers . log(b / center)`. A center near
the means keeps the terms, and so their rounding errors, small. In a `table`, as in a mixture, every row meets
each law along the last batch axis of `a`. Those laws share a center, and the product is a matrix product,
which has the laws on its first axis because XLA is faster that way.
"""

import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient
from jaxtyping import Array, Bool

from ppl_mixtures.arrays import join
from ppl_mixtures.blocks import centered
from ppl_mixtures.distributions.careful import Branches, Leaves, Scalars, blocks_of
from ppl_mixtures.distributions.control import with_gradient_of
from ppl_mixtures.trees import Layout


def log_ratios(layout: Layout, a: Branches, x: Leaves, table: bool, closed: bool) -> Branches:
    """`log(b / center)`, which is not finite if a part is not positive. `closed` rows sum to 1."""
    if x.dtype == jnp.float64:
        return _log_proportions(layout, x)
    center = _center(layout, a, table)[0]
    scale = 1 / (center[..., 0, :] if table else center)
    if closed and layout.n_blocks == 1:
        return jnp.log(x * scale)
    masses = layout.masses(x)
    return jnp.log(join(x, masses[..., :-1]) * blocks_of(layout).spread(1 / masses) * scale)


def log_prob(layout: Layout, a: Branches, x: Leaves, logs: Branches, table: bool) -> Scalars:
    """The log density from the `log_ratios`. `x` is there for its derivative only."""
    logs = with_gradient_of(logs, jnp.broadcast_to(_log_proportions(layout, x), logs.shape))
    center, offset = _center(layout, a, table)
    n_under = _leaves_under(layout, a)
    at_center = centered.log_peak(blocks_of(layout), a) + (a * offset - n_under * jnp.log(center)).sum(-1)
    if table:
        products = jnp.einsum("...ke,...e->k...", a - n_under, logs, precision="highest")
        return products + jnp.moveaxis(jnp.array(at_center, ndmin=products.ndim), -1, 0)
    return at_center + (logs * (a - n_under)).sum(-1)


def is_precise(layout: Layout, a: Branches, table: bool) -> Bool[Array, ""]:
    """Whether the rounding error, which is about `eps` times the sum of the terms' sizes, is small.

    That is 1e-9 nats in float64 and 0.001 in float32, where long rows, whose log densities are larger, are
    allowed more: in a table, about 0.005.
    """
    sizes = (a + _leaves_under(layout, a)) * (1 + abs(_center(layout, a, table)[1]))
    allowed = np.clip(128 * a.shape[-1], 8_000, 32_000 if table else None)
    return (sizes.sum(-1) < (allowed if a.dtype == jnp.float32 else 4e6)).all()


def _log_proportions(layout: Layout, x: Leaves) -> Branches:
    log_masses = jnp.log(layout.masses(x))
    return join(jnp.log(x), log_masses[..., :-1]) - blocks_of(layout).spread(log_masses)


def _leaves_under(layout: Layout, a: Branches) -> np.ndarray:
    return layout.branch_sums(np.ones(layout.n_leaves)).astype(a.dtype)


def _center(layout: Layout, a: Branches, table: bool) -> tuple[Branches, Branches]:
    """The center, and `log(center / mean)`.

    Float64 needs no center, and without one the logs of fixed rows are constants of a sampler's loop.
    """
    totals = blocks_of(layout).spread(blocks_of(layout).total(a))
    minus_log_mean = jnp.log(totals) - jnp.log(a)
    if a.dtype == jnp.float64:
        return jnp.ones((1,) * a.ndim), minus_log_mean
    mean = stop_gradient(a / totals)
    if not table:
        return mean, with_gradient_of(jnp.zeros_like(mean), minus_log_mean)
    center = mean.mean(-2, keepdims=True)
    return center, with_gradient_of(jnp.log(center / mean), minus_log_mean)
