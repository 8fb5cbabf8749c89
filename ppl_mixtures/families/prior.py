"""The prior that a user gives to a fit."""

import math
from dataclasses import dataclass
from numbers import Real

from ppl_mixtures.blocks.lengths import WEAK_RATE
from ppl_mixtures.blocks.priors import GammaPrior, LogNormalPrior

SCALE_VARIANCE = 9.0
"""What the default prior on a log scale adds to the variance of the rows' log totals."""


@dataclass(frozen=True)
class Prior:
    """A Gamma prior on every concentration, alpha and beta, and a Normal prior on the log of the scale.

    The weights have a flat Dirichlet prior. The defaults are weak and do not depend on the data's units.

    Parameters
    ----------
    shape, rate : float
        The parameters of the Gamma prior, whose mean is `shape / rate`.
    log_scale_mean : float, optional
        By default the mean of the rows' log totals.
    log_scale_variance : float, optional
        By default 9 plus the variance of the rows' log totals.

    Raises
    ------
    ValueError
        If a number is not finite, or if any but `log_scale_mean` is not positive.

    Examples
    --------
    >>> Prior(shape=1.0, rate=0.05).rate
    0.05
    """

    shape: float = 0.1
    rate: float = WEAK_RATE
    log_scale_mean: float | None = None
    log_scale_variance: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is None and name.startswith("log_scale"):
                continue
            least = -math.inf if name == "log_scale_mean" else 0
            if not (isinstance(value, Real) and least < float(value) < math.inf):
                kind = "finite" if least else "positive, finite"
                raise ValueError(
                    f"Prior got {name}={value!r}; give a {kind} number, or fit with prior=None for no prior."
                )

    @property
    def gamma(self) -> GammaPrior:
        """The prior on a concentration."""
        return GammaPrior(self.shape, self.rate)

    def on_scale(self, mean: float, variance: float) -> LogNormalPrior:
        """The prior on a scale, for rows whose log totals have this mean and variance."""
        return LogNormalPrior(
            mean if self.log_scale_mean is None else self.log_scale_mean,
            self.log_scale_variance or SCALE_VARIANCE + variance,
        )
