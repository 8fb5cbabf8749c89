"""The log density of `x / sum(x)` under a Dirichlet tree, in a form that holds in float32.

Let `b` be each branch's share of its parent's mass, `a` its concentration and `n` its number of leaves. The
textbook form, `(a - n) . log(b) - log_normalizer`, subtracts large terms when `a` is large. Here the shares
are measured from a center `c` near them, which keeps the terms, and so their rounding errors, small:

    log p(b) = log p(c) + (a - n) . (log(b / c) - excess)

The excess is the sum of `b - c` over a branch and its siblings. On paper it is zero, and in floating point it
cancels the part of the shares' rounding error that grows in step with `a`.

The formula holds for any `c`, so the center is a constant to every derivative. One distribution's center is
its mean. In a table, where every row meets every component of a mixture, a row's center is the nearest
component's mean, and the sums are one matrix product. A table has the components on its first axis, because
XLA is faster that way.

Many rows without zeros, at moderate concentrations, take a shortcut that runs two to three times as fast: the
same formula with one center for all rows, and without the corrections for rounding.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import cond, stop_gradient
from jaxtyping import Array, Bool, Float, Int

from ppl_mixtures.arrays import join, safe_log
from ppl_mixtures.blocks import Blocks, centered
from ppl_mixtures.distributions import boundary
from ppl_mixtures.distributions.control import everywhere, in_chunks, unless_differentiated, with_gradient_of
from ppl_mixtures.trees import Layout, Tree

Branches = Float[Array, "... branches"]
Leaves = Float[Array, "... leaves"]
Scalars = Float[Array, "..."]
Total = Literal["one", "nearly one", "any"]
"""What the rows are known to sum to."""

SHORTCUT_CELLS = 2**15
"""With fewer terms than this, the shortcut saves less time than it takes to compile."""
_CHUNK_CELLS = 2**17
"""So many cells of a table stay in a processor's cache."""

_einsum = partial(jnp.einsum, precision="highest")
_compiled = partial(jax.jit, static_argnames="self")


def blocks_of(layout: Layout) -> Blocks:
    """One block for each inner node."""
    return Blocks(layout.block, layout.n_blocks)


def log_shares(layout: Layout, log_x: Leaves, log_masses: Float[Array, "... blocks"]) -> Branches:
    """`log(b)`, from the logs of the parts and of the inner nodes' masses. It is -inf for an empty branch."""
    return join(log_x, log_masses[..., :-1]) - blocks_of(layout).spread(_finite(log_masses))


def log_shares_of(layout: Layout, x: Leaves) -> Branches:
    """`log(b)`, from the parts."""
    return log_shares(layout, safe_log(x), safe_log(layout.masses(x)))


def log_prob(tree: Tree, a: Branches, x: Leaves, total: Total) -> Scalars:
    """The log density of `x / sum(x)`, and -inf where a part is negative, infinite or missing."""
    dtype = jnp.result_type(a, x)
    a, x = a.astype(dtype), x.astype(dtype)
    # A table scores each component at every other's mean, which pays only if the rows outnumber them.
    table = a.ndim > 1 and x.ndim > 1 and x.shape[-2] == 1 < a.shape[-2] <= math.prod(x.shape[:-1])
    density = (_Table if table else _Elementwise)(tree, total)
    cells = math.prod(np.broadcast_shapes(a.shape[:-1], x.shape[:-1])) * a.shape[-1]
    score = density.general if cells < SHORTCUT_CELLS else density.fastest
    return jnp.moveaxis(score(a, x.squeeze(-2)), 0, -1) if table else score(a, x)


def log_prob_from_log(tree: Tree, a: Branches, log_b: Branches) -> Scalars:
    """The log density from the `log_shares`. It is right even where the shares underflow."""
    dtype = jnp.result_type(a, log_b)
    return _Elementwise(tree, "any").from_log(a.astype(dtype), log_b.astype(dtype))


