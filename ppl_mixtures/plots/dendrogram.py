"""The hierarchy of the components."""

from matplotlib.axes import Axes
from scipy.cluster.hierarchy import dendrogram

from ppl_mixtures.estimators.base import BaseMixture
from ppl_mixtures.estimators.hierarchies import Linkage, Metric
from ppl_mixtures.plots.style import component_names, look, mixture, new_axes

DISTANCES = {
    "bhattacharyya": "Bhattacharyya distance",
    "hellinger": "Hellinger distance",
    "symmetric_kl": "symmetric KL divergence",
}


def plot_dendrogram(
    fit: BaseMixture,
    n_clusters: int | None = None,
    *,
    metric: Metric = "bhattacharyya",
    method: Linkage = "average",
    ax: Axes | None = None,
) -> Axes:
    """The dendrogram of `fit.hierarchy(metric, method)`, which links the components into clusters.

    Parameters
    ----------
    fit : mixture
        Any of the three, fitted.
    n_clusters : int, optional
        Where to cut it, with a dashed line.
    metric, method
        As in `hierarchy`.
    ax : Axes, optional
        Where to draw. By default on a new figure.

    Returns
    -------
    Axes
    """
    merges, size = mixture(fit).hierarchy(metric, method), fit.n_components_
    clusters = fit.component_clusters(n_clusters, metric=metric, method=method)
    ax = new_axes(ax, 6.5, max(2.5, 1 + 0.28 * size))
    alone: dict[str, list] = {"icoord": [], "dcoord": [], "leaves": [0]}
    shape = dendrogram(merges, no_plot=True) if size > 1 else alone
    for places, heights in zip(shape["icoord"], shape["dcoord"], strict=True):
        lines = [(place - 5) / 10 for place in places]  # SciPy's leaves are at 5, 15, ...
        ax.plot(heights, lines, color="0.3")
    for line, k in enumerate(shape["leaves"]):
        ax.plot(0, line, clip_on=False, zorder=3, **look(k))
    names = component_names(fit.weights_)
    if n_clusters is not None and size > 1:
        steps = [0, *merges[:, 2], 1.1 * merges[-1, 2]]
        ax.axvline(sum(steps[size - n_clusters :][:2]) / 2, color="0.5", linestyle="--")
        names = [f"{name}, cluster {cluster}" for cluster, name in zip(clusters, names, strict=True)]
    ax.set_yticks(range(size), [names[k] for k in shape["leaves"]])
    ax.tick_params(axis="y", length=0, pad=8)
    ax.spines["left"].set_visible(False)
    ax.set(xlim=(0, None), ylim=(size - 0.5, -0.5), ylabel="component (weight)")
    ax.set_xlabel(f"{DISTANCES[metric]}, {method} linkage")
    return ax
