"""The pass over the rows: the only part of a fit that reads the data, and the only one that is compiled.

For complete rows it is `concentration @ statistics`, a softmax, and `responsibilities @ statistics.T`.
The second product is the first one's transpose, so autodiff supplies it, and with it the sums of every
term that is not linear in the parameters: the total's scale, and rows with zeros.
"""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ppl_mixtures.blocks import Blocks
from ppl_mixtures.distributions.censoring import censored_direction, censored_total
from ppl_mixtures.inference.family import Parameters
from ppl_mixtures.inference.rows import Censored, Chunk, Complete, Rows

PerComponent = Float[np.ndarray, " components"]

# The pass takes one matrix, a row for each component, and returns one of the same shape.
OFFSET, ALPHA, BETA, LOG_SCALE, LIKELIHOOD, BRANCHES = range(6)
TOTAL_BLOCK = Blocks(np.zeros(2, int), 1)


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

    def take(self, components: np.ndarray) -> "Sums":
        return jax.tree.map(lambda field: field[components] if np.ndim(field) else field, self)


def summarize(
    rows: Rows, parameters: Parameters, *, temperature: float = 1.0, bonus: PerComponent | float = 0.0
) -> Sums:
    """One pass. Responsibilities are `softmax(temperature * (log weight + log density + bonus))`."""
    coefficients = _pack(rows, parameters, bonus)
    totals = np.zeros_like(coefficients)
    with jax.enable_x64(True):
        for _, chunk in rows.chunks():
            totals = _add_chunk(totals, coefficients, chunk, temperature)
    totals = np.asarray(totals)[: len(parameters.weights)]

    n, n_branches = totals[:, OFFSET], rows.family.n_branches
    sums = totals[:, BRANCHES : BRANCHES + n_branches]
    if rows.family.has_total:
        sums = np.concatenate([sums, totals[:, ALPHA : BETA + 1]], 1)
    loss_slope = None
    if (lost := parameters.lost) is not None:
        beyond_offset = totals[:, BRANCHES + rows.width :][:, :n_branches] if rows.has_zeros else 0
        loss_slope = lost * ((1 - lost) * beyond_offset - n[:, None])
    return Sums(totals[0, LIKELIHOOD], n, sums, totals[:, LOG_SCALE], loss_slope)


def log_joints(
    rows: Rows, parameters: Parameters
) -> Iterator[tuple[np.ndarray, Float[np.ndarray, "components rows"]]]:
    """`log weight + log density`, chunk by chunk, with the rows' positions."""
    coefficients = _pack(rows, parameters, 0.0)
    for index, chunk in rows.chunks():
        with jax.enable_x64(True):
            joint = np.asarray(_log_joint(coefficients, chunk))
        yield index, joint[: len(parameters.weights), : len(index)]


def responsibilities(rows: Rows, parameters: Parameters) -> Float[np.ndarray, "rows components"]:
    """Each row's chance of belonging to each component."""
    chances = np.empty((len(rows.values), len(parameters.weights)))
    for index, joint in log_joints(rows, parameters):
        odds = np.exp(joint - joint.max(0))
        chances[index] = (odds / odds.sum(0)).T
    return chances


def _pack(rows: Rows, parameters: Parameters, bonus: PerComponent | float) -> np.ndarray:
    """The pass's matrix, padded to a multiple of four components with some that no row belongs to."""
    weights, a, log_scale, lost = parameters
    n_components, n_branches = len(weights), rows.family.n_branches
    coefficients = np.ones((-(-n_components // 4) * 4, BRANCHES + rows.width * (1 + rows.has_zeros)))
    coefficients[:, OFFSET] = -np.inf
    coefficients[:, BRANCHES + rows.width :] = 0
    used = coefficients[:n_components]
    used[:, OFFSET] = np.log(weights) - rows.family.blocks.log_normalizer(a).sum(1) + bonus
    used[:, BRANCHES : BRANCHES + n_branches] = a[:, :n_branches]
    if log_scale is not None:
        used[:, ALPHA : BETA + 1], used[:, LOG_SCALE] = a[:, n_branches:], log_scale
    if lost is not None:
        used[:, OFFSET] += np.log1p(-lost).sum(1)
        if rows.has_zeros:
            used[:, BRANCHES + rows.width :][:, :n_branches] = lost
    return coefficients


def _joint(coefficients: Array, statistics: Complete | Censored) -> Float[Array, "components rows"]:
    """Each component's score for each row, less the row's `log_base`."""
    offset, alpha, beta, log_scale = (
        coefficients[:, [column]] for column in (OFFSET, ALPHA, BETA, LOG_SCALE)
    )
    if isinstance(statistics, Complete):
        log_proportions, log_total = statistics
        joint = offset + coefficients[:, BRANCHES : BRANCHES + len(log_proportions)] @ log_proportions
        if log_total is None:
            return joint
        excess = log_total - log_scale
        return joint + alpha * excess - (alpha + beta) * jax.nn.softplus(excess)

    gaps, layout, has_total = statistics
    a, lost = jnp.split(coefficients[:, None, BRANCHES:], 2, axis=-1)
    direction, total = censored_direction(layout, a, lost, gaps, closed=has_total is None)
    # The offset holds the normalizer of a complete row, which this row does not have.
    normalizer = Blocks(layout.block, layout.n_blocks).log_normalizer(a).sum(-1) - jnp.log1p(-lost).sum(-1)
    joint = offset + normalizer + direction
    if has_total is None:
        return joint
    joint += censored_total(alpha, beta, log_scale, total)
    return joint + TOTAL_BLOCK.log_normalizer(coefficients[:, ALPHA : BETA + 1])


@jax.jit
def _log_joint(coefficients: Array, chunk: Chunk) -> Array:
    return _joint(coefficients, chunk.statistics) + chunk.log_base


@jax.jit
def _add_chunk(totals: Array, coefficients: Array, chunk: Chunk, temperature: float) -> Array:
    joint, transpose = jax.vjp(lambda c: _joint(c, chunk.statistics), coefficients)
    peak = joint.max(0)
    odds = jnp.exp(temperature * (joint - peak))
    evidence = odds.sum(0)
    totals += transpose(odds * (chunk.weight / evidence))[0]
    return totals.at[0, LIKELIHOOD].add(
        chunk.weight @ (peak + jnp.log(evidence) / temperature + chunk.log_base)
    )
