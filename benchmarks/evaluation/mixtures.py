"""The mixtures under comparison, each with the view of the rows that it models."""

from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.linalg import helmert
from scipy.special import log_softmax
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import train_test_split

import ppl_mixtures as ppm

MAX_COMPONENTS = 6
RIDGES = (1e-4, 1e-2, 1e-1)
"""What a Gaussian may add to its variances, as shares of the columns' mean variance."""


def as_filled(rows, train):
    return rows.x, 0.0


def as_counted(rows, train):
    return rows.raw, 0.0


def beside_one(rows, train):
    """An inverted Dirichlet is a Dirichlet on (x, 1). It has no scale, so the columns are given one."""
    units = np.exp(np.log(train.x).mean(0))
    x = np.column_stack([rows.x / units, np.ones(len(rows.x))])
    return x, -x.shape[1] * np.log(x.sum(1)) - np.log(units).sum()


def as_logs(rows, train):
    logs = np.log(rows.x)
    return logs, -logs.sum(1)


def as_log_ratios(rows, train):
    logs = np.log(rows.x / rows.x.sum(1, keepdims=True))
    return logs @ helmert(logs.shape[1]).T, -logs.sum(1) - np.log(logs.shape[1]) / 2


class Ours(NamedTuple):
    """A mixture that this package fits."""

    estimator: type
    settings: dict
    view: Callable = as_filled
    """Gives the table to fit, and the log Jacobian that turns its density into that of the rows."""

    def fit(self, x, size, seed):
        return self.estimator(size, random_state=seed, progress=False, **self.settings).fit(x)

    def class_scores(self, x, y, new, seed):
        mixture = self.estimator(max_components=MAX_COMPONENTS, progress=False, **self.settings)
        classifier = ppm.MixtureClassifier(mixture, class_prior="uniform", random_state=seed)
        return classifier.fit(x, y).predict_log_proba(new)


class Gaussian(NamedTuple):
    """scikit-learn's mixture, tuned on held-out training rows, since BIC rewards singular covariances."""

    view: Callable

    def fit(self, x, size, seed):
        return self.best(x, [size], seed)

    def class_scores(self, x, y, new, seed):
        fits = (self.best(x[y == k], range(1, MAX_COMPONENTS + 1), seed) for k in np.unique(y))
        return log_softmax(np.column_stack([fit.score_samples(new) for fit in fits]), 1)

    def best(self, x, sizes, seed):
        inner, held_out = train_test_split(x, test_size=0.25, random_state=seed)
        grid = product(sizes, ("diag", "tied", "full"), x.var(0).mean() * np.array(RIDGES))
        candidates = (
            GaussianMixture(size, covariance_type=kind, reg_covar=ridge, random_state=seed)
            for size, kind, ridge in grid
        )
        winner = max(candidates, key=lambda mixture: mixture.fit(inner).score(held_out))
        return winner.set_params(n_init=3).fit(x)


ND, IBL = ppm.NestedDirichletMixture, ppm.InvertedBetaLiouvilleMixture
MIXTURES = {
    "shares": {
        "Nested Dirichlet": Ours(ND, {}),
        "Dirichlet": Ours(ND, {"tree": "flat"}),
        "generalized Dirichlet": Ours(ND, {"tree": "cascade"}),
        "Gaussian, log-ratios": Gaussian(as_log_ratios),
    },
    "amounts": {
        "IBL": Ours(IBL, {}),
        "inverted Dirichlet": Ours(ND, {"tree": "flat"}, beside_one),
        "Gaussian, logs": Gaussian(as_logs),
    },
    "counts": {
        "tree multinomial": Ours(ppm.DirichletTreeMultinomialMixture, {}, as_counted),
        "flat multinomial": Ours(ppm.DirichletTreeMultinomialMixture, {"tree": "flat"}, as_counted),
    },
}


def mixtures_for(task):
    """Every table has shares. Some also have totals that vary, or counts."""
    return MIXTURES["shares"] | MIXTURES[task.kind]
