"""The mixtures of compositions and of positive vectors."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ppl_mixtures.estimators.base import BaseMixture
from ppl_mixtures.estimators.settings import is_word
from ppl_mixtures.tables import Columns, per_column

if TYPE_CHECKING:
    import pandas as pd


class NestedDirichletMixture(BaseMixture):
    """A mixture of Nested Dirichlet (Dirichlet-tree) laws, for rows of proportions.

    Rows are divided by their sums, so proportions, percentages and parts per million give one fit.

    Args:
        n_components: A number, or "auto" to choose it.
        tree: A `Tree`, Newick text or its path, nested lists, "flat" (a Dirichlet mixture), "cascade"
            (generalized Dirichlet) or "learn".
        method: "variational" grows the mixture by splitting components. "em" fits each size in turn, and
            anneals. "closed_form" runs the published updates and splitting rule, which are slow.
        prior: "weak", a `Prior`, or None for maximum likelihood.
        detection_limit: The value below which a part reads zero, in the units of X: one number, one a
            column, or a dict by column. By default each column's smallest positive value.
        criterion: What chooses the size: "message_length" or "bic".
        max_components: Where "auto" stops.
        n_init: How many starts to try when the size is given.
        annealing: The rising exponents with which "em" softens the responsibilities; None for plain EM.
        order: 1 or 2, the order of the expansion in "closed_form".
        tol: The fit has converged when a step gains less than this many nats over all rows.
        max_iter: The most steps in the final run. By default 1,000, and 20,000 for "closed_form".
        warm_start: Climb from the last fit, with its size, tree and units, instead of searching again.
        progress: Whether to show progress. By default slow fits do, in a terminal or a notebook.
        random_state: A seed, a `RandomState` or None.

    >>> random = np.random.default_rng(0)
    >>> X = np.vstack([random.dirichlet([30, 10, 10], 200), random.dirichlet([10, 10, 30], 100)])
    >>> NestedDirichletMixture(random_state=0).fit(X).weights_.round(2).tolist()
    [0.67, 0.33]
    """

    _composition = True

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        tree: Any = "learn",
        method: str = "variational",
        prior: Any = "weak",
        detection_limit: Any = None,
        criterion: str = "message_length",
        max_components: int = 50,
        n_init: int = 1,
        annealing: Any = (0.8, 0.9),
        order: int = 1,
        tol: float = 1e-4,
        max_iter: int | None = None,
        warm_start: bool = False,
        progress: bool | None = None,
        random_state: Any = None,
    ) -> None:
        self.__dict__.update(constructor_arguments(locals()))


class InvertedBetaLiouvilleMixture(BaseMixture):
    """A mixture of Inverted Beta-Liouville laws, for rows of positive values whose totals matter.

    It takes the arguments of `NestedDirichletMixture`, where the tree is that of a row's direction, and one
    more. The published model is `tree="flat", units=None`.

    Args:
        units: "learn" finds a unit for each column, so that the columns' own units do not matter. None keeps
            the columns as they are. Or one positive number a column, in a list or a dict.

    >>> random = np.random.default_rng(0)
    >>> X = np.vstack([random.gamma([40, 9, 9], size=(200, 3)), random.gamma([9, 9, 40], size=(100, 3))])
    >>> InvertedBetaLiouvilleMixture(random_state=0).fit(X * [1, 1000, 1]).weights_.round(2).tolist()
    [0.67, 0.33]
    """

    _composition = False
    units: Any

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        tree: Any = "learn",
        units: Any = "learn",
        method: str = "variational",
        prior: Any = "weak",
        detection_limit: Any = None,
        criterion: str = "message_length",
        max_components: int = 50,
        n_init: int = 1,
        annealing: Any = (0.8, 0.9),
        order: int = 1,
        tol: float = 1e-4,
        max_iter: int | None = None,
        warm_start: bool = False,
        progress: bool | None = None,
        random_state: Any = None,
    ) -> None:
        self.__dict__.update(constructor_arguments(locals()))

    @property
    def units_(self) -> "pd.Series":
        """Each column's unit: `X / units_` follows the plain law."""
        return self._by_leaf(self._fit.family.units, "units")

    @property
    def _learns_units(self) -> bool:
        return is_word(self.units, "learn")

    def _first_units(self, columns: Columns) -> np.ndarray:
        if self.units is None or self._learns_units:
            return np.ones(len(columns.names))
        if isinstance(self.units, str):
            raise ValueError(
                f"units={self.units!r} is not allowed; give 'learn', None, or one number a column."
            )
        return np.nan_to_num(per_column(self.units, columns, "units"), nan=1.0)


def constructor_arguments(given: dict[str, Any]) -> dict[str, Any]:
    """A constructor's arguments, which scikit-learn wants stored untouched under their own names."""
    return {name: value for name, value in given.items() if name != "self"}
