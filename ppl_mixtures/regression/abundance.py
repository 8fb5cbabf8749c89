"""Each branch's log fold changes, by estimating equations that assume only a log-linear mean.

A Dirichlet ties a part's variance to its mean. Where the rows do not keep to that, its maximum likelihood
understates the changes of rare parts and the noise of common ones. So fold changes are solved from the
quasi-Poisson equations of `E[amount] = size of the row * exp(x' coefficients)`, with the fitted distribution
as the working variance. Each branch has dispersions of its own, which are measured from its residuals.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import softmax

from ppl_mixtures.regression.design import Coefficients, Design, NormalEquations, PerRow
from ppl_mixtures.regression.moderation import TREND_PRECISION, Dispersions, PerBranch, moderate
from ppl_mixtures.trees.layout import Layout

PerTerm = Float[np.ndarray, "terms branches"]
Table = Float[np.ndarray, "#lines branches"]

MAX_STEPS = 60
TOLERANCE = 0.02
"""The last step of every coefficient, in its standard errors."""
LONGEST_STEP = 2.0
POWERS = np.linspace(0, 1, 5)
"""A dispersion grows as this power of the mean: 0 for a Dirichlet, and 1 for noise on the log scale."""
TREND_FREEDOM = 5.0
"""The degrees of freedom with which that trend holds back the sandwich, which is noisier."""
TINY = 1e-9


class Amounts(NamedTuple):
    """What the rows hold, in the branches and, if their totals matter, in the root.

    Attributes
    ----------
    values
        The amounts.
    weights
        The mean of each amount over its working variance, and zero for a missing cell.
    least_dispersion
        Counts vary at least as a multinomial does.
    relative
        Whether a row's size is arbitrary, so that only differences between branches mean anything.
    """

    values: PerRow
    weights: PerRow
    least_dispersion: PerBranch
    relative: bool


class Slopes(NamedTuple):
    """Estimates with their variances. If amounts are relative, each term has an arbitrary common shift.

    The variances are then those of each branch's own noise, as if the branches were independent.
    """

    estimate: PerTerm
    variance: PerTerm
    freedom: PerTerm
    abundance: PerBranch
    """The mean amount."""


def fit_slopes(
    amounts: Amounts, layout: Layout, design: Design, terms: Float[np.ndarray, "terms p"]
) -> Slopes:
    """The combinations `terms` of each branch's fixed coefficients."""
    values, seen = amounts.values, amounts.weights > 0
    abundance = (values * seen).sum(0) / np.maximum(seen.sum(0), 1)
    start = np.log((amounts.weights * values).sum(0) + 0.5) - np.log(amounts.weights.sum(0) + TINY)
    coefficients = np.zeros((design.n_coefficients, len(start)))
    coefficients[0] = start
    # The first dispersion is that of the rows. The others are the variances of the random intercepts.
    strata = [Dispersions(np.ones_like(start), start)] * (1 + len(design.sizes))
    extra = np.zeros_like(values)
    for _ in range(MAX_STEPS):
        state = _State(amounts, layout, design, coefficients, strata, extra)
        step = state.equations.solve(state.gradient)
        # Firth's term keeps the estimates finite where a part is absent, and takes off most of their bias.
        extra = state.fixed_leverage / 2
        reach = abs(design.predict(step)).max(0)
        coefficients = state.centered(coefficients + step * LONGEST_STEP / np.maximum(reach, LONGEST_STEP))
        before, strata = strata, [state.row_dispersions(start), *state.level_variances(coefficients, start)]
        drift = max(abs(np.log(new.value / old.value)).max() for new, old in zip(strata, before, strict=True))
        if (step * state.gradient).sum(0).max() < TOLERANCE**2 and drift < TOLERANCE:
            break
    state = _State(amounts, layout, design, coefficients, strata, extra)
    found = np.reshape([state.uncertainty(term) for term in terms], (-1, 2, len(start)))
    return Slopes(terms @ coefficients[: design.n_terms], found[:, 0], found[:, 1], abundance)


