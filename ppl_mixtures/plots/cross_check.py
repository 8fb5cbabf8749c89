"""A cross-check at a glance."""

from matplotlib.axes import Axes

from ppl_mixtures.plots.style import literal, look, new_axes, short, side_legend
from ppl_mixtures.posterior.report import TOLERANCE, CrossCheck


def plot_cross_check(report: CrossCheck, *, ax: Axes | None = None) -> Axes:
    """A dot for each quantity and method: how far it lies from the fit, and how wide the method thinks it is.

    Parameters
    ----------
    report : CrossCheck
        What `cross_check` of a mixture or a regression returned.
    ax : Axes, optional
        Where to draw. By default on a new figure.

    Returns
    -------
    Axes
    """
    if not isinstance(report, CrossCheck):
        raise ValueError(f"report is a {type(report).__name__}; pass the result of fit.cross_check(X).")
    table, methods, ax = report.table, report.summary.index[1:], new_axes(ax)
    ax.axvspan(-TOLERANCE, TOLERANCE, color="0.94", linewidth=0, label=f"within {TOLERANCE:g} sd")
    ax.axhline(1, color="0.4", linestyle="--", linewidth=1, label="calibrated width")
    size = 4 if len(table) < 300 else 2.5
    for index, method in enumerate(methods):
        distance, width = table[f"{method} distance"], table[f"{method} width"]
        ax.plot(distance, width, label=method, linestyle="", alpha=0.6, markersize=size, **look(index))
    distances = table[[f"{method} distance" for method in methods]].set_axis(methods, axis=1).abs().stack()
    *quantity, method = farthest = distances.idxmax()
    place = ", ".join(
        f"{level} {name}" if level == "component" else short(str(name))
        for level, name in zip(table.index.names, quantity, strict=True)
    )
    title = f"{report.verdict}\nFarthest: {literal(place)}, {distances[farthest]:.2f} sd by {method}"
    ax.set_title(title, fontsize=9)
    reach = 1.1 * max(distances.max(), 1.2 * TOLERANCE)
    ax.set(xlim=(-reach, reach), ylim=(0, None))
    ax.set(xlabel="distance from the fit, in calibrated sd", ylabel="the method's sd over the calibrated one")
    side_legend(ax)
    return ax
