"""The regressions' speed beside their peers, the calibration of `effects`, and its power beside scCODA's.

    python -m benchmarks.regression speed [--rscript RSCRIPT] [--pertpy PYTHON]
    python -m benchmarks.regression calibration [--tables 100]
    python -m benchmarks.regression power [--pertpy PYTHON] [--tables 10]

RSCRIPT needs DirichletReg and MGLM, and PYTHON needs pertpy. `speed` reads haber from PPL_MIXTURES_DATA.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import ppl_mixtures as ppm
from benchmarks.regression_tables import DISTRIBUTIONS, large_table, simulate, taxonomy
from benchmarks.report import print_table

Proportions, Counts = ppm.NestedDirichletRegression, ppm.DirichletTreeMultinomialRegression

R_SCRIPT = """
suppressMessages(library({package}))
d <- read.csv("{path}"); Y <- as.matrix(d[grep("^part", names(d))])
cat(min(replicate({repeats}, system.time(suppressWarnings({{{fit}}}))[["elapsed"]])))
"""
STUDIES = {
    "nothing changes, 6 rows": {"changes": "none", "n_rows": 6},
    "nothing changes": {"changes": "none"},
    "a fifth change, 10 rows": {"n_rows": 10},
    "a fifth change, 50 parts": {"n_parts": 50},
    "a fifth change, continuous covariate": {"continuous": True},
    "the largest changes": {"changes": "largest"},
    "the largest changes, 200 rows of proportions": {"changes": "largest", "n_rows": 200, "counts": False},
    "subjects, nothing changes between them": {"subjects": "between", "n_rows": 48, "changes": "none"},
    "subjects, a fifth change between them": {"subjects": "between", "n_rows": 48},
    "subjects, a fifth change within them": {"subjects": "within"},
}
POWER_STUDIES = {
    "scCODA's own model, 10 rows": ("Gamma", {"n_rows": 10}),
    "scCODA's own model, 40 rows, half the change": ("Gamma", {"size": 0.5}),
    "logistic normal, 20 rows": ("logistic normal", {"n_rows": 20}),
}


def our_seconds(model, covariates, Y):
    """The best of three fits, each with its effects and their intervals."""
    return min(timeit.repeat(lambda: model.fit(covariates, Y).effects(), number=1, repeat=3))


def r_seconds(rscript, package, fit, covariates, Y, repeats):
    with tempfile.TemporaryDirectory() as folder:
        covariates.join(Y).to_csv(path := Path(folder) / "table.csv", index=False)
        script = R_SCRIPT.format(package=package, path=path.as_posix(), fit=fit, repeats=repeats)
        return float(subprocess.check_output([rscript, "-e", script], text=True).split()[-1])


def sccoda(python, tables, n_draws):
    """scCODA's seconds and verdicts on each table of counts and `x`, with its automatic reference."""
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder) / f"{i}.csv" for i in range(len(tables))]
        for table, path in zip(tables, paths, strict=True):
            table.to_csv(path, index=False)
        command = [python, Path(__file__).with_name("regression_sccoda.py"), str(n_draws), *paths]
        done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr[-2000:])
    return [json.loads(line) for line in done.stdout.splitlines() if line.startswith('{"seconds"')]


