"""Regressions of proportions, counts and positive vectors on covariates."""

from ppl_mixtures.regression.estimators import (
    DirichletTreeMultinomialRegression,
    InvertedBetaLiouvilleRegression,
    NestedDirichletRegression,
)

__all__ = [
    "DirichletTreeMultinomialRegression",
    "InvertedBetaLiouvilleRegression",
    "NestedDirichletRegression",
]
