"""The Dirichlet tree, in its three notations."""

from collections.abc import Sequence
from functools import lru_cache
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ppl_mixtures.arrays import AnyArray, join
from ppl_mixtures.distributions import tree_density
from ppl_mixtures.distributions.base import positive_vector
from ppl_mixtures.distributions.continuous import ContinuousFamily
from ppl_mixtures.distributions.mean_precision import concentration_from_logits, concentration_from_mean
from ppl_mixtures.distributions.parameters import (
    Named,
    as_named_vector,
    as_tree,
    as_vector,
    own_names,
    require,
)
from ppl_mixtures.distributions.simplex import simplex, sums_to_one
from ppl_mixtures.trees import Tree

cascade = lru_cache(Tree.cascade)


class SimplexFamily(ContinuousFamily):
    """A composition whose branch proportions are independent Dirichlets, in any notation."""

    support = simplex

    def check_observed(self, value: Float[np.ndarray, "*rows leaves"]) -> None:
        totals = value.sum(-1)
        remedy = (
            "a composition sums to 1, so divide each row of percentages or amounts by its sum; "
            "for counts, use DirichletTreeMultinomial"
        )
        closed = sums_to_one(totals, value.shape[-1]) | np.isnan(totals)
        require(f"The sum of a row at a {type(self).__name__} site", totals, closed, remedy)
        super().check_observed(value)

    def _log_prob(self, value: Array) -> Array:
        """With validation off, rows are trusted to sum to 1, as in NumPyro: it saves a pass over them."""
        return self._log_prob_on_simplex(value, trusted=self._validate_args is False)

    @jax.jit(static_argnames="trusted")
    def _log_prob_on_simplex(self, value: Array, trusted: bool) -> Array:
        a = self.branch_concentration
        if trusted:
            return tree_density.log_prob(self.tree, a, value, total="one")
        closed = sums_to_one(self.tree.layout.masses(value)[..., -1], value.shape[-1])
        return jnp.where(closed, tree_density.log_prob(self.tree, a, value, total="nearly one"), -jnp.inf)

    @jax.jit
    def _log_prob_from_log(self, log_value: Array) -> Array:
        layout = self.tree.layout
        closed = sums_to_one(jnp.exp(log_value).sum(-1), layout.n_leaves)
        log_x = jnp.where(closed[..., None], log_value, 0.0)
        log_b = tree_density.log_shares(layout, log_x, layout.log_masses(log_x))
        return jnp.where(
            closed, tree_density.log_prob_from_log(self.tree, self.branch_concentration, log_b), -jnp.inf
        )

    @jax.jit
    def _statistics(self, value: Array) -> Array:
        return tree_density.log_shares_of(self.tree.layout, value * 1.0)

    def posterior(self, counts: Named) -> "DirichletTree":
        """The posterior after multinomial counts. Each branch's concentration gains the counts under it.

        Parameters
        ----------
        counts : array of shape (..., leaves), or labelled by leaf
            Numbers that are not negative. They need not be whole.

        Returns
        -------
        DirichletTree

        Examples
        --------
        >>> DirichletTree([1, 1, 1, 1], Tree.cascade(3)).posterior([5, 0, 2]).concentration
        array([6., 1., 3., 3.])
        """
        counts = self._as_counts(counts)
        return DirichletTree(self.branch_concentration + self.tree.layout.branch_sums(counts), self.tree)

    def marginal(self, nest: str) -> "DirichletTree":
        """The distribution of the shares within a nest, which are independent of all the other shares.

        Parameters
        ----------
        nest : str
            One of `tree.nests`.

        Returns
        -------
        DirichletTree
            On the subtree under the nest.

        Examples
        --------
        >>> DirichletTree([2, 5, 1, 4], "((a,b)L,c);").marginal("L").concentration
        array([2., 5.])
        """
        subtree = self.tree.subtree(nest)
        position = {name: i for i, name in enumerate(self.tree.branches)}
        kept = np.array([position[name] for name in subtree.branches])
        return DirichletTree(self.branch_concentration.take(kept, -1), subtree)


