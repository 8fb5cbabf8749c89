"""Priors on positive parameters. Fits work in log parameters, so these are densities of the logs."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpyro.distributions import Beta, Distribution, Gamma, LogNormal, TransformedDistribution
from numpyro.distributions.transforms import ExpTransform, SigmoidTransform
from scipy.special import betaln


class SitePrior(ABC):
    """The prior of one site, whose values have the components on their first axis."""

    kind: ClassVar[str]
    """The name under which it is saved. Its dataclass fields are saved with it."""
    kinds: ClassVar[dict[str, type["SitePrior"]]] = {}

    def __init_subclass__(cls) -> None:
        SitePrior.kinds[cls.kind] = cls

    @abstractmethod
    def log_density(self, value: np.ndarray) -> np.ndarray:
        """The log density of `log(value)`, entry by entry."""

    @abstractmethod
    def gradient(self, value: np.ndarray) -> np.ndarray:
        """The derivative of the log density in `log(value)`."""

    @abstractmethod
    def curvature(self, value: np.ndarray) -> np.ndarray:
        """Minus the second derivative of the log density in `log(value)`."""

    @abstractmethod
    def distribution(self) -> Distribution:
        """The same prior for NumPyro, as a distribution of the value itself."""

    def suits(self, n_components: int, block_of_branch: np.ndarray) -> bool:
        """Whether it is a prior for a mixture of this size and tree."""
        return True

    @property
    def is_proper(self) -> bool:
        """Whether it integrates to one. The flat prior of maximum likelihood does not."""
        return True


@dataclass(frozen=True)
class GammaPrior(SitePrior):
    """A Gamma prior. With a shape and rate of 0 it is flat in the log, which gives maximum likelihood."""

    kind = "gamma"
    shape: float
    rate: float

    @property
    def is_proper(self) -> bool:
        return self.rate > 0

    def log_density(self, value: np.ndarray) -> np.ndarray:
        constant = self.shape * math.log(self.rate) - math.lgamma(self.shape) if self.is_proper else 0.0
        return self.shape * np.log(value) - self.rate * value + constant

    def gradient(self, value: np.ndarray) -> np.ndarray:
        return self.shape - self.rate * value

    def curvature(self, value: np.ndarray) -> np.ndarray:
        return self.rate * value

    def distribution(self) -> Distribution:
        return Gamma(np.float64(self.shape), np.float64(self.rate))


FLAT = GammaPrior(0.0, 0.0)


@dataclass(frozen=True)
class BetaPrimePrior(SitePrior):
    """A beta prime prior. With both shapes 1/2, the value's square root is half-Cauchy."""

    kind = "beta prime"
    alpha: float
    beta: float

    def log_density(self, value: np.ndarray) -> np.ndarray:
        kernel = self.alpha * np.log(value) - (self.alpha + self.beta) * np.log1p(value)
        return kernel - betaln(self.alpha, self.beta)

    def gradient(self, value: np.ndarray) -> np.ndarray:
        return self.alpha - (self.alpha + self.beta) * value / (1 + value)

    def curvature(self, value: np.ndarray) -> np.ndarray:
        return (self.alpha + self.beta) * value / (1 + value) ** 2

    def distribution(self) -> Distribution:
        odds = [SigmoidTransform().inv, ExpTransform()]
        return TransformedDistribution(Beta(self.alpha, self.beta), odds)


@dataclass(frozen=True)
class LogNormalPrior(SitePrior):
    """A Normal prior on the log, with this mean and variance."""

    kind = "log-normal"
    mean: float
    variance: float

    def log_density(self, value: np.ndarray) -> np.ndarray:
        return -(math.log(2 * math.pi * self.variance) + (np.log(value) - self.mean) ** 2 / self.variance) / 2

    def gradient(self, value: np.ndarray) -> np.ndarray:
        return (self.mean - np.log(value)) / self.variance

    def curvature(self, value: np.ndarray) -> np.ndarray:
        return np.full(np.shape(value), 1 / self.variance)

    def distribution(self) -> Distribution:
        return LogNormal(np.float64(self.mean), np.sqrt(self.variance))
