"""What a fit offers beyond its point estimate: a cross-check, posterior draws, and a start for NumPyro."""

import math
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpyro.infer import init_to_value
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from ppl_mixtures.checks import bridge, export
from ppl_mixtures.checks.cross_check import cross_check
from ppl_mixtures.checks.report import CrossCheck
from ppl_mixtures.estimators.fitted import FittedMixture
from ppl_mixtures.estimators.progress import Progress
from ppl_mixtures.estimators.settings import one_of, whole_number
from ppl_mixtures.inference.climb import evaluate
from ppl_mixtures.inference.rows import Rows, rows_of
from ppl_mixtures.tables import read_weights

if TYPE_CHECKING:
    from xarray import DataTree

FEWEST_DRAWS = 100


class PosteriorMixture(FittedMixture):
    """The posterior is conditional on the tree, the number of components, the units and `lost_`."""

    progress: bool | None

    def cross_check(
        self, X: Any, *, sample_weight: Any = None, nuts: bool = False, random_state: Any = None
    ) -> CrossCheck:
        """Runs the closed-form updates and SVI on the fitted rows, and compares their answers with the fit.

        Args:
            X: The table that was fitted.
            sample_weight: The weights that it was fitted with.
            nuts: Whether to run NUTS as well.
            random_state: By default the estimator's.

        Returns:
            A printable report, with `.agrees`, `.differences`, `.summary` and `.table`.
        """
        rows, _ = self._posterior_rows(X, sample_weight)
        with Progress(self.progress, "Cross-checking") as progress:
            return cross_check(
                rows, self._fit.parameters, nuts, self._generator(random_state), progress.update
            )

    def to_arviz(
        self,
        X: Any,
        draws: int = 1000,
        method: str = "calibrated",
        *,
        sample_weight: Any = None,
        log_likelihood: bool = True,
        predictive_draws: int = 50,
        random_state: Any = None,
    ) -> "DataTree":
        """Posterior draws for ArviZ, given the tree, the number of components, the units and `lost_`.

        Args:
            X: The table that was fitted. Rows that are empty or have no weight are left out of the result.
            draws: How many in all. Markov chains round it up to a multiple of four.
            method: "calibrated" and "nuts" have the posterior's spread. "mean_field" (the closed-form
                factors) and "svi" are too narrow, and serve for comparison.
            sample_weight: The weights that it was fitted with.
            log_likelihood: Whether to keep each row's log likelihood, which `loo` needs.
            predictive_draws: For how many of the draws to simulate a table; 0 for none.
            random_state: By default the estimator's.

        Returns:
            An `xarray.DataTree`. The sampler's diagnostics are in `sample_stats.attrs`.
        """
        one_of("method", method, export.METHODS)
        if whole_number("draws", draws) < FEWEST_DRAWS:
            raise ValueError(
                f"draws={draws} is too few to judge a sampler by; ask for {FEWEST_DRAWS} or more."
            )
        n_predictive = predictive_draws and min(
            whole_number("predictive_draws", predictive_draws, ", or 0"), draws
        )
        rows, positions = self._posterior_rows(X, sample_weight)
        self._require_fitted_rows(rows)
        export.refuse_huge(
            "log likelihood", bool(log_likelihood) * draws * len(positions), "log_likelihood=False"
        )
        export.refuse_huge(
            "predictive draws", n_predictive * math.prod(rows.values.shape), "predictive_draws=0"
        )

        fit, random = self._fit.parameters, self._generator(random_state)
        with Progress(self.progress, "Sampling") as progress:
            result = export.draw(method, rows, fit, draws, random, progress.update)
        if result.concern is not None:
            warnings.warn(result.concern, ConvergenceWarning, stacklevel=2)
        tree = export.to_datatree(
            rows, positions, fit, result, pointwise=log_likelihood, n_predictive=n_predictive, random=random
        )
        tree["posterior"].attrs["fit_log_likelihood"] = self.log_likelihood_
        return tree

    def site_values(self, scope: str | None = None) -> dict[str, np.ndarray]:
        """The fit by the site names of `ppl_mixtures.models`, under the prefix of a `scope` if given."""
        prefix = "" if scope is None else f"{scope}/"
        return {
            prefix + name: value.copy() for name, value in bridge.site_values(self._fit.parameters).items()
        }

    def init_strategy(self, scope: str | None = None) -> Callable[..., Any]:
        """A NumPyro init strategy that starts those sites at the fit, and all others as NumPyro would."""
        return init_to_value(values=self.site_values(scope))

    def model_arguments(self) -> dict[str, Any]:
        """The keywords that give the model in `ppl_mixtures.models` this fit's likelihood and priors."""
        return bridge.model_arguments(
            self._fit.family, self._fit.parameters, self._fit.parameters.lost is not None
        )

    def _posterior_rows(self, X: Any, sample_weight: Any) -> tuple[Rows, np.ndarray]:
        """The rows that count, and their positions in X."""
        family = self._fit.family
        if family.prior is None:
            raise ValueError(
                "A fit with prior=None has no posterior; fit with prior='weak', which gives almost the "
                "same estimate."
            )
        table = self._read_table(X, like=self._fit.columns)
        values, weights = table.values, read_weights(sample_weight, table)
        positions = np.arange(values.shape[0]) if table.kept is None else np.flatnonzero(table.kept)
        if weights is not None:
            values, positions, weights = values[weights > 0], positions[weights > 0], weights[weights > 0]
        return rows_of(family, values, weights), positions

    def _require_fitted_rows(self, rows: Rows) -> None:
        record = self._fit
        found = evaluate(rows, record.parameters).sums.log_likelihood
        slack = 1e-4 * record.n_rows + 0.01  # It lets through a table that was saved with fewer digits.
        if not (math.isclose(rows.count, record.n_rows) and abs(found - record.log_likelihood) < slack):
            raise ValueError(
                f"X has {rows.count:,.10g} rows with a log likelihood of {found:,.2f}, but the fit had "
                f"{record.n_rows:,.10g} with {record.log_likelihood:,.2f}; pass the X and sample_weight that "
                "were fitted, or fit again."
            )

    def _generator(self, random_state: Any) -> np.random.Generator:
        random = check_random_state(self.random_state if random_state is None else random_state)
        return np.random.default_rng(random.randint(2**31))
