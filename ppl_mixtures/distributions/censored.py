"""A distribution as an instrument reads it, with zeros and missing cells."""

import copy
import math
from collections.abc import Sequence
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray
from numpyro.distributions import Distribution, constraints
from numpyro.distributions.batch_util import promote_batch_shape

from ppl_mixtures.arrays import AnyArray, is_traced, namespace
from ppl_mixtures.distributions import gaps
from ppl_mixtures.distributions.continuous import ContinuousFamily
from ppl_mixtures.distributions.liouville import LiouvilleFamily
from ppl_mixtures.distributions.parameters import (
    Named,
    as_named_vector,
    broadcast_shape,
    one_for_each,
    require,
)
from ppl_mixtures.distributions.simplex import sums_to_one
from ppl_mixtures.distributions.sites import may_fail_at_a_site


class _Readings(constraints.ParameterFreeConstraint):
    """Rows of non-negative or missing cells."""

    event_dim = 1

    def __call__(self, x: Float[AnyArray, "*rows leaves"]) -> Bool[AnyArray, "*rows"]:
        return (~(x < 0) & (x != np.inf)).all(-1)

    def feasible_like(self, prototype: AnyArray) -> Array:
        return jnp.full_like(prototype, 1 / prototype.shape[-1])


class _ClosedReadings(_Readings):
    """Compositions. One with zeros may fall short of 1, and one with a missing cell may have any sum."""

    def __call__(self, x: Float[AnyArray, "*rows leaves"]) -> Bool[AnyArray, "*rows"]:
        xp = namespace(x)
        total, missing = xp.where(x > 0, x, 0).sum(-1), xp.isnan(x)
        fits = sums_to_one(total, x.shape[-1]) | missing.any(-1) | ((x == 0).any(-1) & (total < 1))
        return super().__call__(x) & fits & ((total > 0) | missing.all(-1))


