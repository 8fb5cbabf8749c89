"""What people call: scikit-learn estimators that take tables, keep names and show progress."""

from ppl_mixtures.estimators.classifier import MixtureClassifier
from ppl_mixtures.estimators.counts import DirichletTreeMultinomialMixture
from ppl_mixtures.estimators.features import TreeFeatures
from ppl_mixtures.estimators.mixtures import InvertedBetaLiouvilleMixture, NestedDirichletMixture

__all__ = [
    "DirichletTreeMultinomialMixture",
    "InvertedBetaLiouvilleMixture",
    "MixtureClassifier",
    "NestedDirichletMixture",
    "TreeFeatures",
]
