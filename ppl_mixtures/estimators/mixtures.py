"""The mixtures of compositions and of positive vectors."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar, Literal, cast

import numpy as np
from sklearn.utils import Tags

from ppl_mixtures.aliases import LimitsLike, PerColumn, Seed, TableLike, TreeLike
from ppl_mixtures.blocks.priors import FLAT, SitePrior
from ppl_mixtures.estimators import imputation
from ppl_mixtures.estimators.base import (
    BaseMixture,
    ComponentCount,
    CriterionName,
    Method,
    PriorLike,
    Problem,
)
from ppl_mixtures.estimators.settings import is_word, read_prior, weak_prior
from ppl_mixtures.families import BetaPrimeTotal, Censored, Compositions, PositiveVectors, Prior, Total
from ppl_mixtures.families.pooled_prior import PooledPrior
from ppl_mixtures.tables import Columns, Table, check_fit_table, per_column, read_table, with_ranges
from ppl_mixtures.tables.survey import Survey, fit_limits, survey, with_limits
from ppl_mixtures.trees import Tree

if TYPE_CHECKING:
    import pandas as pd


class ContinuousMixture(BaseMixture):
    """A mixture of measured amounts, which may be under a detection limit or missing."""

    def __init__(
        self,
        n_components: ComponentCount = "auto",
        *,
        tree: TreeLike = "learn",
        method: Method = "variational",
        prior: PriorLike = "weak",
        detection_limit: LimitsLike = None,
        criterion: CriterionName = "message_length",
        max_components: int = 50,
        n_init: int = 1,
        annealing: Sequence[float] | None = (0.8, 0.9),
        order: Literal[1, 2] = 1,
        tol: float = 1e-4,
        max_iter: int | None = None,
        warm_start: bool = False,
        progress: bool | None = None,
        n_jobs: int | None = None,
        random_state: Seed = None,
    ) -> None:
        super().__init__(
            n_components,
            tree=tree,
            prior=prior,
            criterion=criterion,
            max_components=max_components,
            n_init=n_init,
            tol=tol,
            max_iter=max_iter,
            warm_start=warm_start,
            progress=progress,
            n_jobs=n_jobs,
            random_state=random_state,
        )
        self.method, self.detection_limit = method, detection_limit
        self.annealing, self.order = annealing, order

    impute = imputation.impute

    def read_table(
        self, X: TableLike, like: Columns | None = None, detection_limit: LimitsLike = None
    ) -> Table:
        table = read_table(X, like=like, missing=True, zero_rows=self.family_type is not Compositions)
        if like is None:
            return table
        limits = cast(Censored, self.result_.family).limits
        return with_limits(limits, detection_limit, table, _named(table.columns, self.tree_))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _pose(self, table: Table, tree: Tree, weights: np.ndarray | None) -> Problem:
        composition = self.family_type is Compositions
        check_fit_table(table, composition=composition, weights=weights)
        table = with_ranges(table, found := survey(table, weights), composition=composition)
        columns = _named(table.columns, tree)
        limits, table = fit_limits(
            self.detection_limit, table, found, composition=composition, columns=columns
        )
        family = Censored(self._base_family(tree, columns, found), limits)
        return Problem(table, weights, family, int(found.n_zeros.sum()), int(found.n_missing))

    @abstractmethod
    def _base_family(self, tree: Tree, columns: Columns, found: Survey) -> Compositions:
        """The family of rows without zeros."""

    def _direction_priors(self, prior: Prior | None) -> dict[str, SitePrior]:
        """The default is the pooled prior, but the closed-form updates need a conjugate one."""
        if prior and is_word(self.prior, "weak") and self.method != "closed_form":
            return {"concentration": PooledPrior(prior.shape, prior.rate)}
        return {"concentration": prior.gamma if prior else FLAT}

    def _read_prior(self, found: Survey) -> Prior | None:
        return weak_prior(found) if is_word(self.prior, "weak") else read_prior(self.prior)


def _named(columns: Columns, tree: Tree) -> Columns:
    """The names by which a dict of settings knows the columns."""
    return columns if columns.named else Columns(tree.leaves, named=True)


class NestedDirichletMixture(ContinuousMixture):
    """A mixture of Nested Dirichlet (Dirichlet-tree) distributions, for rows of proportions.

    Rows are divided by their sums, so proportions, percentages and parts per million give one fit.

    Parameters
    ----------
    n_components : int, "auto" or "density", default "auto"
        The number of components. "auto" gives each cluster one, and sets gross outliers aside. "density"
        keeps every component that shortens the message.
    tree : Tree, str, path or nested lists, default "learn"
        The tree over the columns: a `Tree`, Newick text or its path, nested lists, "flat" for no nests,
        "cascade" for a generalized Dirichlet, or "learn" to find the one with the shortest message.
    method : {"variational", "em", "closed_form"}, default "variational"
        The first two compute the posterior mode by EM, which is where the first-order variational updates
        stand still, and differ only in their search: "variational" splits components, and "em" fits each
        number of components in turn and anneals. "closed_form" runs the published variational updates and
        splitting rule, which are slow.
    prior : "weak", Prior or None, default "weak"
        On a small or wide table, "weak" lets the components share what they do not differ in. None gives
        maximum likelihood.
    detection_limit : float, list, dict or table like X, optional
        The value below which a part reads zero, in the units of X: one number, one for each column, or one
        for each cell. A cell such as "<0.05" states its own. By default each column's smallest positive
        value, or half of it if that is one rounding step.
    criterion : {"message_length", "bic"}, default "message_length"
        What chooses the number of components and the tree.
    max_components : int, default 50
        The largest number of components that the search tries.
    n_init : int, default 1
        How many starts to try when the number of components is given.
    annealing : sequence of float or None, default (0.8, 0.9)
        The rising exponents with which "em" softens the responsibilities; None for plain EM.
    order : {1, 2}, default 1
        The order of the expansion in "closed_form".
    tol : float, default 1e-4
        The fit has converged when a step gains less than this many nats over all the rows.
    max_iter : int, optional
        The most EM steps in the final run, and in each run of the search. By default 1,000, and 20,000 for
        "closed_form".
    warm_start : bool, default False
        Whether to go on from the last fit, with its size and structure, instead of searching again.
    progress : bool, optional
        Whether to show progress. By default slow fits do, in a terminal or a notebook.
    n_jobs : int, optional
        The number of threads for large tables; -1 for every core. By default as many as BLAS may use.
    random_state : int, RandomState or None
        One seed gives one fit.

    Attributes
    ----------
    n_components_, weights_, tree_
        The number of components, their weights in falling order, and the tree.
    concentration_ : DataFrame of shape (components, branches)
        The concentration of each branch of the tree.
    detection_limit_, lost_
        The detection limits, and the dropout probability of each component and branch.
    components_, distribution_, likelihood_ : Distribution
        The components as one NumPyro distribution, their mixture, and that mixture as the table records it.
    log_likelihood_, message_length_, bic_ : float
        Figures for all the fitted rows. The criteria include `tree_length_` and `units_length_`.
    converged_, history_, n_iter_
        Whether the final run met `tol`, and its objective at each step.
    selection_, moves_, joins_, close_sizes_, n_outliers_
        The best criterion for each number of components, and every move that the search tried.
    n_features_in_, feature_names_in_, n_zeros_, n_missing_
        The number of columns, their names, and the numbers of zeros and of missing cells.
    result_ : FitResult
        All of these as one object.

    References
    ----------
    .. [Dennis] S. Y. Dennis (1991). On the hyper-Dirichlet type 1 and hyper-Liouville distributions.
       Communications in Statistics, Theory and Methods 20, 4069-4081.
    .. [Minka] T. P. Minka (2000). Estimating a Dirichlet distribution. Technical report.
    .. [Wallace] C. S. Wallace and P. R. Freeman (1987). Estimation and inference by compact coding. Journal
       of the Royal Statistical Society B 49, 240-265.

    Examples
    --------
    >>> random = np.random.default_rng(0)
    >>> X = np.vstack([random.dirichlet([30, 10, 10], 200), random.dirichlet([10, 10, 30], 100)])
    >>> NestedDirichletMixture(random_state=0).fit(X).weights_.round(2).tolist()
    [0.67, 0.33]
    """

    family_type = Compositions

    def _base_family(self, tree: Tree, columns: Columns, found: Survey) -> Compositions:
        prior = self._read_prior(found)
        return Compositions(tree, self._direction_priors(prior))


class InvertedBetaLiouvilleMixture(ContinuousMixture):
    """A mixture of Inverted Beta-Liouville distributions, for rows of positive values whose totals matter.

    A row's proportions follow a Dirichlet tree, and its total an independent beta prime distribution. The
    published model is `tree="flat", units=None`.

    Parameters
    ----------
    n_components : int, "auto" or "density", default "auto"
        The number of components. "auto" gives each cluster one, and sets gross outliers aside. "density"
        keeps every component that shortens the message.
    tree : Tree, str, path or nested lists, default "learn"
        The tree over the columns: a `Tree`, Newick text or its path, nested lists, "flat" for no nests,
        "cascade" for a generalized Dirichlet, or "learn" to find the one with the shortest message.
    units : "learn", None, or one number for each column, default "learn"
        "learn" finds a unit for each column, so that the columns' own units do not matter. None keeps the
        columns as they are.
    method : {"variational", "em", "closed_form"}, default "variational"
        The first two compute the posterior mode by EM, which is where the first-order variational updates
        stand still, and differ only in their search: "variational" splits components, and "em" fits each
        number of components in turn and anneals. "closed_form" runs the published variational updates and
        splitting rule, which are slow.
    prior : "weak", Prior or None, default "weak"
        On a small or wide table, "weak" lets the components share what they do not differ in. None gives
        maximum likelihood.
    detection_limit : float, list, dict or table like X, optional
        The value below which a part reads zero, in the units of X: one number, one for each column, or one
        for each cell. A cell such as "<0.05" states its own. By default each column's smallest positive
        value, or half of it if that is one rounding step.
    criterion : {"message_length", "bic"}, default "message_length"
        What chooses the number of components and the tree.
    max_components : int, default 50
        The largest number of components that the search tries.
    n_init : int, default 1
        How many starts to try when the number of components is given.
    annealing : sequence of float or None, default (0.8, 0.9)
        The rising exponents with which "em" softens the responsibilities; None for plain EM.
    order : {1, 2}, default 1
        The order of the expansion in "closed_form".
    tol : float, default 1e-4
        The fit has converged when a step gains less than this many nats over all the rows.
    max_iter : int, optional
        The most EM steps in the final run, and in each run of the search. By default 1,000, and 20,000 for
        "closed_form".
    warm_start : bool, default False
        Whether to go on from the last fit, with its size and structure, instead of searching again.
    progress : bool, optional
        Whether to show progress. By default slow fits do, in a terminal or a notebook.
    n_jobs : int, optional
        The number of threads for large tables; -1 for every core. By default as many as BLAS may use.
    random_state : int, RandomState or None
        One seed gives one fit.

    Attributes
    ----------
    n_components_, weights_, tree_
        The number of components, their weights in falling order, and the tree.
    concentration_ : DataFrame of shape (components, branches)
        The concentration of each branch of the tree.
    units_ : Series of shape (parts,)
        Each column's unit. The total's parameters are in `site_values()`.
    detection_limit_, lost_
        The detection limits, and the dropout probability of each component and branch.
    components_, distribution_, likelihood_ : Distribution
        The components as one NumPyro distribution, their mixture, and that mixture as the table records it.
    log_likelihood_, message_length_, bic_ : float
        Figures for all the fitted rows. The criteria include `tree_length_` and `units_length_`.
    converged_, history_, n_iter_
        Whether the final run met `tol`, and its objective at each step.
    selection_, moves_, joins_, close_sizes_, n_outliers_
        The best criterion for each number of components, and every move that the search tried.
    n_features_in_, feature_names_in_, n_zeros_, n_missing_
        The number of columns, their names, and the numbers of zeros and of missing cells.
    result_ : FitResult
        All of these as one object.

    References
    ----------
    .. [Chapter] Finite Inverted Beta-Liouville Mixture Models with Variational Component Splitting.
    .. [Splitting] C. Constantinopoulos and A. Likas (2007). Unsupervised learning of Gaussian mixtures based
       on variational component splitting. IEEE Transactions on Neural Networks 18, 745-755.
    .. [Wallace] C. S. Wallace and P. R. Freeman (1987). Estimation and inference by compact coding. Journal
       of the Royal Statistical Society B 49, 240-265.

    Examples
    --------
    >>> random = np.random.default_rng(0)
    >>> X = np.vstack([random.gamma([40, 9, 9], size=(200, 3)), random.gamma([9, 9, 40], size=(100, 3))])
    >>> InvertedBetaLiouvilleMixture(random_state=0).fit(X * [1, 1000, 1]).weights_.round(2).tolist()
    [0.67, 0.33]
    """

    family_type = PositiveVectors
    total_type: ClassVar[type[Total]] = BetaPrimeTotal
    """The factor of the rows' totals. A subclass may name another."""

    def __init__(
        self,
        n_components: ComponentCount = "auto",
        *,
        tree: TreeLike = "learn",
        units: Literal["learn"] | PerColumn | None = "learn",
        method: Method = "variational",
        prior: PriorLike = "weak",
        detection_limit: LimitsLike = None,
        criterion: CriterionName = "message_length",
        max_components: int = 50,
        n_init: int = 1,
        annealing: Sequence[float] | None = (0.8, 0.9),
        order: Literal[1, 2] = 1,
        tol: float = 1e-4,
        max_iter: int | None = None,
        warm_start: bool = False,
        progress: bool | None = None,
        n_jobs: int | None = None,
        random_state: Seed = None,
    ) -> None:
        super().__init__(
            n_components,
            tree=tree,
            method=method,
            prior=prior,
            detection_limit=detection_limit,
            criterion=criterion,
            max_components=max_components,
            n_init=n_init,
            annealing=annealing,
            order=order,
            tol=tol,
            max_iter=max_iter,
            warm_start=warm_start,
            progress=progress,
            n_jobs=n_jobs,
            random_state=random_state,
        )
        self.units = units

    @property
    def units_(self) -> "pd.Series":
        """Each column's unit: `X / units_` follows the distribution without units."""
        return self._by_leaf(self.result_.family.units, "units")

    @property
    def _learns_units(self) -> bool:
        return is_word(self.units, "learn")

    def _base_family(self, tree: Tree, columns: Columns, found: Survey) -> PositiveVectors:
        units = np.ones(len(columns.names))
        if self.units is not None and not self._learns_units:
            if isinstance(self.units, str):
                raise ValueError(
                    f"units={self.units!r} is not allowed; give 'learn', None, or one number a column."
                )
            units = np.nan_to_num(per_column(self.units, columns, "units"), nan=1.0)
        # The survey's shares say nothing about those in other units.
        prior = (
            read_prior(self.prior) if self._learns_units or (units != 1).any() else self._read_prior(found)
        )
        priors = self._direction_priors(prior)
        return PositiveVectors(tree, priors, self.total_type, prior, units=units)
