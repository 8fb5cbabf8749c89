"""Cheap estimates of what splitting, merging or deleting components would do, for many of them at once."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from jaxtyping import Bool

from ppl_mixtures.families.factor import Parameters, Responsibilities, concatenate, take
from ppl_mixtures.fitting.e_step import LogJoint, log_joint, normalize
from ppl_mixtures.fitting.initialize import from_responsibilities
from ppl_mixtures.fitting.rows import Rows
from ppl_mixtures.search.cuts import Cut
from ppl_mixtures.search.search import FEWEST_ROWS, Candidate

MEMBER = 0.01
"""A component's own rows are those for which it has more than this responsibility."""
BATCH_CELLS = 40_000
"""Components are split together until their halves times their rows pass this."""
SPLIT_STEPS = 4


class Change(NamedTuple):
    """Components to take out of a mixture, and others to put in."""

    components: tuple[int, ...]
    replacement: Parameters
    gain: float
    """About what the log likelihood gains before any other component has moved."""


_known_splits: WeakKeyDictionary[Candidate, tuple[Sequence[Cut], list[Change]]] = WeakKeyDictionary()
"""Several moves ask for the splits of one fit."""


def apply(parameters: Parameters, changes: Sequence[Change]) -> Parameters:
    """The mixture after changes that share no component. The new components come last."""
    kept = np.delete(np.arange(len(parameters["weights"])), [k for c in changes for k in c.components])
    return concatenate(take(parameters, kept), *(change.replacement for change in changes))


def cut_sides(rows: Rows, weights: np.ndarray, cuts: Sequence[Cut]) -> Bool[np.ndarray, "cuts rows"]:
    """One side of each cut through the rows that have weight, for the cuts that leave rows on both."""
    own = np.flatnonzero(weights)
    points = rows.family.coordinates(rows.statistics, weights)[own]
    sides = np.zeros((len(cuts), len(rows)), bool)
    sides[:, own] = [cut(points, weights[own]) for cut in cuts]
    return sides[sides.any(1) & (sides.sum(1) < len(own))]


def propose_splits(fit: Candidate, cuts: Sequence[Cut]) -> list[Change]:
    """The best split of each component, by falling gain. The halves are fitted to its own rows alone."""
    if (known := _known_splits.get(fit)) and known[0] == cuts:
        return known[1]
    rows = fit.completed
    weights = np.where(fit.responsibilities > MEMBER, fit.responsibilities * rows.weights, 0)
    splits = []
    for batch in _batches(weights, 2 * len(cuts)):
        index = np.flatnonzero(weights[batch].any(0))
        own = rows.subset(index, np.ones(len(index))) if len(index) < len(rows) / 2 else rows
        splits += _best_splits(
            fit, own, batch, weights[batch][:, index if own is not rows else slice(None)], cuts
        )
    if splits and rows is not fit.rows:
        splits = _with_exact_gains(fit, splits)
    _known_splits[fit] = cuts, sorted(splits, key=lambda split: -split.gain)
    return _known_splits[fit][1]


def _with_exact_gains(fit: Candidate, splits: list[Change]) -> list[Change]:
    """Halves can gain from the values that stand in for gaps, so they are scored on the rows as they are."""
    every = concatenate(fit.parameters, *(split.replacement for split in splits))
    joint = np.empty((len(every["weights"]), len(fit.rows)))
    for positions, values in fit.rows.map(log_joint, every):
        joint[:, positions] = values
    log_density, chances = normalize(joint[: fit.size])
    others = np.log(np.maximum(1 - chances[[split.components[0] for split in splits]], 1e-300))
    halves = np.logaddexp(joint[fit.size :: 2], joint[fit.size + 1 :: 2]) - log_density
    gains = np.logaddexp(others, halves) @ fit.rows.weights
    return [split._replace(gain=gain) for split, gain in zip(splits, gains, strict=True)]


