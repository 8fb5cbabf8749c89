"""The three mixtures, with their labels summed out.

The latent sites are `weights` and `concentration`, and `alpha`, `beta` and `scale` if there is a total. The
rows are the site `x`, in the plate `row`.
"""

from collections.abc import Callable, Mapping
from functools import partial
from numbers import Integral
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import Array
from numpyro.distributions import Dirichlet, Distribution, LogNormal

from ppl_mixtures.arrays import AnyArray, namespace
from ppl_mixtures.distributions import DirichletTree, DirichletTreeMultinomial, InvertedBetaLiouville, Mixture
from ppl_mixtures.distributions.censored import ZeroCensored
from ppl_mixtures.distributions.continuous import ContinuousFamily
from ppl_mixtures.distributions.parameters import as_named_vector
from ppl_mixtures.models.data import cell_limits, read_data
from ppl_mixtures.trees import Tree

Priors = Mapping[str, Distribution] | None


def nested_dirichlet_mixture(
    x: Any = None,
    *,
    n_components: int,
    tree: object = None,
    priors: Priors = None,
    detection_limit: Any = None,
    lost: Any = 0.0,
    sample_weight: Any = None,
    subsample_size: int | None = None,
    n_rows: int | None = None,
) -> Array:
    """A mixture of Dirichlet trees for compositions. It returns the site `x`.

    Args:
        x: The rows, which are divided by their sums. Named columns are matched to the tree's leaves.
            None simulates `n_rows` rows, as `Predictive` needs.
        n_components: The number of components.
        tree: A `Tree`, or anything that `Tree.of` takes. Flat by default.
        priors: Distributions by site name, each broadcast to its site. By default the weights are uniform
            and each concentration is LogNormal(2.5, 1.5).
        detection_limit: The value under which a part reads zero, in the units of `x`, with the forms and the
            default that it has in the estimators. Give it if `x` is traced and has zeros or NaN.
        lost: The chance that a branch is lost, as in `ZeroCensored`.
        sample_weight: How many rows each row counts as.
        subsample_size: Scores so many random rows at a time, for SVI.
        n_rows: The number of rows to simulate.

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
    x: Any = None,
    *,
    n_components: int,
    tree: object = None,
    units: Any = None,
    priors: Priors = None,
    detection_limit: Any = None,
    lost: Any = 0.0,
    sample_weight: Any = None,
    subsample_size: int | None = None,
    n_rows: int | None = None,
) -> Array:
    """A mixture of Inverted Beta-Liouville laws for positive vectors. It returns the site `x`.

    It takes the arguments of `nested_dirichlet_mixture`, but rows keep their totals. By default
    `alpha` and `beta` are LogNormal(2.5, 1), and `scale` is LogNormal(m, 2),
    where m is the rows' mean log total, or 0 without `x`.

    Args:
        units: One for each part, so that `x / units` follows the plain law.
    """
    x, tree, n_rows, sample_weight, _ = data = read_data(
        x, tree, n_rows, sample_weight, zero_rows=True, missing=True
    )
    limits = cell_limits(detection_limit, data, composition=False)
    units = None if units is None else as_named_vector("The model's `units`", units, tree.leaves)
    center = 0.0
    if x is not None:
        totals = jnp.nansum(x * 1.0 if units is None else x / units, 1)
        center = jnp.log(jnp.where(totals > 0, totals, 1)).mean(where=totals > 0)
    total = {"alpha": LogNormal(2.5, 1.0), "beta": LogNormal(2.5, 1.0), "scale": LogNormal(center, 2.0)}
    sites = _sample_parameters(n_components, tree, priors, **total)
    law = InvertedBetaLiouville(
        sites["concentration"], sites["alpha"], sites["beta"], sites["scale"], tree, units
    )
    mixture = partial(_censored_mixture, sites["weights"], law, limits, lost)
    return observe(mixture, x, n_rows, sample_weight, subsample_size)


def dirichlet_tree_multinomial_mixture(
    x: Any = None,
    *,
    n_components: int,
    tree: object = None,
    total_count: Any = None,
    priors: Priors = None,
    sample_weight: Any = None,
    subsample_size: int | None = None,
    n_rows: int | None = None,
) -> Array:
    """A mixture of Dirichlet-tree-multinomials for counts, given their totals. It returns the site `x`.

    It takes the arguments of `nested_dirichlet_mixture` but those for zeros, which are ordinary counts here.

    Args:
        total_count: Without `x`, the number of trials to simulate: one number, or one for each row.
    """
    x, tree, n_rows, sample_weight, _ = read_data(x, tree, n_rows, sample_weight, counts=True)
    if x is None and total_count is None:
        raise ValueError("A model of counts without `x` simulates its rows; give it `total_count`.")
    totals = jnp.broadcast_to(jnp.asarray(total_count if x is None else x.sum(1)), (n_rows,))
    sites = _sample_parameters(n_components, tree, priors)

    def mixture(rows: Any) -> Mixture:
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
    weights: Array, components: ContinuousFamily, limits: AnyArray | None, lost: Any, rows: Any
) -> Mixture:
    if limits is None:
        return Mixture(weights, components)
    if limits.ndim == 2:
        limits = namespace(limits, rows).asarray(limits)[rows, None]
    return Mixture(weights, ZeroCensored(components, limits, lost))


def observe(
    mixture: Callable[[Any], Mixture],
    x: AnyArray | None,
    n_rows: int,
    weights: AnyArray | None,
    subsample_size: int | None,
) -> Array:
    """The site of the rows, whose law `mixture` gives from their positions."""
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
