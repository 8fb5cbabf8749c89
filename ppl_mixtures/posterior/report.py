"""The result of a cross-check, as tables and in words."""

from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Float

if TYPE_CHECKING:
    import pandas as pd

PerQuantity = Float[np.ndarray, "*components quantities"]

TOLERANCE = 1.0
"""How far a method may end from the fit, in calibrated standard deviations."""
LEGEND = "distance: the largest from the fit, in calibrated standard deviations."


class Finding(NamedTuple):
    """One method's answer, set against the fit."""

    values: PerQuantity
    distances: PerQuantity
    """From the fit, in calibrated standard deviations."""
    widths: PerQuantity
    """The standard deviations of its draws, over the calibrated ones."""
    figures: dict[str, float]
    """Its further columns in `CrossCheck.summary`."""
    differences: list[str]
    """Why it does not agree, in sentences. It is empty if it does."""


@dataclass(frozen=True, eq=False, repr=False)
class CrossCheck:
    """A fit beside other methods. Print it for the verdict; `table` has every number.

    Attributes
    ----------
    quantities : pandas.Index
        What was compared.
    spread : ndarray
        Each quantity's calibrated standard deviation. For a mixture it is that of the quantity's log.
    findings : dict
        Each method's answer, the fit's own first.
    legend : str
        What the columns of `summary` mean.
    """

    quantities: "pd.Index"
    spread: PerQuantity
    findings: dict[str, Finding]
    legend: str = LEGEND

    @property
    def agrees(self) -> bool:
        """Whether every method agrees with the fit."""
        return not self.differences

    @property
    def differences(self) -> list[str]:
        """What differs, in words."""
        return [f"{method}: {text}" for method, found in self.findings.items() for text in found.differences]

    @property
    def table(self) -> "pd.DataFrame":
        """Each component's quantities, by the fit and by each method.

        `relative sd` is the calibrated standard deviation of the quantity's log. A method's `distance` from
        the fit and its own standard deviation, `width`, are in units of that.
        """
        import pandas as pd

        (_, fit), *others = self.findings.items()
        columns = {"fit": fit.values, "relative sd": self.spread.round(11)}
        for method, found in others:
            columns |= {
                method: found.values,
                f"{method} distance": found.distances,
                f"{method} width": found.widths,
            }
        return pd.DataFrame({name: values.ravel() for name, values in columns.items()}, self.quantities)

    @property
    def summary(self) -> "pd.DataFrame":
        """One line for each method. The objective is the fit's, at the method's estimate."""
        import pandas as pd

        lines = {
            method: {
                "distance": abs(found.distances).max(),
                **found.figures,
                "agrees": not found.differences,
            }
            for method, found in self.findings.items()
        }
        return pd.DataFrame.from_dict(lines, orient="index")

    def __bool__(self) -> bool:
        return self.agrees

    def __repr__(self) -> str:
        from textwrap import fill

        summary = self.summary.to_string(float_format="{:.3f}".format, na_rep="")
        return "\n".join(
            [self.verdict, summary, *(fill(text, 100) for text in (*self.differences, self.legend))]
        )

    def _repr_html_(self) -> str:
        summary = self.summary.to_html(float_format="{:.3f}".format, na_rep="")
        notes = "".join(f"<p>{escape(text)}</p>" for text in (*self.differences, self.legend))
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{self.verdict}</b></p>{summary}{notes}</div>'
        )

    @property
    def verdict(self) -> str:
        """The result in one sentence."""
        return "The cross-check agrees." if self.agrees else "The cross-check does not agree."
