"""Tells a model's site from a direct call of `log_prob`.

A direct call may ask for the density anywhere, and gets an infinite answer on or beyond the boundary. At a
site that answer would only make inference fail, far from its cause, so there the data are checked.
"""

import inspect

import numpy as np
from jaxtyping import Array

from ppl_mixtures.arrays import AnyArray, is_traced


def may_fail_at_a_site(value: AnyArray, log_prob: Array) -> bool:
    """Whether NumPyro is scoring a site whose value is known, and the score is not known to be finite.

    Call it from `log_prob` itself. NumPyro gives a distribution no sign that it stands at a site, so this
    looks at who called `log_prob`, past wrappers such as those of a plate or a mask.
    """
    if is_traced(value) or (not is_traced(log_prob) and np.isfinite(log_prob).all()):
        return False
    frame, own_frames = inspect.currentframe(), 2
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        if own_frames <= 0 and not module.startswith("numpyro.distributions"):
            return module.startswith("numpyro.")
        frame, own_frames = frame.f_back, own_frames - 1
    return False
