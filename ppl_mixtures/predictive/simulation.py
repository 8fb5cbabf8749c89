"""Simulates tables that are laid out like an observed one."""

from collections.abc import Iterator

import jax
import numpy as np
from jaxtyping import Real
from numpyro.distributions import Distribution

from ppl_mixtures.distributions import DirichletTreeMultinomial
from ppl_mixtures.distributions.censored import ZeroCensored
from ppl_mixtures.distributions.multinomial import draw_counts

Cells = Real[np.ndarray, "rows parts"]


def at_known_limits(observed: Cells, distribution: Distribution, amounts: bool) -> tuple[Cells, Distribution]:
    """The table and its distribution, with one detection limit in each column whose limits are in doubt.

    Where limits differ by cell, those of the measured cells are unknown, so zeros cannot be predicted. Both
    sides are then censored anew at the column's highest limit, under which every one of its zeros lies.
    """
    if not isinstance(distribution, ZeroCensored):
        return observed, distribution
    limits = np.asarray(distribution.detection_limit).reshape(-1, observed.shape[1])
    limits = np.broadcast_to(limits, observed.shape)
    # As shares of their rows, even known limits vary. There, only a value under its limit casts doubt.
    in_doubt = ((observed > 0) & (observed < 0.9 * limits)).any(0) | (amounts & (np.ptp(limits, axis=0) > 0))
    highest = limits.max(0, where=observed == 0, initial=0)
    limits = np.where(in_doubt & (highest > 0), highest, limits).reshape(*distribution.batch_shape, -1)
    observed = np.where(in_doubt & (observed < highest), 0, observed)
    return observed, ZeroCensored(distribution.base, limits, distribution.lost)


def tables_like(observed: Cells, distribution: Distribution, random: np.random.Generator) -> Iterator[Cells]:
    """Endless draws from a batch of distributions, one for each row.

    They are missing in the cells where `observed` is, and counts keep each row's total.
    """
    if isinstance(distribution, DirichletTreeMultinomial):
        a = np.asarray(distribution.concentration, float).reshape(len(observed), -1)
        totals = observed.sum(1).astype(np.int64)
        while True:
            yield draw_counts(distribution.tree.layout, a, totals, random) * 1.0
    sample = jax.jit(lambda distribution, key: distribution.sample(key))
    while True:
        with jax.enable_x64(True):
            table = np.asarray(sample(distribution, jax.random.key(random.integers(2**31))))
        yield np.where(np.isnan(observed), np.nan, table.reshape(observed.shape))
