"""The estimator that the three regressions share."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Real
from typing import ClassVar, Literal, Self

import numpy as np
import pandas as pd
from jaxtyping import Float
from numpyro.distributions import Distribution
from scipy.special import stdtrit
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils import check_random_state

from ppl_mixtures import storage
from ppl_mixtures.aliases import LimitsLike, PathLike, Seed, TableLike, TreeLike
from ppl_mixtures.estimators.settings import is_word, probability, whole_number, with_first_tree
from ppl_mixtures.families.regression_prior import RegressionPrior
from ppl_mixtures.parallel.threads import worker_threads
from ppl_mixtures.predictive import PredictiveCheck, check_predictions
from ppl_mixtures.regression import posterior
from ppl_mixtures.regression.effects import discoveries, probabilities
from ppl_mixtures.regression.fit import RegressionResult, fit_regression
from ppl_mixtures.regression.inputs import Covariates, beside, read_covariates
from ppl_mixtures.regression.response import Kind, Response
from ppl_mixtures.regression.saving import describe_result
from ppl_mixtures.tables import (
    Columns,
    Table,
)
from ppl_mixtures.trees import Tree

PriorLike = Literal["weak"] | RegressionPrior | None

MAX_CELLS = 5 * 10**7
"""Of rows times branches. A fit holds some twenty such arrays."""


class BaseRegression(BaseEstimator, ABC):
    """Reads the tables and the settings, fits, and keeps the result."""

    kind: ClassVar[Kind]

    def __init__(
        self,
        formula: str = "1",
        *,
        precision: str = "1",
        tree: TreeLike = "flat",
        prior: PriorLike = "weak",
        tol: float = 1e-6,
        max_iter: int = 200,
        random_state: Seed = None,
    ) -> None:
        self.formula, self.precision, self.tree, self.prior = formula, precision, tree, prior
        self.tol, self.max_iter, self.random_state = tol, max_iter, random_state

    to_arviz = posterior.to_arviz
    cross_check = posterior.cross_check

    def fit(self, covariates: Covariates, Y: TableLike) -> Self:
        """Fits the regression.

        Parameters
        ----------
        covariates : DataFrame or dict
            The columns that the formulas name. If both tables have row labels, they are matched by them.
        Y : table of shape (rows, parts)
            Read as a mixture reads X. Wholly empty rows are left out.

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If a setting or a table cannot be used, as when terms are collinear. The message names the cause.

        Warns
        -----
        ConvergenceWarning
            If Newton's method did not converge.
        """
        if not (isinstance(self.tol, Real) and 0 < float(self.tol) < np.inf):
            raise ValueError(f"tol={self.tol!r} is not allowed; give a positive number of nats.")
        prior, max_steps = _read_prior(self.prior), whole_number("max_iter", self.max_iter)
        if is_word(self.tree, "learn"):
            raise ValueError("A regression does not learn its tree; pass a mixture's tree_, or tree='flat'.")
        with _about_y():
            table, tree = with_first_tree(self.tree, self._read_table(Y))
        if (n_cells := table.values.shape[0] * len(tree.branches)) > MAX_CELLS:
            raise ValueError(
                f"Y has {n_cells:,} rows times branches, past the limit of {MAX_CELLS:,}; merge the rarest "
                "parts, or take a sample of the rows."
            )
        with _about_y():
            response = self._pose(table, tree)
        frame = beside(covariates, table)
        with worker_threads(1):
            self.result_ = fit_regression(
                response, frame, (self.formula, self.precision), prior, self.tol, max_steps
            )
        if not self.converged_:
            warnings.warn(
                f"The fit did not converge in {self.n_iter_} steps. If the terms explain some part's shares "
                "exactly, use fewer terms or prior='weak'; otherwise raise max_iter.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def effects(self, fdr: float = 0.05, *, level: float = 0.9) -> pd.DataFrame:
        """Which parts and nests change with each term, and by how much.

        Proportions and counts are relative, so a change is measured against the bulk: the largest set of
        parts that keep their ratios to each other. **This assumes that most parts do not change.** Positive
        vectors are absolute, so their changes need no such assumption, and their total has a line too.

        The estimates assume only that each mean abundance is log-linear in the terms, and their errors come
        from each branch's own residuals. So they hold also where the fitted distribution does not.

        Parameters
        ----------
        fdr : float
            The false discovery rate: among each term's credible lines, the expected share that are false.
        level : float
            The coverage of the intervals.

        Returns
        -------
        DataFrame
            A line for each `term` but the intercept and each `branch`. `estimate` is the natural log of the
            fold change for one unit of the term, and `low` and `high` bound its interval. `probability` is
            that of a change, one less the local false discovery rate, and `credible` is the verdict.

        References
        ----------
        Benjamini and Hochberg (1995). Controlling the false discovery rate. J. R. Stat. Soc. B 57, 289-300.
        """
        fdr, level, result = probability("fdr", fdr), probability("level", level), self.result_
        changes, terms, branches = result.changes, result.mean.terms[1:], result.schema.branches
        reach, p_values = changes.error * stdtrit(changes.freedom, (1 + level) / 2), changes.p_values
        return pd.DataFrame(
            {
                "term": np.repeat(terms, len(branches)),
                "branch": branches * len(terms),
                "estimate": changes.estimate.ravel(),
                "low": (changes.estimate - reach).ravel(),
                "high": (changes.estimate + reach).ravel(),
                "probability": np.array([probabilities(each) for each in p_values], float).ravel(),
                "credible": np.array([discoveries(each, fdr) for each in p_values], bool).ravel(),
            }
        )

    def predict(self, covariates: Covariates) -> pd.DataFrame:
        """Each row's mean shares of the parts.

        Parameters
        ----------
        covariates : DataFrame or dict
            They get the fitted coding. A grouping's new level, or a grouping whose column is left out, has
            random intercepts of zero.

        Returns
        -------
        DataFrame of shape (rows, parts)
        """
        frame = read_covariates(covariates)
        return pd.DataFrame(
            self.result_.mean_shares(self.result_.predictors(frame)), frame.index, list(self.tree_.leaves)
        )

    def distribution(self, covariates: Covariates) -> Distribution:
        """The rows' fitted distributions, before any part is read as zero, with the batch shape `(rows,)`."""
        return self.result_.distribution(self.result_.predictors(read_covariates(covariates)))

    def score_samples(
        self, covariates: Covariates, Y: TableLike, *, detection_limit: LimitsLike = None
    ) -> Float[np.ndarray, " rows"]:
        """The log density of each row of Y, given the random intercepts, and NaN for a wholly empty row.

        A `detection_limit` stands in for the fitted one.
        """
        frame, response, table = self.read(covariates, Y, detection_limit)
        return table.realign(response.log_densities(self.result_.predictors(frame)), np.nan)

    def score(self, covariates: Covariates, Y: TableLike) -> float:
        """The mean of `score_samples` over the rows that are not empty."""
        return float(np.nanmean(self.score_samples(covariates, Y)))

    def predictive_check(
        self, covariates: Covariates, Y: TableLike, *, n_simulations: int = 100, random_state: Seed = None
    ) -> PredictiveCheck:
        """Does the model fit? Compares Y with tables that are simulated at the same covariates.

        It takes `n_simulations` and `random_state`, and reports, as a mixture's `predictive_check` does.
        """
        frame, response, _ = self.read(covariates, Y)
        at = self.result_.predictors(frame)
        random = check_random_state(self.random_state if random_state is None else random_state)
        return check_predictions(
            lambda rows: (response.values[rows], self.result_.recorded(at, response, rows)),
            len(frame),
            self.tree_.leaves,
            amounts=self.kind == "positive",
            n_simulations=n_simulations,
            random=np.random.default_rng(random.randint(2**31)),
        )

    def save(self, path: PathLike) -> None:
        """Writes the fit to one JSON file, which `ppl_mixtures.load` opens without running anything in it."""
        known = next(cls for cls in type(self).__mro__ if "kind" in vars(cls))
        settings = {name: storage.encode(getattr(self, name)) for name in known().get_params()}
        storage.write(
            {"estimator": known.__name__, "settings": settings, **describe_result(self.result_)}, path
        )

    def read(
        self, covariates: Covariates, Y: TableLike, detection_limit: LimitsLike = None
    ) -> tuple[pd.DataFrame, Response, Table]:
        """Two tables as the fit sees them: with the same rows, and Y's columns in the fitted order."""
        columns = self.result_.schema.columns
        with _about_y():
            table = self._read_table(Y, columns)
        return beside(covariates, table), self._response(table, detection_limit), table

    def __sklearn_is_fitted__(self) -> bool:
        return "_result" in vars(self)

    @property
    def result_(self) -> RegressionResult:
        """All that the fit found, as one object."""
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet; call fit(covariates, Y).")
        return self._result

    @result_.setter
    def result_(self, result: RegressionResult) -> None:
        self._result = result

    @property
    def tree_(self) -> Tree:
        """The tree, with its leaves in the order of Y's columns."""
        return self.result_.schema.tree

    @property
    def coef_(self) -> pd.DataFrame:
        """Each term's coefficient on each branch's logit. Within a node they add up to zero."""
        return self._table("coef", pd.Index(self.result_.mean.terms, name="term"), "branch")

    @property
    def precision_coef_(self) -> pd.DataFrame:
        """Each term's coefficient on each node's log precision."""
        return self._table("precision_coef", pd.Index(self.result_.precision.terms, name="term"), "node")

    @property
    def random_intercepts_(self) -> dict[str, pd.DataFrame]:
        """For each grouping, each level's intercept on each branch's logit."""
        return {
            name: self._table(f"{name}_intercept", pd.Index(levels, name=name), "branch")
            for name, levels in self.result_.mean.groupings.items()
        }

    @property
    def random_scales_(self) -> pd.DataFrame:
        """The standard deviation of each grouping's random intercepts in each node."""
        result = self.result_
        groupings = pd.Index(list(result.mean.groupings), name="grouping")
        return pd.DataFrame(result.scales, groupings, pd.Index(result.schema.nodes, name="node"))

    @property
    def log_likelihood_(self) -> float:
        """The log likelihood of all the fitted rows, given the fitted random intercepts."""
        return self.result_.summary.log_likelihood

    @property
    def converged_(self) -> bool:
        """Whether every node met `tol` within `max_iter` steps."""
        return self.result_.summary.converged

    @property
    def n_iter_(self) -> int:
        """The number of Newton steps."""
        return self.result_.summary.n_steps

    def _table(self, site: str, index: pd.Index, across: Literal["branch", "node"]) -> pd.DataFrame:
        result = self.result_
        columns = result.schema.branches if across == "branch" else result.schema.nodes
        return pd.DataFrame(
            result.sites(result.coefficients, result.scales)[site], index, pd.Index(columns, name=across)
        )

    @abstractmethod
    def _read_table(self, Y: TableLike, like: Columns | None = None) -> Table:
        """Y's checked numbers, in the order of `like`."""

    @abstractmethod
    def _pose(self, table: Table, tree: Tree) -> Response:
        """Checks that the table can be fitted, and learns its schema."""

    @abstractmethod
    def _response(self, table: Table, detection_limit: LimitsLike) -> Response:
        """Rows in the fitted schema."""


@contextmanager
def _about_y() -> Iterator[None]:
    """The readers of tables were written for mixtures, and call their table X."""
    try:
        yield
    except ValueError as error:
        error.add_note("Here X stands for the regression's Y, and not for its covariates.")
        raise


def _read_prior(prior: object) -> RegressionPrior | None:
    if is_word(prior, "weak"):
        return RegressionPrior()
    if prior is None or isinstance(prior, RegressionPrior):
        return prior
    raise ValueError(f"prior={prior!r} is not allowed; give 'weak', a ppl_mixtures.RegressionPrior, or None.")
