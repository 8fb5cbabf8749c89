"""The chart that the tree and the profiles share: a line for each name, with a dot for each component."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes

from ppl_mixtures.estimators.base import BaseMixture
from ppl_mixtures.estimators.contrasts import interval
from ppl_mixtures.estimators.posterior import posterior_draws
from ppl_mixtures.estimators.settings import probability
from ppl_mixtures.plots.style import component_names, literal, look, new_axes, side_legend

Sites = Mapping[str, np.ndarray]
"""Parameters by their names in the posterior. Draws have one more axis in front."""
Values = Float[np.ndarray, "*draws components lines"]


def plot_dots(
    fit: BaseMixture,
    quantity: Callable[[Sites], Values],
    names: Sequence[str],
    label: str,
    X: Any,
    level: float,
    ax: Axes | None,
) -> Axes:
    """Plots a function of the parameters at the fit and, if `X` is given, its posterior intervals."""
    level, values = probability("level", level), quantity(fit.site_values())
    bounds = None if X is None else interval(quantity(posterior_draws(fit, X)), level)
    size, lines = fit.n_components_, np.arange(len(names))
    ax = new_axes(
        ax, 6.5 + 0.07 * max(map(len, names)), max(3, 1.2 + len(names) * min(0.17 + 0.02 * size, 0.3))
    )
    for line in lines[::2]:
        ax.axhspan(line - 0.5, line + 0.5, color="0.95", linewidth=0, zorder=0)
    for k, name in enumerate(component_names(fit.weights_)):
        y = lines + 0.7 * ((k + 0.5) / size - 0.5)
        ax.plot(values[k], y, linestyle="", markersize=4, label=name, **look(k))
        if bounds is not None:
            ax.hlines(y, *bounds[:, k], color=look(k)["color"], linewidth=1)
    ax.set_yticks(lines, map(literal, names), fontsize=9)
    ax.tick_params(axis="y", length=0)
    ax.grid(axis="x", color="0.85", linewidth=0.6)
    ax.set(ylim=(len(names) - 0.5, -0.5), xlabel=label)
    if bounds is not None:
        ax.set_xlabel(f"{label}\nbars: {100 * level:g}% posterior intervals")
    side_legend(ax, "component\n(weight)")
    return ax


def most_telling(fit: BaseMixture, values: Values) -> np.ndarray:
    """The lines, by how much their shares differ between components, or by their size in a lone one."""
    roots = np.sqrt(values)  # The root steadies a share's variance, so that small parts can compete.
    spread = fit.weights_ @ (roots - fit.weights_ @ roots) ** 2 if len(roots) > 1 else roots[0]
    return np.argsort(-spread, kind="stable")


def note_omissions(ax: Axes, fit: BaseMixture, shown: int, among: int, what: str, also: str = "") -> None:
    if shown < among:
        why = "differ most between components" if fit.n_components_ > 1 else "are largest"
        ax.set_title(f"{shown} of {among:,} {what}: those that {why}{also}", fontsize=10)
