"""Bayesian modelling of proportions, counts and positive vectors, for NumPyro."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ppl_mixtures import distributions
from ppl_mixtures.distributions import *  # noqa: F403
from ppl_mixtures.distributions.censored import ZeroCensored
from ppl_mixtures.exceptions import TableWarning
from ppl_mixtures.trees import Tree

# The other names load on first use, and with them scikit-learn, pandas, ArviZ and matplotlib.
if TYPE_CHECKING:
    from ppl_mixtures import closed_form, datasets, models, plots
    from ppl_mixtures.estimators import (
        DirichletTreeMultinomialMixture,
        InvertedBetaLiouvilleMixture,
        MixtureClassifier,
        NestedDirichletMixture,
        TreeFeatures,
    )
    from ppl_mixtures.families import Prior
    from ppl_mixtures.families.regression_prior import RegressionPrior
    from ppl_mixtures.loading import load
    from ppl_mixtures.regression import (
        DirichletTreeMultinomialRegression,
        InvertedBetaLiouvilleRegression,
        NestedDirichletRegression,
    )

_MODULES = ("closed_form", "datasets", "models", "plots")
_HOMES = {
    "DirichletTreeMultinomialMixture": "estimators",
    "DirichletTreeMultinomialRegression": "regression",
    "InvertedBetaLiouvilleMixture": "estimators",
    "InvertedBetaLiouvilleRegression": "regression",
    "MixtureClassifier": "estimators",
    "NestedDirichletMixture": "estimators",
    "NestedDirichletRegression": "regression",
    "Prior": "families",
    "RegressionPrior": "families.regression_prior",
    "TreeFeatures": "estimators",
    "load": "loading",
}

__all__ = [
    "DirichletTreeMultinomialMixture",
    "DirichletTreeMultinomialRegression",
    "InvertedBetaLiouvilleMixture",
    "InvertedBetaLiouvilleRegression",
    "MixtureClassifier",
    "NestedDirichletMixture",
    "NestedDirichletRegression",
    "Prior",
    "RegressionPrior",
    "TableWarning",
    "Tree",
    "TreeFeatures",
    "ZeroCensored",
    "closed_form",
    "datasets",
    "load",
    "models",
    "plots",
]
__all__ += distributions.__all__


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
