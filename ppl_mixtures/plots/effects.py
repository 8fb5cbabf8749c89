"""A regression's effects, as a forest or on the tree, and its fitted shares along a covariate."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ppl_mixtures.aliases import TableLike
from ppl_mixtures.estimators.settings import probability, whole_number
from ppl_mixtures.plots.names import BranchNames
from ppl_mixtures.plots.style import (
    PAGE_WIDTH,
    RoundTicks,
    literal,
    look,
    new_axes,
    percent,
    short,
    side_legend,
)
from ppl_mixtures.plots.tree import outline
from ppl_mixtures.regression.base import BaseRegression
from ppl_mixtures.regression.formula import Coding
from ppl_mixtures.regression.inputs import Covariates
from ppl_mixtures.regression.likelihood import Predictors
from ppl_mixtures.regression.posterior import share_draws
from ppl_mixtures.trees.names import listing

if TYPE_CHECKING:
    from xarray import DataTree

RISE, FALL, UNSURE = "#b2182b", "#2166ac", "0.55"
MOST_PARTS = 6
GRID_POINTS = 60
DRAWS = 400


def plot_effects(
    model: BaseRegression,
    *,
    fdr: float = 0.05,
    level: float = 0.9,
    max_lines: int = 30,
    ax: Axes | None = None,
) -> Axes:
    """A forest plot of the credible effects, term by term.

    A numerical term is shown for a rise of about one standard deviation, rounded to a power of ten. Its
    label then says so, as in `depth +100`.

    Parameters
    ----------
    model : regression
        Any of the three, fitted.
    fdr, level : float
        As in `model.effects`.
    max_lines : int
        If more are credible, the clearest are shown.
    ax : Axes, optional
        Where to draw. By default on a new figure.

    Returns
    -------
    Axes
    """
    effects = _effects(model, fdr, level)
    credible = effects[effects.credible]
    shown = _clearest(credible, whole_number("max_lines", max_lines))
    n_lines = len(model.result_.schema.branches)
    shown = shown.iloc[np.lexsort([-shown.estimate, shown.index // n_lines])]
    naming, root = _names(model), len(model.tree_.branches)
    branches = [
        naming.branch(branch, root) if branch < root else short(name)
        for branch, name in zip(shown.index % n_lines, shown.branch, strict=True)
    ]
    ax = _forest(
        shown,
        [
            f"{short(term, 24)}{rise}: {name}"
            for term, rise, name in zip(shown.term, shown.rise, branches, strict=True)
        ],
        model,
        level,
        ax,
    )
    for line in np.flatnonzero(shown.term[1:].to_numpy() != shown.term[:-1].to_numpy()):
        ax.axhline(line + 0.5, color="0.8", linewidth=0.8)
    some = f"the clearest {len(shown)} of " * (len(shown) < len(credible))
    ax.set_title(
        f"Effects that are credible at an FDR of {percent(fdr)}: {some}{len(credible) or 'none'}", fontsize=9
    )
    return ax


def plot_effect_tree(
    model: BaseRegression,
    term: str | None = None,
    *,
    fdr: float = 0.05,
    level: float = 0.9,
    max_branches: int = 30,
    ax: Axes | None = None,
) -> Axes:
    """The tree as an outline, with one term's effect beside each branch. Credible effects are in color.

    A numerical term is shown for the same rise as in `plot_effects`.

    Parameters
    ----------
    model : regression
        Any of the three, fitted.
    term : str, optional
        One of the terms in `model.effects`. It may be left out if there is only one.
    fdr, level : float
        As in `model.effects`.
    max_branches : int
        A larger tree shows the clearest effects, each under its nearest shown ancestor.
    ax : Axes, optional
        Where to draw. By default on a new figure.

    Returns
    -------
    Axes
    """
    effects, tree = _effects(model, fdr, level), model.tree_
    terms = list(effects.term.unique())
    if (term := terms[0] if term is None and len(terms) == 1 else term) not in terms:
        raise ValueError(f"term={term!r} does not say which term to show; give one of {listing(terms)}.")
    effects = effects[effects.term == term].reset_index(drop=True)
    n_branches = len(tree.branches)
    lines = outline(
        tree, set(_clearest(effects[:n_branches], whole_number("max_branches", max_branches)).index)
    )
    # The total of positive vectors is the root.
    shown = effects.iloc[[*range(n_branches, len(effects)), *(line.branch for line in lines)]]
    names = [short(name) for name in effects.branch[n_branches:]]
    naming = _names(model)
    names += [line.strokes + naming.branch(line.branch, line.above) for line in lines]
    ax = _forest(shown, [name.ljust(max(map(len, names))) for name in names], model, level, ax)
    for label in ax.get_yticklabels():
        label.set_fontfamily("monospace")
    some = f"\nthe clearest {len(lines)} of {n_branches:,} branches" * (len(lines) < n_branches)
    title = literal(short(str(term))) + effects.rise[0]
    ax.set_title(f"{title}: in color if credible at an FDR of {percent(fdr)}{some}", fontsize=9)
    return ax


def plot_shares(
    model: BaseRegression,
    covariates: Covariates,
    Y: TableLike,
    along: str,
    *,
    parts: Sequence[str] | None = None,
    level: float | None = 0.9,
    draws: "DataTree | None" = None,
    ax: Axes | None = None,
) -> Axes:
    """The fitted mean shares along one covariate, with posterior bands, over the rows' own shares.

    The other covariates are held at their median or their commonest level, and random intercepts at zero.

    Parameters
    ----------
    model : regression
        Any of the three, fitted.
    covariates, Y : tables
        Those that were fitted.
    along : str
        A covariate of the mean's formula, numerical or categorical.
    parts : list of str, optional
        The parts or nests to show. By default the six parts whose shares change most.
    level : float or None
        The bands' probability. None leaves them out, and so does a fit with `prior=None`.
    draws : DataTree, optional
        What `model.to_arviz` returned, to save drawing again.
    ax : Axes, optional
        Where to draw. By default on a new figure.

    Returns
    -------
    Axes
    """
    result, tree = _checked(model).result_, model.tree_
    if along not in result.mean.variables:
        raise ValueError(
            f"along={along!r} is not in the formula; give one of {listing(result.mean.variables)}."
        )
    frame, response, _ = model.read(covariates, Y)
    grid, is_line = _grid(frame, along, (result.mean, result.precision))
    design = result.mean.design(grid)
    fitted = tree.layout.branch_sums(result.mean_shares(result.predictors(grid)))
    chosen = _choose_parts(model, parts, fitted)
    bands = None
    if level is not None and result.prior is not None:
        tails = (1 + np.array([-1, 1]) * probability("level", level)) / 2
        if draws is None:
            draws = model.to_arviz(covariates, Y, DRAWS, log_likelihood=False, predictive_draws=0)
        bands = np.quantile(
            [tree.layout.branch_sums(each)[:, chosen] for each in share_draws(result, design, draws)],
            tails,
            0,
        )

    ax = new_axes(ax)
    totals = np.where(response.totals > 0, response.totals, np.nan)[:, None]
    observed = tree.layout.branch_sums(response.values / result.schema.units) / totals
    x, x_rows = (
        (grid[along], frame[along])
        if is_line
        else (np.arange(len(grid)), pd.Index(grid[along]).get_indexer(frame[along]))
    )
    for k, branch in enumerate(chosen):
        style, shift = look(k), 0 if is_line else 0.7 * ((k + 0.5) / len(chosen) - 0.5)
        ax.plot(
            x_rows + shift,
            observed[:, branch],
            linestyle="",
            markersize=3,
            alpha=0.35,
            markeredgewidth=0,
            **style,
        )
        line = (
            {"color": style["color"]} if is_line else {"linestyle": "", "markeredgecolor": "black", **style}
        )
        ax.plot(x + shift, fitted[:, branch], label=literal(short(tree.branches[branch])), zorder=3, **line)
        if bands is not None and is_line:
            ax.fill_between(x, *bands[..., k], color=style["color"], alpha=0.2, linewidth=0)
        elif bands is not None:
            ax.vlines(x + shift, *bands[..., k], color=style["color"])
    if not is_line:
        ax.set_xticks(x, [literal(short(str(each), 16)) for each in grid[along]])
    ax.yaxis.set_major_formatter(percent)
    ax.set(xlabel=literal(along), ylim=(0, None))
    ax.set_ylabel(
        "mean share" + (f", with {percent(level)} posterior bands" if bands is not None and level else "")
    )
    side_legend(ax)
    return ax


def _checked(model: object) -> BaseRegression:
    if not isinstance(model, BaseRegression):
        raise ValueError(f"model is a {type(model).__name__}; pass a fitted regression.")
    return model


def _effects(model: BaseRegression, fdr: float, level: float) -> pd.DataFrame:
    """`model.effects` for a round rise in each term, which the column `rise` gives as text."""
    if (effects := _checked(model).effects(fdr, level=level)).empty:
        raise ValueError(
            f"The formula {model.formula!r} has no term but the intercept, so no effect to show."
        )
    steps = effects.term.map(_steps(model.result_.mean))
    effects[["estimate", "low", "high"]] = effects[["estimate", "low", "high"]].mul(steps, axis=0)
    return effects.assign(rise=[f" +{step:g}" * (step != 1) for step in steps])


def _steps(coding: Coding) -> dict[str, float]:
    """A round rise in each term, so that effects in any units can share an axis. An indicator's is 1."""
    moments = np.linalg.inv(coding.basis)[:, 1:]
    mean, spread = moments[0], np.linalg.norm(moments[1:], axis=0)
    is_indicator = np.isclose(spread**2, mean * (1 - mean), atol=0)
    steps = np.where(is_indicator, 1, 10 ** np.round(np.log10(spread)))
    return dict(zip(coding.terms[1:], steps.tolist(), strict=True))


