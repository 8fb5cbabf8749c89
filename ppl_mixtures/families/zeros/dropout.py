"""The chance `lost` that a branch reads zero whatever its size: a stray zero, or a true absence."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import betaln, expit, logit

from ppl_mixtures.arrays import namespace
from ppl_mixtures.blocks.lengths import LATTICE
from ppl_mixtures.blocks.newton import PerComponent
from ppl_mixtures.families.factor import Factor, Parameters, Responsibilities, Score, Statistics, Sums
from ppl_mixtures.families.reparameterization import LogOffsets
from ppl_mixtures.trees import Layout

SHAPES, SCALE = (0.1, 2.0), 0.02
"""The beta prime prior on the odds of dropout. It keeps the chance near zero unless the rows ask for more,
and then costs them only two dropouts."""
FIRST = 0.01
FLOOR = 1e-4
"""The chance on a column that had no zero, so that a later one cannot decide a row's component."""
UNSEEN_DROPOUT = 1e-10
"""The chance in a fit that met no zero. It changes no score of a row without one."""


@dataclass(frozen=True, eq=False)
class Dropout(Factor):
    """It is learned on the branches whose leaves all had zeros.

    Its sums are `lost`, the gradient in the logits, and `hidden`, the rows that did not measure a branch.
    """

    sites = ("lost",)
    learned: Bool[np.ndarray, " branches"]
    first: Float[np.ndarray, " branches"]
    """The chances at the start, which the branches that are not learned keep."""

    @classmethod
    def of(cls, layout: Layout, had_zeros: Bool[np.ndarray, " leaves"]) -> Self:
        learned = layout.branch_sums(1.0 - had_zeros) == 0
        return cls(learned, np.where(learned, FIRST, FLOOR * (np.arange(len(learned)) < layout.n_leaves)))

    def score(self, parameters: Parameters, statistics: Statistics) -> Score:
        """For rows without gaps, in which no branch dropped out."""
        lost = parameters["lost"]

        def accumulate(weights: Responsibilities) -> Sums:
            return {"lost": -weights.sum(1)[:, None] * lost, "hidden": 0 * lost}

        return Score(0.0, namespace(lost).log1p(-lost).sum(1), accumulate)

    def start(
        self, statistics: Statistics, weights: Responsibilities, like: Parameters | None = None
    ) -> Parameters:
        return {"lost": np.tile(self.first, (len(weights), 1))}

    def likelihood_gradient(self, parameters: Parameters, sums: Sums) -> Parameters:
        return {"lost": sums["lost"]}

    def gradient(self, parameters: Parameters, sums: Sums) -> np.ndarray:
        of_prior = SHAPES[0] - sum(SHAPES) * _against_scale(parameters["lost"][:, self.learned])
        return (sums["lost"][:, self.learned] + of_prior).ravel()

    def m_step(self, parameters: Parameters, sums: Sums, step_size: float = 1.0) -> Parameters:
        """A Newton step, since EM's own barely moves where the limit explains the zeros almost as well.

        The curvature is the sum of the squares of the zeros' chances of being dropouts. It is taken as twice
        what equal chances would give, plus a quarter of what one sure dropout would. A step down is taken in
        `1 / lost`, which is exact where the prior alone holds the chance up.
        """
        lost, n = parameters["lost"][:, self.learned], sums["n"][:, None]
        zeros, trials = sums["hidden"][:, self.learned] + 1e-9, self._n_trials(lost, sums)
        dropouts = np.clip(sums["lost"][:, self.learned] + n * lost, 0, zeros)
        squares = 2 * dropouts**2 / zeros + np.minimum(dropouts, 1) ** 2 / 4
        curvature = (squares + SHAPES[0]) / lost + (n - zeros) * lost / (1 - lost)
        gradient = self.gradient(parameters, sums).reshape(lost.shape)
        step = step_size * gradient / np.minimum(np.maximum(curvature, SHAPES[0]), trials)
        raised, lowered = np.minimum(lost + step, (9 + lost) / 10), lost / (1 + abs(step) / lost)
        return self._with(np.where(step < 0, lowered, raised))

    def log_prior(self, parameters: Parameters) -> float:
        return self._log_prior(parameters["lost"][:, self.learned]).sum()

    def parameter_lengths(self, parameters: Parameters, sums: Sums) -> PerComponent:
        lost = parameters["lost"][:, self.learned]
        information = self._n_trials(lost, sums) * lost * (1 - lost)
        return (np.log(information) / 2 - self._log_prior(lost) + LATTICE).sum(1)

    def n_parameters(self, parameters: Parameters) -> int:
        return len(parameters["weights"]) * int(self.learned.sum())

    def to_vector(self, parameters: Parameters) -> np.ndarray:
        return logit(parameters["lost"][:, self.learned]).ravel()

    def from_vector(self, vector: np.ndarray, like: Parameters) -> Parameters:
        return self._with(expit(vector.clip(-30, 30)).reshape(len(like["weights"]), -1))

    def reparameterization(
        self, mode: Parameters, statistics: Statistics, weights: Responsibilities
    ) -> LogOffsets:
        """The posterior holds the chances of dropout at their fitted values."""
        return LogOffsets({})

    def quantities(self, parameters: Parameters) -> dict[str, np.ndarray]:
        return {}

    def _with(self, learned: np.ndarray) -> Parameters:
        lost = np.tile(self.first, (len(learned), 1))
        lost[:, self.learned] = learned
        return {"lost": lost}

    def _n_trials(self, lost: np.ndarray, sums: Sums) -> np.ndarray:
        return sums["n"][:, None] + sum(SHAPES) * _against_scale(lost) / lost

    def _log_prior(self, lost: np.ndarray) -> np.ndarray:
        log_odds = logit(lost) - np.log(SCALE)
        return SHAPES[0] * log_odds - sum(SHAPES) * np.logaddexp(0, log_odds) - betaln(*SHAPES)


def _against_scale(lost: np.ndarray) -> np.ndarray:
    """`odds / (odds + SCALE)`, which under the prior is a Beta."""
    return lost / (lost + SCALE * (1 - lost))
