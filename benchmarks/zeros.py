"""Zeros and missing cells: the likelihood's error, the intervals' coverage, imputation, and what they cost.

python -m benchmarks.zeros accuracy|doubt|coverage|imputation|speed|real [--runs N] [--data FOLDER]
[--tables NAME ...]
"""

import argparse
import os
import subprocess
import tempfile
import time
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

import ppl_mixtures as ppm
from benchmarks.report import print_table
from tests.censoring.oracles import FLAT, NESTED, draw_cases, errors, errors_of_one_zero, random_tree
from tests.simulation import Truth, draw_tree

POSITIVE = ("groundwater_cu_zn", "heron_lead", "nasa_cm1", "nasa_pc1", "nasa_kc1", "nasa_jm1", "spambase")
WIDE = (0.3, 100)


def accuracy(arguments):
    """The error in nats against brute force, on rows drawn from their own distributions."""
    settings = {
        "zeros": {},
        "zeros, concentrations 0.3 to 100": {"span": WIDE},
        "zeros in positive vectors": {"total": 10},
        "zeros and 10% dropout": {"lost": 0.1},
        "zeros and a missing cell": {"missing": True},
        "the same in positive vectors": {"missing": True, "total": 10},
        "and with concentrations 0.1 to 1": {"missing": True, "total": 10, "span": (0.1, 1)},
    }
    for (tree, trees, hidden), name in product([("flat", FLAT, 1), ("nested", NESTED, 0.2)], settings):
        found = np.abs(
            errors(draw_cases(arguments.runs or 100, trees, hidden=hidden, seed=1, **settings[name]))
        )
        quantiles = dict(zip(["median", "95%", "worst"], np.quantile(found, [0.5, 0.95, 1]), strict=True))
        yield {"tree": tree, "gaps": name} | {key: f"{value:.4f}" for key, value in quantiles.items()}


def doubt(arguments):
    """The signed error where a zero may have dropped out, on 100 rows for each random tree."""
    for own, largest in product([True, False], [10, 100, 1000]):
        random = np.random.default_rng(1)
        trees = [random_tree(random) for _ in range(arguments.runs or 40)]
        found = np.concatenate(
            [errors_of_one_zero(each, 100, (1, largest), random, own=own) for each in trees]
        )
        yield {
            "rows": "own" if own else "unrelated",
            "concentrations": f"1 to {largest}",
            "over 1 too high": f"{np.mean(found > 1):.2%}",
            "highest": f"{found.max():.1f}",
            "over 1 too low": f"{np.mean(found < -1):.2%}",
            "lowest": f"{found.min():.1f}",
        }


def coverage(arguments):
    """How often the 90% interval of a concentration holds the truth, on 200 rows whose totals vary."""
    tree, a = NESTED[1], np.array([2, 3, 9, 4, 5, 12, 8, 6.0])
    for case in ("limits by cell", "missing cells"):
        hits, n_gaps = [], []
        for seed in range(arguments.runs or 100):
            random = np.random.default_rng(seed)
            x = draw_tree(tree, a, 200, random) * np.exp(random.normal(0, 0.3, (200, 1)))
            limits = random.choice([0.02, 0.04, 0.08], x.shape)
            x = (
                x * (x > limits)
                if case == "limits by cell"
                else np.where(random.random(x.shape) < 0.1, np.nan, x)
            )
            fit = ppm.NestedDirichletMixture(1, tree=tree, detection_limit=limits, random_state=seed).fit(x)
            draws = fit.to_arviz(x, draws=400, log_likelihood=False, predictive_draws=0)["posterior"]
            low, high = np.quantile(
                draws["concentration"].to_numpy().reshape(-1, len(a)), [0.05, 0.95], axis=0
            )
            hits.append(((low < a) & (a < high)).mean())
            n_gaps.append(1 - (x > 0).mean())
        share = f"{np.mean(hits):.1%} ± {100 * np.std(hits, ddof=1) / np.sqrt(len(hits)):.1f}"
        yield {
            "case": case,
            "cells not measured": f"{np.mean(n_gaps):.0%}",
            "runs": len(hits),
            "covered": share,
        }


