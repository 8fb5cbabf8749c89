"""Moves over components: split, merge, delete and loosen."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from ppl_mixtures.families.factor import Parameters, concatenate, take
from ppl_mixtures.fitting.e_step import e_step
from ppl_mixtures.fitting.em import fit_em
from ppl_mixtures.fitting.initialize import coordinates, from_responsibilities
from ppl_mixtures.fitting.rows import Rows
from ppl_mixtures.fitting.variational import keep_fixed, update_weights
from ppl_mixtures.search.cuts import Cut
from ppl_mixtures.search.screening import beat_chance
from ppl_mixtures.search.search import FEWEST_ROWS, Candidate, Search, is_higher

FIRST_LOOK = 3
"""The steps after which halves that gain nothing are given up."""
LOCAL_STEPS = 10
SHORTLIST = 2
"""How many merges, and how many deletions, are tried at a time."""
AMPLE_ROWS = 10
"""With so many rows for each parameter, no row bends its component enough to be held there."""


class Split(NamedTuple):
    """Two halves that have been fitted to one component's rows."""

    component: int
    halves: Parameters
    gain: float
    """The least that the log likelihood of the whole mixture gains by them."""
    cost: float
    """What they add to the message."""


def own_rows(rows: Rows, membership: np.ndarray) -> Rows | None:
    """One component's rows, weighted by their membership. None if they are too few to split."""
    index = np.flatnonzero(membership > 0.01)
    weights = (membership * rows.weights)[index]
    return rows.subset(index, weights) if weights.sum() >= 2 * FEWEST_ROWS else None


def cut_sides(rows: Rows, cuts: Sequence[Cut]) -> Bool[np.ndarray, "cuts rows"]:
    """One side of each cut that has two."""
    points = coordinates(rows)
    sides = np.array([cut(points, rows.weights) for cut in cuts])
    return sides[sides.any(1) & ~sides.all(1)]


def halves_of(rows: Rows, parent: Parameters, side: np.ndarray) -> Parameters:
    """A start for the two sides of the one component that these rows belong to."""
    halves = from_responsibilities(rows, np.array([side, ~side], float))
    return halves | {site: value[[0, 0]] for site, value in parent.items() if site == "lost"}


def propose_splits(
    search: Search, fit: Candidate, cuts: Sequence[Cut], *, screen: bool = True
) -> list[Split]:
    """The best split of each component, the most promising first. Each reads only its component's rows."""
    family, splits = fit.rows.family, []
    for component, membership in enumerate(fit.responsibilities):
        if (rows := own_rows(fit.rows, membership)) is None:
            continue
        parent = take(fit.parameters, np.array([component])) | {"weights": np.ones(1)}
        sides = cut_sides(rows, cuts)
        if screen and len(sides):
            sides = sides[beat_chance(rows, sides)]
        if not len(sides):
            continue
        whole, options = e_step(rows, parent), []
        for side in sides:
            halves = halves_of(rows, parent, side)
            for steps in (FIRST_LOOK, 20):
                halves, sums, log_likelihood, _ = fit_em(
                    rows, halves, tolerance=0.2, max_steps=steps, on_step=search.on_step
                ).state
                gain = log_likelihood - whole.log_likelihood
                if gain < family.n_parameters(parent):
                    break
            if sums["n"].min() >= FEWEST_ROWS:
                cost = (
                    family.parameter_lengths(halves, sums).sum()
                    - family.parameter_lengths(parent, whole.sums)[0]
                )
                options.append(Split(component, halves, gain, cost))
        splits += sorted(options, key=_shortfall)[:1]
    return sorted(splits, key=_shortfall)


def _shortfall(split: Split) -> float:
    return split.cost - split.gain


def with_halves(parameters: Parameters, component: int, halves: Parameters) -> tuple[Parameters, np.ndarray]:
    """The mixture with one half in the component's place and one at the end, and a mask of the two."""
    size = len(parameters["weights"])
    order = np.arange(size + 1)
    order[component] = size + 1
    halves = halves | {"weights": halves["weights"] * parameters["weights"][component]}
    return take(concatenate(parameters, halves), order), order >= size


def split(search: Search, fit: Candidate, proposal: Split) -> Candidate:
    """Lets the two free halves compete with the fixed components for rows, and then frees everything."""
    rows = fit.rows
    parameters, free = with_halves(fit.parameters, proposal.component, proposal.halves)
    prior_counts, log_gap, best = rows.count * parameters["weights"], np.zeros(len(free)), -np.inf
    for _ in range(0 if free.all() else LOCAL_STEPS):
        _, sums, log_likelihood, _ = e_step(rows, parameters, offset=log_gap)
        if not log_likelihood > best + 1:
            break
        best = log_likelihood
        weights, log_gap = update_weights(sums["n"], free, prior_counts)
        updated = keep_fixed(rows.family.m_step(parameters, sums), parameters, free)
        parameters = updated | {"weights": weights}
    return search.settle(rows, parameters, max_steps=30)


def loosen(search: Search, fit: Candidate) -> Candidate:
    """Frees rows that stay in a component only because they have bent it, by softer responsibilities."""
    if fit.size == 1 or fit.rows.count > AMPLE_ROWS * fit.rows.family.n_parameters(fit.parameters):
        return fit
    softened = search.settle(fit.rows, fit.parameters, max_steps=10, temperature=0.5)
    rival = search.settle(fit.rows, softened.parameters, max_steps=30)
    return rival if is_higher(rival, fit) and rival.n_spurious <= fit.n_spurious else fit


class Removal(NamedTuple):
    move: str
    components: tuple[int, ...]
    result: Candidate


def removals(search: Search, fit: Candidate, max_steps: int = 15) -> list[Removal]:
    """The likeliest fits with one component fewer, the shortest first."""
    rows, parameters, responsibilities = fit.rows, fit.parameters, fit.responsibilities
    everyone = np.arange(fit.size)
    starts: list[tuple[str, tuple[int, ...], Parameters]] = []

    overlap = (responsibilities * rows.weights) @ responsibilities.T
    norms = np.sqrt(overlap.diagonal()) + 1e-150
    first, second = np.triu_indices(fit.size, 1)
    for pair in np.argsort(-overlap[first, second] / norms[first] / norms[second])[:SHORTLIST]:
        merged = int(first[pair]), int(second[pair])
        others = np.delete(everyone, merged)
        pooled = np.vstack([responsibilities[others], responsibilities[list(merged)].sum(0)])
        union = take(from_responsibilities(rows, pooled), np.array([-1]))
        starts.append(("merge", merged, concatenate(take(parameters, others), union)))

    loss = -np.log(np.maximum(1 - responsibilities, 1e-15)) @ rows.weights
    for component in np.argsort(loss)[: SHORTLIST if fit.size > 2 else 0]:
        starts.append(("delete", (int(component),), take(parameters, np.delete(everyone, component))))

    tried = [Removal(move, which, search.settle(rows, start, max_steps)) for move, which, start in starts]
    return sorted(tried, key=lambda removal: (removal.result.n_spurious, removal.result.length))
