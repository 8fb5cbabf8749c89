"""The density of a composition under a Dirichlet tree, on the boundary too."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from ppl_mixtures.arrays import join, safe_log
from ppl_mixtures.blocks import Blocks, centered
from ppl_mixtures.trees import Layout

Branches = Float[Array, "*#batch branches"]
Leaves = Float[Array, "*#batch leaves"]


class Shares(NamedTuple):
    """Rows as the blocks see them."""

    b: Branches
    """Each branch's share of its parent's mass."""
    log_mass: Float[Array, "*batch nodes"]
    """The log mass of each branch, and then of the root."""

    @classmethod
    def of(cls, layout: Layout, x: Leaves) -> "Shares":
        masses = layout.masses(x)
        nodes = join(x, masses)
        parents = _blocks(layout).spread(jnp.where(masses > 0, masses, 1))
        return cls(nodes[..., :-1] / parents, safe_log(nodes))

    @classmethod
    def of_logs(cls, layout: Layout, log_x: Leaves) -> "Shares":
        logs = join(log_x, layout.log_masses(log_x))
        return cls(jnp.exp(logs[..., :-1] - _of_parents(layout, _finite(logs))), logs)

    def log_b(self, layout: Layout) -> Branches:
        return self.log_mass[..., :-1] - _of_parents(layout, _finite(self.log_mass))


def _blocks(layout: Layout) -> Blocks:
    return Blocks(layout.block, layout.n_blocks)


def _of_parents(layout: Layout, nodes: Array) -> Array:
    return _blocks(layout).spread(nodes[..., layout.n_leaves :])


def _finite(logs: Array) -> Array:
    return jnp.where(logs == -jnp.inf, 0, logs)


def exponents(layout: Layout, a: Branches) -> Branches:
    """The power of each branch's mass in the density: `a - 1` for a leaf, `a - A` for a nest."""
    return a - join(jnp.ones(layout.n_leaves, a.dtype), _blocks(layout).total(a)[..., :-1])


def log_density(layout: Layout, a: Branches, shares: Shares) -> Array:
    """The log density of `x / sum(x)`, to the precision that the rounding of `x` and `a` allows.

    A mass of zero to a positive power gives -inf; failing that, one to a negative power gives +inf.
    """
    logs = _finite(shares.log_mass)
    parents = _of_parents(layout, shares.log_mass)
    b = jnp.where(parents == -jnp.inf, a / _blocks(layout).spread(_blocks(layout).total(a)), shares.b)
    value = centered.log_density(_blocks(layout), a, b, logs[..., :-1] - _finite(parents))
    value -= (logs[..., : layout.n_leaves] - logs[..., -1:]).sum(-1)
    return value


def log_prob(layout: Layout, a: Branches, x: Leaves) -> Array:
    return log_density(layout, a, Shares.of(layout, x))
