"""Classification by Bayes' rule, with one mixture for each class."""

import warnings
from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike
from scipy.special import log_softmax
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, get_tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from ppl_mixtures import storage
from ppl_mixtures.aliases import LimitsLike, PathLike, Seed, TableLike
from ppl_mixtures.estimators import saving
from ppl_mixtures.estimators.base import BaseMixture, Problem
from ppl_mixtures.estimators.labels import read_labels
from ppl_mixtures.estimators.mixtures import NestedDirichletMixture
from ppl_mixtures.estimators.settings import is_word, read_plan
from ppl_mixtures.families import Family
from ppl_mixtures.search.search import FEWEST_ROWS
from ppl_mixtures.tables import Table, read_weights
from ppl_mixtures.trees.names import is_group, listing


class MixtureClassifier(ClassifierMixin, BaseEstimator):
    """Fits one mixture to each class, and weighs their densities by the classes' prior probabilities.

    Each class chooses its own size, tree and units, as far as `estimator` leaves them open. The table is
    checked as a whole, and all classes share its detection limits, so that their scores can be compared.
    The methods that predict take `detection_limit` for new rows that have other limits.

    Parameters
    ----------
    estimator : mixture, optional
        One of this package's mixtures, unfitted. By default a `NestedDirichletMixture`.
    class_prior : "empirical", "uniform", dict or list, default "empirical"
        The classes' shares of the rows, equal shares, a dict by class, or a list in the order of `classes_`.
        The numbers are divided by their sum.
    random_state : int, RandomState or None
        Replaces the estimator's, if given.

    Attributes
    ----------
    classes_ : ndarray of shape (classes,)
        The sorted labels. A class whose rows all have weight zero is left out.
    class_prior_ : ndarray of shape (classes,)
        Their prior probabilities.
    estimators_ : list
        Their fitted mixtures.

    References
    ----------
    .. [Hastie] T. Hastie and R. Tibshirani (1996). Discriminant analysis by Gaussian mixtures. Journal of the
       Royal Statistical Society B 58, 155-176.

    Examples
    --------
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
        class_prior: Literal["empirical", "uniform"] | Mapping[Any, float] | ArrayLike = "empirical",
        random_state: Seed = None,
    ) -> None:
        self.estimator, self.class_prior, self.random_state = estimator, class_prior, random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self._new_mixture()).input_tags
        return tags

    def fit(self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fits one mixture to the rows of each class.

        Parameters
        ----------
        X : table of shape (rows, parts)
        y : array of shape (rows,)
            The classes. A Series is aligned with the index of X.
        sample_weight : array of shape (rows,), optional
            As in the mixtures. The weights count in the empirical class priors too.

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If there is only one class, a row has no label, or the table cannot be used.
        """
        table, weights, family, *_ = self._new_mixture().prepare(X, sample_weight)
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

    def predict_joint_log_proba(
        self, X: TableLike, *, detection_limit: LimitsLike = None
    ) -> Float[np.ndarray, "rows classes"]:
        """Each class's log prior plus its log density at each row, and NaN for a wholly empty row."""
        table, joint = self._joint(X, detection_limit)
        return table.realign(joint, np.nan)

    def predict_log_proba(
        self, X: TableLike, *, detection_limit: LimitsLike = None
    ) -> Float[np.ndarray, "rows classes"]:
        """The log of `predict_proba`, which still ranks rows where that has rounded to 0 or 1."""
        table, joint = self._joint(X, detection_limit)
        return table.realign(log_softmax(joint, 1), np.nan)

    def predict_proba(
        self, X: TableLike, *, detection_limit: LimitsLike = None
    ) -> Float[np.ndarray, "rows classes"]:
        """Each row's chance of belonging to each of `classes_`, and NaN for a wholly empty row."""
        return np.exp(self.predict_log_proba(X, detection_limit=detection_limit))

    def predict(self, X: TableLike, *, detection_limit: LimitsLike = None) -> np.ndarray:
        """Each row's likeliest class, and None for a wholly empty row."""
        table, joint = self._joint(X, detection_limit)
        return table.realign(self.classes_[joint.argmax(1)], None)

    def score(
        self,
        X: TableLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        detection_limit: LimitsLike = None,
    ) -> float:
        """The accuracy over the rows that are not empty."""
        table, joint = self._joint(X, detection_limit)
        correct = self.classes_[joint.argmax(1)] == read_labels(y, table)
        return float(np.average(correct, weights=read_weights(sample_weight, table)))

    def save(self, path: PathLike) -> None:
        """Writes the classifier and all its mixtures to one JSON file, which `ppl_mixtures.load` opens."""
        check_is_fitted(self)
        storage.write(saving.describe_classifier(self), path)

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
        if is_word(mixture.n_components, "auto"):  # A class needs its density, whatever its clusters.
            mixture.n_components = "density"
        return mixture if self.random_state is None else mixture.set_params(random_state=self.random_state)

    def _fit_class(self, label: object, family: Family, table: Table, weights: np.ndarray) -> BaseMixture:
        mixture, values, concerns = self._new_mixture(), table.values, []
        size = read_plan(mixture).size
        if size is not None and size > (most := max(1, len(values) // FEWEST_ROWS)):
            concerns.append(f"Its {len(values)} rows get n_components={most}, not {size}.")
            mixture.n_components = most
        if len(values) < FEWEST_ROWS:
            concerns.append(f"A fit to {len(values)} rows means little; add rows, or merge the class.")
        n_missing = int((values != values).sum())
        n_zeros = int(np.prod(values.shape) - (values > 0).sum()) - n_missing
        for message in concerns + mixture.solve(Problem(table, weights, family, n_zeros, n_missing)):
            warnings.warn(f"In class {label!r}: {message}", ConvergenceWarning, stacklevel=2)
        return mixture

    def _joint(
        self, X: TableLike, detection_limit: LimitsLike
    ) -> tuple[Table, Float[np.ndarray, "rows classes"]]:
        first = self._mixtures[0]
        table = first.read_table(X, first.result_.columns, detection_limit)
        scores = [mixture.result_.log_densities(table.values, mixture.n_jobs) for mixture in self._mixtures]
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
