"""The chart that the tree and the profiles share: a line for each name, with a dot for each component."""

from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from ppl_mixtures.estimators.base import BaseMixture
from ppl_mixtures.estimators.contrasts import interval
from ppl_mixtures.estimators.posterior import posterior_draws
from ppl_mixtures.estimators.settings import probability
from ppl_mixtures.plots.rows import Members, TableOrDraws
from ppl_mixtures.plots.style import (
    RoundTicks,
    Style,
    component_names,
    literal,
    look,
    new_axes,
    percent,
    side_legend,
)

Sites = dict[str, np.ndarray]
"""Parameters by their names in the posterior. Draws have one more axis in front."""
Values = Float[np.ndarray, "*draws components lines"]

HOLLOW: Style = {"markersize": 5.5, "fillstyle": "none", "markeredgewidth": 0.6}
RAREST = 1e-6
"""Shares nearer than this to 0 or 1 are drawn at the axis's end, so that absent parts do not stretch it."""


def plot_dots(
    fit: BaseMixture,
    X: TableOrDraws | None,
    *,
    fitted: Callable[[Sites], Values],
    observed: Callable[[Members], Values],
    names: Sequence[str],
    label: str,
    scale: Literal["log share", "logit share", "log amount"],
    level: float | None,
    ax: Axes | None,
) -> Axes:
    """Plots a function of the parameters and, if `X` is given, its intervals and what the rows say of it."""
    level = None if level is None else probability("level", level)
    values = fitted(fit.site_values())
    bounds = None if X is None or level is None else interval(fitted(posterior_draws(fit, X)), level)
    means = None if X is None else observed(Members.of(fit, X))
    ends = (0, np.inf) if scale == "log amount" else (RAREST, 1 - RAREST)

    size, lines = fit.n_components_, np.arange(len(names))
    ax = new_axes(ax, height=max(3, 1.2 + len(names) * min(0.12 + 0.03 * size, 0.36)))
    ax.set_xscale(scale.split()[0])
    for line in lines[::2]:
        ax.axhspan(line - 0.5, line + 0.5, color="0.95", linewidth=0, zorder=0)
    for k, name in enumerate(component_names(fit.weights_)):
        y, x = lines + 0.8 * ((k + 0.5) / size - 0.5), np.clip(values[k], *ends)
        ax.plot(x, y, linestyle="", markersize=3, label=name, zorder=3, **look(k))
        if bounds is not None:
            ax.hlines(y, *np.clip(bounds[:, k], *ends), color=look(k)["color"], linewidth=1)
        if means is not None:
            # A mean of exactly 0, or of 1 on a logit scale, has no place on the axis.
            x = np.where((means[k] > ends[0]) & (means[k] < ends[1]), means[k], np.nan)
            ax.plot(x, y, linestyle="", label=f"_observed {k}", **HOLLOW, **look(k))
    if means is not None:
        ax.plot([], [], "o", color="0.3", markersize=3, label="fitted")
        ax.plot([], [], "o", color="0.3", label="observed", **HOLLOW)
    if bounds is not None and means is not None and level is not None:
        held, among = ((bounds[0] <= means) & (means <= bounds[1])).sum(), (means > 0).sum()
        label += f"\nbars: {100 * level:g}% intervals, which hold {held} of {among} observed means"

    ax.set_yticks(lines, map(literal, names), fontsize=8)
    ax.tick_params(axis="y", length=0)
    ax.tick_params(axis="x", labelsize=8)
    ax.xaxis.set(major_locator=RoundTicks(), minor_locator=NullLocator())
    ax.xaxis.set_major_formatter("{x:g}" if scale == "log amount" else percent)
    ax.grid(axis="x", color="0.85", linewidth=0.6)
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.set_xlabel(label, fontsize=9)
    side_legend(ax, "component\n(weight)")
    return ax


def most_telling(fit: BaseMixture, values: Values) -> np.ndarray:
    """The lines, by how much their shares differ between components, or by their size in a lone one."""
    roots = np.sqrt(values)  # The root steadies a share's variance, so that small parts can compete.
    spread = fit.weights_ @ (roots - fit.weights_ @ roots) ** 2 if len(roots) > 1 else roots[0]
    return np.argsort(-spread, kind="stable")


def omissions(fit: BaseMixture, shown: int, among: int, what: str) -> str:
    """A title that says what was left out, if anything was."""
    why = "differ most" if fit.n_components_ > 1 else "weigh most"
    return f"The {shown} of {among:,} {what} that {why}" * (shown < among)
