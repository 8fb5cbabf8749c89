"""The estimator that every family shares."""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_random_state

from ppl_mixtures import storage
from ppl_mixtures.aliases import PathLike, Seed, TableLike, TreeLike
from ppl_mixtures.estimators import hierarchies, posterior, predictive, saving, sizes
from ppl_mixtures.estimators.display import summary_html
from ppl_mixtures.estimators.fitted import FittedMixture
from ppl_mixtures.estimators.progress import Progress
from ppl_mixtures.estimators.settings import (
    CRITERIA,
    component_count,
    effective_weights,
    is_word,
    one_of,
    read_n_jobs,
    read_plan,
    with_first_tree,
)
from ppl_mixtures.families import Family, Prior
from ppl_mixtures.fitting.rows import Rows
from ppl_mixtures.parallel.sharding import Sharding
from ppl_mixtures.parallel.threads import worker_threads
from ppl_mixtures.result import FitResult, Summary
from ppl_mixtures.search.clusters.fit import Clustering
from ppl_mixtures.search.criteria import Learned, half_bic, message_length
from ppl_mixtures.search.fit import Outcome, Plan, fit_mixture, run_to_convergence
from ppl_mixtures.search.gaps import with_borrowing
from ppl_mixtures.search.sample import draw_sample
from ppl_mixtures.search.search import Search
from ppl_mixtures.tables import Table, read_weights
from ppl_mixtures.trees import Tree

SEARCH_BUDGET = 20
"""The search may take so many times `max_iter` steps in all."""

Method = Literal["variational", "em", "closed_form"]
CriterionName = Literal["message_length", "bic"]
PriorLike = Literal["weak"] | Prior | None
ComponentCount = int | Literal["auto", "density"]


class Problem(NamedTuple):
    """A table that has been read and checked, and the family from which its search starts."""

    table: Table
    weights: np.ndarray | None
    family: Family
    n_zeros: int
    n_missing: int = 0


