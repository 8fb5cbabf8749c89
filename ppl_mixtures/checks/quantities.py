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
        alpha, beta, levels = a[..., -2:-1], a[..., -1:], np.array(LEVELS)
        odds = betaincinv(alpha, beta, levels) / betaincinv(beta, alpha, 1 - levels)
        columns.append(np.exp(log_scale)[..., None] * odds)
    return np.log(np.concatenate(columns, -1))
