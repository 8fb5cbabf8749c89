"""The result of a predictive check, as tables and in words."""

from dataclasses import dataclass
from html import escape
from textwrap import fill
from typing import TYPE_CHECKING

from ppl_mixtures.trees.names import shortened

if TYPE_CHECKING:
    import pandas as pd

SUBJECTS = {"richness": "percentiles of a row's number of parts", "correlation": "pairs"}


@dataclass(frozen=True, eq=False, repr=False)
class PredictiveCheck:
    """A table beside the tables that its model predicts. Print it for the verdict.

    Attributes
    ----------
    table : DataFrame
        A line for each check (mean, spread, zeros, richness, correlation) and each part, percentile or pair.
        `predicted` is the median over the simulated tables, and `low` and `high` bound 95% of them.
        `distance` is 1 or -1 at about those bounds, and NaN for a part too rare to judge. `flagged` marks
        the lines that lie farther out than the farthest line of the same check does in 99% of the simulated
        tables.
    n_checked, n_rows : int
        The number of rows that were checked, and that the table has.
    n_simulations : int
        The number of simulated tables.
    amounts : bool
        Whether means and spreads are of the values themselves, and not of their shares of the row.
    """

    table: "pd.DataFrame"
    n_checked: int
    n_rows: int
    n_simulations: int
    amounts: bool

    @property
    def passes(self) -> bool:
        """Whether no line is flagged."""
        return not self.table["flagged"].any()

    @property
    def misfits(self) -> "pd.DataFrame":
        """The flagged lines of `table`, the farthest first."""
        flagged = self.table[self.table["flagged"]].drop(columns="flagged")
        return flagged.sort_values("distance", key=abs, ascending=False)

    @property
    def verdict(self) -> str:
        """One sentence that names the checks that failed."""
        failed = self.table.index[self.table["flagged"]].unique("check")
        if failed.empty:
            return "The table looks like those that the model predicts."
        return f"The table differs from those that the model predicts in: {', '.join(failed)}."

    @property
    def summary(self) -> "pd.DataFrame":
        """A line for each check, with its finding and its worst case in words."""
        import pandas as pd

        lines = {}
        for check, table in self.table.dropna().groupby("check", sort=False):
            flagged = table["distance"][table["flagged"]]
            subject = SUBJECTS.get(check, "common " * bool(self.table["distance"].hasnans) + "parts")
            sides = {"higher": (flagged > 0).sum(), "lower": (flagged < 0).sum()}
            found = " and ".join(f"{side} in {count:,}" for side, count in sides.items() if count)
            finding = f"{found} of" if found else "as predicted in" + " all" * (len(table) > 1)
            subject = subject if len(table) > 1 else subject.removesuffix("s")
            worst = table.iloc[table["distance"].abs().argmax()]
            observed, low, high = (self._number(check, worst[name]) for name in ("observed", "low", "high"))
            lines[check] = {
                "the table is": f"{finding} {len(table):,} {subject}",
                "farthest": f"{shortened(worst.name[1])}: {observed}, predicted {low} to {high}",
            }
        return pd.DataFrame.from_dict(lines, orient="index")

    def is_share(self, check: str) -> bool:
        """Whether a check's numbers are shares, which read best as percentages."""
        return check == "zeros" or (check in ("mean", "spread") and not self.amounts)

    def __bool__(self) -> bool:
        return self.passes

    def __repr__(self) -> str:
        lines = [
            f"  {check:<12}{finding}"
            + f"\n{'':<14}{farthest}" * (check in self.misfits.index.unique("check"))
            for check, finding, farthest in self.summary.itertuples()
        ]
        return "\n".join([self.verdict, *lines, fill(self._legend, 100)])

    def _repr_html_(self) -> str:
        import pandas as pd

        with pd.option_context("display.max_colwidth", None):
            summary = self.summary.to_html(justify="left")
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{self.verdict}</b></p>{summary}'
            f"<p>{escape(self._legend)}</p></div>"
        )

    @property
    def _legend(self) -> str:
        sample = f", for {self.n_checked:,} of the {self.n_rows:,} rows" * (self.n_checked < self.n_rows)
        return (
            f"Ranges hold 95% of {self.n_simulations} simulated tables{sample}. Spread is the standard "
            "deviation over rows, and correlation is what is left after each row's own prediction."
        )

    def _number(self, check: str, value: float) -> str:
        if check == "correlation":
            return f"{value:+.2f}"
        return f"{100 * value:.3g}%" if self.is_share(check) else f"{float(f'{value:.3g}'):g}"
