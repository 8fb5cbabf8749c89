"""Every high-precision reference value, in float64 and in float32."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest
from numpyro.distributions import kl_divergence

from ppl_mixtures import distributions

CASES = json.loads((Path(__file__).parents[1] / "reference_values.json").read_text())["cases"]
QUANTITIES = {
    "log_prob": lambda case: distribution_of(case).log_prob(case["x"]),
    "mean": lambda case: distribution_of(case).mean,
    "variance": lambda case: distribution_of(case).variance,
    "covariance": lambda case: distribution_of(case).covariance_matrix,
    "entropy": lambda case: distribution_of(case).entropy(),
    "mean_log": lambda case: distribution_of(case).mean_log,
    "kl": lambda case: kl_divergence(distribution_of(case), distribution_of(case, "other")),
    "bhattacharyya": lambda case: distributions.bhattacharyya_distance(
        distribution_of(case), distribution_of(case, "other")
    ),
}


def distribution_of(case, which="params"):
    return getattr(distributions, case["family"])(**case[which], tree=case.get("tree"))


def tolerance(case, dtype):
    if dtype == "float32":
        return 1e-3 if case["quantity"] == "log_prob" else 1e-2
    return 1e-6 if max(jax.tree.leaves(case["params"])) >= 1e6 else 1e-9


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_reference_value(case, dtype):
    with jax.enable_x64(dtype == "float64"):
        got = np.asarray(QUANTITIES[case["quantity"]](case))
    assert got.dtype == dtype
    limit = tolerance(case, dtype)
    assert got.astype(float) == pytest.approx(np.array(case["value"], float), rel=limit, abs=limit)
