"""The three mixtures, with their labels summed out.

The latent sites are `weights` and `concentration`, and `alpha`, `beta` and `scale` if there is a total. The
rows are the site `x`, in the plate `row`.
"""

from collections.abc import Callable, Mapping
from functools import partial
from numbers import Integral

import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import Array, ArrayLike
from numpyro.distributions import Dirichlet, Distribution, LogNormal

from ppl_mixtures.aliases import LimitsLike, PerColumn, TableLike, TreeLike
from ppl_mixtures.arrays import AnyArray, namespace
from ppl_mixtures.distributions import DirichletTree, DirichletTreeMultinomial, InvertedBetaLiouville, Mixture
from ppl_mixtures.distributions.censored import ZeroCensored
from ppl_mixtures.distributions.continuous import ContinuousFamily
from ppl_mixtures.distributions.parameters import as_named_vector
from ppl_mixtures.models.data import cell_limits, read_data
from ppl_mixtures.trees import Tree

Priors = Mapping[str, Distribution] | None
RowIndex = slice | Array


def nested_dirichlet_mixture(
    x: TableLike | None = None,
    *,
    n_components: int,
    tree: TreeLike | None = None,
    priors: Priors = None,
    detection_limit: LimitsLike = None,
    lost: ArrayLike = 0.0,
    sample_weight: ArrayLike | None = None,
    subsample_size: int | None = None,
    n_rows: int | None = None,
) -> Array:
    """A mixture of Dirichlet trees for compositions, as a NumPyro model.

    Parameters
    ----------
    x : table of shape (rows, parts), optional
        The rows, which are divided by their sums. Named columns are matched to the tree's leaves. None
        simulates `n_rows` rows, as `Predictive` needs.
    n_components : int
        The number of components.
    tree : Tree, optional
        Or anything that `Tree.of` takes. Flat by default.
    priors : dict, optional
        Distributions by site name, each broadcast to its site. By default the weights are uniform and each
        concentration is LogNormal(2.5, 1.5).
    detection_limit : number, array or table, optional
        The value under which a part reads zero, in the units of `x`, with the forms and the default that it
        has in the estimators. Give it if `x` is traced and has zeros or NaN.
    lost : number or array
        The chance that a branch drops out, as in `ZeroCensored`.
    sample_weight : array of shape (rows,), optional
        How many rows each row counts as.
    subsample_size : int, optional
        Scores so many random rows at a time, for SVI.
    n_rows : int, optional
        The number of rows to simulate.

    Returns
    -------
    Array of shape (rows, parts)
        The site `x`.

    Raises
    ------
    ValueError
        If the table or an argument cannot be used. The message names the place and the remedy.

    Examples
    --------
    >>> import jax
    >>> simulate = numpyro.infer.Predictive(nested_dirichlet_mixture, num_samples=5)
    >>> simulate(jax.random.key(0), tree="((a,b)L,c);", n_components=2, n_rows=100)["x"].shape
    (5, 100, 3)
    """
    x, tree, n_rows, sample_weight, _ = data = read_data(x, tree, n_rows, sample_weight, missing=True)
    limits = cell_limits(detection_limit, data, composition=True)
    if x is not None:
        totals = namespace(x).nansum(x, 1, keepdims=True)
        x, limits = x / totals, None if limits is None else limits / totals
    sites = _sample_parameters(n_components, tree, priors)
    mixture = partial(
        _censored_mixture, sites["weights"], DirichletTree(sites["concentration"], tree), limits, lost
    )
    return observe(mixture, x, n_rows, sample_weight, subsample_size)


def inverted_beta_liouville_mixture(
    x: TableLike | None = None,
    *,
    n_components: int,
    tree: TreeLike | None = None,
    units: PerColumn | None = None,
    priors: Priors = None,
    detection_limit: LimitsLike = None,
    lost: ArrayLike = 0.0,
    sample_weight: ArrayLike | None = None,
    subsample_size: int | None = None,
    n_rows: int | None = None,
) -> Array:
    """A mixture of Inverted Beta-Liouville distributions for positive vectors, as a NumPyro model.

    Rows keep their totals. By default `alpha` and `beta` are LogNormal(2.5, 1), and `scale` is
    LogNormal(m, 2), where m is the rows' mean log total, or 0 without `x`.

    Parameters
    ----------
    x, n_components, tree, priors, detection_limit, lost, sample_weight, subsample_size, n_rows
        As in `nested_dirichlet_mixture`.
    units : array of shape (parts,), optional
        The numbers by which the columns are divided before the distribution applies.

    Returns
    -------
    Array of shape (rows, parts)
        The site `x`.
    """
    x, tree, n_rows, sample_weight, _ = data = read_data(
        x, tree, n_rows, sample_weight, zero_rows=True, missing=True
    )
    limits = cell_limits(detection_limit, data, composition=False)
    units = None if units is None else as_named_vector("The model's `units`", units, tree.leaves)
    center: float | Array = 0.0
    if x is not None:
        totals = jnp.nansum(x * 1.0 if units is None else x / units, 1)
        center = jnp.log(jnp.where(totals > 0, totals, 1)).mean(where=totals > 0)
    total = {"alpha": LogNormal(2.5, 1.0), "beta": LogNormal(2.5, 1.0), "scale": LogNormal(center, 2.0)}
    sites = _sample_parameters(n_components, tree, priors, **total)
    components = InvertedBetaLiouville(
        sites["concentration"], sites["alpha"], sites["beta"], sites["scale"], tree, units
    )
    mixture = partial(_censored_mixture, sites["weights"], components, limits, lost)
    return observe(mixture, x, n_rows, sample_weight, subsample_size)


