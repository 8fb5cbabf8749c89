"""Times fits beside their peers in one run. A ratio above 1 means that we are faster.

python -m benchmarks.fitting peers|start|stream|twins [--data FOLDER]
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from sklearn.mixture import GaussianMixture

import ppl_mixtures as ppm
from benchmarks.report import print_table
from ppl_mixtures.fitting.e_step import e_step
from ppl_mixtures.fitting.rows import Rows
from ppl_mixtures.parallel.threads import worker_threads
from tests.simulation import separated

SEEDS = range(3000, 3010)


def seconds(call, repeats=3):
    """The best of several warm calls, and the last result."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return min(times[1:] or times), result


def overlapping(seed, n_rows, n_parts, n_components):
    truth, *_ = separated(seed, n_components, n_parts, flat=True, barely=True)
    return truth, truth.draw(n_rows, np.random.default_rng(seed))[0]


def line(work, peer, ours, theirs, note=""):
    times = {"ours": f"{1e3 * ours:.3g} ms" if ours < 1 else f"{ours:.2f} s"}
    return {"work": work, "peer": peer} | times | {"ratio": f"{theirs / ours:.2f}", "note": note}


def given_size(n_rows, n_parts, size):
    from nongaussian_mixtures import DirichletMixture

    times, misses = np.zeros(3), np.zeros(2, int)
    for seed in SEEDS:
        truth, x = overlapping(seed, n_rows, n_parts, size)
        makers = (
            lambda x=x, s=seed: ppm.NestedDirichletMixture(size, tree="flat", random_state=s).fit(x),
            lambda x=x, s=seed: DirichletMixture(size, random_state=s).fit(x),
            lambda x=x, s=seed: GaussianMixture(size, covariance_type="diag", random_state=s).fit(np.log(x)),
        )
        durations, fits = zip(*(seconds(make, 2) for make in makers), strict=True)
        times += np.array(durations) / len(SEEDS)
        misses += [fit.score(x) < truth.score(x) - 0.01 for fit in fits[:2]]
    work = f"fit, {n_rows:,} x {n_parts}, {size} components given"
    note = f"short of the true likelihood on {misses[0]} of {len(SEEDS)} seeds, the peer on {misses[1]}"
    yield line(work, "nongaussian-mixtures", times[0], times[1], note)
    yield line(work, "scikit-learn, diagonal", times[0], times[2])


def chosen_size():
    from nongaussian_mixtures import BayesianDirichletMixture

    _, x = overlapping(SEEDS[0], 100_000, 32, 10)
    ours, fit = seconds(lambda: ppm.NestedDirichletMixture(tree="flat", random_state=0).fit(x), 1)
    work = "fit, 100,000 x 32, size chosen (10 true)"
    theirs, peer = seconds(lambda: BayesianDirichletMixture(20, random_state=0).fit(x), 0)
    note = f"we find {fit.n_components_}; it keeps {(peer.weights_ > 0.001).sum()}"
    yield line(work, "nongaussian-mixtures, variational, from 20", ours, theirs, note)

    def sweep(logs):
        fits = (GaussianMixture(k, covariance_type="diag", random_state=0).fit(logs) for k in range(1, 21))
        return 1 + np.argmin([fit.bic(logs) for fit in fits])

    theirs, size = seconds(lambda: sweep(np.log(x)), 0)
    yield line(work, "scikit-learn, BIC over 1 to 20", ours, theirs, f"it finds {size}")


def million_rows():
    truth, x = overlapping(SEEDS[0], 1_000_000, 50, 20)
    logs = np.log(x)
    fit = ppm.NestedDirichletMixture(20, tree=truth.tree, random_state=0).fit(x[:5000])
    peer = GaussianMixture(20, covariance_type="diag", random_state=0, tol=0, warm_start=True).fit(
        logs[:5000]
    )
    rows = Rows(fit.result_.family, x)
    with worker_threads():
        ours, _ = seconds(lambda: e_step(rows, fit.result_.parameters))
    short, long = (seconds(lambda n=n: peer.set_params(max_iter=n).fit(logs), 1)[0] for n in (1, 4))
    yield line(
        "one pass, 1,000,000 x 50, 20 components", "one scikit-learn iteration", ours, (long - short) / 3
    )
    for name, table, repeats in (("one row", x[:1], 200), ("1,000,000 rows", x, 2)):
        ours, _ = seconds(lambda t=table: fit.predict_proba(t), repeats)
        theirs, _ = seconds(lambda t=table: peer.predict_proba(np.log(t)), repeats)
        yield line(f"`predict_proba`, {name}", "scikit-learn", ours, theirs)


