"""The compiled pass over rows with zeros.

It scores fixed batches of (component, row) pairs, so it compiles once whatever the number of either. The
gradient costs several times the score, and is taken only for the pairs that carry responsibility.
"""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from ppl_mixtures.distributions.censoring import Gaps, censored_direction, censored_total
from ppl_mixtures.inference.family import Parameters
from ppl_mixtures.inference.rows import Rows, runs
from ppl_mixtures.trees import Layout

BATCH = 64
NEGLIGIBLE = 1e-12


class Component(NamedTuple):
    """Parameters on the padded tree, or their gradient."""

    concentration: Float[Array, "components branches"]
    lost: Float[Array, "components branches"]
    total: Float[Array, "components 3"] | None
    """Alpha, beta and the log scale."""


def pack(rows: Rows, parameters: Parameters) -> Component:
    _, a, log_scale, lost = parameters
    n_branches, shape = rows.family.n_branches, (len(a), len(rows.gap_layout.block))
    total = None if log_scale is None else np.column_stack([a[:, n_branches:], log_scale])
    packed = Component(np.ones(shape), np.zeros(shape), total)  # type: ignore[arg-type]
    packed.concentration[:, :n_branches] = a[:, :n_branches]
    packed.lost[:, :n_branches] = 0 if lost is None else lost
    return packed


def log_densities(components: Component, gaps: Gaps, layout: Layout) -> Float[np.ndarray, "components rows"]:
    shape = len(components.lost), len(gaps.mass)
    with jax.enable_x64(True):
        scores = [
            _score(*batch, layout) for _, batch in _batches(components, gaps, np.arange(np.prod(shape)))
        ]
    return np.concatenate(scores)[: np.prod(shape)].reshape(shape) + gaps.log_base


def add_gradient(
    totals: Component,
    components: Component,
    gaps: Gaps,
    layout: Layout,
    shares: Float[np.ndarray, "components rows"],
) -> None:
    """Adds the gradient of `sum(shares * log_densities)` to the totals, in place."""
    with jax.enable_x64(True):
        active = np.flatnonzero(shares > NEGLIGIBLE * shares.sum(0))
        slopes = [(pairs, _slope(*batch, layout)) for pairs, batch in _batches(components, gaps, active)]
    for pairs, slope in slopes:
        weights = (pairs // shares.shape[1] == np.arange(len(shares))[:, None]) * shares.flat[pairs]
        for total, values in zip(jax.tree.leaves(totals), jax.tree.leaves(slope), strict=True):
            total += weights @ np.asarray(values)[: len(pairs)]


def _batches(
    components: Component, gaps: Gaps, pairs: np.ndarray
) -> Iterator[tuple[np.ndarray, tuple[Component, Gaps]]]:
    for run in runs(pairs, BATCH):
        component, row = np.divmod(np.resize(run, BATCH), len(gaps.mass))
        picked = Component(*(None if field is None else field[component] for field in components))  # type: ignore
        yield run, (picked, Gaps(*(field[row] for field in gaps)))


@jax.jit
def _score(component: Component, gaps: Gaps, layout: Layout) -> Float[Array, " pairs"]:
    a, lost, shapes = component
    score, total = censored_direction(layout, a, lost, gaps, closed=shapes is None)
    if shapes is None:
        return score
    alpha, beta, log_scale = shapes.T
    return score + censored_total(alpha, beta, log_scale, total)


_slope = jax.jit(jax.grad(lambda *arguments: _score(*arguments).sum()))
