"""The prior of a fit."""

import math
from dataclasses import dataclass
from numbers import Real


@dataclass(frozen=True)
class Prior:
    """Gamma(shape, rate) on every concentration, alpha and beta, and a Normal on the log of the scale.

    The weights have a flat Dirichlet prior. The defaults are weak and do not depend on the data's units.

    Attributes:
        log_scale_mean: By default the mean log total of the rows.
        log_scale_variance: By default 9 plus the variance of their log totals.

    >>> Prior(shape=1.0, rate=0.05).rate
    0.05
    """

    shape: float = 0.1
    rate: float = 1e-7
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
