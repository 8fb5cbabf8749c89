"""Factors whose concentrations have the pooled prior: their M-step, empirical Bayes and message length.

While a mixture is fitted, the prior's center and variances travel among its parameters, as `pooling`.
It has the same row for every component, so that components can be taken and joined as usual.
"""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ppl_mixtures.blocks import Blocks
from ppl_mixtures.blocks.newton import Entries, PerComponent
from ppl_mixtures.blocks.pooling import Effects, Information, Laplace
from ppl_mixtures.blocks.priors import SitePrior
from ppl_mixtures.families.factor import Factor, Parameters, Sums, clip_concentration
from ppl_mixtures.families.pooled_prior import PooledPrior

LONGEST_STEP = 2.0
"""The most that a Newton step may change a log concentration. Further out its parabola cannot be trusted."""
MOST_REFITS = 20


@dataclass(frozen=True, eq=False)
class Pooled(Factor):
    """Puts the pooled prior on a factor of Dirichlet blocks. It comes first among a subclass's bases."""

    @property
    @abstractmethod
    def pooled_prior(self) -> PooledPrior: ...

    @abstractmethod
    def expand(self, a: Entries, sums: Sums) -> tuple[Entries, Information]:
        """The gradient of the log likelihood in `log a`, and the information there."""

    def log_prior(self, parameters: Parameters) -> float:
        a = parameters["concentration"]
        return self._effects(parameters).log_density(np.log(a)) - self.pooled_prior.rate * a.sum()

    def gradient(self, parameters: Parameters, sums: Sums) -> np.ndarray:
        a = parameters["concentration"]
        of_prior = self._effects(parameters).gradient(np.log(a)) - self.pooled_prior.rate * a
        return (self.likelihood_gradient(parameters, sums)["concentration"] + of_prior).ravel()

    def from_vector(self, vector: np.ndarray, like: Parameters) -> Parameters:
        return self._moved(like, np.exp(vector).reshape(like["concentration"].shape))

    def parameter_lengths(self, parameters: Parameters, sums: Sums) -> PerComponent:
        """The components are stated together, so each is given an equal share."""
        a = parameters["concentration"]
        length = Laplace(self._effects(parameters), self.expand(a, sums)[1]).length(np.log(a))
        return np.full(len(a), length / len(a))

    def component_length(self, parameters: Parameters, sums: Sums) -> float:
        """Leaves out the shared effects, which cost about as much as one component with all the rows."""
        a, effects = parameters["concentration"], self._effects(parameters)
        logs, information = np.log(a), self.expand(a, sums)[1]
        shared = Laplace(effects, information.merged(effects.blocks)).length(logs.mean(0, keepdims=True))
        return (Laplace(effects, information).length(logs) - shared) / max(len(a) - 1, 1)

    def adapt_priors(self, parameters: Parameters, sums: Sums, tolerance: float) -> Parameters:
        """Maximises the evidence over the center and the variances, with the log likelihood as a parabola."""
        if self.pooled_prior.n_components:
            return {}
        a, adapted = parameters["concentration"], {}
        logs, effects, (gradient, information) = np.log(a), self._effects(parameters), self.expand(a, sums)
        for _ in range(MOST_REFITS):
            laplace = Laplace(effects, information)
            step = laplace.solve(gradient + effects.gradient(logs))
            effects, gain = laplace.refit(logs + np.clip(step, -LONGEST_STEP, LONGEST_STEP))
            if gain < tolerance:
                break
            adapted = _as_entry(effects, len(a))
        return adapted

    def fixed_priors(self, parameters: Parameters) -> dict[str, SitePrior]:
        blocks, center, variances, _ = self._effects(parameters)
        site = {"n_components": len(parameters["concentration"]), "block_of_branch": blocks.of_entry}
        return {"concentration": replace(self.pooled_prior, center=center, variances=variances, **site)}

    def newton_step(self, parameters: Parameters, sums: Sums) -> Entries:
        """The step in `log a`."""
        a, effects = parameters["concentration"], self._effects(parameters)
        gradient, information = self.expand(a, sums)
        return Laplace(effects, information).solve(gradient + effects.gradient(np.log(a)))

    def _first_guess(self, a: Entries) -> Parameters:
        """These concentrations, with the center and variances that they would have if they were exact."""
        return {"concentration": a} | _as_entry(self._guessed.matching(np.log(a)), len(a))

    def _moved(self, parameters: Parameters, a: Entries) -> Parameters:
        kept = {"pooling": parameters["pooling"]} if "pooling" in parameters else {}
        return kept | {"concentration": clip_concentration(a)}

    @cached_property
    def _guessed(self) -> Effects:
        blocks: Blocks = self.blocks  # type: ignore[attr-defined]
        return Effects.of(blocks, self.pooled_prior.center, np.asarray(self.pooled_prior.variances))

    def _effects(self, parameters: Parameters) -> Effects:
        if "pooling" not in parameters:
            return self._guessed
        row = parameters["pooling"][0]
        return self._guessed._replace(center=row[0], variances=row[1:])


def _as_entry(effects: Effects, n_components: int) -> Parameters:
    return {"pooling": np.array([[effects.center, *effects.variances]] * n_components)}
