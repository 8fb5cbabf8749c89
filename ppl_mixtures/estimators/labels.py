"""Reads the class of each row."""

import numpy as np
from sklearn.utils.validation import column_or_1d

from ppl_mixtures.tables import Table, per_row
from ppl_mixtures.trees.names import is_blank, listing


def read_labels(y: object, table: Table) -> np.ndarray:
    """A label for each row of `table.values`, from one for each row of the input or a labelled Series."""
    if y is None:
        raise ValueError(
            "A classifier requires y to be passed, but the target y is None; give one label a row."
        )
    if isinstance(y, list | tuple) and any(map(is_blank, y)):  # NumPy would read a NaN among words as "nan".
        y = np.array(y, object)
    labels = column_or_1d(per_row(y, table, "y"), warn=True)
    if labels.dtype.kind not in "biu":
        for row, label in enumerate(labels := labels.tolist()):
            if is_blank(label) or label in (np.inf, -np.inf):
                raise ValueError(
                    f"y has {listing([label])} at {table.describe_row(row)}; a label cannot be empty, NaN "
                    "or inf. Label the row or drop it."
                )
        if len({isinstance(label, str) for label in labels}) > 1:
            raise ValueError(f"y mixes text and numbers ({listing(dict.fromkeys(labels))}); use one kind.")
    return np.asarray(labels)
