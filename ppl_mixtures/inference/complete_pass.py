"""The compiled pass over rows without zeros: `concentration @ statistics`, a softmax, and the transpose.

Autodiff supplies the transposed product, and with it the sums for the total, which is not linear in its
scale. The pass takes one matrix, with a row for each component, and returns one of the same shape.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ppl_mixtures.inference.family import Parameters
from ppl_mixtures.inference.rows import Complete, Rows

OFFSET, ALPHA, BETA, LOG_SCALE, LIKELIHOOD, BRANCHES = range(6)

Coefficients = Float[Array, "components columns"]


def pack(rows: Rows, parameters: Parameters, log_weights: np.ndarray) -> np.ndarray:
    """The pass's matrix, padded to a multiple of four components with some that no row belongs to."""
    _, a, log_scale, lost = parameters
    n_branches = rows.family.n_branches
    coefficients = np.zeros((-(-len(a) // 4) * 4, BRANCHES + rows.width))
    coefficients[:, OFFSET] = -np.inf
    used = coefficients[: len(a)]
    used[:, OFFSET] = log_weights - rows.family.blocks.log_normalizer(a).sum(1)
    used[:, BRANCHES : BRANCHES + n_branches] = a[:, :n_branches]
    if log_scale is not None:
        used[:, ALPHA : BETA + 1], used[:, LOG_SCALE] = a[:, n_branches:], log_scale
    if lost is not None:
        used[:, OFFSET] += np.log1p(-lost).sum(1)
    return coefficients


def _joint(coefficients: Coefficients, chunk: Complete) -> Float[Array, "components rows"]:
    offset, alpha, beta, log_scale = (coefficients[:, i, None] for i in (OFFSET, ALPHA, BETA, LOG_SCALE))
    joint = offset + coefficients[:, BRANCHES:] @ chunk.log_proportions
    if chunk.log_total is None:
        return joint
    excess = chunk.log_total - log_scale
    return joint + alpha * excess - (alpha + beta) * jax.nn.softplus(excess)


@jax.jit
def log_joint(coefficients: Coefficients, chunk: Complete) -> Float[Array, "components rows"]:
    return _joint(coefficients, chunk) + chunk.log_base


@jax.jit
def chunk_sums(coefficients: Coefficients, chunk: Complete, temperature: float) -> Coefficients:
    """The gradient of the chunk's log likelihood in the coefficients, and that likelihood."""
    joint, transpose = jax.vjp(lambda c: _joint(c, chunk), coefficients)
    peak = joint.max(0)
    odds = jnp.exp(temperature * (joint - peak))
    evidence = odds.sum(0)
    log_likelihood = chunk.weight @ (peak + jnp.log(evidence) / temperature + chunk.log_base)
    return transpose(odds * (chunk.weight / evidence))[0].at[0, LIKELIHOOD].set(log_likelihood)
