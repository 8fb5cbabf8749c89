"""Runs scCODA on CSV tables with a covariate `x`, and prints a line of JSON for each. It needs pertpy."""

import json
import sys
import time

import anndata
import pandas as pd
import pertpy

n_draws, *paths = sys.argv[1:]
for path in paths:
    counts = pd.read_csv(path).rename(index=str)
    covariates = counts.pop("x").to_frame()
    start, model = time.perf_counter(), pertpy.tl.Sccoda()
    data = model.prepare(anndata.AnnData(counts, obs=covariates), formula="x")
    model.run_nuts(data, num_samples=int(n_draws), num_warmup=min(1000, int(n_draws) // 4), rng_key=0)
    credible = model.credible_effects(data, est_fdr=0.05).tolist()
    print("\n" + json.dumps({"seconds": time.perf_counter() - start, "credible": credible}), flush=True)
