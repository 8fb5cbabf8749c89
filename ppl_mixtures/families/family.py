"""A family: the distribution of one component up to its parameters, as a product of factors."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from jaxtyping import Bool, Float
from numpyro.distributions import Distribution

from ppl_mixtures.blocks.newton import PerComponent
from ppl_mixtures.blocks.priors import GammaPrior, SitePrior
from ppl_mixtures.families.factor import (
    PHANTOM_ROWS,
    Factor,
    Parameters,
    Responsibilities,
    Score,
    Statistics,
    Sums,
)
from ppl_mixtures.parallel.chunks import Positions, rows_per_chunk, slices
from ppl_mixtures.trees import Tree

Values = Any
"""Rows of a table: a NumPy array or, for counts, a sparse matrix."""
Weights = Float[np.ndarray, " rows"]
Points = Float[np.ndarray, "rows coordinates"]


class Family(ABC):
    """What stays fixed while a mixture is fitted: the tree, the units, the priors and the factors.

    A subclass says how rows are read. The methods on parameters and sums only gather the factors' answers,
    and add the mixture's weights, whose prior is flat.
    """

    tree: Tree
    priors: Mapping[str, SitePrior]
    units: Float[np.ndarray, " leaves"] | None = None
    """One for each column, if the rows are divided by units before the factors see them."""

    is_discrete: ClassVar[bool] = False
    """Whether rows have probabilities and not densities, so that equal rows are no surprise."""

    @property
    @abstractmethod
    def factors(self) -> tuple[Factor, ...]:
        """The independent parts of the density."""

    @abstractmethod
    def statistics(self, values: Values) -> Statistics:
        """What the factors read, and as `log_base` the part of the log density that no parameter changes."""

    @abstractmethod
    def coordinates(self, statistics: Statistics, weights: Weights) -> Points:
        """The rows as centred and scaled points, in which k-means and cuts look for clusters."""

    @abstractmethod
    def components(self, parameters: Parameters) -> Distribution:
        """The components as one distribution. The parameters may have more axes in front, or be traced."""

    @abstractmethod
    def standardize(self, values: Values) -> Values:
        """The rows as the factors see them: in float64, and divided by their sums or by the units."""

    @property
    @abstractmethod
    def tree_prior(self) -> GammaPrior:
        """The conjugate prior under which the search compares trees."""

    def observed_components(self, parameters: Parameters, values: Values | None = None) -> Distribution:
        """The components as the table records them. Given `values`, they are those of a table like it."""
        return self.components(parameters)

    def simulated_components(self, parameters: Parameters) -> Distribution:
        """The components from which new rows like the fitted ones are drawn."""
        return self.components(parameters)

    def observations(self, values: Values) -> np.ndarray:
        """The rows as values of `observed_components`."""
        return self.standardize(values) if self.units is None else np.array(values, np.float64)

    def chunks(self, values: Values) -> list[Positions]:
        """Groups of rows that the E-step takes together."""
        return list(slices(values.shape[0], rows_per_chunk(len(self.tree.parents))))

    def distinct_rows(self, values: Values, weights: Weights) -> tuple[np.ndarray, np.ndarray]:
        """The position of each distinct row, and which of them each row is.

        Their order depends on neither the order of the rows and columns nor the columns' units.
        """
        seen = values > 0
        logs = np.log(np.where(seen, values, 1), dtype=float)
        if self.units is None:
            logs -= logs.max(1, keepdims=True, where=seen, initial=-750)
        logs = seen * (logs - weights @ (seen * logs) / (weights @ seen + 1e-300))
        order = np.argsort(keys := logs @ np.sqrt(weights @ logs**2 / weights.sum()))
        if np.diff(keys[order]).min(initial=1) > 1e-12:
            return order, np.argsort(order)
        _, first, which = np.unique(np.nan_to_num(values, nan=np.inf), True, True, axis=0)
        order = np.argsort(keys[first].round(10), kind="stable")
        return first[order], np.argsort(order)[which.ravel()]

    @property
    def uncensored(self) -> "Family":
        """The family of the rows that `complete` returns."""
        return self

    def complete(
        self, values: Values, parameters: Parameters | None, responsibilities: Responsibilities | None
    ) -> Values:
        """The rows with plausible values in the cells that were not measured, for starts and proposals."""
        return values

    def latent_rows(
        self, values: Values, parameters: Parameters, responsibilities: Responsibilities
    ) -> Float[np.ndarray, "rows leaves"]:
        """Standardized positive rows, from which the search proposes a tree or units."""
        return self.standardize(self.complete(values, parameters, responsibilities))

    def replace(self, **changes: Any) -> Self:
        """The family with another tree, other units or other priors."""
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]

    def shaped_like(self, other: "Family") -> Self:
        """The family with another's tree and units."""
        return self.replace(tree=other.tree, **({} if other.units is None else {"units": other.units}))

    def with_default_priors(self, values: Values, weights: Weights) -> Self:
        """The family with the priors that depend on the data placed by these rows."""
        return self

    def row_cost(self, values: Values) -> float:
        """What it takes to score a typical one of these rows, in measured cells."""
        return values.shape[1]

    def relative_variances(self, parameters: Parameters) -> Float[np.ndarray, "components leaves"] | None:
        """The variance of each column's log, if a component can be narrow in one column alone."""
        return None

    def resumed(self, parameters: Parameters) -> Parameters:
        """A start for this family, from a fit of the same kind to another table."""
        return parameters

    def fixed_values(self) -> dict[str, Any]:
        """What a saved fit must hold beside the tree, the priors and the parameters."""
        return {}

    def score(self, parameters: Parameters, statistics: Statistics) -> Score:
        """The product of the factors."""
        first, *others = scores = [factor.score(parameters, statistics) for factor in self.factors]
        kernel, constant, _ = first
        for score in others:
            kernel += score.kernel
            constant = constant + score.constant

        def accumulate(weights: Responsibilities) -> Sums:
            return {name: value for score in scores for name, value in score.accumulate(weights).items()}

        return Score(kernel, constant, accumulate)

    def narrowed(self, statistics: Statistics, parameters: Parameters) -> Statistics:
        """Statistics that are quicker to score near these parameters, and that never score higher."""
        return statistics

    def start(
        self, values: Values, statistics: Statistics, weights: Responsibilities, like: Parameters | None
    ) -> Parameters:
        """Each weighted cluster's own parameters. The statistics are those of the completed rows."""
        n = weights.sum(1)
        parameters = {"weights": n / n.sum()}
        for factor in self.factors:
            parameters |= factor.start(statistics, weights, like)
        return parameters

    def m_step(self, parameters: Parameters, sums: Sums, step_size: float = 1.0) -> Parameters:
        """The next parameters. A `step_size` under one goes only that share of the way."""
        n = sums["n"] + PHANTOM_ROWS
        updated = {"weights": (1 - step_size) * parameters["weights"] + step_size * n / n.sum()}
        for factor in self.factors:
            updated |= factor.m_step(parameters, sums, step_size)
        return updated

    def adapt_priors(self, parameters: Parameters, sums: Sums, tolerance: float) -> Parameters:
        """The hyperparameters that empirical Bayes would change for a gain of more than `tolerance` nats."""
        changes = (factor.adapt_priors(parameters, sums, tolerance) for factor in self.factors)
        return {name: value for change in changes for name, value in change.items()}

    def fix_priors(self, parameters: Parameters) -> tuple[Self, Parameters]:
        """Moves a finished fit's hyperparameters into the priors, which leaves only sites as parameters."""
        priors, sites = dict(self.priors), {"weights"}
        for factor in self.factors:
            priors |= factor.fixed_priors(parameters)
            sites.update(factor.sites)
        return self.replace(priors=priors), {
            name: value for name, value in parameters.items() if name in sites
        }

    def log_prior(self, parameters: Parameters) -> float:
        """The log prior density of the unconstrained parameters."""
        return float(sum(factor.log_prior(parameters) for factor in self.factors))

    def gradient(self, parameters: Parameters, sums: Sums) -> np.ndarray:
        """The gradient of the log likelihood plus the log prior, in the coordinates of `to_vector`."""
        of_weights = sums["n"] - sums["n"].sum() * parameters["weights"]
        return np.concatenate([of_weights, *(factor.gradient(parameters, sums) for factor in self.factors)])

    def to_vector(self, parameters: Parameters) -> np.ndarray:
        """The log weights and then each factor's unconstrained parameters, as one vector."""
        vectors = (factor.to_vector(parameters) for factor in self.factors)
        return np.concatenate([np.log(parameters["weights"]), *vectors])

    def from_vector(self, vector: np.ndarray, like: Parameters) -> Parameters:
        """The inverse of `to_vector`."""
        end = len(like["weights"])
        odds = np.exp(vector[:end] - vector[:end].max())
        parameters = {"weights": odds / odds.sum()}
        for factor in self.factors:
            parameters |= factor.from_vector(vector[end : (end := end + factor.n_parameters(like))], like)
        return parameters

    def n_parameters(self, parameters: Parameters) -> int:
        """The number of free parameters."""
        return len(parameters["weights"]) - 1 + sum(f.n_parameters(parameters) for f in self.factors)

    def parameter_lengths(self, parameters: Parameters, sums: Sums) -> PerComponent:
        """The nats that it takes to state each component's parameters in a message."""
        return np.sum([factor.parameter_lengths(parameters, sums) for factor in self.factors], 0)

    def collapsed(self, parameters: Parameters, sums: Sums) -> Bool[np.ndarray, " components"]:
        """Whether a component's rows tie exactly, so that only the prior bounds their density."""
        return np.any([factor.collapsed(parameters, sums) for factor in self.factors], 0)

    def collapse_gain(self, parameters: Parameters, sums: Sums) -> float:
        """The log likelihood that is owed to such ties."""
        return sum(factor.collapse_gain(parameters, sums) for factor in self.factors)