def _batches(weights: Responsibilities, n_halves: int) -> Iterator[list[int]]:
    batch, n_rows = list[int](), 0
    for component in np.flatnonzero(weights.sum(1) >= 2 * FEWEST_ROWS).tolist():
        batch.append(component)
        n_rows += int(np.count_nonzero(weights[component]))
        if n_halves * len(batch) * min(n_rows, weights.shape[1]) > BATCH_CELLS:
            yield batch
            batch, n_rows = [], 0
    if batch:
        yield batch


def _best_splits(
    fit: Candidate, rows: Rows, batch: list[int], weights: Responsibilities, cuts: Sequence[Cut]
) -> list[Change]:
    """Runs a few EM steps on every cut of every component at once, each pair as a mixture of its own."""
    family, sides = rows.family, [cut_sides(rows, own, cuts) for own in weights]
    if not len(parent := np.repeat(np.arange(len(batch)), [len(each) for each in sides])):
        return []
    side, weights = np.vstack(sides), weights[parent]
    divided = np.vstack([side * weights, ~side * weights]) + 1e-12 / len(rows)
    halves, sums = family.start(rows.values, rows.statistics, divided, None), None
    for _ in range(SPLIT_STEPS):
        halves = halves if sums is None else family.m_step(halves, sums)
        joint, constant, accumulate = family.score(halves, rows.statistics)
        shares = halves["weights"] / np.tile(halves["weights"].reshape(2, -1).sum(0), 2)
        joint += (constant + np.log(shares))[:, None]
        log_density, divided = normalize(joint.reshape(2, *weights.shape), weights)
        divided = divided.reshape(joint.shape)
        sums = {"n": divided.sum(1), **accumulate(divided)}
    whole, constant, _ = family.score(take(fit.parameters, np.array(batch)), rows.statistics)
    gains = np.vecdot(weights, log_density - (whole + constant[:, None])[parent])
    gains[sums["n"].reshape(2, -1).min(0) < FEWEST_ROWS] = -np.inf  # type: ignore[index]

    splits = []
    for i, component in enumerate(batch):
        if (options := np.where(parent == i, gains, -np.inf)).max() > -np.inf:
            pair = options.argmax() + np.array([0, len(parent)])
            inherited = take(fit.parameters, np.array([component] * 2))
            both = inherited | take(halves, pair) | {"weights": inherited["weights"] * shares[pair]}
            splits.append(Change((component,), both, options.max()))
    return splits


def propose_removals(fit: Candidate) -> list[Change]:
    """Merges of the pairs that overlap most, and every deletion, by falling gain.

    Gaps are drawn from the fit, since a stand-in for a dropout would look like an outlier in any component.
    """
    rows, parameters, weights = fit.drawn, fit.parameters, fit.parameters["weights"]
    log_density, chances = normalize(_log_joint(rows, parameters))
    overlap = (chances * rows.weights) @ chances.T
    norms = np.sqrt(overlap.diagonal()) + 1e-150
    pairs = np.array(np.triu_indices(fit.size, 1)).T
    pairs = pairs[np.argsort(-(overlap / norms / norms[:, None])[*pairs.T])[: fit.size]]

    together = chances[pairs].sum(1)
    unions = take(parameters, pairs[:, 0]) | from_responsibilities(rows, together)
    unions["weights"] = weights[pairs].sum(1)
    others = np.log(np.maximum(1 - together, 1e-300))
    gains = np.logaddexp(others, _log_joint(rows, unions) - log_density) @ rows.weights
    changes = [
        Change(tuple(pairs[i].tolist()), take(unions, np.array([i])), gains[i]) for i in range(len(pairs))
    ]
    if fit.size > 2:
        gains = np.log(np.maximum(1 - chances, 1e-15) / (1 - weights[:, None] + 1e-15)) @ rows.weights
        changes += [Change((k,), take(parameters, np.arange(0)), gains[k]) for k in range(fit.size)]
    return sorted(changes, key=lambda change: -change.gain)


def _log_joint(rows: Rows, parameters: Parameters) -> LogJoint:
    kernel, constant, _ = rows.family.score(parameters, rows.statistics)
    return kernel + (constant + np.log(parameters["weights"]))[:, None]