@dataclass(frozen=True)
class _Density(ABC):
    """The pieces of the formula, and the choice between its two forms."""

    tree: Tree
    total: Total

    @abstractmethod
    def general(self, a: Branches, x: Leaves) -> Scalars:
        """The log density of any rows, at any concentration."""

    @abstractmethod
    def shortcut(self, a: Branches, x: Leaves) -> Scalars:
        """The log density of rows without zeros, if `is_moderate`."""

    @abstractmethod
    def is_moderate(self, a: Branches) -> Bool[Array, ""]:
        """Whether the shortcut's rounding error is small."""

    def fastest(self, a: Branches, x: Leaves) -> Scalars:
        """Takes the shortcut if the numbers allow it."""
        fixed_a, fixed_x = stop_gradient((a, x))
        moderate, attempt = self.is_moderate(fixed_a), self.shortcut(fixed_a, fixed_x)
        stands = everywhere(moderate & jnp.isfinite(attempt.sum()))
        value = cond(stands, lambda: attempt, lambda: self.general(fixed_a, fixed_x))

        # An infinite attempt would spoil a gradient, so for one the rows are looked over first.
        # No share of parts within these bounds underflows. XLA compares them faster along one axis.
        limits, parts = jnp.finfo(x.dtype), fixed_x.ravel()
        low, high = (limits.tiny**0.4, limits.max**0.4) if self.total == "any" else (0, 2)
        interior = ((parts > low) & (parts < high)).all()
        return unless_differentiated(
            value, cond(everywhere(moderate & interior), self.shortcut, self.general, a, x)
        )

    @property
    def blocks(self) -> Blocks:
        return blocks_of(self.tree.layout)

    def leaves_under(self, a: Branches) -> Float[np.ndarray, " branches"]:
        return self.tree.layout.branch_sums(np.ones(len(self.tree.leaves))).astype(a.dtype)

    def mean(self, a: Branches) -> Branches:
        """The mean shares as constants, kept from underflowing."""
        a = stop_gradient(a)
        return jnp.maximum(a / self.blocks.spread(self.blocks.total(a)), jnp.finfo(a.dtype).tiny)

    def shares(self, x: Leaves, closed: bool) -> Branches:
        """`b`. If `closed` rows are not nested, they are their own shares."""
        masses = self.tree.layout.masses(x)
        if self.tree.nests:
            return join(x, masses[..., :-1]) / self.blocks.spread(abs(masses))
        return x if closed else x * (1 / abs(masses))

    def scaled_shares(self, x: Leaves) -> tuple[Branches, Branches | float]:
        """`b` as `shares * exp(log_scale)`, whose scale is 1 unless `b` would underflow."""
        if self.total != "any":
            return self.shares(x, closed=True), 0.0
        masses, tiny = self.tree.layout.masses(x), jnp.finfo(x.dtype).tiny
        own, parent = join(x, masses[..., :-1]), self.blocks.spread(abs(masses))
        small = own < tiny * parent
        return jnp.where(small, own / tiny, own) / parent, small.astype(x.dtype) * math.log(tiny)

    def votes(self, a: Branches) -> Branches:
        """A leaf's power in the density is `a - 1`, and a nest's is `a` less its children's total."""
        a = stop_gradient(a)
        neutral = join(np.ones(len(self.tree.leaves), a.dtype), self.blocks.total(a)[..., :-1])
        return boundary.votes(a, neutral)

    def zeros(self, x: Leaves) -> Branches:
        return boundary.zeros_among(self.tree.layout.branch_sums(x) if self.tree.nests else x)

    def at_mean(self, a: Branches) -> Scalars:
        log_jacobian = (self.leaves_under(a) * jnp.log(self.mean(a))).sum(-1)
        return _log_density_at_fixed_mean(self.tree, a) - log_jacobian

    def from_mean(self, a: Branches, log_ratios: Branches) -> Scalars:
        """The log density at the shares `b` for which `log(b / mean)` is given."""
        return self.at_mean(a) + ((a - self.leaves_under(a)) * log_ratios).sum(-1)

    def plain_log_ratios(self, x: Leaves, center: Branches) -> Branches:
        """`log(b / center)` without corrections. It is not finite where a part is not positive."""
        ratios = self.shares(stop_gradient(x), self.total == "one") / center
        if self.total == "one" and not self.tree.nests:
            ratios = jnp.maximum(ratios, 0)  # Without it XLA unrolls so short a loop, and runs it slowly.
        return _following(self.tree, jnp.log(ratios), x)


