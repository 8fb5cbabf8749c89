"""A predictive check at a glance."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from ppl_mixtures.plots.style import PAGE_WIDTH, RoundTicks, Style, literal, new_axes, percent, short
from ppl_mixtures.predictive import PredictiveCheck

if TYPE_CHECKING:
    import pandas as pd

TITLES = {
    "mean": "Mean",
    "spread": "Spread",
    "zeros": "Share of zeros",
    "richness": "Richness",
    "correlation": "Leftover correlation",
}
MOST_NAMED = 12
"""A panel with this many lines or fewer names them all. A fuller one names its three worst."""
FLAGGED: Style = {"color": "C3", "linestyle": "", "zorder": 3}


def plot_predictive_check(report: PredictiveCheck, *, axes: Sequence[Axes] | None = None) -> list[Axes]:
    """A panel for each check, with the observed values as dots and the predicted 95% ranges in grey.

    About one dot in twenty leaves its range by chance. The red ones lie farther out than chance explains.

    Parameters
    ----------
    report : PredictiveCheck
        What `predictive_check` of a mixture or a regression returned.
    axes : sequence of Axes, optional
        One for each line of `report.summary`. By default they are on a new figure.

    Returns
    -------
    list of Axes
    """
    if not isinstance(report, PredictiveCheck):
        raise ValueError(f"report is a {type(report).__name__}; pass the result of fit.predictive_check(X).")
    checks = report.summary.index
    panels = _new_panels(len(checks)) if axes is None else list(np.ravel(np.array(axes, object)))
    if len(panels) != len(checks):
        raise ValueError(f"axes has {len(panels)} panels; give {len(checks)}, for {', '.join(checks)}.")
    for check, ax in zip(checks, map(new_axes, panels), strict=True):
        table = report.table.xs(check).dropna()
        if check == "richness":
            _draw_richness(ax, table)
        else:
            _draw_items(ax, table, as_ratio=check in ("mean", "spread"), shares=report.is_share(check))
        ax.set_title(f"{TITLES[check]}: {table['flagged'].sum():,} of {len(table):,} flagged", fontsize=9)
        ax.tick_params(labelsize=8)
        ax.xaxis.label.set_fontsize(8)
        ax.yaxis.label.set_fontsize(8)
    return panels


def _new_panels(count: int) -> list[Axes]:
    """Two panels in a row. The last of an odd number takes the whole width."""
    from matplotlib import pyplot

    n_rows = (count + 1) // 2
    figure = pyplot.figure(figsize=(PAGE_WIDTH, 2.4 * n_rows), layout="constrained")
    mosaic = np.minimum(np.arange(2 * n_rows), count - 1).reshape(-1, 2)
    return list(figure.subplot_mosaic(mosaic.astype(str).tolist()).values())


def _draw_items(ax: Axes, table: "pd.DataFrame", *, as_ratio: bool, shares: bool) -> None:
    """Each part or pair against its prediction, which is the horizontal line."""
    table = table[table["predicted"] > 0] if as_ratio else table
    numbers, predicted = table[["observed", "low", "high"]], table["predicted"]
    y = numbers.div(predicted, axis=0).clip(lower=0.01) if as_ratio else numbers.sub(predicted, axis=0)
    named = len(table) <= MOST_NAMED
    x = predicted.rank(method="first") if named else predicted
    flagged, size = table["flagged"], 4 if len(table) < 60 else 2

    ax.vlines(x, y["low"], y["high"], color="0.82", linewidth=5 if named else 1.5, label="_predicted")
    ax.axhline(int(as_ratio), color="0.5", linewidth=0.6)
    ax.plot(x[~flagged], y["observed"][~flagged], "o", color="0.2", markersize=size, markeredgewidth=0)
    ax.plot(x[flagged], y["observed"][flagged], marker="o", markersize=size, label="_flagged", **FLAGGED)
    ax.set_ylabel("observed / predicted" if as_ratio else "observed \N{MINUS SIGN} predicted")
    if as_ratio:
        ax.set_yscale("log")
        ax.yaxis.set(major_locator=RoundTicks(), minor_locator=NullLocator(), major_formatter="{x:g}")
    elif shares:
        ax.yaxis.set_major_formatter(percent)
    if named:
        ax.set_xticks(
            x, [_label(name, 14) for name in table.index], rotation=35, ha="right", rotation_mode="anchor"
        )
        return

    ax.set_xlabel("predicted")
    if as_ratio:
        ax.set_xscale("log")
        ax.xaxis.set(major_locator=RoundTicks(), minor_locator=NullLocator())
    ax.xaxis.set_major_formatter(percent if shares else "{x:g}")
    worst = table["distance"][flagged].abs().nlargest(3).index
    marks = [
        ax.plot(
            x[name], y["observed"][name], marker=marker, markersize=6, markeredgecolor="black", **FLAGGED
        )[0]
        for name, marker in zip(worst, "s^D", strict=False)
    ]
    if marks:
        ax.autoscale_view()
        ax.set_ylim(top=(ax.transAxes + ax.transData.inverted()).transform((0, 1 + 0.13 * len(marks)))[1])
        ax.legend(
            marks,
            [_label(name, 24) for name in worst],
            fontsize=7,
            handletextpad=0.1,
            frameon=False,
            loc="upper left",
            borderpad=0,
        )


def _draw_richness(ax: Axes, table: "pd.DataFrame") -> None:
    x, flagged = np.array([int(name.split("th")[0]) for name in table.index]), table["flagged"].to_numpy()
    ax.fill_between(x, table["low"], table["high"], color="0.82", label="predicted, 95% range")
    ax.plot(x, table["observed"], "o-", color="0.2", markersize=3, linewidth=0.6, label="observed")
    ax.plot(x[flagged], table["observed"][flagged], marker="o", markersize=4, label="flagged", **FLAGGED)
    ax.set(xlabel="percentile of the rows", ylabel="parts present in a row")
    ax.locator_params(axis="y", integer=True)
    ax.legend(fontsize=7, frameon=False)


def _label(name: str, longest: int) -> str:
    return literal(" & ".join(short(part, longest) for part in name.split(" & ")))
