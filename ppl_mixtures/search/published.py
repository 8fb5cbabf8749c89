"""Component splitting as published: closed-form updates, and a split that stands if both halves survive."""

import numpy as np

from ppl_mixtures.families.factor import Parameters
from ppl_mixtures.fitting.e_step import e_step
from ppl_mixtures.fitting.initialize import from_responsibilities
from ppl_mixtures.fitting.rows import Rows
from ppl_mixtures.fitting.variational import fit_variational
from ppl_mixtures.search.cuts import CUTS
from ppl_mixtures.search.proposals import apply, propose_splits
from ppl_mixtures.search.search import Candidate, Search

TOLERANCE = 0.01
LOCAL_STEPS = 5000
GLOBAL_STEPS = 200


def split_while_halves_survive(search: Search, rows: Rows, order: int) -> Candidate:
    """Takes the components by falling weight, and starts over whenever a split stands."""

    def iterate(start: Parameters, max_steps: int, free: np.ndarray | None = None) -> Candidate:
        run = fit_variational(
            rows,
            start,
            order=order,
            tolerance=TOLERANCE,
            max_steps=max_steps,
            free=free,
            on_step=search.on_step,
        )
        return search.judge(rows, e_step(rows, run.posterior.mean))

    def grow(fit: Candidate) -> Candidate | None:
        splits = propose_splits(fit, CUTS[:1])
        for proposal in sorted(splits, key=lambda split: -split.replacement["weights"].sum()):
            grown = iterate(
                apply(fit.parameters, [proposal]), LOCAL_STEPS, np.arange(fit.size + 1) >= fit.size - 1
            )
            if not grown.n_starved:
                grown = iterate(grown.parameters, GLOBAL_STEPS)
            if search.note("split", proposal.components, grown, not grown.n_starved):
                return grown
        return None

    fit = iterate(from_responsibilities(rows, np.ones((1, len(rows)))), GLOBAL_STEPS)
    search.note("start", (), fit)
    while fit.size < search.max_components and (grown := grow(fit)):
        fit = grown
    return fit
