"""Densities and divergences of Dirichlet blocks, written around the mean so that they hold in float32.

The textbook forms subtract terms of size `A log(A)` to leave one of size `log(A)`. These have no such terms.
Densities are with respect to log-ratio coordinates, `sum(a log(b)) - log_normalizer(a)` at proportions `b`,
and every result is summed over the blocks. JAX only.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ppl_mixtures.arrays import safe_log, trigamma
from ppl_mixtures.blocks.dirichlet import Blocks
from ppl_mixtures.blocks.stirling import deviance, digamma_gap, lgamma_gap

Entries = Float[Array, "*#batch entries"]
Scalars = Float[Array, "*batch"]


def _totals(blocks: Blocks, a: Entries) -> Entries:
    return blocks.spread(blocks.total(a))


def _with_totals(blocks: Blocks, a: Entries) -> Float[Array, "*batch both"]:
    """The entries and then the totals, so that a function of both is compiled once."""
    return jnp.concatenate([a, blocks.total(a)], -1)


def _siblings(blocks: Blocks, a: Entries) -> Entries:
    """`A - a`, added up afresh for an entry that holds most of its block."""
    totals = _totals(blocks, a)
    major = a > 0.75 * totals
    return jnp.where(major, _totals(blocks, jnp.where(major, 0, a)), totals - a)


def log_mean(blocks: Blocks, a: Entries) -> Entries:
    """`log(a / A)`."""
    totals = _totals(blocks, a)
    major = a > 0.75 * totals
    rest = jnp.where(major, _siblings(blocks, a) / totals, 0)
    return jnp.where(major, jnp.log1p(-rest), jnp.log(a) - jnp.log(totals))


def jensen_gap(blocks: Blocks, a: Entries) -> Entries:
    """`log(E b) - E log(b)`."""
    gaps = digamma_gap(_with_totals(blocks, a))
    return gaps[..., : -blocks.size] - blocks.spread(gaps[..., -blocks.size :])


def log_square_ratio(blocks: Blocks, a: Entries) -> Entries:
    """`log(E b^2 / (E b)^2)`."""
    return jnp.log1p(_siblings(blocks, a) / (_totals(blocks, a) + 1) / a)


def log_peak(blocks: Blocks, a: Entries) -> Scalars:
    """The log density at the mean, where it is highest."""
    signs = np.repeat(np.array([1, -1], a.dtype), [a.shape[-1], blocks.size])
    return (signs * lgamma_gap(_with_totals(blocks, a))).sum(-1)


def log_density(blocks: Blocks, a: Entries, b: Entries, log_b: Entries) -> Scalars:
    """The log density at proportions `b`. Gradients flow through `log_b`, which must be finite."""
    totals = _totals(blocks, a)
    return log_peak(blocks, a) - deviance(a, totals * b, jnp.log(totals) + log_b).sum(-1)


def _log_density_at_mean_of(blocks: Blocks, a: Entries, other: Entries) -> Scalars:
    totals = _totals(blocks, other)
    return log_density(blocks, a, other / totals, jnp.log(other) - jnp.log(totals))


def log_normalizer(blocks: Blocks, a: Entries) -> Scalars:
    """`sum(lgamma(a)) - lgamma(A)`."""
    return (a * log_mean(blocks, a)).sum(-1) - log_peak(blocks, a)


def entropy(blocks: Blocks, a: Entries) -> Scalars:
    """The entropy in log-ratio coordinates."""
    return (a * jensen_gap(blocks, a)).sum(-1) - log_peak(blocks, a)


def kl_divergence(blocks: Blocks, p: Entries, q: Entries) -> Scalars:
    """The log density ratio is linear in `log(b)`: take it at the mean of `p`, and add Jensen's gap."""
    at_mean = log_peak(blocks, p) - _log_density_at_mean_of(blocks, q, p)
    return at_mean + ((q - p) * jensen_gap(blocks, p)).sum(-1)


def bhattacharyya_distance(blocks: Blocks, p: Entries, q: Entries) -> Scalars:
    """`sqrt(p q)` is a constant times the density halfway between them, so compare them at its mean."""
    middle = (p + q) / 2
    ends = _log_density_at_mean_of(blocks, p, middle) + _log_density_at_mean_of(blocks, q, middle)
    return log_peak(blocks, middle) - ends / 2


def count_log_prob(blocks: Blocks, a: Entries, counts: Entries) -> Scalars:
    """The Dirichlet-multinomials' log probability: likelihood times prior over posterior, at its mean."""
    posterior = a + counts
    totals, trials = _totals(blocks, posterior), blocks.total(counts)
    b, log_b = posterior / totals, jnp.log(posterior) - jnp.log(totals)
    seen, spread_trials = counts > 0, blocks.spread(trials)
    log_fitted = jnp.where(seen, safe_log(spread_trials) + log_b, 0)
    deviances = jnp.where(
        seen, deviance(jnp.where(seen, counts, 1), spread_trials * b, log_fitted), spread_trials * b
    )
    likelihood = _factorial_gap(counts).sum(-1) - _factorial_gap(trials).sum(-1) - deviances.sum(-1)
    return likelihood + log_density(blocks, a, b, log_b) - log_peak(blocks, posterior)


def _factorial_gap(n: Array) -> Array:
    """`n log(n) - n - log(n!)`."""
    positive = jnp.maximum(n, 1)
    return jnp.where(n > 0, lgamma_gap(positive) - jnp.log(positive), 0)


def fisher_information(blocks: Blocks, a: Entries) -> Float[Array, "*batch entries entries"]:
    """`diag(trigamma(a)) - trigamma(A)` within a block, and 0 between blocks."""
    shared = blocks.spread(trigamma(blocks.total(a)))[..., None]
    own = jnp.where(jnp.eye(a.shape[-1], dtype=bool), trigamma(a)[..., None], 0)
    return own - jnp.where(jnp.equal(blocks.of_entry[:, None], blocks.of_entry), shared, 0)
