"""R's mclust and DirichletMultinomial. Their clusters are kept in a folder, so each runs once."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.linalg import helmert

PEERS = {"mclust": ("amounts", "shares", "counts"), "DirichletMultinomial": ("counts",)}
"""The kinds of table that each one takes."""


def gaussian_view(table):
    """Logs of amounts, and log-ratios of the rest.

    A zero is half a count or 65% of its column's least value, and a missing cell is its column's median.
    """
    x = np.where(np.isnan(table.x), np.nanmedian(table.x, 0), table.x)
    least = np.where(x > 0, x, np.inf).min(0)
    logs = np.log(np.where(x > 0, x, 0.5 if table.kind == "counts" else 0.65 * least))
    if table.kind == "amounts":
        return logs
    if logs.shape[1] >= len(logs):  # mclust then has only diagonal models, which suit centred log-ratios.
        return logs - logs.mean(1, keepdims=True)
    return logs @ helmert(logs.shape[1]).T


def peer_clusters(peer, table, cache, rscript="Rscript"):
    """A frame with the columns given, chosen and seconds."""
    output = cache / f"{table.name} {peer}.csv".replace(" ", "_")
    if not output.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as folder:
            rows = Path(folder) / "rows.csv"
            np.savetxt(rows, gaussian_view(table) if peer == "mclust" else table.x, delimiter=",")
            script = Path(__file__).with_suffix(".R")
            subprocess.run([rscript, script, peer, rows, str(table.size), output], check=True)
    return pd.read_csv(output)
