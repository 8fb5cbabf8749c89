"""Reads a fit as a hierarchy: its components linked into larger clusters, and what sets each apart."""

from collections.abc import Callable
from numbers import Real
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jaxtyping import Array, Float, Int
from numpyro.distributions import Distribution, kl_divergence
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import squareform

from ppl_mixtures.distributions import (
    DirichletTreeMultinomial,
    bhattacharyya_distance,
    hellinger_distance,
    pairwise,
)
from ppl_mixtures.estimators.contrasts import contrast_table
from ppl_mixtures.estimators.posterior import PosteriorMixture
from ppl_mixtures.estimators.settings import one_of, probability, whole_number

if TYPE_CHECKING:
    import pandas as pd

METRICS: dict[str, Callable[[Distribution, Distribution], Array]] = {
    "bhattacharyya": bhattacharyya_distance,
    "hellinger": hellinger_distance,
    "symmetric_kl": lambda p, q: kl_divergence(p, q) + kl_divergence(q, p),
}
LINKAGES = ("average", "complete", "single", "weighted")
"""SciPy's other rules assume Euclidean distances."""


class HierarchicalMixture(PosteriorMixture):
    """Compares the components' laws before any part is read as zero; for counts, those of the proportions."""

    def distances(self, metric: str = "bhattacharyya") -> Float[np.ndarray, "components components"]:
        """The distance between each two components: "bhattacharyya", "hellinger" or "symmetric_kl"."""
        divergence, laws = METRICS[one_of("metric", metric, METRICS)], self.components_
        with jax.enable_x64(True):
            table = pairwise(divergence, laws.prior if isinstance(laws, DirichletTreeMultinomial) else laws)
        upper = np.triu(np.asarray(table), 1)
        return upper + upper.T

    def hierarchy(
        self, metric: str = "bhattacharyya", method: str = "average"
    ) -> Float[np.ndarray, "merges 4"]:
        """A SciPy linkage over the components. It has no rows if there is only one.

        Args:
            metric: As in `distances`.
            method: The distance between two groups: "average", "complete", "single" or "weighted".
        """
        one_of("method", method, LINKAGES)
        distances = squareform(self.distances(metric))
        return linkage(distances, method) if len(distances) else np.empty((0, 4))

    def component_clusters(
        self, n_clusters: int | None = None, *, height: float | None = None, **linking: str
    ) -> Int[np.ndarray, " components"]:
        """Each component's cluster when the hierarchy is cut. Clusters are numbered by their first component.

        Args:
            n_clusters: How many to leave. With neither this nor `height`, each component is its own.
            height: Or the largest distance at which to merge.
            linking: The `metric` and `method` of `hierarchy`.
        """
        size, merges = self.n_components_, self.hierarchy(**linking)
        if n_clusters is not None and height is not None:
            raise ValueError(f"Both n_clusters={n_clusters!r} and height={height!r} were given; give one.")
        if height is not None:
            if not (isinstance(height, Real) and float(height) >= 0):
                raise ValueError(f"height={height!r} is not allowed; give a distance, 0 or more.")
            n_clusters = size - int((merges[:, 2] <= height).sum())
        n_clusters = size if n_clusters is None else whole_number("n_clusters", n_clusters)
        if n_clusters > size:
            raise ValueError(
                f"n_clusters={n_clusters} is more than the fit's {size} components; ask for fewer, or fit "
                f"with n_components={n_clusters}."
            )
        node = np.arange(size)
        for step, pair in enumerate(merges[: size - n_clusters, :2]):
            node[np.isin(node, pair)] = size + step
        return np.unique((node == node[:, None]).argmax(1), return_inverse=True)[1]

    def cut(
        self, X: Any, n_clusters: int | None = None, *, height: float | None = None, **linking: str
    ) -> Int[np.ndarray, " rows"]:
        """Each row's likeliest cluster among `component_clusters`, and -1 for a wholly empty row."""
        chances = self.predict_proba(X) @ self._members(n_clusters, height, linking)
        return np.where(np.isnan(chances[:, 0]), -1, chances.argmax(1))

    def contrasts(
        self,
        X: Any,
        n_clusters: int | None = None,
        *,
        height: float | None = None,
        level: float = 0.9,
        sample_weight: Any = None,
        random_state: Any = None,
        **linking: str,
    ) -> "pd.DataFrame":
        """Which branches set each cluster apart: one line for each cluster and branch, the strongest first.

        Args:
            X: The table that was fitted, or the draws that `to_arviz` made from it.
            n_clusters: Where to cut, as in `component_clusters`.
            height: The same, by distance.
            level: The posterior probability of the equal-tailed intervals.
            sample_weight: As in `to_arviz`.
            random_state: As in `to_arviz`.
            **linking: The `metric` and `method` of `hierarchy`.

        Returns:
            `share` is the branch's mean share of its parent in the cluster, `others` that in the rest of the
            mixture, and `difference` the first less the second. `separation` is the difference in standard
            deviations between rows. `_low` and `_high` columns bound the intervals.
        """
        level, members = probability("level", level), self._members(n_clusters, height, linking)
        draws = self._draws(X, sample_weight, random_state)
        estimate = self.weights_, self.concentration_.to_numpy()
        return contrast_table(
            self.tree_, members, estimate, (draws["weights"], draws["concentration"]), level
        )

    def _members(
        self, n_clusters: int | None, height: float | None, linking: dict[str, str]
    ) -> Float[np.ndarray, "components clusters"]:
        clusters = self.component_clusters(n_clusters, height=height, **linking)
        return np.eye(clusters.max() + 1)[clusters]

    def _draws(self, X: Any, sample_weight: Any = None, random_state: Any = None) -> dict[str, np.ndarray]:
        """The posterior by site, chains joined. X is the fitted table, or what `to_arviz` returned."""
        from xarray import DataTree

        if not isinstance(X, DataTree):
            extras: dict[str, Any] = {"log_likelihood": False, "predictive_draws": 0}
            X = self.to_arviz(X, sample_weight=sample_weight, random_state=random_state, **extras)
        posterior = X["posterior"]
        if posterior.attrs.get("fit_log_likelihood") != self.log_likelihood_:
            raise ValueError(
                "The draws in X come from another fit; pass this fit's to_arviz(X), or the table that it was "
                "fitted to."
            )
        return {name: np.concatenate(posterior[name].to_numpy()) for name in self.site_values()}
