"""The curved ridge on which an Inverted Beta-Liouville total's alpha, beta and scale lie."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.interpolate import CubicHermiteSpline, CubicSpline
from scipy.special import log_expit, ndtri_exp
from scipy.stats import norm

from ppl_mixtures.blocks import newton
from ppl_mixtures.inference.family import Parameters, Penalty
from ppl_mixtures.inference.rows import Rows, slabs
from ppl_mixtures.inference.sweep import responsibilities
from ppl_mixtures.inference.update import TOTAL_BLOCK

GRID = np.linspace(-7.3, 7.3, 101)
SCORES = np.linspace(-5, 5, 101)


class Ridge(NamedTuple):
    """One component's ridge, by its distance in log scale from the mode."""

    quantile: CubicHermiteSpline
    """The distance at each normal score of its rough marginal posterior."""
    log_shapes: CubicSpline
    """How far the best log alpha and log beta at each distance lie from those at the mode."""


def find_ridges(rows: Rows, mode: Parameters) -> list[Ridge]:
    """Each component's ridge. It only shapes the coordinates, so it need not be exact."""
    if mode.log_scale is None:
        return []
    family = rows.family
    log_total = np.log(
        np.concatenate([family.standardize(rows.values[s]).sum(1) for s in slabs(rows.values)])
    )
    ridges = []
    for chance, log_scale in zip(responsibilities(rows, mode).T, mode.log_scale, strict=True):
        weights = chance * rows.weights
        certainty = weights @ chance / weights.sum()  # Rows of unsure membership tell less.
        ridges.append(_trace(log_total, certainty * weights, log_scale, family.penalty))
    return ridges


def _distances(grid: np.ndarray) -> np.ndarray:
    """Close together near the mode, and out to about 15 on either side."""
    return 0.02 * np.sinh(grid)


def _trace(
    log_total: Float[np.ndarray, " rows"], weights: Float[np.ndarray, " rows"], mode: float, penalty: Penalty
) -> Ridge:
    """Given the scale, alpha and beta are one Dirichlet block, which Laplace's method integrates out."""
    distances = _distances(GRID)
    n = np.full(len(GRID), weights.sum())
    sums = np.array([log_expit([log_total - at, at - log_total]) @ weights for at in mode + distances])
    shapes = newton.mode(TOTAL_BLOCK, n, sums, penalty)
    log_determinant = newton.Curvature.at(TOTAL_BLOCK, shapes, n, penalty).log_determinant()
    log_density = (
        (newton.log_likelihood(TOTAL_BLOCK, shapes, n, sums) - log_determinant / 2)[:, 0]
        + ((penalty.shape - 1) * np.log(shapes) - penalty.rate * shapes).sum(1)
        - penalty.log_scale_precision * (mode + distances - penalty.log_scale_mean) ** 2 / 2
    )
    log_shapes = CubicSpline(distances, np.log(shapes / shapes[len(GRID) // 2]))
    return Ridge(_quantiles(CubicSpline(distances, log_density)), log_shapes)


def _quantiles(log_density: CubicSpline) -> CubicHermiteSpline:
    """The map from normal scores to distances, which goes on straight beyond `SCORES`."""
    edges = _distances(np.linspace(GRID[0], GRID[-1], 8001))
    masses = log_density((edges[1:] + edges[:-1]) / 2) + np.log(np.diff(edges))
    total = np.logaddexp.reduce(masses)
    below, above = np.logaddexp.accumulate(masses)[:-1], np.logaddexp.accumulate(masses[::-1])[-2::-1]
    scores = np.sign(above - below) * ndtri_exp(np.minimum(below, above) - total)
    knots = np.interp(SCORES, scores, edges[1:-1]) + 1e-6 * SCORES
    slopes = np.exp(norm.logpdf(SCORES) - log_density(knots) + total)
    # A cubic rises throughout if its slopes at both ends are under three times the chord's.
    chords = np.pad(np.diff(knots) / np.diff(SCORES), 1, "edge")
    slopes = np.minimum(slopes, 2.5 * np.minimum(chords[1:], chords[:-1]))
    return CubicHermiteSpline(
        np.r_[SCORES[0] - 1, SCORES, SCORES[-1] + 1],
        np.r_[knots[0] - slopes[0], knots, knots[-1] + slopes[-1]],
        np.pad(slopes, 1, "edge"),
    )
