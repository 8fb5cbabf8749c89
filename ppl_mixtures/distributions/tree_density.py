"""The log density of `x / sum(x)` under a Dirichlet tree, in a form that holds in float32.

Let `b` be each branch's share of its parent's mass, `a` its concentration and `n` its number of leaves. The
textbook form, `(a - n) . log(b) - log_normalizer`, subtracts large terms when `a` is large. Here the shares
are measured from a center `c` near them, which keeps the terms, and so their rounding errors, small:

    log p(b) = log p(c) + (a - n) . log(b / c)

That holds for any `c`, so the center is a constant to every derivative. One distribution's center is its
mean. In a table, where every row meets every component of a mixture, a row's center is the nearest
component's mean, and the sums are one matrix product. A table has the components on its first axis, because
XLA is faster that way.

Rows without zeros at moderate concentrations can take a shortcut that is two to three times as fast: the same
formula, with one center for all rows and no corrections for rounding.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import cond, stop_gradient
from jaxtyping import Array, Bool, Float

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

_CHUNK_CELLS = 2**17
"""So many cells of a table stay in a processor's cache."""

_einsum = partial(jnp.einsum, precision="highest")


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
    if a.ndim > 1 and x.ndim > 1 and x.shape[-2] == 1 < a.shape[-2]:
        return jnp.moveaxis(_Table(tree, total).log_prob(a, x.squeeze(-2)), 0, -1)
    return _Elementwise(tree, total).log_prob(a, x)


def log_prob_from_log(tree: Tree, a: Branches, log_b: Branches) -> Scalars:
    """The log density from the `log_shares`. It is right even where the shares underflow."""
    dtype = jnp.result_type(a, log_b)
    return _Elementwise(tree, "any").from_log(a.astype(dtype), log_b.astype(dtype))


@dataclass(frozen=True)
class _Density:
    """The pieces of the formula."""

    tree: Tree
    total: Total

    @property
    def blocks(self) -> Blocks:
        return blocks_of(self.tree.layout)

    def leaves_under(self, a: Branches) -> Float[np.ndarray, " branches"]:
        return self.tree.layout.branch_sums(np.ones(len(self.tree.leaves))).astype(a.dtype)

    def mean(self, a: Branches) -> Branches:
        """The mean shares as constants, kept from underflowing."""
        a = stop_gradient(a)
        totals = self.blocks.spread(self.blocks.total(a))
        return jnp.maximum(a, totals * jnp.finfo(a.dtype).tiny) / totals

    def shares(self, x: Leaves, closed: bool) -> Branches:
        """`b`. If `closed` rows are not nested, they are their own shares."""
        if closed and not self.tree.nests:
            return x
        masses = self.tree.layout.masses(x)
        return join(x, masses[..., :-1]) / self.blocks.spread(abs(masses))

    def log_ratios(self, x: Leaves, center: Branches) -> Branches:
        """`log(b / center)` as constants."""
        log_b = log_shares_of(self.tree.layout, x) if self.total == "any" else None
        return _exact_log_ratios(self.blocks, self.shares(x, self.total != "any"), center, log_b)

    def following(self, log_ratios: Branches, x: Leaves) -> Branches:
        """The `log_ratios`, with their derivatives in `x`."""
        return _following(self.tree, log_ratios, x)

    def votes(self, a: Branches) -> Branches:
        """A leaf's power in the density is `a - 1`, and a nest's is `a` less its children's total."""
        a = stop_gradient(a)
        neutral = join(np.ones(len(self.tree.leaves), a.dtype), self.blocks.total(a)[..., :-1])
        return boundary.votes(a, neutral)

    def zeros(self, x: Leaves) -> Branches:
        return boundary.zeros_among(self.tree.layout.branch_sums(x) if self.tree.nests else x)

    def is_moderate(self, a: Branches, log_offsets: Branches | int, most: int | None) -> Bool[Array, ""]:
        """Whether the shortcut's rounding error, about `eps` times the sum of its terms' sizes, is small.

        That is 1e-9 nats in float64 and 0.001 in float32, where long rows, whose log densities are larger,
        are allowed more.
        """
        sizes = (stop_gradient(a) + self.leaves_under(a)) * (1 + abs(log_offsets))
        allowed = np.clip(128 * a.shape[-1], 8_000, most) if a.dtype == jnp.float32 else 4e6
        return (sizes.sum(-1) < allowed).all()


