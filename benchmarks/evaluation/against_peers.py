"""Our default fits against R's mclust and DirichletMultinomial, on every labelled table.

python -m benchmarks.evaluation.against_peers --data FOLDER --cache FOLDER [--sets WORD ...] [--skip WORD ...]
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

from benchmarks.evaluation.labelled import SETS, read
from benchmarks.evaluation.peers import PEERS, peer_clusters
from benchmarks.report import print_table
from tests.shapes import ESTIMATORS

MARGIN = 0.02
"""Indices that are closer than this are a tie."""


def our_clusters(table):
    """A frame like a peer's."""
    estimator, start = ESTIMATORS[table.kind], time.process_time()
    chosen = estimator(random_state=0, progress=False).fit_predict(table.x)
    seconds = time.process_time() - start
    given = estimator(table.size, random_state=0, progress=False).fit_predict(table.x)
    return pd.DataFrame({"given": given, "chosen": chosen, "seconds": seconds})


def measure(table, clusters):
    indices = {way: adjusted_rand_score(table.y, clusters[way]) for way in ("given", "chosen")}
    return indices | {"size": clusters["chosen"].nunique(), "seconds": clusters["seconds"][0]}


def lines(tables, arguments, results):
    """One for each table. Its figures are also put in `results`, by method and table."""
    for table in tables:
        line = {"set": table.name, "shape": "{:,} x {:,}".format(*table.x.shape), "labels": table.size}
        for method, rscript in {
            "ours": None,
            **dict(zip(PEERS, arguments.rscript * 2, strict=False)),
        }.items():
            if rscript and table.kind not in PEERS[method]:
                line[method] = ""
                continue
            clusters = (
                peer_clusters(method, table, arguments.cache, rscript) if rscript else our_clusters(table)
            )
            results[method, table.name] = found = measure(table, clusters)
            line[method] = "{given:.2f}, {chosen:.2f} ({size})".format(**found)
            line[method] += f", {found['seconds']:.1f} s" * arguments.times
        yield line


def summary(results, times):
    frame = pd.DataFrame.from_dict(results, orient="index")
    for peer in frame.index.unique(0).drop("ours"):
        theirs = frame.loc[peer]
        ours = frame.loc["ours"].loc[theirs.index]
        for way in ("given", "chosen"):
            lead = ours[way] - theirs[way]
            line = {"peer": peer, "size": way, "sets": len(lead), "our mean": f"{ours[way].mean():.3f}"}
            line |= {
                "its mean": f"{theirs[way].mean():.3f}",
                "lead": f"{lead.mean():+.3f} ± {lead.sem():.3f}",
            }
            line |= {"wins": (lead > MARGIN).sum(), "losses": (lead < -MARGIN).sum()}
            if times:
                ratio = np.median(theirs["seconds"] / ours["seconds"])
                line["its CPU time over ours, median"] = f"{ratio:.1f}" if way == "chosen" else ""
            yield line


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, required=True, help="a folder with one NAME/data.csv for each set"
    )
    parser.add_argument("--cache", type=Path, required=True, help="a folder for the peers' clusters")
    parser.add_argument("--sets", nargs="+", default=[""], help="only the sets whose names hold one of these")
    parser.add_argument("--skip", nargs="+", default=[], help="not the sets whose names hold one of these")
    parser.add_argument("--rscript", nargs="+", default=["Rscript"], help="R for both peers, or for each")
    parser.add_argument("--times", action="store_true", help="add the CPU time of choosing the size")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")  # Raw tables draw warnings, which change no fit.
    names = [name for name in SETS if any(word in name for word in arguments.sets)]
    names = [name for name in names if not any(word in name for word in arguments.skip)]
    results = {}
    print("Each cell: the adjusted Rand index with the size given, and with it chosen (the size).\n")
    print_table(lines((read(arguments.data, name) for name in names), arguments, results))
    print()
    print_table(summary(results, arguments.times))


if __name__ == "__main__":
    main()
