"""The mixture's density over three groups of parts."""

from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.contour import QuadContourSet
from matplotlib.patches import Polygon
from matplotlib.ticker import MaxNLocator
from scipy.ndimage import gaussian_filter, map_coordinates

from ppl_mixtures.aliases import TableLike
from ppl_mixtures.estimators.base import BaseMixture
from ppl_mixtures.plots.rows import shown_rows
from ppl_mixtures.plots.style import component_names, literal, look, mixture, new_axes, short, side_legend
from ppl_mixtures.trees import Tree
from ppl_mixtures.trees.matching import match_names
from ppl_mixtures.trees.names import is_group, listing

CORNERS = np.array([[0, 0], [1, 0], [0.5, np.sqrt(3) / 2]])
REGIONS = {0.95: "0.9", 0.8: "0.78", 0.5: "0.62"}
"""The share of the mixture that each shaded region holds, and its grey."""
N_DRAWS, N_CELLS = 40_000, 200

Shares = Float[np.ndarray, "rows 3"]
Groups = Sequence[str | Sequence[str]] | Mapping[str, str | Sequence[str]]


def plot_ternary(
    fit: BaseMixture, groups: Groups, X: TableLike | None = None, *, ax: Axes | None = None
) -> Axes:
    """Shades the smallest regions that hold 50%, 80% and 95% of the mixture, in the shares of three groups.

    Parts outside the groups are left out. The density is a smoothed histogram of seeded draws from
    `fit.distribution_`, and the triangle closes in on where they lie.

    Parameters
    ----------
    fit : mixture
        Any of the three, fitted.
    groups : list or dict
        Three groups, in a list or in a dict by title. Each is a part, a nest, or a list of those.
    X : table of shape (rows, parts), optional
        Rows to show as dots, coloured by component. Of a long table, up to 3,000 are shown.
    ax : Axes, optional
        Where to draw. By default on a new figure.

    Returns
    -------
    Axes
    """
    titles, members = _read_groups(groups, mixture(fit).tree_)
    draws, _ = _shares(np.asarray(fit.sample(N_DRAWS, random_state=0)[0]) @ members)
    points, labels = np.empty((0, 3)), np.empty(0, int)
    if X is not None:
        rows, grouped = shown_rows(fit, X), members.any(1)
        points, present = _shares(rows.values[:, grouped] @ members[grouped])
        labels = rows.components[present]
    floor = np.minimum(np.quantile(draws, 0.001, axis=0), points.min(0, initial=1))
    floor = np.maximum(floor - 0.03 * max(1 - floor.sum(), 1e-6), 0)

    def place(shares: Shares) -> Float[np.ndarray, "rows 2"]:
        return (shares - floor) / (1 - floor.sum()) @ CORNERS

    ax = new_axes(ax, height=5.2)
    frame = ax.add_patch(Polygon(CORNERS, fill=False, linewidth=1, zorder=3))
    _shade(ax, place(draws)).set_clip_path(frame)
    for share, grey in reversed(REGIONS.items()):
        ax.fill([], [], color=grey, label=f"{share:.0%} of the mixture")
    for k in np.unique(labels):
        name = f"component {component_names(fit.weights_)[k]}"
        ax.plot(*place(points[labels == k]).T, linestyle="", markersize=2.5, label=name, **look(k))
    for corner, title in enumerate(titles):
        _draw_scale(ax, corner, title, floor)
    ax.set(aspect="equal", xlim=(-0.13, 1.13), ylim=(-0.16, 0.92))
    ax.set_axis_off()
    side_legend(ax)
    return ax


def _read_groups(groups: Groups, tree: Tree) -> tuple[list[str], Float[np.ndarray, "leaves 3"]]:
    items = list(groups.values() if isinstance(groups, Mapping) else groups) if is_group(groups) else []
    if len(items) != 3:
        raise ValueError(f"groups={groups!r} is not three groups; give three parts, nests or lists of them.")
    lists = [[str(name) for name in (item if is_group(item) else [item])] for item in items]
    members = np.zeros((len(tree.leaves), 3))
    for group, names in enumerate(lists):
        found = match_names(list(dict.fromkeys(names)), tree.branches)
        if (unknown := [name for name in names if name not in found]) or not names:
            raise ValueError(
                f"Group {group} names {listing(unknown) or 'nothing'}; choose among the tree's parts and "
                f"nests, {listing(tree.branches)}."
            )
        for branch in found.values():
            leaves = tree.subtree(branch).leaves if branch in tree.nests else [branch]
            members[np.isin(tree.leaves, leaves), group] = 1
    if shared := [leaf for leaf, count in zip(tree.leaves, members.sum(1), strict=True) if count > 1]:
        raise ValueError(f"The parts {listing(shared)} are in more than one group; put each in one.")
    titles = [
        " + ".join(names) if len(names) < 4 else f"{names[0]} + {len(names) - 1} more" for names in lists
    ]
    return list(map(str, groups)) if isinstance(groups, Mapping) else titles, members


def _shares(masses: Shares) -> tuple[Shares, np.ndarray]:
    """The shares of the rows that hold any of the groups, and which rows those are."""
    present = masses.sum(1) > 0
    return masses[present] / masses[present].sum(1, keepdims=True), present


def _shade(ax: Axes, xy: Float[np.ndarray, "rows 2"]) -> QuadContourSet:
    edges = np.linspace(-0.05, 1.05, N_CELLS + 1)
    centres = (edges[:-1] + edges[1:]) / 2
    width = np.clip(N_CELLS * np.sqrt(np.linalg.eigvalsh(np.cov(xy.T))[0].clip(0)) / 6, 0.7, 4)
    x, y = np.meshgrid(centres, centres, indexing="ij")
    inside = (y >= 0) & (y <= np.sqrt(3) * np.minimum(x, 1 - x))
    # Dividing by the smoothed triangle keeps the density from sagging at its sides.
    density = gaussian_filter(np.histogram2d(xy[:, 0], xy[:, 1], [edges, edges])[0], width)
    density /= np.maximum(gaussian_filter(inside.astype(float), width), 0.1)
    at_draws = map_coordinates(density, (xy.T - centres[0]) / (centres[1] - centres[0]), order=1)
    levels = np.quantile(at_draws, [1 - share for share in REGIONS]) + 1e-9 * np.arange(len(REGIONS))
    return ax.contourf(x, y, density, [*levels, density.max() + 1], colors=list(REGIONS.values()), zorder=0)


def _draw_scale(ax: Axes, corner: int, title: str, floor: np.ndarray) -> None:
    """One group's scale, which rises towards its corner along the side from the corner before it."""
    end, far, start = np.roll(CORNERS, -corner, 0)
    side, outward, normal = 1 - floor.sum(), start - far, (start + end) / 2 - far
    for tick in MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(floor[corner], floor[corner] + side):
        if 0.02 < (reach := (tick - floor[corner]) / side) < 0.98:
            foot, across = start + reach * (end - start), far + reach * (end - far)
            ax.plot(*np.transpose([foot + 0.015 * outward, across]), color="0.8", linewidth=0.5, zorder=1)
            x, y = foot + 0.055 * outward
            ax.text(x, y, f"{100 * tick:.10g}%", ha="center", va="center", fontsize=8)
    text = literal(short(title))
    text, angle = [(f"← {text}", 60), (f"{text} →", 0), (f"← {text}", -60)][corner]
    x, y = (start + end) / 2 + 0.15 * normal
    ax.text(x, y, text, rotation=angle, ha="center", va="center")
