"""The mixture of counts."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from ppl_mixtures.aliases import LimitsLike, TableLike
from ppl_mixtures.blocks.priors import FLAT
from ppl_mixtures.distributions import DirichletTreeMultinomial, Mixture
from ppl_mixtures.estimators.base import BaseMixture, Problem
from ppl_mixtures.estimators.settings import is_word, read_prior
from ppl_mixtures.families.counts import POOLED, Counts
from ppl_mixtures.tables import Columns, Table, check_count_table, read_counts
from ppl_mixtures.trees import Tree


class DirichletTreeMultinomialMixture(BaseMixture):
    """A mixture of Dirichlet-tree-multinomial distributions, for rows of counts, dense or sparse.

    Each row's total is taken as given, and a zero count is ordinary data.

    Parameters
    ----------
    n_components : int, "auto" or "density", default "auto"
        The number of components. "auto" gives each cluster one, and sets gross outliers aside. "density"
        keeps every component that shortens the message.
    tree : Tree, str, path or nested lists, default "learn"
        The tree over the columns: a `Tree`, Newick text or its path, nested lists, "flat" for no nests,
        "cascade" for a generalized Dirichlet, or "learn" to find the one with the shortest message.
    prior : "weak", Prior or None, default "weak"
        "weak" lets the components share what they do not differ in. None gives maximum likelihood.
    criterion : {"message_length", "bic"}, default "message_length"
        What chooses the number of components and the tree.
    max_components : int, default 50
        The largest number of components that the search tries.
    n_init : int, default 1
        How many starts to try when the number of components is given.
    tol : float, default 1e-4
        The fit has converged when a step gains less than this many nats over all the rows.
    max_iter : int, optional
        The most EM steps in the final run, and in each run of the search. By default 1,000.
    warm_start : bool, default False
        Whether to go on from the last fit, with its size and structure, instead of searching again.
    progress : bool, optional
        Whether to show progress. By default slow fits do, in a terminal or a notebook.
    n_jobs : int, optional
        The number of threads for large tables; -1 for every core. By default as many as BLAS may use.
    random_state : int, RandomState or None
        One seed gives one fit.

    Attributes
    ----------
    n_components_, weights_, tree_
        The number of components, their weights in falling order, and the tree.
    concentration_ : DataFrame of shape (components, branches)
        The concentration of each branch of the tree.
    components_, distribution_, likelihood_ : Distribution
        The components as one NumPyro distribution, their mixture, and that mixture as the table records it.
    log_likelihood_, message_length_, bic_ : float
        Figures for all the fitted rows. The criteria include `tree_length_` and `units_length_`.
    converged_, history_, n_iter_
        Whether the final run met `tol`, and its objective at each step.
    selection_, moves_, joins_, close_sizes_, n_outliers_
        The best criterion for each number of components, and every move that the search tried.
    n_features_in_, feature_names_in_, n_zeros_
        The number of columns, their names, and the number of zeros.
    result_ : FitResult
        All of these as one object.

    References
    ----------
    .. [Holmes] I. Holmes, K. Harris and C. Quince (2012). Dirichlet multinomial mixtures: generative models
       for microbial metagenomics. PLoS ONE 7, e30126.
    .. [Wang] T. Wang and H. Zhao (2017). A Dirichlet-tree multinomial regression model for associating
       dietary nutrients with gut microorganisms. Biometrics 73, 792-801.
    .. [Wallace] C. S. Wallace and P. R. Freeman (1987). Estimation and inference by compact coding. Journal
       of the Royal Statistical Society B 49, 240-265.

    Examples
    --------
    >>> random = np.random.default_rng(0)
    >>> shares = np.vstack([random.dirichlet([30, 5, 5], 200), random.dirichlet([5, 5, 30], 100)])
    >>> DirichletTreeMultinomialMixture(random_state=0).fit(random.multinomial(40, shares)).n_components_
    2
    """

    family_type = Counts

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def distribution_given(self, total_count: ArrayLike) -> Mixture:
        """The mixture for rows with other totals than the median, which `distribution_` has.

        Parameters
        ----------
        total_count : int or array of shape (rows,)
            One total for all the rows, or one for each.

        Returns
        -------
        Mixture
        """
        totals: Any = total_count if np.ndim(total_count) == 0 else np.asarray(total_count)[..., None]
        a = self.result_.parameters["concentration"]
        return Mixture(self.weights_, DirichletTreeMultinomial(a, self.tree_, totals))

    def read_table(
        self, X: TableLike, like: Columns | None = None, detection_limit: LimitsLike = None
    ) -> Table:
        """X as a sparse matrix of whole numbers, with its columns in the order of `like` if that is given."""
        if detection_limit is not None:
            raise ValueError(
                "Counts have no detection limit, since 0 is a count like any other; leave it out."
            )
        return read_counts(X, like=like)

    def _pose(self, table: Table, tree: Tree, weights: np.ndarray | None) -> Problem:
        check_count_table(table, weights)
        counts: Any = table.values if weights is None else table.values[weights > 0]
        totals, given = counts.sum(1), read_prior(self.prior)
        prior = POOLED if is_word(self.prior, "weak") else given.gamma if given else FLAT
        family = Counts(tree, {"concentration": prior}, total_count=int(np.median(totals[totals > 0])))
        return Problem(table, weights, family, int(np.prod(counts.shape) - counts.nnz))
