"""Stochastic variational inference on the NumPyro model, which scores complete rows with code of its own."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpyro.distributions import HalfNormal, Normal
from numpyro.infer.util import log_density

from ppl_mixtures import models
from ppl_mixtures.arrays import AnyArray
from ppl_mixtures.families.regression_prior import TYPICAL_DROPOUT_LOGIT
from ppl_mixtures.posterior.svi import PERTURBATION, ascend, mirrored_noise
from ppl_mixtures.posterior.target import Positions
from ppl_mixtures.regression.objective import Point, Scales
from ppl_mixtures.regression.response import Response
from ppl_mixtures.regression.target import LogJoint, RegressionPosterior


def sample(
    posterior: RegressionPosterior, response: Response, n_draws: int, random: np.random.Generator
) -> Positions:
    """Draws from the best Normal guide that is independent in the posterior's coordinates."""
    normals = mirrored_noise(size := len(posterior.origin), random)

    def bound_and_gradient(free: np.ndarray) -> tuple[float, np.ndarray]:
        mean, log_spread = np.split(free, 2)
        deviation = np.exp(log_spread) * (normal := next(normals))
        value, gradient = posterior.pull_back(log_joint, mean + deviation)
        # The entropy's slope is 1. So is the mean of the squares, which also cancel the other term's noise.
        return value + log_spread.sum(), np.r_[gradient, gradient * deviation + normal**2]

    with jax.enable_x64(True):
        log_joint = model_log_joint(posterior, response)
        start = np.r_[PERTURBATION * random.choice([-1, 1], size), np.full(size, -1.0)]
        free, _ = ascend(bound_and_gradient, start, posterior.track)
    mean, log_spread = np.split(free, 2)
    noise = random.normal(size=(n_draws // 2, size))
    return mean + np.exp(log_spread) * np.vstack([noise, -noise])


def model_log_joint(posterior: RegressionPosterior, response: Response) -> LogJoint:
    """The log density of the model in `ppl_mixtures.models`, on the fit's designs and with its priors."""
    objective, schema = posterior.objective, response.schema
    design, n_nodes = objective.mean, objective.nodes.size
    center = objective.split(objective.prior_mean)
    spread = objective.split(objective.prior_precision(posterior.scales) ** -0.5)
    priors = {
        "coef": Normal(center.mean[: design.n_terms], spread.mean[: design.n_terms]),
        "precision_coef": Normal(center.shape[:, :n_nodes], spread.shape[:, :n_nodes]),
        **{f"{g}_scale": HalfNormal(objective.prior.group) for g in range(len(design.sizes))},
    }
    if schema.kind == "positive":
        priors["skew"] = Normal(0.0, objective.prior.skew)
    model = {
        "proportions": models.nested_dirichlet_regression,
        "counts": models.dirichlet_tree_multinomial_regression,
        "positive": partial(models.inverted_beta_liouville_regression, units=schema.units),
    }[schema.kind]
    arguments = {
        "precision_design": objective.shape.fixed,
        "groups": {str(g): level for g, level in enumerate(design.levels)},
        "tree": schema.tree,
        "priors": priors,
    }

    @jax.jit
    @partial(jax.value_and_grad, argnums=(0, 1))
    def evaluate(point: Array, log_scales: Array) -> Array:
        mean, shape = objective.split(point)  # type: ignore[arg-type]
        sites: dict[str, AnyArray] = {"coef": mean[: design.n_terms], "precision_coef": shape[:, :n_nodes]}
        if objective.has_total:
            sites["skew"] = shape[0, n_nodes]
        for g, levels in enumerate(design.groupings):
            sites |= {f"{g}_intercept": mean[levels], f"{g}_scale": jnp.exp(log_scales[g])}
        dropouts = shape[0, objective.dropouts]
        value = Normal(TYPICAL_DROPOUT_LOGIT, objective.prior.dropout).log_prob(dropouts).sum()
        lost = (
            jnp.zeros(objective.n_branches).at[np.flatnonzero(schema.drops_out)].set(jax.nn.sigmoid(dropouts))
        )
        gaps: dict[str, AnyArray] = (
            {"detection_limit": response.limits, "lost": lost} if response.has_gap.any() else {}
        )
        value += log_density(model, (design.fixed, response.values), arguments | gaps, sites)[0]
        # This adds the Jacobian of the logs, and integrates out the intercepts' common shift in each node.
        return value + ((1 + posterior.n_shifts) * log_scales).sum()

    def log_joint(point: Point, scales: Scales) -> tuple[float, Point, Scales]:
        value, (by_point, by_scale) = jax.device_get(evaluate(point, np.log(scales)))
        return float(value), by_point, by_scale

    return log_joint
