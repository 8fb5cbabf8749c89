"""The EM loop, which takes a mixture to the nearest maximum of its objective.

An M-step is a gradient step scaled by the curvature that labelled rows would have. Where components overlap
that is too short, so L-BFGS corrects it from the last few steps. No step that lowers the objective is taken.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ppl_mixtures.families import Family, Parameters
from ppl_mixtures.fitting.e_step import State, e_step
from ppl_mixtures.fitting.rows import Rows

MEMORY = 10
"""The number of past steps that L-BFGS remembers."""
LARGEST_CORRECTION = 1.5
"""The most that L-BFGS may add to any unconstrained parameter in one step."""
LAST_GAIN = 50
"""After a step that gained over so many tolerances, the promise of the next one is not trusted."""
MOST_CUTS = 6
"""How often a step that lowers the objective is cut to a quarter."""
IDLE_STEPS = 3
"""After so many steps without a higher objective, the loop has stalled."""
ROW_ERROR = 0.01
"""About the error in nats of the log density of a row with gaps."""
USUAL_TOLERANCE = 1e-4
"""With a finer tolerance than this, a run pursues gains that are so much smaller."""
SLOW_STEPS = 5
"""A run also ends when so many steps have gained far less than the rows' error."""


class EMResult(NamedTuple):
    """Where a run ended, and the objective at each of its steps."""

    state: State
    history: list[float]
    converged: bool


class _Iterate(NamedTuple):
    """A point in unconstrained coordinates with its gradient and its M-step, or the change in all three."""

    position: np.ndarray
    gradient: np.ndarray
    step: np.ndarray


def fit_em(
    rows: Rows,
    start: Parameters,
    *,
    tolerance: float,
    max_steps: int,
    temperature: float = 1.0,
    on_step: Callable[[], object] = lambda: None,
) -> EMResult:
    """Runs until the next step promises less than `tolerance` nats.

    Rows with gaps are scored under their own few components, and at the end under all. If that gains, another
    run follows.
    """
    history, n_steps = list[float](), 0
    while True:
        near = rows.narrowed(start) if temperature == 1 else rows
        state, more, converged = _climb(near, start, tolerance, max_steps - n_steps, temperature, on_step)
        history, n_steps = continued(history, more), n_steps + len(more)
        if not rows.sharding.total(int(near is not rows)):  # No host narrowed its rows.
            return EMResult(state, history, converged)
        start, state = state.parameters, e_step(rows, state.parameters)
        if not converged or n_steps >= max_steps or state.objective - history[-1] < _blur(rows):
            return EMResult(state, continued(history, [state.objective]), converged)


