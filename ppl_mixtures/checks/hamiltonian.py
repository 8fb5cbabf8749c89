"""Hamiltonian Monte Carlo for a posterior that is near a known Gaussian.

The Gaussian's part of the motion is an exact rotation, and only the remainder is integrated (split HMC), so
a few steps make an independent draw. It calls the fit's own pass.
"""

from typing import NamedTuple

import numpy as np

from ppl_mixtures.checks.coordinates import Positions, Vector
from ppl_mixtures.checks.draws import CHAINS, Draws, from_chains, pick, relabel
from ppl_mixtures.checks.laplace import Gaussian
from ppl_mixtures.checks.target import Target
from ppl_mixtures.inference.climb import climb, evaluate
from ppl_mixtures.selection.search import EVIDENCE

WARM_UP = 25
ACCEPTANCE = 0.85
MOST_STEPS = 24
LONGEST_CHAIN = 1000
"""Thinning doubles up to this many transitions a chain, and at least to 4."""
EXTRA_ROUNDS = 2
"""Further doublings, for chains that fall only a little short."""
APART = 1.5
"""An R-hat that says that the chains are in different modes, which longer runs will not join."""
DIVERGENCE = 1000.0


class State(NamedTuple):
    """A point in the coordinates in which the Gaussian is standard."""

    noise: Vector
    log_density: float
    force: Vector
    """The gradient of the log density, less the Gaussian's."""


class Transition(NamedTuple):
    acceptance_rate: float
    diverging: bool
    energy: float
    n_steps: int
    step_size: float


def sample(target: Target, gaussian: Gaussian, n_draws: int, random: np.random.Generator) -> Draws:
    """Runs chains from the Gaussian. While they mix badly, it is refitted to them and they run longer."""
    length = -(-n_draws // CHAINS)
    starts = random.normal(size=(CHAINS, target.coordinates.size))
    n_rounds = max(4, LONGEST_CHAIN // length).bit_length()
    for power in range(n_rounds + EXTRA_ROUNDS):
        thinning = 2**power
        noise, transitions = _run(target, gaussian, starts, length, thinning, random)
        parameters, _ = target.coordinates.parameters(gaussian.positions(noise))
        statistics = dict(zip(Transition._fields, map(np.array, zip(*transitions, strict=True)), strict=True))
        draws = from_chains(
            relabel(target.rows.family, parameters, target.mode), statistics, thinning=thinning
        )
        ess, overtime = draws.diagnostics["smallest_ess"], power + 1 >= n_rounds
        if draws.concern is None and (overtime or ess > n_draws / 4):
            break
        if overtime and ess * 2 ** (n_rounds + EXTRA_ROUNDS - 1 - power) < n_draws / 8:
            break
        if thinning > 1 and draws.diagnostics["largest_r_hat"] > APART:
            break
        refitted = _refit(noise)
        starts = np.linalg.solve(refitted.factor, (noise[length - 1 :: length] - refitted.mean).T).T
        gaussian = Gaussian(gaussian.positions(refitted.mean), gaussian.factor @ refitted.factor)
    return draws._replace(concern=draws.concern or _better_mode(target, draws))


def _better_mode(target: Target, draws: Draws) -> str | None:
    """Chains can leave a poor optimum together, and then look well mixed."""
    rows, last = target.rows, pick(draws.parameters, -1, target.mode.lost)
    gain = (
        climb(rows, last, tolerance=0.02, max_steps=100).point.objective
        - evaluate(rows, target.mode).objective
    )
    if not gain > EVIDENCE:
        return None
    return (
        f"The chains found an optimum {gain:.0f} nats above the fit's, and describe that one. Fit again with "
        "n_components=fit.n_components_, tree=fit.tree_ and n_init=10."
    )


def _refit(noise: Positions) -> Gaussian:
    """The draws' mean and covariance, shrunk to the standard Gaussian as far as they are few."""
    n_draws, size = noise.shape
    trust = n_draws / (n_draws + 10 * size)
    covariance = trust * np.cov(noise.T) + (1 - trust) * np.eye(size)
    return Gaussian(trust * noise.mean(0), np.linalg.cholesky(covariance))


def _run(
    target: Target,
    gaussian: Gaussian,
    starts: Positions,
    length: int,
    thinning: int,
    random: np.random.Generator,
) -> tuple[Positions, list[Transition]]:
    """The chains warm up together, on one step size, and then run apart."""
    states, step_size = [_state(target, gaussian, start) for start in starts], 0.5
    for sweep in range(WARM_UP * min(thinning, 4)):
        states, moves = zip(*(_move(target, gaussian, s, step_size, random) for s in states), strict=True)  # type: ignore[assignment]
        excess = np.mean([move.acceptance_rate for move in moves]) - ACCEPTANCE
        step_size = min(step_size * np.exp(2 * excess / np.sqrt(1 + sweep)), np.pi / 2)
    noise, transitions = [], []
    for state in states:
        for _ in range(length):
            for _ in range(thinning):
                state, transition = _move(target, gaussian, state, step_size, random)
            noise.append(state.noise)
            transitions.append(transition)
    return np.array(noise), transitions


def _state(target: Target, gaussian: Gaussian, noise: Vector) -> State:
    log_density, slope = target.log_density_and_gradient(gaussian.positions(noise))
    return State(noise, log_density, slope @ gaussian.factor + noise)


def _move(
    target: Target, gaussian: Gaussian, start: State, step_size: float, random: np.random.Generator
) -> tuple[State, Transition]:
    """One trajectory of about a quarter turn, after which a Gaussian would have forgotten its start."""
    turn = np.pi * random.uniform(0.35, 0.65)
    n_steps = min(int(turn / step_size) + 1, MOST_STEPS)
    angle = min(turn / n_steps, step_size)
    cos, sin = np.cos(angle), np.sin(angle)
    state, momentum = start, random.normal(size=len(start.noise))
    first = last = float(momentum @ momentum) / 2 - start.log_density
    with np.errstate(all="ignore"):
        for _ in range(n_steps):
            momentum = momentum + angle / 2 * state.force
            noise, momentum = cos * state.noise + sin * momentum, cos * momentum - sin * state.noise
            state = _state(target, gaussian, noise)
            momentum = momentum + angle / 2 * state.force
            last = float(momentum @ momentum) / 2 - state.log_density
            if diverging := not last - first < DIVERGENCE:
                break
    chance = 0.0 if diverging else float(np.exp(min(first - last, 0)))
    state, energy = (state, last) if random.random() < chance else (start, first)
    return state, Transition(chance, diverging, energy, n_steps, angle)
