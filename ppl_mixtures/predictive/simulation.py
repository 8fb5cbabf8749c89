"""Simulates tables that are laid out like an observed one."""

from collections.abc import Iterator

import jax
import numpy as np
from jaxtyping import Real
from numpyro.distributions import Distribution

from ppl_mixtures.arrays import max_by_index
from ppl_mixtures.blocks import Blocks
from ppl_mixtures.distributions import DirichletTreeMultinomial
from ppl_mixtures.trees.layout import Layout

Cells = Real[np.ndarray, "rows parts"]


def tables_like(observed: Cells, distribution: Distribution, random: np.random.Generator) -> Iterator[Cells]:
    """Endless draws from a batch of distributions, one for each row.

    They are missing in the cells where `observed` is, and counts keep each row's total.
    """
    if isinstance(distribution, DirichletTreeMultinomial):
        # NumPy draws wide tables of counts many times faster than JAX does.
        a = np.asarray(distribution.concentration, float).reshape(len(observed), -1)
        totals = observed.sum(1).astype(np.int64)
        while True:
            yield random.multinomial(totals, _draw_proportions(distribution.tree.layout, a, random)) * 1.0
    sample = jax.jit(lambda distribution, key: distribution.sample(key))
    while True:
        with jax.enable_x64(True):
            table = np.asarray(sample(distribution, jax.random.key(random.integers(2**31))))
        yield np.where(np.isnan(observed), np.nan, table.reshape(observed.shape))


def _draw_proportions(
    layout: Layout, a: Float[np.ndarray, "rows branches"], random: np.random.Generator
) -> Cells:
    """One draw from each row's Dirichlet tree. Logs keep small concentrations from underflowing."""
    blocks = Blocks(layout.block, layout.n_blocks)
    logs = np.log(random.standard_gamma(a + 1)) - random.standard_exponential(a.shape) / a
    logs -= blocks.spread(max_by_index(logs, blocks.of_entry, blocks.size))
    logs -= blocks.spread(np.log(blocks.total(np.exp(logs))))
    leaves = np.exp(layout.path_sums(logs)[:, : layout.n_leaves])
    return leaves / leaves.sum(1, keepdims=True)
