"""A first look at cuts of one component, all at once and in NumPy. Most cuts get no further."""

from functools import singledispatch

import numpy as np
from jaxtyping import Bool
from scipy.special import expit

from ppl_mixtures.blocks import newton
from ppl_mixtures.inference.counts import CountRows
from ppl_mixtures.inference.family import Parameters
from ppl_mixtures.inference.rows import Rows
from ppl_mixtures.inference.start import filled_logs, total_statistics

STEPS = 4


@singledispatch
def beat_chance(
    rows: Rows, parent: Parameters, sides: Bool[np.ndarray, "cuts rows"]
) -> Bool[np.ndarray, " cuts"]:
    """Whether a few EM steps from each cut gain more than those of a single cluster usually do.

    Zeros are filled in and the scale is held still, so that the rows' statistics are fixed.
    """
    family, weights, (logs, log_total, _) = rows.family, rows.weights, filled_logs(rows)
    if parent.log_scale is not None:
        shares = weights[None] / rows.count
        logs = np.vstack(
            [logs, total_statistics(log_total, shares, parent.log_scale - shares @ log_total)[1][:, 0]]
        )
    whole, chances, a = logs @ weights, sides.astype(float), None
    for _ in range(STEPS):
        n, sums = chances @ weights, (chances * weights) @ logs.T
        n, sums = np.r_[n, rows.count - n, rows.count], np.vstack([sums, whole - sums, whole])
        n, sums = n + 1e-6, sums + 1e-6 * whole / rows.count
        a = newton.mode(family.blocks, n, sums, family.penalty, a, steps=2 if a is None else 1)
        joint = a @ logs + (np.log(n / rows.count) - family.blocks.log_normalizer(a).sum(1))[:, None]
        first, second = np.split(joint[:-1], 2)
        chances = expit(first - second)
    return (np.logaddexp(first, second) - joint[-1]) @ weights > 0.75 * len(logs)


@beat_chance.register
def _(rows: CountRows, parent: Parameters, sides: np.ndarray) -> np.ndarray:
    """Counts have no fixed statistics."""
    return np.ones(len(sides), bool)
