"""What all the plots share: their axes, their text, and each component's look."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

MARKERS = "osD^vP<>X"
LONGEST_NAME = 36


def new_axes(ax: Axes | None, width: float = 7.0, height: float = 4.5) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(width, height), layout="constrained")[1]
    elif not isinstance(ax, Axes):
        raise ValueError(f"ax is a {type(ax).__name__}; pass one matplotlib Axes, or None.")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def short(name: str) -> str:
    """A name on one line. A long one loses its middle, since taxa differ at the end."""
    name = " ".join(name.split())
    return name if len(name) <= LONGEST_NAME else f"{name[:12]}…{name[13 - LONGEST_NAME :]}"


def literal(text: str) -> str:
    """Text that matplotlib will not read as mathematics."""
    return text.replace("$", r"\$")


def look(index: int) -> dict[str, Any]:
    """A colour and a marker, which together tell 90 series apart."""
    return {"color": colormaps["tab10"](index % 10), "marker": MARKERS[index % len(MARKERS)]}


def component_names(weights: np.ndarray) -> list[str]:
    return [f"{k} ({weight:.{0 if weight >= 0.01 else 1}%})" for k, weight in enumerate(weights)]


def side_legend(ax: Axes, title: str | None = None) -> None:
    columns = 1 + (len(ax.get_legend_handles_labels()[0]) - 1) // 18
    ax.legend(
        title=title, loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False, ncols=columns, fontsize=9
    )