class DirichletTree(SimplexFamily):
    """A composition whose mass divides at each inner node of a tree by an independent Dirichlet.

    With `m` the mass under a branch, `a` its concentration and `A` the total of its children's:

        log p(x) = sum over leaves (a - 1) log(x) + sum over nests (a - A) log(m) - log_normalizer

    Parameters
    ----------
    concentration : array of shape (..., branches), or labelled by branch
        One positive value for each of `tree.branches`. A dict, Series or DataFrame is matched by name.
    tree : Tree or str
        The tree, or anything that `Tree.of` takes, such as Newick text.
    validate_args : bool, optional
        Whether to check parameters and observed values. The default is NumPyro's setting.

    Raises
    ------
    ValueError
        If a parameter is not positive and finite, or its shape or labels do not fit.

    References
    ----------
    Dennis, S. Y. (1991). On the hyper-Dirichlet type 1 and hyper-Liouville distributions. Communications in
    Statistics - Theory and Methods, 20(12), 4069-4081.

    Minka, T. (1999). The Dirichlet-tree distribution. Technical note.

    Examples
    --------
    >>> shares = DirichletTree(dict(a=2, b=5, c=1.5, d=2.5, L=3, R=4), "((a,b)L,(c,d)R);")
    >>> print(f"{shares.log_prob([0.1, 0.2, 0.3, 0.4]):.4f}")
    3.2225
    """

    arg_constraints: ClassVar = {"concentration": positive_vector}
    reparametrized_params: ClassVar = list(arg_constraints)

    def __init__(self, concentration: Named, tree: Tree | str, *, validate_args: bool | None = None) -> None:
        self.tree = as_tree(self._where("tree"), tree)
        self.concentration = as_named_vector(self._where("concentration"), concentration, self.tree.branches)
        super().__init__(validate_args=validate_args)

    @classmethod
    def from_logits(
        cls, logits: Named, precision: Named, tree: Tree | str, *, validate_args: bool | None = None
    ) -> Self:
        """The distribution whose mean shares within each node are a softmax of `logits`.

        Parameters
        ----------
        logits : array of shape (..., branches), or labelled by branch
            One value for each of `tree.branches`. Only differences between siblings matter.
        precision : float, or array of shape (..., nodes) or (..., 1), or labelled by node
            The sum of the concentrations under each of `tree.nests` and then under the root, whose label is
            "root". The larger it is, the closer the shares stay to their means.
        tree : Tree or str
            The tree, or its Newick text.
        validate_args : bool, optional
            Whether to check parameters and values. The default is NumPyro's setting.

        Returns
        -------
        DirichletTree

        Examples
        --------
        >>> DirichletTree.from_logits([0, 0, 1, 1], [4, 10], "((a,b)L,c);").concentration
        array([2., 2., 5., 5.])
        """
        where = f"{cls.__name__}.from_logits"
        tree = as_tree(f"{where}'s `tree`", tree)
        return cls(
            concentration_from_logits(where, logits, precision, tree), tree, validate_args=validate_args
        )

    @classmethod
    def from_mean(
        cls, mean: Named, precision: Named, tree: Tree | str, *, validate_args: bool | None = None
    ) -> Self:
        """The distribution with the given mean.

        Parameters
        ----------
        mean : array of shape (..., leaves), or labelled by leaf
            The mean share of each of `tree.leaves`. The shares are divided by their sum.
        precision, tree, validate_args
            As in `from_logits`.

        Returns
        -------
        DirichletTree

        Examples
        --------
        >>> DirichletTree.from_mean([0.125, 0.375, 0.5], 8, "((a,b)L,c);").concentration
        array([2., 6., 4., 4.])
        """
        where = f"{cls.__name__}.from_mean"
        tree = as_tree(f"{where}'s `tree`", tree)
        return cls(concentration_from_mean(where, mean, precision, tree), tree, validate_args=validate_args)

    @property
    def branch_concentration(self) -> Float[AnyArray, "*batch branches"]:
        return self.concentration


