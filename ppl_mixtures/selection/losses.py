"""Decides which branches have a learned chance of loss.

The likelihood of zeros is approximate, and gains a little by calling censored values lost and narrowing the
law. So a chance is learned only where it accounts for most of a component's zeros on that branch.
"""

import numpy as np
from jaxtyping import Float

from ppl_mixtures.inference.family import LOSS_PRIOR, Parameters
from ppl_mixtures.inference.rows import Rows
from ppl_mixtures.inference.start import FIRST_LOSS
from ppl_mixtures.inference.sweep import censored_joints, normalize
from ppl_mixtures.selection.search import FEWEST_ROWS, Search

LEAST_SHARE = 0.6


def choose_losses(search: Search, rows: Rows, start: Parameters, max_steps: int) -> Parameters:
    """Frees the chance of every branch that has gaps, and then drops those that the limits make needless."""
    if not rows.has_zeros:
        return start._replace(lost=None)
    lost = np.zeros((len(start.weights), rows.family.n_branches)) if start.lost is None else start.lost
    start = start._replace(lost=rows.has_gap * np.where(lost > 0, lost, FIRST_LOSS))
    while True:
        fit, sums, _ = search.settle(rows, start, min(max_steps, 20)).point
        lost, gaps = np.asarray(fit.lost), _count_gaps(rows, fit)
        lost_rows = lost * (sums.n[:, None] + sum(LOSS_PRIOR)) - LOSS_PRIOR[0]
        needless = (lost > 0) & (gaps >= FEWEST_ROWS) & (lost_rows < LEAST_SHARE * gaps)
        if not needless.any():
            return fit
        start = fit._replace(lost=lost * ~needless)


def _count_gaps(rows: Rows, parameters: Parameters) -> Float[np.ndarray, "components branches"]:
    """How many of each component's rows lack each branch while holding a sibling."""
    n_branches = rows.family.n_branches
    counts = np.zeros((len(parameters.weights), n_branches))
    for index, gaps, joint in censored_joints(rows, parameters, np.log(parameters.weights)):
        is_gap = gaps.slot[:, :n_branches] < gaps.branch.shape[1]
        counts += (normalize(joint)[1] * rows.weights[index]) @ is_gap
    return rows.place.total(counts)
