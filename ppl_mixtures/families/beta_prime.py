"""The total of the Inverted Beta-Liouville distribution, which is beta prime with a scale.

With `p = total / (total + scale)`, the pair `(p, 1 - p)` is a Dirichlet block with concentrations alpha and
beta. The three parameters lie on a long curved ridge, which the M-step follows by profiling out those two.
"""

import numpy as np
from jaxtyping import Bool, Float
from numpyro.distributions import Beta, Distribution, TransformedDistribution
from numpyro.distributions.transforms import AffineTransform, ExpTransform, SigmoidTransform
from scipy.special import betaincinv, digamma, expit

from ppl_mixtures.arrays import namespace, trigamma
from ppl_mixtures.blocks import newton
from ppl_mixtures.blocks.lengths import LATTICE, block_lengths, is_held_by_prior, rows_tie
from ppl_mixtures.blocks.newton import PerComponent
from ppl_mixtures.blocks.priors import FLAT, GammaPrior, LogNormalPrior, SitePrior
from ppl_mixtures.blocks.variational import (
    GammaFactor,
    expected_log_constant,
    factor_at_mode,
    update_concentration,
    update_scale,
)
from ppl_mixtures.distributions import InvertedBetaLiouville
from ppl_mixtures.families.factor import (
    PHANTOM_ROWS,
    ConjugateFactor,
    Parameters,
    Responsibilities,
    Score,
    Statistics,
    Sums,
    Variational,
    clip_concentration,
)
from ppl_mixtures.families.prior import SCALE_VARIANCE, Prior
from ppl_mixtures.families.ridge import BLOCK, Ridge
from ppl_mixtures.families.total import Information, Total
from ppl_mixtures.trees import Tree

Shapes = Float[np.ndarray, "components 2"]
"""Alpha and beta, side by side."""


