"""Chooses, when the numbers are known, between the quick and the careful form of a tree's density."""

from functools import partial

import jax
import jax.numpy as jnp
from jax.lax import cond, stop_gradient

from ppl_mixtures.distributions import careful, quick
from ppl_mixtures.distributions.careful import Branches, Leaves, Scalars
from ppl_mixtures.distributions.control import everywhere, recomputed, unless_differentiated, with_gradient_of
from ppl_mixtures.trees import Layout, Tree


@partial(jax.jit, static_argnames=("tree", "closed"))
def log_prob(tree: Tree, a: Branches, x: Leaves, closed: bool = False) -> Scalars:
    """The log density of `x / sum(x)`. `closed` promises that the rows sum to 1."""
    dtype = jnp.result_type(a, x)
    a, x = a.astype(dtype), x.astype(dtype)
    if a.ndim > 1 and x.ndim > 1 and x.shape[-2] == 1 < a.shape[-2]:
        return jnp.moveaxis(_choose(tree.layout, a, x.squeeze(-2), table=True, closed=closed), 0, -1)
    return _choose(tree.layout, a, x, table=False, closed=closed)


def _choose(layout: Layout, a: Branches, x: Leaves, table: bool, closed: bool) -> Scalars:
    """The quick form is tried first. It stands unless concentrations are large or a row makes it infinite."""
    log_ratios = partial(quick.log_ratios, layout, table=table, closed=closed)
    quick_form = jax.jit(partial(quick.log_prob, layout, table=table))
    careful_form = jax.jit(partial(careful.log_prob, layout, table=table))

    fixed_a, fixed_x = stop_gradient((a, x))
    precise = quick.is_precise(layout, fixed_a, table)
    logs = log_ratios(fixed_a, fixed_x)
    attempt = quick_form(fixed_a, fixed_x, logs)
    stands = everywhere(precise & jnp.isfinite(attempt.sum()))
    value = cond(stands, lambda: attempt, lambda: careful_form(fixed_a, fixed_x))

    tiny = jnp.finfo(x.dtype).tiny
    if x.dtype == jnp.float64:  # the quick form's gradient is precise enough, and quicker to compile
        positive = jnp.where((x > 0) & (x < jnp.inf), x, tiny**0.5)
        return with_gradient_of(value, quick_form(a, positive, jnp.where(jnp.isfinite(logs), logs, 0)))

    # An infinite attempt would spoil the gradient, so here the rows are looked over first.
    interior = fixed_x.min(initial=1) > tiny * (1 if closed else jnp.maximum(fixed_x.sum(), 1))
    differentiable = cond(
        everywhere(precise & interior),
        lambda: quick_form(a, x, log_ratios(fixed_a, fixed_x)),
        # If this branch kept `x` itself for its gradient, XLA would copy `x` whichever branch runs.
        lambda: recomputed(careful_form)(a, jnp.where(jnp.isnan(x), -1, x)),
    )
    return unless_differentiated(value, differentiable)
