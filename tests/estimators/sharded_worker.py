"""One process of a sharded fit: python -m tests.estimators.sharded_worker FOLDER PROCESSES RANK PORT"""

import os
import sys
from pathlib import Path

import jax
import numpy as np

import ppl_mixtures as ppm
from ppl_mixtures.search import fit as fitting

if __name__ == "__main__":
    folder, (processes, rank, port) = Path(sys.argv[1]), map(int, sys.argv[2:5])
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 2 // processes)
    if processes > 1:
        jax.distributed.initialize(
            f"127.0.0.1:{port}", processes, rank, coordinator_bind_address=f"127.0.0.1:{port}"
        )
    fitting.SAMPLE_ROWS = 1000
    rows = jax.NamedSharding(jax.make_mesh((2,), ("rows",)), jax.P("rows"))
    local = np.array_split(np.load(folder / "x.npy"), processes)[rank]
    x = jax.make_array_from_process_local_data(rows, local)
    ppm.NestedDirichletMixture(random_state=0).fit(x).save(folder / f"fit{rank}.json")

    if processes > 1:
        local[3, 1] = -1 if rank else local[3, 1]
        try:
            ppm.NestedDirichletMixture().fit(jax.make_array_from_process_local_data(rows, local))
        except ValueError as error:
            print("bad input:", error, flush=True)
        if rank:
            os._exit(0)
        try:
            ppm.NestedDirichletMixture().fit(x)
        except Exception as error:
            print("lost worker:", type(error).__name__, flush=True)
        os._exit(0)
