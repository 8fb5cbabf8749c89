"""The loop that takes a mixture to the nearest maximum of its objective.

Each update is a gradient step scaled by the curvature that labelled rows would have. Where components
overlap that is too short, so L-BFGS corrects it from the last few steps. No step that lowers the
objective is taken.
"""

from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ppl_mixtures.inference.family import Parameters
from ppl_mixtures.inference.rows import Rows
from ppl_mixtures.inference.sweep import Sums, summarize
from ppl_mixtures.inference.update import flatten, gradient, objective, unflatten, update

MEMORY = 10
LONGEST_LEAP = 1.5
"""The most that acceleration may add to any log parameter in one step."""
IDLE_STEPS = 3
"""After so many steps without a new height, what the update promises is rounding error."""


class Point(NamedTuple):
    """Parameters, with what one pass says about them."""

    parameters: Parameters
    sums: Sums
    objective: float


class Summit(NamedTuple):
    """Where a climb ended, and the objective at each of its steps."""

    point: Point
    history: list[float]
    converged: bool


class _Bearing(NamedTuple):
    position: np.ndarray
    gradient: np.ndarray
    step: np.ndarray


def evaluate(rows: Rows, parameters: Parameters, temperature: float = 1.0) -> Point:
    sums = summarize(rows, parameters, temperature=temperature)
    return Point(parameters, sums, objective(rows.family, parameters, sums))


def climb(
    rows: Rows,
    start: Parameters,
    *,
    tolerance: float,
    max_steps: int,
    temperature: float = 1.0,
    on_step: Callable[[], object] = lambda: None,
) -> Summit:
    """Climbs until the last step gained, and the next one promises, less than `tolerance` nats."""
    family = rows.family
    point = evaluate(rows, start._replace(weights=start.weights / start.weights.sum()), temperature)
    history, gain = [point.objective], np.inf
    changes: deque[_Bearing] = deque(maxlen=MEMORY)
    last, stride = None, 1.0
    for _ in range(max_steps):
        on_step()
        plain = update(family, point.parameters, point.sums)
        position = flatten(point.parameters)
        here = _Bearing(position, gradient(family, point.parameters, point.sums), flatten(plain) - position)
        if last is not None:
            change = _Bearing(position - last.position, last.gradient - here.gradient, last.step - here.step)
            if change.position @ change.gradient > 0:
                changes.append(change)
                stride = 1.0
            else:  # The objective curves upwards here, as when leaving a saddle.
                changes.clear()
                stride *= 2
        last = here
        leap = stride * _accelerate(here, changes) - here.step
        leap *= LONGEST_LEAP / max(np.abs(leap).max(), LONGEST_LEAP)

        noise = _rounding_error(point)
        promise = max(abs(here.gradient @ here.step), here.gradient @ (here.step + leap)) / 2
        if max(gain, promise) < tolerance + noise:
            return Summit(point, history, True)
        for trial in _trials(rows, point, plain, here, leap):
            better = evaluate(rows, trial, temperature)
            if better.objective >= point.objective - noise:
                break
            changes.clear()
            stride = 1.0
        else:
            better = point
        if better is point or len(history) - np.argmax(history) > IDLE_STEPS:
            return Summit(point, history, bool(promise < 100 * (tolerance + noise)))
        gain, point = better.objective - point.objective, better
        history.append(point.objective)
    return Summit(point, history, False)


def _accelerate(here: _Bearing, changes: deque[_Bearing]) -> np.ndarray:
    """L-BFGS's two loops. The update is its initial inverse Hessian, known on every gradient seen so far."""
    residual, direction = here.gradient, here.step
    weights = []
    for change in reversed(changes):
        weights.append(weight := change.position @ residual / (change.position @ change.gradient))
        residual, direction = residual - weight * change.gradient, direction - weight * change.step
    for change, weight in zip(changes, reversed(weights), strict=True):
        correction = weight - change.gradient @ direction / (change.position @ change.gradient)
        direction = direction + correction * change.position
    return direction


def _trials(
    rows: Rows, point: Point, plain: Parameters, here: _Bearing, leap: np.ndarray
) -> Iterator[Parameters]:
    """Ever more cautious steps."""
    if leap.any() and here.gradient @ (here.step + leap) > 0:
        yield unflatten(here.position + here.step + leap, plain)
    yield plain
    for reach in 0.25 ** np.arange(1, 7):
        yield update(rows.family, point.parameters, point.sums, reach)


def _rounding_error(point: Point) -> float:
    """A row's log density is a small difference of terms as large as `a log a`."""
    sizes = point.parameters.concentration.sum(1) + 1
    return 1e-15 * float(point.sums.n @ (sizes * np.log(sizes)) + abs(point.objective))
