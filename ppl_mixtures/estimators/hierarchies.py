"""The methods that read a fit as a hierarchy: its components linked into clusters, and what sets each apart.

They compare the components before any part is read as zero and, for counts, the unseen proportions.
"""

from collections.abc import Callable
from numbers import Real
from typing import TYPE_CHECKING, Literal, Union

import jax
import numpy as np
from jaxtyping import Array, Float, Int
from numpy.typing import ArrayLike
from numpyro.distributions import Distribution, kl_divergence
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import squareform

from ppl_mixtures.aliases import Seed, TableLike
from ppl_mixtures.distributions import (
    DirichletTreeMultinomial,
    bhattacharyya_distance,
    hellinger_distance,
    pairwise,
)
from ppl_mixtures.estimators.contrasts import contrast_table
from ppl_mixtures.estimators.fitted import FittedMixture
from ppl_mixtures.estimators.posterior import posterior_draws
from ppl_mixtures.estimators.settings import one_of, probability, whole_number

if TYPE_CHECKING:
    import pandas as pd
    from xarray import DataTree

Metric = Literal["bhattacharyya", "hellinger", "symmetric_kl"]
Linkage = Literal["average", "complete", "single", "weighted"]

METRICS: dict[str, Callable[[Distribution, Distribution], Array]] = {
    "bhattacharyya": bhattacharyya_distance,
    "hellinger": hellinger_distance,
    "symmetric_kl": lambda p, q: kl_divergence(p, q) + kl_divergence(q, p),
}
LINKAGES = ("average", "complete", "single", "weighted")
"""SciPy's other rules assume Euclidean distances."""


def distances(
    self: FittedMixture, metric: Metric = "bhattacharyya"
) -> Float[np.ndarray, "components components"]:
    """The distance between each two components.

    Parameters
    ----------
    metric : {"bhattacharyya", "hellinger", "symmetric_kl"}

    Returns
    -------
    ndarray of shape (components, components)
    """
    divergence, components = METRICS[one_of("metric", metric, METRICS)], self.components_
    if isinstance(components, DirichletTreeMultinomial):
        components = components.prior
    with jax.enable_x64(True):
        upper = np.triu(np.asarray(pairwise(divergence, components)), 1)
    return upper + upper.T


def hierarchy(
    self: FittedMixture, metric: Metric = "bhattacharyya", method: Linkage = "average"
) -> Float[np.ndarray, "merges 4"]:
    """Links the components into ever larger clusters.

    Parameters
    ----------
    metric : {"bhattacharyya", "hellinger", "symmetric_kl"}
        The distance between two components.
    method : {"average", "complete", "single", "weighted"}
        The distance between two groups of them.

    Returns
    -------
    ndarray of shape (components - 1, 4)
        A linkage, as `scipy.cluster.hierarchy` takes it.
    """
    one_of("method", method, LINKAGES)
    condensed = squareform(distances(self, metric))
    return linkage(condensed, method) if len(condensed) else np.empty((0, 4))


def component_clusters(
    self: FittedMixture,
    n_clusters: int | None = None,
    *,
    height: float | None = None,
    metric: Metric = "bhattacharyya",
    method: Linkage = "average",
) -> Int[np.ndarray, " components"]:
    """Each component's cluster when the hierarchy is cut.

    Parameters
    ----------
    n_clusters : int, optional
        How many clusters to leave. With neither this nor `height`, each component is its own.
    height : float, optional
        The largest distance at which to merge.
    metric, method
        As in `hierarchy`.

    Returns
    -------
    ndarray of shape (components,)
        The clusters, which are numbered by their first component.

    Raises
    ------
    ValueError
        If both cuts are given, or there are fewer components than `n_clusters`.
    """
    size, merges = self.n_components_, hierarchy(self, metric, method)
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
    self: FittedMixture,
    X: TableLike,
    n_clusters: int | None = None,
    *,
    height: float | None = None,
    metric: Metric = "bhattacharyya",
    method: Linkage = "average",
) -> Int[np.ndarray, " rows"]:
    """Each row's likeliest cluster when the hierarchy is cut.

    Parameters
    ----------
    X : table of shape (rows, parts)
    n_clusters, height, metric, method
        As in `component_clusters`.

    Returns
    -------
    ndarray of shape (rows,)
        The clusters, and -1 for a wholly empty row.
    """
    clusters = component_clusters(self, n_clusters, height=height, metric=metric, method=method)
    chances = self.predict_proba(X) @ np.eye(clusters.max() + 1)[clusters]
    return np.where(np.isnan(chances[:, 0]), -1, chances.argmax(1))


def contrasts(
    self: FittedMixture,
    X: Union[TableLike, "DataTree"],
    n_clusters: int | None = None,
    *,
    height: float | None = None,
    level: float = 0.9,
    sample_weight: ArrayLike | None = None,
    random_state: Seed = None,
    metric: Metric = "bhattacharyya",
    method: Linkage = "average",
) -> "pd.DataFrame":
    """Which branches set each cluster apart: one line for each cluster and branch, the strongest first.

    Parameters
    ----------
    X : table or DataTree
        The table that was fitted, or the draws that `to_arviz` made from it.
    n_clusters, height, metric, method
        As in `component_clusters`.
    level : float, default 0.9
        The posterior probability of the equal-tailed intervals.
    sample_weight, random_state
        As in `to_arviz`.

    Returns
    -------
    DataFrame
        `share` is the branch's mean share of its parent in the cluster, `others` that in the rest of the
        mixture, and `difference` the first less the second. `separation` is the difference in standard
        deviations between rows. The columns that end in `_low` and `_high` bound the intervals.
    """
    level = probability("level", level)
    clusters = component_clusters(self, n_clusters, height=height, metric=metric, method=method)
    draws = posterior_draws(self, X, sample_weight, random_state)
    estimate, members = (self.weights_, self.concentration_.to_numpy()), np.eye(clusters.max() + 1)[clusters]
    return contrast_table(self.tree_, members, estimate, (draws["weights"], draws["concentration"]), level)
