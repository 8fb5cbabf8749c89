"""A first look at cuts of one component, all at once. Most cuts get no further."""

import numpy as np
from jaxtyping import Bool
from scipy.special import expit

from ppl_mixtures.fitting.initialize import from_responsibilities
from ppl_mixtures.fitting.rows import Rows

STEPS = 4


def beat_chance(rows: Rows, sides: Bool[np.ndarray, "cuts rows"]) -> Bool[np.ndarray, " cuts"]:
    """Whether a few EM steps from each cut gain more than those of a single cluster usually do."""
    rows = rows.completed()
    family, chances = rows.family, sides.astype(float)
    if "cells" in rows.statistics:
        return np.ones(len(sides), bool)
    everyone = np.ones((1, len(rows)))
    parameters = from_responsibilities(rows, np.vstack([chances, 1 - chances, everyone]))
    for _ in range(STEPS):
        joint, constant, accumulate = family.score(parameters, rows.statistics)
        joint += (constant + np.log(parameters["weights"] / parameters["weights"][-1]))[:, None]
        first, second = np.split(joint[:-1], 2)
        chances = expit(first - second)
        weights = np.vstack([chances, 1 - chances, everyone]) * rows.weights
        parameters = family.m_step(parameters, {"n": weights.sum(1), **accumulate(weights)})
    gain = (np.logaddexp(first, second) - joint[-1]) @ rows.weights
    return gain > 0.75 * (len(family.tree.parents) + 2 * (family.units is not None))
