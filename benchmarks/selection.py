"""How well the size, the optimum and the tree are found.

python -m benchmarks.selection sizes|single|trees|wide [--runs N]
python -m benchmarks.selection real|optima --data FOLDER
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.linalg import helmert
from sklearn.datasets import load_iris, load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import KFold

import ppl_mixtures as ppm
from benchmarks.evaluation import labelled
from benchmarks.report import print_table
from tests.simulation import clades, clear_nesting, separated

FIRST_SEED = 1000


def estimator(positive, n_components="auto", **settings):
    cls = ppm.InvertedBetaLiouvilleMixture if positive else ppm.NestedDirichletMixture
    return cls(n_components, **settings)


def sizes(runs, **_):
    """Half the mixtures are of positive vectors, and half have a random tree."""
    for barely in (False, True):
        results = []
        for seed in range(FIRST_SEED, FIRST_SEED + runs):
            positive = seed % 2 == 1
            truth, x, _ = separated(seed, positive=positive, flat=seed % 4 < 2, barely=barely)
            size, known = len(truth.weights), {"tree": truth.tree, "random_state": seed}
            known |= {"units": None} if positive else {}
            found = [
                estimator(positive, **known).fit(x).n_components_,
                estimator(positive, method="em", **known).fit(x).n_components_,
                estimator(positive, random_state=seed).fit(x).n_components_,
            ]
            margin = estimator(positive, size, **known).fit(x).score(x) - truth.score(x)
            results.append([*np.sign(np.subtract(found, size)), margin])
        *errors, margins = np.transpose(results)
        row = {"separation": "just 0.9" if barely else "0.9 or more"}
        for name, error in zip(("splitting", "EM", "splitting, all defaults"), errors, strict=True):
            row[name] = f"{(error == 0).sum()} right, {(error < 0).sum()} under, {(error > 0).sum()} over"
        yield row | {"size given: worst nats a row above the truth": f"{margins.min():.4f}"}


def single(runs, **_):
    """How often one cluster is split."""
    splits = {"variational": 0, "em": 0}
    for seed in range(FIRST_SEED, FIRST_SEED + runs):
        truth, *_ = separated(seed, 1, positive=seed % 2 == 1, flat=seed % 4 < 2)
        x, _ = truth.draw((100, 400, 2000)[seed % 3], np.random.default_rng(seed))
        for method in splits:
            splits[method] += estimator(seed % 2, method=method, random_state=seed).fit(x).n_components_ > 1
    yield {"runs": runs} | splits


def optima(data, **_):
    """On how many real tables a given size finds a message over 5 nats shorter than the search for a size."""
    for wanted in ("density", "auto"):
        gaps = []
        for name, (kind, _label) in labelled.SETS.items():
            if kind == "counts" or name.startswith(("nasa", "fashion")):
                continue
            if (x := labelled.read(Path(data), name).x[:500]).min() > 0:
                fit = estimator(kind == "amounts", wanted, random_state=0).fit(x)
                if len(fit.joins_.query("joined")) or fit.n_outliers_:  # It then seeks no shortest message.
                    continue
                given = (
                    estimator(kind == "amounts", fit.n_components_ + more, random_state=0)
                    for more in range(3)
                )
                gaps.append(fit.message_length_ - min(each.fit(x).message_length_ for each in given))
        beaten = f"{(np.array(gaps) > 5).sum()} of {len(gaps)}"
        yield {"n_components": wanted, "tables beaten": beaten, "largest gap, nats": f"{max(gaps):.0f}"}


def trees(runs, **_):
    """How often an 8-leaf tree is recovered exactly from 2,000 rows."""
    for nested in (True, False):
        for size in (1, 3):
            exact = 0
            for seed in range(FIRST_SEED, FIRST_SEED + runs):
                random = np.random.default_rng(seed)
                truth = clear_nesting(8, size, random, flat=not nested)
                fit = ppm.NestedDirichletMixture(random_state=seed).fit(truth.draw(2000, random)[0])
                exact += clades(fit.tree_) == clades(truth.tree)
            yield {
                "tree": "random" if nested else "flat",
                "components": size,
                "recovered": f"{exact} of {runs}",
            }


def wide(**_):
    """The default fit on 2,000 x 500."""
    for positive, nested in ((False, False), (False, True), (True, True)):
        random = np.random.default_rng(FIRST_SEED)
        truth = clear_nesting(500, 3, random, flat=not nested)
        truth.totals = random.uniform(5, 20, (3, 3)) if positive else None
        x, _ = truth.draw(2000, random)
        start = time.perf_counter()
        fit = estimator(positive, random_state=0).fit(x)
        seconds, found, true = time.perf_counter() - start, clades(fit.tree_), clades(truth.tree)
        yield {
            "rows": "positive" if positive else "compositions",
            "true nests": len(true),
            "nests found": len(found),
            "of which true": len(found & true),
            "components (3 true)": fit.n_components_,
            "seconds": f"{seconds:.0f}",
        }


def labelled_sets(folder):
    """Each set's name, whether it is of positive vectors, its rows without zeros, and its labels."""
    for name, positive in [
        ("olive_oil", False),
        ("parkinson_speech", False),
        ("vowels", True),
        ("fsdd", True),
        ("spam_images_gradient", True),
    ]:
        table = pd.read_csv(Path(folder) / name / "data.csv")
        labels = table.filter(regex="^label")
        x = table.drop(columns=labels.columns).to_numpy(float)
        label = labels["label_area"] if name == "olive_oil" else labels.iloc[:, 0]
        yield name, positive, x[x.all(1)], label[x.all(1)].to_numpy()
    yield "wine", True, *load_wine(return_X_y=True)
    yield "iris", True, *load_iris(return_X_y=True)


