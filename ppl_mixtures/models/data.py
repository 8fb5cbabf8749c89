"""Reads a model's data. Known values are checked; traced ones cannot be."""

from typing import Any

import numpy as np

from ppl_mixtures.arrays import AnyArray, is_traced
from ppl_mixtures.distributions.parameters import as_numbers, as_tree, require
from ppl_mixtures.trees import Tree


def read_rows(x: Any, tree: Tree | str | None, n_rows: int | None) -> tuple[AnyArray | None, Tree, int]:
    """The rows with their columns in the order of the tree's leaves, the tree, and the number of rows."""
    if x is None:
        if tree is None or n_rows is None:
            raise ValueError("A model without `x` simulates its rows; give it `tree` and `n_rows`.")
        return None, as_tree("The model's `tree`", tree), n_rows
    names = [str(name) for name in getattr(x, "columns", ())]
    x = x if is_traced(x) else np.asarray(as_numbers("The model's `x`", np.asarray(x)))
    if x.ndim != 2:
        raise ValueError(f"The model's `x` has shape {x.shape}; give a table of rows and parts.")
    tree = Tree.flat(names or x.shape[1]) if tree is None else as_tree("The model's `tree`", tree)
    if x.shape[1] != len(tree.leaves):
        raise ValueError(
            f"The model's `x` has {x.shape[1]} columns and its tree {len(tree.leaves)} leaves; give one "
            "column a leaf."
        )
    if set(names) & set(tree.leaves):
        if missing := [leaf for leaf in tree.leaves if leaf not in names]:
            raise ValueError(
                f"The model's `x` has no column {missing[0]!r}; name its columns as the tree's leaves."
            )
        x = x[:, [names.index(leaf) for leaf in tree.leaves]]
    if not is_traced(x):
        require("The model's `x`", x, (x >= 0) & (x < np.inf), "make it finite and not negative", tree.leaves)
    return x, tree, len(x)


def refuse_empty_rows(x: AnyArray | None) -> None:
    """A row of zeros has no proportions."""
    if isinstance(x, np.ndarray):
        totals = x.sum(1)
        require("The row sum of the model's `x`", totals, totals > 0, "drop the rows that are all zeros")


def default_limits(x: AnyArray | None) -> np.ndarray | None:
    """Each column's smallest positive value, if the rows are known to have zeros."""
    if not isinstance(x, np.ndarray) or x.all():
        return None
    return x.min(0, where=x > 0, initial=x.max())


def read_row_weights(sample_weight: Any, n_rows: int) -> AnyArray:
    """One weight for each row."""
    weights = as_numbers("The model's `sample_weight`", sample_weight)
    if weights.shape != (n_rows,):
        raise ValueError(
            f"The model's `sample_weight` has shape {weights.shape}; give {n_rows}, one for each row."
        )
    if not is_traced(weights):
        known = np.asarray(weights)
        valid = (known >= 0) & (known < np.inf)
        require("The model's `sample_weight`", known, valid, "make it finite and not negative")
    return weights
