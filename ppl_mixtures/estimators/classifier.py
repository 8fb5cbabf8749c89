"""Classification by Bayes' rule, with one mixture for each class."""

import warnings
from dataclasses import replace
from typing import Any, Self

import numpy as np
from jaxtyping import Float
from scipy.special import log_softmax
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, get_tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from ppl_mixtures.estimators.base import BaseMixture
from ppl_mixtures.estimators.labels import read_labels
from ppl_mixtures.estimators.mixtures import NestedDirichletMixture
from ppl_mixtures.estimators.settings import is_word, read_plan
from ppl_mixtures.inference.family import Family
from ppl_mixtures.inference.rows import rows_of
from ppl_mixtures.inference.sweep import log_densities
from ppl_mixtures.selection.search import FEWEST_ROWS
from ppl_mixtures.tables import Table, read_weights
from ppl_mixtures.trees.names import is_group, listing


class MixtureClassifier(ClassifierMixin, BaseEstimator):
    """Fits one mixture to each class, and weighs their densities by the classes' prior probabilities.

    Each class chooses its own size, tree and units, as far as `estimator` leaves them open. The table is
    checked as a whole, and all classes share its detection limits, so that their scores can be compared.

    Args:
        estimator: One of this package's mixtures, unfitted. By default a `NestedDirichletMixture()`.
        class_prior: "empirical" for the classes' shares of the rows, "uniform", a dict by class, or a list
            in the order of `classes_`. The numbers are divided by their sum.
        random_state: Replaces the estimator's, if given.

    Attributes:
        classes_: The sorted labels. A class whose rows all have weight zero is left out.
        class_prior_: Their prior probabilities.
        estimators_: Their fitted mixtures.

    >>> random = np.random.default_rng(0)
    >>> X = np.vstack([random.dirichlet(a, 100) for a in ([30, 5, 5], [5, 5, 30], [5, 30, 5])])
    >>> classifier = MixtureClassifier(random_state=0).fit(X, ["ends"] * 200 + ["middle"] * 100)
    >>> classifier.n_components_.tolist(), classifier.predict([[1, 1, 8], [1, 8, 1]]).tolist()
    ([2, 1], ['ends', 'middle'])
    """

    def __init__(
        self,
        estimator: BaseMixture | None = None,
        *,
        class_prior: Any = "empirical",
        random_state: Any = None,
    ) -> None:
        self.estimator, self.class_prior, self.random_state = estimator, class_prior, random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self._new_mixture()).input_tags
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fits the rows of X, labelled by y. A weight counts as that many rows."""
        table, weights, family, _ = self._new_mixture()._prepare(X, sample_weight)
        weights = np.ones(len(table.values)) if weights is None else weights
        counted = np.flatnonzero(weights)
        check_classification_targets(labels := read_labels(y, table)[counted])
        classes, codes = np.unique(labels, return_inverse=True)
        if len(classes) < 2:
            raise ValueError(f"y has only one class, {listing(classes.tolist())}; give rows of two or more.")
        prior = _read_class_prior(self.class_prior, classes.tolist(), np.bincount(codes, weights[counted]))
        members = [counted[codes == code] for code in range(len(classes))]
        self.estimators_ = [
            self._fit_class(label, family, Table(table.values[rows], table.columns), weights[rows])
            for label, rows in zip(classes.tolist(), members, strict=True)
        ]
        self.classes_, self.class_prior_ = classes, prior
        return self

    @property
    def n_components_(self) -> np.ndarray:
        """The size of each class's mixture."""
        return np.array([mixture.n_components_ for mixture in self._mixtures])

    @property
    def n_features_in_(self) -> int:
        """The number of columns."""
        return self._mixtures[0].n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of the columns, if they had any."""
        return self._mixtures[0].feature_names_in_

    def predict_joint_log_proba(self, X: Any) -> Float[np.ndarray, "rows classes"]:
        """Each class's log prior plus its log density at each row, and NaN for a wholly empty row."""
        table, joint = self._joint(X)
        return table.realign(joint, np.nan)

    def predict_log_proba(self, X: Any) -> Float[np.ndarray, "rows classes"]:
        """The log of `predict_proba`, which still ranks rows where that has rounded to 0 or 1."""
        table, joint = self._joint(X)
        return table.realign(log_softmax(joint, 1), np.nan)

    def predict_proba(self, X: Any) -> Float[np.ndarray, "rows classes"]:
        """Each row's chance of belonging to each of `classes_`, and NaN for a wholly empty row."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        """Each row's likeliest class, and None for a wholly empty row."""
        table, joint = self._joint(X)
        return table.realign(self.classes_[joint.argmax(1)], None)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy over the rows that are not empty."""
        table, joint = self._joint(X)
        correct = self.classes_[joint.argmax(1)] == read_labels(y, table)
        return float(np.average(correct, weights=read_weights(sample_weight, table)))

    @property
    def _mixtures(self) -> list[BaseMixture]:
        check_is_fitted(self)
        return self.estimators_

    def _new_mixture(self) -> BaseMixture:
        if not isinstance(self.estimator, BaseMixture | None):
            raise ValueError(
                f"estimator={self.estimator!r} is not a mixture of this package; pass one such as "
                "NestedDirichletMixture(), or None."
            )
        mixture = NestedDirichletMixture() if self.estimator is None else clone(self.estimator)
        return mixture if self.random_state is None else mixture.set_params(random_state=self.random_state)

    def _fit_class(self, label: Any, family: Family, table: Table, weights: np.ndarray) -> BaseMixture:
        mixture, values = self._new_mixture(), table.values
        plan, concerns = read_plan(mixture), []
        if plan.size is not None and plan.size > (most := max(1, len(values) // FEWEST_ROWS)):
            concerns.append(f"Its {len(values)} rows get n_components={most}, not {plan.size}.")
            plan, mixture.n_components = replace(plan, size=most), most
        mixture._fit_table(plan, family, table, weights, int(np.prod(values.shape) - (values > 0).sum()))
        if len(values) < FEWEST_ROWS:
            concerns.append(f"A law fitted to {len(values)} rows means little; add rows, or merge the class.")
        for message in concerns + mixture._concerns(plan):
            warnings.warn(f"In class {label!r}: {message}", ConvergenceWarning, stacklevel=2)
        return mixture

    def _joint(self, X: Any) -> tuple[Table, Float[np.ndarray, "rows classes"]]:
        table, _ = self._mixtures[0]._read(X)
        records = [fit._fit for fit in self.estimators_]
        scores = [
            log_densities(rows_of(each.family, table.values, once=True), each.parameters) for each in records
        ]
        return table, np.column_stack(scores) + np.log(self.class_prior_)


def _read_class_prior(given: Any, classes: list[Any], sizes: np.ndarray) -> Float[np.ndarray, " classes"]:
    if is_word(given, "empirical") or is_word(given, "uniform"):
        values: Any = sizes if given == "empirical" else np.ones(len(classes))
    elif hasattr(given, "items"):
        values = [dict(given).get(label) for label in classes] if len(given) == len(classes) else []
    else:
        values = list(given) if is_group(given) else []
    prior = np.array([value if isinstance(value, int | float | np.number) else np.nan for value in values])
    if len(prior) != len(classes) or not ((prior > 0) & (prior < np.inf)).all():
        raise ValueError(
            f"class_prior={given!r} is not allowed; give 'empirical', 'uniform', or one positive number for "
            f"each of the classes {listing(classes)}, in a dict or a list."
        )
    return prior / prior.sum(dtype=float)