def gaussian_coordinates(x, positive):
    """Standardized logs or isometric log ratios, and the log Jacobian that makes a density of the rows."""
    if positive:
        z, log_jacobian = np.log(x), -np.log(x).sum(1)
    else:
        logs = np.log(x / x.sum(1, keepdims=True))
        z, log_jacobian = logs @ helmert(x.shape[1]).T, -logs.sum(1) - np.log(x.shape[1]) / 2
    return z / z.std(0), log_jacobian - np.log(z.std(0)).sum()


def gaussian_by_bic(z, covariance):
    fits = []
    for size in range(1, 51):
        fits.append(GaussianMixture(size, covariance_type=covariance, random_state=0).fit(z))
        if size - 1 - (best := np.argmin([fit.bic(z) for fit in fits])) >= 3:
            break
    return fits[best]


def real(data, **_):
    """Clusters with the true number given (3 seeds), and density with it chosen (3 folds)."""
    covariances = ("full", "tied", "diag", "spherical")
    for name, positive, x, labels in labelled_sets(data):
        size, (z, log_jacobian) = len(set(labels)), gaussian_coordinates(x, positive)

        def index(make, rows, labels=labels):
            return np.mean([adjusted_rand_score(labels, make(seed).fit_predict(rows)) for seed in range(3)])

        folds = list(KFold(3, shuffle=True, random_state=0).split(x))
        held_out = {
            tree: np.mean(
                [
                    estimator(positive, "density", tree=tree, random_state=0).fit(x[a]).score(x[b])
                    for a, b in folds
                ]
            )
            for tree in ("learn", "flat")
        }
        gaussian = max(np.mean([gaussian_by_bic(z[a], c).score(z[b]) for a, b in folds]) for c in covariances)
        gaussian_index = max(
            index(
                lambda seed, c=c, k=size: GaussianMixture(k, covariance_type=c, n_init=5, random_state=seed),
                z,
            )
            for c in covariances
        )
        yield {
            "set": name,
            "index": f"{index(lambda seed, p=positive, k=size: estimator(p, k, random_state=seed), x):.3f}",
            "index, Gaussian": f"{gaussian_index:.3f}",
            "density": f"{held_out['learn']:.2f}",
            "density, flat tree": f"{held_out['flat']:.2f}",
            "density, Gaussian": f"{gaussian + log_jacobian.mean():.2f}",
        }


def main():
    studies = {study.__name__: study for study in (sizes, single, trees, optima, wide, real)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--data", help="the folder of labelled tables")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    print_table(studies[arguments.study](runs=arguments.runs, data=arguments.data))


if __name__ == "__main__":
    main()
