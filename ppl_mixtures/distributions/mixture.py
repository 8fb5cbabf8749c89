"""Finite mixtures."""

import copy
from collections.abc import Sequence
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from numpyro.distributions import CategoricalLogits, CategoricalProbs, Distribution, constraints
from numpyro.distributions.batch_util import promote_batch_shape

from ppl_mixtures.arrays import AnyArray, is_traced, safe_log
from ppl_mixtures.distributions.base import TreeDistribution, compiled_sampler
from ppl_mixtures.distributions.logsumexp import weighted_logsumexp
from ppl_mixtures.distributions.parameters import (
    Named,
    Numbers,
    as_named_numbers,
    as_numbers,
    as_vector,
    broadcast_shape,
    require,
)
from ppl_mixtures.distributions.sites import may_fail_at_a_site

_WEIGHTS = "Mixture's `weights`"


class Mixture(Distribution):
    """A finite mixture, `p(x) = sum(weights * components.p(x))`, with the labels summed out.

    If the components are continuous distributions of this package, one matrix product scores all the rows.

    Parameters
    ----------
    weights : array of shape (..., components), or Categorical
        They are divided by their sum, and may be zero.
    components : Distribution
        Any NumPyro distribution, with the components on its last batch axis.
    validate_args : bool, optional
        Whether to check parameters and observed values. The default is NumPyro's setting.

    Raises
    ------
    ValueError
        If a weight is negative, or the weights and the components differ in number.

    References
    ----------
    McLachlan, G. J. and Peel, D. (2000). Finite Mixture Models. Wiley.

    Examples
    --------
    >>> from ppl_mixtures.distributions import DirichletTree
    >>> mixture = Mixture([0.5, 0.5], DirichletTree([[1, 1], [2, 1]], "(a,b);"))
    >>> print(f"{np.exp(mixture.log_prob([0.75, 0.25])):.3f}")
    1.250
    """

    arg_constraints: ClassVar = {"weights": constraints.simplex}
    pytree_data_fields = ("weights", "components")

    def __init__(
        self, weights: Numbers | Distribution, components: Distribution, *, validate_args: bool | None = None
    ) -> None:
        if isinstance(weights, CategoricalProbs | CategoricalLogits):
            weights = weights.probs
        self.weights = as_vector(_WEIGHTS, weights, at_least=1)
        self.components = components
        _check_components(components, self.mixture_size)
        super().__init__(self.current_batch_shape(), components.event_shape, validate_args=validate_args)

    def validate_args(self, strict: bool = True) -> None:
        """Raises a ValueError on the first bad weight. Traced weights are skipped unless `strict`."""
        if not is_traced(self.weights):
            weights = np.asarray(self.weights)
            require(_WEIGHTS, weights, (weights >= 0) & (weights < np.inf), "make it finite and not negative")
            totals = weights.sum(-1)
            require(f"The sum of {_WEIGHTS}", totals, totals > 0, "give a component a positive weight")
        elif strict:
            raise RuntimeError("Cannot validate arguments inside jitted code.")

    def current_batch_shape(self) -> tuple[int, ...]:
        """The batch shape as it is now: vmap changes the parameters, and leaves `batch_shape` behind."""
        batch = getattr(self.components, "current_batch_shape", lambda: self.components.batch_shape)()
        return broadcast_shape("Mixture", {"`weights`": self.weights.shape[:-1], "`components`": batch[:-1]})

    @constraints.dependent_property
    def support(self) -> constraints.Constraint:
        return self.components.support

    @property
    def mixture_size(self) -> int:
        """The number of components."""
        return self.weights.shape[-1]

    @property
    def _axis(self) -> int:
        """Where the components lie in an array of events."""
        return -1 - self.event_dim

    def _as_event(self, value: Named) -> AnyArray:
        """The value as an array, with its labels matched to the leaves of the components' tree."""
        inner = self.components
        while inner is not None and not isinstance(inner, TreeDistribution):
            wrapped = (getattr(inner, name, None) for name in ("base", "base_dist", "components"))
            inner = next((each for each in wrapped if each is not None), None)
        if inner is None:
            return as_numbers("Mixture's `value`", value)
        return as_named_numbers("Mixture's `value`", value, inner.tree.leaves)

    def _component_densities(self, value: AnyArray) -> Array:
        return self.components.log_prob(value[(..., None) + (slice(None),) * self.event_dim])

    def component_log_probs(self, value: Named) -> Float[Array, "*batch components"]:
        """`log(weight) + log p(value)` for each component. Their softmax is the responsibilities."""
        return _joint(self.weights, self._component_densities(self._as_event(value)))

    def log_prob(self, value: Named, intermediates: object = None) -> Float[Array, "*batch"]:
        """The log density. A component with no weight, or no density there, leaves gradients finite."""
        value = self._as_event(value)
        log_prob = _marginal(self.weights, self._component_densities(value))
        checked = isinstance(self.components, TreeDistribution) and self._validate_args is not False
        if checked and may_fail_at_a_site(value, log_prob):
            first = self.components.map_batch(lambda array, axis: array.take(0, axis))
            first.check_observed(np.asarray(value))
        return log_prob

    def sample(self, key: PRNGKeyArray, sample_shape: Sequence[int] = ()) -> Array:
        """Draws of shape `sample_shape + batch_shape + event_shape`."""
        return self.sample_with_intermediates(key, sample_shape)[0]

    def sample_with_intermediates(
        self, key: PRNGKeyArray, sample_shape: Sequence[int] = ()
    ) -> tuple[Array, list[Array]]:
        """The draws, and a list that holds their components' labels."""
        return self._sample(key, (*sample_shape, *self.current_batch_shape()))

    @compiled_sampler
    def _sample(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> tuple[Array, list[Array]]:
        label_key, draw_key = jax.random.split(key)
        bounds = jnp.cumsum(self.weights, -1)
        points = (1 - jax.random.uniform(label_key, (*shape, 1), bounds.dtype)) * bounds[..., -1:]
        labels = jnp.argmax((points <= bounds) & (self.weights > 0), -1)

        def chosen(array: Array, axis: int) -> Array:
            index = labels.reshape(shape + (1,) * -axis)
            array = jnp.array(array, ndmin=index.ndim)
            return jnp.take_along_axis(array, index, axis, mode="clip").squeeze(axis)

        if isinstance(self.components, TreeDistribution):
            return self.components.map_batch(chosen).sample(draw_key), [labels]
        every = self.components.expand((*shape, self.mixture_size)).sample(draw_key)
        return chosen(every, self._axis), [labels]

    def _average(self, values: Array, axis: int) -> Array:
        weights = self.weights / self.weights.sum(-1, keepdims=True)
        weights = weights.reshape(weights.shape + (1,) * (-1 - axis))
        return (weights * jnp.where(weights > 0, values, 0)).sum(axis)

    def _deviations(self) -> Array:
        """The components' means less the mixture's. An infinite mean comes with an infinite variance."""
        deviations = self.components.mean - jnp.expand_dims(self.mean, self._axis)
        return jnp.where(jnp.isfinite(deviations), deviations, 0)

    @property
    def mean(self) -> Array:
        """The weighted average of the components' means."""
        return self._average(self.components.mean, self._axis)

    @property
    def mean_log(self) -> Array:
        """`E log(x)`."""
        return self._average(self.components.mean_log, self._axis)

    @property
    def variance(self) -> Array:
        """The variance within the components, plus that between them."""
        return self._average(self.components.variance + self._deviations() ** 2, self._axis)

    @property
    def covariance_matrix(self) -> Float[Array, "*batch parts parts"]:
        """The covariance within the components, plus that between them."""
        deviations = self._deviations()
        return self._average(
            self.components.covariance_matrix + deviations[..., None] * deviations[..., None, :], -3
        )


def _check_components(components: Distribution, size: int) -> None:
    if not isinstance(components, Distribution):
        raise ValueError(
            f"Mixture's `components` is {components!r:.80}; "
            "pass one distribution, batched over the components."
        )
    if components.batch_shape[-1:] != (size,):
        raise ValueError(
            f"Mixture's `components` has batch shape {components.batch_shape}; "
            f"give it a last batch axis of length {size}, one component for each weight."
        )
    totals = np.shape(getattr(components, "total_count", 0))
    if isinstance(components, TreeDistribution) and totals[-1:] not in [(), (1,)]:
        raise ValueError(
            f"Mixture's `components` has a `total_count` of shape {totals}, whose last axis runs over the "
            "components; for one total a row, pass total_count[..., None]."
        )


@jax.jit
def _joint(weights: Array, densities: Array) -> Array:
    log_weights = safe_log(weights) - jnp.log(weights.sum(-1, keepdims=True))
    return jnp.where(weights == 0, -jnp.inf, log_weights + densities)


@jax.jit
def _marginal(weights: Array, densities: Array) -> Array:
    return weighted_logsumexp(safe_log(weights), densities) - jnp.log(weights.sum(-1))


@promote_batch_shape.register
def _promote_batch_shape(mixture: Mixture) -> Mixture:
    mixture = copy.copy(mixture)
    mixture.components = promote_batch_shape(mixture.components)
    mixture._batch_shape = mixture.current_batch_shape()
    return mixture
