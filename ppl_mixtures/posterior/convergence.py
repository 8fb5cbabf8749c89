"""Whether Markov chains have mixed, by ArviZ's rank-normalized R-hat and bulk effective sample size."""

import numpy as np
from jaxtyping import Float

from ppl_mixtures.posterior.target import Diagnostics

CHAINS = 4
LARGEST_R_HAT = 1.05


def diagnose(
    values: Float[np.ndarray, "draws values"], by_draw: dict[str, np.ndarray], **overall: float | str
) -> Diagnostics:
    """The verdict on `CHAINS` chains, whose draws follow one another in `values`."""
    from arviz_stats.base import array_stats

    chains = values.T.reshape(values.shape[1], CHAINS, -1)
    r_hat, ess = float(array_stats.rhat(chains).max()), float(array_stats.ess(chains).min())
    diverging, concern = int(by_draw["diverging"].sum()), None
    if not (r_hat < LARGEST_R_HAT and ess > len(values) / 10 and diverging <= len(values) / 50):
        concern = (
            f"The chains have not mixed: R-hat is {r_hat:.2f}, and {len(values)} draws, of which {diverging} "
            f"diverged, are worth {ess:.0f}. The data may not identify the model; use a smaller one (such as "
            "fewer components), a tighter prior, or more draws."
        )
    overall |= {"largest_r_hat": r_hat, "smallest_ess": ess, "divergences": diverging}
    return Diagnostics(overall, by_draw, CHAINS, concern)
