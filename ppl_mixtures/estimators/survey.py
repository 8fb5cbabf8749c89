"""What a fit takes from one look at the whole table: its zeros, and each column's range."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from ppl_mixtures.families.prior import Prior
from ppl_mixtures.parallel.chunks import row_slices
from ppl_mixtures.parallel.threads import in_threads
from ppl_mixtures.tables import Columns, Table, per_column

TRACE_SHARE = 1e-3


class Survey(NamedTuple):
    n_zeros: int
    smallest: Float[np.ndarray, " columns"]
    """Each column's smallest positive value; for compositions, as a share of its row."""
    largest_share: Float[np.ndarray, " columns"]


def survey(table: Table, weights: np.ndarray | None, composition: bool) -> Survey:
    def of_slab(slab: slice) -> Survey:
        x = table.values[slab] if weights is None else table.values[slab][weights[slab] > 0]
        columns = np.array(x.T, float, order="C")
        sums = columns.sum(0)
        if composition:
            columns /= sums
        n_zeros, lowest = 0, columns.min(1, initial=np.inf)
        if not lowest.all():
            n_zeros = x.size - int(np.count_nonzero(x))
            lowest = np.where(x.T > 0, columns, np.inf).min(1)
        return Survey(n_zeros, lowest, (columns if composition else columns / sums).max(1, initial=0))

    n_zeros, smallest, largest = zip(*in_threads(of_slab, list(row_slices(table.values))), strict=True)
    gather = table.sharding.gather
    return Survey(
        int(gather(sum(n_zeros)).sum()), gather(np.min(smallest, 0)).min(0), gather(np.max(largest, 0)).max(0)
    )


def detection_limits(
    given: Any, table: Table, columns: Columns, found: Survey, composition: bool
) -> np.ndarray:
    """The user's limits where there are any, and otherwise each column's smallest positive value."""
    if given is None:
        return found.smallest
    limits = per_column(given, columns, "detection_limit")
    if composition:
        total = np.median(table.values[:: len(table.values) // 100_000 + 1].sum(1, dtype=float))
        total = np.median(table.sharding.gather(total))
        if (too_high := np.flatnonzero(limits >= total)).size:
            raise ValueError(
                f"detection_limit is {limits[too_high[0]]:g} for {columns.describe(too_high[0])}, but a "
                f"row of X adds up to only about {total:g}; give the limit in the units of X."
            )
        limits = limits / total
    return np.where(np.isnan(limits), found.smallest, limits)


def weak_prior(found: Survey) -> Prior:
    """The default prior. A trace part needs huge concentrations beside it, so it lowers the rate."""
    return Prior(rate=Prior().rate * float(np.clip(found.largest_share.min() / TRACE_SHARE, 1e-4, 1)))
