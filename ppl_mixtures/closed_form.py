"""The closed-form variational updates as plain functions of NumPy arrays, for teaching and checking.

One first-order update of a Dirichlet's factors, from ten rows whose log proportions add up to `sums`:

>>> import numpy as np
>>> from ppl_mixtures import Prior
>>> block, sums = Blocks(np.zeros(2, int), 1), np.array([[-12.0, -5.0]])
>>> factor = GammaFactor(shape=np.array([[10.0, 20.0]]), rate=np.array([[10.0, 10.0]]))
>>> update_concentration(block, factor, np.array([10.0]), sums, Prior(1.0, 1.0))
GammaFactor(shape=array([[16., 11.]]), rate=array([[13.,  6.]]))
"""

from ppl_mixtures.blocks import Blocks
from ppl_mixtures.blocks.variational import (
    GammaFactor,
    expected_log_constant,
    update_concentration,
    update_scale,
)
from ppl_mixtures.fitting.variational import update_weights

__all__ = [
    "Blocks",
    "GammaFactor",
    "expected_log_constant",
    "update_concentration",
    "update_scale",
    "update_weights",
]