class BaseMixture(FittedMixture, DensityMixin, BaseEstimator, ABC):
    """Reads the table and the settings, runs the search, and keeps the result."""

    family_type: ClassVar[type[Family]]

    # A family without closed-form updates has no arguments for these.
    method: Method = "variational"
    annealing: Sequence[float] | None = None
    order: Literal[1, 2] = 1

    def __init__(
        self,
        n_components: ComponentCount = "auto",
        *,
        tree: TreeLike = "learn",
        prior: PriorLike = "weak",
        criterion: CriterionName = "message_length",
        max_components: int = 50,
        n_init: int = 1,
        tol: float = 1e-4,
        max_iter: int | None = None,
        warm_start: bool = False,
        progress: bool | None = None,
        n_jobs: int | None = None,
        random_state: Seed = None,
    ) -> None:
        self.n_components, self.tree, self.prior = n_components, tree, prior
        self.criterion, self.max_components, self.n_init = criterion, max_components, n_init
        self.tol, self.max_iter, self.warm_start = tol, max_iter, warm_start
        self.progress, self.n_jobs, self.random_state = progress, n_jobs, random_state

    distances = hierarchies.distances
    hierarchy = hierarchies.hierarchy
    component_clusters = hierarchies.component_clusters
    cut = hierarchies.cut
    contrasts = hierarchies.contrasts
    compare_sizes = sizes.compare_sizes
    to_arviz = posterior.to_arviz
    cross_check = posterior.cross_check
    predictive_check = predictive.predictive_check
    site_values = posterior.site_values
    init_strategy = posterior.init_strategy
    model_arguments = posterior.model_arguments

    def fit(self, X: TableLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fits the mixture to the rows of a table.

        Parameters
        ----------
        X : table of shape (rows, parts)
            An array or a DataFrame, whose column names are kept.
        y : ignored
            It is there for scikit-learn's pipelines.
        sample_weight : array of shape (rows,), optional
            A whole weight counts as that many copies of its row. If any weight is not whole, all are scaled
            to add up to the effective number of rows, `sum(w)^2 / sum(w^2)`.

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If a setting or the table cannot be used. The message names the place and the remedy.

        Warns
        -----
        ConvergenceWarning
            If the fit ran out of steps, stopped at `max_components`, or has a collapsed component.
        TableWarning
            If the table may not be what you meant.
        """
        read_plan(self)
        for message in self.solve(self.prepare(X, sample_weight)):
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def fit_predict(
        self, X: TableLike, y: object = None, sample_weight: ArrayLike | None = None
    ) -> np.ndarray:
        """Fits the mixture as `fit` does, and returns each row's likeliest component."""
        return self.fit(X, sample_weight=sample_weight).predict(X)

    def save(self, path: PathLike) -> None:
        """Writes the fit to one JSON file, which `ppl_mixtures.load` opens in this and every later release.

        Parameters
        ----------
        path : str or path
            A file that is already there is replaced only once the new one is complete.
        """
        storage.write(saving.describe_mixture(self), path)

    def prepare(self, X: TableLike, sample_weight: ArrayLike | None = None) -> Problem:
        """The first half of `fit`: reads and checks the table. A classifier does so once for all classes."""
        with Sharding.of(X).together():
            table = self.read_table(X)
            if table.sharding.across_hosts and sample_weight is not None:
                raise ValueError(
                    "sample_weight is not supported across processes; repeat or drop rows instead."
                )
            weights = effective_weights(read_weights(sample_weight, table))
        table, tree = with_first_tree(self.tree, table)
        with worker_threads(read_n_jobs(self.n_jobs), math.prod(table.values.shape)):
            return self._pose(table, tree, weights)

    def solve(self, problem: Problem) -> list[str]:
        """The second half of `fit`: searches, sets `result_`, and returns the warnings."""
        (table, weights, family, n_zeros, n_missing), plan = problem, read_plan(self)
        n_rows = (
            int(table.sharding.total(len(table.values))) if weights is None else np.count_nonzero(weights)
        )
        if plan.size is not None and plan.size > n_rows:
            raise ValueError(
                f"n_components={plan.size} is more than the {n_rows} rows of X; ask for fewer, or for 'auto'."
            )
        random = check_random_state(self.random_state)
        if table.sharding.across_hosts and self.random_state is None:  # All hosts must search alike.
            random = check_random_state(int(table.sharding.gather(random.randint(2**31))[0]))
        # Trees are proposed on completed rows, which say little if most of their cells are made up.
        n_leaves = len(family.tree.leaves)
        is_measured = family.is_discrete or bool(2 * (n_zeros + n_missing) < n_rows * n_leaves)
        learned = Learned(is_word(self.tree, "learn") and n_leaves > 2 and is_measured, self._learns_units)
        with (
            Progress(self.progress) as progress,
            worker_threads(read_n_jobs(self.n_jobs), math.prod(table.values.shape)),
        ):
            search = Search(
                int(random.randint(2**31)),
                component_count("max_components", self.max_components),
                criterion=CRITERIA[one_of("criterion", self.criterion, CRITERIA)],
                learned=learned,
                max_steps=plan.max_steps,
                budget=SEARCH_BUDGET * plan.max_steps,
                on_step=progress.update,
                on_move=progress.show_move,
            )
            rows = Rows(family, table.values, weights, sharding=table.sharding)
            outcome = self._resume(search, plan, table, rows) or fit_mixture(search, plan, rows)
        family, (state, history, converged), clustering, winner = outcome
        summary = Summary(
            n_rows=float(n_rows if weights is None else weights.sum()),
            n_zeros=n_zeros,
            n_missing=n_missing,
            log_likelihood=state.log_likelihood,
            message_length=message_length(family, state, learned),
            bic=2 * half_bic(family, state, learned),
            converged=converged,
            history=history,
        )
        # The search may have read a sample, so its lengths are restated to agree on the fit that it chose.
        shift = search.criterion(family, state, learned) - winner.length if winner else 0.0
        moves = [move._replace(length=move.length + shift) for move in search.moves]
        self.result_ = FitResult(
            table.columns, *family.fix_priors(state.parameters), learned, summary, moves, clustering
        )
        return self._concerns(search, plan, family.collapsed(state.parameters, state.sums))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        return tags

    @property
    def _repr_html_(self) -> Callable[[], str]:
        """A notebook shows a fit's summary, where scikit-learn would show only its settings."""
        settings = super()._repr_html_  # It raises AttributeError if scikit-learn is set to display text.
        return (lambda: summary_html(self)) if self.__sklearn_is_fitted__() else settings

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        if self.__sklearn_is_fitted__() and hasattr(self, "_repr_html_"):
            return {"text/plain": repr(self), "text/html": summary_html(self)}
        return super()._repr_mimebundle_(**options)

    @abstractmethod
    def _pose(self, table: Table, tree: Tree, weights: np.ndarray | None) -> Problem:
        """Checks that the table suits the family, and builds the family for it."""

    @property
    def _learns_units(self) -> bool:
        return False

    def _resume(self, search: Search, plan: Plan, table: Table, rows: Rows) -> Outcome | None:
        """Goes on from the last fit, if that is wanted and the columns and settings still describe it."""
        if not (self.warm_start and self.__sklearn_is_fitted__()):
            return None
        family, last = rows.family, self.result_.family
        if not (
            table.columns == self.result_.columns
            and plan.size in (None, self.n_components_)
            and (plan.size or self.n_components_ <= search.max_components)
            and (search.learned.tree or family.tree == last.tree)
            and (search.learned.units or np.all(family.units == last.units))
        ):
            return None
        family, sample = family.shaped_like(last), draw_sample(rows, 5000, search.seed)
        sample = sample.with_family(family.with_default_priors(sample.values, sample.weights))
        start = family.resumed(self.result_.parameters)
        rows = rows.with_family(with_borrowing(sample, start, family))
        clustering = self.result_.clustering if plan.seeks_clusters else Clustering()
        return run_to_convergence(search, plan, rows, start, clustering)

    def _concerns(self, search: Search, plan: Plan, collapsed: np.ndarray) -> list[str]:
        concerns = []
        if not self.converged_:
            remedy = (
                "raise max_iter or tol"
                if self.n_iter_ >= plan.max_steps
                else "no step gained any more, so raise tol"
            )
            concerns.append(
                f"The fit did not converge in {self.n_iter_} steps; {remedy}, or use fewer components."
            )
        if search.n_steps >= search.budget and plan.method != "closed_form":
            concerns.append(f"The search did not converge in {search.n_steps} steps; raise max_iter.")
        if plan.size is None and self.n_components_ >= self.max_components > 1:
            concerns.append(f"The search stopped at max_components={self.max_components}; raise it to go on.")
        counts, tree = self.result_.summary.n_rows * self.weights_, self.tree_
        for component in np.flatnonzero(collapsed | (counts < 1)):
            totals = np.bincount(tree.parents, self.result_.parameters["concentration"][component])
            tied = [
                name
                for name, parent in zip(tree.branches, tree.parents, strict=True)
                if totals[parent] > 1e6 * counts[component]
            ]
            concerns.append(
                f"Component {component} has collapsed onto {counts[component]:.1f} rows"
                + int(collapsed[component]) * f" that agree exactly in {tied[:8] or 'their total'}"
                + ", so its density means little; drop repeated rows, outliers or constant columns, or use "
                "fewer components."
            )
        return concerns
