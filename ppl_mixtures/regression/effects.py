"""Measures fold changes against the bulk of parts that does not change, and says which are credible."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.optimize import isotonic_regression
from scipy.special import expit, stdtr
from scipy.stats import false_discovery_control

from ppl_mixtures.regression.abundance import PerTerm, Slopes
from ppl_mixtures.regression.moderation import PerBranch
from ppl_mixtures.trees.layout import Layout

PerLeaf = Float[np.ndarray, " leaves"]

PRIOR_ODDS = 0.25
"""That a part changes. It and the next serve only to find the bulk, and no interval is shrunk by them."""
TYPICAL_CHANGE = 0.5
"""The standard deviation of a real log fold change, for each standard deviation of the term."""
LEAST_KEPT = 0.25
"""The least share of its own variance that a branch keeps when it is set against the bulk."""
CANDIDATES = 200
REFINEMENTS = 10


class Changes(NamedTuple):
    """Log fold changes, each with a standard error and the degrees of freedom of its t distribution."""

    estimate: PerTerm
    error: PerTerm
    freedom: PerTerm

    @property
    def p_values(self) -> PerTerm:
        return 2 * stdtr(self.freedom, -abs(self.estimate) / self.error)


def against_bulk(slopes: Slopes, layout: Layout, term_spreads: Float[np.ndarray, " terms"]) -> Changes:
    """Takes from each term's slopes the shift that the unchanged parts have in common."""
    estimate, error, leaves = slopes.estimate.copy(), np.empty_like(slopes.variance), slice(layout.n_leaves)
    for term, variance in enumerate(slopes.variance):
        typical = TYPICAL_CHANGE / term_spreads[term]
        weights, doubt = _bulk(
            estimate[term, leaves], variance[leaves], slopes.abundance[leaves] > 0, typical
        )
        estimate[term] -= weights @ estimate[term, leaves]
        error[term] = np.sqrt(_contrast_variance(layout, variance, slopes.abundance[leaves], weights) + doubt)
    # A part that never occurs has no fold change, only the one that Firth's term made up.
    return Changes(np.where(slopes.abundance > 0, estimate, 0), error, slopes.freedom)


def _bulk(
    slope: PerLeaf, variance: PerLeaf, occurs: Bool[np.ndarray, " leaves"], typical: float
) -> tuple[PerLeaf, float]:
    """Weights that add up to one, on the largest set of parts whose slopes agree.

    Also returns the variance of their weighted mean that comes of not knowing which parts are in that set.
    """

    def log_densities(shift: np.ndarray, noise: PerLeaf) -> tuple[np.ndarray, np.ndarray]:
        """Of each slope if its part is unchanged, and if it changes, which has a Cauchy's tails."""
        squares, wide = (slope - shift) ** 2, noise + typical**2
        changed = np.log(PRIOR_ODDS * np.sqrt(2 / np.pi / wide)) - np.log1p(squares / wide)
        return -(squares / noise + np.log(noise)) / 2, changed

    order = np.argsort(np.where(occurs, variance, np.inf))
    candidates = slope[order[: min(CANDIDATES, occurs.sum())]]
    same, changed = log_densities(candidates[:, None], variance)
    # Each candidate's evidence, with the shift integrated out so that a precise part gains nothing by itself.
    precision = (expit(same - changed) / variance) @ occurs
    shift = candidates[(np.logaddexp(same, changed) @ occurs - np.log(precision) / 2).argmax()]
    noise = variance
    for _ in range(REFINEMENTS):
        unchanged = occurs * expit(np.subtract(*log_densities(shift, noise))) + 1e-300
        # No part weighs much more than a usual one, so the most precise part cannot be the bulk alone.
        usual = np.exp(np.average(np.log(variance), weights=unchanged / (variance + typical**2)))
        if_unchanged = 1 / (variance + usual) / (unchanged / (variance + usual)).sum()
        weights = unchanged * if_unchanged
        shift, noise = weights @ slope, variance + weights**2 @ variance
    return weights, float((1 - unchanged) * weights @ (if_unchanged * (slope - shift) ** 2))


def _contrast_variance(
    layout: Layout, variance: PerBranch, abundance: PerLeaf, weights: PerLeaf
) -> PerBranch:
    """The variance of each branch's slope less the bulk's, with which it shares its own leaves' noise."""
    of_leaves, sums = variance[: layout.n_leaves], layout.branch_sums
    mass = np.maximum(sums(abundance), 1e-100)
    own, shared = sums(abundance**2 * of_leaves) / mass**2, sums(abundance * weights * of_leaves) / mass
    kept = np.divide(own - 2 * shared + weights**2 @ of_leaves, own, out=np.ones_like(own), where=own > 0)
    # That a branch is the whole bulk is an assumption and no measurement, so it keeps some of its error.
    return variance * np.maximum(kept, LEAST_KEPT)


def probabilities(p_values: PerBranch) -> PerBranch:
    """One less each local false discovery rate, from Grenander's estimate of the p-values' density."""
    order = np.argsort(p_values)
    spacings = np.diff(p_values[order], prepend=0) * len(order)
    result = np.empty(len(order))
    result[order] = np.maximum(1 - isotonic_regression(spacings).x, 0)
    return result


def discoveries(p_values: PerBranch, fdr: float) -> Bool[np.ndarray, " branches"]:
    """Benjamini and Hochberg's choice. The mean of its `probabilities` is at least `1 - fdr`."""
    return false_discovery_control(p_values) <= fdr