class _Elementwise(_Density):
    """Rows and distributions broadcast against each other."""

    def is_moderate(self, a: Branches) -> Bool[Array, ""]:
        return _rounds_little(a + self.leaves_under(a), most=None)

    @_compiled
    def shortcut(self, a: Branches, x: Leaves) -> Scalars:
        return self.from_mean(a, self.plain_log_ratios(x, self.mean(a)))

    @_compiled
    def general(self, a: Branches, x: Leaves) -> Scalars:
        fixed = stop_gradient(x)
        shares, log_scale = self.scaled_shares(fixed)
        is_zero = self.zeros(fixed) == 1
        value = self.at_shares(a, shares, log_scale, is_zero, lambda logs: _following(self.tree, logs, x))
        if self.total == "nearly one" and not self.tree.nests:
            # These rows are not divided by their totals, and the excess stands in only to first order.
            value += a.sum(-1) * _finite(fixed.sum(-1) - 1) ** 2 / 2
        return value

    def from_log(self, a: Branches, log_b: Branches) -> Scalars:
        fixed = stop_gradient(log_b)
        log_scale = jnp.where(fixed < math.log(2 * jnp.finfo(a.dtype).tiny), _finite(fixed), 0)
        follow = partial(with_gradient_of, stand_in=_finite(log_b))
        return self.at_shares(a, jnp.exp(fixed - log_scale), log_scale, fixed == -jnp.inf, follow)

    def at_shares(
        self,
        a: Branches,
        shares: Branches,
        log_scale: Branches | float,
        is_zero: Bool[Array, "... branches"],
        follow: Callable[[Branches], Branches],
    ) -> Scalars:
        """The log density at constant `shares * exp(log_scale)`. `follow` gives their logs a gradient.

        The logs and the excess come from the same rounded ratios, and their errors cancel term by term.
        """
        powers, mean = a - self.leaves_under(a), self.mean(a)
        ratios = shares * (1 / mean)
        inside = (ratios > 0) & (ratios < jnp.inf)
        logs = follow(jnp.where(inside, jnp.log(ratios) + log_scale, 0))
        totals = self.blocks.total(stop_gradient(a)) - self.blocks.total(self.leaves_under(a)).astype(a.dtype)
        slopes = self.blocks.spread(totals) * mean
        # `abs` makes the compiler round the ratio, which a fused multiply-add would skip.
        shortfall = jnp.where(log_scale < 0, 1, 1 - abs(ratios))
        edges = jnp.where(is_zero, slopes + boundary.verdict(self.votes(a)), -jnp.inf)
        rest = jnp.where(inside, slopes * shortfall, edges)
        value = _sum(powers * logs + rest)
        # The gradient needs the excess too, though only where the total power is large.
        excess = _finite(_block_sums(self.blocks, rest) / -jnp.maximum(totals, 1))
        value = with_gradient_of(stop_gradient(value), _sum(powers * (logs - self.blocks.spread(excess))))
        return self.at_mean(a) + jnp.where(jnp.isnan(value), -jnp.inf, value)  # Zeros may pull both ways.


class _Table(_Density):
    """Every row meets each distribution along the last batch axis of `a`."""

    def is_moderate(self, a: Branches) -> Bool[Array, ""]:
        means = self.mean(a)
        offsets = abs(jnp.log(means.mean(-2, keepdims=True) / means))
        return _rounds_little((a + self.leaves_under(a)) * (1 + offsets), most=32_000)

    @_compiled
    def shortcut(self, a: Branches, x: Leaves) -> Scalars:
        means = self.mean(a)
        center = means.mean(-2, keepdims=True)
        products = _products(a - self.leaves_under(a), self.plain_log_ratios(x, center[..., 0, :]))
        at_center = jnp.array(self.from_mean(a, jnp.log(center / means)), ndmin=products.ndim)
        return products + jnp.moveaxis(at_center, -1, 0)

    @_compiled
    def general(self, a: Branches, x: Leaves) -> Scalars:
        # A bad traced parameter makes its own component NaN, and must not reach the others as their center.
        usable = stop_gradient(jnp.where((a > 0) & (a < jnp.inf), a, 1))
        n_components, means, votes = a.shape[-2], self.mean(usable), self.votes(a)
        # The distance to a mean is chi-squared, with each block weighted by its share of the concentration.
        weights = self.blocks.spread(self.blocks.total(usable) / usable.sum(-1, keepdims=True)) / means

        def measure(x: Leaves) -> tuple[Array, ...]:
            shares, log_scale = self.scaled_shares(x)
            nearest = _products(weights, _finite(shares**2) * (log_scale == 0)).argmin(0)
            center = _einsum("...k,...ke->...e", jax.nn.one_hot(nearest, n_components, dtype=a.dtype), means)
            decided = jnp.nan_to_num(jnp.sign(_products(votes, self.zeros(x))), nan=1).astype(np.int8)
            logs = _exact_log_ratios(self.blocks, shares, center, log_scale)
            return nearest, logs, jnp.moveaxis(decided, 0, -1)

        chunk = math.ceil(_CHUNK_CELLS / max(math.prod(x.shape[1:-1]) * a.shape[-1], 1))
        own_rows = x.ndim >= a.ndim
        nearest, logs, decided = in_chunks(measure, stop_gradient(x), chunk if own_rows else len(x))
        between = _exact_log_ratios(self.blocks, means[..., None, :, :], means[..., None, :])
        value = _column(self.from_mean(a[..., None, :], between), nearest)
        value += _products(a - self.leaves_under(a), _following(self.tree, logs, x))
        return value + boundary.verdict(jnp.moveaxis(decided, -1, 0).astype(a.dtype))


