"""The models that a mixture's components follow, as the engine sees them.

A `Family` is a product of independent factors. The E-step, the EM loop, the search and the posterior call
only what `Family` and `Factor` declare.
"""

from ppl_mixtures.families.beta_prime import BetaPrimeTotal
from ppl_mixtures.families.continuous import Compositions, PositiveVectors
from ppl_mixtures.families.counts import Counts
from ppl_mixtures.families.factor import Factor, Parameters, Score, Statistics, Sums
from ppl_mixtures.families.family import Family
from ppl_mixtures.families.prior import Prior
from ppl_mixtures.families.total import Total
from ppl_mixtures.families.zeros import Censored

__all__ = [
    "BetaPrimeTotal",
    "Censored",
    "Compositions",
    "Counts",
    "Factor",
    "Family",
    "Parameters",
    "PositiveVectors",
    "Prior",
    "Score",
    "Statistics",
    "Sums",
    "Total",
]