def dirichlet_tree_multinomial_mixture(
    x: TableLike | None = None,
    *,
    n_components: int,
    tree: TreeLike | None = None,
    total_count: ArrayLike | None = None,
    priors: Priors = None,
    sample_weight: ArrayLike | None = None,
    subsample_size: int | None = None,
    n_rows: int | None = None,
) -> Array:
    """A mixture of Dirichlet-tree-multinomials for counts, given their totals, as a NumPyro model.

    Parameters
    ----------
    x, n_components, tree, priors, sample_weight, subsample_size, n_rows
        As in `nested_dirichlet_mixture`. Zeros are ordinary counts here.
    total_count : int or array of shape (rows,), optional
        Without `x`, the number of trials to simulate.

    Returns
    -------
    Array of shape (rows, parts)
        The site `x`.
    """
    x, tree, n_rows, sample_weight, _ = read_data(x, tree, n_rows, sample_weight, counts=True)
    if x is None and total_count is None:
        raise ValueError("A model of counts without `x` simulates its rows; give it `total_count`.")
    totals = jnp.broadcast_to(jnp.asarray(total_count if x is None else x.sum(1)), (n_rows,))
    sites = _sample_parameters(n_components, tree, priors)

    def mixture(rows: RowIndex) -> Mixture:
        components = DirichletTreeMultinomial(sites["concentration"], tree, totals[rows, None])
        return Mixture(sites["weights"], components)

    return observe(mixture, x, n_rows, sample_weight, subsample_size)


def _sample_parameters(
    n_components: int, tree: Tree, priors: Priors, **more: Distribution
) -> dict[str, Array]:
    """Samples the weights, the concentrations, and the `more` sites that hold one number a component."""
    if not isinstance(n_components, Integral) or n_components < 1:
        raise ValueError(
            f"The model's n_components={n_components!r} is not allowed; give a whole number from 1."
        )
    chosen = {"weights": Dirichlet(np.ones(n_components)), "concentration": LogNormal(2.5, 1.5), **more}
    for name, prior in (priors or {}).items():
        if name not in chosen or not isinstance(prior, Distribution):
            raise ValueError(
                f"The model's `priors` has {name!r}: {prior!r:.80}; give NumPyro distributions for "
                f"{list(chosen)}."
            )
        chosen[name] = prior
    shapes = dict.fromkeys(chosen, (n_components,)) | {"concentration": (n_components, len(tree.branches))}
    return sample_sites(chosen, shapes)


def sample_sites(
    priors: Mapping[str, Distribution], shapes: Mapping[str, tuple[int, ...]]
) -> dict[str, Array]:
    """Samples each site from its prior, broadcast to its shape. A lone component's weight is not latent."""
    sites = {}
    for name, prior in priors.items():
        if name == "weights" and shapes[name] == (1,):
            sites[name] = numpyro.deterministic(name, jnp.ones(1))
        else:
            batch_shape = shapes[name][: len(shapes[name]) - prior.event_dim]
            sites[name] = numpyro.sample(name, prior.expand(batch_shape).to_event())
    return sites


def _censored_mixture(
    weights: Array, components: ContinuousFamily, limits: AnyArray | None, lost: ArrayLike, rows: RowIndex
) -> Mixture:
    if limits is None:
        return Mixture(weights, components)
    if limits.ndim == 2:
        limits = namespace(limits, rows).asarray(limits)[rows, None]
    return Mixture(weights, ZeroCensored(components, limits, lost))


def observe(
    mixture: Callable[[RowIndex], Mixture],
    x: AnyArray | None,
    n_rows: int,
    weights: AnyArray | None,
    subsample_size: int | None,
) -> Array:
    """The site of the rows, whose distribution `mixture` gives from their positions."""
    with numpyro.plate("row", n_rows, subsample_size) as index:
        rows = slice(None)
        if subsample_size is not None:  # Otherwise `x` stays known, and only its rows with zeros cost extra.
            rows, x = index, None if x is None else jnp.asarray(x)[index]
        if weights is None:
            return numpyro.sample("x", mixture(rows), obs=x)
        weights = jnp.asarray(weights)[rows]
        with (
            numpyro.handlers.scale(scale=jnp.where(weights > 0, weights, 1)),
            numpyro.handlers.mask(mask=weights > 0),
        ):
            return numpyro.sample("x", mixture(rows), obs=x)
