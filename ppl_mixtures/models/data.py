"""Reads a model's data as the estimators read theirs. Traced values cannot be checked."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from ppl_mixtures.arrays import AnyArray, is_traced
from ppl_mixtures.censoring.limits import Limits
from ppl_mixtures.distributions.parameters import as_numbers, one_for_each
from ppl_mixtures.tables import Columns, Table, read_counts, read_table, read_weights
from ppl_mixtures.tables.survey import fit_limits, survey, with_limits
from ppl_mixtures.trees import Tree


class Data(NamedTuple):
    """What a model is given.

    Attributes
    ----------
    x : array of shape (rows, leaves), or None
        The rows that are not wholly empty, with their columns in the order of the leaves.
    tree : Tree
    n_rows : int
    weights : array of shape (rows,), or None
    table : Table or None
        The table that `x` came from, as `read_limits` needs it. None if `x` is traced or not given.
    """

    x: AnyArray | None
    tree: Tree
    n_rows: int
    weights: AnyArray | None
    table: Table | None


def read_data(
    x: object,
    tree: object,
    n_rows: int | None,
    sample_weight: object = None,
    *,
    counts: bool = False,
    zero_rows: bool = False,
    missing: bool = False,
) -> Data:
    """A model's arguments, checked and matched by name. `zero_rows` and `missing` are `read_table`'s."""
    known_tree = None if tree is None else Tree.of(tree)
    if x is None:
        if known_tree is None or n_rows is None:
            raise ValueError("A model without `x` simulates its rows; give it `tree` and `n_rows`.")
        return Data(None, known_tree, n_rows, _weights(sample_weight, n_rows, None), None)
    if is_traced(x):
        rows = as_numbers("The model's `x`", x)
        if rows.ndim != 2 or (known_tree and rows.shape[1] != len(known_tree.leaves)):
            raise ValueError(f"The model's `x` has shape {rows.shape}; give it rows, and one column a leaf.")
        weights = _weights(sample_weight, len(rows), None)
        return Data(rows, known_tree or Tree.flat(rows.shape[1]), len(rows), weights, None)
    like = None if known_tree is None else Columns(known_tree.leaves, named=False)
    table = (
        read_counts(x, like=like)
        if counts
        else read_table(x, like=like, zero_rows=zero_rows, missing=missing)
    )
    rows = table.values.toarray() if counts else table.values
    weights = _weights(sample_weight, len(rows), table)
    return Data(rows, known_tree or Tree.flat(table.columns.names), len(rows), weights, table)


def cell_limits(detection_limit: object, data: Data, *, composition: bool) -> AnyArray | None:
    """The limits in the units of the rows, of shape (leaves,) or (rows, leaves). None if they need none."""
    table, columns = data.table, Columns(data.tree.leaves, named=True)
    if table is None or is_traced(detection_limit):
        if isinstance(limits := detection_limit, Limits):
            if data.x is None:
                return limits.of_typical_row
            return (
                limits.of_typical_row * jnp.nansum(data.x, 1, keepdims=True)
                if limits.shares is not None
                else limits.by_column
            )
        return (
            None if limits is None else one_for_each("The model's `detection_limit`", limits, columns.names)
        )
    if isinstance(limits := detection_limit, Limits):
        table = with_limits(limits, None, table, columns)
    elif detection_limit is None and (table.values > 0).all():
        return None
    else:
        limits, table = fit_limits(
            detection_limit, table, survey(table, None), composition=composition, columns=columns
        )
    return (
        limits.of_cells(table.values)
        if limits.shares is not None or (table.values < 0).any()
        else limits.by_column
    )


def _weights(sample_weight: object, n_rows: int, table: Table | None) -> AnyArray | None:
    if sample_weight is None:
        return None
    if not is_traced(sample_weight):
        return read_weights(sample_weight, table or Table(np.empty((n_rows, 0)), Columns((), named=False)))
    weights = as_numbers("The model's `sample_weight`", sample_weight)
    if weights.shape != (n_rows,):
        raise ValueError(
            f"The model's `sample_weight` has shape {weights.shape}; give {n_rows}, one for each row."
        )
    return weights
