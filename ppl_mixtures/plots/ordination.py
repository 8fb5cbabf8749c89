"""The rows on their first two principal components, with the mixture's clusters."""

from typing import TYPE_CHECKING, Literal

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.patheffects import withStroke
from matplotlib.typing import ColorType
from numpy.typing import ArrayLike
from sklearn.decomposition import PCA

from ppl_mixtures.aliases import TableLike
from ppl_mixtures.estimators.base import BaseMixture
from ppl_mixtures.estimators.counts import DirichletTreeMultinomialMixture
from ppl_mixtures.estimators.settings import one_of
from ppl_mixtures.plots.names import BranchNames
from ppl_mixtures.plots.rows import Cells, shown_rows
from ppl_mixtures.plots.style import (
    Style,
    component_names,
    literal,
    look,
    mixture,
    new_axes,
    short,
    side_legend,
)

if TYPE_CHECKING:
    import pandas as pd

Transform = Literal["hellinger", "log_ratio", "log"]
TRANSFORMS = {
    "hellinger": "square roots of the shares",
    "log_ratio": "centred log ratios",
    "log": "standardized logs",
}
OUTLINED = 0.8
"""The share of a cluster's rows that its ellipse holds."""


def plot_ordination(
    fit: BaseMixture,
    X: TableLike,
    *,
    groups: ArrayLike | None = None,
    transform: Transform | None = None,
    taxonomy: "pd.DataFrame | None" = None,
    ax: Axes | None = None,
) -> Axes:
    """The rows on their first two principal components, with an ellipse round 80% of each cluster.

    The axes owe nothing to the fit, so they do not flatter it. Each names the parts that pull hardest on it.

    Parameters
    ----------
    fit : mixture
        Any of the three, fitted.
    X : table of shape (rows, parts)
        Of a long table, up to 3,000 evenly spaced rows are shown.
    groups : array of shape (rows,), optional
        Known labels by which to colour the rows, in place of their components.
    transform : {"hellinger", "log_ratio", "log"}, optional
        The square roots of the shares, their centred log ratios, or the standardized logs of the values. By
        default "log" for positive vectors, "log_ratio" for compositions without zeros, and otherwise
        "hellinger". Under a log, a zero is drawn at half of its column's least positive value.
    taxonomy : DataFrame, optional
        A table as `Tree.from_taxonomy` takes it. Each part is then named with its narrowest taxon.
    ax : Axes, optional
        Where to draw. By default on a new figure.

    Returns
    -------
    Axes

    References
    ----------
    .. [Legendre] P. Legendre and E. D. Gallagher (2001). Ecologically meaningful transformations for
       ordination of species data. Oecologia 129, 271-280.
    .. [Aitchison] J. Aitchison (1983). Principal component analysis of compositional data. Biometrika 70,
       57-65.
    """
    rows = shown_rows(mixture(fit), X, groups)
    if len(rows.values) < 3:
        raise ValueError(f"An ordination needs at least 3 rows, and X has {len(rows.values)}.")
    if transform is None:
        has_zeros = isinstance(fit, DirichletTreeMultinomialMixture) or (rows.values == 0).any()
        transform = (
            "log" if fit.result_.family.units is not None else "hellinger" if has_zeros else "log_ratio"
        )
    description = TRANSFORMS[one_of("transform", transform, TRANSFORMS)]
    names = BranchNames(fit.tree_, np.ones(fit.n_features_in_), taxonomy)
    pca = PCA(2, random_state=0)
    points = pca.fit_transform(_transformed(rows.values, transform))

    ax = new_axes(ax, height=4.8)
    clusters = component_names(fit.weights_)
    series, labels = (rows.components, clusters) if rows.groups is None else (rows.groups, rows.group_names)
    style: Style = {"markersize": 4 if len(points) < 300 else 3, "markeredgewidth": 0, "alpha": 0.75}
    for index in np.unique(series):
        label = literal(short(labels[index], 24)).replace(
            "_", " "
        )  # A legend skips labels that start with _.
        ax.plot(*points[series == index].T, linestyle="", label=label, **style, **look(index))
    for k in np.unique(rows.components):
        _outline(
            ax, points[rows.components == k], str(k), look(k)["color"] if rows.groups is None else "0.25"
        )
    for number, (axis, loadings) in enumerate(zip((ax.xaxis, ax.yaxis), pca.components_, strict=True)):
        falling, rising = (
            literal(short(names.part(part), 30)) for part in (loadings.argmin(), loadings.argmax())
        )
        pulls = [f"← {falling}"] * int(loadings.min() < 0) + [f"{rising} →"]
        title = f"PC{number + 1}, {pca.explained_variance_ratio_[number]:.0%} of the variance"
        axis.set_label_text(f"{title}\n{'      '.join(pulls)}", fontsize=8)
    ax.set_aspect("equal", "datalim")
    ax.tick_params(labelsize=8)
    ax.set_title(f"Principal components of the {description}", fontsize=9)
    side_legend(ax, "component\n(weight)" if rows.groups is None else None)
    return ax


def _transformed(values: Cells, transform: Transform) -> Cells:
    """The coordinates of the rows. A missing cell is put at its column's median."""
    values = np.where(np.isnan(values), np.ma.median(np.ma.masked_invalid(values), 0).filled(0), values)
    if transform == "hellinger":
        return np.sqrt(values / values.sum(1, keepdims=True))
    least = np.min(values, 0, where=values > 0, initial=values.max())
    logs = np.log(np.maximum(values, least / 2))
    if transform == "log_ratio":
        return logs - logs.mean(1, keepdims=True)
    return (logs - logs.mean(0)) / np.maximum(logs.std(0), 1e-9)


def _outline(ax: Axes, points: Float[np.ndarray, "rows 2"], name: str, color: ColorType) -> None:
    """Numbers a cluster at its centre, and draws the covariance ellipse that holds most of its rows."""
    centre = points.mean(0)
    if len(points) >= 5:
        standard, lengths, directions = np.linalg.svd(points - centre, full_matrices=False)
        radius = np.quantile(np.linalg.norm(standard, axis=1), OUTLINED)
        angles = np.linspace(0, 2 * np.pi, 100)
        ellipse = centre + radius * np.column_stack([np.cos(angles), np.sin(angles)]) * lengths @ directions
        ax.plot(*ellipse.T, color=color, linewidth=0.9, label=f"_ellipse {name}")
    halo = [withStroke(linewidth=2.5, foreground="white")]
    ax.text(centre[0], centre[1], name, ha="center", va="center", fontweight="bold", path_effects=halo)
