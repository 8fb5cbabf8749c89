"""The tree, with each component's branch shares."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, NullFormatter

from ppl_mixtures.estimators.base import BaseMixture
from ppl_mixtures.estimators.settings import whole_number
from ppl_mixtures.plots.dots import most_telling, note_omissions, plot_dots
from ppl_mixtures.plots.style import short
from ppl_mixtures.result import branch_shares
from ppl_mixtures.trees import Tree


def plot_tree(
    fit: BaseMixture, X: Any = None, *, level: float = 0.9, max_branches: int = 36, ax: Axes | None = None
) -> Axes:
    """The tree as an outline, and beside each branch its mean share of its parent in each component.

    Args:
        X: For intervals: the table that was fitted, or the draws that `to_arviz` made from it.
        level: The intervals' posterior probability.
        max_branches: A larger tree shows the branches whose shares differ most between components.
    """
    tree = fit.tree_
    lines = _outline(tree, _choose_branches(fit, whole_number("max_branches", max_branches)))
    width = max(map(len, lines.values()))
    ax = plot_dots(
        fit,
        lambda sites: branch_shares(tree, sites["concentration"])[..., list(lines)],
        [line.ljust(width) for line in lines.values()],
        "mean share of the parent" + ", in the fit's units" * (fit.result_.family.units is not None),
        X,
        level,
        ax,
    )
    for label in ax.get_yticklabels():
        label.set_fontfamily("monospace")
    ax.set_xscale("logit")
    ax.locator_params(axis="x", nbins=7)
    ax.xaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:.12g}%"))
    ax.xaxis.set_minor_formatter(NullFormatter())
    note_omissions(ax, fit, len(lines), len(tree.branches), "branches", ", with their parents")
    return ax


def _choose_branches(fit: BaseMixture, count: int) -> set[int]:
    """The most telling branches and their parents. Shares within rare nests are noisy, and count less."""
    layout, shares = fit.tree_.layout, branch_shares(fit.tree_, fit.concentration_.to_numpy())
    parent_mass = fit.weights_ @ (np.exp(layout.path_sums(np.log(shares))) / shares)
    chosen: set[int] = set()
    for branch in most_telling(fit, shares * parent_mass).tolist():
        for node in (branch, layout.n_leaves + int(layout.block[branch])):
            if len(chosen) < count and node < len(layout.block):
                chosen.add(node)
    return chosen


def _outline(tree: Tree, shown: set[int]) -> dict[int, str]:
    """The line of each shown branch, from the top. One whose parent is hidden hangs higher, and names it."""
    n_leaves, root = len(tree.leaves), len(tree.branches)
    sizes = tree.layout.branch_sums(np.ones(n_leaves))
    parents = [n_leaves + parent for parent in tree.parents]
    children: dict[int, list[int]] = {node: [] for node in (*shown, root)}
    for branch in sorted(shown, key=lambda branch: (sizes[branch], parents[branch], branch)):
        above = parents[branch]
        while above not in children:
            above = parents[above]
        children[above].append(branch)

    lines, pending = {}, [(child, root, "") for child in reversed(children[root])]
    while pending:
        branch, above, indent = pending.pop()
        last, name = branch == children[above][-1], short(tree.branches[branch])
        name += f" [{sizes[branch]:.0f}]" * (branch >= n_leaves)
        name += "" if parents[branch] == above else f" in {short(tree.branches[parents[branch]])}"
        lines[branch] = f"{indent}{'└' if last else '├'} {name}"
        pending += [
            (child, branch, indent + ("  " if last else "│ ")) for child in reversed(children[branch])
        ]
    return lines
