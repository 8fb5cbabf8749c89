"""A distribution whose small parts read zero."""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray
from numpyro.distributions import Distribution, constraints
from numpyro.distributions.batch_util import promote_batch_shape

from ppl_mixtures.arrays import is_traced
from ppl_mixtures.distributions.censoring import censored_direction, censored_total, find_gaps
from ppl_mixtures.distributions.continuous import ContinuousFamily
from ppl_mixtures.distributions.liouville import LiouvilleFamily
from ppl_mixtures.distributions.parameters import as_floats, as_named_vector, broadcast_shape, require
from ppl_mixtures.distributions.simplex import sums_to_one


class ZeroCensored(Distribution):
    """A law of this package as an instrument reads it: a part is zero if it is under its limit, or lost.

    A row scores the probability of its zeros times the density of its other parts, which for a composition
    is on their own simplex. This is the likelihood that the estimators fit. It is for observed sites only.

    Args:
        base: A Dirichlet tree or an Inverted Beta-Liouville law.
        detection_limit: One number, or one for each part; for a composition, as a share of the whole.
        lost: The chance that a branch of the tree is lost whatever its size: one number, or an array of shape
            `(*batch, branches)`. Where it is 0, a zero is still scored as if it were 0.001.

    >>> from ppl_mixtures.distributions import DirichletTree
    >>> law = ZeroCensored(DirichletTree([1, 1, 1], "(a,b,c);"), detection_limit=0.1, lost=1e-9)
    >>> print(f"{np.exp(law.log_prob([0.0, 0.4, 0.6])):.3f}")  # P(a < 0.1), times a uniform density
    0.190
    """

    arg_constraints: ClassVar = {
        "detection_limit": constraints.independent(constraints.positive, 1),
        "lost": constraints.independent(constraints.unit_interval, 1),
    }
    pytree_data_fields = ("base", "detection_limit", "lost")

    def __init__(
        self,
        base: ContinuousFamily,
        detection_limit: Any,
        lost: Any = 0.0,
        *,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(base, ContinuousFamily):
            raise ValueError(
                f"ZeroCensored's `base` is a {type(base).__name__}; pass a DirichletTree, an "
                "InvertedBetaLiouville or one of their special cases, such as a mixture's components."
            )
        self.base = base
        self.detection_limit = _one_each("detection_limit", detection_limit, base.tree.leaves)
        self.lost = _one_each("lost", lost, base.tree.branches)
        if self.detection_limit.ndim > 1:
            raise ValueError(
                f"ZeroCensored's `detection_limit` has shape {self.detection_limit.shape}; give one a part."
            )
        super().__init__(self._parameter_batch_shape(), base.event_shape, validate_args=validate_args)

    def _parameter_batch_shape(self) -> tuple[int, ...]:
        return broadcast_shape(
            "ZeroCensored", {"`base`": self.base.batch_shape, "`lost`": self.lost.shape[:-1]}
        )

    def validate_args(self, strict: bool = True) -> None:
        """Raises a ValueError on the first bad entry. Traced parameters are skipped."""
        tree, top = self.base.tree, 1 if self._closed else np.inf
        if not is_traced(self.detection_limit):
            limit = np.asarray(self.detection_limit)
            remedy = "give a share above 0 and at most 1" if self._closed else "make it positive and finite"
            valid = (limit > 0) & (limit <= top) & np.isfinite(limit)
            require("ZeroCensored's `detection_limit`", limit, valid, remedy, tree.leaves)
        if not is_traced(self.lost):
            lost = np.asarray(self.lost)
            require(
                "ZeroCensored's `lost`", lost, (lost >= 0) & (lost < 1), "keep it in [0, 1)", tree.branches
            )

    @property
    def _closed(self) -> bool:
        return not isinstance(self.base, LiouvilleFamily)

    @constraints.dependent_property
    def support(self) -> constraints.Constraint:
        return self.base.support if self._closed else constraints.independent(constraints.nonnegative, 1)

    def log_prob(self, value: Float[ArrayLike, "*#batch leaves"], intermediates: None = None) -> Array:
        """The log likelihood. When the rows are known, only those with zeros cost more than in `base`."""
        value = self.base._as_event("value", value)
        n_leaves, xp = value.shape[-1], jnp if is_traced(value) else np
        value = xp.asarray(value)
        n_zeros = (value == 0).sum(-1)
        complete = self.base.log_prob(xp.where(n_zeros[..., None] > 0, 1 / n_leaves, value))
        complete += jnp.log1p(-self.lost).sum(-1)
        if xp is np and not n_zeros.any():
            return complete
        width = n_leaves - 1 if xp is jnp else min(int(n_zeros.max()), n_leaves - 1)
        if xp is jnp or n_zeros.ndim <= len(self.batch_shape):
            return jnp.where(n_zeros > 0, self._with_zeros(value, width), complete)
        rows = np.flatnonzero(n_zeros.reshape(len(value), -1).any(1))
        return complete.at[rows].set(
            jnp.where(n_zeros[rows] > 0, self._with_zeros(value[rows], width), complete[rows])
        )

    @partial(jax.jit, static_argnames="width")
    def _with_zeros(self, value: Array, width: int) -> Array:
        base: Any = self.base
        valid = ((value >= 0) & (value < jnp.inf)).all(-1) & (value > 0).any(-1)
        if self._closed:
            valid &= sums_to_one(value.sum(-1), value.shape[-1])
        a = jnp.asarray(base.branch_concentration, float)
        units = None if self._closed else base.units
        x, limits = jnp.where(valid[..., None], value, 1.0), self.detection_limit
        if units is not None:
            x, limits = x / units, limits / units
        gaps = find_gaps(base.tree.layout, x, limits, width)
        a, lost = jnp.broadcast_arrays(a, self.lost)
        score, total = censored_direction(base.tree.layout, a, lost, gaps, closed=self._closed)
        if not self._closed:
            score += censored_total(base.alpha, base.beta, jnp.log(base.scale), total)
        if units is not None:
            score -= jnp.where(x > 0, jnp.log(units), 0).sum(-1)
        return jnp.where(valid, score + gaps.log_base, -jnp.inf)

    def sample(self, key: PRNGKeyArray, sample_shape: Sequence[int] = ()) -> Array:
        """Draws with their zeros. A draw that would have no part left keeps its largest."""
        draw_key, loss_key = jax.random.split(key)
        x = self.base.expand(self.batch_shape).sample(draw_key, tuple(sample_shape))
        layout = self.base.tree.layout
        losses = jax.random.bernoulli(loss_key, self.lost, (*x.shape[:-1], len(layout.block)))
        kept = (x >= self.detection_limit) & (layout.path_sums(losses * 1.0)[..., : layout.n_leaves] == 0)
        kept |= ~kept.any(-1, keepdims=True) & (x == x.max(-1, keepdims=True))
        x = jnp.where(kept, x, 0)
        return x / x.sum(-1, keepdims=True) if self._closed else x


def _one_each(argument: str, value: Any, names: Sequence[str]) -> Any:
    where = f"ZeroCensored's `{argument}`"
    if not hasattr(value, "keys") and (number := as_floats(where, value)).ndim == 0:
        value = number * np.ones(len(names), number.dtype)
    return as_named_vector(where, value, names)


@promote_batch_shape.register
def _promote_batch_shape(law: ZeroCensored) -> ZeroCensored:
    law = copy.copy(law)
    law.base = promote_batch_shape(law.base)
    law.detection_limit = law.detection_limit.reshape(-1, law.event_shape[0])[0]
    law._batch_shape = law._parameter_batch_shape()
    return law
