"""The likelihood of a row with zeros, each a value below the detection limit or, rarely, a lost part.

A branch is *seen* if any leaf under it is positive. A *gap* is an unseen branch with a seen sibling.
In its block, a gap's proportion against the seen siblings is Beta(a, B), B being their concentration,
and is independent of their proportions among themselves. So the row scores

    sum over blocks of log Dirichlet(seen proportions; their concentrations), with the Jacobian,
    + sum over gaps of log(lost + (1 - lost) P(Beta(a, B) is below the limit))
    + sum over seen branches of log(1 - lost).

The blocks above a gap need its mass, which is unknown. They get its conditional mean, and their
concentrations are thinned to allow for its conditional variance.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln
from jaxtyping import Array, Bool, Float, Int

from ppl_mixtures.arrays import AnyArray, namespace
from ppl_mixtures.blocks import Blocks
from ppl_mixtures.distributions.incomplete_beta import beta_cdf
from ppl_mixtures.trees import Layout

STRAY_ZERO = 1e-3
"""The chance of loss that scores a zero on a branch whose `lost` is 0, so that no row is impossible."""


class Gaps(NamedTuple):
    """What the likelihood needs from rows with zeros. Each row lists its gaps in `width` slots.

    Masses and limits are shares of the row's sum.
    """

    mass: Float[AnyArray, "*rows branches"]
    log_sum: Float[AnyArray, "*rows"]
    log_base: Float[AnyArray, "*rows"]
    branch: Int[AnyArray, "*rows width"]
    used: Bool[AnyArray, "*rows width"]
    seen_mass: Float[AnyArray, "*rows width"]
    limit: Float[AnyArray, "*rows width"]
    slot: Int[AnyArray, "*rows branches"]
    """Each branch's slot, or `width` if it is no gap."""


class Total(NamedTuple):
    """A row's sum with its gaps filled, and the squared coefficient of variation that they add to it."""

    log: Float[Array, "*batch"]
    noise: Float[Array, "*batch"]


def branch_masses(layout: Layout, x: Float[AnyArray, "*rows leaves"]) -> tuple[AnyArray, AnyArray]:
    """The mass of each branch, and that of the node it hangs from."""
    inner = layout.masses(x)
    return namespace(x).concatenate([x, inner[..., :-1]], -1), inner[..., layout.block]


def find_gaps(
    layout: Layout, x: Float[AnyArray, "*rows leaves"], limits: Float[AnyArray, "*#rows leaves"], width: int
) -> Gaps:
    """Lists the gaps of rows that have at most `width` zeros each. `limits` are in the units of `x`."""
    xp = namespace(x, limits)
    size = x.sum(-1, keepdims=True)
    mass, parent_mass = branch_masses(layout, x / size)
    least = xp.finfo(mass.dtype).tiny * 1e4  # Compiled code takes smaller numbers for zero.
    mass, parent_mass = (xp.where(m > 0, xp.maximum(m, least), 0) for m in (mass, parent_mass))
    is_gap = (mass == 0) & (parent_mass > 0)
    branch = xp.argsort(~is_gap, axis=-1, stable=True)[..., :width]
    used = xp.take_along_axis(is_gap, branch, -1)
    seen_mass = xp.where(used, xp.take_along_axis(parent_mass, branch, -1), 1)
    limit = xp.maximum(xp.take_along_axis(layout.branch_sums(limits / size), branch, -1), least)
    slot = xp.where(is_gap, xp.cumsum(is_gap, -1) - 1, width)
    log_base = -xp.log(xp.where(x > 0, x, 1)).sum(-1)
    return Gaps(mass, xp.log(size[..., 0]), log_base, branch, used, seen_mass, limit, slot)


