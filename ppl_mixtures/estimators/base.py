"""The estimator that every family shares."""

import os
import warnings
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_random_state

from ppl_mixtures.estimators.display import DisplayedMixture
from ppl_mixtures.estimators.hierarchy import HierarchicalMixture
from ppl_mixtures.estimators.progress import Progress
from ppl_mixtures.estimators.record import Record
from ppl_mixtures.estimators.settings import (
    CRITERIA,
    component_count,
    first_tree,
    is_word,
    one_of,
    read_plan,
    read_prior,
)
from ppl_mixtures.estimators.survey import detection_limits, survey, weak_prior
from ppl_mixtures.inference.family import Family
from ppl_mixtures.inference.place import Place
from ppl_mixtures.inference.rows import rows_of
from ppl_mixtures.inference.threads import serial_products
from ppl_mixtures.selection.collapse import tied_blocks
from ppl_mixtures.selection.criteria import half_bic, message_length, tree_length
from ppl_mixtures.selection.fitting import Outcome, Plan, fit_mixture, polish
from ppl_mixtures.selection.search import Search
from ppl_mixtures.tables import Columns, Table, check_fit_table, read_weights
from ppl_mixtures.trees import Tree


class BaseMixture(DisplayedMixture, HierarchicalMixture, DensityMixin, BaseEstimator):
    """Reads the table and the settings, runs the search, and keeps the record."""

    _composition: ClassVar[bool]

    n_components: int | str
    tree: Any
    prior: Any
    detection_limit: Any
    criterion: str
    max_components: int
    warm_start: bool
    progress: bool | None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        return tags

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fits the mixture to the rows of an array or a DataFrame. A weight counts as that many rows."""
        plan = read_plan(self)
        table, weights, family, n_zeros = self._prepare(X, sample_weight)
        n_rows = int(table.place.total(len(table.values))) if weights is None else np.count_nonzero(weights)
        if plan.size is not None and plan.size > n_rows:
            raise ValueError(
                f"n_components={plan.size} is more than the {n_rows} rows of X; ask for fewer, or for 'auto'."
            )
        self._fit_table(plan, family, table, weights, n_zeros)
        for message in self._concerns(plan):
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def _prepare(self, X: Any, sample_weight: Any) -> tuple[Table, np.ndarray | None, Family, int]:
        """Reads and checks a whole table. A classifier fits each class's rows from the one family."""
        with Place.of(X).together():
            table = self._read_table(X)
            if table.place.across_hosts and sample_weight is not None:
                raise ValueError(
                    "sample_weight is not supported across processes; repeat or drop rows instead."
                )
            weights = read_weights(sample_weight, table)
        tree = first_tree(self.tree, table.columns)
        self._check_table(table, weights)
        return table, weights, *self._first_family(table, tree, weights)

    def _fit_table(
        self, plan: Plan, family: Family, table: Table, weights: np.ndarray | None, n_zeros: int
    ) -> None:
        random = check_random_state(self.random_state)
        if table.place.across_hosts and self.random_state is None:  # All hosts must search alike.
            random = check_random_state(int(table.place.gather(random.randint(2**31))[0]))
        with Progress(self.progress) as progress, serial_products():
            search = Search(
                random,
                component_count("max_components", self.max_components),
                learn_tree=is_word(self.tree, "learn") and len(family.tree.leaves) > 2,
                learn_units=self._learns_units,
                criterion=CRITERIA[one_of("criterion", self.criterion, CRITERIA)],
                on_step=progress.update,
                on_move=progress.show_move,
            )
            outcome = self._resume(search, plan, family, table, weights)
            family, (point, history, converged) = outcome or fit_mixture(
                search, plan, family, table.values, weights, table.place
            )

        self._record = Record(
            table.columns,
            family,
            point.parameters,
            n_rows=float(table.place.total(len(table.values)) if weights is None else weights.sum()),
            n_zeros=n_zeros,
            log_likelihood=float(point.sums.log_likelihood),
            message_length=message_length(family, point) + tree_length(family),
            bic=2 * half_bic(family, point),
            converged=converged,
            history=history,
            moves=search.moves,
        )

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        """Fits the mixture, and returns each row's likeliest component."""
        return self.fit(X, sample_weight=sample_weight).predict(X)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the fit to one JSON file, which `ppl_mixtures.load` reads."""
        from ppl_mixtures.estimators.saving import save

        save(self, path)

    @property
    def _learns_units(self) -> bool:
        return False

    def _first_units(self, columns: Columns) -> np.ndarray | None:
        return None

    def _check_table(self, table: Table, weights: np.ndarray | None) -> None:
        check_fit_table(table, composition=self._composition, weights=weights)

    def _first_family(self, table: Table, tree: Tree, weights: np.ndarray | None) -> tuple[Family, int]:
        """The family that the search starts from, and the number of zeros."""
        found = survey(table, weights, self._composition)
        columns = table.columns if table.columns.named else Columns(tree.leaves, named=True)
        units = self._first_units(columns)
        prior = read_prior(self.prior)
        if is_word(self.prior, "weak") and not self._learns_units and (units is None or (units == 1).all()):
            prior = weak_prior(found)
        limits = detection_limits(self.detection_limit, table, columns, found, self._composition)
        return Family(tree, prior, limits, units), found.n_zeros

    def _resume(
        self, search: Search, plan: Plan, family: Family, table: Table, weights: np.ndarray | None
    ) -> Outcome | None:
        """Climbs from the last fit, if that is wanted and the columns and settings still describe it."""
        if not (self.warm_start and self.__sklearn_is_fitted__()):
            return None
        last = self._fit.family
        if not (
            table.columns == self._fit.columns
            and plan.size in (None, self.n_components_)
            and (plan.size or self.n_components_ <= search.max_components)
            and (search.learn_tree or family.tree == last.tree)
            and (search.learn_units or np.all(family.units == last.units))
        ):
            return None
        rows = rows_of(
            replace(last, prior=family.prior, limits=family.limits), table.values, weights, place=table.place
        )
        return polish(search, plan, rows, self._fit.parameters)

    def _concerns(self, plan: Plan) -> list[str]:
        """What the user should hear about the fit."""
        record, concerns = self._fit, []
        if not record.converged:
            concerns.append(
                f"The fit did not converge in {len(record.history)} steps; raise max_iter or tol, or use "
                "fewer components."
            )
        if plan.size is None and self.n_components_ >= self.max_components > 1:
            concerns.append(f"The search stopped at max_components={self.max_components}; raise it to go on.")
        sizes = record.n_rows * self.weights_
        blocks = tied_blocks(record.family, record.parameters.concentration, sizes)
        names = [*self.tree_.branches, "their total"]
        for component in np.flatnonzero(blocks.any(1) | (sizes < 1)):
            tied = np.flatnonzero(record.family.blocks.spread(blocks[component]))
            concerns.append(
                f"Component {component} has collapsed onto {sizes[component]:.1f} rows"
                + (
                    f" that agree exactly in {[names[entry] for entry in tied[tied < len(names)][:8]]}"
                    if len(tied)
                    else ""
                )
                + ", so its density means little; drop repeated rows, outliers or constant columns, or "
                "use fewer components."
            )
        return concerns
