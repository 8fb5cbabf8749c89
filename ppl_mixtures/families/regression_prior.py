"""The prior of a regression."""

import math
from dataclasses import dataclass
from numbers import Real


@dataclass(frozen=True)
class RegressionPrior:
    """The standard deviations of a regression's Normal priors. The defaults are `prior="weak"`.

    They apply after the design's columns are centered, made orthogonal and scaled to a variance of one. So
    they depend neither on a covariate's units nor on a category's reference level, and they treat all
    branches alike.

    Attributes
    ----------
    intercept
        Of each logit at the average covariates, about zero. Also of the log size of a total, about the mean
        log total.
    slope
        Of each other coefficient of the mean.
    precision_intercept
        Of each log precision at the average covariates, about 3.
    precision_slope
        Of each other coefficient of the log precision.
    group
        The scale of the half-Normal prior on the standard deviation of random intercepts.
    skew
        Of `log(alpha / beta)`, for a total.
    dropout
        Of the logit of each part's chance of dropout, about -5. Only parts with zeros have one.

    Examples
    --------
    >>> RegressionPrior(slope=0.5).slope
    0.5
    """

    intercept: float = 10.0
    slope: float = 2.0
    precision_intercept: float = 5.0
    precision_slope: float = 1.0
    group: float = 1.0
    skew: float = 1.5
    dropout: float = 2.5

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not (isinstance(value, Real) and 0 < float(value) < math.inf):
                raise ValueError(
                    f"RegressionPrior got {name}={value!r}; give a positive, finite number, or fit with "
                    "prior=None for no prior."
                )


TYPICAL_LOG_PRECISION = 3.0
TYPICAL_DROPOUT_LOGIT = -5.0
