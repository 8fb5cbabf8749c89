"""A design matrix with random intercepts, and weighted least squares on it for many responses at once."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

Coefficients = Float[np.ndarray, "coefficients responses"]
PerRow = Float[np.ndarray, "rows responses"]


@dataclass(frozen=True, eq=False)
class Design:
    """The covariates of some rows. Its coefficients are those of `fixed`, then each grouping's intercepts.

    Attributes
    ----------
    fixed
        The columns of the terms. On the fitted rows the first is all ones, and the others are orthogonal
        with a mean square of one.
    levels
        For each grouping, each row's level, or -1 for a level that was not fitted.
    sizes
        Each grouping's number of levels, the largest last.
    """

    fixed: Float[np.ndarray, "rows terms"]
    levels: tuple[Int[np.ndarray, " rows"], ...] = ()
    sizes: tuple[int, ...] = ()

    @property
    def n_terms(self) -> int:
        return self.fixed.shape[1]

    @property
    def n_coefficients(self) -> int:
        return self.n_terms + sum(self.sizes)

    @property
    def groupings(self) -> list[slice]:
        """Where each grouping's intercepts lie among the coefficients."""
        return [slice(*ends) for ends in pairwise(np.cumsum([self.n_terms, *self.sizes]))]

    @cached_property
    def indicators(self) -> sparse.csr_array:
        """Marks each row's levels, with one column for each random intercept."""
        marks = [sparse.csr_array((len(self.fixed), 0))]
        for level, size in zip(self.levels, self.sizes, strict=True):
            rows = np.flatnonzero(level >= 0)
            marks.append(sparse.csr_array((np.ones(len(rows)), (rows, level[rows])), (len(level), size)))
        return sparse.hstack(marks, format="csr")

    def predict(self, coefficients: Coefficients) -> PerRow:
        """The linear predictors."""
        values = self.fixed @ coefficients[: self.n_terms]
        if self.sizes:
            values += self.indicators @ coefficients[self.n_terms :]
        return values

    def project(self, values: PerRow) -> Coefficients:
        """The transpose of `predict`, which carries a gradient from the rows to the coefficients."""
        fixed = self.fixed.T @ values
        return np.vstack([fixed, self.indicators.T @ values]) if self.sizes else fixed

    @cached_property
    def dense(self) -> Float[np.ndarray, "rows dense"]:
        """All the columns but those of the largest grouping."""
        if len(self.sizes) < 2:
            return self.fixed
        return np.hstack([self.fixed, self.indicators[:, : -self.sizes[-1]].toarray()])


class NormalEquations:
    """`X' diag(weights) X + diag(penalty)`, factored for each response.

    A row has one level of the largest grouping, so that grouping's block is diagonal and is eliminated
    first. The cost is then linear in its number of levels.
    """

    def __init__(self, design: Design, weights: PerRow, penalty: Coefficients) -> None:
        self.design, self.penalty = design, penalty
        self.n_dense = n_dense = design.dense.shape[1]
        products = np.stack([design.project(weights * column[:, None]).T for column in design.dense.T], -1)
        schur, cross = products[:, :n_dense], products[:, n_dense:]
        self.diagonal = (design.project(weights) + penalty)[n_dense:]
        self.slopes = cross / self.diagonal.T[..., None]
        schur += penalty[:n_dense].T[..., None] * np.eye(n_dense) - cross.mT @ self.slopes
        # A response whose weights vanish in some rows can be singular but for rounding.
        schur += 1e-13 * np.trace(schur, axis1=1, axis2=2)[:, None, None] * np.eye(n_dense)
        self.root = np.linalg.inv(np.linalg.cholesky(schur)).mT

    def color(self, noise: Coefficients) -> Coefficients:
        """Multiplies by a square root of the inverse, so that white noise gets the inverse as covariance."""
        dense = _times(self.root, noise[: self.n_dense])
        rest = noise[self.n_dense :] / np.sqrt(self.diagonal) - _times(self.slopes, dense)
        return np.vstack([dense, rest])

    def color_transposed(self, vector: Coefficients) -> Coefficients:
        dense, rest = vector[: self.n_dense], vector[self.n_dense :]
        dense = _times(self.root.mT, dense - _times(self.slopes.mT, rest))
        return np.vstack([dense, rest / np.sqrt(self.diagonal)])

    def solve(self, vector: Coefficients) -> Coefficients:
        return self.color(self.color_transposed(vector))

    def root_diagonal(self) -> Coefficients:
        """The diagonal of the square root that `color` applies, which is triangular."""
        return np.vstack([self.root.diagonal(0, 1, 2).T, self.diagonal**-0.5])

    def variances(self) -> Coefficients:
        """The diagonal of the inverse."""
        variances = np.sum([column**2 for column in self._dense_columns()], 0)
        variances[self.n_dense :] += 1 / self.diagonal
        return variances

    def prediction_variances(self) -> tuple[PerRow, PerRow]:
        """The variance of each row's predictor in two parts: that of the dense columns, and the rest."""
        dense = np.zeros((len(self.design.fixed), len(self.root)))
        for column in self._dense_columns():
            dense += self.design.predict(column) ** 2
        return dense, 1 / self.diagonal[self.design.levels[-1]] if self.design.sizes else np.zeros(1)

    def _dense_columns(self) -> Iterator[Coefficients]:
        """The first columns of the square root that `color` applies."""
        for column in self.root.T:
            yield np.vstack([column, -_times(self.slopes, column)])


def _times(
    matrices: Float[np.ndarray, "responses m n"], vectors: Float[np.ndarray, "n responses"]
) -> Float[np.ndarray, "m responses"]:
    return (matrices @ vectors.T[..., None])[..., 0].T
