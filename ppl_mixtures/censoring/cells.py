"""Puts rows with zeros and missing cells in the form that the integral takes."""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int

Table = Float[np.ndarray, "*rows leaves"]

_EDGES = np.array([0, 0.25, 0.75, 1.5, 2.5, 4, 6, 10, 20, 40])
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(4)
_DEPTHS = (_EDGES[:-1, None] + np.diff(_EDGES)[:, None] * (_NODES + 1) / 2).ravel()
_LOG_WEIGHTS = np.log(np.diff(_EDGES)[:, None] * _WEIGHTS / 2).ravel()


def measured_and_limits(values: Table, limits: Table, *, composition: bool) -> tuple[Table, Table]:
    """The rows with 0 for NaN, and each cell's limit, which is infinite if the cell is missing.

    A composition's parts are read from the most to the least detectable, each against the sum of those before
    it. So the last one may end up just under its limit, and then the zeros are at least as far under theirs.
    """
    missing = np.isnan(values)
    x = np.where(missing, 0, values)
    if composition:
        total = x.sum(-1, keepdims=True)
        ratios = np.where(x > 0, x / limits, np.inf)
        is_last = ratios == ratios.min(-1, keepdims=True)
        just_under = is_last & (ratios < 1) & (x * total >= limits * (total - x))
        limits = limits * np.where(just_under, ratios, 1).min(-1, keepdims=True)
    return x, np.where(missing, np.inf, limits)


class Expanded(NamedTuple):
    """Rows that each have a measured cell, and whose weighted densities add up to those of the given rows.

    A positive vector may have none. Then one of its cells is the nearest to its limit, and a quadrature runs
    over which that is, and how far under the limit it lies.
    """

    x: Table
    limits: Table
    source: Int[np.ndarray, " rows"]
    """The given row that each stands for, in rising order."""
    log_weight: Float[np.ndarray, " rows"]
    """For densities with respect to the logs of the measured cells."""

    @classmethod
    def of(cls, x: Table, limits: Table, anchors: Bool[np.ndarray, "rows leaves"]) -> Self:
        """`anchors` marks the zeros of the rows that have no measured cell."""
        if not anchors.any():
            return cls(x, limits, np.arange(len(x)), np.zeros(len(x)))
        row, leaf = (np.repeat(index, len(_DEPTHS)) for index in np.nonzero(anchors))
        kept, node = np.flatnonzero(~anchors.any(1)), np.arange(len(row)) % len(_DEPTHS)
        lowered = limits[row] * np.exp(-_DEPTHS[node, None])
        anchored = np.where(leaf[:, None] == np.arange(x.shape[1]), lowered, 0)
        order = np.argsort(source := np.r_[kept, row], kind="stable")
        return cls(
            np.concatenate([x[kept], anchored])[order],
            np.concatenate([limits[kept], lowered])[order],
            source[order],
            np.r_[np.zeros(len(kept)), _LOG_WEIGHTS[node]][order],
        )


def log_jacobian(x: Table, *, composition: bool) -> Float[np.ndarray, "*rows"]:
    """What the density of the measured parts, or of their own shares, has beyond that of their logs."""
    return -np.log(np.where(x > 0, x / x.sum(-1, keepdims=True) if composition else x, 1)).sum(-1)
