"""Features from every level of a tree of parts."""

from numbers import Real
from typing import Literal, Self

import jax
import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_is_fitted

from ppl_mixtures.aliases import PerColumn, TableLike, TreeLike
from ppl_mixtures.blocks import Blocks, newton
from ppl_mixtures.distributions import DirichletTree, bhattacharyya_distance, pairwise
from ppl_mixtures.estimators.contrasts import parent_names
from ppl_mixtures.estimators.labels import read_labels
from ppl_mixtures.estimators.settings import is_word, one_of, weak_prior, whole_number, with_first_tree
from ppl_mixtures.families import Censored, Compositions
from ppl_mixtures.families.continuous import log_statistics
from ppl_mixtures.search.search import FEWEST_ROWS
from ppl_mixtures.search.tree_search import learn_tree
from ppl_mixtures.tables import Columns, Table, read_table
from ppl_mixtures.tables.survey import fit_limits, survey, with_limits
from ppl_mixtures.trees.names import listing

STAND_IN = 0.65
"""A zero is read as this fraction of its detection limit."""
TILE = 128
"""The kernel is computed in squares of this side, so that it compiles once and its memory is bounded."""


class TreeFeatures(TransformerMixin, BaseEstimator):
    """Turns each row into the log share that each branch of a tree has of its parent, coarsest first.

    These are the Dirichlet tree's sufficient statistics, so a linear classifier on them can match the Bayes
    rule between any two such distributions. A zero is read as 0.65 of its detection limit, also in a row that
    is all zero; such rows do not count in `fit`. Missing cells must be filled in first.

    Parameters
    ----------
    tree : Tree, str, path or nested lists, default "learn"
        As in `NestedDirichletMixture`. "learn" finds the tree that best describes the rows within each
        class, or all of them as one class if `fit` gets no labels or a continuous target.
    max_depth : int, optional
        The deepest level to use; 1 is the root's children. By default all.
    log : bool, default True
        Whether to take the logs of the shares.
    detection_limit : float, list or dict, optional
        As in `NestedDirichletMixture`.

    Attributes
    ----------
    tree_ : Tree
        The tree, with its leaves in the table's column order.
    depths_ : ndarray of shape (features,)
        Each feature's level.

    Examples
    --------
    >>> features = TreeFeatures("((a,b)L,c);", log=False).fit([[1, 3, 4], [2, 2, 1]])
    >>> features.get_feature_names_out().tolist(), features.transform([[1, 3, 4]]).round(2).tolist()
    (['c/total', 'L/total', 'a/L', 'b/L'], [[0.5, 0.5, 0.25, 0.75]])
    """

    def __init__(
        self,
        tree: TreeLike = "learn",
        *,
        max_depth: int | None = None,
        log: bool = True,
        detection_limit: PerColumn | None = None,
    ) -> None:
        self.tree, self.max_depth, self.log, self.detection_limit = tree, max_depth, log, detection_limit

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = tags.input_tags.sparse = True
        return tags

    def fit(self, X: TableLike, y: ArrayLike | None = None) -> Self:
        """Learns or matches the tree, and notes the detection limits. Sparse matrices are made dense."""
        deepest = np.inf if self.max_depth is None else whole_number("max_depth", self.max_depth, ", or None")
        one_of("log", self.log, (True, False))
        table, tree = with_first_tree(self.tree, _read(X))
        if not (present := table.values.sum(1) > 0).any():
            raise ValueError("X is all zero, so it has no shares; check how it was read or filtered.")
        found = survey(table, present)
        limits, table = fit_limits(self.detection_limit, table, found, composition=True)
        groups, table = _groups(y, table, present), Table(table.values[present], table.columns)
        family = Censored(Compositions(tree, {"concentration": weak_prior(found).gamma}), limits)
        shares = np.eye(groups.max() + 1)[groups].T
        x = family.standardize(family.complete(table.values, None, shares))
        if is_word(self.tree, "learn") and x.shape[1] > 2:
            family = family.replace(tree=learn_tree(x, shares, family.tree_prior, family.tree, afresh=True))
        layout, sizes = family.tree.layout, shares.sum(1)
        depths = layout.path_sums(np.ones(len(layout.block))).astype(int)
        self._columns, self._family, self.tree_ = table.columns, family, family.tree
        self._branches = np.lexsort([layout.block, depths])[: np.count_nonzero(depths <= deepest)]
        self.depths_ = depths[self._branches]

        blocks = Blocks(layout.block, layout.n_blocks)
        a = newton.mode(blocks, sizes, shares @ log_statistics(layout, x)["log_shares"].T, family.tree_prior)
        self._precision = blocks.spread(np.exp(sizes @ np.log(blocks.total(a)) / sizes.sum()))
        self._sample = self._log_shares(table.values[:: -(-len(x) // TILE)])
        return self

    @property
    def n_features_in_(self) -> int:
        """The number of columns."""
        check_is_fitted(self)
        return len(self._columns.names)

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of the columns, if they had any."""
        check_is_fitted(self)
        if not self._columns.named:
            raise AttributeError("The fitted table had no column names.")
        return np.array(self._columns.names, object)

    def transform(self, X: TableLike) -> Float[np.ndarray, "rows features"]:
        """The features, which are finite but for the NaN of a wholly empty row."""
        table, logs = self._read_logs(X)
        logs = logs[:, self._branches]
        return table.realign(logs if self.log else np.exp(logs), np.nan)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Names such as `log(oleic/monounsaturated)`. The root is called `total`.

        Parameters
        ----------
        input_features : array of str, optional
            Names for the columns. If the fitted table had names, these must be the same.
        """
        check_is_fitted(self)
        tree = self.tree_
        given = tree.leaves if input_features is None else tuple(np.ravel(input_features).tolist())
        if self._columns.named and given != tree.leaves:  # scikit-learn's checks expect these words.
            raise ValueError(f"input_features is not equal to feature_names_in_: {listing(tree.leaves)}.")
        if len(given) != len(tree.leaves):
            raise ValueError(f"input_features should have length equal to the {len(tree.leaves)} columns.")
        branches = (*given, *tree.nests)
        parents, form = parent_names(tree), "log({}/{})" if self.log else "{}/{}"
        return np.array([form.format(branches[i], parents[i]) for i in self._branches], object)

    def kernel(
        self, X: TableLike, Y: TableLike | None = None, *, gamma: float | Literal["scale"] = "scale"
    ) -> Float[np.ndarray, "rows others"]:
        """`exp(-gamma * Bhattacharyya distance)` between the rows of X and of Y, or of X, for an SVM.

        A row stands for the Dirichlet tree that has its shares as means, and at each node the precision
        found within the classes. Levels below `max_depth` do not count. Since all rows have the same
        precisions, the kernel is positive definite for any `gamma`.

        Parameters
        ----------
        X : table of shape (rows, parts)
        Y : table of shape (others, parts), optional
        gamma : float or "scale", default "scale"
            1 gives `bhattacharyya_kernel`. "scale" is one over the mean distance among fitted rows.

        Returns
        -------
        ndarray of shape (rows, others)
        """
        table, logs = self._read_logs(X)
        others, other_logs = (table, logs) if Y is None else self._read_logs(Y)
        if is_word(gamma, "scale"):
            gamma = 1 / (self._distances(self._sample, self._sample).mean() or 1)
        elif not (isinstance(gamma, Real) and 0 < float(gamma) < np.inf):
            raise ValueError(f"gamma={gamma!r} is not allowed; give a positive number, or 'scale'.")
        kernel = np.exp(-float(gamma) * self._distances(logs, other_logs))
        return table.realign(others.realign(kernel.T, np.nan).T, np.nan)

    def _read_logs(self, X: TableLike) -> tuple[Table, Float[np.ndarray, "rows branches"]]:
        check_is_fitted(self)
        table = with_limits(self._family.limits, None, _read(X, self._columns))
        return table, self._log_shares(table.values)

    def _log_shares(self, values: np.ndarray) -> Float[np.ndarray, "rows branches"]:
        limits = self._family.limits
        has_shares = (values > 0).any(1, keepdims=True)
        stand_ins = STAND_IN * np.where(has_shares, limits.of_cells(values), limits.of_typical_row)
        x = np.where(values > 0, values, stand_ins)
        return log_statistics(self.tree_.layout, x / x.sum(1, keepdims=True))["log_shares"].T

    def _distances(self, logs: np.ndarray, other_logs: np.ndarray) -> Float[np.ndarray, "rows others"]:
        used = np.isin(np.arange(logs.shape[1]), self._branches)

        def tiles(logs: np.ndarray) -> list[DirichletTree]:
            a = np.where(used, self._precision * np.exp(logs), 1.0)
            padded = np.resize(a, (-(-len(a) // TILE), TILE, a.shape[1]))
            return [DirichletTree(tile, self.tree_) for tile in padded]

        with jax.enable_x64(True):
            columns = tiles(other_logs)
            grid = [
                [np.asarray(pairwise(bhattacharyya_distance, p, q)) for q in columns] for p in tiles(logs)
            ]
        return np.block(grid)[: len(logs), : len(other_logs)]


def _read(X: TableLike, like: Columns | None = None) -> Table:
    dense = sparse.csr_array(X).toarray() if sparse.issparse(X) else X
    table = read_table(dense, like=like, zero_rows=True, missing=True)
    if np.isnan(table.values.min()):
        row, column = np.argwhere(np.isnan(table.values))[0].tolist()
        raise ValueError(
            f"X has a missing value (NaN) at {table.describe_row(row)}, {table.columns.describe(column)}; "
            "features need every part. Fill it in first, as with NestedDirichletMixture().fit(X).impute(X)."
        )
    return table


def _groups(y: ArrayLike | None, table: Table, present: np.ndarray) -> Int[np.ndarray, " rows"]:
    """The classes of the present rows, within which the tree is judged. Tiny ones join the largest."""
    labels = None if y is None or np.asarray(y).shape[1:] > (1,) else read_labels(y, table)[present]
    if labels is None or type_of_target(labels) == "continuous":
        return np.zeros(present.sum(), int)
    codes = np.unique(labels, return_inverse=True)[1]
    sizes = np.bincount(codes)
    return np.unique(np.where(sizes[codes] < FEWEST_ROWS, sizes.argmax(), codes), return_inverse=True)[1]
