"""The method of moments for Dirichlet blocks."""

import numpy as np
from jaxtyping import Float

from ppl_mixtures.blocks.dirichlet import Blocks


def match_moments(
    blocks: Blocks, mean: Float[np.ndarray, "*batch entries"], variance: Float[np.ndarray, "*batch entries"]
) -> Float[np.ndarray, "*batch entries"]:
    """Concentrations with these mean proportions and, block by block, this total variance.

    `a = mean * A`, with `A = sum(mean (1 - mean)) / sum(variance) - 1` kept between 1e-2 and 1e7.
    """
    precision = blocks.total(mean * (1 - mean)) / np.maximum(blocks.total(variance), 1e-300) - 1
    return mean * blocks.spread(np.clip(precision, 1e-2, 1e7))
