"""The search's record."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from ppl_mixtures.estimators.base import BaseMixture
from ppl_mixtures.plots.style import new_axes, side_legend


def plot_selection(fit: BaseMixture, *, ax: Axes | None = None) -> Axes:
    """The best criterion found for each number of components, with every split that was tried.

    A table with many zeros is searched on stand-ins and then judged on its zeros. The two criteria cannot
    be compared, so each has a curve, measured from its own best.
    """
    moves = fit.moves_
    if moves.empty:
        raise ValueError("This fit climbed from the last one and made no search; fit with warm_start=False.")
    ax = new_axes(ax, 8)
    censored = moves["move"].eq("censor").cummax()
    search, last_word = (_from_best(moves[part]) for part in (~censored, censored))
    curves = {"best of each size": search}
    if censored.any():
        curves = {"best, on stand-ins for zeros": search, "best, on the zeros": last_word}
    for (label, stage), color in zip(curves.items(), ("0.3", "C1"), strict=False):
        best = stage.groupby("n_components")["length"].min()
        ax.plot(best.index, best, ".-", color=color, label=label)

    split, accepted = search["move"].str.startswith("split"), search["accepted"]
    for label, chosen, marker, color in [
        ("split kept", split & accepted, "^", "C2"),
        ("split refused", split & ~accepted, "x", "C3"),
        ("other move", ~split, "_", "0.6"),
    ]:
        if chosen.any():
            points = search[chosen]
            ax.plot(points["n_components"], points["length"], marker, color=color, label=label, zorder=1)
    ax.axvline(fit.n_components_, color="C0", linestyle=":", label=f"the fit: {fit.n_components_}")
    ax.set_yscale("symlog", linthresh=10)
    ax.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    criterion = "half the BIC" if fit.criterion == "bic" else "message length"
    ax.set(xlabel="number of components", ylabel=f"{criterion} above the best, in nats")
    ax.set_ylim(-1, max(12, ax.get_ylim()[1]))
    side_legend(ax)
    return ax


def _from_best(moves: pd.DataFrame) -> pd.DataFrame:
    return moves.assign(length=moves["length"] - moves["length"].min())
