"""Draws whose spread is right: Laplace's approximation, corrected by importance sampling or by chains."""

from typing import NamedTuple

import numpy as np

from ppl_mixtures.posterior import hamiltonian, importance
from ppl_mixtures.posterior.gaussian import MOST_DENSE, PROBES, Gaussian, approximate
from ppl_mixtures.posterior.target import Diagnostics, Positions, Target

SURPLUS = 1.5
"""Effective proposals for each draw, so that resampling seldom takes one twice."""


class Sample(NamedTuple):
    """Equally weighted draws from a target, and a Gaussian near it."""

    positions: Positions
    diagnostics: Diagnostics
    gaussian: Gaussian


def sample(target: Target, n_draws: int, random: np.random.Generator) -> Sample:
    """Draws from a target. Chains round `n_draws` up to a multiple of four."""
    gaussian, figures = approximate(target, random), {"k_hat": np.nan, "importance_ess": 0.0, "proposals": 0}
    target.confine(gaussian.positions(random.normal(size=(PROBES, len(target.origin)))))
    if len(target.origin) <= MOST_DENSE:
        proposals = importance.propose(target, gaussian, SURPLUS * n_draws, random)
        figures = {
            "k_hat": proposals.k_hat,
            "importance_ess": proposals.ess,
            "proposals": len(proposals.weights),
        }
        if proposals.is_reliable:
            chosen = proposals.resample(n_draws, random)
            diagnostics = Diagnostics({"sampler": "importance", **figures}, {"proposal": chosen})
            return Sample(proposals.positions[chosen], diagnostics, gaussian)
    positions, diagnostics = hamiltonian.sample(target, gaussian, n_draws, random)
    diagnostics.overall.update(figures)
    return Sample(positions, diagnostics, gaussian)
