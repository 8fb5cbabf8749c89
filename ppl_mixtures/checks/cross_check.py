"""Runs other methods beside a fit, and measures how far from it they end."""

from collections.abc import Callable

import numpy as np

from ppl_mixtures.checks import bridge, calibrated, laplace, mean_field, nuts, quantities, svi
from ppl_mixtures.checks.draws import Draws, pick
from ppl_mixtures.checks.report import CrossCheck, Finding, concentration_width
from ppl_mixtures.checks.target import Target
from ppl_mixtures.inference.climb import evaluate
from ppl_mixtures.inference.family import Parameters
from ppl_mixtures.inference.rows import Rows
from ppl_mixtures.inference.sweep import responsibilities

DRAWS = 400
NUTS_DRAWS = 1000
TOLERANCE = 1.0
"""In calibrated standard deviations."""
NUTS_WIDTHS = (0.85, 1.15)
OBJECTIVE_SLACK = 1.0
MEMBERSHIP_SLACK = 1e-3


def cross_check(
    rows: Rows, fit: Parameters, with_nuts: bool, random: np.random.Generator, on_step: Callable[[], object]
) -> CrossCheck:
    """Compares the fit with the closed-form updates, SVI and perhaps NUTS, all run on these rows."""
    target = Target(rows, fit, on_step)
    gaussian = laplace.approximate(target)
    posterior = calibrated.sample(target, gaussian, DRAWS, random)
    judge, names = _Judge(target, fit, posterior), quantities.names(rows.family)
    findings = {"fit": judge.examine(fit, posterior)}
    if bridge.has_closed_forms(rows.family):
        end = mean_field.fixed_point(target, gaussian)
        findings["closed form"] = judge.examine(end, mean_field.sample(rows, end, DRAWS, random))
    findings["SVI"] = judge.examine(*svi.sample(target, gaussian, DRAWS, random), seeks_mean=True)
    if with_nuts:
        findings["NUTS"] = judge.examine(*nuts.sample(target, gaussian, NUTS_DRAWS, random), seeks_mean=True)
        if not NUTS_WIDTHS[0] < (width := concentration_width(names, findings["NUTS"])) < NUTS_WIDTHS[1]:
            findings["NUTS"].differences.append(
                f"Its draws are {width:.2f} times as wide as the calibrated ones."
            )
    return CrossCheck(names, judge.spread, findings)


class _Judge:
    """Measures a method's answer against the fit, by the yardstick of the calibrated posterior."""

    def __init__(self, target: Target, fit: Parameters, posterior: Draws) -> None:
        self.rows = rows = target.rows
        values = quantities.log_values(rows.family, posterior.parameters)
        self.spread = np.maximum(values.std(0), 1e-12)  # A lone component's weight does not vary.
        self.skew = abs(values.mean(0) - quantities.log_values(rows.family, target.mode)) / self.spread
        self.values = quantities.log_values(rows.family, fit)
        self.objective = evaluate(rows, fit).objective
        self.memberships = responsibilities(rows, fit)
        at_mode = responsibilities(rows, target.mode)
        some = (pick(posterior.parameters, i, fit.lost) for i in range(0, DRAWS, DRAWS // 20))
        self.usual_moves = np.mean([self._moved(draw, at_mode) for draw in some])

    def examine(self, estimate: Parameters, draws: Draws, seeks_mean: bool = False) -> Finding:
        """A fit is a mode, so a method that `seeks_mean` is also allowed the gap between mode and mean."""
        family, differences = self.rows.family, [] if draws.concern is None else [draws.concern]
        values = quantities.log_values(family, estimate)
        distances = (values - self.values) / self.spread
        excess = np.nan_to_num(abs(distances) - TOLERANCE - seeks_mean * self.skew, nan=np.inf)
        if (excess > 0).any():
            component, quantity = worst = np.unravel_index(excess.argmax(), excess.shape)
            differences.append(
                f"{(excess > 0).sum()} of {excess.size} quantities differ from the fit's. The clearest is "
                f"{quantities.names(family)[quantity]} of component {component}: {np.exp(values[worst]):.4g} "
                f"against {np.exp(self.values[worst]):.4g}, "
                f"{abs(distances[worst]):.1f} standard deviations apart."
            )
        objective = evaluate(self.rows, estimate).objective
        if objective > self.objective + OBJECTIVE_SLACK:
            differences.append(
                f"Its objective is {objective - self.objective:,.1f} nats above the fit's, so the fit is "
                "not the best for these rows."
            )
        moved = self._moved(estimate, self.memberships)
        if not moved <= 2 * self.usual_moves + MEMBERSHIP_SLACK:
            differences.append(
                f"It puts {moved:.1%} of the rows in other components, where a posterior draw moves "
                f"{self.usual_moves:.1%}."
            )
        widths = np.maximum(quantities.log_values(family, draws.parameters).std(0), 1e-12) / self.spread
        bound = draws.diagnostics.get("evidence_bound", np.nan)
        return Finding(np.exp(values), distances, widths, objective, bound, 1 - moved, differences)

    def _moved(self, parameters: Parameters, memberships: np.ndarray) -> float:
        """The share of the rows' membership that these parameters give to other components."""
        changes = abs(responsibilities(self.rows, parameters) - memberships).sum(1) / 2
        return float(np.average(changes, weights=self.rows.weights))
