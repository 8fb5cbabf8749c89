"""What the cross-check compares: the quantities that the data identify."""

import numpy as np
from jaxtyping import Float
from scipy.special import betaincinv

from ppl_mixtures.inference.family import Family, Parameters

LEVELS = (0.05, 0.5, 0.95)


def names(family: Family) -> list[str]:
    """The names of one component's quantities."""
    by_branch = [
        f"{kind}[{branch}]" for kind in ("concentration", "share") for branch in family.tree.branches
    ]
    return ["weight", *by_branch, *(f"total[{level:.0%}]" for level in LEVELS if family.has_total)]


def log_values(family: Family, parameters: Parameters) -> Float[np.ndarray, "*draws components quantities"]:
    """The logs of the quantities.

    A branch's mean share of its parent is known far better than its concentration, so it is listed too.
    Very different alphas, betas and scales give a total one density, so its quantiles stand in for them.
    """
    weights, a, log_scale, _ = parameters
    shares = a / family.blocks.spread(family.blocks.total(a))
    columns = [weights[..., None], a[..., : family.n_branches], shares[..., : family.n_branches]]
    if log_scale is not None:
        scale = np.exp(log_scale)[..., None]
        columns.append(total_quantile(a[..., -2:-1], a[..., -1:], scale, np.array(LEVELS)))
    return np.log(np.concatenate(columns, -1))


def total_quantile(
    alpha: np.ndarray, beta: np.ndarray, scale: np.ndarray, level: np.ndarray | float
) -> np.ndarray:
    """A quantile of an Inverted Beta-Liouville total."""
    return scale * betaincinv(alpha, beta, level) / betaincinv(beta, alpha, 1 - level)
