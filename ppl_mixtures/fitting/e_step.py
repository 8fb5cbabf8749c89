"""The E-step: each component's responsibility for each row, and the sufficient statistics that follow."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from ppl_mixtures.arrays import AnyArray, namespace
from ppl_mixtures.blocks.newton import PerComponent
from ppl_mixtures.families import Family, Parameters, Sums
from ppl_mixtures.fitting.rows import Chunk, Rows

LogJoint = Float[AnyArray, "components rows"]
"""A component's log weight plus its log density at a row."""


class State(NamedTuple):
    """Parameters, with what one E-step says about them."""

    parameters: Parameters
    sums: Sums
    log_likelihood: float
    objective: float
    """The log likelihood plus the log prior density of the unconstrained parameters."""


def e_step(
    rows: Rows, parameters: Parameters, *, temperature: float = 1.0, offset: PerComponent | float = 0.0
) -> State:
    """One pass over the rows. Responsibilities are `softmax(temperature * (log joint + offset))`."""
    log_weights, sums = np.log(parameters["weights"]) + offset, Sums()
    for _, more in rows.map(_chunk_sums, parameters, log_weights, temperature):
        sums = {name: sums[name] + value for name, value in more.items()} if sums else more
    sums = rows.sharding.total(sums)
    log_likelihood = float(sums.pop("log_likelihood"))
    return State(parameters, sums, log_likelihood, log_likelihood + rows.family.log_prior(parameters))


def _chunk_sums(
    family: Family, chunk: Chunk, parameters: Parameters, log_weights: PerComponent, temperature: float
) -> Sums:
    joint, constant, accumulate = family.score(parameters, chunk.statistics)
    joint += (constant + log_weights)[:, None]
    if not isinstance(temperature, float) or temperature != 1:
        joint *= temperature
    log_evidence, weights = normalize(joint, chunk.weights)
    log_likelihood = chunk.weights @ (log_evidence / temperature + chunk.statistics["log_base"])
    return {"n": weights.sum(1), "log_likelihood": log_likelihood, **accumulate(weights)}


def normalize(joint: AnyArray, weights: AnyArray = 1.0) -> tuple[AnyArray, AnyArray]:
    """The log of the sum over the first axis, and the responsibilities times the weights.

    It overwrites `joint`.
    """
    xp, peak = namespace(joint), joint.max(0)
    joint -= peak
    odds = np.exp(joint, out=joint) if xp is np else xp.exp(joint)
    evidence = odds.sum(0)
    odds *= weights / evidence
    return peak + xp.log(evidence), odds


def log_joint(family: Family, chunk: Chunk, parameters: Parameters) -> LogJoint:
    """For `Rows.map`: each component's log weight plus its log density at each of the chunk's rows."""
    joint, constant, _ = family.score(parameters, chunk.statistics)
    joint += (constant + namespace(joint).log(parameters["weights"]))[:, None]
    joint += chunk.statistics["log_base"]
    return joint


def responsibilities(rows: Rows, parameters: Parameters) -> Float[np.ndarray, "rows components"]:
    """Each row's chance of belonging to each component."""
    return _by_row(np.empty((len(rows), len(parameters["weights"]))), rows, parameters, _responsibilities)


def likeliest(rows: Rows, parameters: Parameters) -> Int[np.ndarray, " rows"]:
    """Each row's likeliest component."""
    return _by_row(np.empty(len(rows), int), rows, parameters, _likeliest)


def log_densities(rows: Rows, parameters: Parameters) -> Float[np.ndarray, " rows"]:
    """Each row's log density under the mixture."""
    return _by_row(np.empty(len(rows)), rows, parameters, _log_densities)


def _by_row(result: np.ndarray, rows: Rows, parameters: Parameters, function: Callable) -> np.ndarray:
    for positions, values in rows.map(function, parameters):
        result[positions] = values
    return result


def _responsibilities(family: Family, chunk: Chunk, parameters: Parameters) -> AnyArray:
    return normalize(log_joint(family, chunk, parameters))[1].T.copy()


def _likeliest(family: Family, chunk: Chunk, parameters: Parameters) -> AnyArray:
    return log_joint(family, chunk, parameters).argmax(0)


def _log_densities(family: Family, chunk: Chunk, parameters: Parameters) -> AnyArray:
    return normalize(log_joint(family, chunk, parameters))[0]
