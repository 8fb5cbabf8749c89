"""Component splitting as published: closed-form updates, and a split that stands if both halves survive."""

import numpy as np

from ppl_mixtures.inference import closed_form
from ppl_mixtures.inference.climb import evaluate
from ppl_mixtures.inference.family import Parameters
from ppl_mixtures.inference.rows import Rows
from ppl_mixtures.inference.start import from_memberships
from ppl_mixtures.selection.cuts import CUTS
from ppl_mixtures.selection.moves import cut_sides, halves_of, own_rows, with_halves
from ppl_mixtures.selection.search import Candidate, Search

TOLERANCE = 0.01
LOCAL_STEPS = 5000
GLOBAL_STEPS = 200


def split_while_halves_survive(search: Search, rows: Rows, order: int) -> Candidate:
    """Takes the components by falling weight, and starts over whenever a split stands."""

    def iterate(start: Parameters, max_steps: int, free: np.ndarray | None = None) -> Candidate:
        factors = closed_form.factors_at(rows.family, start, rows.count)
        run = closed_form.iterate(
            rows,
            factors,
            order=order,
            tolerance=TOLERANCE,
            max_steps=max_steps,
            free=free,
            on_step=search.on_step,
        )
        return search.judge(rows, evaluate(rows, run.factors.mean))

    def grow(fit: Candidate) -> Candidate | None:
        for component in np.argsort(-fit.parameters.weights):
            if (own := own_rows(rows, fit.memberships[:, component])) is None:
                continue
            for side in cut_sides(own, CUTS[:1]):
                halves = halves_of(own, fit.parameters.take(component[None]), side)
                start, free = with_halves(fit.parameters, component, halves)
                grown = iterate(start, LOCAL_STEPS, free)
                if not grown.n_starved:
                    grown = iterate(grown.parameters, GLOBAL_STEPS)
                if search.note("split", (int(component),), grown, not grown.n_starved):
                    return grown
        return None

    fit = iterate(from_memberships(rows, np.ones((len(rows.values), 1))), GLOBAL_STEPS)
    search.note("start", (), fit)
    while fit.size < search.max_components and (grown := grow(fit)):
        fit = grown
    return fit
