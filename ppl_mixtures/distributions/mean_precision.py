"""Concentrations from a mean and a precision, as regressions are written.

A node's precision is the sum of its children's concentrations. The nodes are the nests and then the root.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from ppl_mixtures.arrays import AnyArray, is_traced, max_by_index, namespace
from ppl_mixtures.blocks import Blocks
from ppl_mixtures.distributions.parameters import (
    Named,
    as_floats,
    as_named_vector,
    broadcast_shape,
    own_names,
    require,
    require_positive,
)
from ppl_mixtures.trees import Tree


def concentration_from_logits(
    where: str, logits: Named, precision: Named, tree: Tree
) -> Float[AnyArray, "*batch branches"]:
    """Each node's precision, shared among its children by a softmax of their logits."""
    values = as_named_vector(f"{where}'s `logits`", logits, tree.branches)
    if not is_traced(values):
        known = np.asarray(values)
        require(f"{where}'s `logits`", known, np.isfinite(known), "make it finite", tree.branches)
    blocks, xp = Blocks(tree.layout.block, tree.layout.n_blocks), namespace(values)
    fixed = jax.lax.stop_gradient(values) if xp is jnp else values
    largest = blocks.spread(max_by_index(fixed, blocks.of_entry, blocks.size))
    return _share_out(where, xp.exp(values - largest), precision, tree)


def concentration_from_mean(
    where: str, mean: Named, precision: Named, tree: Tree
) -> Float[AnyArray, "*batch branches"]:
    """Each node's precision, shared among its children in proportion to the means under them."""
    values = as_named_vector(f"{where}'s `mean`", mean, tree.leaves)
    require_positive(f"{where}'s `mean`", values, tree.leaves)
    return _share_out(where, tree.layout.branch_sums(values), precision, tree)


def _share_out(where: str, sizes: AnyArray, precision: Named, tree: Tree) -> AnyArray:
    totals = _as_precision(f"{where}'s `precision`", precision, tree)
    broadcast_shape(where, {"the mean": sizes.shape[:-1], "`precision`": totals.shape[:-1]})
    blocks, xp = Blocks(tree.layout.block, tree.layout.n_blocks), namespace(sizes, totals)
    concentration = sizes / blocks.spread(blocks.total(sizes)) * blocks.spread(totals)
    # A share that underflows would give a concentration of zero. This floor's square is a float32 too.
    return xp.maximum(concentration, np.finfo(jnp.result_type(concentration)).tiny ** 0.5)


def _as_precision(where: str, precision: Named, tree: Tree) -> Float[AnyArray, "*batch nodes"]:
    nodes = (*tree.nests, "root")
    if own_names(precision) is not None and (tree.nests or np.size(precision) == 1):  # type: ignore[arg-type]
        array = as_named_vector(where, precision, nodes)
    else:
        array = as_floats(where, precision)
    if array.shape[-1:] not in [(), (1,), (len(nodes),)]:
        raise ValueError(
            f"{where} has shape {array.shape}; give one number, or a last axis of length {len(nodes)} for "
            "the tree's nests and then its root. For one precision a row, pass precision[..., None]."
        )
    require_positive(where, array, nodes if array.shape[-1:] == (len(nodes),) else ())
    return namespace(array).broadcast_to(array, (*array.shape[:-1], len(nodes)))
