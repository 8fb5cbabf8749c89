"""The mixture of counts."""

from typing import Any

import numpy as np
from sklearn.utils import Tags

from ppl_mixtures.distributions import Mixture
from ppl_mixtures.estimators.base import BaseMixture
from ppl_mixtures.estimators.mixtures import constructor_arguments
from ppl_mixtures.estimators.settings import read_prior
from ppl_mixtures.inference.counts import CountFamily
from ppl_mixtures.inference.family import Family
from ppl_mixtures.tables import Table, check_count_table, read_counts
from ppl_mixtures.trees import Tree


class DirichletTreeMultinomialMixture(BaseMixture):
    """A mixture of Dirichlet-tree-multinomial laws, for rows of counts, dense or sparse.

    Each row's total is taken as given. The arguments are those of `NestedDirichletMixture`, and
    `prior="weak"` is a half-Cauchy on the square root of each concentration.

    >>> random = np.random.default_rng(0)
    >>> shares = np.vstack([random.dirichlet([30, 5, 5], 200), random.dirichlet([5, 5, 30], 100)])
    >>> DirichletTreeMultinomialMixture(random_state=0).fit(random.multinomial(40, shares)).n_components_
    2
    """

    _composition = True
    _read_table = staticmethod(read_counts)
    # The search is by component splitting, and has none of the other methods' settings.
    method, annealing, order = "variational", None, 1

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        tree: Any = "learn",
        prior: Any = "weak",
        criterion: str = "message_length",
        max_components: int = 50,
        n_init: int = 1,
        tol: float = 1e-4,
        max_iter: int | None = None,
        warm_start: bool = False,
        progress: bool | None = None,
        random_state: Any = None,
    ) -> None:
        self.__dict__.update(constructor_arguments(locals()))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def distribution_given(self, total_count: Any) -> Mixture:
        """The mixture for rows with this total, or with one total each. `distribution_` has the median's."""
        family: Any = self._fit.family
        totals = total_count if np.ndim(total_count) == 0 else np.asarray(total_count)[..., None]
        return Mixture(self.weights_, family.components(self._fit.parameters, totals))

    @property
    def likelihood_(self) -> Mixture:
        """`distribution_`: a zero count is ordinary data. For other totals, see `distribution_given`."""
        return self.distribution_

    def _check_table(self, table: Table, weights: np.ndarray | None) -> None:
        check_count_table(table, weights)

    def _first_family(self, table: Table, tree: Tree, weights: np.ndarray | None) -> tuple[Family, int]:
        counts: Any = table.values if weights is None else table.values[weights > 0]
        totals = counts.sum(1)
        total = int(np.median(totals[totals > 0]))
        family = CountFamily(tree, read_prior(self.prior), np.ones(counts.shape[1]), total_count=total)
        return family, int(np.prod(counts.shape) - counts.nnz)
