"""The log density of `x / sum(x)` under a Dirichlet tree, at any concentration and on the boundary."""

import math
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ppl_mixtures.arrays import join, safe_log
from ppl_mixtures.blocks import Blocks, centered
from ppl_mixtures.distributions.control import in_chunks
from ppl_mixtures.trees import Layout

Branches = Float[Array, "*#batch branches"]
Leaves = Float[Array, "*#batch leaves"]
Scalars = Float[Array, "*batch"]

_CHUNK_CELLS = 2**17


def blocks_of(layout: Layout) -> Blocks:
    """One block for each inner node."""
    return Blocks(layout.block, layout.n_blocks)


class Shares(NamedTuple):
    """Rows as the blocks see them."""

    b: Branches
    """Each branch's share of its parent's mass, and 0 if that is 0."""
    log_leaves: Leaves
    log_masses: Float[Array, "*batch blocks"]

    @classmethod
    def of(cls, layout: Layout, x: Leaves) -> Self:
        masses = layout.masses(x)
        b = join(x, masses[..., :-1]) / blocks_of(layout).spread(jnp.where(masses > 0, masses, 1))
        return cls(b, safe_log(x), safe_log(masses))

    @classmethod
    def of_logs(cls, layout: Layout, log_x: Leaves) -> Self:
        logs = cls(log_x, log_x, layout.log_masses(log_x))
        return logs._replace(b=jnp.exp(logs.log_b(layout)))

    @property
    def log_branches(self) -> Branches:
        return join(self.log_leaves, self.log_masses[..., :-1])

    def log_b(self, layout: Layout) -> Branches:
        return self.log_branches - blocks_of(layout).spread(_finite(self.log_masses))


def _finite(logs: Array) -> Array:
    return jnp.where(logs == -jnp.inf, 0, logs)


def log_prob(layout: Layout, a: Branches, x: Leaves, table: bool) -> Scalars:
    """The log density, and -inf where a part is negative, infinite or missing. Memory is bounded.

    In a `table` every row meets each law along the last batch axis of `a`, and the laws come first.
    """

    def score(rows: Leaves) -> Scalars:
        rows = rows[..., None, :] if table else rows
        inside = (rows >= 0).all(-1) & (rows.sum(-1) < jnp.inf)
        shares = Shares.of(layout, jnp.where(inside[..., None], rows, 1))
        return jnp.where(inside, log_density(layout, a, shares), -jnp.inf)

    rows = (*x.shape[:-1], 1) if table else x.shape[:-1]
    laws = (1,) * (len(rows) - a.ndim + 1) + a.shape[:-1]
    cells = math.prod(np.broadcast_shapes(rows, laws)) * a.shape[-1]
    can_chunk = x.ndim > 1 and len(rows) == len(laws) and laws[0] == 1
    scores = in_chunks(score, x, min(len(x), cells // _CHUNK_CELLS) if can_chunk else 1)
    return jnp.moveaxis(scores, -1, 0) if table else scores


def log_density(layout: Layout, a: Branches, shares: Shares) -> Scalars:
    """As precise as the rounding of `x` and `a` allows."""
    blocks, totals = blocks_of(layout), blocks_of(layout).total(a)
    finite = Shares(shares.b, _finite(shares.log_leaves), _finite(shares.log_masses))
    value = centered.log_density(blocks, a, shares.b, finite.log_b(layout))
    value -= (finite.log_leaves - finite.log_masses[..., -1:]).sum(-1)
    value -= jnp.where(shares.log_masses == -jnp.inf, totals, 0).sum(-1)  # their shares do not sum to 1
    neutral = join(jnp.ones(layout.n_leaves, a.dtype), totals[..., :-1])
    return with_zero_factors(value, shares.log_branches == -jnp.inf, a, neutral)


def with_zero_factors(
    value: Scalars, zero: Bool[Array, "*batch factors"], a: Array, neutral: Array
) -> Scalars:
    """A log density times `0 ** (a - neutral)` wherever `zero`. If the factors pull both ways, -inf wins."""
    rounding = 2 * jnp.finfo(a.dtype).eps * neutral
    vanishes, explodes = a - neutral > rounding, neutral - a > rounding
    pull = (zero * (2.0 * vanishes + explodes)).max(-1)
    return jnp.where((pull == 2) | (value == -jnp.inf), -jnp.inf, jnp.where(pull == 1, jnp.inf, value))
