"""Fits, cross-checks and summarises two real data sets: `python -m ppl_mixtures [--out DIR]`."""

import argparse
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

import ppl_mixtures as ppm

if TYPE_CHECKING:
    import pandas as pd
    from xarray import DataTree

DRAWS = 400


class Example(NamedTuple):
    title: str
    estimator: Any
    data: "pd.DataFrame"
    labels: "pd.Series"


class Result(NamedTuple):
    title: str
    clusters: "pd.DataFrame"
    draws: "DataTree"
    agrees: bool


def examples() -> list[Example]:
    from sklearn.datasets import load_wine

    oils, wines = ppm.datasets.load_olive_oil(), load_wine(as_frame=True)
    return [
        Example("Olive oils", ppm.NestedDirichletMixture(random_state=0), oils.data, oils.area),
        Example(
            "Wines",
            ppm.InvertedBetaLiouvilleMixture(random_state=0),
            wines.data,
            wines.target.rename("cultivar"),
        ),
    ]


def study(example: Example, announce: Callable[[str], None]) -> Result:
    """Prints all that the library says about one data set."""
    import arviz_stats
    import pandas as pd
    from sklearn.base import clone
    from sklearn.metrics import adjusted_rand_score

    title, estimator, X, labels = example
    print(f"\n== {title}: {len(X)} rows, {X.shape[1]} columns, {type(estimator).__name__} ==")
    announce("Choosing the components and the tree")
    fit = estimator.fit(X)
    found = fit.predict(X)
    clusters = pd.crosstab(labels, pd.Series(found, name="component"))
    print(f"{fit.n_components_} components, {fit.n_zeros_} zeros, and the tree\n{fit.tree_}\n\n{clusters}")
    print(f"Adjusted Rand index against the known labels: {adjusted_rand_score(labels, found):.2f}\n")

    announce("Running the closed-form updates and SVI")
    report = fit.cross_check(X)
    print(f"{report}\n")

    announce("Drawing from the calibrated posterior")
    draws = fit.to_arviz(X, DRAWS, predictive_draws=0)
    parts = (draws, "weights"), (draws.sel(component=[0]), "~weights")
    summary = pd.concat(
        arviz_stats.summary(part, names, ci_prob=0.9, round_to="none") for part, names in parts
    )
    print(f"All weights and component 0, conditional on {draws['posterior'].attrs['conditional_on']}:")
    print(f"{summary.to_string(float_format=_brief)}\n{_diagnostics(draws)}\n")

    announce("Fitting the flat tree")
    flat = clone(estimator).set_params(tree="flat", n_components=fit.n_components_).fit(X)
    ranking = leave_one_out({"learned tree": draws, "flat tree": flat.to_arviz(X, DRAWS, predictive_draws=0)})
    print(f"Leave-one-out log density, which flatters a tree learned from the same rows:\n{ranking.round(1)}")
    return Result(title, clusters, draws, report.agrees)


def leave_one_out(rivals: dict[str, "DataTree"]) -> "pd.DataFrame":
    """ArviZ's estimates, their differences from the first rival's, and the rows with a high Pareto k."""
    import arviz_stats
    import pandas as pd

    with warnings.catch_warnings(action="ignore", category=UserWarning):  # The last column says the same.
        scores = [arviz_stats.loo(draws, pointwise=True) for draws in rivals.values()]
    gaps = np.array([score.elpd_i - scores[0].elpd_i for score in scores])
    columns = {
        "elpd": [score.elpd for score in scores],
        "se": [score.se for score in scores],
        "difference": gaps.sum(1),
        "its se": gaps.std(1) * np.sqrt(gaps.shape[1]),
        "unreliable rows": [int((score.pareto_k > score.good_k).sum()) for score in scores],
    }
    return pd.DataFrame(columns, list(rivals))


def _brief(value: float) -> str:
    """Three significant digits, or the whole number."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _diagnostics(draws: "DataTree") -> str:
    found = draws["sample_stats"].attrs.items()
    return ", ".join(f"{name} {value if isinstance(value, str) else _brief(value)}" for name, value in found)


def draw_figure(results: Sequence[Result], path: Path) -> None:
    """For each data set, the clusters against the labels, over the weights with their intervals."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5.5 * len(results), 6.5), layout="constrained")
    columns = figure.subplots(2, len(results), sharex="col", height_ratios=[2, 1], squeeze=False).T
    for (title, clusters, draws, _), (top, bottom) in zip(results, columns, strict=True):
        weights = draws["posterior"]["weights"]
        components = weights["component"].to_numpy()
        counts = clusters.reindex(columns=components, fill_value=0).to_numpy()
        top.imshow(counts, cmap="Blues", aspect="auto", vmin=0)
        for row, column in np.argwhere(counts):
            color = "white" if counts[row, column] > counts.max() / 2 else "black"
            top.text(column, row, counts[row, column], ha="center", va="center", color=color)
        top.set_yticks(range(len(counts)), map(str, clusters.index), parse_math=False)
        top.set(title=f"{title}: rows by label and component", ylabel=clusters.index.name)
        low, middle, high = weights.quantile([0.05, 0.5, 0.95], ["chain", "draw"]).to_numpy()
        bottom.errorbar(components, middle, [middle - low, high - middle], fmt="o", capsize=3)
        bottom.set(
            xlabel="component", ylabel="weight and its 90% interval", xticks=components, ylim=(0, None)
        )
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

    results = [study(example, announce) for example in examples()]
    if out is not None:
        draw_figure(results, out / "clusters.png")
        print(f"\nWrote {out / 'clusters.png'}")
    failed = [result.title for result in results if not result.agrees]
    print(f"\nThe cross-check failed for: {', '.join(failed)}." if failed else "\nAll cross-checks agree.")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
