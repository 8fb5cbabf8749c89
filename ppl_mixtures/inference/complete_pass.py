"""The pass over rows without zeros: `concentration @ statistics`, a softmax, and the transposed product.

It takes one matrix, with a row for each component, and returns one of the same shape. Chunks on the host run
in NumPy, which compiles nothing, and chunks on a device run the same lines compiled.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from ppl_mixtures.arrays import AnyArray, namespace
from ppl_mixtures.inference.family import Family, Parameters
from ppl_mixtures.inference.rows import Complete

OFFSET, ALPHA, BETA, LOG_SCALE, LIKELIHOOD, BRANCHES = range(6)

Coefficients = Float[AnyArray, "components columns"]
PerRow = Float[AnyArray, "components rows"]


def pack(family: Family, parameters: Parameters, log_weights: np.ndarray) -> Coefficients:
    _, a, log_scale, lost = parameters
    coefficients = np.zeros((len(a), BRANCHES + family.n_branches))
    coefficients[:, OFFSET] = log_weights - family.blocks.log_normalizer(a).sum(1)
    coefficients[:, BRANCHES:] = a[:, : family.n_branches]
    if log_scale is not None:
        coefficients[:, ALPHA : BETA + 1], coefficients[:, LOG_SCALE] = a[:, -2:], log_scale
    if lost is not None:
        coefficients[:, OFFSET] += np.log1p(-lost).sum(1)
    return coefficients


def _where_the_chunk_is(function: Callable[..., AnyArray]) -> Callable[..., np.ndarray]:
    compiled = jax.jit(function)

    @wraps(function)
    def run(coefficients: Coefficients, chunk: Complete, *rest: Any) -> np.ndarray:
        if isinstance(chunk.weight, np.ndarray):
            return function(coefficients, chunk, *rest)
        with jax.enable_x64(True), jax.default_matmul_precision("highest"):
            return np.array(compiled(coefficients, chunk, *rest))

    return run


def _joint(coefficients: Coefficients, chunk: Complete) -> tuple[PerRow, list[PerRow]]:
    """Also returns `log p` and `log(1 - p)`, with `p = total / (total + scale)`, if there is a total."""
    joint = coefficients[:, BRANCHES:] @ chunk.log_proportions
    joint += coefficients[:, OFFSET, None]
    if chunk.log_total is None:
        return joint, []
    xp, excess = namespace(joint), chunk.log_total - coefficients[:, LOG_SCALE, None]
    tail = xp.log1p(xp.exp(-abs(excess)))
    log_p, log_q = xp.minimum(excess, 0) - tail, xp.minimum(-excess, 0) - tail
    joint += coefficients[:, ALPHA, None] * log_p
    joint += coefficients[:, BETA, None] * log_q
    return joint, [log_p, log_q]


@_where_the_chunk_is
def log_joint(coefficients: Coefficients, chunk: Complete) -> PerRow:
    joint = _joint(coefficients, chunk)[0]
    joint += chunk.log_base
    return joint


@_where_the_chunk_is
def chunk_sums(coefficients: Coefficients, chunk: Complete, temperature: float) -> Coefficients:
    """The gradient of the chunk's log likelihood in the coefficients, and that likelihood."""
    joint, total_logs = _joint(coefficients, chunk)
    xp, peak = namespace(joint), joint.max(0)
    joint -= peak
    if not isinstance(temperature, float) or temperature != 1:
        joint *= temperature
    shares = xp.exp(joint)
    evidence = shares.sum(0)
    shares *= chunk.weight / evidence
    n = shares.sum(1)
    totals = [xp.zeros_like(n)] * 3
    if total_logs:
        alpha, beta = coefficients[:, ALPHA], coefficients[:, BETA]
        *totals, p = (xp.vecdot(shares, each) for each in (*total_logs, xp.exp(total_logs[0])))
        totals.append((alpha + beta) * p - alpha * n)
    log_likelihood = chunk.weight @ (peak + xp.log(evidence) / temperature + chunk.log_base)
    columns = xp.asarray([n, *totals, xp.full_like(n, log_likelihood)]).T
    return xp.concatenate([columns, shares @ chunk.log_proportions.T], 1)
