"""One pass over the rows: the only part of a fit that reads all the data. It returns sums, which add up."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import singledispatch
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from ppl_mixtures.blocks.counts import Cells, PerCell
from ppl_mixtures.distributions.censoring import Gaps
from ppl_mixtures.inference import censored_pass, complete_pass
from ppl_mixtures.inference.complete_pass import ALPHA, BETA, BRANCHES, LIKELIHOOD, LOG_SCALE, OFFSET
from ppl_mixtures.inference.family import Parameters
from ppl_mixtures.inference.rows import CHUNK_ROWS, Positions, Rows
from ppl_mixtures.inference.threads import serial_products

PerComponent = Float[np.ndarray, " components"]
Joint = Float[np.ndarray, "components rows"]
Summary = Callable[[Joint], np.ndarray]


class Sums(NamedTuple):
    """Sums over the rows, each weighted by the components' responsibilities for it."""

    log_likelihood: float
    n: PerComponent
    log_proportions: Float[np.ndarray, "components entries"]
    """Where rows have zeros: the sums that complete rows with the same gradient would have."""
    scale_slope: PerComponent
    """The log likelihood's derivative in the log scale."""
    loss_slope: Float[np.ndarray, "components branches"] | None
    """The log likelihood's derivative in the logit of `lost`."""
    cells: Cells | None = None
    tallies: PerCell | None = None
    """For counts: how many rows have each of the distinct cells."""

    def take(self, components: np.ndarray) -> "Sums":
        return jax.tree.map(lambda field: field[components] if np.ndim(field) else field, self)


@singledispatch
def summarize(
    rows: Rows, parameters: Parameters, *, temperature: float = 1.0, bonus: PerComponent | float = 0.0
) -> Sums:
    """One pass. Responsibilities are `softmax(temperature * (log weight + log density + bonus))`."""
    log_weights = np.log(parameters.weights) + bonus
    sums = _complete_sums(rows, parameters, log_weights, temperature)
    if rows.has_zeros:
        sums = jax.tree.map(np.add, sums, _censored_sums(rows, parameters, log_weights, temperature))
    return rows.place.total(sums)


def _complete_sums(rows: Rows, parameters: Parameters, log_weights: PerComponent, temperature: float) -> Sums:
    coefficients = complete_pass.pack(rows.family, parameters, log_weights)
    chunks = rows.map_complete(lambda _, chunk: complete_pass.chunk_sums(coefficients, chunk, temperature))
    totals = sum(chunks, np.zeros_like(coefficients))
    n, sums = totals[:, OFFSET], totals[:, BRANCHES:]
    if rows.family.has_total:
        sums = np.concatenate([sums, totals[:, ALPHA : BETA + 1]], 1)
    loss_slope = None if parameters.lost is None else -n[:, None] * parameters.lost
    return Sums(totals[0, LIKELIHOOD], n, sums, totals[:, LOG_SCALE], loss_slope)


def _censored_sums(rows: Rows, parameters: Parameters, log_weights: PerComponent, temperature: float) -> Sums:
    family, (_, a, _, lost) = rows.family, parameters
    components = censored_pass.pack(rows, parameters)
    slope = jax.tree.map(np.zeros_like, components)
    log_likelihood, n = 0.0, np.zeros(len(a))
    for index, gaps, joint in censored_joints(rows, parameters, log_weights):
        evidence, chances = normalize(temperature * joint)
        shares = chances * rows.weights[index]
        log_likelihood, n = log_likelihood + rows.weights[index] @ evidence / temperature, n + shares.sum(1)
        censored_pass.add_gradient(slope, components, gaps, rows.gap_layout, shares)

    gradient, scale_slope = slope.concentration[:, : family.n_branches], np.zeros(len(a))
    if family.has_total:
        gradient, scale_slope = np.hstack([gradient, slope.total[:, :2]]), slope.total[:, 2]
    loss_slope = None if lost is None else lost * (1 - lost) * slope.lost[:, : family.n_branches]
    return Sums(log_likelihood, n, gradient + n[:, None] * family.blocks.mean_log(a), scale_slope, loss_slope)


def normalize(joint: Joint) -> tuple[Float[np.ndarray, " rows"], Joint]:
    """Each row's log density, and its responsibilities."""
    peak = joint.max(0)
    odds = joint - peak
    evidence = np.exp(odds, out=odds).sum(0)
    odds /= evidence
    return peak + np.log(evidence), odds


@singledispatch
def log_joints(
    rows: Rows, parameters: Parameters, summary: Summary = np.asarray
) -> Iterator[tuple[Positions, np.ndarray]]:
    """`log weight + log density`, or a summary of it, chunk by chunk, with the rows' positions."""
    log_weights = np.log(parameters.weights)
    coefficients = complete_pass.pack(rows.family, parameters, log_weights)
    yield from rows.map_complete(
        lambda index, chunk: (index, summary(complete_pass.log_joint(coefficients, chunk)))
    )
    for index, _, joint in censored_joints(rows, parameters, log_weights):
        yield index, summary(joint)


def censored_joints(
    rows: Rows, parameters: Parameters, log_weights: PerComponent
) -> Iterator[tuple[Positions, Gaps, Joint]]:
    """The same for the rows with zeros alone, with their gaps."""
    for index, gaps in rows.censored():
        densities = censored_pass.log_densities(censored_pass.pack(rows, parameters), gaps, rows.gap_layout)
        yield index, gaps, log_weights[:, None] + densities


def responsibilities(rows: Rows, parameters: Parameters) -> Float[np.ndarray, "rows components"]:
    """Each row's chance of belonging to each component."""
    chances = np.empty((len(rows.values), len(parameters.weights)))
    return _fill(chances, rows, parameters, lambda joint: np.ascontiguousarray(normalize(joint)[1].T))


def likeliest(rows: Rows, parameters: Parameters) -> Int[np.ndarray, " rows"]:
    """Each row's likeliest component."""
    return _fill(np.empty(len(rows.values), int), rows, parameters, lambda joint: joint.argmax(0))


def log_densities(rows: Rows, parameters: Parameters) -> Float[np.ndarray, " rows"]:
    """Each row's log density."""
    return _fill(np.empty(len(rows.values)), rows, parameters, lambda joint: normalize(joint)[0])


def _fill(result: np.ndarray, rows: Rows, parameters: Parameters, summary: Summary) -> np.ndarray:
    with serial_products() if len(result) > CHUNK_ROWS[1] else nullcontext():
        for index, values in log_joints(rows, parameters, summary):
            result[index] = values
    return result
