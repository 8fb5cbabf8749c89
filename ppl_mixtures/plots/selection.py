"""The search's record."""

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from ppl_mixtures.estimators.base import BaseMixture
from ppl_mixtures.plots.style import mixture, new_axes, side_legend
from ppl_mixtures.search.search import EVIDENCE


def plot_selection(fit: BaseMixture, *, ax: Axes | None = None) -> Axes:
    """The best criterion found for each number of components, with every split that was tried.

    A dashed line leads from the search's components to the clusters that "auto" joined them into.
    """
    search = mixture(fit).moves_
    if search.empty:
        raise ValueError("This fit climbed from the last one and made no search; fit with warm_start=False.")
    ax = new_axes(ax, 8)
    search["length"] -= search["length"].min()
    best = search.groupby("n_components")["length"].min()
    ax.plot(best.index, best, ".-", color="0.3", label="best of each size")
    ax.axhspan(0, EVIDENCE, color="0.94", linewidth=0, zorder=0, label="too close to call")

    split, accepted = search["move"].str.startswith("split"), search["accepted"]
    for label, chosen, marker, color in [
        ("split kept", split & accepted, "^", "C2"),
        ("split refused", split & ~accepted, "x", "C3"),
        ("other move", ~split, "_", "0.6"),
    ]:
        if chosen.any():
            points = search[chosen]
            ax.plot(points["n_components"], points["length"], marker, color=color, label=label, zorder=1)
    for join in search[search["move"] == "join"].itertuples():
        joined = sum(each.joined for each in fit.result_.clustering.joins)
        start = search.loc[: join.Index - 1].query("accepted").iloc[-1]
        label = f"{len(join.components)} joined into {joined}:\nno valley between them"
        path = [start["n_components"], join.n_components], [start["length"], join.length]
        ax.plot(*path, "--o", markevery=[1], color="C1", label=label)
    ax.axvline(fit.n_components_, color="C0", linestyle=":", label=f"the fit: {fit.n_components_}")
    ax.set_yscale("symlog", linthresh=10)
    ax.set_yticks([0, EVIDENCE, *(10**power for power in range(1, len(f"{search['length'].max():.0f}") + 1))])
    ax.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    criterion = "half the BIC" if fit.criterion == "bic" else "message length"
    ax.set(xlabel="number of components", ylabel=f"{criterion} above the best, in nats")
    ax.set_ylim(-1, max(12, 1.5 * search["length"].max()))
    side_legend(ax)
    return ax
