"""python -m benchmarks.evaluation --data FOLDER [clustering] [detection] [images] [features]"""

import argparse
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score, balanced_accuracy_score, roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import ppl_mixtures as ppm
from benchmarks.evaluation import network
from benchmarks.evaluation.mixtures import MIXTURES, mixtures_for
from benchmarks.evaluation.tasks import load, splits
from benchmarks.report import print_table

BALANCED = "balanced accuracy"


def clustering(train, test, seed):
    """Each mixture gets the number of labels as its size, and never sees them."""
    for name, mixture in mixtures_for(train).items():
        fit = mixture.fit(mixture.view(train, train)[0], len(np.unique(train.y)), seed)
        x, log_jacobian = mixture.view(test, train)
        space = next(space for space, names in MIXTURES.items() if name in names)
        yield "adjusted Rand index", name, adjusted_rand_score(test.y, fit.predict(x))
        yield f"log likelihood a row, of the {space}", name, np.mean(fit.score_samples(x) + log_jacobian)


def classification(train, test, seed):
    for name, scores in class_scores(train, test, seed):
        if scores.shape[1] == 2:
            yield "AUC", name, roc_auc_score(test.y, scores[:, 1] - scores[:, 0])
        yield BALANCED, name, balanced_accuracy_score(test.y, scores.argmax(1))


def class_scores(train, test, seed):
    for name, mixture in mixtures_for(train).items():
        x, new = (mixture.view(rows, train)[0] for rows in (train, test))
        yield name, mixture.class_scores(x, train.y, new, seed)
    yield "logistic, logs", logistic().fit(np.log(train.x), train.y).predict_log_proba(np.log(test.x))
    if train.images is not None:
        yield "network, pixels", network.class_scores(train.images, train.y, test.images, seed)


def features(train, test, seed):
    """These get the table with its zeros."""
    flat, tree = (ppm.TreeFeatures(tree).fit(train.raw, train.y) for tree in ("flat", "learn"))
    top = ppm.TreeFeatures(tree.tree_, max_depth=2).fit(train.raw, train.y)
    for name, maker in {"flat": flat, "tree": tree, "top two levels": top}.items():
        guesses = logistic().fit(maker.transform(train.raw), train.y).predict(maker.transform(test.raw))
        yield BALANCED, f"logistic, {name}", balanced_accuracy_score(test.y, guesses)
    for name, maker in {"flat": flat, "tree": tree}.items():
        svm = tuned(SVC(kernel="precomputed", class_weight="balanced")).fit(maker.kernel(train.raw), train.y)
        guesses = svm.predict(maker.kernel(test.raw, train.raw))
        yield BALANCED, f"kernel SVM, {name}", balanced_accuracy_score(test.y, guesses)


def tuned(classifier):
    return GridSearchCV(classifier, {"C": [0.01, 0.1, 1, 10, 100]}, scoring="balanced_accuracy", cv=3)


def logistic():
    return make_pipeline(StandardScaler(), tuned(LogisticRegression(class_weight="balanced", max_iter=300)))


GRADIENTS, INTENSITIES = ([f"fashion {view}", f"digits {view}"] for view in ("gradient", "intensity"))
OTHERS = ["vowels", "fsdd", "olive oil", "twins", "throat"]
SPAM, NASA = ["spam colour", "spam gradient"], [f"nasa {name}" for name in ("cm1", "kc1", "pc1", "jm1")]
PARTS = {
    "clustering": (clustering, GRADIENTS + INTENSITIES + OTHERS),
    "detection": (classification, SPAM + NASA),
    "images": (classification, GRADIENTS),
    "features": (features, GRADIENTS + OTHERS + SPAM),
}


def results(measure, folder, names, seeds):
    for name in names:
        start = time.process_time()
        for seed, train, test in splits(load(folder, name), seeds):
            yield from ((name, *result) for result in measure(train, test, seed))
        print(f"{name}: {time.process_time() - start:.0f} CPU-seconds", file=sys.stderr)


def table_lines(values):
    """The mean and standard deviation over the splits, with each set's best mean in bold."""
    digits = 1 if values["metric"].iloc[0].startswith("log") else 3
    for name, rows in values.groupby("set", sort=False):
        cells = rows.groupby("method")["value"].agg(["mean", "std"]).round(digits)
        line = {"set": name} | dict.fromkeys(values["method"], "")
        for method, (mean, spread) in cells.iterrows():
            bold = "**" * bool(mean == cells["mean"].max())
            line[method] = f"{bold}{mean:.{digits}f}{bold} ± {spread:.{digits}f}"
        yield line


def main():
    parser = argparse.ArgumentParser(description="Held-out comparisons on real data.")
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument(
        "--data", type=Path, required=True, help="a folder with one NAME/data.csv for each set"
    )
    parser.add_argument("--sets", nargs="+", help="only the sets whose names hold one of these words")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="one for each split")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()!r}; choose among {', '.join(PARTS)}")
    warnings.simplefilter("ignore", ConvergenceWarning)  # The cap on components raises one.
    warnings.filterwarnings("ignore", "'C' was deprecated")  # scikit-learn 1.9 has no other name for it.
    for part in arguments.parts or PARTS:
        measure, names = PARTS[part]
        names = [name for name in names if any(word in name for word in arguments.sets or [""])]
        found = results(measure, arguments.data, names, arguments.seeds)
        frame = pd.DataFrame(found, columns=["set", "metric", "method", "value"])
        for metric, values in frame.groupby("metric", sort=False):
            print(f"\n### {part.capitalize()}: {metric}\n")
            print_table(table_lines(values))


if __name__ == "__main__":
    main()