class BetaPrimeTotal(Total, ConjugateFactor):
    """Its sums are those of `p` and, as `log_pq`, of `log p` and `log(1 - p)`. They depend on the scale."""

    sites = ("alpha", "beta", "scale")

    @classmethod
    def default_priors(cls, prior: Prior | None, mean: float, variance: float) -> dict[str, SitePrior]:
        if prior is None:
            return dict.fromkeys(cls.sites, FLAT)
        return {"alpha": prior.gamma, "beta": prior.gamma, "scale": prior.on_scale(mean, variance)}

    @property
    def shape_prior(self) -> GammaPrior:
        """The prior that alpha and beta share."""
        return self.priors["alpha"]  # type: ignore[return-value]

    def score(self, parameters: Parameters, statistics: Statistics) -> Score:
        xp, shapes = namespace(statistics["log_total"]), shapes_of(parameters)
        log_odds = xp.minimum(statistics["log_total"] - xp.log(parameters["scale"])[:, None], 700)
        odds = xp.exp(log_odds)
        log_1p = xp.log1p(odds)

        def accumulate(weights: Responsibilities) -> Sums:
            of_odds, of_1p, p = (xp.vecdot(weights, each) for each in (log_odds, log_1p, odds / (1 + odds)))
            return {"log_pq": xp.asarray([of_odds - of_1p, -of_1p]).T, "p": p}

        kernel = shapes[:, :1] * log_odds
        kernel -= shapes.sum(1, keepdims=True) * log_1p
        return Score(kernel, -BLOCK.log_normalizer(shapes)[:, 0], accumulate)

    def start(
        self, statistics: Statistics, weights: Responsibilities, like: Parameters | None = None
    ) -> Parameters:
        """Puts the scale at the mean log total, or as far from it as it is in `like`."""
        log_total, n = statistics["log_total"], weights.sum(1)
        log_scale = weights @ log_total / n
        if like is not None:
            log_scale += digamma(like["beta"]) - digamma(like["alpha"])
        log_odds = log_total - log_scale[:, None]
        of_q = -np.vecdot(weights, np.maximum(log_odds, 0) + np.log1p(np.exp(-abs(log_odds))))
        sums = np.array([np.vecdot(weights, log_odds) + of_q, of_q]).T
        shapes = newton.mode(BLOCK, n, sums, self.shape_prior, tolerance=newton.START)
        return _by_site(shapes, np.exp(log_scale))

    def likelihood_gradient(self, parameters: Parameters, sums: Sums) -> Parameters:
        shapes, n = shapes_of(parameters), sums["n"]
        of_shapes = shapes * (sums["log_pq"] - n[:, None] * BLOCK.mean_log(shapes))
        return _by_site(of_shapes, shapes.sum(1) * sums["p"] - n * shapes[:, 0])

    def information(self, parameters: Parameters) -> Information:
        shapes = shapes_of(parameters)
        size, product = shapes.sum(1), shapes.prod(1)
        matrix = np.empty((len(shapes), 3, 3))
        own = trigamma(shapes)[..., None] * np.eye(2) - trigamma(size)[:, None, None]
        matrix[:, :2, :2] = own * shapes[:, None] * shapes[..., None]
        matrix[:, 2, :2] = matrix[:, :2, 2] = (product / size)[:, None] * [1, -1]
        matrix[:, 2, 2] = product / (size + 1)
        return matrix

    def log_density_slope(self, parameters: Parameters, log_total: np.ndarray) -> np.ndarray:
        alpha, beta, scale = (parameters[site][:, None] for site in self.sites)
        return alpha - (alpha + beta) * expit(log_total - np.log(scale))

    def m_step(self, parameters: Parameters, sums: Sums, step_size: float = 1.0) -> Parameters:
        """A scoring step on the log scale with alpha and beta profiled out, and then their mode."""
        prior, shapes, scale = self.shape_prior, shapes_of(parameters), parameters["scale"]
        n = sums["n"] + PHANTOM_ROWS
        p = np.clip((sums["p"] + PHANTOM_ROWS * shapes[:, 0] / shapes.sum(1)) / n, 1e-14, 1 - 1e-14)
        target = sums["log_pq"] + PHANTOM_ROWS * BLOCK.mean_log(shapes)
        best = newton.mode(BLOCK, n, target, prior, shapes, newton.ROUGH)
        if step_size < 1:
            target += (1 - step_size) * (newton.expected_sums(BLOCK, shapes, n, prior) - target)

        size, (information, response) = best.sum(1), self._profile_information(best, n)
        gradient = n * (size * p - best[:, 0]) + self.priors["scale"].gradient(scale)
        curvature = information + self.priors["scale"].curvature(scale)
        shift = step_size * gradient / np.maximum(curvature, np.abs(gradient) + 1e-9)

        # The sums at the new scale follow from the mean and variance of p, with no second E-step.
        stretch, variance = np.expm1(-shift), p * (1 - p) / (size + 1)
        change = np.log1p(stretch * p) - variance / 2 * (stretch / (1 + stretch * p)) ** 2
        target -= n[:, None] * np.array([change + shift, change]).T
        guess = best * np.exp(np.clip(response / best, -1, 1) * shift[:, None])
        return _by_site(newton.mode(BLOCK, n, target, prior, guess, newton.ROUGH), scale * np.exp(shift))

    def from_vector(self, vector: np.ndarray, like: Parameters) -> Parameters:
        values = np.exp(vector).reshape(3, -1)
        return _by_site(clip_concentration(values[:2].T), values[2])

    def expected_sums(self, parameters: Parameters) -> Sums:
        shapes = shapes_of(parameters)
        return {"log_pq": BLOCK.mean_log(shapes), "p": shapes[:, 0] / shapes.sum(1)}

    def log_variance(self, parameters: Parameters) -> PerComponent:
        return log_total_moments(parameters)[1]

    def precision(self, parameters: Parameters) -> PerComponent:
        return parameters["alpha"] + parameters["beta"]

    def parameter_lengths(self, parameters: Parameters, sums: Sums) -> PerComponent:
        shapes, scale, prior = shapes_of(parameters), parameters["scale"], self.priors["scale"]
        if not prior.is_proper:  # Without a prior, the scales are stated against their own mean.
            prior = LogNormalPrior(np.log(scale).mean(), SCALE_VARIANCE + np.log(scale).var())
        information = np.maximum(self._profile_information(shapes, np.maximum(sums["n"], 1))[0], 0)
        of_scale = np.log(information + prior.curvature(scale)) / 2 - prior.log_density(scale) + LATTICE
        return block_lengths(BLOCK, shapes, sums["n"], self.shape_prior)[:, 0] + of_scale

    def collapsed(self, parameters: Parameters, sums: Sums) -> Bool[np.ndarray, " components"]:
        return rows_tie(BLOCK, sums["n"], sums["log_pq"])[:, 0]

    def collapse_gain(self, parameters: Parameters, sums: Sums) -> float:
        """What collapsed totals gain by being narrower than the totals of all the rows."""
        if not (
            tied := is_held_by_prior(BLOCK, shapes_of(parameters), sums["n"], self.shape_prior)[:, 0]
        ).any():
            return 0.0
        n, (mean, variance) = sums["n"], log_total_moments(parameters)
        overall = np.average(variance + (mean - np.average(mean, weights=n)) ** 2, weights=n)
        return float((tied * n) @ np.log(overall / variance) / 2)

    def reparameterization(
        self, mode: Parameters, statistics: Statistics, weights: Responsibilities
    ) -> Ridge:
        return Ridge(mode, statistics["log_total"], weights, self.shape_prior, self.priors["scale"])

    def quantities(self, parameters: Parameters) -> dict[str, np.ndarray]:
        """Very different alphas, betas and scales give nearly one density, so quantiles stand in for them."""
        return {f"total[{level:.0%}]": total_quantile(parameters, level) for level in (0.05, 0.5, 0.95)}

    def distribution(self, parameters: Parameters) -> Distribution:
        odds = [SigmoidTransform().inv, ExpTransform(), AffineTransform(0.0, parameters["scale"])]
        return TransformedDistribution(Beta(parameters["alpha"], parameters["beta"]), odds)

    def liouville(self, parameters: Parameters, tree: Tree, units: np.ndarray) -> Distribution:
        alpha, beta, scale = (parameters[site] for site in self.sites)
        return InvertedBetaLiouville(parameters["concentration"], alpha, beta, scale, tree, units)

    def variational_start(self, parameters: Parameters, n: PerComponent) -> Variational:
        shapes = factor_at_mode(BLOCK, shapes_of(parameters), n, self.shape_prior)
        scale_shape = self.shape_prior.shape + n * parameters["beta"]
        return _factors_by_site(shapes, GammaFactor(scale_shape, scale_shape / parameters["scale"]))

    def variational_offset(self, posterior: Variational, order: int) -> PerComponent:
        shapes = _shape_factors(posterior)
        of_shapes = expected_log_constant(BLOCK, shapes, order) + BLOCK.log_normalizer(shapes.mean)
        return of_shapes[:, 0] + posterior["beta"].mean * posterior["scale"].log_gap

    def variational_update(self, posterior: Variational, sums: Sums, order: int) -> Variational:
        n, scale = sums["n"], posterior["scale"]
        logs = np.minimum(sums["log_pq"] + np.outer(n * scale.log_gap, [0, 1]), 0)
        shapes = update_concentration(BLOCK, _shape_factors(posterior), n, logs, self.shape_prior, order)
        # The scale must see the new alpha and beta: updated side by side, the three diverge.
        alpha, beta = shapes.mean.T
        inverse_sums = np.maximum(n - sums["p"], 0) / scale.mean
        return _factors_by_site(shapes, update_scale(n, alpha, beta, inverse_sums, *self._conjugate_prior()))

    def variational_kl(self, posterior: Variational) -> float:
        of_shapes = _shape_factors(posterior).kl_from(self.shape_prior.shape, self.shape_prior.rate)
        return of_shapes.sum() + posterior["scale"].kl_from(*self._conjugate_prior()).sum()

    def variational_gradient(self, posterior: Variational, sums: Sums) -> Parameters:
        """The scale's update has seen the new alpha and beta, whose share of its step is taken out again."""
        gradient, (alpha, beta) = (
            super().variational_gradient(posterior, sums),
            _shape_factors(posterior).mean.T,
        )
        new_alpha, new_beta = _shape_factors(self.variational_update(posterior, sums, order=1)).mean.T
        gradient["scale"] -= sums["n"] * (alpha * new_beta - beta * new_alpha) / (alpha + beta)
        return gradient

    def _conjugate_prior(self) -> tuple[float, float]:
        """The shape and rate of the Gamma prior that the closed forms need on the scale."""
        centre = self.priors["scale"].mean  # type: ignore[attr-defined]
        return self.shape_prior.shape, self.shape_prior.rate / np.exp(centre)

    def _profile_information(self, shapes: Shapes, n: PerComponent) -> tuple[PerComponent, Shapes]:
        """The Fisher information on the log scale when alpha and beta follow it, and how fast they do."""
        size = shapes.sum(1)
        coupling = (n / size)[:, None] * shapes[:, ::-1] * [-1, 1]
        response = newton.Curvature.at(BLOCK, shapes, n, self.shape_prior).solve(coupling)
        return n * shapes.prod(1) / (size + 1) - (coupling * response).sum(1), response