class NestedDirichlet(SimplexFamily):
    """A `DirichletTree`, with the leaves' and the nests' concentrations given apart.

    Parameters
    ----------
    concentration : array of shape (..., leaves), or labelled by leaf
        One positive value for each of `tree.leaves`.
    nest_concentration : array of shape (..., nests), or labelled by nest
        One positive value for each of `tree.nests`.
    tree : Tree or str
        The tree, or anything that `Tree.of` takes, such as Newick text.
    validate_args : bool, optional
        Whether to check parameters and observed values. The default is NumPyro's setting.

    Raises
    ------
    ValueError
        If a parameter is not positive and finite, or its shape or labels do not fit.

    References
    ----------
    Null, B. (2009). Modeling baseball player ability with a nested Dirichlet distribution. Journal of
    Quantitative Analysis in Sports, 5(2).

    Examples
    --------
    >>> NestedDirichlet([2, 5, 1.5, 2.5], {"L": 3, "R": 4}, "((a,b)L,(c,d)R);").branch_concentration
    array([2. , 5. , 1.5, 2.5, 3. , 4. ])
    """

    arg_constraints: ClassVar = {"concentration": positive_vector, "nest_concentration": positive_vector}
    reparametrized_params: ClassVar = list(arg_constraints)

    def __init__(
        self,
        concentration: Named,
        nest_concentration: Named,
        tree: Tree | str,
        *,
        validate_args: bool | None = None,
    ) -> None:
        self.tree = tree = as_tree(self._where("tree"), tree)
        self.concentration = as_named_vector(self._where("concentration"), concentration, tree.leaves)
        self.nest_concentration = as_named_vector(
            self._where("nest_concentration"), nest_concentration, tree.nests
        )
        super().__init__(validate_args=validate_args)

    @property
    def branch_concentration(self) -> Float[AnyArray, "*batch branches"]:
        return join(self.concentration, self.nest_concentration)

    def _labels(self, name: str) -> Sequence[str]:
        return self.tree.leaves if name == "concentration" else self.tree.nests


class GeneralizedDirichlet(SimplexFamily):
    """A composition made by breaking a stick: the `DirichletTree` of a cascade.

    Part `i` takes a `Beta(concentration1[i], concentration0[i])` share of what the earlier parts left, and
    one more part takes the rest.

    Parameters
    ----------
    concentration1, concentration0 : array of shape (..., parts - 1), or labelled by part
        The parameters of the Betas. Labels name the parts, and the last part is then called "rest".
    validate_args : bool, optional
        Whether to check parameters and observed values. The default is NumPyro's setting.

    Raises
    ------
    ValueError
        If a parameter is not positive and finite, or its shape or labels do not fit.

    References
    ----------
    Connor, R. J. and Mosimann, J. E. (1969). Concepts of independence for proportions with a generalization
    of the Dirichlet distribution. Journal of the American Statistical Association, 64(325), 194-206.

    Examples
    --------
    >>> np.asarray(GeneralizedDirichlet([1, 3], [1, 1]).mean, float).round(3)
    array([0.5  , 0.375, 0.125])
    """

    arg_constraints: ClassVar = {"concentration1": positive_vector, "concentration0": positive_vector}
    reparametrized_params: ClassVar = list(arg_constraints)

    def __init__(
        self, concentration1: Named, concentration0: Named, *, validate_args: bool | None = None
    ) -> None:
        if names := own_names(concentration1) or own_names(concentration0):
            self.tree = cascade((*names, "rest"))
        else:
            self.tree = cascade(as_vector(self._where("concentration1"), concentration1, 1).shape[-1] + 1)
        sticks = self.tree.leaves[:-1]
        self.concentration1 = as_named_vector(self._where("concentration1"), concentration1, sticks)
        self.concentration0 = as_named_vector(self._where("concentration0"), concentration0, sticks)
        super().__init__(validate_args=validate_args)

    @property
    def branch_concentration(self) -> Float[AnyArray, "*batch branches"]:
        return join(self.concentration1, self.concentration0[..., ::-1])
