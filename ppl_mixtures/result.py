"""The result of a fit, which the estimators, the classifier, the plots and saved files all share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from ppl_mixtures.blocks import Blocks
from ppl_mixtures.families import Family, Parameters
from ppl_mixtures.families.family import Values
from ppl_mixtures.fitting import e_step
from ppl_mixtures.fitting.rows import Rows
from ppl_mixtures.parallel.threads import worker_threads
from ppl_mixtures.search.clusters.fit import Clustering
from ppl_mixtures.search.clusters.outliers import below_floors
from ppl_mixtures.search.criteria import Learned
from ppl_mixtures.search.search import Move
from ppl_mixtures.tables import Columns
from ppl_mixtures.trees import Tree


class Summary(NamedTuple):
    """Figures for all the fitted rows, and how the final run ended."""

    n_rows: float
    n_zeros: int
    log_likelihood: float
    message_length: float
    bic: float
    converged: bool
    history: list[float]
    n_missing: int = 0
    from_format_1: bool = False
    """Such a fit scored its zeros by an approximation, and its moves on the search's rows alone."""


@dataclass(frozen=True, eq=False)
class FitResult:
    """A fitted mixture without its estimator's settings. An estimator holds one as `result_`.

    Attributes
    ----------
    columns
        The names of the table's columns.
    family
        What was held fixed: the tree, the units, the priors and the detection limits.
    parameters
        The estimates by site name, with the components on the first axis in order of falling weight.
    learned
        Whether the tree and the units were learned.
    summary
        The log likelihood, the criteria and the objective's history.
    moves
        What the search tried.
    clustering
        The components that "auto" joined, and what makes a row an outlier.
    """

    columns: Columns
    family: Family
    parameters: Parameters
    learned: Learned
    summary: Summary
    moves: Sequence[Move]
    clustering: Clustering = field(default_factory=Clustering)

    def responsibilities(
        self, values: Values, n_jobs: int | None = None
    ) -> Float[np.ndarray, "rows components"]:
        """Each row's chance of belonging to each component. The columns must be in the fitted order."""
        return self._for_rows(e_step.responsibilities, values, n_jobs)

    def labels(self, values: Values, n_jobs: int | None = None) -> Int[np.ndarray, " rows"]:
        """Each row's likeliest component."""
        return self._for_rows(e_step.likeliest, values, n_jobs)

    def log_densities(self, values: Values, n_jobs: int | None = None) -> Float[np.ndarray, " rows"]:
        """Each row's log density."""
        return self._for_rows(e_step.log_densities, values, n_jobs)

    def outliers(self, values: Values, n_jobs: int | None = None) -> Bool[np.ndarray, " rows"]:
        """Whether each row is a gross outlier. Those among the fitted rows did not shape the parameters."""
        if self.clustering.floors is None:
            return np.zeros(values.shape[0], bool)
        return self._for_rows(partial(below_floors, floors=self.clustering.floors), values, n_jobs)

    def _for_rows(self, function: Any, values: Values, n_jobs: int | None) -> np.ndarray:
        with worker_threads(n_jobs, math.prod(values.shape)):
            return function(Rows(self.family, values, cache=False), self.parameters)


def branch_shares(
    tree: Tree, a: Float[np.ndarray, "*batch branches"]
) -> Float[np.ndarray, "*batch branches"]:
    """Each branch's mean share of its parent, for these concentrations."""
    blocks = Blocks(tree.layout.block, tree.layout.n_blocks)
    return a / blocks.spread(blocks.total(a))


def leaf_shares(tree: Tree, a: Float[np.ndarray, "*batch branches"]) -> Float[np.ndarray, "*batch leaves"]:
    """Each leaf's mean share of the whole, for these concentrations."""
    return np.exp(tree.layout.path_sums(np.log(branch_shares(tree, a)))[..., : len(tree.leaves)])