def censored_direction(
    layout: Layout,
    a: Float[Array, "*batch branches"],
    lost: Float[Array, "*batch branches"],
    gaps: Gaps,
    *,
    closed: bool,
) -> tuple[Float[Array, "*batch"], Total]:
    """The log likelihood of the rows' proportions, less `gaps.log_base`, and the rows' filled totals.

    `closed` says that the rows are compositions, whose limits are shares of the whole, zeros included.
    """
    blocks, seen = Blocks(layout.block, layout.n_blocks), gaps.mass > 0
    gap_block = jnp.asarray(layout.block)[gaps.branch]

    def by_block(per_gap: Array) -> Array:
        return blocks.total(
            _pick(jnp.concatenate([per_gap, jnp.zeros_like(per_gap[..., :1])], -1), gaps.slot)
        )

    def on_branches(inner: Array) -> Array:
        return jnp.concatenate(
            [jnp.zeros((*inner.shape[:-1], layout.n_leaves), a.dtype), inner[..., :-1]], -1
        )

    seen_a = blocks.total(jnp.where(seen, a, 0))
    live = seen_a > 0
    seen_a = jnp.where(live, seen_a, 1)
    gap_a, gap_lost, sibling_a = _pick(a, gaps.branch), _pick(lost, gaps.branch), _pick(seen_a, gap_block)

    # A gap's limit is set against masses that the row's other zeros belong to.
    log_ratio = jnp.log(gaps.limit) - jnp.log(gaps.seen_mass)
    rough = gaps.seen_mass * _rough_fill(gap_a, sibling_a, jnp.exp(jnp.clip(log_ratio, -25, 25)))
    own = by_block(rough)
    hidden = layout.accumulate(own)
    sibling_mass = gaps.seen_mass + _pick(jnp.maximum(hidden - own, 0), gap_block)
    log_limit = jnp.log(gaps.limit) - closed * jnp.log(jnp.maximum(1 - gaps.limit, 1e-3))
    elsewhere = jnp.maximum(hidden[..., -1:] - rough, 0)  # An unused slot's fill is not in the sum.
    log_odds = log_limit - jnp.log(sibling_mass) + closed * jnp.log1p(elsewhere)
    # At the root of a composition, a gap's share of the whole is itself a Beta, against all the rest.
    whole = closed & (jnp.arange(layout.n_blocks) == layout.n_blocks - 1)
    sign, base = jnp.where(whole, -1, 1), jnp.where(whole, blocks.total(a), seen_a)
    at_whole, gap_base = whole[gap_block] & gaps.used, _pick(base, gap_block)
    zero = _given_zero(
        gap_a,
        jnp.where(at_whole, gap_base - gap_a, sibling_a),
        jnp.where(gap_lost > 0, gap_lost, STRAY_ZERO),
        jnp.where(at_whole, log_limit, log_odds),
    )

    fill = sibling_mass * zero.odds
    per_block = by_block(jnp.stack([fill, (sibling_mass + fill) ** 2 * zero.noise, zero.elasticity]))
    fill, variance = layout.accumulate(per_block[:2])

    def tilt(sign: Array, base: Array, elasticity: Array) -> Array:
        return sign * (gammaln(base + sign * elasticity) - gammaln(base))

    # The gaps of one block depend on each other through what they are set against. Exact for small limits.
    alone = zero.log_chance - tilt(jnp.where(at_whole, -1, 1), gap_base, zero.elasticity)
    together = tilt(sign, base, per_block[2])

    mass = jnp.where(seen, gaps.mass + on_branches(fill), 1)
    kept = 1 / (1 + (a + 1) * on_branches(variance) / jnp.maximum(mass, 1e-9) ** 2)
    a, mass = a * kept, mass * kept
    block_a, block_mass = jnp.where(live, blocks.total(jnp.where(seen, jnp.stack([a, mass]), 0)), 1)
    log_likelihood = (
        jnp.where(seen, a * jnp.log(mass) - gammaln(a) + jnp.log1p(-lost), 0).sum(-1)
        + (gammaln(block_a) - block_a * jnp.log(block_mass) + together).sum(-1)
        + jnp.where(gaps.used, alone, 0).sum(-1)
    )
    growth = 1 + fill[..., -1]
    return log_likelihood, Total(gaps.log_sum + jnp.log(growth), variance[..., -1] / growth**2)


def censored_total(alpha: Array, beta: Array, log_scale: Array, total: Total) -> Array:
    """The log density of the log of an Inverted Beta-Liouville total that is known up to `total.noise`."""
    kept = 1 / (1 + total.noise * alpha * beta / (alpha + beta))
    alpha, beta, excess = alpha * kept, beta * kept, total.log - log_scale
    return alpha * jax.nn.log_sigmoid(excess) + beta * jax.nn.log_sigmoid(-excess) - _log_beta(alpha, beta)


def _rough_fill(a: Array, b: Array, limit: Array) -> Array:
    """A gap's mean odds `m` below its limit, from `(limit - m) (mean - m) = m mean (1 / a + 1 / b)`.

    That is exact when the limit is far below or far above the mean, and within 0.2 sd between.
    """
    mean = a / b
    slack = mean * (1 / a + 1 / b)
    root = jnp.sqrt((limit - mean) ** 2 + slack * (slack + 2 * (limit + mean)))
    return 2 * limit * mean / (limit + mean + slack + root)


class _Zero(NamedTuple):
    """A proportion `p` that reads zero."""

    log_chance: Array
    elasticity: Array
    """The derivative of `log_chance` in the logit of the limit."""
    odds: Array
    """`E[p] / E[1 - p]`"""
    noise: Array
    """`Var[p] / E[1 - p]^2`"""


def _given_zero(a: Array, b: Array, lost: Array, log_odds: Array) -> _Zero:
    """For p ~ Beta(a, b) and a limit with these log odds. The moments follow from a recurrence in `a`."""
    log_odds = jnp.minimum(log_odds, 14)
    log_limit = jax.nn.log_sigmoid(log_odds)
    limit = jnp.exp(jnp.maximum(log_limit, -35))  # Below that, only its log matters.
    log_kernel = a * log_limit + b * jax.nn.log_sigmoid(-log_odds) - _log_beta(a, b)
    chance = lost + (1 - lost) * beta_cdf(a, b, limit, log_kernel)

    elasticity = jnp.minimum((1 - lost) * jnp.exp(log_kernel) / chance, a)
    mean, rest = (a - elasticity) / (a + b), (b + elasticity) / (a + b)
    variance = (mean * rest + elasticity * (mean - limit)) / (a + b + 1)
    return _Zero(jnp.log(chance), elasticity, mean / rest, jnp.maximum(variance, 0) / rest**2)


def _log_beta(a: Array, b: Array) -> Array:
    return gammaln(a) + gammaln(b) - gammaln(a + b)


def _pick(values: Array, index: Array) -> Array:
    """`values[..., index]` row by row, with the leading axes broadcast."""
    ndim = max(values.ndim, index.ndim)
    values, index = (array.reshape((1,) * (ndim - array.ndim) + array.shape) for array in (values, index))
    return jnp.take_along_axis(values, index, -1, mode="promise_in_bounds")