def imputation(arguments):
    """Real compositions with cells censored or hidden on purpose. lrEM needs the largest part spared."""
    names = arguments.tables or ["olive_oil", "rb_pottery", "rb_glass", "glass_vessels", "kola_layers"]
    for name, kind in product(names, ["censored", "hidden"]):
        table, labels, _ = read(arguments.data, name)
        random = np.random.default_rng(0)
        rows = np.sort(random.permutation(np.flatnonzero((table > 0).all(axis=1)))[:250])
        x, labels = table.to_numpy()[rows], labels.iloc[rows, 0]
        rank = np.argsort(np.argsort(-x.mean(0)))
        limits = np.quantile(x, 0.2, axis=0) * (rank % 2)
        gaps = x < limits if kind == "censored" else (random.random(x.shape) < 0.05) & (rank > 0)
        holed = np.where(gaps, 0 if kind == "censored" else np.nan, x)

        def fit(rows, limits=None, size=labels.nunique()):  # noqa: B008
            return ppm.NestedDirichletMixture(size, detection_limit=limits, random_state=0).fit(rows)

        ours, usual = fit(holed, limits), 0.65 * limits if kind == "censored" else np.nanmedian(holed, 0)
        filled = {"ours": ours.impute(holed), "lrEM": lr_em(holed, limits, arguments.rscript)}
        filled["simple"] = np.where(gaps, usual, x)
        line = {"table": name, "cells": f"{gaps.sum()} {kind}"}
        for method, values in filled.items():
            line[f"error, {method}"] = f"{np.sqrt(np.mean(np.log(values / x)[gaps] ** 2)):.3f}"
        for method, values in filled.items():
            found = ours.predict(holed) if method == "ours" else fit(values).predict(values)
            line[f"index, {method}"] = f"{adjusted_rand_score(labels, found):.2f}"
        yield line


def lr_em(x, limits, rscript):
    """lrEM's table, scaled back so that the measured cells are as they were."""
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder) / name for name in ("table", "limits", "filled")]
        pd.DataFrame(x).to_csv(paths[0], header=False, index=False, na_rep="NA")
        np.savetxt(paths[1], limits)
        subprocess.run([rscript, Path(__file__).with_suffix(".R"), *paths], check=True, capture_output=True)
        filled = np.loadtxt(paths[2], delimiter=",")
    return filled * (np.nansum(x, 1) / (filled * (x > 0)).sum(1))[:, None]


def speed(arguments):
    """A fit with the smallest cells read as zero, against the same fit of the same table without zeros."""
    flat = ppm.Tree.flat(30)
    nested = ppm.Tree.from_newick("(" + ",".join(f"(a{i},(b{i},c{i}))" for i in range(10)) + ");")
    fits = {
        "4 components, flat": (flat, {"n_components": 4, "tree": flat}),
        "4 components, 20 nests": (nested, {"n_components": 4, "tree": nested}),
        "default, flat truth": (flat, {}),
        "default, nested truth": (nested, {}),
    }
    for name, (tree, settings) in fits.items():
        random = np.random.default_rng(0)
        x, _ = Truth(tree, [0.25] * 4, random.uniform(1, 10, (4, len(tree.branches)))).draw(5000, random)
        seconds = {}
        for share in (0, 0.01, 0.2):
            table, estimator = (
                x * (x >= np.quantile(x, share)),
                ppm.NestedDirichletMixture(random_state=0, **settings),
            )
            seconds[share] = min(timed(estimator, table) for _ in range(arguments.runs or 2))
        ratios = {f"{share:.0%} zeros": f"{seconds[share] / seconds[0]:.1f}x" for share in (0.01, 0.2)}
        yield {"fit of 5,000 x 30": name, "no zeros": f"{seconds[0]:.2f} s", **ratios}


def real(arguments):
    """Default fits of tables as they come."""
    small = [
        "groundwater_cu_zn",
        "heron_lead",
        "la_paloma",
        "kola_chorizon_dl",
        "honey",
        "fish_fatty_acids",
        "nasa_cm1",
    ]
    for name in arguments.tables or small:
        table, labels, limits = read(arguments.data, name)
        estimator = ppm.InvertedBetaLiouvilleMixture if name in POSITIVE else ppm.NestedDirichletMixture
        seconds = timed(fit := estimator(detection_limit=limits, random_state=0), table)
        index = f"{adjusted_rand_score(labels.iloc[:, 0], fit.predict(table)):.2f}" if labels.size else ""
        yield {
            "table": name,
            "zeros": fit.n_zeros_,
            "missing": fit.n_missing_,
            "components": fit.n_components_,
            "index": index,
            "converged": fit.converged_,
            "CPU seconds": f"{seconds:.1f}",
        }


def timed(estimator, table):
    start = time.process_time()
    estimator.fit(table)
    return time.process_time() - start


def read(folder, name):
    table, path = pd.read_csv(folder / name / "data.csv"), folder / name / "detection_limits.csv"
    limits = pd.read_csv(path) if path.exists() else None
    return table.filter(regex="^(?!label|covariate)"), table.filter(regex="^label"), limits


def main():
    studies = {study.__name__: study for study in (accuracy, doubt, coverage, imputation, speed, real)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--runs", type=int, help="for each line of the table")
    parser.add_argument("--data", type=Path, default=os.environ.get("PPL_MIXTURES_DATA"))
    parser.add_argument("--tables", nargs="+")
    parser.add_argument("--rscript", default="Rscript", help="an R that has zCompositions")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ppm.TableWarning)
    print_table(studies[arguments.study](arguments))


if __name__ == "__main__":
    main()
