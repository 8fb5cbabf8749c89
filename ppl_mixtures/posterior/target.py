"""What a sampler is given, and what it returns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

Positions = Float[np.ndarray, "draws coordinates"]
PerDraw = Float[np.ndarray, " draws"]
Track = Callable[[range, str], Iterable[int]]
"""Runs through the steps of a named stage of work, and may show its progress."""


def untracked(steps: range, stage: str) -> range:
    """A `Track` that shows nothing."""
    return steps


class Target(ABC):
    """A density on unconstrained coordinates, known up to a constant."""

    origin: Float[np.ndarray, " coordinates"]
    """The position of its mode, or one near it."""
    track: Track = staticmethod(untracked)

    @abstractmethod
    def log_density_and_gradient(self, positions: Positions) -> tuple[PerDraw, Positions]:
        """The log density and its gradient at several positions. Far out they need not be finite."""

    def log_density(self, positions: Positions) -> PerDraw:
        """The log density alone, which a subclass may have for less."""
        return self.log_density_and_gradient(positions)[0]

    @property
    def groups(self) -> Int[np.ndarray, " coordinates"]:
        """Labels that small sets of strongly correlated coordinates share. They speed up wide targets."""
        return np.arange(len(self.origin))

    def monitored(self, positions: Positions) -> Float[np.ndarray, "draws values"]:
        """The values by whose R-hat and effective sample size Markov chains are judged."""
        return positions

    def confine(self, positions: Positions) -> None:
        """Cuts off any modes that no sampler could reach, as judged from some draws near `origin`."""
        return


class Diagnostics(NamedTuple):
    """What a sampler says about its draws."""

    overall: dict[str, float | str]
    """The sampler's name, and figures such as R-hat or k-hat."""
    by_draw: dict[str, np.ndarray]
    n_chains: int = 1
    """The draws are those of one chain after another."""
    concern: str | None = None
    """Why the draws are not to be trusted, if so."""
