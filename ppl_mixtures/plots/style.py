"""What all the plots share: their axes, their text, and each component's look."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import Locator

from ppl_mixtures.estimators.base import BaseMixture

MARKERS = "osD^vP<>X"
LONGEST_NAME = 36
FEWEST_TICKS = 4
PAGE_WIDTH = 7.0
"""The inches between a journal's margins. A figure of this width is printed without shrinking its text."""

Style = dict[str, Any]
"""Keywords for matplotlib."""


def mixture(fit: object) -> BaseMixture:
    """The first argument of a mixture's plot, checked."""
    if not isinstance(fit, BaseMixture):
        raise ValueError(
            f"fit is a {type(fit).__name__}; pass a fitted mixture, or one of a classifier's estimators_. "
            "A regression has plot_effects, plot_effect_tree and plot_shares."
        )
    return fit


def new_axes(ax: Axes | None, width: float = PAGE_WIDTH, height: float = 4.5) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(width, height), layout="constrained")[1]
    elif not isinstance(ax, Axes):
        raise ValueError(f"ax is a {type(ax).__name__}; pass one matplotlib Axes, or None.")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def short(name: str, longest: int = LONGEST_NAME) -> str:
    """A name on one line. A long one loses its middle, since taxa differ at the end."""
    name, head = " ".join(name.split()), longest // 3
    return name if len(name) <= longest else f"{name[:head]}…{name[head + 1 - longest :]}"


def literal(text: str) -> str:
    """Text that matplotlib will not read as mathematics."""
    return text.replace("$", r"\$")


def percent(share: float, _position: float = 0) -> str:
    """A tick's label."""
    return f"{np.format_float_positional(100 * share, 10, fractional=False, trim='-')}%"


def look(index: int) -> Style:
    """A colour and a marker, which together tell 90 series apart."""
    return {"color": colormaps["tab10"](index % 10), "marker": MARKERS[index % len(MARKERS)]}


def component_names(weights: np.ndarray) -> list[str]:
    return [f"{k} ({weight:.{0 if weight >= 0.01 else 1}%})" for k, weight in enumerate(weights)]


def side_legend(ax: Axes, title: str | None = None) -> None:
    columns = 1 + (len(ax.get_legend_handles_labels()[0]) - 1) // 18
    ax.legend(
        title=title,
        loc="upper left",
        bbox_to_anchor=(1.01, 1),
        frameon=False,
        ncols=columns,
        fontsize=8,
        title_fontsize=8,
        handlelength=1.2,
        borderaxespad=0,
        alignment="left",
    )


class RoundTicks(Locator):
    """The roundest numbers whose labels fit on a log or a logit axis, however wide or narrow its range."""

    def __call__(self) -> list[float]:
        axis: Any = self.axis
        low, high = sorted(axis.get_view_interval())
        logit = axis.get_scale() == "logit"
        decades = 10.0 ** np.arange(np.floor(np.log10(min(low, 1 - high) if logit else low)), np.log10(high))
        decades = decades[np.argsort(abs(np.log(decades)), kind="stable")]
        place = axis.get_transform().transform
        span = np.ptp(place([low, high]))
        gap = span / np.clip(0.8 * axis.get_tick_space(), 5, 9)
        ticks: list[float] = []
        for multiples in ([1], [5, 2], range(1, 10), np.arange(10, 100) / 10, np.arange(100, 1000) / 100):
            numbers = np.outer(multiples, decades).ravel()
            if logit:  # A share near one is round in what it lacks.
                numbers = np.append(0.5, np.column_stack([numbers, 1 - numbers])[numbers < 0.5])
            for number in numbers[(low <= numbers) & (numbers <= high)]:
                if (abs(place([*ticks, number])[:-1] - place([number])) >= gap).all():
                    ticks.append(float(number))
            if len(ticks) >= FEWEST_TICKS and np.diff(place(sorted([low, *ticks, high]))).max() < 0.4 * span:
                break
        return sorted(ticks)