class ZeroCensored(Distribution):
    """A distribution of this package as an instrument reads it. It is for observed sites.

    A row is drawn from `base`. Each branch of the tree then drops out with chance `lost`, which makes its
    parts read zero, and so does a part under its limit. A composition's limits are set against the sum of the
    parts that are read, which are then closed to 1. NaN marks a missing cell, which is integrated out.

    A row scores the probability of its zeros times the density of its measured parts, which for a composition
    is on their own simplex. This is the likelihood that the estimators fit.

    Parameters
    ----------
    base : DirichletTree, InvertedBetaLiouville or one of their special cases
    detection_limit : float, dict or array of shape (*batch, parts)
        In the units of the observed rows, so for compositions a share of the row.
    lost : float, dict or array of shape (*batch, branches), default 0
        The chance that a branch drops out, whatever its size.

    Raises
    ------
    ValueError
        If a limit is not positive, or a chance is not in [0, 1).

    Notes
    -----
    Rows with gaps are scored on the host in float64, through a callback. Derivatives in the rows, the
    limits and the units, and all higher ones, are central differences.

    Examples
    --------
    >>> from ppl_mixtures.distributions import DirichletTree
    >>> readings = ZeroCensored(DirichletTree([1, 1, 1], "(a,b,c);"), detection_limit=0.1)
    >>> print(f"{np.exp(readings.log_prob([0.0, 0.4, 0.6])):.3f}")  # P(a < 0.1 (b + c)), times a density of 1
    0.174
    """

    arg_constraints: ClassVar = {
        "detection_limit": constraints.independent(constraints.positive, 1),
        "lost": constraints.independent(constraints.unit_interval, 1),
    }
    pytree_data_fields = ("base", "detection_limit", "lost")

    def __init__(
        self,
        base: ContinuousFamily,
        detection_limit: Named,
        lost: Named = 0.0,
        *,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(base, ContinuousFamily):
            raise ValueError(
                f"ZeroCensored's `base` is a {type(base).__name__}; pass a DirichletTree, an "
                "InvertedBetaLiouville or one of their special cases, such as a mixture's components."
            )
        self.base = base
        self.detection_limit = one_for_each(
            "ZeroCensored's `detection_limit`", detection_limit, base.tree.leaves
        )
        self.lost = one_for_each("ZeroCensored's `lost`", lost, base.tree.branches)
        super().__init__(self._parameter_batch_shape(), base.event_shape, validate_args=validate_args)

    def _parameter_batch_shape(self) -> tuple[int, ...]:
        """The batch shape as it is now: vmap changes the parameters, and leaves `batch_shape` behind."""
        shapes = {f"`{name}`": getattr(self, name).shape[:-1] for name in self.arg_constraints}
        return broadcast_shape(
            "ZeroCensored", {"`base`": promote_batch_shape(self.base).batch_shape, **shapes}
        )

    def validate_args(self, strict: bool = True) -> None:
        """Raises a ValueError on the first bad entry. Traced parameters are skipped."""
        tree = self.base.tree
        if not is_traced(self.detection_limit):
            limit = np.asarray(self.detection_limit)
            remedy = "give a finite number above 0, in the units of the observed rows"
            require(
                "ZeroCensored's `detection_limit`", limit, (limit > 0) & (limit < np.inf), remedy, tree.leaves
            )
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
        return _ClosedReadings() if self._closed else _Readings()

    def log_prob(self, value: Named, intermediates: None = None) -> Array:
        """The log likelihood. When the rows are known, only those with gaps cost more than in `base`."""
        value = _known(as_named_vector("ZeroCensored's `value`", value, self.base.tree.leaves))
        shapes = {"`value`": value.shape[:-1], "its own": self._parameter_batch_shape()}
        batch, xp = broadcast_shape("ZeroCensored", shapes), namespace(value)
        valid, blank = self.support(value), xp.isnan(value).all(-1)
        has_gaps = valid & ~blank & ~(value > 0).all(-1)
        complete = xp.where((valid & (value > 0).all(-1))[..., None], value, 1 / value.shape[-1])
        log_prob = jnp.broadcast_to(self.base.log_prob(complete) + jnp.log1p(-self.lost).sum(-1), batch)
        if xp is jnp or has_gaps.any():
            chosen = np.flatnonzero(np.broadcast_to(xp is jnp or has_gaps, batch))
            of_gaps = self._with_gaps(xp.where(has_gaps[..., None], value, 1), batch, chosen)
            log_prob = jnp.where(has_gaps, log_prob.ravel().at[chosen].set(of_gaps).reshape(batch), log_prob)
        log_prob = jnp.where(valid, jnp.where(blank, 0, log_prob), -jnp.inf)
        if self._validate_args is not False and may_fail_at_a_site(value, log_prob):
            self.check_observed(value)
        return log_prob

    def check_observed(self, value: Float[np.ndarray, "*rows leaves"]) -> None:
        """Raises a ValueError, with the remedy, on the first row that a model cannot be fitted to."""
        where, fine = "value at a ZeroCensored site", ~(value < 0) & (value != np.inf)
        require(f"The {where}", value, fine, "make it finite and not negative", self.base.tree.leaves)
        remedy = "divide each row and its limits by the row's sum, and drop the rows that are all zero"
        require(f"The sum of the {where}", np.nansum(value, -1), self.support(value), remedy)

    def _with_gaps(self, value: AnyArray, batch: tuple[int, ...], chosen: np.ndarray) -> Array:
        """The log likelihood at the chosen positions of the flattened batch."""
        base, total, units = self.base, [], []
        if isinstance(base, LiouvilleFamily):
            total = [jnp.asarray(each)[..., None] for each in (base.alpha, base.beta, base.scale)]
            units = [np.ones(self.event_shape) if base.units is None else base.units]

        def pick(*arrays: AnyArray) -> Array:
            picked = [
                each.reshape(-1, each.shape[-1])[_positions(each.shape[:-1], batch, chosen)]
                for each in arrays
            ]
            return jnp.concatenate(picked, -1, float)

        parameters = pick(base.branch_concentration, self.lost, *total)
        return gaps.log_density(base.tree, parameters, pick(value, self.detection_limit, *units))

    def sample(self, key: PRNGKeyArray, sample_shape: Sequence[int] = ()) -> Array:
        """Draws with their zeros. A composition from which every part drops out keeps them all."""
        draw_key, dropout_key = jax.random.split(key)
        x = (
            promote_batch_shape(self.base)
            .expand(self._parameter_batch_shape())
            .sample(draw_key, tuple(sample_shape))
        )
        layout = self.base.tree.layout
        dropouts = jax.random.bernoulli(dropout_key, self.lost, (*x.shape[:-1], len(layout.block)))
        kept = layout.path_sums(dropouts * 1.0)[..., : layout.n_leaves] == 0
        if not self._closed:
            return jnp.where(kept & (x >= self.detection_limit), x, 0)
        x = jnp.where(kept | ~kept.any(-1, keepdims=True), x, 0)
        order = jnp.argsort(-(margins := x / self.detection_limit), -1)
        ranked = jnp.take_along_axis(x, order, -1)
        before = jnp.take_along_axis(ranked.cumsum(-1) - ranked, jnp.argsort(order, -1), -1)
        x = jnp.where(margins >= before, x, 0)
        return x / x.sum(-1, keepdims=True)


def _known(array: AnyArray) -> AnyArray:
    """The array as NumPy's unless it is traced, so that what follows from it stays known under `jit`."""
    return array if is_traced(array) else np.asarray(array, float)


def _positions(shape: tuple[int, ...], batch: tuple[int, ...], chosen: np.ndarray) -> np.ndarray:
    """Where the chosen entries of a flattened batch lie in a flattened shape that broadcasts to it."""
    return np.broadcast_to(np.arange(math.prod(shape)).reshape(shape), batch).flat[chosen]


@promote_batch_shape.register
def _promote_batch_shape(readings: ZeroCensored) -> ZeroCensored:
    readings = copy.copy(readings)
    readings.base = promote_batch_shape(readings.base)
    readings._batch_shape = readings._parameter_batch_shape()
    return readings
