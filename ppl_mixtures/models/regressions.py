"""The three regressions, on design matrices.

The latent sites are `coef` (terms, branches) and `precision_coef` (terms, nodes), and for each grouping
`<name>_scale` (nodes) and `<name>_intercept` (levels, branches). The nodes are the nests and then the root.
The rows are the site `y`, in the plate `row`.
"""

from collections.abc import Mapping

import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import Array, Float
from numpy.typing import ArrayLike
from numpyro.distributions import Distribution, HalfNormal, Normal

from ppl_mixtures.aliases import LimitsLike, PerColumn, TableLike, TreeLike
from ppl_mixtures.arrays import AnyArray, is_traced, namespace
from ppl_mixtures.distributions import DirichletTree, DirichletTreeMultinomial, InvertedBetaLiouville
from ppl_mixtures.distributions.censored import ZeroCensored
from ppl_mixtures.distributions.parameters import as_named_vector, require
from ppl_mixtures.families.regression_prior import TYPICAL_LOG_PRECISION, RegressionPrior
from ppl_mixtures.models.data import Data, cell_limits, read_data
from ppl_mixtures.models.mixtures import Priors
from ppl_mixtures.trees.matching import align_rows, row_labels

Groups = Mapping[str, ArrayLike] | None
Matrix = Float[AnyArray, "rows terms"]

WEAK = RegressionPrior()


def nested_dirichlet_regression(
    design: TableLike,
    y: TableLike | None = None,
    *,
    precision_design: TableLike | None = None,
    groups: Groups = None,
    tree: TreeLike | None = None,
    priors: Priors = None,
    detection_limit: LimitsLike = None,
    lost: AnyArray | float = 0.0,
) -> Array:
    """A regression of compositions, which follow a Dirichlet tree. It returns the site `y`.

    Parameters
    ----------
    design : array of shape (rows, terms)
        The design matrix of the logits, with a column of ones for the intercept.
    y : table of shape (rows, parts), optional
        The rows, which are divided by their sums. Without them the model simulates, as `Predictive` needs.
    precision_design : array of shape (rows, terms), optional
        That of the log precisions. By default an intercept alone.
    groups : dict of arrays of shape (rows,), optional
        For each grouping with random intercepts, each row's level, numbered from 0. They cannot be traced.
    tree : Tree or str, optional
        Flat by default.
    priors : dict of Distribution, optional
        By site name, each broadcast to its site. The defaults have the scales of `RegressionPrior()`, divided
        by each column's standard deviation, so center the columns. The logits of a node are identified only
        up to a common shift, which the prior alone holds: subtract their mean from the draws.
    detection_limit, lost : optional
        As in `nested_dirichlet_mixture`, for rows with zeros or missing cells.

    Examples
    --------
    >>> import jax
    >>> design = np.column_stack([np.ones(20), np.linspace(-1, 1, 20)])
    >>> simulate = numpyro.infer.Predictive(nested_dirichlet_regression, num_samples=5)
    >>> draws = simulate(jax.random.key(0), design, tree="((a,b)L,c);")
    >>> draws["coef"].shape, draws["y"].shape
    ((5, 2, 4), (5, 20, 3))
    """
    data = read_data(y, tree, len(design), missing=True)  # type: ignore[arg-type]
    logits, log_precision = _sample_predictors(data, design, precision_design, groups, priors)
    shares, limits = data.x, cell_limits(detection_limit, data, composition=True)
    if shares is not None:
        totals = namespace(shares).nansum(shares, 1, keepdims=True)
        shares, limits = shares / totals, None if limits is None else limits / totals
    return _observe(
        DirichletTree.from_logits(logits, jnp.exp(log_precision), data.tree), shares, limits, lost
    )


def dirichlet_tree_multinomial_regression(
    design: TableLike,
    y: TableLike | None = None,
    *,
    precision_design: TableLike | None = None,
    groups: Groups = None,
    tree: TreeLike | None = None,
    priors: Priors = None,
    total_count: AnyArray | int | None = None,
) -> Array:
    """A regression of counts, given their totals.

    It takes the arguments of `nested_dirichlet_regression` but those for zeros, which are ordinary counts.

    Parameters
    ----------
    total_count : int or array of shape (rows,), optional
        Without `y`, the number of trials to simulate.
    """
    data = read_data(y, tree, len(design), counts=True)  # type: ignore[arg-type]
    if (totals := total_count if data.x is None else data.x.sum(1)) is None:
        raise ValueError("A model of counts without `y` simulates its rows; give it `total_count`.")
    logits, log_precision = _sample_predictors(data, design, precision_design, groups, priors)
    return _observe(
        DirichletTreeMultinomial.from_logits(logits, jnp.exp(log_precision), data.tree, totals), data.x
    )


