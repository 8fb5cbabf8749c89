"""Component splitting as published: closed-form updates, and a split that stands if both halves survive."""

import numpy as np

from ppl_mixtures.families.factor import Parameters, take
from ppl_mixtures.fitting.e_step import e_step
from ppl_mixtures.fitting.initialize import from_responsibilities
from ppl_mixtures.fitting.rows import Rows
from ppl_mixtures.fitting.variational import fit_variational
from ppl_mixtures.search.cuts import CUTS
from ppl_mixtures.search.moves import cut_sides, halves_of, own_rows, with_halves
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
        for component in np.argsort(-fit.parameters["weights"]):
            if (own := own_rows(rows, fit.responsibilities[component])) is None:
                continue
            for side in cut_sides(own, CUTS[:1]):
                halves = halves_of(own, take(fit.parameters, component[None]), side)
                start, free = with_halves(fit.parameters, component, halves)
                grown = iterate(start, LOCAL_STEPS, free)
                if not grown.n_starved:
                    grown = iterate(grown.parameters, GLOBAL_STEPS)
                if search.note("split", (int(component),), grown, not grown.n_starved):
                    return grown
        return None

    fit = iterate(from_responsibilities(rows, np.ones((1, len(rows)))), GLOBAL_STEPS)
    search.note("start", (), fit)
    while fit.size < search.max_components and (grown := grow(fit)):
        fit = grown
    return fit
