"""The factor of a positive vector's total. A subclass gives its distribution, and inherits the rest."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from numpyro.distributions import Distribution

from ppl_mixtures.blocks.lengths import LATTICE
from ppl_mixtures.blocks.newton import PerComponent
from ppl_mixtures.blocks.priors import SitePrior
from ppl_mixtures.distributions import DirichletTree
from ppl_mixtures.distributions.any_total import Liouville
from ppl_mixtures.families.factor import PHANTOM_ROWS, Factor, Parameters, Sums
from ppl_mixtures.families.prior import Prior
from ppl_mixtures.trees import Tree

Information = Float[np.ndarray, "components sites sites"]


@dataclass(frozen=True, eq=False)
class Total(Factor):
    """The distribution of a row's sum, with one positive number for each site and component.

    Its statistic is `log_total`, of shape (rows,) or (components, rows), and `score` gives the density of
    that logarithm.
    """

    priors: Mapping[str, SitePrior]

    @classmethod
    @abstractmethod
    def default_priors(cls, prior: Prior | None, mean: float, variance: float) -> dict[str, SitePrior]:
        """Each site's prior, from the user's `prior` and the mean and variance of the rows' log totals."""

    @abstractmethod
    def information(self, parameters: Parameters) -> Information:
        """The Fisher information that one row has on the log parameters."""

    @abstractmethod
    def log_density_slope(self, parameters: Parameters, log_total: np.ndarray) -> np.ndarray:
        """The derivative of each component's log density in the log total, by which units are learned."""

    @abstractmethod
    def distribution(self, parameters: Parameters) -> Distribution:
        """The total's distribution for NumPyro."""

    def expected_sums(self, parameters: Parameters) -> Sums:
        """The sums that one row has on average. They stand for a row whose parts have all dropped out."""
        return {}

    def log_variance(self, parameters: Parameters) -> PerComponent:
        """The variance of the log total, which shows the search a component that is finer than rounding."""
        return np.full(len(parameters["weights"]), np.inf)

    def liouville(self, parameters: Parameters, tree: Tree, units: np.ndarray) -> Distribution:
        """The distribution of whole rows: a Dirichlet tree's proportions times this total."""
        return Liouville(
            DirichletTree(parameters["concentration"], tree), self.distribution(parameters), units
        )

    def m_step(self, parameters: Parameters, sums: Sums, step_size: float = 1.0) -> Parameters:
        """One step of Fisher scoring, which changes no parameter by more than a factor of e."""
        gradient = self.gradient(parameters, sums).reshape(len(self.sites), -1).T
        curvature = self._curvature(parameters, sums["n"] + PHANTOM_ROWS)
        step = np.linalg.solve(curvature, gradient[..., None])[..., 0]
        step *= step_size / np.maximum(np.abs(step).max(1, keepdims=True), 1)
        return {site: parameters[site] * np.exp(step[:, i]) for i, site in enumerate(self.sites)}

    def parameter_lengths(self, parameters: Parameters, sums: Sums) -> PerComponent:
        log_prior = sum(self.priors[site].log_density(parameters[site]) for site in self.sites)
        log_determinant = np.linalg.slogdet(self._curvature(parameters, np.maximum(sums["n"], 1)))[1]
        return log_determinant / 2 - log_prior + len(self.sites) * LATTICE

    def _curvature(self, parameters: Parameters, n: PerComponent) -> Information:
        of_priors = np.stack([self.priors[site].curvature(parameters[site]) for site in self.sites], -1)
        return n[:, None, None] * self.information(parameters) + of_priors[..., None] * np.eye(
            len(self.sites)
        )