class _State:
    """The estimating equations and the residuals at some coefficients and dispersions."""

    def __init__(
        self,
        amounts: Amounts,
        layout: Layout,
        design: Design,
        coefficients: Coefficients,
        strata: list[Dispersions],
        extra: PerRow,
    ) -> None:
        self.amounts, self.layout, self.design = amounts, layout, design
        self.strata = strata
        weights, leaves = amounts.weights / strata[0].value, slice(layout.n_leaves)
        observed, self.means = weights * amounts.values, np.exp(design.predict(coefficients))
        if amounts.relative:
            found, due = (
                each[:, leaves].sum(1) + 1e-100 for each in (observed + extra, weights * self.means)
            )
            self.means *= (found / due)[:, None]
        expected = weights * self.means
        rest = self._rest(expected, self.means)
        self.squares = (observed - expected) ** 2 / np.maximum(expected * rest, 1e-300)
        self.penalty = np.full_like(coefficients, TINY)
        for grouping, stratum in zip(design.groupings, strata[1:], strict=True):
            self.penalty[grouping] = 1 / stratum.value
        # A row tells less about a branch that makes up much of it, since the row's size then follows suit.
        self.weights = expected * rest
        self.outside = (self.weights.sum(0) + 1e-100) / (expected.sum(0) + 1e-100)
        self.weights /= self.outside
        self.equations = NormalEquations(design, self.weights, self.penalty)
        fixed, random = self.equations.prediction_variances()
        self.fixed_leverage = self.weights * fixed
        self.room = (
            np.maximum(1 - self.fixed_leverage - self.weights * random, TINY) * (weights > 0) * (rest > TINY)
        )
        self.gradient = design.project(observed + extra - expected) - self.penalty * coefficients

    def row_dispersions(self, log_abundance: PerBranch) -> Dispersions:
        """Pearson's statistic over its degrees of freedom, moderated."""
        freedom = self.room.sum(0) + TINY
        value = self.strata[0].value * self.squares.sum(0) / freedom
        # A part that occurs in few rows says little about its dispersion.
        freedom = np.minimum(freedom, np.count_nonzero(self.amounts.values, axis=0))
        # A part that sets the rows' sizes hides its own noise, though its ratio to the rest is well measured.
        own = self.outside * freedom + TINY
        value, moderated = self._moderated(Dispersions(value, own), log_abundance)
        return Dispersions(np.maximum(value, self.amounts.least_dispersion), moderated + freedom - own)

    def level_variances(self, coefficients: Coefficients, log_abundance: PerBranch) -> Iterator[Dispersions]:
        """Each grouping's squared intercepts over their degrees of freedom (Schall, 1991), moderated.

        What is moderated is the variance of a level's mean, noise included, since that is chi-squared.
        """
        if not self.design.sizes:
            return
        room = np.maximum(1 - self.penalty * self.equations.variances(), 0)
        squares = coefficients**2 / self._rest(self.penalty * room, np.exp(log_abundance)[None])
        information = self.design.project(self.weights) + TINY
        trust = information / (information + self.penalty)
        for levels, stratum in zip(self.design.groupings, self.strata[1:], strict=True):
            # The branches share one half-Normal prior, which keeps the variances away from zero.
            prior = stratum.value / len(stratum.value)
            measured, signal = room[levels].sum(0) + prior, (trust[levels] ** 2).sum(0) / trust[levels].sum(0)
            raw = (squares[levels].sum(0) + prior) / measured / signal
            value, freedom = self._moderated(
                Dispersions(raw, np.minimum(measured / signal, len(room[levels]))), log_abundance
            )
            yield Dispersions(value * signal, freedom * signal**2)

    def centered(self, coefficients: Coefficients) -> Coefficients:
        """Leaves to the rows' sizes whatever a level's intercepts have in common."""
        if self.amounts.relative:
            random = slice(self.design.n_terms, None)
            leaves = random, slice(self.layout.n_leaves)
            penalty = self.penalty[leaves]
            coefficients[random] -= ((coefficients[leaves] * penalty).sum(1) / penalty.sum(1))[:, None]
        return coefficients

    def uncertainty(self, term: Float[np.ndarray, " p"]) -> tuple[PerBranch, PerBranch]:
        """The variance of a combination of the fixed coefficients, and Satterthwaite's degrees of freedom."""
        target = np.zeros_like(self.penalty)
        target[: len(term)] = term[:, None]
        solved = self.equations.solve(target)
        by_row, by_level = self.weights * self.design.predict(solved) ** 2, self.penalty * solved**2
        pooled = by_row.sum(0) + 1e-300

        # The variance may change with the covariates in a way that the weights miss. The sandwich allows for
        # that, steadied by the trend. In sparse columns both are far too small, so they can only widen.
        share = by_row / pooled
        trend, sandwich = (share * self._trend).sum(0), (share * self.squares / (self.room + TINY)).sum(0)
        n_rows = (share * self.room).sum(0) / np.maximum((share**2).sum(0), TINY)
        widening = np.maximum((TREND_FREEDOM * trend + n_rows * sandwich) / (TREND_FREEDOM + n_rows), 1)

        parts = np.array([pooled * widening, *(by_level[g].sum(0) for g in self.design.groupings)])
        freedom = np.array([stratum.freedom for stratum in self.strata])
        variance = parts.sum(0)
        unmeasured = by_level[: len(term)].sum(0)
        return variance + unmeasured, np.maximum(1 / ((parts / variance) ** 2 / freedom).sum(0), 1)

    @cached_property
    def _trend(self) -> PerRow:
        """Each cell's relative dispersion, as a power of its mean that all the branches share."""
        freedom = self.room.sum(0) + TINY
        logs = np.log(self.means)
        logs -= (self.room * logs).sum(0) / freedom
        misfits = [freedom @ np.log((self.squares * np.exp(-b * logs)).sum(0) + TINY) for b in POWERS]
        posterior = softmax(-(np.array(misfits) + TREND_PRECISION[1] * POWERS**2) / 2)
        trend = np.exp(posterior @ POWERS * logs)
        return trend * freedom / ((self.room * trend).sum(0) + TINY)

    def _moderated(self, raw: Dispersions, log_abundance: PerBranch) -> Dispersions:
        """Parts borrow only from parts, so that a tree's many nests have no say in their effects."""
        kinds = np.split(np.vstack([*raw, log_abundance]), [self.layout.n_leaves], axis=1)
        moderated = [moderate(Dispersions(*kind[:2]), kind[2]) for kind in kinds if kind.size]
        return Dispersions(*np.hstack(moderated))

    def _rest(self, weights: Table, means: Table) -> Table:
        """The share of each branch's variance that is left when the row's size is fitted to the leaves."""
        if not self.amounts.relative:
            return np.ones(1)
        leaves, sums = slice(self.layout.n_leaves), self.layout.branch_sums
        weights, means = weights[:, leaves] + 1e-100, means[:, leaves] + 1e-100
        inside = sums(means) ** 2 / sums(means**2 / weights) if self.layout.n_blocks > 1 else weights
        return np.maximum(1 - inside / weights.sum(1, keepdims=True), TINY)
