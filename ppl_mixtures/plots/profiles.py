"""Each component's typical row."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from ppl_mixtures.estimators.base import BaseMixture
from ppl_mixtures.estimators.settings import whole_number
from ppl_mixtures.families.beta_prime import total_quantile
from ppl_mixtures.plots.dots import Sites, Values, most_telling, omissions, plot_dots
from ppl_mixtures.plots.names import BranchNames
from ppl_mixtures.plots.rows import Cells, Members, TableOrDraws, Weights, whole_totals
from ppl_mixtures.plots.style import mixture
from ppl_mixtures.result import leaf_shares

if TYPE_CHECKING:
    import pandas as pd


def plot_profiles(
    fit: BaseMixture,
    X: TableOrDraws | None = None,
    *,
    level: float | None = 0.9,
    max_parts: int = 20,
    sort: bool = True,
    taxonomy: "pd.DataFrame | None" = None,
    ax: Axes | None = None,
) -> Axes:
    """Each part's mean share of a row in each component, on a log scale.

    For positive vectors it is the mean amount in a row of median total, since the plain mean may be infinite.

    Parameters
    ----------
    fit : mixture
        Any of the three, fitted.
    X : table or DataTree, optional
        The table that was fitted, or the draws that `to_arviz` made from it. It adds posterior intervals,
        and the observed means as hollow markers.
    level : float or None, default 0.9
        The intervals' probability. None leaves them out, and draws nothing from the posterior.
    max_parts : int, default 20
        A wider table shows the parts whose shares differ most between components.
    sort : bool, default True
        Whether to put the largest parts first, and not keep the table's order.
    taxonomy : DataFrame, optional
        A table as `Tree.from_taxonomy` takes it. Each part is then named with its narrowest taxon.
    ax : Axes, optional
        Where to draw. By default on a new figure.

    Returns
    -------
    Axes
    """
    tree, units = mixture(fit).tree_, fit.result_.family.units
    shares = leaf_shares(tree, fit.result_.parameters["concentration"])

    def fitted(sites: Sites) -> Values:
        means = leaf_shares(tree, sites["concentration"])
        if units is None:
            return means
        return means * total_quantile(sites, 0.5)[..., None] * units

    def observed(members: Members) -> Values:
        def totals_of(x: Cells, weights: Weights) -> np.ndarray:
            return whole_totals(x if units is None else x / units, weights @ shares)

        means = members.mean(lambda x, weights: x / totals_of(x, weights))
        if units is None:
            return means
        with np.errstate(invalid="ignore"):  # An outlier has no weights, and so no total.
            totals = totals_of(members.read(slice(None)), members.weights)[:, 0]
        weights = members.weights.T * np.isfinite(totals) + 1e-300
        medians = [np.quantile(np.nan_to_num(totals), 0.5, weights=w, method="inverted_cdf") for w in weights]
        return means * np.array(medians)[:, None]

    parts = most_telling(fit, shares)[: whole_number("max_parts", max_parts)]
    parts = parts[np.argsort(-fit.weights_ @ fitted(fit.site_values())[:, parts] if sort else parts)]
    ax = plot_dots(
        fit,
        X,
        fitted=lambda sites: fitted(sites)[..., parts],
        observed=lambda members: observed(members)[:, parts],
        names=list(map(BranchNames(tree, fit.weights_ @ shares, taxonomy).part, parts)),
        label="mean share of the row" if units is None else "mean amount in a row of median total",
        scale="log share" if units is None else "log amount",
        level=level,
        ax=ax,
    )
    ax.set_title(omissions(fit, len(parts), len(tree.leaves), "parts"), fontsize=9)
    return ax
