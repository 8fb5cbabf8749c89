"""What a fitted mixture tells: its parameters, how the fit went, and scores for new rows."""

from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jaxtyping import Float, Int
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state

from ppl_mixtures.distributions import Mixture
from ppl_mixtures.distributions.censored import ZeroCensored
from ppl_mixtures.estimators.record import Record
from ppl_mixtures.estimators.settings import whole_number
from ppl_mixtures.inference.rows import Rows, rows_of
from ppl_mixtures.inference.sweep import likeliest, log_densities, responsibilities
from ppl_mixtures.selection.search import Move
from ppl_mixtures.tables import Table, read_table, read_weights
from ppl_mixtures.trees import Tree

if TYPE_CHECKING:
    import pandas as pd


class FittedMixture:
    """The results of `fit`. Components are numbered by falling weight."""

    random_state: Any
    _record: Record
    _read_table: Any = staticmethod(read_table)

    def __sklearn_is_fitted__(self) -> bool:
        return "_record" in vars(self)

    @property
    def _fit(self) -> Record:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet; call fit(X) first.")
        return self._record

    @property
    def n_components_(self) -> int:
        """The number of components."""
        return len(self.weights_)

    @property
    def weights_(self) -> Float[np.ndarray, " components"]:
        """The components' weights."""
        return self._fit.parameters.weights

    @property
    def tree_(self) -> Tree:
        """The tree, with its leaves in the table's column order."""
        return self._fit.family.tree

    @property
    def components_(self) -> Any:
        """The components as one distribution, of batch shape `(n_components_,)`."""
        return self._fit.family.components(self._fit.parameters)

    @property
    def distribution_(self) -> Mixture:
        """The mixture in the table's column order, before any part is read as zero.

        Positive vectors are in the table's units, and compositions sum to 1.
        """
        return Mixture(self.weights_, self.components_)

    @property
    def likelihood_(self) -> Mixture:
        """`distribution_` with its zeros. Its `log_prob` is `score_samples`, once compositions sum to 1."""
        lost = self._fit.parameters.lost
        censored = ZeroCensored(self.components_, self._fit.family.limits, 0.0 if lost is None else lost)
        return Mixture(self.weights_, censored)

    @property
    def concentration_(self) -> "pd.DataFrame":
        """Each component's concentration on each branch."""
        return self._by_branch(self._fit.parameters.concentration)

    @property
    def lost_(self) -> "pd.DataFrame":
        """Each component's chance of losing each branch, whatever its size."""
        _, a, _, lost = self._fit.parameters
        return self._by_branch(np.zeros_like(a) if lost is None else lost)

    @property
    def detection_limit_(self) -> "pd.Series":
        """Each column's detection limit; for compositions, as a share of the row."""
        return self._by_leaf(self._fit.family.limits, "detection_limit")

    @property
    def n_zeros_(self) -> int:
        """The number of zeros that the fit met."""
        return self._fit.n_zeros

    @property
    def converged_(self) -> bool:
        """Whether the final run met `tol` within `max_iter` steps."""
        return self._fit.converged

    @property
    def history_(self) -> Float[np.ndarray, " steps"]:
        """The objective at each step of the winning run: the log likelihood plus the log prior."""
        return np.array(self._fit.history)

    @property
    def n_iter_(self) -> int:
        """The length of `history_`."""
        return len(self._fit.history)

    @property
    def log_likelihood_(self) -> float:
        """The log likelihood of all the fitted rows."""
        return self._fit.log_likelihood

    @property
    def message_length_(self) -> float:
        """The length in nats of the message that states the mixture and the rows. Shorter is better."""
        return self._fit.message_length

    @property
    def bic_(self) -> float:
        """The Bayesian information criterion. Lower is better."""
        return self._fit.bic

    @property
    def moves_(self) -> "pd.DataFrame":
        """Every move that the search tried, with the criterion in nats on the rows that it searched."""
        import pandas as pd

        return pd.DataFrame(self._fit.moves, columns=list(Move._fields))

    @property
    def selection_(self) -> "pd.Series":
        """The best value of the criterion, in nats, for each number of components tried."""
        return self.moves_.groupby("n_components")["length"].min()

    @property
    def n_features_in_(self) -> int:
        """The number of columns."""
        return len(self._fit.columns.names)

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of the columns, if they had any."""
        if not self._fit.columns.named:
            raise AttributeError("The fitted table had no column names.")
        return np.array(self._fit.columns.names, object)

    def predict(self, X: Any) -> Int[np.ndarray, " rows"]:
        """Each row's likeliest component, and -1 for a wholly empty row."""
        table, rows = self._read(X)
        return table.realign(likeliest(rows, self._fit.parameters), -1)

    def predict_proba(self, X: Any) -> Float[np.ndarray, "rows components"]:
        """Each row's chance of belonging to each component, and NaN for a wholly empty row."""
        table, rows = self._read(X)
        return table.realign(responsibilities(rows, self._fit.parameters), np.nan)

    def score_samples(self, X: Any) -> Float[np.ndarray, " rows"]:
        """Each row's log density, and NaN for a wholly empty row.

        For compositions it is the density of the row divided by its sum, with respect to all its parts but
        one. A row with zeros scores their probability times the density of its other parts.
        """
        table, rows = self._read(X)
        return table.realign(log_densities(rows, self._fit.parameters), np.nan)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean of `score_samples` over the rows that are not empty."""
        table, rows = self._read(X)
        scores = log_densities(rows, self._fit.parameters)
        return float(np.average(scores, weights=read_weights(sample_weight, table)))

    def sample(self, n_samples: int = 1, random_state: Any = None) -> tuple[Any, Int[np.ndarray, " rows"]]:
        """Rows drawn from `distribution_`, as a DataFrame if the table had names, and their components."""
        random = check_random_state(self.random_state if random_state is None else random_state)
        with jax.enable_x64(True):
            key, shape = jax.random.key(random.randint(2**31)), (whole_number("n_samples", n_samples),)
            draws, [labels] = jax.tree.map(np.array, self.distribution_.sample_with_intermediates(key, shape))
        if self._fit.columns.named:
            import pandas as pd

            draws = pd.DataFrame(draws, columns=list(self._fit.columns.names))
        return draws, labels

    def _read(self, X: Any) -> tuple[Table, Rows]:
        table = self._read_table(X, like=self._fit.columns)
        return table, rows_of(self._fit.family, table.values, once=True)

    def _by_branch(self, values: np.ndarray) -> "pd.DataFrame":
        import pandas as pd

        branches = pd.Index(self.tree_.branches, name="branch")
        return pd.DataFrame(values[:, : len(branches)], columns=branches).rename_axis("component")

    def _by_leaf(self, values: Any, name: str) -> "pd.Series":
        import pandas as pd

        return pd.Series(values, pd.Index(self.tree_.leaves, name="part"), name=name)
