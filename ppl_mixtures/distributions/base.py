"""What each distribution does for NumPyro: shapes, checks, and calls that are compiled even outside jit."""

import copy
import inspect
from collections.abc import Callable, Sequence
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from numpyro.distributions import Distribution, constraints
from numpyro.distributions.batch_util import promote_batch_shape

from ppl_mixtures.arrays import AnyArray, is_traced
from ppl_mixtures.blocks import Blocks
from ppl_mixtures.distributions.parameters import (
    Named,
    as_floats,
    as_named_numbers,
    broadcast_shape,
    require,
    require_positive,
)
from ppl_mixtures.distributions.sites import may_fail_at_a_site
from ppl_mixtures.distributions.tree_density import blocks_of
from ppl_mixtures.trees import Tree

positive_vector = constraints.independent(constraints.positive, 1)


class TreeDistribution(Distribution):
    """A distribution of vectors with one entry for each leaf of a tree.

    A subclass sets its parameters, calls this constructor, and supplies `_log_prob` and `_sample`.

    Attributes
    ----------
    tree : Tree
    branch_concentration : array of shape (..., branches)
        One concentration for each of `tree.branches`, whatever notation the parameters have.
    """

    pytree_aux_fields = ("tree",)
    tree: Tree
    branch_concentration: Float[AnyArray, "*batch branches"]

    def __init__(self, *, validate_args: bool | None = None) -> None:
        batch_shape = self.current_batch_shape()
        if is_traced(self.get_args()):  # They need equal ranks, as vmap and scan add a first axis to each.
            for name, value in self.get_args().items():
                rank = len(batch_shape) + self.arg_constraints[name].event_dim
                setattr(self, name, _with_rank(value, rank))
        super().__init__(batch_shape, (len(self.tree.leaves),), validate_args=validate_args)

    def log_prob(self, value: Named, intermediates: None = None) -> Array:
        """The log density, which is -inf outside the support.

        Parameters
        ----------
        value : array of shape (..., leaves), or labelled by leaf
            A dict, Series or DataFrame is matched to `tree.leaves` by name.
        intermediates : None
            Not used. NumPyro may pass it.

        Returns
        -------
        array
            One log density for each row, broadcast against the batch.

        Raises
        ------
        ValueError
            If the labels or the shape do not fit, or if this is a model's site and `check_observed` fails.
        """
        value = self._as_event("value", value)
        log_prob = self._log_prob(value)
        if self._validate_args is not False and may_fail_at_a_site(value, log_prob):
            self.check_observed(np.asarray(value))
        if self._validate_args and not is_traced(log_prob) and (np.asarray(log_prob) == -np.inf).any():
            self._validate_sample(np.asarray(value))  # This gives NumPyro's warning.
        return log_prob

    def check_observed(self, value: Float[np.ndarray, "*rows leaves"]) -> None:
        """Raises a ValueError, with the remedy, on the first entry that a model cannot be fitted to."""
        where, parts = self._observed, self.tree.leaves
        remedy = "mask its row with numpyro.handlers.mask, or wrap a continuous distribution in ZeroCensored"
        require(where, value, ~np.isnan(value), remedy, parts)
        require(where, value, (value >= 0) & (value < np.inf), "make it finite and not negative", parts)

    @property
    def _observed(self) -> str:
        return f"The value at a {type(self).__name__} site"

    def sample(self, key: PRNGKeyArray, sample_shape: Sequence[int] = ()) -> Array:
        """Draws of shape `sample_shape + batch_shape + event_shape`."""
        return self._sample(key, (*sample_shape, *self.current_batch_shape()))

    def _log_prob(self, value: Array) -> Array:
        raise NotImplementedError

    def _sample(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
        raise NotImplementedError

    def get_args(self) -> dict[str, AnyArray]:
        """The array parameters that were given, by name."""
        return {name: value for name in self.arg_constraints if (value := getattr(self, name)) is not None}

    def validate_args(self, strict: bool = True) -> None:
        """Raises a ValueError on the first bad entry. Traced parameters are skipped unless `strict`."""
        for name, value in self.get_args().items():
            if not is_traced(value):
                self._check(name, np.asarray(value))
            elif strict:
                raise RuntimeError("Cannot validate arguments inside jitted code.")

    def _check(self, name: str, value: np.ndarray) -> None:
        require_positive(self._where(name), value, self._labels(name))

    def _labels(self, name: str) -> Sequence[str]:
        """The names along a parameter's last axis, if it has any."""
        return self.tree.branches if name == "concentration" else ()

    @classmethod
    def infer_shapes(cls, *args: object, **kwargs: object) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The batch and event shapes, from the constructor's arguments with shapes in place of arrays."""
        given = inspect.signature(cls).bind(*args, **kwargs).arguments
        shapes = {name: given.pop(name) for name in cls.arg_constraints if given.get(name) is not None}
        given.update({name: np.broadcast_to(1.0, shape) for name, shape in shapes.items()})
        example = cls(**given)
        return example.batch_shape, example.event_shape

    def map_batch(self, change: Callable[[Array, int], Array]) -> Self:
        """A copy with `change(parameter, axis)` for each parameter, where `axis` is its last batch axis.

        A parameter that the whole batch shares is left alone. The others first get all the batch axes.
        """
        changed, rank = copy.copy(self), len(self.current_batch_shape())
        for name, value in self.get_args().items():
            event_dim = self.arg_constraints[name].event_dim
            if np.ndim(value) > event_dim:
                setattr(changed, name, change(_with_rank(value, rank + event_dim), -1 - event_dim))
        return promote_batch_shape(changed)

    @property
    def _tree_blocks(self) -> Blocks:
        return blocks_of(self.tree.layout)

    def current_batch_shape(self) -> tuple[int, ...]:
        """The batch shape as it is now: vmap changes the parameters, and leaves `batch_shape` behind."""
        shapes = {
            f"`{name}`": np.shape(value)[: np.ndim(value) - self.arg_constraints[name].event_dim]
            for name, value in self.get_args().items()
        }
        return broadcast_shape(type(self).__name__, shapes)

    def _full(self, values: Array, event_dim: int = 1) -> Array:
        """`values` broadcast to the whole batch."""
        return jnp.broadcast_to(values, self.current_batch_shape() + values.shape[values.ndim - event_dim :])

    def _where(self, argument: str) -> str:
        return f"{type(self).__name__}'s `{argument}`"

    def _as_event(self, argument: str, value: Named) -> AnyArray:
        value = as_named_numbers(self._where(argument), value, self.tree.leaves)
        shapes = {f"`{argument}`": value.shape[:-1], "its own": self.current_batch_shape()}
        broadcast_shape(type(self).__name__, shapes)
        return value

    def _as_counts(self, counts: Named) -> AnyArray:
        counts = as_floats(self._where("counts"), self._as_event("counts", counts))
        if not is_traced(counts):
            known = np.asarray(counts)
            valid = (known >= 0) & (known < np.inf)
            require(self._where("counts"), known, valid, "make it finite and not negative", self.tree.leaves)
        return counts


def _with_rank(array: AnyArray, rank: int) -> AnyArray:
    return array if array.ndim == rank else array[(None,) * (rank - array.ndim)]


@promote_batch_shape.register
def _promote_batch_shape(distribution: TreeDistribution) -> TreeDistribution:
    distribution = copy.copy(distribution)
    distribution._batch_shape = distribution.current_batch_shape()
    return distribution


compiled_sampler = jax.jit(static_argnames="shape")  # type: ignore[call-overload]
"""Compiles a method `(self, key, shape)`."""
