"""Runs other methods beside a fit, and measures how far from it they end."""

import numpy as np
from jaxtyping import Float

from ppl_mixtures.families import Family, Parameters
from ppl_mixtures.families.factor import take
from ppl_mixtures.fitting.e_step import e_step, responsibilities
from ppl_mixtures.posterior import mean_field, nuts, sampling, svi
from ppl_mixtures.posterior.mixture import CONDITIONS, Draws, MixturePosterior
from ppl_mixtures.posterior.report import TOLERANCE, CrossCheck, Finding

DRAWS = 400
NUTS_DRAWS = 1000
NUTS_WIDTHS = (0.85, 1.15)
OBJECTIVE_SLACK = 1.0
MEMBERSHIP_SLACK = 1e-3
LEGEND = (
    "distance: the largest from the fit, in calibrated standard deviations. concentration width: the "
    "median standard deviation of the log concentrations over the calibrated one. memberships: the share "
    f"that is as in the fit. All is conditional on {CONDITIONS}."
)


def cross_check(
    posterior: MixturePosterior, fit: Parameters, with_nuts: bool, random: np.random.Generator
) -> CrossCheck:
    """Compares the fit with the closed-form updates, SVI and perhaps NUTS, on the posterior's rows."""
    import pandas as pd

    positions, diagnostics, gaussian = sampling.sample(posterior, DRAWS, random)
    judge = _Judge(posterior, fit, calibrated := posterior.draws(positions, diagnostics))
    findings = {"fit": judge.examine(calibrated, fit)}
    if mean_field.has_closed_forms(posterior):
        end = mean_field.fixed_point(posterior, gaussian)
        findings["closed form"] = judge.examine(mean_field.sample(posterior, end, DRAWS, random), end)
    means, draws = svi.sample(posterior, gaussian, DRAWS, random)
    findings["SVI"] = judge.examine(draws, means, seeks_mean=True)
    if with_nuts:
        findings["NUTS"] = found = judge.examine(nuts.sample(posterior, gaussian, NUTS_DRAWS, random))
        if not NUTS_WIDTHS[0] < (width := found.figures["concentration width"]) < NUTS_WIDTHS[1]:
            found.differences.append(f"Its draws are {width:.2f} times as wide as the calibrated ones.")
    index = pd.MultiIndex.from_product(
        [range(len(judge.spread)), judge.names], names=["component", "quantity"]
    )
    return CrossCheck(index, judge.spread, findings, LEGEND)


def log_quantities(
    family: Family, parameters: Parameters
) -> tuple[list[str], Float[np.ndarray, "*draws components quantities"]]:
    """The names and logs of what is compared: the weights, and what each factor holds to be identified."""
    weights = parameters["weights"]
    names, columns = ["weight"], [weights[..., None]]
    for factor in family.factors:
        for name, value in factor.quantities(parameters).items():
            names += (
                [f"{name}[{branch}]" for branch in family.tree.branches]
                if value.ndim > weights.ndim
                else [name]
            )
            columns.append(value.reshape(*weights.shape, -1))
    return names, np.log(np.concatenate(columns, -1))


class _Judge:
    """Measures a method's answer against the fit, by the yardstick of the calibrated posterior."""

    def __init__(self, posterior: MixturePosterior, fit: Parameters, calibrated: Draws) -> None:
        self.rows = rows = posterior.rows
        self.fit, (self.names, self.values) = fit, log_quantities(rows.family, fit)
        values = self._logs(calibrated.sites)
        self.spread = np.maximum(values.std(0), 1e-12)  # A lone component's weight does not vary.
        self.skew = abs(values.mean(0) - self._logs(posterior.mode)) / self.spread
        self.objective, self.responsibilities = e_step(rows, fit).objective, responsibilities(rows, fit)
        some = (fit | take(calibrated.sites, i) for i in range(0, DRAWS, DRAWS // 20))
        self.usual_moves = np.mean(
            [self._moved(responsibilities(rows, each), posterior.responsibilities) for each in some]
        )

    def examine(self, draws: Draws, estimate: Parameters | None = None, seeks_mean: bool = False) -> Finding:
        """A fit is a mode, so a method that `seeks_mean` is also allowed the gap between mode and mean.

        A sampler has no `estimate`. The means of its draws stand in, and it has no objective.
        """
        logs, concern = self._logs(draws.sites), draws.diagnostics.concern
        differences, values = (
            [concern] if concern else [],
            logs.mean(0) if estimate is None else self._logs(estimate),
        )
        distances = (values - self.values) / self.spread
        allowed = TOLERANCE + (seeks_mean or estimate is None) * self.skew
        if ((excess := np.nan_to_num(abs(distances) - allowed, nan=np.inf)) > 0).any():
            component, quantity = worst = np.unravel_index(excess.argmax(), excess.shape)
            differences.append(
                f"{(excess > 0).sum()} of {excess.size} quantities differ from the fit's. The clearest is "
                f"{self.names[quantity]} of component {component}: {np.exp(values[worst]):.4g} against "
                f"{np.exp(self.values[worst]):.4g}, {abs(distances[worst]):.1f} standard deviations apart."
            )
        objective = np.nan if estimate is None else e_step(self.rows, estimate).objective
        if objective > self.objective + OBJECTIVE_SLACK:
            differences.append(
                f"Its objective is {objective - self.objective:,.1f} nats above the fit's, so the fit is "
                "not the best for these rows."
            )
        points = (
            [estimate]
            if estimate
            else [self.fit | take(draws.sites, i) for i in range(0, len(logs), len(logs) // 20)]
        )
        moved = self._moved(
            np.mean([responsibilities(self.rows, p) for p in points], 0), self.responsibilities
        )
        if not moved <= 2 * self.usual_moves + MEMBERSHIP_SLACK:
            differences.append(
                f"It puts {moved:.1%} of the rows in other components, where a posterior draw moves "
                f"{self.usual_moves:.1%}."
            )
        widths = np.maximum(logs.std(0), 1e-12) / self.spread
        figures = {
            "concentration width": np.median(widths[:, np.char.startswith(self.names, "concentration[")]),
            "objective": objective,
            "evidence bound": draws.diagnostics.overall.get("evidence_bound", np.nan),
            "memberships": 1 - moved,
        }
        return Finding(np.exp(values), distances, widths, figures, differences)

    def _logs(self, parameters: Parameters) -> np.ndarray:
        return log_quantities(self.rows.family, parameters)[1]

    def _moved(self, chances: np.ndarray, others: np.ndarray) -> float:
        """The share of the rows' membership that two sets of responsibilities disagree on."""
        return float(np.average(abs(chances - others).sum(1) / 2, weights=self.rows.weights))
