"""Executes the notebooks, two at a time. Their asserts make a wrong number a failure.

Their optional sections run too if the environment variable PPL_MIXTURES_DATA names a folder of data sets.
"""

import argparse
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, CellTimeoutError, DeadKernelError

DATA = "PPL_MIXTURES_DATA"
SECONDS_PER_CELL = 900


def run(path: Path, write: bool) -> bool:
    """Executes one notebook and prints its line. Returns False if it failed."""
    notebook = nbformat.read(path, as_version=4)
    client = NotebookClient(notebook, timeout=SECONDS_PER_CELL, record_timing=False, coalesce_streams=True)
    start = time.monotonic()
    try:
        client.execute(cwd=path.parent)
    except (CellExecutionError, CellTimeoutError, DeadKernelError) as error:
        print(f"FAILED  {path.name}\n{error}", flush=True)
        return False
    if write:
        for cell in notebook.cells:
            if cell.cell_type == "code":  # Warnings and progress bars describe the machine.
                cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
        nbformat.write(notebook, path)
    print(f"passed  {path.name} in {time.monotonic() - start:.0f} s", flush=True)
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="*", type=Path, help="by default, all beside this script")
    parser.add_argument("--write", action="store_true", help="store the outputs in the notebooks")
    arguments = parser.parse_args()
    paths = arguments.notebooks or sorted(Path(__file__).parent.glob("*.ipynb"))
    if missing := [str(path) for path in paths if not path.is_file()]:
        parser.error(f"no such notebook: {', '.join(missing)}")
    if os.environ.get(DATA):  # The kernels start in the notebooks' folder.
        os.environ[DATA] = os.path.abspath(os.environ[DATA])
    with ProcessPoolExecutor(2) as pool:
        passed = list(pool.map(partial(run, write=arguments.write), paths))
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