def _names(model: BaseRegression) -> BranchNames:
    """A nest that the tree only numbers is named by its main parts at the average covariates."""
    mean, shape = model.result_.coefficients
    return BranchNames(model.tree_, model.result_.mean_shares(Predictors(mean[:1], shape[:1]))[0], None)


def _clearest(effects: pd.DataFrame, count: int) -> pd.DataFrame:
    """The credible lines first, and among them those that are farthest from zero for their interval."""
    clarity = effects.estimate.abs() / (effects.high - effects.low)
    return effects.iloc[np.lexsort([-clarity, ~effects.credible])[:count]]


def _forest(
    effects: pd.DataFrame, names: list[str], model: BaseRegression, level: float, ax: Axes | None
) -> Axes:
    """A line for each effect, with its interval, on a log axis of fold changes."""
    ax, lines = new_axes(ax, PAGE_WIDTH, 1.4 + 0.2 * max(len(names), 3)), np.arange(len(names))
    colors = np.where(effects.credible, np.where(effects.estimate > 0, RISE, FALL), UNSURE).tolist()
    low, fold, high = np.exp(effects[["low", "estimate", "high"]].clip(-30, 30).to_numpy().T)
    ax.set_xscale("log")
    ax.axvline(1, color="0.3", linewidth=0.8)
    ax.hlines(lines, low, high, colors, linewidth=1.2)
    ax.scatter(fold, lines, 16, colors, zorder=3)
    ax.set_yticks(lines, map(literal, names), fontsize=8)
    ax.tick_params(axis="y", length=0)
    ax.xaxis.set_major_locator(RoundTicks())
    ax.xaxis.set_major_formatter("{x:g}")
    ax.minorticks_off()
    ax.grid(axis="x", color="0.9", linewidth=0.6)
    against = "" if model.kind == "positive" else " against the unchanged bulk"
    ax.set_xlabel(
        f"fold change{against}, with {percent(level)} intervals,\n"
        "for one unit of the term or the rise beside its name"
    )
    ax.set_ylim(max(len(names), 1) - 0.5, -0.5)
    return ax