def _climb(
    rows: Rows,
    start: Parameters,
    tolerance: float,
    max_steps: int,
    temperature: float,
    on_step: Callable[[], object],
) -> EMResult:
    family, blur = rows.family, _blur(rows) * min(1, tolerance / USUAL_TOLERANCE)
    aligned_blur = _blur(rows, aligned=True)
    state = e_step(
        rows, start | {"weights": start["weights"] / start["weights"].sum()}, temperature=temperature
    )
    state = _adapt_priors(family, state, tolerance)
    history, gain = [state.objective], np.inf
    changes: deque[_Iterate] = deque(maxlen=MEMORY)
    last, stretch = None, 1.0
    for _ in range(max_steps):
        on_step()
        plain = family.m_step(state.parameters, state.sums)
        position = family.to_vector(state.parameters)
        here = _Iterate(position, family.gradient(*state[:2]), family.to_vector(plain) - position)
        if last is not None:
            change = _Iterate(position - last.position, last.gradient - here.gradient, last.step - here.step)
            if change.position @ change.gradient > 0:
                changes.append(change)
                stretch = 1.0
            else:  # The objective curves upwards here, as when leaving a saddle.
                changes.clear()
                stretch *= 2
        last = here
        correction = stretch * _quasi_newton_step(here, changes) - here.step
        correction *= LARGEST_CORRECTION / max(np.abs(correction).max(), LARGEST_CORRECTION)

        noise = _rounding_error(family, state)
        promise = max(abs(here.gradient @ here.step), here.gradient @ (here.step + correction)) / 2
        if max(gain / LAST_GAIN, promise) < tolerance + noise:
            if (adapted := _adapt_priors(family, state, tolerance + noise)) is state:
                return EMResult(state, history, True)
            state, last, history = adapted, None, continued(history, [adapted.objective])
            continue
        # Within the quadrature's error, a step that must be cut again and again has met a kink of that error.
        is_within_error = promise < tolerance + noise + aligned_blur
        n_cuts = 1 if aligned_blur and is_within_error else MOST_CUTS
        for trial in _trials(family, state, plain, here, correction, n_cuts):
            better = e_step(rows, trial, temperature=temperature)
            if better.objective >= state.objective - noise:
                break
            if trial is plain and promise < blur:
                return EMResult(state, history, True)
            changes.clear()
            stretch = 1.0
        else:
            better = state
        if better is state or len(history) - np.argmax(history) > IDLE_STEPS:
            return EMResult(state, history, bool(is_within_error))
        gain, state = better.objective - state.objective, better
        history.append(state.objective)
        if len(history) > SLOW_STEPS and 0 < history[-1] - history[-1 - SLOW_STEPS] < blur / SLOW_STEPS:
            return EMResult(state, history, True)
    return EMResult(state, history, False)


def continued(history: Sequence[float], more: Sequence[float]) -> list[float]:
    """A history followed by one that starts where it ended.

    The prior may have changed in between, so the first is shifted, which keeps the gains of its steps.
    """
    return [*(each + more[0] - history[-1] for each in history[:-1]), *more]


def _adapt_priors(family: Family, state: State, tolerance: float) -> State:
    """Empirical Bayes. It changes the objective, so a run does it only at its start and when it converges."""
    if not (changes := family.adapt_priors(state.parameters, state.sums, tolerance)):
        return state
    parameters = state.parameters | changes
    return state._replace(
        parameters=parameters, objective=state.log_likelihood + family.log_prior(parameters)
    )


def _quasi_newton_step(here: _Iterate, changes: deque[_Iterate]) -> np.ndarray:
    """L-BFGS's two loops. The M-step is its initial inverse Hessian, known on every gradient seen so far."""
    residual, direction = here.gradient, here.step
    weights = []
    for change in reversed(changes):
        weights.append(weight := change.position @ residual / (change.position @ change.gradient))
        residual, direction = residual - weight * change.gradient, direction - weight * change.step
    for change, weight in zip(changes, reversed(weights), strict=True):
        excess = weight - change.gradient @ direction / (change.position @ change.gradient)
        direction = direction + excess * change.position
    return direction


def _trials(
    family: Family, state: State, plain: Parameters, here: _Iterate, correction: np.ndarray, n_cuts: int
) -> Iterator[Parameters]:
    """Ever more cautious steps."""
    if correction.any() and here.gradient @ (here.step + correction) > 0:
        yield family.from_vector(here.position + here.step + correction, plain)
    yield plain
    for step_size in 0.25 ** np.arange(1, n_cuts + 1):
        yield family.m_step(state.parameters, state.sums, step_size)


def _blur(rows: Rows, *, aligned: bool = False) -> float:
    """The error that quadrature leaves in the log likelihood, if the rows' errors are random or `aligned`."""
    return ROW_ERROR * float(rows.sharding.total(rows.n_incomplete)) ** (1 if aligned else 0.5)


def _rounding_error(family: Family, state: State) -> float:
    """A row's log density is a small difference of terms as large as `a log a`, for a precision `a`."""
    sizes = 1 + sum(factor.precision(state.parameters) for factor in family.factors)
    return 1e-15 * float(state.sums["n"] @ (sizes * np.log(sizes)) + abs(state.objective))
