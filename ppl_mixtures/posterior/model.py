"""A mixture's posterior as a NumPyro model, whose likelihood of complete rows owes nothing to the fit's."""

from collections.abc import Callable

import numpy as np
from numpyro.distributions import Dirichlet

from ppl_mixtures.distributions import Mixture
from ppl_mixtures.families.reparameterization import Sites
from ppl_mixtures.models.mixtures import observe, sample_sites
from ppl_mixtures.posterior.mixture import MixturePosterior


def conditioned_model(posterior: MixturePosterior) -> Callable[[], None]:
    """The model of the posterior's rows. It takes no arguments."""
    rows, family, mode = posterior.rows, posterior.family, posterior.mode
    x, weights = family.observations(rows.values), None if (rows.weights == 1).all() else rows.weights

    def model() -> None:
        priors = {"weights": Dirichlet(np.ones(len(mode["weights"])))}
        priors |= {
            site: each.priors[site].distribution() for each in posterior.factors for site in each.sites
        }
        sites: Sites = mode | sample_sites(priors, {site: mode[site].shape for site in priors})
        mixture = Mixture(sites["weights"], family.observed_components(sites, rows.values))
        observe(lambda _: mixture, x, len(x), weights, None)

    return model
