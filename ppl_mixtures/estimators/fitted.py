"""What a fitted mixture tells: its parameters, how the fit went, and scores for new rows."""

from typing import TYPE_CHECKING, Union

import jax
import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike
from numpyro.distributions import Distribution
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state

from ppl_mixtures.aliases import LimitsLike, Seed, TableLike
from ppl_mixtures.distributions import Mixture
from ppl_mixtures.estimators.settings import whole_number
from ppl_mixtures.families import Censored
from ppl_mixtures.result import FitResult
from ppl_mixtures.search.clusters.joining import Join
from ppl_mixtures.search.criteria import tree_length, units_length
from ppl_mixtures.search.search import EVIDENCE, Move
from ppl_mixtures.tables import Columns, Table, read_weights
from ppl_mixtures.trees import Tree

if TYPE_CHECKING:
    import pandas as pd

MAX_SAMPLED_CELLS = 2**29
"""Four gigabytes."""


class FittedMixture:
    """The results of `fit`. Components are numbered by falling weight."""

    n_components: int | str
    criterion: str
    n_jobs: int | None
    progress: bool | None
    random_state: Seed

    def __sklearn_is_fitted__(self) -> bool:
        return "_result" in vars(self)

    @property
    def result_(self) -> FitResult:
        """The family, the parameters and the record of the search, as one object."""
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet; call fit(X) first.")
        return self._result

    @result_.setter
    def result_(self, result: FitResult) -> None:
        self._result = result

    @property
    def n_components_(self) -> int:
        """The number of components."""
        return len(self.weights_)

    @property
    def weights_(self) -> Float[np.ndarray, " components"]:
        """The components' weights."""
        return self.result_.parameters["weights"]

    @property
    def tree_(self) -> Tree:
        """The tree, with its leaves in the table's column order."""
        return self.result_.family.tree

    @property
    def components_(self) -> Distribution:
        """The components as one distribution, of batch shape `(n_components_,)`."""
        return self.result_.family.components(self.result_.parameters)

    @property
    def distribution_(self) -> Mixture:
        """The mixture in the table's column order, before any part is read as zero.

        Positive vectors are in the table's units, and compositions sum to 1.
        """
        return Mixture(self.weights_, self.components_)

    @property
    def likelihood_(self) -> Mixture:
        """`distribution_` with its zeros. Its `log_prob` is `score_samples`, once compositions sum to 1."""
        return Mixture(self.weights_, self.result_.family.observed_components(self.result_.parameters))

    @property
    def concentration_(self) -> "pd.DataFrame":
        """Each component's concentration on each branch."""
        return self._by_branch(self.result_.parameters["concentration"])

    @property
    def lost_(self) -> "pd.DataFrame":
        """Each component's dropout probability: the chance that a branch reads zero, whatever its size."""
        parameters = self.result_.parameters
        return self._by_branch(parameters.get("lost", np.zeros_like(parameters["concentration"])))

    @property
    def detection_limit_(self) -> "pd.Series":
        """Each column's detection limit in the units of X; the median, if its cells had their own."""
        family = self.result_.family
        return self._by_leaf(
            family.limits.by_column if isinstance(family, Censored) else 1.0, "detection_limit"
        )

    @property
    def n_zeros_(self) -> int:
        """The number of zeros that the fit met."""
        return self.result_.summary.n_zeros

    @property
    def n_missing_(self) -> int:
        """The number of missing cells that the fit met, outside wholly empty rows."""
        return self.result_.summary.n_missing

    @property
    def converged_(self) -> bool:
        """Whether the final run met `tol` within `max_iter` steps."""
        return self.result_.summary.converged

    @property
    def history_(self) -> Float[np.ndarray, " steps"]:
        """The objective at each step of the winning run: the log likelihood plus the log prior."""
        return np.array(self.result_.summary.history)

    @property
    def n_iter_(self) -> int:
        """The length of `history_`."""
        return len(self.result_.summary.history)

    @property
    def log_likelihood_(self) -> float:
        """The log likelihood of all the fitted rows."""
        return self.result_.summary.log_likelihood

    @property
    def message_length_(self) -> float:
        """The length in nats of the message that states the mixture and the rows. Shorter is better."""
        return self.result_.summary.message_length

    @property
    def bic_(self) -> float:
        """The Bayesian information criterion, with twice `tree_length_` added. Lower is better."""
        return self.result_.summary.bic

    @property
    def tree_length_(self) -> float:
        """The nats of `message_length_` that state a learned tree. A tree that was given costs nothing."""
        return tree_length(self.result_.family, self.result_.learned)

    @property
    def units_length_(self) -> float:
        """The nats of `message_length_` that state learned units. Units that were given cost nothing."""
        return units_length(self.result_.family, self.result_.summary.n_rows, self.result_.learned)

    @property
    def moves_(self) -> "pd.DataFrame":
        """Every move that the search tried, with the criterion in nats on the rows that it searched."""
        import pandas as pd

        return pd.DataFrame(self.result_.moves, columns=list(Move._fields))

    @property
    def selection_(self) -> "pd.Series":
        """The best value of the criterion, in nats, for each number of components tried.

        "auto" may end at a size that is not the lowest. `selection_.attrs["joins"]` then says why, in words.
        `compare_sizes` adds each size's held-out density.
        """
        lengths = self.moves_.groupby("n_components")["length"].min()
        if len(lengths) and not self.result_.summary.from_format_1:
            lengths[self.n_components_] = self.bic_ / 2 if self.criterion == "bic" else self.message_length_
        lengths.attrs["joins"] = [join.explain() for join in self.result_.clustering.joins]
        return lengths

    @property
    def close_sizes_(self) -> list[int]:
        """The neighbouring numbers of components that are about as good as the one that was chosen.

        The criterion came within 3 nats of choosing them, or a verdict in `joins_` was narrow.
        """
        size, joins = self.n_components_, self.result_.clustering.joins
        close = {size + 1 if join.joined else size - 1 for join in joins if join.is_close}
        if not any(join.joined for join in joins):
            scores = {other: length + EVIDENCE * other for other, length in self.selection_.items()}
            neighbours = scores.keys() & {size - 1, size + 1}
            close |= {other for other in neighbours if abs(scores[other] - scores[size]) < EVIDENCE}
        return sorted(close)

    @property
    def joins_(self) -> "pd.DataFrame":
        """Each group of the search's components that had no clear valley, and whether "auto" joined it.

        `weight` is its share of the rows. `valley` is the density between its two sides, over the least that
        one cluster could have there. `saving` is the nats by which one multivariate t states it more briefly.
        """
        import pandas as pd

        return pd.DataFrame(self.result_.clustering.joins, columns=list(Join._fields)).astype(
            {"saving": float}
        )

    @property
    def n_outliers_(self) -> int:
        """How many gross outliers "auto" set aside. They count in `log_likelihood_` all the same."""
        return round(self.result_.clustering.n_outliers)

    @property
    def n_features_in_(self) -> int:
        """The number of columns."""
        return len(self.result_.columns.names)

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of the columns, if they had any."""
        if not self.result_.columns.named:
            raise AttributeError("The fitted table had no column names.")
        return np.array(self.result_.columns.names, object)

    def predict(self, X: TableLike, *, detection_limit: LimitsLike = None) -> Int[np.ndarray, " rows"]:
        """Each row's likeliest component.

        Parameters
        ----------
        X : table of shape (rows, parts)
            Its columns are matched to the fitted ones by name.
        detection_limit : float, list, dict or table like X, optional
            The limits of these rows, if they are not the fit's.

        Returns
        -------
        ndarray of shape (rows,)
            The components' numbers, and -1 for a wholly empty row.
        """
        table = self.read_table(X, self.result_.columns, detection_limit)
        return table.realign(self.result_.labels(table.values, self.n_jobs), -1)

    def is_outlier(self, X: TableLike, *, detection_limit: LimitsLike = None) -> Bool[np.ndarray, " rows"]:
        """Whether each row lies so far outside every component that "auto" would set it aside.

        Parameters
        ----------
        X : table of shape (rows, parts)
        detection_limit : float, list, dict or table like X, optional
            The limits of these rows, if they are not the fit's.

        Returns
        -------
        ndarray of shape (rows,)
            It is False throughout if `n_components` is not "auto", or if over a tenth of the fitted rows
            were that far out, since the fit then sets nothing aside.
        """
        table = self.read_table(X, self.result_.columns, detection_limit)
        return table.realign(self.result_.outliers(table.values, self.n_jobs), False)

    def predict_proba(
        self, X: TableLike, *, detection_limit: LimitsLike = None
    ) -> Float[np.ndarray, "rows components"]:
        """Each row's chance of belonging to each component, also called the component's responsibility.

        Parameters
        ----------
        X : table of shape (rows, parts)
        detection_limit : float, list, dict or table like X, optional
            The limits of these rows, if they are not the fit's.

        Returns
        -------
        ndarray of shape (rows, components)
            Rows that add up to 1, and NaN for a wholly empty row.
        """
        table = self.read_table(X, self.result_.columns, detection_limit)
        return table.realign(self.result_.responsibilities(table.values, self.n_jobs), np.nan)

    def score_samples(
        self, X: TableLike, *, detection_limit: LimitsLike = None
    ) -> Float[np.ndarray, " rows"]:
        """Each row's log density.

        For compositions it is the density of the row divided by its sum, with respect to all its parts but
        one. A row with zeros scores their probability times the density of its other parts.

        Parameters
        ----------
        X : table of shape (rows, parts)
        detection_limit : float, list, dict or table like X, optional
            The limits of these rows, if they are not the fit's.

        Returns
        -------
        ndarray of shape (rows,)
            The log densities in nats, and NaN for a wholly empty row.
        """
        table = self.read_table(X, self.result_.columns, detection_limit)
        return table.realign(self.result_.log_densities(table.values, self.n_jobs), np.nan)

    def score(
        self,
        X: TableLike,
        y: object = None,
        sample_weight: ArrayLike | None = None,
        *,
        detection_limit: LimitsLike = None,
    ) -> float:
        """The mean of `score_samples` over the rows that are not empty, weighted by any `sample_weight`."""
        table = self.read_table(X, self.result_.columns, detection_limit)
        scores = self.result_.log_densities(table.values, self.n_jobs)
        return float(np.average(scores, weights=read_weights(sample_weight, table)))

    def sample(
        self, n_samples: int = 1, random_state: Seed = None
    ) -> tuple[Union[np.ndarray, "pd.DataFrame"], Int[np.ndarray, " rows"]]:
        """Simulates rows from the fit, with zeros if the fitted table had any.

        Parameters
        ----------
        n_samples : int
            The number of rows.
        random_state : int, RandomState or None
            By default the estimator's.

        Returns
        -------
        X : ndarray, or DataFrame if the fitted table had names
        labels : ndarray of shape (n_samples,)
            The component that each row came from.

        Raises
        ------
        ValueError
            If the rows would take over 4 GB.
        """
        if (n_cells := whole_number("n_samples", n_samples) * self.n_features_in_) > MAX_SAMPLED_CELLS:
            raise ValueError(
                f"n_samples={n_samples:,} would take {8 * n_cells // 2**30:,} GB, past the limit of "
                f"{8 * MAX_SAMPLED_CELLS // 2**30} GB; draw fewer rows at a time."
            )
        random = check_random_state(self.random_state if random_state is None else random_state)
        with jax.enable_x64(True):
            key, shape = jax.random.key(random.randint(2**31)), (int(n_samples),)
            mixture = Mixture(
                self.weights_, self.result_.family.simulated_components(self.result_.parameters)
            )
            draws, [labels] = jax.tree.map(np.array, mixture.sample_with_intermediates(key, shape))
        if self.result_.columns.named:
            import pandas as pd

            draws = pd.DataFrame(draws, columns=list(self.result_.columns.names))
        return draws, labels

    def read_table(
        self, X: TableLike, like: Columns | None = None, detection_limit: LimitsLike = None
    ) -> Table:
        """X as the family's rows, with its columns in the order of `like` if that is given."""
        raise NotImplementedError

    def _by_branch(self, values: np.ndarray) -> "pd.DataFrame":
        import pandas as pd

        branches = pd.Index(self.tree_.branches, name="branch")
        return pd.DataFrame(values, columns=branches).rename_axis("component")

    def _by_leaf(self, values: ArrayLike | None, name: str) -> "pd.Series":
        import pandas as pd

        return pd.Series(values, pd.Index(self.tree_.leaves, name="part"), name=name)