def _grid(frame: pd.DataFrame, along: str, codings: tuple[Coding, Coding]) -> tuple[pd.DataFrame, bool]:
    """Rows that differ only in one covariate, and whether that is a scale rather than a few levels."""
    factors = [factor for coding in codings for factor in coding.categories]

    def is_scale(name: str) -> bool:
        is_coded = any(factor == name or re.match(rf"C\(`?{re.escape(name)}\b", factor) for factor in factors)
        return frame[name].dtype.kind in "iuf" and frame[name].nunique() > 2 and not is_coded

    variables = [name for coding in codings for name in coding.variables]
    typical = {name: frame[name].median() if is_scale(name) else frame[name].mode()[0] for name in variables}
    values = frame[along].drop_duplicates().sort_values().to_numpy()
    if is_scale(along):
        values = np.linspace(values[0], values[-1], GRID_POINTS)
    return pd.DataFrame(typical | {along: values}), is_scale(along)


def _choose_parts(model: BaseRegression, parts: Sequence[str] | None, fitted: np.ndarray) -> list[int]:
    tree = model.tree_
    if parts is None:
        return sorted(np.argsort(-np.ptp(fitted[:, : len(tree.leaves)], axis=0))[:MOST_PARTS])
    names = [parts] if isinstance(parts, str) else list(parts)
    if not names or not set(names) <= set(tree.branches):
        raise ValueError(f"parts={parts!r:.80} is not allowed; name some of {listing(tree.branches)}.")
    return [tree.branches.index(name) for name in names]
