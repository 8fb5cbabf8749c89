"""Judges many statistics of one table at once, against the same statistics of simulated tables.

Each statistic's distance from its median is measured in the half-width of its 95% range on that side. The
observed table fails if its largest distance is among the largest 1% of all the tables' largest distances, so
the chance of a false alarm does not grow with the number of statistics. This is the directional quantile
envelope of Myllymäki, Mrkvička, Grabarnik, Seijo and Hahn (2017), "Global envelope tests for spatial
processes".
"""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float

FALSE_ALARMS = 0.01
RANGE = (0.025, 0.5, 0.975)


def compare(
    statistics: Float[np.ndarray, "tables items"],
    *,
    judged: np.ndarray | bool = True,
    step: float = 1e-12,
    scale: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> dict[str, np.ndarray]:
    """The columns of a report's table. The first table is the observed one.

    Parameters
    ----------
    judged
        Which statistics may be flagged.
    step
        The gap between the values that a statistic can take. It is added to the half-widths, which for a
        statistic that seldom varies would be zero.
    scale
        A rising function under which the statistics are less skewed.
    """
    values = scale(statistics)
    # The observed table is ranged with the others, so that under the model all are exchangeable.
    low, middle, high = np.quantile(values, RANGE, axis=0)
    distances = (values - middle) / (np.where(values > middle, high - middle, middle - low) + step)
    farthest = np.sort(abs(distances[1:]).max(1, where=judged, initial=0))
    limit = farthest[-int(FALSE_ALARMS * len(values))]
    low, middle, high = np.quantile(statistics[1:], RANGE, axis=0)
    return {
        "observed": statistics[0],
        "predicted": middle,
        "low": low,
        "high": high,
        "distance": np.where(judged, distances[0], np.nan),
        "flagged": judged & (abs(distances[0]) > limit),
    }
