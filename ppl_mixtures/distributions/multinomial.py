"""Counts whose probabilities follow a Dirichlet tree."""

from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray
from numpyro.distributions import constraints

from ppl_mixtures.arrays import AnyArray, is_traced, max_by_index
from ppl_mixtures.blocks import centered
from ppl_mixtures.blocks.sampling import sample_multinomial
from ppl_mixtures.distributions.base import TreeDistribution, compiled_sampler, positive_vector
from ppl_mixtures.distributions.dirichlet_tree import DirichletTree
from ppl_mixtures.distributions.mean_precision import concentration_from_logits, concentration_from_mean
from ppl_mixtures.distributions.parameters import (
    Named,
    Numbers,
    as_named_vector,
    as_numbers,
    as_tree,
    require,
)
from ppl_mixtures.distributions.tree_density import blocks_of
from ppl_mixtures.trees import Layout, Tree


class DirichletTreeMultinomial(TreeDistribution):
    """Multinomial counts `y` with Dirichlet-tree probabilities, which are integrated out.

    With `y` also for the counts under each branch, and `n` their total:

        log p(y) = log(n!) - sum over leaves log(y!) + sum over blocks (log B(a + y) - log B(a))

    A row that does not sum to `total_count` has log probability -inf.

    Parameters
    ----------
    concentration : array of shape (..., branches), or labelled by branch
        One positive value for each of `tree.branches`. A dict, Series or DataFrame is matched by name.
    tree : Tree or str
        The tree, or anything that `Tree.of` takes, such as Newick text.
    total_count : int or array, default=1
        The number of trials. It may differ by row, and be traced.
    validate_args : bool, optional
        Whether to check parameters and observed values. The default is NumPyro's setting.

    Raises
    ------
    ValueError
        If a parameter is not positive and finite, or its shape or labels do not fit.

    References
    ----------
    Wang, T. and Zhao, H. (2017). A Dirichlet-tree multinomial regression model for associating dietary
    nutrients with gut microorganisms. Biometrics, 73(3), 792-801.

    Examples
    --------
    >>> counts = DirichletTreeMultinomial([2, 5, 1.5, 2.5, 3, 4], "((a,b)L,(c,d)R);", total_count=10)
    >>> print(f"{counts.log_prob([1, 2, 3, 4]):.4f}")
    -4.7326
    """

    arg_constraints: ClassVar = {
        "concentration": positive_vector,
        "total_count": constraints.nonnegative_integer,
    }
    # NumPyro's mixtures need a support that does not depend on the total.
    support = constraints.independent(constraints.nonnegative_integer, 1)

    def __init__(
        self,
        concentration: Named,
        tree: Tree | str,
        total_count: Numbers = 1,
        *,
        validate_args: bool | None = None,
    ) -> None:
        self.tree = as_tree(self._where("tree"), tree)
        self.concentration = as_named_vector(self._where("concentration"), concentration, self.tree.branches)
        self.total_count = as_numbers(self._where("total_count"), total_count)
        super().__init__(validate_args=validate_args)

    @classmethod
    def from_logits(
        cls,
        logits: Named,
        precision: Named,
        tree: Tree | str,
        total_count: Numbers = 1,
        *,
        validate_args: bool | None = None,
    ) -> Self:
        """Counts whose probabilities follow `DirichletTree.from_logits(logits, precision, tree)`.

        Parameters
        ----------
        logits, precision, tree, validate_args
            As in `DirichletTree.from_logits`.
        total_count : int or array, default=1
            The number of trials.

        Returns
        -------
        DirichletTreeMultinomial
        """
        where = f"{cls.__name__}.from_logits"
        tree = as_tree(f"{where}'s `tree`", tree)
        concentration = concentration_from_logits(where, logits, precision, tree)
        return cls(concentration, tree, total_count, validate_args=validate_args)

    @classmethod
    def from_mean(
        cls,
        mean: Named,
        precision: Named,
        tree: Tree | str,
        total_count: Numbers = 1,
        *,
        validate_args: bool | None = None,
    ) -> Self:
        """Counts whose probabilities follow `DirichletTree.from_mean(mean, precision, tree)`.

        Parameters
        ----------
        mean, precision, tree, validate_args
            As in `DirichletTree.from_mean`.
        total_count : int or array, default=1
            The number of trials.

        Returns
        -------
        DirichletTreeMultinomial
        """
        where = f"{cls.__name__}.from_mean"
        tree = as_tree(f"{where}'s `tree`", tree)
        concentration = concentration_from_mean(where, mean, precision, tree)
        return cls(concentration, tree, total_count, validate_args=validate_args)

    def check_observed(self, value: Float[np.ndarray, "*rows leaves"]) -> None:
        super().check_observed(value)
        remedy = "give the counts themselves; for proportions, use DirichletTree"
        require(self._observed, value, value % 1 == 0, remedy, self.tree.leaves)
        if not is_traced(self.total_count):
            totals, expected = np.broadcast_arrays(value.sum(-1), self.total_count)
            remedy = "it must equal `total_count`, so pass total_count=counts.sum(-1)"
            require(f"The sum of a row at a {type(self).__name__} site", totals, totals == expected, remedy)

    def _check(self, name: str, value: np.ndarray) -> None:
        if name != "total_count":
            return super()._check(name, value)
        most = np.iinfo(jax.dtypes.canonicalize_dtype(int)).max
        require(
            self._where(name), value, (value >= 0) & (value == np.floor(value)), "use a whole number from 0"
        )
        require(
            self._where(name), value, value <= most, f"keep it within {most:,}, or turn on jax_enable_x64"
        )

    @property
    def branch_concentration(self) -> Float[AnyArray, "*batch branches"]:
        return self.concentration

    @property
    def prior(self) -> DirichletTree:
        """The distribution of the probabilities."""
        return DirichletTree(self.concentration, self.tree, validate_args=False)

    def posterior(self, counts: Named) -> DirichletTree:
        """The distribution of the probabilities, given `counts`."""
        return self.prior.posterior(self._as_counts(counts))

    @jax.jit
    def _log_prob(self, value: Array) -> Array:
        whole = ((value >= 0) & (value % 1 == 0)).all(-1)
        value = jnp.where(whole[..., None], value, 0)
        a = self.concentration.astype(jnp.result_type(value, self.concentration))
        counts = self.tree.layout.branch_sums(jax.lax.stop_gradient(value).astype(a.dtype))
        inside = whole & (value.astype(int).sum(-1) == self.total_count)
        return jnp.where(inside, centered.count_log_prob(self._tree_blocks, a, counts), -jnp.inf)

    @compiled_sampler
    def _sample(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
        prior_key, count_key = jax.random.split(key)
        trials = jnp.broadcast_to(self.total_count, shape).astype(int)
        a = jnp.broadcast_to(self.concentration, (*shape, len(self.tree.branches)))
        return sample_multinomial(count_key, trials, DirichletTree(a, self.tree).sample_log(prior_key))

    @property
    @jax.jit
    def mean(self) -> Float[Array, "*batch leaves"]:
        """`n E p`, for the probabilities `p`."""
        return self.total_count[..., None] * self.prior.mean

    @property
    @jax.jit
    def variance(self) -> Float[Array, "*batch leaves"]:
        """`n E p (1 - E p) + n (n - 1) Var p`."""
        log_means = self.tree.layout.path_sums(centered.log_mean(self._tree_blocks, self.concentration))
        n, log_mean = self.total_count[..., None], log_means[..., : len(self.tree.leaves)]
        return n * ((n - 1) * self.prior.variance - jnp.exp(log_mean) * jnp.expm1(log_mean))

    @property
    @jax.jit
    def covariance_matrix(self) -> Float[Array, "*batch leaves leaves"]:
        """`n (n - 1) Cov p - n E p E p'` off the diagonal."""
        n, mean = self.total_count[..., None, None], self.prior.mean
        between = n * ((n - 1) * self.prior.covariance_matrix - mean[..., None] * mean[..., None, :])
        return jnp.where(jnp.eye(mean.shape[-1], dtype=bool), self.variance[..., None], between)


def draw_counts(
    layout: Layout,
    a: Float[np.ndarray, "rows branches"],
    totals: Int[np.ndarray, " rows"],
    random: np.random.Generator,
) -> Int[np.ndarray, "rows leaves"]:
    """One draw for each row's concentrations and total. NumPy is done long before JAX has compiled this."""
    blocks = blocks_of(layout)
    # Logs keep the gamma variables of small concentrations from underflowing.
    logs = np.log(random.standard_gamma(a + 1)) - random.standard_exponential(a.shape) / a
    logs -= blocks.spread(max_by_index(logs, blocks.of_entry, blocks.size))
    logs -= blocks.spread(np.log(blocks.total(np.exp(logs))))
    shares = np.exp(layout.path_sums(logs)[:, : layout.n_leaves])
    return random.multinomial(totals, shares / shares.sum(1, keepdims=True))
