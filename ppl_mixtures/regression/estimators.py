"""The regressions of proportions, of counts and of positive vectors."""

import warnings

import numpy as np
import pandas as pd
from jaxtyping import Float
from numpy.typing import ArrayLike
from numpyro.distributions import Distribution

from ppl_mixtures.aliases import PerColumn, Seed, TreeLike
from ppl_mixtures.regression.base import BaseRegression, PriorLike
from ppl_mixtures.regression.inputs import Covariates, read_covariates
from ppl_mixtures.regression.likelihood import total_parameters
from ppl_mixtures.regression.saving import restore_result
from ppl_mixtures.storage import Content, decode
from ppl_mixtures.tables import Columns, per_column


class NestedDirichletRegression(BaseRegression):
    """A regression of proportions, which follow a Nested Dirichlet (Dirichlet-tree) distribution.

    In each node of the tree, the children's mean shares are a softmax of linear predictors, and the log
    precision is linear too. Rows are divided by their sums.

    Parameters
    ----------
    formula : str
        The terms of the mean, such as `"depth * site + bs(age, df=3) + (1|core)"`.
    precision : str
        The terms of the log precision.
    tree : Tree, str, list or dict
        As for a mixture: a `Tree`, Newick text or its path, nested lists, "flat" or "cascade".
    prior : "weak", RegressionPrior or None
        None gives the maximum likelihood.
    tol : float
        The fit has converged when no node can gain this many nats.
    max_iter : int
        The most Newton steps.
    random_state : int, RandomState or None
        The seed of the posterior's draws. The fit itself is not random.

    Attributes
    ----------
    coef_, precision_coef_ : DataFrame
        The coefficients, by term and by branch or node.
    random_intercepts_ : dict of DataFrame
    random_scales_ : DataFrame
    tree_ : Tree
    log_likelihood_ : float
    converged_ : bool
    n_iter_ : int

    Examples
    --------
    >>> random = np.random.default_rng(0)
    >>> dose = random.uniform(0, 2, 100)
    >>> Y = random.gamma(10 * np.exp(np.outer(dose, [1, 0, 0, 0])))
    >>> effects = NestedDirichletRegression("dose").fit({"dose": dose}, Y).effects()
    >>> effects.query("credible").branch.tolist()
    ['x1']
    """

    kind = "proportions"


class DirichletTreeMultinomialRegression(BaseRegression):
    """A regression of counts, dense or sparse, which follow a Dirichlet-tree-multinomial given their totals.

    It has the parameters and attributes of `NestedDirichletRegression`, but for `detection_limit`: a zero
    count is ordinary data.
    """

    kind = "counts"

    def distribution(self, covariates: Covariates, total_count: ArrayLike | None = None) -> Distribution:
        """The rows' fitted distributions, with the batch shape `(rows,)`.

        Parameters
        ----------
        covariates : DataFrame or dict
        total_count : int or array of shape (rows,), optional
            By default the median total of the fitted rows.
        """
        result = self.result_
        totals = round(result.summary.typical_total) if total_count is None else np.asarray(total_count)
        return result.distribution(result.predictors(read_covariates(covariates)), totals)


class InvertedBetaLiouvilleRegression(BaseRegression):
    """A regression of positive vectors, which follow an Inverted Beta-Liouville distribution.

    The direction is regressed as in `NestedDirichletRegression`, and the log scale of the total is linear in
    the same terms. In `coef_` the column "total" is `log(scale alpha / beta)`, and in `precision_coef_` it
    is `-log(1 / alpha + 1 / beta)`.

    Parameters
    ----------
    units : float, sequence or dict, optional
        One for each column, so that `Y / units` follows the plain distribution. Give them if the columns are
        not measured alike; a mixture's `units_` will do.

    The other parameters are those of `NestedDirichletRegression`.
    """

    kind = "positive"

    def __init__(
        self,
        formula: str = "1",
        *,
        precision: str = "1",
        tree: TreeLike = "flat",
        units: PerColumn | None = None,
        prior: PriorLike = "weak",
        tol: float = 1e-6,
        max_iter: int = 200,
        random_state: Seed = None,
    ) -> None:
        super().__init__(
            formula,
            precision=precision,
            tree=tree,
            prior=prior,
            tol=tol,
            max_iter=max_iter,
            random_state=random_state,
        )
        self.units = units

    @property
    def skew_(self) -> float:
        """The total's `log(alpha / beta)`."""
        return float(self.result_.coefficients.shape[0, -1])

    @property
    def scale_coef_(self) -> pd.Series:
        """Each term's coefficient on the log of the total's scale."""
        coefficients = self.coef_.iloc[:, -1]
        return (coefficients - self.skew_ * (np.arange(len(coefficients)) == 0)).rename("scale")

    def predict(self, covariates: Covariates) -> pd.DataFrame:
        """Each row's mean amounts of the parts, in the units of Y.

        Warns
        -----
        RuntimeWarning
            If the total's tail is so heavy that a mean is infinite.
        """
        alpha, beta, log_scale = total_parameters(self.result_.predictors(read_covariates(covariates)))
        if (beta <= 1).any():
            warnings.warn(
                f"The total's beta is {beta.min():.2g}, so its tail is too heavy for a finite mean; use "
                "draws from distribution(covariates).",
                RuntimeWarning,
                stacklevel=2,
            )
        totals = np.divide(
            np.exp(log_scale) * alpha, beta - 1, out=np.full(len(beta), np.inf), where=beta > 1
        )
        return super().predict(covariates) * np.outer(totals, self.result_.schema.units)

    def _units(self, columns: Columns) -> Float[np.ndarray, " leaves"]:
        if self.units is None:
            return super()._units(columns)
        return np.nan_to_num(per_column(self.units, columns, "units"), nan=1.0)


def restore(content: Content) -> BaseRegression:
    """The regression that a saved file describes."""
    known = NestedDirichletRegression, DirichletTreeMultinomialRegression, InvertedBetaLiouvilleRegression
    settings = {name: decode(value) for name, value in content["settings"].items()}
    model = {each.__name__: each for each in known}[content["estimator"]](**settings)
    model.result_ = restore_result(model.kind, content)
    return model
