"""What the pooled prior does to the number of components, against a Gamma prior on each concentration.

python -m benchmarks.pooling counts|single|continuous [--runs N]
python -m benchmarks.pooling taxa --data FOLDER
"""

import argparse
import warnings
from itertools import product
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

import ppl_mixtures as ppm
from benchmarks.report import print_table
from tests.simulation import draw_tree, random_tree

FIRST_SEED = 1000
PRIORS = {"Gamma": ppm.Prior(), "pooled": "weak"}
Counts = ppm.DirichletTreeMultinomialMixture
CONTINUOUS = (ppm.NestedDirichletMixture, ppm.InvertedBetaLiouvilleMixture)


def community_types(n_types, n_rare, random):
    """80 samples. Each type has its own profile of 20 common taxa, and all share the rare ones."""
    labels = np.arange(80) % n_types
    common = np.exp(random.normal(0, 0.7, 20) + random.normal(0, 0.8, (n_types, 20)))
    a = np.hstack([common, np.tile(np.exp(random.normal(-4.5, 1, n_rare)), (n_types, 1))])
    depths = random.integers(1000, 5000, len(labels))
    return random.multinomial(depths, [random.dirichlet(a[k]) for k in labels]), labels


def counts(runs, **_):
    """How often the true number of 2 to 4 types is found."""
    for n_rare in (0, 100, 400, 1600):
        right = dict.fromkeys(PRIORS, 0)
        for seed, (name, prior) in product(range(FIRST_SEED, FIRST_SEED + runs), PRIORS.items()):
            x, _ = community_types(n_types := 2 + seed % 3, n_rare, np.random.default_rng(seed))
            right[name] += Counts(tree="flat", prior=prior, random_state=seed).fit(x).n_components_ == n_types
        yield {"rare taxa": n_rare} | {name: f"{count} of {runs}" for name, count in right.items()}


def single(runs, **_):
    """How often "density", which joins nothing, finds one component in 30 to 120 rows of one."""
    for cls, width in product((Counts, *CONTINUOUS), (5, 50, 500)):
        ones = 0
        for seed in range(FIRST_SEED, FIRST_SEED + runs):
            random, n_rows = np.random.default_rng(seed), (30, 60, 120)[seed % 3]
            tree = random_tree(width, random) if seed % 2 else ppm.Tree.flat(width)
            center = np.log(30 / width) if cls is Counts and not tree.nests else 1.5
            x = draw_tree(tree, np.exp(random.normal(center, 1, len(tree.branches))), n_rows, random)
            settings = {"units": None} if cls is ppm.InvertedBetaLiouvilleMixture else {}
            x = random.multinomial(2000, x) if cls is Counts else x * random.gamma(9, size=(n_rows, 1))
            ones += cls("density", tree=tree, random_state=seed, **settings).fit(x).n_components_ == 1
        yield {"estimator": cls.__name__, "columns": width, "one component": f"{ones} of {runs}"}


def clusters(n_rows, n_columns, shape, random):
    """2 to 4 clusters, 4 to 12 standard deviations apart: Gamma, log-normal, correlated or heavy-tailed."""
    size = random.integers(2, 4 if n_rows < 40 else 5)
    labels = random.choice(size, n_rows, p=random.dirichlet(np.full(size, 8.0)))
    distance = np.exp(random.uniform(np.log(4), np.log(12)))
    centers = distance / np.sqrt(2 * n_columns) * random.normal(size=(size, n_columns))[labels]
    means, widths = np.exp(random.normal(size=n_columns)), np.exp(random.normal(0, 0.25, size))[labels, None]
    if shape == 0:
        return random.gamma(30 * means * np.exp(centers / np.sqrt(30 * means)) / widths**2), labels
    noise = random.normal(size=(n_rows, n_columns))
    if shape > 1:
        noise = (noise + random.normal(size=(n_rows, 2)) @ random.normal(0, 0.5, (2, n_columns))) / 1.22
    if shape > 2:
        noise /= np.sqrt(random.chisquare(5, (n_rows, 1)) / 4)
    spreads = 0.2 * np.exp(random.normal(0, 0.4, n_columns))
    return means * np.exp(spreads * (centers + widths * noise)), labels


@mock.patch("ppl_mixtures.families.continuous.AMPLE_ROWS", np.inf)
def indices(n_rows, n_columns, seed):
    """The adjusted Rand index of "auto" under each prior, with pooling on for any number of rows."""
    x, labels = clusters(n_rows, n_columns, seed % 4, np.random.default_rng([seed, n_rows, n_columns]))
    cls, tree = CONTINUOUS[seed // 4 % 2], "learn" if n_columns < 50 else "flat"
    fits = (cls(tree=tree, prior=prior, random_state=seed).fit(x) for prior in PRIORS.values())
    return [adjusted_rand_score(labels, fit.predict(x)) for fit in fits]


def continuous(runs, **_):
    """The mean index with the Gamma prior and with pooling, for proportions and positive vectors."""
    for n_columns in (8, 25, 80, 250):
        row = {"columns": n_columns}
        for n_rows in (25, 50, 100, 200, 400):
            seeds = range(FIRST_SEED, FIRST_SEED + runs)
            gamma, pooled = np.mean([indices(n_rows, n_columns, seed) for seed in seeds], 0)
            row[f"{n_rows} rows"] = f"{gamma:.2f}, {pooled:.2f}"
        yield row


def taxa(data, **_):
    """The size that "auto" finds in real tables, by how many of the commonest taxa are kept."""
    for name, (prior_name, prior) in product(("throat", "vaginal_cst", "hmp_body_sites"), PRIORS.items()):
        table = pd.read_csv(Path(data) / name / "data.csv").filter(regex="^(?!label)")
        x, row = table[table.sum().sort_values(ascending=False, kind="stable").index], {}
        for kept in (50, 100, 200, 400, None):
            fit = Counts(tree="flat", prior=prior, random_state=0).fit(x.iloc[:, :kept])
            row[f"{kept or 'all'} taxa"] = fit.n_components_
        yield {"table": name, "prior": prior_name} | row


def main():
    studies = {study.__name__: study for study in (counts, single, continuous, taxa)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--runs", type=int, default=12)
    parser.add_argument("--data", help="the folder of labelled tables")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    print_table(studies[arguments.study](runs=arguments.runs, data=arguments.data))


if __name__ == "__main__":
    main()