def inverted_beta_liouville_regression(
    design: TableLike,
    y: TableLike | None = None,
    *,
    precision_design: TableLike | None = None,
    groups: Groups = None,
    tree: TreeLike | None = None,
    priors: Priors = None,
    detection_limit: LimitsLike = None,
    lost: AnyArray | float = 0.0,
    units: PerColumn | None = None,
) -> Array:
    """A regression of positive vectors, with the arguments of `nested_dirichlet_regression`.

    The total is one more branch, whose predictor is `log(scale alpha / beta)`, and one more node, whose
    predictor is `-log(1 / alpha + 1 / beta)`. The site `skew` is `log(alpha / beta)`.

    Parameters
    ----------
    units : array of shape (parts,), optional
        So that `y / units` follows the plain distribution.
    """
    data = read_data(y, tree, len(design), zero_rows=True, missing=True)  # type: ignore[arg-type]
    known = None if units is None else as_named_vector("The model's `units`", units, data.tree.leaves)
    log_total: AnyArray | float = 0.0
    if data.x is not None:
        totals = jnp.nansum(data.x / (1.0 if known is None else known), 1)
        log_total = jnp.log(jnp.where(totals > 0, totals, 1)).mean(where=totals > 0)
    chosen = dict(priors or {})
    skew = numpyro.sample("skew", chosen.pop("skew", Normal(0.0, WEAK.skew)))
    mean, log_precision = _sample_predictors(data, design, precision_design, groups, chosen, log_total)
    precision = jnp.exp(log_precision)
    direction = DirichletTree.from_logits(mean[:, :-1], precision[:, :-1], data.tree)
    alpha, beta = (precision[:, -1] * (1 + jnp.exp(sign * skew)) for sign in (1, -1))
    scale = jnp.exp(mean[:, -1] - skew)
    base = InvertedBetaLiouville(direction.concentration, alpha, beta, scale, data.tree, known)
    return _observe(base, data.x, cell_limits(detection_limit, data, composition=False), lost)


def _sample_predictors(
    data: Data,
    design: TableLike,
    precision_design: TableLike | None,
    groups: Groups,
    priors: Priors,
    log_total: AnyArray | float | None = None,
) -> tuple[Float[AnyArray, "rows branches"], Float[AnyArray, "rows nodes"]]:
    """Samples the coefficients. A typical `log_total` adds a branch and a node for the total."""
    X = _matrix("design", design, data)
    Z = (
        np.ones((len(X), 1))
        if precision_design is None
        else _matrix("precision_design", precision_design, data)
    )
    node, center = data.tree.layout.block, jnp.zeros(len(data.tree.parents))
    if log_total is not None:
        node, center = np.append(node, node.max() + 1), jnp.append(center, log_total)
    n_nodes, groups = node.max() + 1, groups or {}
    chosen = {
        "coef": _default_prior(X, center, WEAK.intercept, WEAK.slope),
        "precision_coef": _default_prior(
            Z, TYPICAL_LOG_PRECISION, WEAK.precision_intercept, WEAK.precision_slope
        ),
        **{f"{name}_scale": HalfNormal(WEAK.group) for name in groups},
    }
    for name, prior in (priors or {}).items():
        if name not in chosen or not isinstance(prior, Distribution):
            raise ValueError(
                f"The model's `priors` has {name!r}: {prior!r:.80}; give NumPyro distributions for "
                f"{list(chosen)}."
            )
        chosen[name] = prior

    def sample(name: str, prior: Distribution, *shape: int) -> Array:
        return numpyro.sample(name, prior.expand(shape[: len(shape) - prior.event_dim]).to_event())

    mean = X @ sample("coef", chosen["coef"], X.shape[1], len(node))
    for name, given in groups.items():
        level = np.asarray(_own_rows(f"groups[{name!r}]", given, data))
        if level.dtype.kind not in "iu" or level.ndim != 1 or level.min() < 0:
            raise ValueError(
                f"The model's `groups[{name!r}]` must number the levels from 0, as pandas.factorize does."
            )
        scale = sample(f"{name}_scale", chosen[f"{name}_scale"], n_nodes)
        mean += sample(f"{name}_intercept", Normal(0.0, scale[node]), level.max() + 1, len(node))[level]
    return mean, Z @ sample("precision_coef", chosen["precision_coef"], Z.shape[1], n_nodes)


def _default_prior(matrix: Matrix, center: AnyArray | float, intercept: float, slope: float) -> Normal:
    """A constant column is the intercept. The others' priors do not depend on their units."""
    xp = namespace(matrix)
    is_constant = (matrix == matrix[0]).all(0)[:, None]
    spread = xp.where(is_constant, 1, matrix.std(0)[:, None])
    return Normal(is_constant * center, xp.where(is_constant, intercept, slope / spread))


def _matrix(name: str, value: TableLike, data: Data) -> Matrix:
    matrix = _own_rows(name, value, data)
    if matrix.ndim != 2:
        raise ValueError(
            f"The model's `{name}` has shape {matrix.shape}; give it rows, and one column a term."
        )
    if not is_traced(matrix):
        matrix = np.asarray(matrix, float)
        require(f"The model's `{name}`", matrix, np.isfinite(matrix), "make it finite")
    return matrix


def _own_rows(name: str, value: object, data: Data) -> AnyArray:
    """A value for each row, matched to the rows of `y` by their labels."""
    table = data.table
    if row_labels(value) is not None:
        value = np.asarray(align_rows(value, table and table.index, name, "y"))
    rows = jnp.asarray(value) if is_traced(value) else np.asarray(value)
    if rows.shape[:1] != (n_rows := table.n_input_rows if table else data.n_rows,):
        raise ValueError(
            f"The model's `{name}` has shape {rows.shape}, but there are {n_rows} rows; give one for each."
        )
    return rows if table is None or table.kept is None else rows[table.kept]


def _observe(
    base: Distribution, y: AnyArray | None, limits: AnyArray | None = None, lost: AnyArray | float = 0.0
) -> Array:
    with numpyro.plate("row", base.batch_shape[0]):
        return numpyro.sample("y", base if limits is None else ZeroCensored(base, limits, lost), obs=y)
