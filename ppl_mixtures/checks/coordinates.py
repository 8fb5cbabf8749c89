"""Coordinates in which a mixture's posterior is nearly Gaussian.

They are the offsets of the log weights and log concentrations from the mode, with two changes. A block's
shares are known the better the larger its total, so their offsets shrink as the total grows, which removes
a funnel. And a log scale is given by its normal score, while alpha and beta follow it along their ridge.
"""

import numpy as np
from jaxtyping import Float
from scipy.special import log_softmax

from ppl_mixtures.checks.draws import pick
from ppl_mixtures.checks.ridge import find_ridges
from ppl_mixtures.inference.family import Parameters
from ppl_mixtures.inference.rows import Rows

Positions = Float[np.ndarray, "draws dimensions"]
Vector = Float[np.ndarray, " dimensions"]


class Coordinates:
    """A position holds the offsets of all log weights but the first and of the entries, and then scores."""

    def __init__(self, rows: Rows, mode: Parameters) -> None:
        self._mode, self._ridges = mode, find_ridges(rows, mode)
        self._blocks = blocks = rows.family.blocks
        a = mode.concentration
        self._sizes = blocks.total(np.ones(a.shape[1]))
        self._shares = a / blocks.spread(blocks.total(a))
        # A share's standard deviation falls as the root of the total if the concentrations are large.
        self._power = blocks.total(a / (1 + a)) / self._sizes / 2
        self.size = count_parameters(mode)
        self.origin = np.zeros(self.size)
        """The position of the mode."""
        for component, ridge in enumerate(self._ridges):
            self.origin[component - len(a)] = min(ridge.quantile.solve(0.0), key=abs)

    def parameters(self, positions: Positions) -> tuple[Parameters, Float[np.ndarray, " draws"]]:
        """The parameters, and the log Jacobian to the weights, log concentrations and log scales."""
        mode, spread = self._mode, self._blocks.spread
        logits, offsets, scores = self._split(positions)
        log_weights = log_softmax(np.log(mode.weights) + np.insert(logits, 0, 0, axis=1), axis=1)
        growth, contrast, shrink = self._funnel(offsets)
        offsets = spread(growth) + shrink * contrast
        log_jacobian = log_weights.sum(1) - (self._power * (self._sizes - 1) * growth).sum((1, 2))
        log_scale = None if mode.log_scale is None else np.tile(mode.log_scale, (len(positions), 1))
        for component, (quantile, log_shapes) in enumerate(self._ridges):
            distance = quantile(scores[:, component])
            log_scale[:, component] += distance  # type: ignore[index]
            offsets[:, component, -2:] += log_shapes(np.clip(distance, log_shapes.x[0], log_shapes.x[-1]))
            log_jacobian += np.log(quantile(scores[:, component], 1))
        return Parameters(np.exp(log_weights), mode.concentration * np.exp(offsets), log_scale), log_jacobian

    def point(self, position: Vector) -> Parameters:
        """The parameters at one position, with the mode's chances of loss."""
        return pick(self.parameters(position[None])[0], 0, self._mode.lost)

    def pull_back(self, position: Vector, slope: np.ndarray, weights: np.ndarray | None = None) -> Vector:
        """The gradient at a position, from one in the coordinates of `update.flatten`.

        Given the `weights` there, it includes the gradient of the log Jacobian.
        """
        blocks, a = self._blocks, self._mode.concentration
        _, [offsets], [scores] = self._split(position[None])
        by_weight, by_entry, by_scale = np.split(slope, [len(a), len(a) + a.size])
        by_entry = by_entry.reshape(a.shape)
        _, contrast, shrink = self._funnel(offsets)
        by_growth = blocks.total(by_entry * (1 - shrink * (1 + blocks.spread(self._power) * contrast)))
        if weights is not None:
            by_weight = by_weight + 1 - len(a) * weights
            by_growth -= self._power * (self._sizes - 1)
        by_score = np.zeros(len(scores))
        for component, (quantile, log_shapes) in enumerate(self._ridges):
            distance, rate, bend = (quantile(scores[component], order) for order in range(3))
            turn = log_shapes(distance, 1) * (abs(distance) < log_shapes.x[-1])
            by_score[component] = rate * (by_scale[component] + by_entry[component, -2:] @ turn)
            by_score[component] += 0 if weights is None else bend / rate
        by_offset = by_entry * shrink + self._shares * blocks.spread(by_growth)
        return np.concatenate([by_weight[1:], by_offset.ravel(), by_score])

    def rough_widths(self, count: float) -> Vector:
        """About each coordinate's standard deviation with all the others held still, for `count` rows."""
        weights, a, _, _ = self._mode
        n = count * weights
        information = 1 - n[:, None] * a * self._blocks.mean_log(a)
        return np.concatenate([n[1:], information.ravel(), np.ones(len(self._ridges))]) ** -0.5

    def _split(self, positions: Positions) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        a = self._mode.concentration
        start, end = len(a) - 1, len(a) - 1 + a.size
        return positions[:, :start], positions[:, start:end].reshape(-1, *a.shape), positions[:, end:]

    def _funnel(self, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each block's common offset, each entry's offset from that, and the factor that shrinks it."""
        growth = self._blocks.total(self._shares * offsets)
        spread = self._blocks.spread
        return growth, offsets - spread(growth), spread(np.exp(-self._power * growth))


def count_parameters(parameters: Parameters) -> int:
    """The number of free parameters, without the chances of loss."""
    weights, a, log_scale, _ = parameters
    return len(weights) - 1 + a.size + (0 if log_scale is None else len(weights))
