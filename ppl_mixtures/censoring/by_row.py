"""The log density of rows with gaps when each row has its own parameters, as in a regression."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import digamma, expit, gammaln, log_expit

from ppl_mixtures.censoring.cells import log_jacobian, measured_and_limits
from ppl_mixtures.censoring.likelihood import CensoredRows
from ppl_mixtures.censoring.total import TotalDensity
from ppl_mixtures.trees import Layout

PerBranch = Float[np.ndarray, "rows branches"]
Totals = Float[np.ndarray, "rows 3"]
"""The alpha, beta and log scale of each row's beta prime total."""


class RowGradients(NamedTuple):
    """Each row's log density, and its derivatives in that row's parameters."""

    log_density: Float[np.ndarray, " rows"]
    concentration: PerBranch
    lost: PerBranch
    """In the logit of the chance of dropout."""
    total: Totals | None


class RowsWithGaps:
    """Rows with zeros or NaN, made ready to be scored many times.

    Parameters
    ----------
    values
        No row is wholly missing, and each composition has a positive cell.
    limits
        The detection limits in the rows' own units, of any shape that broadcasts to theirs.
    units
        For positive vectors, what they are divided by. Compositions have None.
    """

    def __init__(
        self,
        layout: Layout,
        values: Float[np.ndarray, "rows leaves"],
        limits: np.ndarray,
        units: np.ndarray | None,
    ) -> None:
        x, limits = measured_and_limits(values, limits, composition=units is None)
        self._log_base, divisor = log_jacobian(x, composition=units is None), 1 if units is None else units
        self._rows = CensoredRows(layout, x / divisor, limits / divisor, np.arange(len(x)))

    def score(
        self, concentration: PerBranch, lost: PerBranch | float = 0.0, total: Totals | None = None
    ) -> RowGradients:
        """Compositions have no `total`."""
        density, source = None, self._rows.source
        if total is not None:
            alpha, beta, log_scale = total[source].T
            # SciPy's `betaln` may pass through a subnormal number, which XLA's threads flush to zero.
            constant = gammaln(alpha) + gammaln(beta) - gammaln(alpha + beta)
            density = TotalDensity(
                lambda t: alpha * log_expit(t - log_scale) + beta * log_expit(log_scale - t) - constant,
                lambda t: alpha - (alpha + beta) * expit(t - log_scale),
            )
        log_density, gradient = self._rows.score(concentration[None], lost, density)
        of_a, of_lost, nodes = gradient(np.ones(log_density.shape))
        of_total = None
        if density is not None and nodes is not None:
            odds, both = nodes.log_total - log_scale, digamma(alpha + beta)
            slopes = (
                log_expit(odds) + both - digamma(alpha),
                log_expit(-odds) + both - digamma(beta),
                -density.slope(nodes.log_total),
            )
            of_total = np.column_stack(
                [np.bincount(source, (nodes.weight * each).sum((0, 1))) for each in slopes]
            )
        return RowGradients(log_density[0] + self._log_base, of_a[0], of_lost[0], of_total)
