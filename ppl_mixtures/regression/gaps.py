"""The likelihood of a table with zeros or missing cells, which are integrated out as in the mixtures."""

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import expit

from ppl_mixtures.censoring.by_row import RowsWithGaps
from ppl_mixtures.regression.likelihood import (
    Expansion,
    LiouvilleLikelihood,
    PerPiece,
    Predictors,
    TreeLikelihood,
    chain,
    chain_total,
    differenced,
    shares_and_concentrations,
    total_parameters,
)


class GapLikelihood:
    """Hidden mass reaches all the nodes above it, so the likelihood is a single piece.

    The shape gains one predictor for each part that has zeros: the logit of its chance of dropout.

    Parameters
    ----------
    complete
        The likelihood of all the rows, with guesses in their gaps. For rows with gaps it only preconditions.
    rows
        The rows with gaps.
    has_gap, is_missing
        Which rows those are, and which cells are missing.
    drops_out
        The parts that have a chance of dropout.
    """

    def __init__(
        self,
        complete: TreeLikelihood | LiouvilleLikelihood,
        rows: RowsWithGaps | None,
        has_gap: Bool[np.ndarray, " rows"],
        is_missing: Bool[np.ndarray, "rows leaves"],
        drops_out: Bool[np.ndarray, " leaves"],
    ) -> None:
        self.complete, self.rows, self.has_gap, self.is_missing = complete, rows, has_gap, is_missing
        self.blocks, self.statistics, self.dropping = (
            complete.blocks,
            complete.statistics,
            np.flatnonzero(drops_out),
        )
        self.n_shapes = len(complete.piece_of_shape)
        self.piece_of_mean = 0 * complete.piece_of_mean
        self.piece_of_shape = np.zeros(self.n_shapes + len(self.dropping), int)
        self._last: tuple[Predictors, tuple[PerPiece, Predictors]] | None = None

    def log_density(self, at: Predictors) -> PerPiece:
        values = self.complete.log_density(self._plain(at)).sum(1, keepdims=True)
        values += np.log1p(-self._lost(at)).sum(1, keepdims=True)
        if self.rows is not None:
            values[self.has_gap] = self._score(at)[0]
        return values

    def gradient(self, at: Predictors) -> Predictors:
        return self._merged(self.complete.gradient(self._plain(at)), -self._lost(at), self._score(at)[1])

    def expand(self, at: Predictors) -> Expansion:
        complete, lost, here = self.complete.expand(self._plain(at)), self._lost(at), self._score(at)[1]

        def information(change: Predictors) -> Predictors:
            of_gaps = differenced(lambda there: self._score(there)[1], at, here, change)
            of_dropout = lost * (1 - lost) * change.shape[:, self.n_shapes :]
            return self._merged(complete.information(self._plain(change)), of_dropout, of_gaps)

        complete.weights[:, : self.is_missing.shape[1]] *= ~self.is_missing
        return Expansion(self._merged(complete.gradient, -lost, here), information, *complete[2:])

    def elasticity(self, at: Predictors) -> Float[np.ndarray, " nodes"]:
        return self.complete.elasticity(self._plain(at))

    def _score(self, at: Predictors) -> tuple[PerPiece, Predictors]:
        """The log densities and gradients of the rows with gaps. They come together, so the last are kept."""
        assert self.rows is not None
        if self._last is not None and self._last[0] is at:
            return self._last[1]
        own = Predictors(at.mean[self.has_gap], at.shape[self.has_gap])
        shares, a = shares_and_concentrations(self.blocks, own)
        lost, total = np.zeros_like(a), None
        lost[:, self.dropping] = self._lost(own)
        if isinstance(self.complete, LiouvilleLikelihood):
            total = np.column_stack(total_parameters(self._plain(own)))
        found = self.rows.score(a, lost, total)
        parts = [chain(self.blocks, shares, a * found.concentration)]
        if total is not None and found.total is not None:
            parts.append(chain_total(*total.T[:2], *found.total.T))
        mean, shape = zip(*parts, strict=True)
        gradient = Predictors(np.hstack(mean), np.hstack([*shape, found.lost[:, self.dropping]]))
        self._last = at, ((found.log_density - self.statistics["log_base"][self.has_gap])[:, None], gradient)
        return self._last[1]

    def _plain(self, at: Predictors) -> Predictors:
        return Predictors(at.mean, at.shape[:, : self.n_shapes])

    def _lost(self, at: Predictors) -> Float[np.ndarray, "rows dropping"]:
        return expit(np.minimum(at.shape[:, self.n_shapes :], 30))

    def _merged(self, complete: Predictors, of_dropout: np.ndarray, of_gaps: Predictors) -> Predictors:
        merged = Predictors(complete.mean.copy(), np.hstack([complete.shape, of_dropout]))
        merged.mean[self.has_gap], merged.shape[self.has_gap] = of_gaps
        return merged


Likelihood = TreeLikelihood | LiouvilleLikelihood | GapLikelihood
