"""Each component's typical row."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from ppl_mixtures.estimators.base import BaseMixture
from ppl_mixtures.estimators.settings import whole_number
from ppl_mixtures.families.beta_prime import total_quantile
from ppl_mixtures.plots.dots import Sites, Values, most_telling, note_omissions, plot_dots
from ppl_mixtures.plots.style import short
from ppl_mixtures.result import leaf_shares


def plot_profiles(
    fit: BaseMixture,
    X: Any = None,
    *,
    level: float = 0.9,
    max_parts: int = 30,
    sort: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Each part's mean share of a row in each component, on a log scale.

    For positive vectors it is the mean amount in a row of median total, since the plain mean may be infinite.

    Args:
        X: For intervals: the table that was fitted, or the draws that `to_arviz` made from it.
        level: The intervals' posterior probability.
        max_parts: A wider table shows the parts whose shares differ most between components.
        sort: Whether to put the largest parts first, and not keep the table's order.
    """
    tree, units = fit.tree_, fit.result_.family.units

    def shares(sites: Sites) -> Values:
        return leaf_shares(tree, sites["concentration"])

    def profiles(sites: Sites) -> Values:
        if units is None:
            return shares(sites)
        median = total_quantile(sites, 0.5)
        return shares(sites) * median[..., None] * units

    parts = most_telling(fit, shares(fit.site_values()))[: whole_number("max_parts", max_parts)]
    parts = parts[np.argsort(-fit.weights_ @ profiles(fit.site_values())[:, parts] if sort else parts)]
    names = [short(tree.leaves[part]) for part in parts]
    label = "mean share of the row" if units is None else "mean amount in a row of median total"
    ax = plot_dots(fit, lambda sites: profiles(sites)[..., parts], names, label, X, level, ax)
    ax.set_xscale("log")
    decades = np.ptp(np.log10(ax.get_xlim()))
    ax.xaxis.set_major_locator(
        LogLocator(subs=(1,) if decades > 3 else (1, 2, 5) if decades > 0.8 else "all")
    )
    ax.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{100 * x:g}%" if units is None else f"{x:g}"))
    ax.xaxis.set_minor_formatter(NullFormatter())
    note_omissions(ax, fit, len(parts), len(tree.leaves), "parts")
    return ax
