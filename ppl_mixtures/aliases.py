"""Names for the kinds of argument that the public classes take."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, Union

import numpy as np
from numpy.typing import ArrayLike

from ppl_mixtures.trees import Tree

if TYPE_CHECKING:
    import pandas as pd


class HasShape(Protocol):
    """A table of any library: a DataFrame, a sparse matrix, an AnnData or a `biom.Table`."""

    @property
    def shape(self) -> tuple[int, ...]: ...


class HasRoot(Protocol):
    """A tree of scikit-bio or Biopython."""

    @property
    def root(self) -> object: ...


class HasSeedNode(Protocol):
    """A tree of DendroPy."""

    @property
    def seed_node(self) -> object: ...


TableLike: TypeAlias = ArrayLike | HasShape
"""Rows of samples and columns of parts."""
TreeLike: TypeAlias = (
    Tree | str | os.PathLike[str] | Sequence[Any] | Mapping[str, Any] | HasRoot | HasSeedNode
)
"""A `Tree` or another package's, Newick text or its path, nested lists or dicts, or a word like "flat"."""
PerColumn: TypeAlias = Union[ArrayLike, Mapping[str, float], "pd.Series"]
"""One number for all the columns, or one for each, in their order or by name."""
Seed: TypeAlias = int | np.random.RandomState | None
"""What scikit-learn takes as a `random_state`."""
PathLike: TypeAlias = str | os.PathLike[str]
LimitsLike: TypeAlias = PerColumn | TableLike | None
"""Detection limits: one number, one for each column, or one for each cell."""