def peers(**_):
    yield from given_size(1000, 10, 3)
    yield from given_size(100_000, 32, 10)
    yield from chosen_size()
    yield from million_rows()


FIRST_FIT = """
import time; start = time.perf_counter()
import numpy as np, ppl_mixtures as ppm
random = np.random.default_rng(0)
for n_rows, size in ((1000, 3), (700, 4)):
    x = np.vstack([random.dirichlet(a, n_rows // size) for a in random.uniform(2, 30, (size, 10))])
    ppm.NestedDirichletMixture(random_state=0).fit(x)
    print(-start + (start := time.perf_counter()))
"""


def run(script):
    return subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout


def start(**_):
    """New processes."""
    ours, theirs = (
        seconds(lambda m=module: run(f"import {m}"), 5)[0] for module in ("ppl_mixtures", "numpyro")
    )
    first, second = map(float, run(FIRST_FIT).split())
    yield {
        "import, over NumPyro's": f"{ours / theirs:.2f}",
        "first default fit, 1,000 x 10, with imports": f"{first:.1f} s",
        "second, of another shape": f"{second:.2f} s",
    }


def stream(**_):
    """Fits memory maps while the process may allocate 2 GB."""
    _, x = overlapping(SEEDS[0], 100_000, 32, 10)
    ppm.NestedDirichletMixture(10, tree="flat", random_state=0).fit(x)
    with tempfile.TemporaryDirectory() as folder:
        with (path := Path(folder) / "rows").open("wb") as file:
            for _ in range(200):
                file.write(np.resize(x, (100_000, 32)).astype(np.float32).tobytes())
        resource.setrlimit(resource.RLIMIT_DATA, (2 * 10**9, 2 * 10**9))
        for n_rows in (200_000, 2_000_000, 20_000_000):
            mapped = np.memmap(path, np.float32, "r", shape=(n_rows, 32))
            estimator = ppm.NestedDirichletMixture(10, tree="flat", random_state=0)
            duration, fit = seconds(lambda e=estimator, m=mapped: e.fit(m), 0)
            yield {
                "rows": f"{n_rows:,}",
                "seconds": f"{duration:.1f}",
                "steps": fit.n_iter_,
                "converged": fit.converged_,
            }


TWINS_IN_R = """
suppressMessages(library(DirichletMultinomial))
table <- read.csv(commandArgs(TRUE)[1]); counts <- as.matrix(table[!startsWith(names(table), "label")])
cat(which.min(sapply(1:7, function(k) laplace(dmn(counts, k)))))
"""
TWINS = """
import pandas as pd, ppl_mixtures as ppm
counts = pd.read_csv({path!r}).filter(regex="^(?!label)")
mixture = ppm.DirichletTreeMultinomialMixture
fits = [mixture(size, tree="flat", max_components=7, random_state=0).fit(counts) for size in {sizes}]
print(min(fits, key=lambda fit: fit.message_length_).n_components_)
"""


def twins(data):
    """Whole processes. It needs R's DirichletMultinomial."""
    path = str(Path(data) / "twins" / "data.csv")
    command = ["Rscript", "-e", TWINS_IN_R.strip().replace("\n", "; "), path]
    theirs, peer = seconds(lambda: subprocess.run(command, check=True, capture_output=True, text=True), 0)
    for work, sizes in ("size chosen, up to 7", ["auto"]), ("each size from 1 to 7", range(1, 8)):
        ours, size = seconds(lambda sizes=sizes: run(TWINS.format(path=path, sizes=sizes)), 0)
        note = f"we choose {size.strip()}, and it {peer.stdout.strip()}"
        yield line(f"twins, {work}", "R's DirichletMultinomial, 1 to 7", ours, theirs, note)


def main():
    studies = {study.__name__: study for study in (peers, start, stream, twins)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--data", help="the folder that holds twins/data.csv")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print_table(studies[arguments.study](data=arguments.data))


if __name__ == "__main__":
    main()
