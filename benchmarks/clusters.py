"""How often "auto" gives one component for each cluster.

python -m benchmarks.clusters shapes|own|nests|overlap|outliers [--runs N] [--kinds KIND ...] [--rows N ...]
"""

import argparse
import warnings
from itertools import product

import numpy as np
from sklearn.metrics import adjusted_rand_score

import ppl_mixtures as ppm
from benchmarks.report import print_table
from tests.shapes import ESTIMATORS, KINDS, SHAPES, nested, overlapping, shaped, spoiled
from tests.simulation import separated


def fit(kind, x, seed):
    return ESTIMATORS[kind](random_state=seed, progress=False).fit(x)


def tally(errors):
    signs = np.sign(errors)
    return {"runs": len(signs)} | {
        name: (signs == sign).sum() for name, sign in (("right", 0), ("too few", -1), ("too many", 1))
    }


def shapes(seeds, kinds, rows):
    """The runs take turns over the kinds of table, and over 1 to 6 clusters."""
    for line, (n_rows, shape) in enumerate(product(rows, SHAPES)):
        errors, indices = [], []
        for seed in (seed + len(seeds) * line for seed in seeds):
            size, kind = 1 + seed % 6, kinds[(seed + seed // 6) % len(kinds)]
            x, labels = shaped(seed, shape, size, n_rows, kind)
            found = fit(kind, x, seed)
            errors.append(found.n_components_ - size)
            indices.append(adjusted_rand_score(labels, found.predict(x)))
        yield {
            "rows": f"{n_rows:,}",
            "shape": shape,
            **tally(errors),
            "mean index": f"{np.mean(indices):.2f}",
        }


def own(seeds, kinds, rows):
    """Mixtures of 1 to 10 of our own components, on 3 to 50 parts."""
    for barely in (False, True):
        errors = []
        for seed in seeds:
            truth, x, _ = separated(seed, positive=seed % 2 == 1, flat=seed % 4 < 2, barely=barely)
            errors.append(fit(KINDS[seed % 2], x, seed).n_components_ - len(truth.weights))
        yield {"index of the true model": "just 0.9" if barely else "0.9 or more", **tally(errors)}


def nests(seeds, kinds, rows):
    """Our own components on trees with strong nests. They may overlap, and their table may have gaps."""
    errors = {}
    for seed in seeds:
        x, labels, kind, gaps = nested(seed)
        errors.setdefault(gaps, []).append(fit(kind, x, seed).n_components_ - len(set(labels)))
    for gaps in sorted(errors):
        yield {"gaps": gaps, **tally(errors[gaps])}


def overlap(seeds, kinds, rows):
    """2 to 4 of our own components, which overlap so much that no valley parts them."""
    for kind in kinds:
        tables = [(seed, *overlapping(seed, 2 + seed % 3, kind)) for seed in seeds]
        errors = [fit(kind, x, seed).n_components_ - len(set(labels)) for seed, x, labels in tables]
        yield {"table": kind, **tally(errors)}


def outliers(seeds, kinds, rows):
    """1 to 12 gross outliers beside three clusters. A bend is a factor on a component's precision."""
    for kind, size in product(kinds, ("auto", "density")):
        errors, bends = [], []
        for seed in seeds:
            x, n_clean = spoiled(seed, 1 + seed % 12, kind)
            settings = {"tree": "flat", "random_state": seed} | ({"units": None} if kind == "amounts" else {})
            found, clean = (
                ESTIMATORS[kind](size, **settings).fit(x),
                ESTIMATORS[kind](3, **settings).fit(x[:n_clean]),
            )
            errors.append(found.n_components_ - 3)
            if found.n_components_ >= 3:
                ratios = found.concentration_.sum(axis=1)[:3] / clean.concentration_.sum(axis=1)
                bends.append(np.exp(np.abs(np.log(ratios)).max()))
        yield {"table": kind, "n_components": size, **tally(errors), "worst bend": f"{max(bends):.2f}"}


def main():
    studies = {study.__name__: study for study in (shapes, own, nests, overlap, outliers)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--runs", type=int, default=18, help="for each line of the table")
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--rows", type=int, nargs="+", default=[300, 3000, 100_000], help="for shapes")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS, help="for all but own and nests")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ppm.TableWarning)
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.runs)
    print_table(studies[arguments.study](seeds, arguments.kinds, arguments.rows))


if __name__ == "__main__":
    main()
