"""Finds the steps to which a table's columns were rounded."""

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
