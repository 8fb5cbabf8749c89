"""The table itself, with its rows grouped by component."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter
from numpy.typing import ArrayLike

from ppl_mixtures.aliases import TableLike
from ppl_mixtures.estimators.base import BaseMixture
from ppl_mixtures.estimators.counts import DirichletTreeMultinomialMixture
from ppl_mixtures.estimators.settings import whole_number
from ppl_mixtures.plots.dots import most_telling, omissions
from ppl_mixtures.plots.names import BranchNames
from ppl_mixtures.plots.rows import Cells, shown_rows, whole_totals
from ppl_mixtures.plots.style import literal, look, mixture, new_axes, percent, short
from ppl_mixtures.result import leaf_shares

if TYPE_CHECKING:
    import pandas as pd

GROUP_COLORS = [*colormaps["Set3"](range(12)), *colormaps["Dark2"](range(8))]
"""They differ from the components' colours, beside which they are drawn."""
NUMBER_WIDTH = 0.03
"""The share of the map's width that a component's number needs."""


def plot_heatmap(
    fit: BaseMixture,
    X: TableLike,
    *,
    groups: ArrayLike | None = None,
    standardize: bool | None = None,
    max_parts: int = 30,
    taxonomy: "pd.DataFrame | None" = None,
    ax: Axes | None = None,
) -> Axes:
    """A heat map with a line for each part and a column for each row, grouped by their likeliest component.

    Each part is placed by the component that has most of it. A missing cell is grey.

    Parameters
    ----------
    fit : mixture
        Any of the three, fitted.
    X : table of shape (rows, parts)
        Of a long table, up to 3,000 evenly spaced rows are shown.
    groups : array of shape (rows,), optional
        Known labels, which get a strip of their own under that of the components.
    standardize : bool, optional
        Whether to colour each part by its standard score, and not by its share of the row on a log scale.
        By default it is False for counts, and True for other tables.
    max_parts : int, default 30
        A wider table shows the parts whose shares differ most between components.
    taxonomy : DataFrame, optional
        A table as `Tree.from_taxonomy` takes it. Each part is then named with its narrowest taxon.
    ax : Axes, optional
        Where to draw. By default on a new figure.

    Returns
    -------
    Axes
    """
    tree, rows = mixture(fit).tree_, shown_rows(fit, X, groups)
    means = leaf_shares(tree, fit.result_.parameters["concentration"])
    overall = fit.weights_ @ means
    parts = most_telling(fit, means)[: whole_number("max_parts", max_parts)]
    parts = parts[np.lexsort([-overall[parts], means[:, parts].argmax(0)])]
    names = list(map(BranchNames(tree, overall, taxonomy).part, parts))
    if standardize is None:
        standardize = not isinstance(fit, DirichletTreeMultinomialMixture)
    values, units = rows.values[:, parts], fit.result_.family.units
    if units is None or not standardize:
        values = values / whole_totals(rows.values, means[rows.components] * (1 if units is None else units))

    # Within a component, rows go by their known group and then by the part that marks the component most.
    roots = np.sqrt(means[:, parts])
    marker = (roots - (fit.weights_ @ roots if len(roots) > 1 else 0)).argmax(1)[rows.components]
    keys = [-values[np.arange(len(values)), marker], rows.groups, rows.components]
    order = np.lexsort([key for key in keys if key is not None])

    ax = new_axes(ax, height=max(3.2, 1.4 + 0.135 * len(parts)))
    _draw_cells(ax, values[order], standardize)
    strips = {"component": [look(k)["color"] for k in rows.components[order]]}
    if rows.groups is not None:
        strips[short(str(getattr(groups, "name", None) or "group"))] = [
            GROUP_COLORS[g] for g in rows.groups[order]
        ]
        handles = [Patch(color=GROUP_COLORS[g]) for g in range(len(rows.group_names))]
        labels = [literal(short(name, 20)) for name in rows.group_names]
        style = {"frameon": False, "fontsize": 8, "handlelength": 1, "columnspacing": 1}
        ax.legend(
            handles,
            labels,
            loc="upper center",
            bbox_to_anchor=(0.5, -0.06),
            ncols=5 if max(map(len, labels)) < 12 else 3,
            **style,
        )
    top = -0.7 - len(strips)
    extent = (0, len(values), -0.7, top)
    ax.imshow(np.array(list(strips.values())), aspect="auto", interpolation="nearest", extent=extent)

    present, sizes = np.unique(rows.components, return_counts=True)
    ax.vlines(sizes.cumsum()[:-1], top, len(parts) - 0.5, color="black", linewidth=0.6)
    numbered = _with_room(sizes.cumsum() - sizes / 2, NUMBER_WIDTH * len(values))
    ax.set_xticks(list(numbered.values()), map(str, present[list(numbered)]), fontsize=8)
    lines = [*(top + 0.5 + np.arange(len(strips))), *range(len(parts))]
    ax.set_yticks(lines, map(literal, [*strips, *names]), fontsize=8)
    ax.tick_params(length=0, labeltop=True, labelbottom=False)
    ax.spines[:].set_visible(False)
    ax.set(xlim=(0, len(values)), ylim=(len(parts) - 0.5, top))
    ax.set_xlabel(
        f"{len(values):,} rows" + "; grey cells are missing" * bool(np.isnan(values).any()), fontsize=9
    )
    ax.set_title(omissions(fit, len(parts), len(tree.leaves), "parts"), fontsize=9)
    return ax


def _with_room(places: np.ndarray, width: float) -> dict[int, float]:
    """The rising places, by position, without those whose label would run into the one before."""
    kept: dict[int, float] = {}
    for position, place in enumerate(places):
        if place >= max(kept.values(), default=-np.inf) + width:
            kept[position] = place
    return kept


def _draw_cells(ax: Axes, values: Cells, standardize: bool) -> None:
    cells = np.ma.masked_invalid(values)
    if standardize:
        cells = (cells - cells.mean(0)) / np.ma.maximum(cells.std(0), 1e-300)
        norm, colors, label = Normalize(-3, 3), "RdBu_r", "standard score"
    else:
        # Zeros, and shares more than four decades under the largest, are white.
        least = max(np.min(values, where=values > 0, initial=1), 1e-4 * cells.max())
        cells = np.ma.maximum(cells, least / 2)
        norm, colors, label = LogNorm(least, max(cells.max(), 10 * least)), "YlGnBu", "share of the row"
    image = ax.imshow(
        cells.T,
        colormaps[colors].with_extremes(bad="0.6", under=None if standardize else "white"),
        norm,
        aspect="auto",
        interpolation="nearest",
        extent=(0, len(values), values.shape[1] - 0.5, -0.5),
    )
    bar = ax.figure.colorbar(
        image, ax=ax, pad=0.02, aspect=30, format=None if standardize else FuncFormatter(percent)
    )
    bar.set_label(label, fontsize=8)
    bar.ax.tick_params(labelsize=8)
