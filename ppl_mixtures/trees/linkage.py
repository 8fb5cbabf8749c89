"""Reads a tree from a SciPy linkage matrix."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from ppl_mixtures.trees.outline import ROOT, Outline


def outline_of_linkage(linkage: ArrayLike, names: Sequence[str]) -> Outline:
    """Row `i` joins the two clusters in its first columns into cluster `len(names) + i`."""
    n = len(names)
    matrix = np.asarray(linkage, dtype=float)
    if matrix.shape != (n - 1, 4):
        raise ValueError(
            f"A linkage over {n} names has shape {(n - 1, 4)}, and this one has {matrix.shape}. "
            "Cluster the columns, not the rows: scipy.cluster.hierarchy.linkage(X.T)."
        )
    unjoined = set(range(n))
    for row, pair in enumerate(matrix[:, :2].tolist()):
        if len(unjoined.intersection(pair)) < 2:
            raise ValueError(
                f"Row {row} of the linkage joins {pair[0]:g} and {pair[1]:g}, which are not two clusters "
                "that are free at that point; pass the matrix as scipy.cluster.hierarchy.linkage returns it."
            )
        unjoined.difference_update(pair)
        unjoined.add(n + row)
    outline = Outline()
    node_of = {2 * n - 2: ROOT}
    for row in reversed(range(n - 1)):
        for cluster in map(int, matrix[row, :2]):
            node_of[cluster] = outline.add(node_of[n + row], names[cluster] if cluster < n else "")
    return outline
