"""A factor: one independent part of a component's density, with all that a fit needs to know about it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from ppl_mixtures.arrays import AnyArray
from ppl_mixtures.blocks.newton import MAX_CONCENTRATION, MIN_CONCENTRATION, PerComponent
from ppl_mixtures.blocks.priors import SitePrior
from ppl_mixtures.blocks.variational import GammaFactor
from ppl_mixtures.families.reparameterization import LogOffsets, Reparameterization

Parameters = dict[str, np.ndarray]
"""Arrays by the name of their NumPyro site, with the components on the first axis."""
Statistics = dict[str, Any]
"""What the densities need to know about some rows, by name. Arrays have the rows on their last axis."""
Sums = dict[str, Any]
"""Sufficient statistics: sums over the rows, weighted by each component's responsibility for them.

They add up over chunks of rows, and have the components on the first axis. `n` is the sum of the weights.
"""
Responsibilities = Float[AnyArray, "components rows"]
RowBranches = Float[np.ndarray, "rows branches"]
RowNodes = Float[np.ndarray, "rows nodes"]
Variational = dict[str, GammaFactor]
"""The mean-field posterior of some sites."""

PHANTOM_ROWS = 1e-9
"""The weight of rows that agree with the current parameters, so that an empty component keeps finite ones."""


class Score(NamedTuple):
    """The log densities `kernel + constant[:, None]` of some rows, and the way to their sums."""

    kernel: Float[AnyArray, "components rows"]
    """A new array, which the caller may overwrite."""
    constant: Float[AnyArray, " components"]
    accumulate: Callable[[Responsibilities], Sums]
    """Takes the responsibilities times the rows' weights."""


class Factor(ABC):
    """A part of a component's density that has its own parameters, priors and sufficient statistics.

    Gradients and information are in unconstrained coordinates, which by default are the parameters' logs.
    """

    sites: ClassVar[tuple[str, ...]]
    """The names of its parameters."""
    priors: Mapping[str, SitePrior]

    @abstractmethod
    def score(self, parameters: Parameters, statistics: Statistics) -> Score:
        """The rows' log densities. On a device the arrays are JAX's, so see `arrays.namespace`."""

    @abstractmethod
    def start(
        self, statistics: Statistics, weights: Responsibilities, like: Parameters | None = None
    ) -> Parameters:
        """Parameters that suit each component's weighted rows. `like` is a fit to much the same clusters."""

    @abstractmethod
    def likelihood_gradient(self, parameters: Parameters, sums: Sums) -> Parameters:
        """The gradient of the log likelihood."""

    @abstractmethod
    def m_step(self, parameters: Parameters, sums: Sums, step_size: float = 1.0) -> Parameters:
        """Parameters that better explain the sums. A `step_size` under one goes only part of the way."""

    @abstractmethod
    def parameter_lengths(self, parameters: Parameters, sums: Sums) -> PerComponent:
        """The nats that it takes to state each component's parameters in a message."""

    def component_length(self, parameters: Parameters, sums: Sums) -> float:
        """About what one more component would add to those nats."""
        return self.parameter_lengths(parameters, sums).mean()

    def log_prior(self, parameters: Parameters) -> float:
        """The log prior density of the unconstrained parameters."""
        return sum(self.priors[site].log_density(parameters[site]).sum() for site in self.sites)

    def gradient(self, parameters: Parameters, sums: Sums) -> np.ndarray:
        """The gradient of the log likelihood plus the log prior, laid out as in `to_vector`."""
        gradient = self.likelihood_gradient(parameters, sums)
        return np.concatenate(
            [(gradient[site] + self.priors[site].gradient(parameters[site])).ravel() for site in self.sites]
        )

    def adapt_priors(self, parameters: Parameters, sums: Sums, tolerance: float) -> Parameters:
        """New hyperparameters by empirical Bayes, if it has any and they gain more than `tolerance` nats."""
        return {}

    def fixed_priors(self, parameters: Parameters) -> dict[str, SitePrior]:
        """The priors that have hyperparameters, fixed at those of a finished fit."""
        return {}

    def n_parameters(self, parameters: Parameters) -> int:
        """The length of `to_vector`."""
        return sum(parameters[site].size for site in self.sites)

    def to_vector(self, parameters: Parameters) -> np.ndarray:
        """The parameters in unconstrained coordinates, one site after another."""
        return np.log(np.concatenate([parameters[site].ravel() for site in self.sites]))

    def from_vector(self, vector: np.ndarray, like: Parameters) -> Parameters:
        """The inverse of `to_vector`."""
        values, parameters, start = np.exp(vector), {}, 0
        for site in self.sites:
            parameters[site] = values[start : (start := start + like[site].size)].reshape(like[site].shape)
        return parameters

    def precision(self, parameters: Parameters) -> PerComponent:
        """The sum of each component's concentrations or shapes, which bounds the density's rounding error."""
        return np.zeros(len(parameters["weights"]))

    def collapsed(self, parameters: Parameters, sums: Sums) -> Bool[np.ndarray, " components"]:
        """Whether a component's rows tie exactly, so that only the prior bounds their density."""
        return np.zeros(len(sums["n"]), bool)

    def collapse_gain(self, parameters: Parameters, sums: Sums) -> float:
        """The log likelihood that is owed to such ties, for which the search gives no credit."""
        return 0.0

    def reparameterization(
        self, mode: Parameters, statistics: Statistics, weights: Responsibilities
    ) -> Reparameterization:
        """The coordinates in which its posterior is sampled. A site that they leave out is held fixed."""
        return LogOffsets({site: mode[site] for site in self.sites})

    def quantities(self, parameters: Parameters) -> dict[str, np.ndarray]:
        """Positive numbers that the data identify, for the cross-check. Parameters may have axes in front.

        Each has one value for each component, or one for each component and branch.
        """
        return {site: parameters[site] for site in self.sites}


class ConjugateFactor(Factor):
    """A factor that also has closed-form variational updates, in which every parameter has a Gamma factor."""

    @abstractmethod
    def variational_start(self, parameters: Parameters, n: PerComponent) -> Variational:
        """Gamma factors with these means, and the shapes that the first-order updates give for `n` rows."""

    @abstractmethod
    def variational_offset(self, posterior: Variational, order: int) -> PerComponent:
        """A row's expected log density, less its log density at the posterior means."""

    @abstractmethod
    def variational_update(self, posterior: Variational, sums: Sums, order: int) -> Variational:
        """The next Gamma factors."""

    @abstractmethod
    def variational_kl(self, posterior: Variational) -> float:
        """The KL divergence of the Gamma factors from the priors."""

    def variational_gradient(self, posterior: Variational, sums: Sums) -> Parameters:
        """The gradient in the log means that a first-order update follows: its step times the new rates."""
        updated = self.variational_update(posterior, sums, order=1)
        return {site: new.rate * (new.mean - posterior[site].mean) for site, new in updated.items()}


def clip_concentration(a: np.ndarray) -> np.ndarray:
    """Keeps concentrations in the range in which float64 can score them."""
    return np.minimum(np.maximum(a, MIN_CONCENTRATION), MAX_CONCENTRATION)


def take(arrays: Mapping[str, Any], components: np.ndarray | slice | int) -> dict[str, Any]:
    """The parameters or sums of some components."""
    return {name: array[components] for name, array in arrays.items()}


def concatenate(*mixtures: Parameters) -> Parameters:
    """The components of several mixtures, one after another."""
    return {site: np.concatenate([each[site] for each in mixtures]) for site in mixtures[0]}
