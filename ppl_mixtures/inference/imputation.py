"""Stand-ins for zeros. Starts and proposals use them; the likelihood that judges them never does."""

import numpy as np
from jaxtyping import Float, Int

from ppl_mixtures.inference.rows import Rows

FEWEST_POSITIVES = 5


def filled(rows: Rows, labels: Int[np.ndarray, " rows"] | None = None) -> Float[np.ndarray, "rows leaves"]:
    """The standardized rows, each zero drawn from a power-law tail below its cluster's smallest value."""
    x = rows.family.standardize(rows.values)
    if not rows.has_zeros:
        return x
    labels = np.zeros(len(x), int) if labels is None else labels
    limits, generator = rows.family.standard_limits, np.random.default_rng(0)
    # Columns draw in an order that neither their position nor their units decide.
    logs = np.ma.log(x)
    for column in np.argsort(logs.std(0).filled(0) + logs.count(0), kind="stable"):
        zero = x[:, column] == 0
        for label in np.unique(labels[zero]):
            targets = zero & (labels == label)
            count, positives = int(targets.sum()), np.sort(x[~zero & (labels == label), column])
            top, spread = limits[column], 1.0
            if len(positives) >= FEWEST_POSITIVES:
                rank = min(max(count, FEWEST_POSITIVES), len(positives)) - 1
                top = positives[0]
                spread = np.clip((np.log(positives[rank]) - np.log(top)) / np.log1p(rank / count), 0.02, 3)
            x[targets, column] = np.maximum(top * (1 - generator.random(count)) ** spread, 1e-320)
    return x
