"""The curved ridge on which a beta prime total's alpha, beta and scale lie."""

import numpy as np
from jaxtyping import Float, Int
from scipy.interpolate import CubicHermiteSpline, CubicSpline, PPoly
from scipy.special import log_expit, ndtri_exp

from ppl_mixtures.arrays import AnyArray, namespace
from ppl_mixtures.blocks import Blocks, newton
from ppl_mixtures.blocks.priors import GammaPrior, SitePrior
from ppl_mixtures.families.reparameterization import Funnel, PerDraw, Positions, Reparameterization, Sites

BLOCK = Blocks(np.zeros(2, int), 1)
GRID = np.linspace(-7.3, 7.3, 101)
SCORES = np.linspace(-5, 5, 101)


class Ridge(Reparameterization):
    """Gives each log scale by its normal score, and alpha and beta by their offsets from the ridge.

    The ridge is traced on a grid from the rows' log totals and each component's weights for them. It only
    shapes the coordinates, so it need not be exact.
    """

    def __init__(
        self,
        mode: Sites,
        log_total: Float[np.ndarray, " rows"],
        weights: Float[np.ndarray, "components rows"],
        shape_prior: GammaPrior,
        scale_prior: SitePrior,
    ) -> None:
        self.scale, self.funnel = mode["scale"], Funnel(BLOCK, np.c_[mode["alpha"], mode["beta"]])
        self.splines = [
            _trace(log_total, own, scale, shape_prior, scale_prior)
            for own, scale in zip(weights, self.scale, strict=True)
        ]
        self.origin = np.r_[self.funnel.origin, [min(q.solve(0.0), key=abs) for q, _ in self.splines]]

    def parameters(self, positions: Positions) -> tuple[Sites, PerDraw]:
        xp, size = namespace(positions), len(self.scale)
        sites, log_jacobian = self.funnel.parameters(positions[:, :-size])
        distance, rate, log_shapes = self._follow(positions[:, -size:])
        shapes = sites["concentration"] * xp.exp(log_shapes)
        sites = {"alpha": shapes[..., 0], "beta": shapes[..., 1], "scale": self.scale * xp.exp(distance)}
        return sites, log_jacobian + xp.log(rate).sum(1)

    def pull_back(self, positions: Positions, gradient: Sites) -> Positions:
        size, of_shapes = len(self.scale), np.stack([gradient["alpha"], gradient["beta"]], -1)
        of_scores = positions[:, -size:].copy()
        for k, (quantile, log_shapes) in enumerate(self.splines):
            distance, rate, curvature = (quantile(of_scores[:, k], order) for order in range(3))
            turn = (of_shapes[:, k] * log_shapes(distance, 1)).sum(1) * (abs(distance) < log_shapes.x[-1])
            of_scores[:, k] = rate * (gradient["scale"][:, k] + turn) + curvature / rate
        return np.hstack(
            [self.funnel.pull_back(positions[:, :-size], {"concentration": of_shapes}), of_scores]
        )

    @property
    def groups(self) -> Int[np.ndarray, " coordinates"]:
        components = np.arange(len(self.scale))
        return np.r_[components.repeat(2), components]

    def _follow(self, scores: Positions) -> list[AnyArray]:
        """The log scales' distances from the mode, their derivatives, and the ridge's log shapes there."""
        xp, found = namespace(scores), []
        for score, (quantile, log_shapes) in zip(scores.T, self.splines, strict=True):
            distance, end = _evaluate(quantile, score), log_shapes.x[-1]
            found.append(
                (distance, _evaluate(quantile, score, 1), _evaluate(log_shapes, distance.clip(-end, end)))
            )
        return [xp.stack(each, 1) for each in zip(*found, strict=True)]


def _evaluate(spline: PPoly, x: AnyArray, order: int = 0) -> AnyArray:
    """A spline or one of its derivatives, also where JAX is tracing."""
    if (xp := namespace(x)) is np:
        return spline(x, order)
    piece = xp.searchsorted(spline.x[1:-1], x, method="compare_all")
    coefficients = xp.asarray(spline.derivative(order).c)[:, piece].swapaxes(1, -1)
    return xp.polyval(coefficients, x - xp.asarray(spline.x)[piece]).T


def _distances(grid: np.ndarray) -> np.ndarray:
    """Close together near the mode, and out to about 15 on either side."""
    return 0.02 * np.sinh(grid)


def _trace(
    log_total: np.ndarray, weights: np.ndarray, scale: float, shape_prior: GammaPrior, scale_prior: SitePrior
) -> tuple[PPoly, PPoly]:
    """The distance in log scale at each normal score, and how far the best log shapes move at each distance.

    Given the scale, alpha and beta are one Dirichlet block, which Laplace's method integrates out.
    """
    distances, n, own = _distances(GRID), np.full(len(GRID), weights.sum()), weights > 1e-9 * weights.max()
    log_odds, weights = log_total[own] - np.log(scale), weights[own]
    sums = np.array([log_expit([log_odds - at, at - log_odds]) @ weights for at in distances])
    shapes = newton.mode(BLOCK, n, sums, shape_prior)
    log_determinant = newton.Curvature.at(BLOCK, shapes, n, shape_prior).log_determinant()
    log_density = (
        (newton.log_likelihood(BLOCK, shapes, n, sums) - log_determinant / 2)[:, 0]
        + (shape_prior.log_density(shapes) - np.log(shapes)).sum(1)
        + scale_prior.log_density(scale * np.exp(distances))
    )
    log_shapes = CubicSpline(distances, np.log(shapes / shapes[len(GRID) // 2]))
    return _quantiles(CubicSpline(distances, log_density)), log_shapes


def _quantiles(log_density: CubicSpline) -> CubicHermiteSpline:
    """The map from normal scores to distances, which goes on straight beyond `SCORES`."""
    edges = _distances(np.linspace(GRID[0], GRID[-1], 8001))
    masses = log_density((edges[1:] + edges[:-1]) / 2) + np.log(np.diff(edges))
    total = np.logaddexp.reduce(masses)
    below, above = np.logaddexp.accumulate(masses)[:-1], np.logaddexp.accumulate(masses[::-1])[-2::-1]
    scores = np.sign(above - below) * ndtri_exp(np.minimum(below, above) - total)
    knots = np.interp(SCORES, scores, edges[1:-1]) + 1e-6 * SCORES
    slopes = np.exp(-(SCORES**2 + np.log(2 * np.pi)) / 2 - log_density(knots) + total)
    # A cubic rises throughout if its slopes at both ends are under three times the chord's.
    chords = np.pad(np.diff(knots) / np.diff(SCORES), 1, "edge")
    slopes = np.minimum(slopes, 2.5 * np.minimum(chords[1:], chords[:-1]))
    return CubicHermiteSpline(
        np.r_[SCORES[0] - 1, SCORES, SCORES[-1] + 1],
        np.r_[knots[0] - slopes[0], knots, knots[-1] + slopes[-1]],
        np.pad(slopes, 1, "edge"),
    )
