"""The regressions of proportions, of counts and of positive vectors."""

import warnings
from typing import Any, cast

import numpy as np
import pandas as pd
from jaxtyping import Float
from numpy.typing import ArrayLike
from numpyro.distributions import Distribution

from ppl_mixtures.aliases import LimitsLike, PerColumn, Seed, TableLike, TreeLike
from ppl_mixtures.censoring.limits import Limits
from ppl_mixtures.regression.base import BaseRegression, PriorLike
from ppl_mixtures.regression.inputs import Covariates, read_covariates
from ppl_mixtures.regression.likelihood import total_parameters
from ppl_mixtures.regression.response import Response, Schema
from ppl_mixtures.regression.saving import restore_result
from ppl_mixtures.storage import Content, decode
from ppl_mixtures.tables import (
    Columns,
    Table,
    check_count_table,
    check_fit_table,
    per_column,
    read_counts,
    read_table,
    with_ranges,
)
from ppl_mixtures.tables.survey import fit_limits, survey, with_limits
from ppl_mixtures.trees import Tree


class ContinuousRegression(BaseRegression):
    """A regression of measured amounts, which may be under a detection limit or missing."""

    def __init__(
        self,
        formula: str = "1",
        *,
        precision: str = "1",
        tree: TreeLike = "flat",
        prior: PriorLike = "weak",
        detection_limit: LimitsLike = None,
        tol: float = 1e-6,
        max_iter: int = 200,
        random_state: Seed = None,
    ) -> None:
        settings: dict[str, Any] = {"tol": tol, "max_iter": max_iter, "random_state": random_state}
        super().__init__(formula, precision=precision, tree=tree, prior=prior, **settings)
        self.detection_limit = detection_limit

    @property
    def lost_(self) -> pd.Series:
        """Each part's chance of dropout: of reading zero whatever its size."""
        leaves = pd.Index(self.tree_.leaves, name="part")
        return pd.Series(
            self.result_.lost(self.result_.coefficients.shape)[: len(leaves)], leaves, name="lost"
        )

    def _read_table(self, Y: TableLike, like: Columns | None = None) -> Table:
        return read_table(Y, like=like, missing=True, zero_rows=self.kind == "positive")

    def _pose(self, table: Table, tree: Tree) -> Response:
        composition, named = self.kind == "proportions", Columns(tree.leaves, named=True)
        check_fit_table(table, composition=composition)
        table = with_ranges(table, found := survey(table, None), composition=composition)
        limits, table = fit_limits(self.detection_limit, table, found, composition=composition, columns=named)
        return _with_cell_limits(Schema(self.kind, table.columns, tree, self._units(named), limits), table)

    def _response(self, table: Table, detection_limit: LimitsLike) -> Response:
        schema, named = self.result_.schema, Columns(self.tree_.leaves, named=True)
        return _with_cell_limits(
            schema, with_limits(cast(Limits, schema.limits), detection_limit, table, named)
        )

    def _units(self, columns: Columns) -> Float[np.ndarray, " leaves"]:
        return np.ones(len(columns.names))


def _with_cell_limits(schema: Schema, table: Table) -> Response:
    """In the table, a zero with a limit of its own is minus that limit."""
    values = np.asarray(table.values, float)
    return Response(schema, np.maximum(values, 0), cast(Limits, schema.limits).of_cells(values))


class NestedDirichletRegression(ContinuousRegression):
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
    detection_limit : float, list, dict or table like Y, optional
        As for a mixture: the value under which a part reads zero. Zeros and missing cells are integrated out.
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
    lost_ : Series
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

    def _read_table(self, Y: TableLike, like: Columns | None = None) -> Table:
        return read_counts(Y, like=like)

    def _pose(self, table: Table, tree: Tree) -> Response:
        check_count_table(table)
        return Response(
            Schema(self.kind, table.columns, tree, np.ones(len(tree.leaves)), None), table.values.toarray()
        )

    def _response(self, table: Table, detection_limit: LimitsLike) -> Response:
        if detection_limit is not None:
            raise ValueError("Counts have no detection_limit, since a zero count is ordinary data; drop it.")
        return Response(self.result_.schema, table.values.toarray())


class InvertedBetaLiouvilleRegression(ContinuousRegression):
    """A regression of positive vectors, which follow an Inverted Beta-Liouville distribution.

    The direction is regressed as in `NestedDirichletRegression`, and the log scale of the total is linear in
    the same terms. In `coef_` the column "total" is `log(scale alpha / beta)`, and in `precision_coef_` it
    is `-log(1 / alpha + 1 / beta)`.

    Parameters
    ----------
    units : float, sequence or dict, optional
        One for each column, so that `Y / units` follows the plain distribution. Give them if the columns are
        not measured alike; a mixture's `units_` will do.

    Notes
    -----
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
        detection_limit: LimitsLike = None,
        tol: float = 1e-6,
        max_iter: int = 200,
        random_state: Seed = None,
    ) -> None:
        settings: dict[str, Any] = {"tol": tol, "max_iter": max_iter, "random_state": random_state}
        super().__init__(
            formula, precision=precision, tree=tree, prior=prior, detection_limit=detection_limit, **settings
        )
        self.units = units

    @property
    def skew_(self) -> float:
        """The total's `log(alpha / beta)`."""
        return float(self.result_.coefficients.shape[0, len(self.result_.schema.nodes)])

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
        alpha, beta, log_scale = total_parameters(
            self.result_.predictors(read_covariates(covariates)), self.result_.blocks.size
        )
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
