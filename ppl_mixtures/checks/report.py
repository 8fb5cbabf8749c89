"""The result of a cross-check, as tables and in words."""

from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Float

from ppl_mixtures.checks.target import CONDITIONS

if TYPE_CHECKING:
    import pandas as pd

PerQuantity = Float[np.ndarray, "components quantities"]

LEGEND = (
    "distance: the largest from the fit, in calibrated standard deviations. concentration width: the "
    "median standard deviation of the log concentrations over the calibrated one. memberships: the share "
    f"that is as in the fit. All is conditional on {CONDITIONS}."
)


class Finding(NamedTuple):
    """One method's answer, set against the fit."""

    values: PerQuantity
    distances: PerQuantity
    widths: PerQuantity
    objective: float
    evidence_bound: float
    memberships: float
    differences: list[str]


@dataclass(frozen=True, eq=False, repr=False)
class CrossCheck:
    """A fit beside other methods. Print it for the verdict; `table` has every number."""

    _names: list[str]
    _spread: PerQuantity
    _findings: dict[str, Finding]

    @property
    def agrees(self) -> bool:
        """Whether every method agrees with the fit."""
        return not self.differences

    @property
    def differences(self) -> list[str]:
        """What differs, in words."""
        return [f"{method}: {text}" for method, found in self._findings.items() for text in found.differences]

    @property
    def table(self) -> "pd.DataFrame":
        """Each component's quantities, by the fit and by each method.

        `relative sd` is the calibrated standard deviation of the quantity's log. A method's `distance` from
        the fit and its own standard deviation, `width`, are in units of that.
        """
        import pandas as pd

        (_, fit), *others = self._findings.items()
        columns = {"fit": fit.values, "relative sd": self._spread.round(11)}
        for method, found in others:
            columns |= {
                method: found.values,
                f"{method} distance": found.distances,
                f"{method} width": found.widths,
            }
        index = pd.MultiIndex.from_product(
            [range(len(fit.values)), self._names], names=["component", "quantity"]
        )
        return pd.DataFrame({name: values.ravel() for name, values in columns.items()}, index)

    @property
    def summary(self) -> "pd.DataFrame":
        """One line for each method. The objective is the fit's, at the method's estimate."""
        import pandas as pd

        lines = {
            method: {
                "distance": abs(found.distances).max(),
                "concentration width": concentration_width(self._names, found),
                "objective": found.objective,
                "evidence bound": found.evidence_bound,
                "memberships": found.memberships,
                "agrees": not found.differences,
            }
            for method, found in self._findings.items()
        }
        return pd.DataFrame.from_dict(lines, orient="index")

    def __bool__(self) -> bool:
        return self.agrees

    def __repr__(self) -> str:
        from textwrap import fill

        summary = self.summary.to_string(float_format="{:.3f}".format, na_rep="")
        return "\n".join([self._verdict, summary, *(fill(text, 100) for text in (*self.differences, LEGEND))])

    def _repr_html_(self) -> str:
        summary = self.summary.to_html(float_format="{:.3f}".format, na_rep="")
        notes = "".join(f"<p>{escape(text)}</p>" for text in (*self.differences, LEGEND))
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{self._verdict}</b></p>{summary}{notes}</div>'
        )

    @property
    def _verdict(self) -> str:
        return "The cross-check agrees." if self.agrees else "The cross-check does not agree."


def concentration_width(names: list[str], finding: Finding) -> float:
    """The median width of the concentrations, which is where mean-field methods fall short."""
    return float(np.median(finding.widths[:, [name.startswith("concentration[") for name in names]]))
