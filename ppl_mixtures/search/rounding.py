"""Tells clusters from the grid that rounding leaves in a table.

A density can be made as high as one likes on a grid, so likelihood alone would give each cell a component.
"""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float


def rounding_steps(
    values: Float[np.ndarray, "rows columns"], weights: Float[np.ndarray, " rows"]
) -> Float[np.ndarray, " columns"]:
    """A column whose values mostly repeat has the least gap between them as its step; others have 0."""
    gaps = np.diff(np.sort(values, axis=0), axis=0)
    steps = np.where(gaps > 0, gaps, np.inf).min(0, initial=np.inf)
    return np.where(
        (2 * (1 + (gaps > 0).sum(0)) <= max(len(values), weights.sum())) & (steps < np.inf), steps, 0
    )


class Grid(NamedTuple):
    """The rows of a search as they were written, centred, and each column's rounding step."""

    values: Float[np.ndarray, "rows columns"]
    steps: Float[np.ndarray, " columns"]
    relative_steps: Float[np.ndarray, "rows columns"]
    """Each measured cell's step over its value, and 0 for the other cells."""

    @classmethod
    def of(
        cls, values: Float[np.ndarray, "rows columns"], weights: Float[np.ndarray, " rows"]
    ) -> Self | None:
        """None if no column is rounded."""
        if not (steps := rounding_steps(values, weights)).any():
            return None
        return cls(values - values.mean(0, dtype=float), steps, steps / np.where(values > 0, values, np.inf))

    def overstatement(
        self, shares: Float[np.ndarray, "components rows"], variances: Float[np.ndarray, "components columns"]
    ) -> float:
        """The nats by which components with these relative variances give rounded cells a chance above 1.

        That chance is about the step times the density, whose peak is `1 / sqrt(2 pi variance)`.
        """
        n = shares @ (self.relative_steps > 0)
        squared_chance = shares @ self.relative_steps**2 / (n + 1e-300) / (2 * np.pi * variances + 1e-300)
        return float(np.vdot(n, np.log(np.maximum(squared_chance, 1))) / 2)

    def count_artefacts(self, shares: Float[np.ndarray, "components rows"]) -> int:
        """How many components differ from heavier ones only by rounding that some of them are finer than."""
        n = shares.sum(1, keepdims=True) + 1e-300
        mean = shares @ self.values / n
        spread = np.sqrt(np.maximum(shares @ self.values**2 / n - mean**2, 0))
        too_fine = (spread < self.steps / 2).any(1)
        # The rows that are within rounding of each component that is too fine.
        beside = np.zeros(shares.shape, bool)
        for component in np.flatnonzero(too_fine):
            reach = np.maximum(1.5 * self.steps, 2 * spread[component])
            beside[component] = (np.abs(self.values - mean[component]) <= reach).all(1)

        order, count = np.argsort(-n[:, 0]), 0
        for rank, component in enumerate(order):
            heavier = order[:rank]
            reach = np.maximum(2.5 * self.steps, np.maximum(spread[component], spread[heavier]))
            near = (np.abs(mean[component] - mean[heavier]) <= reach).all(1)
            is_fringe = shares[component] @ beside[heavier].any(0) > 0.75 * n[component, 0]
            count += bool(is_fringe or (near & (too_fine[component] | too_fine[heavier])).any())
        return count
