"""Divergences between two distributions. Each is a sum over blocks, and broadcasts over the batches."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpyro.distributions import Dirichlet, Distribution, ExpandedDistribution, kl_divergence

from ppl_mixtures.arrays import AnyArray, is_traced, pair
from ppl_mixtures.blocks import Blocks, centered
from ppl_mixtures.distributions import beta_prime
from ppl_mixtures.distributions.continuous import ContinuousFamily
from ppl_mixtures.distributions.control import with_gradient_of
from ppl_mixtures.distributions.dirichlet_tree import DirichletTree, SimplexFamily
from ppl_mixtures.distributions.liouville import LiouvilleFamily, flat
from ppl_mixtures.distributions.parameters import as_floats, broadcast_shape
from ppl_mixtures.distributions.tree_density import blocks_of
from ppl_mixtures.trees.layout import matching_branches
from ppl_mixtures.trees.matching import match_names
from ppl_mixtures.trees.names import listing


def bhattacharyya_distance(p: Distribution, q: Distribution) -> Float[Array, "*batch"]:
    """The Bhattacharyya distance, `-log(integral of sqrt(p q))`.

    Parameters
    ----------
    p, q : Distribution
        Two distributions of compositions, NumPyro's `Dirichlet` among them, or two of positive vectors.
        Parts are matched by position, and those that have the same name must have the same position.

    Returns
    -------
    array
        The distances, with the two batch shapes broadcast together.

    Raises
    ------
    NotImplementedError
        If the trees, the units or the order of the parts differ.

    References
    ----------
    Jebara, T., Kondor, R. and Howard, A. (2004). Probability product kernels. Journal of Machine Learning
    Research, 5, 819-844.

    Examples
    --------
    >>> p, q = DirichletTree([2, 5], "(a,b);"), DirichletTree([4, 3], "(a,b);")
    >>> print(f"{bhattacharyya_distance(p, q):.4f}")
    0.3466
    """
    return _divergence(_BHATTACHARYYA, p, q)


def bhattacharyya_kernel(p: Distribution, q: Distribution) -> Float[Array, "*batch"]:
    """`integral of sqrt(p q)`, the Bhattacharyya coefficient: a positive definite kernel between 0 and 1.

    It takes the arguments of `bhattacharyya_distance`.
    """
    return jnp.exp(-bhattacharyya_distance(p, q))


def hellinger_distance(p: Distribution, q: Distribution) -> Float[Array, "*batch"]:
    """`sqrt(1 - bhattacharyya_kernel(p, q))`, a metric between 0 and 1. Its gradient at 0 is 0.

    It takes the arguments of `bhattacharyya_distance`.
    """
    return _hellinger(bhattacharyya_distance(p, q))


@jax.jit
def _hellinger(distance: Array) -> Array:
    return jnp.where(distance == 0, 0, jnp.sqrt(-jnp.expm1(-jnp.where(distance == 0, 1, distance))))


def pairwise(
    divergence: Callable[[Distribution, Distribution], Array], p: Distribution, q: Distribution | None = None
) -> Float[Array, "*batch p q"]:
    """The table of divergences between two batches of distributions.

    Parameters
    ----------
    divergence : callable
        Such as `hellinger_distance`, or NumPyro's `kl_divergence`.
    p, q : Distribution
        Their last batch axes give the table's rows and columns. `q` is `p` by default.

    Returns
    -------
    array of shape (..., size of p, size of q)

    Examples
    --------
    >>> three = DirichletTree([[2, 5], [4, 3], [1, 1]], "(a,b);")
    >>> pairwise(hellinger_distance, three).shape
    (3, 3)
    """
    rows, columns = _as_family(p), _as_family(p if q is None else q)
    for name, distribution in {"p": rows, "q": columns}.items():
        if not distribution.batch_shape:
            raise ValueError(
                f"pairwise's `{name}` has no batch axis; give it one, or call the divergence itself."
            )
    return divergence(
        rows.map_batch(jnp.expand_dims),
        columns.map_batch(lambda array, axis: jnp.expand_dims(array, axis - 1)),
    )


class _Measure(NamedTuple):
    of_blocks: Callable[[Blocks, Array, Array], Array]
    of_totals: Callable[[beta_prime.BetaPrime, beta_prime.BetaPrime], Array]


_KL = _Measure(centered.kl_divergence, beta_prime.kl_divergence)
_BHATTACHARYYA = _Measure(centered.bhattacharyya_distance, beta_prime.bhattacharyya_distance)


def _divergence(measure: _Measure, p: Distribution, q: Distribution) -> Array:
    shape = broadcast_shape("The divergence", {"`p`": p.batch_shape, "`q`": q.batch_shape})
    p, q = _base(p), _base(q)
    p, q = _as_family(p, like=q), _as_family(q, like=p)
    positive = isinstance(p, LiouvilleFamily)
    if positive != isinstance(q, LiouvilleFamily):
        raise NotImplementedError("There is no divergence between compositions and positive vectors.")
    order = matching_branches(p.tree.layout, q.tree.layout)
    if order is None:
        raise NotImplementedError(
            f"There is no closed form between different trees, {p.tree!r} and {q.tree!r}; "
            "put both on one tree, or use Monte Carlo."
        )
    matches = match_names(p.tree.leaves, q.tree.leaves)
    if any(matches.get(own, other) != other for own, other in zip(p.tree.leaves, q.tree.leaves, strict=True)):
        raise NotImplementedError(
            f"The parts {listing(p.tree.leaves)} and {listing(q.tree.leaves)} come in different orders; "
            "build both distributions on one tree, with their parameters given by name."
        )
    if positive and not _known_equal(p.units, q.units):
        raise NotImplementedError(
            "There is no closed form if the `units` differ, or are traced and may differ; "
            "give both the same array, or use Monte Carlo."
        )
    value = _evaluate(measure, p, q, order, scales_differ=positive and not _known_equal(p.scale, q.scale))
    return jnp.broadcast_to(value, np.broadcast_shapes(shape, value.shape))


@jax.jit(static_argnames=("measure", "scales_differ"))
def _evaluate(
    measure: _Measure, p: ContinuousFamily, q: ContinuousFamily, order: Array, scales_differ: bool
) -> Array:
    first, second = p.branch_concentration, jnp.take(q.branch_concentration, order, -1)
    value = measure.of_blocks(blocks_of(p.tree.layout), first, second)
    same = (first == second).all(-1)
    if isinstance(p, LiouvilleFamily):
        totals = jnp.broadcast_arrays(p.alpha, p.beta, p.scale, q.alpha, q.beta, q.scale)
        same &= (jnp.stack(totals[:3]) == jnp.stack(totals[3:])).all(0)
        if scales_differ:
            value += measure.of_totals(beta_prime.BetaPrime(*totals[:3]), beta_prime.BetaPrime(*totals[3:]))
        else:
            value += measure.of_blocks(beta_prime.BLOCK, pair(p.alpha, p.beta), pair(q.alpha, q.beta))
    return with_gradient_of(jnp.where(same, 0, jnp.maximum(value, 0)), value)


def _known_equal(first: AnyArray, second: AnyArray) -> bool:
    if first is second:
        return True
    first, second = (1 if array is None else array for array in (first, second))
    return not is_traced(first, second) and bool((np.asarray(first) == np.asarray(second)).all())


def _base(distribution: Distribution) -> Distribution:
    return distribution.base_dist if isinstance(distribution, ExpandedDistribution) else distribution


def _as_family(distribution: Distribution, like: Distribution | None = None) -> ContinuousFamily:
    """A Dirichlet can be written on any tree: each nest's concentration is the sum of its leaves'."""
    if isinstance(distribution, Dirichlet):
        fits = isinstance(like, SimplexFamily) and like.event_shape == distribution.event_shape
        tree = like.tree if fits else flat(distribution.event_shape[0])  # type: ignore[union-attr]
        leaves = as_floats("Dirichlet's `concentration`", distribution.concentration)
        return DirichletTree(tree.layout.branch_sums(leaves), tree, validate_args=False)
    if not isinstance(distribution, ContinuousFamily):
        raise NotImplementedError(
            f"There is no closed form for a {type(distribution).__name__}; use Monte Carlo."
        )
    return distribution


for _kinds in [(ContinuousFamily, ContinuousFamily), (SimplexFamily, Dirichlet), (Dirichlet, SimplexFamily)]:
    kl_divergence.add(_kinds, partial(_divergence, _KL))