def speed(options):
    def line(work, ours, peer, theirs):
        figures = {"ours (s)": f"{ours:.3f}", "peer": peer, "its (s)": f"{theirs:.2f}"}
        return {"work": work, **figures, "ratio": f"{theirs / ours:,.1f}"}

    random = np.random.default_rng(0)
    covariates, Y, formula = large_table(random, 10_000, 10, 5)
    fit = f'd$Y <- DR_data(Y); DirichReg(Y ~ {formula} | 1, d, model = "alternative")'
    theirs = r_seconds(options.rscript, "DirichletReg", fit, covariates, Y, 1)
    ours = our_seconds(Proportions(formula), covariates, Y)
    yield line("10,000 x 10 proportions, 5 covariates", ours, "DirichletReg", theirs)

    covariates, Y, formula = large_table(random, 1000, 20, 3, depth=500)
    theirs = r_seconds(options.rscript, "MGLM", f'MGLMreg(Y ~ {formula}, d, dist = "DM")', covariates, Y, 3)
    yield line("1,000 x 20 counts, 3 covariates", our_seconds(Counts(formula), covariates, Y), "MGLM", theirs)

    haber = pd.read_csv(Path(os.environ["PPL_MIXTURES_DATA"]) / "haber" / "data.csv")
    haber = haber.rename(columns={"covariate_Condition": "x"})
    theirs = sccoda(options.pertpy, [haber], 10_000)[0]["seconds"]
    yield line(
        "haber, 10 x 8 counts", our_seconds(Counts("x"), haber, haber.drop(columns="x")), "scCODA", theirs
    )

    covariates, Y, formula = large_table(random, 1600, 90, 3, depth=5000, n_subjects=130)
    yield line(
        "1,600 x 90 counts, 130 subjects",
        our_seconds(Counts(formula), covariates, Y),
        "scCODA on haber",
        theirs,
    )
    covariates, Y, formula = large_table(random, 400, 1000, 3, depth=5000, spread=2)
    for name, tree in (("on a taxonomy", taxonomy(random, Y.columns)), ("flat", "flat")):
        ours = our_seconds(Counts(formula, tree=tree), covariates, Y)
        yield line(f"400 x 1,000 counts, {name}", ours, "scCODA on haber", theirs)


def effects_of(study):
    kind = Counts if study.Y.dtypes.iloc[0].kind == "i" else Proportions
    return kind(study.formula).fit(study.covariates, study.Y).effects(fdr=0.05)


def false_shares(credible, truth):
    return (credible & (truth == 0)).sum(-1) / np.maximum(credible.sum(-1), 1)


def calibration(options):
    """Each line pools the five distributions, and gives the range of their coverages."""
    for seed, (name, settings) in enumerate(STUDIES.items()):
        random = np.random.default_rng([2, seed])
        studies = [
            simulate(random, each, **settings) for each in DISTRIBUTIONS for _ in range(options.tables or 100)
        ]
        truth, effects = np.array([each.truth for each in studies]), [effects_of(each) for each in studies]
        low, high, credible = (
            np.array([each[column] for each in effects]) for column in ("low", "high", "credible")
        )
        covered, false, changed = (low < truth) & (truth < high), false_shares(credible, truth), truth != 0
        by_distribution = 100 * covered.reshape(len(DISTRIBUTIONS), -1).mean(1)
        yield {
            "study": name,
            "90% intervals cover": f"{by_distribution.min():.0f} to {by_distribution.max():.0f}%",
            "of changed parts": f"{covered[changed].mean():.0%}" if changed.any() else "",
            "false discoveries": f"{100 * false.mean():.1f} ± {100 * stats.sem(false):.1f}%",
            "power": f"{credible[changed].mean():.0%}" if changed.any() else "",
        }


def power(options):
    random, n_tables = np.random.default_rng(0), options.tables or 10
    studies = [
        simulate(random, each, **settings)
        for each, settings in POWER_STUDIES.values()
        for _ in range(n_tables)
    ]
    theirs = sccoda(options.pertpy, [each.Y.assign(x=each.covariates.x) for each in studies], 2000)
    verdicts = {
        "ours": [effects_of(each).credible for each in studies],
        "scCODA": [each["credible"] for each in theirs],
    }
    for i, name in enumerate(POWER_STUDIES):
        rows = slice(i * n_tables, (i + 1) * n_tables)
        truth, line = np.array([each.truth for each in studies[rows]]), {"study": name}
        for method, found in verdicts.items():
            credible = np.array(found[rows])
            line[f"{method}: found"] = f"{credible[truth != 0].sum()} of {(truth != 0).sum()}"
            line[f"{method}: false"] = credible[truth == 0].sum()
        yield line


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("study", choices=["speed", "calibration", "power"])
    parser.add_argument("--rscript", default="Rscript")
    parser.add_argument("--pertpy", default=sys.executable)
    parser.add_argument("--tables", type=int, help="for each line and distribution")
    options = parser.parse_args()
    print_table({"speed": speed, "calibration": calibration, "power": power}[options.study](options))