def shapes_of(parameters: Parameters) -> Shapes:
    return namespace(parameters["alpha"]).asarray([parameters["alpha"], parameters["beta"]]).T


def log_total_moments(parameters: Parameters) -> tuple[np.ndarray, np.ndarray]:
    """The mean and variance of each component's log total."""
    alpha, beta = parameters["alpha"], parameters["beta"]
    return np.log(parameters["scale"]) + digamma(alpha) - digamma(beta), trigamma(alpha) + trigamma(beta)


def total_quantile(parameters: Parameters, level: float) -> np.ndarray:
    """A quantile of each component's total."""
    alpha, beta = parameters["alpha"], parameters["beta"]
    return parameters["scale"] * betaincinv(alpha, beta, level) / betaincinv(beta, alpha, 1 - level)


def _by_site(shapes: Shapes, scale: PerComponent) -> Parameters:
    return {"alpha": shapes[:, 0], "beta": shapes[:, 1], "scale": scale}


def _shape_factors(posterior: Variational) -> GammaFactor:
    return GammaFactor(*np.stack([posterior["alpha"], posterior["beta"]], -1))


def _factors_by_site(shapes: GammaFactor, scale: GammaFactor) -> Variational:
    alpha, beta = (GammaFactor(shapes.shape[:, i], shapes.rate[:, i]) for i in range(2))
    return {"alpha": alpha, "beta": beta, "scale": scale}
