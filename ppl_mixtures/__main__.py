"""Fits, cross-checks and summarises two real data sets: `python -m ppl_mixtures [--out DIR]`."""

import argparse
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from textwrap import fill
from typing import TYPE_CHECKING, NamedTuple

import ppl_mixtures as ppm

if TYPE_CHECKING:
    import pandas as pd

    from ppl_mixtures.estimators.base import BaseMixture
    from ppl_mixtures.posterior.report import CrossCheck

WIDTH = 100


class Example(NamedTuple):
    title: str
    about: str
    fit: "BaseMixture"
    data: "pd.DataFrame"
    labels: "pd.Series"


def examples() -> list[Example]:
    from sklearn.datasets import load_wine

    oils, wines = ppm.datasets.load_olive_oil(), load_wine(as_frame=True)
    cultivars = (wines.target + 1).map("cultivar {}".format).rename("cultivar")
    return [
        Example(
            "Olive oils",
            "fatty acids, in percent",
            ppm.NestedDirichletMixture(random_state=0, progress=False),
            oils.data,
            oils.area,
        ),
        Example(
            "Wines",
            "measurements, in various units",
            ppm.InvertedBetaLiouvilleMixture(random_state=0, progress=False),
            wines.data,
            cultivars,
        ),
    ]


def study(example: Example, announce: Callable[[str], None]) -> bool:
    """Fits one data set and prints a screenful about it. Returns whether the cross-check agrees."""
    from sklearn.metrics import adjusted_rand_score

    title, about, fit, X, labels = example
    announce(f"{title}: choosing the clusters and the tree")
    found = fit.fit_predict(X)
    announce(f"{title}: drawing from the posterior, and running the closed-form updates and SVI")
    report = fit.cross_check(X)
    distance = float(report.summary["distance"].max())
    reason = " The fit is the posterior's mode and SVI seeks its mean, so that gap is allowed for."

    paragraphs = [
        f"{type(fit).__name__} found {fit.n_components_} clusters, without seeing any row's {labels.name}. "
        f"Adjusted Rand index against the known labels: {adjusted_rand_score(labels, found):.2f}, where 0 is "
        "chance and 1 a perfect match.",
        f"It also learned which columns vary together, as a tree: {_outline(fit.tree_)}",
        f"{report.verdict} Other algorithms ({' and '.join(report.summary.index[1:])}) ran on the same rows, "
        f"and ended up to {distance:.2f} standard deviations from the fit.{reason if distance > 1 else ''}",
        *report.differences,
    ]
    first, *others = (fill(paragraph, WIDTH) for paragraph in paragraphs)
    heading = f"\n== {title}: {len(X)} rows of {X.shape[1]} {about} =="
    print(heading, first, _clusters(example, report), *others, sep="\n\n")
    return report.agrees


def _clusters(example: Example, report: "CrossCheck") -> str:
    """A line for each cluster: its weight, the labels of its rows, and the columns that mark it."""
    found, weights = example.fit.predict(example.data), report.table.xs("weight", level="quantity")
    scores = ((example.data - example.data.mean()) / example.data.std()).groupby(found).mean()
    lines = [f"{'cluster':<9}{'weight (sd)':<13}{'most of its rows':<27}stands out by"]
    for cluster, score in scores.iterrows():
        weight, error = weights.loc[cluster, ["fit", "relative sd"]]
        counts = example.labels[found == cluster].value_counts()
        share = f"{weight:.0%} ({weight * error:.1%})"
        rows = f"{counts.index[0]}, {counts.iloc[0]} of {counts.sum()}"
        marks = [f"{'high' if score[name] > 0 else 'low'} {name}" for name in score.abs().nlargest(2).index]
        lines.append(f"{cluster:<9}{share:<13}{rows:<27}{', '.join(marks)}")
    return "\n".join(lines)


def _outline(tree: ppm.Tree) -> str:
    """The leaves, with each nest in brackets."""
    members: list[list[str]] = [[] for _ in range(len(tree.nests) + 1)]
    for branch, parent in enumerate(tree.parents):
        nest = branch - len(tree.leaves)
        members[parent].append(tree.leaves[branch] if nest < 0 else f"({', '.join(members[nest])})")
    return ", ".join(members[-1])


def draw_figure(fitted: Sequence[Example], path: Path) -> None:
    """For each data set, a heat map of its rows by cluster, over their ordination."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7 * len(fitted), 8), layout="constrained")
    columns = figure.subplots(2, len(fitted), squeeze=False).T
    for example, (top, bottom) in zip(fitted, columns, strict=True):
        ppm.plots.plot_heatmap(example.fit, example.data, groups=example.labels, ax=top)
        ppm.plots.plot_ordination(example.fit, example.data, ax=bottom)
        top.set_title(example.title)
    figure.savefig(path, dpi=120)


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status, which is 1 if a cross-check fails."""
    parser = argparse.ArgumentParser(prog="python -m ppl_mixtures", description=__doc__)
    parser.add_argument("--out", type=Path, metavar="DIR", help="write clusters.png to this folder")
    out, start = parser.parse_args(arguments).out, time.monotonic()
    if out is not None:
        try:
            out.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            parser.error(f"cannot make the folder {out}: {error.strerror}")

    def announce(step: str) -> None:
        sys.stdout.flush()
        print(f"[{time.monotonic() - start:3.0f} s] {step} ...", file=sys.stderr, flush=True)

    chosen = examples()
    failed = [example.title for example in chosen if not study(example, announce)]
    if out is not None:
        draw_figure(chosen, out / "clusters.png")
        print(f"\nWrote {out / 'clusters.png'}")
    print(f"\nThe cross-check failed for: {', '.join(failed)}." if failed else "\nAll cross-checks agree.")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
