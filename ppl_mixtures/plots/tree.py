"""The tree, with each component's branch shares."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from ppl_mixtures.estimators.base import BaseMixture
from ppl_mixtures.estimators.settings import whole_number
from ppl_mixtures.plots.dots import Sites, Values, most_telling, omissions, plot_dots
from ppl_mixtures.plots.names import BranchNames
from ppl_mixtures.plots.rows import Cells, TableOrDraws, Weights
from ppl_mixtures.plots.style import mixture
from ppl_mixtures.result import branch_shares, leaf_shares
from ppl_mixtures.trees import Tree

if TYPE_CHECKING:
    import pandas as pd


class Line(NamedTuple):
    """A shown branch, the nearest shown node above it, and the strokes that join them."""

    branch: int
    above: int
    strokes: str


def plot_tree(
    fit: BaseMixture,
    X: TableOrDraws | None = None,
    *,
    level: float | None = 0.9,
    max_branches: int = 24,
    taxonomy: "pd.DataFrame | None" = None,
    ax: Axes | None = None,
) -> Axes:
    """The tree as an outline, with each branch's mean share of the nest that it is drawn in.

    A nest that the tree only numbers is named by its taxon, or else by its main parts.

    Parameters
    ----------
    fit : mixture
        Any of the three, fitted.
    X : table or DataTree, optional
        The table that was fitted, or the draws that `to_arviz` made from it. It adds posterior intervals,
        and the observed means as hollow markers.
    level : float or None, default 0.9
        The intervals' probability. None leaves them out, and draws nothing from the posterior.
    max_branches : int, default 24
        A larger tree shows the branches whose shares differ most between components, and their parents.
    taxonomy : DataFrame, optional
        A table as `Tree.from_taxonomy` takes it, from which to name the nests and the parts.
    ax : Axes, optional
        Where to draw. By default on a new figure.

    Returns
    -------
    Axes
    """
    tree, units = mixture(fit).tree_, fit.result_.family.units
    lines = outline(tree, _choose_branches(fit, whole_number("max_branches", max_branches)))
    branches, above, _ = map(list, zip(*lines, strict=True))
    names = BranchNames(tree, fit.weights_ @ leaf_shares(tree, fit.concentration_.to_numpy()), taxonomy)
    labels = [line.strokes + names.branch(line.branch, line.above) for line in lines]

    def shares_of_above(leaves: np.ndarray) -> np.ndarray:
        masses = np.concatenate([leaves, tree.layout.masses(leaves)], -1)
        return masses[..., branches] / masses[..., above]

    def fitted(sites: Sites) -> Values:
        # The shares down a path are independent, so the mean of this ratio is the ratio of the means.
        return shares_of_above(leaf_shares(tree, sites["concentration"]))

    def of_rows(values: Cells, _weights: Weights) -> np.ndarray:
        return shares_of_above(values if units is None else values / units)

    ax = plot_dots(
        fit,
        X,
        fitted=fitted,
        observed=lambda members: members.mean(of_rows),
        names=[label.ljust(max(map(len, labels))) for label in labels],
        label="mean share of the nest above" + ", in the fit's units" * (units is not None),
        scale="logit share",
        level=level,
        ax=ax,
    )
    for label in ax.get_yticklabels():
        label.set(fontfamily="monospace", fontsize=7.5)
    ax.set_title(omissions(fit, len(lines), len(tree.branches), "branches"), fontsize=9)
    return ax


def _choose_branches(fit: BaseMixture, count: int) -> set[int]:
    """The most telling branches and their parents. Shares within rare nests are noisy, and count less."""
    layout, shares = fit.tree_.layout, branch_shares(fit.tree_, fit.concentration_.to_numpy())
    parent_mass = fit.weights_ @ (np.exp(layout.path_sums(np.log(shares))) / shares)
    if fit.n_components_ == 1:  # A branch that takes nearly all of its parent only repeats it.
        shares = shares * (1 - shares)
    chosen: set[int] = set()
    for branch in most_telling(fit, shares * parent_mass).tolist():
        for node in (branch, layout.n_leaves + int(layout.block[branch])):
            if len(chosen) < count and node < len(layout.block):
                chosen.add(node)
    return chosen


def outline(tree: Tree, shown: set[int]) -> list[Line]:
    """The shown branches from the top. One whose parent is hidden hangs from its nearest shown ancestor."""
    n_leaves, root = len(tree.leaves), len(tree.branches)
    sizes = tree.layout.branch_sums(np.ones(n_leaves))
    parents = [n_leaves + parent for parent in tree.parents]
    children: dict[int, list[int]] = {node: [] for node in (*shown, root)}
    for branch in sorted(shown, key=lambda branch: (sizes[branch], parents[branch], branch)):
        above = parents[branch]
        while above not in children:
            above = parents[above]
        children[above].append(branch)

    lines, pending = [], [(child, root, "") for child in reversed(children[root])]
    while pending:
        branch, above, indent = pending.pop()
        last = branch == children[above][-1]
        lines.append(Line(branch, above, f"{indent}{'└' if last else '├'} "))
        pending += [
            (child, branch, indent + ("  " if last else "│ ")) for child in reversed(children[branch])
        ]
    return lines
