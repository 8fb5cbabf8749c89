"""A mixture of Liouville distributions whose totals are Gamma."""

import numpy as np
from numpyro.distributions import Gamma

import ppl_mixtures as ppm
from ppl_mixtures.arrays import namespace, special, trigamma
from ppl_mixtures.blocks.priors import FLAT, LogNormalPrior
from ppl_mixtures.families import Score, Total


class GammaTotal(Total):
    """A Gamma total, by its shape and its mean."""

    sites = ("shape", "mean")

    @classmethod
    def default_priors(cls, prior, mean, variance):
        if prior is None:
            return {"shape": FLAT, "mean": FLAT}
        return {"shape": LogNormalPrior(3.0, 9.0), "mean": prior.on_scale(mean, variance)}

    def score(self, parameters, statistics):
        """The log density of `t = log(total)` is `shape (t + log rate) - rate exp(t) - lgamma(shape)`."""
        shape, log_total = parameters["shape"], statistics["log_total"]
        xp, rate = namespace(log_total), shape / parameters["mean"]
        total = xp.exp(log_total)
        return Score(
            kernel=shape[:, None] * log_total - rate[:, None] * total,
            constant=shape * xp.log(rate) - special(shape).gammaln(shape),
            accumulate=lambda weights: {
                "total": (weights * total).sum(1),
                "log_total": (weights * log_total).sum(1),
            },
        )

    def start(self, statistics, weights, like=None):
        """The mean, and a close approximation to the maximum-likelihood shape."""
        log_total, n = statistics["log_total"], weights.sum(1)
        mean = weights @ np.exp(log_total) / n
        gap = np.maximum(np.log(mean) - weights @ log_total / n, 1e-9)
        return {"shape": (3 - gap + np.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap), "mean": mean}

    def likelihood_gradient(self, parameters, sums):
        shape, mean, n = parameters["shape"], parameters["mean"], sums["n"]
        excess = sums["total"] / mean - n
        by_shape = sums["log_total"] - excess + n * (np.log(shape / mean) - special(shape).digamma(shape))
        return {"shape": shape * by_shape, "mean": shape * excess}

    def information(self, parameters):
        shape = parameters["shape"]
        return np.stack([shape**2 * trigamma(shape) - shape, shape], -1)[..., None] * np.eye(2)

    def log_density_slope(self, parameters, log_total):
        return parameters["shape"][:, None] * (1 - np.exp(log_total) / parameters["mean"][:, None])

    def distribution(self, parameters):
        return Gamma(parameters["shape"], parameters["shape"] / parameters["mean"])


class GammaLiouvilleMixture(ppm.InvertedBetaLiouvilleMixture):
    """It takes the arguments of `InvertedBetaLiouvilleMixture`."""

    total_type = GammaTotal