class _Elementwise(_Density):
    """Rows and distributions broadcast against each other."""

    def log_prob(self, a: Branches, x: Leaves) -> Scalars:
        """With no gradient to spoil, the shortcut is simply tried. With one, it is not worth compiling."""
        fixed_a, fixed_x = stop_gradient((a, x))
        attempt = self.shortcut(fixed_a, fixed_x)
        stands = everywhere(self.is_moderate(a, 0, None) & jnp.isfinite(attempt.sum()))
        value = cond(stands, lambda: attempt, lambda: self.general(fixed_a, fixed_x))
        return unless_differentiated(value, self.general(a, x))

    def shortcut(self, a: Branches, x: Leaves) -> Scalars:
        return self.from_mean(a, jnp.log(self.shares(x, self.total == "one") / self.mean(a)))

    @partial(jax.jit, static_argnames="self")
    def general(self, a: Branches, x: Leaves) -> Scalars:
        fixed = stop_gradient(x)
        value = self.from_mean(a, self.following(self.log_ratios(fixed, self.mean(a)), x))
        return value + boundary.verdict((self.votes(a) * self.zeros(fixed)).sum(-1))

    def from_log(self, a: Branches, log_b: Branches) -> Scalars:
        fixed = stop_gradient(log_b)
        logs = with_gradient_of(
            _exact_log_ratios(self.blocks, jnp.exp(fixed), self.mean(a), fixed), _finite(log_b)
        )
        return self.from_mean(a, logs) + boundary.verdict((self.votes(a) * (fixed == -jnp.inf)).sum(-1))

    def from_mean(self, a: Branches, log_ratios: Branches) -> Scalars:
        n = self.leaves_under(a)
        at_mean = _log_density_at_fixed_mean(self.tree, a) - (n * jnp.log(self.mean(a))).sum(-1)
        return at_mean + ((a - n) * log_ratios).sum(-1)


class _Table(_Density):
    """Every row meets each distribution along the last batch axis of `a`."""

    def log_prob(self, a: Branches, x: Leaves) -> Scalars:
        """The rows are looked over first, because an infinite attempt would spoil the gradient."""
        fixed, means = stop_gradient(x), self.mean(a)
        largest = 1 if self.total == "one" else self.tree.layout.masses(fixed).max(initial=1)
        interior = fixed.min(initial=1) > jnp.finfo(x.dtype).tiny * largest
        moderate = self.is_moderate(a, jnp.log(means.mean(-2, keepdims=True) / means), 32_000)
        return cond(everywhere(moderate & interior), self.shortcut, self.general, a, x)

    def shortcut(self, a: Branches, x: Leaves) -> Scalars:
        center = self.mean(a).mean(-2)
        logs = self.following(jnp.log(self.shares(stop_gradient(x), self.total == "one") / center), x)
        products = _products(a - self.leaves_under(a), logs)
        at_center = jnp.array(self.at_center(a, center[..., None, :]), ndmin=products.ndim)
        return products + jnp.moveaxis(at_center, -1, 0)

    def general(self, a: Branches, x: Leaves) -> Scalars:
        n_components, means, votes = a.shape[-2], self.mean(a), self.votes(a)
        # The distance to a mean is chi-squared, with each block weighted by its share of the concentration.
        weights = stop_gradient(a / a.sum(-1, keepdims=True)) / means / means

        def measure(x: Leaves) -> tuple[Array, ...]:
            nearest = _products(weights, _finite(self.shares(x, self.total != "any") ** 2)).argmin(0)
            center = _einsum("...k,...ke->...e", jax.nn.one_hot(nearest, n_components, dtype=a.dtype), means)
            decided = jnp.nan_to_num(jnp.sign(_products(votes, self.zeros(x))), nan=1).astype(np.int8)
            return nearest, self.log_ratios(x, center), jnp.moveaxis(decided, 0, -1)

        chunk = math.ceil(_CHUNK_CELLS / max(math.prod(x.shape[1:-1]) * a.shape[-1], 1))
        own_rows = x.ndim >= a.ndim
        nearest, logs, decided = in_chunks(measure, stop_gradient(x), chunk if own_rows else len(x))
        chosen = nearest == np.arange(n_components).reshape(-1, *[1] * nearest.ndim)
        at_centers = self.at_center(a[..., None, :], means[..., None, :, :])
        value = _einsum("...jk,k...->j...", at_centers, chosen.astype(a.dtype))
        value += _products(a - self.leaves_under(a), self.following(logs, x))
        return value + boundary.verdict(jnp.moveaxis(decided, -1, 0).astype(a.dtype))

    def at_center(self, a: Branches, center: Branches) -> Scalars:
        log_center = jnp.log(center)
        return centered.log_density(self.blocks, a, center, log_center) - (
            self.leaves_under(a) * log_center
        ).sum(-1)


def _products(components: Branches, rows: Branches) -> Scalars:
    return _einsum("...ke,...e->k...", components, rows)


def _finite(values: Array) -> Array:
    return jnp.where(jnp.isfinite(values), values, 0)


def _exact_log_ratios(blocks: Blocks, b: Branches, center: Branches, log_b: Branches | None) -> Branches:
    """`log(b / center)`, with an error in step with its size, and 0 where it is not finite.

    Rounding the quotient, and shares that miss a sum of 1, would each cost `eps`. Both are repaired from
    `b - center`, which is exact when it is small. `log_b` is needed if the shares can underflow.
    """
    tiny = jnp.finfo(b.dtype).tiny
    ratio = (b if log_b is None else jnp.maximum(b, tiny)) / center
    logs = jnp.log(ratio) + (jnp.minimum((b - center) / center, 1) - (jnp.minimum(ratio, 2) - 1))
    if log_b is not None:
        logs += jnp.minimum(log_b - math.log(tiny), 0)
    excess = blocks.total(b + -center)  # Written as `b - center` again, XLA would store the whole array.
    return _finite(logs) - blocks.spread(_finite(excess * (1 - excess / 2)))


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _following(tree: Tree, log_ratios: Branches, x: Leaves) -> Branches:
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
