"""The posterior that the samplers aim at."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from ppl_mixtures.blocks.newton import MAX_CONCENTRATION
from ppl_mixtures.checks.coordinates import Coordinates, Positions, Vector, count_parameters
from ppl_mixtures.checks.draws import pick
from ppl_mixtures.checks.scores import score
from ppl_mixtures.inference.climb import climb, evaluate
from ppl_mixtures.inference.family import Parameters
from ppl_mixtures.inference.rows import Rows
from ppl_mixtures.inference.update import gradient
from ppl_mixtures.selection.collapse import tied_blocks

MAX_PARAMETERS = 10_000
"""Their covariance is a dense matrix."""
FEWEST_ROWS = 3
CONDITIONS = "the tree, the number of components, the units and the fitted chances of loss"


class Target:
    """The posterior of the weights, concentrations and scales near a fit, with the labels summed out.

    It is conditional on the tree, the number of components, the units and the fitted chances of loss.
    """

    def __init__(self, rows: Rows, fit: Parameters, on_step: Callable[[], object] = lambda: None) -> None:
        if (size := count_parameters(fit)) > MAX_PARAMETERS:
            raise ValueError(
                f"The fit has {size:,} parameters, past the limit of {MAX_PARAMETERS:,} for a calibrated "
                "posterior; merge rare columns, use tree='flat', or call to_arviz(X, method='mean_field'), "
                "whose draws are too narrow."
            )
        self.rows, self._on_step = rows, on_step
        self.mode = climb(rows, fit, tolerance=1e-4, max_steps=200).point.parameters._replace(lost=fit.lost)
        _refuse_collapse(rows, self.mode)
        self.coordinates = Coordinates(rows, self.mode)

    def log_densities(self, positions: Positions) -> Float[np.ndarray, " draws"]:
        """The log density at many positions, up to a constant."""
        with np.errstate(all="ignore"):
            draws, log_jacobian = self.coordinates.parameters(positions)
            values = score(self.rows, draws, self.mode.lost).objective + log_jacobian
        return np.where(np.isfinite(values) & _computable(draws), values, -np.inf)

    def log_density_and_gradient(self, position: Vector) -> tuple[float, Vector]:
        """The same at one position, with its gradient."""
        self._on_step()
        with np.errstate(all="ignore"):
            draws, [log_jacobian] = self.coordinates.parameters(position[None])
            if _computable(draws).all():
                parameters = pick(draws, 0, self.mode.lost)
                _, sums, value = evaluate(self.rows, parameters)
                slope = gradient(self.rows.family, parameters, sums)
                slope = self.coordinates.pull_back(position, slope, parameters.weights)
                if np.isfinite(value + log_jacobian + slope.sum()):
                    return value + log_jacobian, slope
        return -np.inf, np.zeros_like(position)


def _computable(draws: Parameters) -> np.ndarray:
    a = draws.concentration
    return (a.min((1, 2)) > 0) & (a.max((1, 2)) < 10 * MAX_CONCENTRATION)


def _refuse_collapse(rows: Rows, mode: Parameters) -> None:
    sizes = rows.count * mode.weights
    tied = tied_blocks(rows.family, mode.concentration, sizes).any(1)
    if (spoilt := np.flatnonzero(tied | (sizes < FEWEST_ROWS))).size:
        raise ValueError(
            f"Component {spoilt[0]} rests on {sizes[spoilt[0]]:.1f} rows of X, which are too few or too "
            "alike to give it a posterior; drop repeated rows, outliers or constant columns, or use fewer "
            "components."
        )
