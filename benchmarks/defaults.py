"""Times what people run: the default call, on real tables and from a cold start.

python -m benchmarks.defaults mclust --data FOLDER [--cache FOLDER] [--rscript PATH]
python -m benchmarks.defaults cold|large --release CHECKOUT
python -m benchmarks.defaults nasa --release CHECKOUT --data FOLDER

A ratio above 1 means that we are faster. CHECKOUT holds the source of release 0.1.0.
"""

import argparse
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import ppl_mixtures as ppm
from benchmarks.evaluation import labelled, peers
from benchmarks.fitting import SEEDS, overlapping, seconds
from benchmarks.report import print_table

HERE = Path(__file__).parents[1]
ESTIMATORS = {"amounts": ppm.InvertedBetaLiouvilleMixture, "shares": ppm.NestedDirichletMixture}


def mclust(data, cache, rscript, **_):
    """Every labelled table without zeros, against mclust choosing its size and model, in CPU time."""
    ratios = []
    for name, (kind, _label) in labelled.SETS.items():
        if kind not in ESTIMATORS or name.startswith(("nasa", "fashion")):
            continue
        if not ((table := labelled.read(data, name)).x > 0).all():
            continue
        theirs = peers.peer_clusters("mclust", table, cache or Path(tempfile.mkdtemp()), rscript)["seconds"][
            0
        ]
        start = time.process_time()
        ESTIMATORS[kind](random_state=0).fit(table.x)
        ratios.append(theirs / (ours := time.process_time() - start))
        shape = " x ".join(map("{:,}".format, table.x.shape))
        yield {"table": name, "shape": shape, "ours, s": f"{ours:.2f}", "ratio": f"{ratios[-1]:.1f}"}
    yield {"table": "median", "shape": "", "ours, s": "", "ratio": f"{np.median(ratios):.1f}"}


def run(checkout, *arguments):
    """What a new process prints, with this checkout's package."""
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=checkout, check=True, capture_output=True, text=True).stdout


def line(work, against, ours, theirs, note=""):
    return {
        "work": work,
        "against": against,
        "ours, s": f"{ours:.2f}",
        "ratio": f"{theirs / ours:.2f}",
        "note": note,
    }


OLIVE_OILS = (
    "import ppl_mixtures as ppm; ppm.NestedDirichletMixture().fit(ppm.datasets.load_olive_oil().data)"
)


def cold(release, **_):
    """Whole processes, with bytecode compiled."""
    for checkout in HERE, release:
        run(checkout, "-m", "compileall", "-q", "ppl_mixtures")
    ours, _ = seconds(lambda: run(HERE, "-c", OLIVE_OILS), 3)
    imports, _ = seconds(lambda: run(HERE, "-c", "import numpyro, pandas, sklearn"), 3)
    yield line(
        "a new process fits the olive oils", "importing NumPyro, pandas and scikit-learn", ours, imports
    )
    ours, theirs = (seconds(lambda c=each: run(c, "-m", "ppl_mixtures"), 0)[0] for each in (HERE, release))
    yield line("`python -m ppl_mixtures`", "0.1.0", ours, theirs)


WARM_FIT = """
import sys, time, numpy as np, ppl_mixtures as ppm
x = np.load(sys.argv[1])
for _ in range(2):
    start = time.perf_counter()
    fit = ppm.NestedDirichletMixture(random_state=0).fit(x)
print(time.perf_counter() - start, fit.n_components_, fit.score(x))
"""


def large(release, **_):
    """Warm default fits of a long table, and tree learning on wide ones."""
    with tempfile.TemporaryDirectory() as folder:
        results = []
        for seed in SEEDS[:3]:
            np.save(path := Path(folder) / "x.npy", overlapping(seed, 100_000, 32, 10)[1])
            results.append([run(checkout, "-c", WARM_FIT, path).split() for checkout in (HERE, release)])
    (ours, theirs), sizes, scores = np.array(results, float).mean(0).T
    note = f"{sizes[0]:g} components and {sizes[1]:g}; {scores[0] - scores[1]:+.4f} nats a row"
    yield line("default fit, 100,000 x 32, 10 components", "0.1.0", ours, theirs, note)

    def learn(n_columns):
        random = np.random.default_rng(SEEDS[0])
        x = pd.DataFrame(random.dirichlet(random.uniform(2, 10, n_columns), 2000))
        return seconds(lambda: ppm.NestedDirichletMixture(1).fit(x))[0]

    yield line("learning the tree of 2,000 x 800 without nests", "80 columns", learn(800), learn(80))


FIRST_FIT = """
import sys, time, pandas as pd, ppl_mixtures as ppm
x = pd.read_csv(sys.argv[1]).drop(columns="label").dropna()
start = time.perf_counter()
ppm.InvertedBetaLiouvilleMixture(random_state=0).fit(x)
print(time.perf_counter() - start)
"""


def nasa(release, data, **_):
    """The first fit in a process. 0.1.0 takes no missing cells, so the rows that have one are left out."""
    for name in "cm1", "pc1", "kc1", "jm1":
        path = data.resolve() / f"nasa_{name}" / "data.csv"
        times = (float(run(checkout, "-c", FIRST_FIT, path)) for checkout in (HERE, release))
        yield line(f"default fit of NASA's {name}", "0.1.0", *times)


def main():
    studies = {study.__name__: study for study in (mclust, cold, large, nasa)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--data", type=Path, help="the folder of the data sets")
    parser.add_argument("--cache", type=Path, help="where mclust's clusters and times are kept between runs")
    parser.add_argument("--rscript", default="Rscript")
    parser.add_argument("--release", type=Path)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print_table(studies[arguments.study](**vars(arguments)))


if __name__ == "__main__":
    main()
