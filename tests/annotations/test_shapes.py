import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from jaxtyping import Float, jaxtyped

from tests.annotations import checker


def test_the_checker_finds_an_axis_that_changes_its_length():
    @jaxtyped(typechecker=checker.check_arrays)
    def shortened(x: Float[np.ndarray, " rows"]) -> Float[np.ndarray, " rows"]:
        return x[1:]

    shortened(np.ones(3))
    assert [key.rpartition(" ")[2] for key in checker.violations] == ["return"]


def test_the_packages_shape_annotations_are_true():
    command = [sys.executable, "-m", "tests.annotations.tour"]
    output = subprocess.run(
        command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=True
    )
    report = json.loads(output.stdout)
    assert report["violations"] == {}
    assert report["n_checked"] > 200
