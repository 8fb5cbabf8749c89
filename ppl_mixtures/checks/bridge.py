"""A fit in NumPyro's terms. All that the checks know of any one family is here."""

from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any

import numpy as np
from jax.tree_util import Partial
from numpyro.distributions import Beta, Distribution, Gamma, LogNormal, TransformedDistribution
from numpyro.distributions.transforms import ExpTransform, SigmoidTransform

from ppl_mixtures import models
from ppl_mixtures.arrays import AnyArray, join, namespace, pair
from ppl_mixtures.distributions import Mixture
from ppl_mixtures.distributions.censored import ZeroCensored
from ppl_mixtures.inference.counts import CountFamily
from ppl_mixtures.inference.family import Family, Parameters, Penalty
from ppl_mixtures.inference.rows import Rows
from ppl_mixtures.trees import Tree


def site_values(parameters: Parameters) -> dict[str, AnyArray]:
    """The parameters by the names of the models' sites. They may have more axes in front, or be traced."""
    weights, a, log_scale, _ = parameters
    if log_scale is None:
        return {"weights": weights, "concentration": a}
    total = {"alpha": a[..., -2], "beta": a[..., -1], "scale": namespace(log_scale).exp(log_scale)}
    return {"weights": weights, "concentration": a[..., :-2], **total}


def from_sites(sites: Mapping[str, AnyArray]) -> Parameters:
    """The inverse of `site_values`. A model of one component has no latent weights."""
    a = sites["concentration"]
    weights = sites.get("weights", np.ones(a.shape[:-1]))
    if "scale" not in sites:
        return Parameters(weights, a)
    return Parameters(weights, join(a, pair(sites["alpha"], sites["beta"])), np.log(sites["scale"]))


def model_arguments(family: Family, fit: Parameters, has_zeros: bool) -> dict[str, Any]:
    """The arguments that give the family's model the fit's likelihood and, if it had any, its priors."""
    arguments: dict[str, Any] = {"tree": family.tree, "n_components": len(fit.weights)}
    if family.has_total:
        arguments["units"] = family.units
    if has_zeros:
        arguments |= {"detection_limit": family.limits, "lost": 0.0 if fit.lost is None else fit.lost}
    if family.prior is not None:
        prior = _concentration_prior(family.penalty)
        arguments["priors"] = priors = {"concentration": prior}
        if family.has_total:
            mean, variance = family.scale_prior
            priors |= {"alpha": prior, "beta": prior, "scale": LogNormal(np.float64(mean), np.sqrt(variance))}
    return arguments


def _concentration_prior(penalty: Penalty) -> Distribution:
    if not penalty.tail:
        return Gamma(np.float64(penalty.shape), np.float64(penalty.rate))
    odds = [SigmoidTransform().inv, ExpTransform()]
    return TransformedDistribution(Beta(penalty.shape, penalty.tail - penalty.shape), odds)


def conditioned_model(rows: Rows, fit: Parameters) -> Partial:
    """The model of these rows, as a pytree without arguments, so that tables of one shape compile once."""
    arguments = model_arguments(rows.family, fit, rows.has_zeros)
    model = _bind(_model(rows.family), arguments.pop("tree"), arguments.pop("n_components"))
    arguments["x"] = observations(rows)
    if (rows.weights != 1).any():
        arguments["sample_weight"] = rows.weights
    # The likelihood is far cheaper if it knows which rows have zeros, so then they must be constants.
    return Partial(partial(model, **arguments)) if rows.has_zeros else Partial(model, **arguments)


def _model(family: Family) -> Callable:
    if isinstance(family, CountFamily):
        return models.dirichlet_tree_multinomial_mixture
    return models.inverted_beta_liouville_mixture if family.has_total else models.nested_dirichlet_mixture


@lru_cache(16)
def _bind(model: Callable, tree: Tree, n_components: int) -> partial:
    return partial(model, tree=tree, n_components=n_components)


def has_closed_forms(family: Family) -> bool:
    """Counts have no closed-form updates."""
    return not isinstance(family, CountFamily)


def observations(rows: Rows) -> np.ndarray:
    """The rows as the likelihood sees them."""
    values: Any = rows.values
    if isinstance(rows.family, CountFamily):
        return values.toarray().astype(np.int64)
    return np.array(values, float) if rows.family.has_total else rows.family.standardize(values)


def predictive_law(rows: Rows, parameters: Parameters) -> Distribution:
    """The law of a table like these rows."""
    family = rows.family
    if isinstance(family, CountFamily):
        return Mixture(parameters.weights, family.components(parameters, rows.values.sum(1)[:, None]))
    components = family.components(parameters)
    if rows.has_zeros:
        components = ZeroCensored(components, family.limits, parameters.lost)
    return Mixture(parameters.weights, components).expand((len(rows.values),))
