"""The likelihood of many draws, through the fit's own pass."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from ppl_mixtures.checks.draws import pick
from ppl_mixtures.inference.family import Parameters
from ppl_mixtures.inference.rows import Rows
from ppl_mixtures.inference.sweep import Sums, log_joints, normalize
from ppl_mixtures.inference.update import objective

BATCH_COMPONENTS = 96
"""The components of several draws meet the rows in one matrix product."""


class Scores(NamedTuple):
    objective: Float[np.ndarray, " draws"]
    """The log likelihood plus the log prior, as in a fit's history."""
    sizes: Float[np.ndarray, "draws components"]
    """The rows that each component is responsible for."""
    pointwise: Float[np.ndarray, "draws rows"] | None
    """Each row's log density times its weight."""


def score(rows: Rows, draws: Parameters, lost: np.ndarray | None, *, pointwise: bool = False) -> Scores:
    """Scores the draws, all with the same chances of loss, in chunks of bounded memory."""
    n_draws, n_components = draws.weights.shape
    batch = max(1, BATCH_COMPONENTS // n_components)
    log_likelihood, sizes = np.zeros(n_draws), np.zeros((n_draws, n_components))
    each = np.empty((n_draws, len(rows.weights))) if pointwise else None
    batch_lost = None if lost is None else np.tile(lost, (batch, 1))
    for start in range(0, n_draws, batch):
        chosen = np.minimum(np.arange(start, start + batch), n_draws - 1)
        stacked = jax.tree.map(lambda field: field.reshape(-1, *field.shape[2:]), draws.take(chosen))
        for index, joint in log_joints(rows, stacked._replace(lost=batch_lost)):
            densities, chances = normalize(joint.reshape(batch, n_components, -1).swapaxes(0, 1))
            terms = rows.weights[index] * densities
            log_likelihood[chosen] += terms.sum(1)
            sizes[chosen] += (chances @ rows.weights[index]).T
            if each is not None:
                each[chosen[:, None], index] = terms
    unused: list = [None] * (len(Sums._fields) - 1)
    objectives = [
        objective(rows.family, pick(draws, i, lost), Sums(value, *unused))
        for i, value in enumerate(log_likelihood)
    ]
    return Scores(np.array(objectives), sizes, each)