@partial(jax.checkpoint, prevent_cse=False)
def _column(table: Float[Array, "... components centers"], index: Int[Array, "..."]) -> Scalars:
    """`table[..., index]` with the components first, by a product, which XLA runs faster than indexing."""
    chosen = index == np.arange(table.shape[-1]).reshape(-1, *[1] * index.ndim)
    return _einsum("...jk,k...->j...", table, chosen.astype(table.dtype))


def _products(components: Branches, rows: Branches) -> Scalars:
    return _einsum("...ke,...e->k...", components, rows)


def _rounds_little(sizes: Branches, most: int | None) -> Bool[Array, ""]:
    """Whether the rounding error of a sum, about `eps` times the sum of its terms' sizes, is small.

    That is 1e-9 nats in float64 and 0.001 in float32. Long rows have larger log densities, and are allowed
    more, up to sizes that sum to `most`.
    """
    allowed = np.clip(128 * sizes.shape[-1], 8_000, most) if sizes.dtype == jnp.float32 else 4e6
    return (sizes.sum(-1) < allowed).all()


def _sum(terms: Branches) -> Scalars:
    """The sum over the last axis. XLA adds up a few terms faster by a product."""
    if terms.shape[-1] > 16:
        return terms.sum(-1)
    return _einsum("...e,e->...", terms, np.ones(terms.shape[-1], terms.dtype))


def _finite(values: Array) -> Array:
    return jnp.where(jnp.isfinite(values), values, 0)


def _block_sums(blocks: Blocks, rows: Branches) -> Float[Array, "... blocks"]:
    """For a small tree a product is faster than scattering, and it lets rows be split among devices."""
    if blocks.size == 1:
        return _sum(rows)[..., None]
    if blocks.size > 128:
        return blocks.total(rows)
    return _einsum("...e,es->...s", _finite(rows), np.eye(blocks.size, dtype=rows.dtype)[blocks.of_entry])


def _exact_log_ratios(
    blocks: Blocks, shares: Branches, center: Branches, log_scale: Branches | float = 0.0
) -> Branches:
    """`log(b / center)`, with an error in step with its size. What would not be finite is 0.

    Near the center `b - center` is exact. It shows how the ratio was rounded, and by how much the rounded
    shares miss a sum of 1. `shares` and `log_scale` are those of `scaled_shares`.
    """
    # Each `minimum` also makes the compiler round its argument, which a fused multiply-add would skip.
    b = jnp.minimum(shares, 2)
    ratio = b / center
    logs = jnp.log(ratio) + log_scale + (jnp.minimum((b - center) / center, 1) - (jnp.minimum(ratio, 2) - 1))
    excess = _block_sums(blocks, b * (log_scale == 0) + -center)  # XLA would store a second `b - center`.
    return _finite(logs) - blocks.spread(_finite(excess * (1 - excess / 2)))


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _following(tree: Tree, log_ratios: Branches, x: Leaves) -> Branches:
    """Constant `log_ratios`, with the derivatives in `x` that they have on paper."""
    return log_ratios


@_following.defjvp
def _following_jvp(
    tree: Tree, primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    def logs(x: Leaves) -> Branches:
        return log_shares_of(tree.layout, jnp.where((x >= 0) & (x < jnp.inf), x, 1))

    return _following(tree, *primals), tangents[0] + jax.jvp(logs, primals[1:], tangents[1:])[1]


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _log_density_at_fixed_mean(tree: Tree, a: Branches) -> Scalars:
    """`centered.log_density` at the mean, which stays where it is when `a` moves. It compiles faster."""
    return centered.log_peak(blocks_of(tree.layout), a)


@_log_density_at_fixed_mean.defjvp
def _fixed_mean_jvp(tree: Tree, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (a,), blocks = primals, blocks_of(tree.layout)
    log_mean = jnp.log(a) - blocks.spread(jnp.log(blocks.total(a)))
    gradient = centered.jensen_gap(blocks, a) - with_gradient_of(jnp.zeros_like(a), log_mean)
    return _log_density_at_fixed_mean(tree, a), (gradient * tangents[0]).sum(-1)
