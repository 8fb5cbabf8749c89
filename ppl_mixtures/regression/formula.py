"""Turns a formula and a table of covariates into a design, and gives new rows the same coding."""

import copy
import re
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import formulaic
import numpy as np
import pandas as pd
from formulaic.errors import FormulaicError
from formulaic.parser.types import Factor, Term
from formulaic.transforms import C
from jaxtyping import Float

from ppl_mixtures.regression.design import Design
from ppl_mixtures.regression.expressions import State, compute
from ppl_mixtures.tables.table import describe_input_row
from ppl_mixtures.trees.names import listing

Level = str | float | int

RANDOM_INTERCEPT = re.compile(r"(?:^|\+)\s*\(\s*1\s*\|([^()|]+)\)\s*(?=\+|$)")
COLLINEAR = 1e-7
"""A column is collinear if less than this share of its spread is left after the earlier columns."""
MAX_LEVELS = 500
"""Of a category, each of whose levels takes a column of the design matrix."""


@dataclass(frozen=True, eq=False)
class Coding:
    """A formula, with all that it learned from the fitted rows.

    Attributes
    ----------
    formula
        The text.
    terms
        The names of the design matrix's columns, `Intercept` first.
    variables
        The covariates that the terms read.
    state
        What the transforms learned.
    categories
        The levels of each categorical factor.
    groupings
        The levels of each grouping with random intercepts, the largest last.
    basis
        The design matrix times this has orthonormal columns on the fitted rows. It also turns their
        coefficients into those of `terms`.
    """

    formula: str
    terms: list[str] = field(default_factory=list)
    variables: list[str] = field(default_factory=list)
    state: State = field(default_factory=dict)
    categories: dict[str, list[Level]] = field(default_factory=dict)
    groupings: dict[str, list[Level]] = field(default_factory=dict)
    basis: Float[np.ndarray, "terms terms"] = field(default_factory=lambda: np.eye(1))

    @classmethod
    def learn(cls, formula: str, covariates: pd.DataFrame) -> tuple[Self, Design]:
        """The coding of these rows, and their design."""
        coding = cls(formula)
        terms, groupings = _parse(formula)
        matrix, names = coding._matrix(terms, covariates)
        levels = {name: _levels(_group_labels(name, covariates)) for name in groupings}
        for name, found in levels.items():
            if not 1 < len(found) < len(covariates):
                raise ValueError(
                    f"(1|{name}) has {len(found):,} levels in {len(covariates):,} rows. Random intercepts "
                    "need two levels or more, and some level with more than one row; drop the term."
                )
        levels = dict(sorted(levels.items(), key=lambda item: len(item[1])))
        coding = replace(coding, terms=names, groupings=levels, basis=_orthonormal_basis(matrix, names))
        return coding, coding._design(matrix, covariates)

    def design(self, covariates: pd.DataFrame) -> Design:
        """The design of any rows. A grouping's column may be left out, and then its intercepts are zero."""
        matrix, names = copy.deepcopy(self)._matrix(_parse(self.formula)[0], covariates)
        if names != self.terms:
            raise ValueError(
                f"These covariates give the terms {listing(names)}, but the fit has {listing(self.terms)}; "
                "give each column the type that it had, numbers or categories."
            )
        return self._design(matrix, covariates)

    def _design(self, matrix: Float[np.ndarray, "rows terms"], covariates: pd.DataFrame) -> Design:
        levels = tuple(
            pd.Index(fitted, object).get_indexer(_group_labels(name, covariates))
            if set(name.split(":")) <= set(covariates.columns)
            else np.full(len(matrix), -1)
            for name, fitted in self.groupings.items()
        )
        return Design(matrix @ self.basis, levels, tuple(map(len, self.groupings.values())))

    def _matrix(
        self, terms: list[Term], covariates: pd.DataFrame
    ) -> tuple[Float[np.ndarray, "rows terms"], list[str]]:
        """formulaic's design matrix. It only looks up factors that were computed here, and runs nothing."""
        factors = {f.expr: f for term in terms for f in term.factors if f.eval_method.value != "literal"}
        values = {name: self._factor(factor, covariates) for name, factor in factors.items()}
        lookups = [
            Term(Factor(f.expr, eval_method="lookup") if f.expr in factors else f for f in term.factors)
            for term in terms
        ]
        spec = formulaic.ModelSpec(
            formula=formulaic.SimpleFormula(lookups),
            output="numpy",
            na_action="ignore",  # type: ignore[arg-type]
            encoder_state={
                name: (Factor.Kind.CATEGORICAL, {"categories": levels})
                for name, levels in self.categories.items()
            },
        )
        try:
            result = spec.get_model_matrix(pd.DataFrame(index=range(len(covariates))), context=values)
        except (FormulaicError, ValueError, TypeError) as error:
            raise ValueError(f"The formula {self.formula!r} does not suit the covariates: {error}") from error
        matrix, names = np.asarray(result, float), list(result.model_spec.column_names)
        if len(faults := np.argwhere(~np.isfinite(matrix))):
            row, column = faults[0]
            raise ValueError(
                f"The term {names[column]!r} is {matrix[row, column]} at "
                f"{describe_input_row(row, covariates.index)}; correct the covariate or drop the row."
            )
        return matrix, names

    def _factor(self, factor: Factor, covariates: pd.DataFrame) -> Any:
        """A factor's values. The levels of a categorical one are noted at first, and checked afterwards."""
        name, column = factor.expr, partial(self._variable, covariates)
        try:
            values = (
                column(name) if factor.eval_method.value == "lookup" else compute(name, column, self.state)
            )
        except (ValueError, TypeError, SyntaxError, LookupError, ArithmeticError) as error:
            raise ValueError(f"In the term {name!r}: {error}") from error
        if np.shape(values)[:1] != (len(covariates),) and not hasattr(values, "keys"):
            raise ValueError(
                f"The term {name!r} does not give one value for each row; use a covariate in it."
            )
        marked = getattr(values, "__formulaic_metadata__", None)
        if (marked is None and np.asarray(values).dtype.kind not in "biuf") or _is_categorical(values):
            values = values if marked else C(pd.Series(values))
        elif marked is None or marked.kind is not Factor.Kind.CATEGORICAL:
            return values
        labels = pd.Series(values.__wrapped__)
        levels = self.categories.setdefault(name, _levels(labels))
        if len(levels) < 2:
            raise ValueError(f"{name!r} is {listing(levels)} in every row, so it has no effect; drop it.")
        if len(levels) > MAX_LEVELS:
            raise ValueError(
                f"{name!r} has {len(levels):,} levels, past the limit of {MAX_LEVELS}. Write it as "
                f"(1|{name}), or check that numbers were not read as text."
            )
        if len(unseen := np.flatnonzero(~labels.isin(levels))):
            raise ValueError(
                f"{name!r} is {listing(labels.iloc[unseen[:1]].tolist())} at "
                f"{describe_input_row(unseen[0], covariates.index)}, a level that the fit never saw; it saw "
                f"{listing(levels)}. Drop the row, or fit (1|{name}), which allows new levels."
            )
        return values

    def _variable(self, covariates: pd.DataFrame, name: str) -> pd.Series:
        values = _column(covariates, name)
        if values.dtype.kind in "mM":
            raise ValueError(f"{name!r} holds times; give them as numbers, such as days, or as text.")
        if name not in self.variables:
            self.variables.append(name)
        return values


def _parse(formula: str) -> tuple[list[Term], list[str]]:
    """The fixed terms, and the groupings with random intercepts. `a/b` stands for `a` and `a:b`."""
    if not isinstance(formula, str):
        raise ValueError(f"A formula is text, such as 'depth + site', and not {formula!r:.80}.")
    text, groupings = formula.strip().removeprefix("~"), []
    for match in RANDOM_INTERCEPT.finditer(text):
        nested = [":".join(name.strip(" `") for name in part.split(":")) for part in match[1].split("/")]
        groupings += [":".join(nested[: depth + 1]) for depth in range(len(nested))]
    try:
        parsed = formulaic.Formula(RANDOM_INTERCEPT.sub("", text).strip(" +") or "1")
    except (FormulaicError, SyntaxError) as error:
        if "|" not in text:
            raise ValueError(f"The formula {formula!r} cannot be read: {error}") from error
        parsed = None
    if not isinstance(parsed, formulaic.SimpleFormula):
        raise ValueError(
            f"The formula {formula!r} cannot have that '~' or '|'. Give the right-hand side alone, as in "
            "'depth + (1|core)', and the precision's terms as precision=. Random slopes are not supported."
        )
    if "1" not in map(str, parsed):
        raise ValueError(
            f"The formula {formula!r} has no intercept, and effects are changes from one; drop the 0 or -1."
        )
    return list(parsed), groupings


def _column(covariates: pd.DataFrame, name: str) -> pd.Series:
    """A covariate with no missing value, numbered from 0. Numbers come as NumPy's, and labels as objects."""
    if name not in covariates.columns:
        raise ValueError(
            f"The covariates have no column {name!r}; they have {listing(list(covariates.columns))}. Put a "
            "name that has spaces or signs in backticks."
        )
    values = covariates[name].reset_index(drop=True)
    if len(missing := np.flatnonzero(values.isna())):
        raise ValueError(
            f"The covariate {name!r} is missing at {describe_input_row(missing[0], covariates.index)}; fill "
            "it in, or drop the row from both tables."
        )
    if _is_categorical(values):
        values = values.cat.remove_unused_categories()
        # Such levels as the intervals of `pd.cut` become text, which a saved file can hold.
        return values.cat.rename_categories(lambda level: level if isinstance(level, Level) else str(level))
    return pd.Series(values.to_numpy()).infer_objects()


def _is_categorical(values: object) -> bool:
    return isinstance(getattr(values, "dtype", None), pd.CategoricalDtype)


def _group_labels(grouping: str, covariates: pd.DataFrame) -> pd.Series:
    first, *others = (_column(covariates, name) for name in grouping.split(":"))
    if others or first.dtype.kind in "mM":
        return pd.concat([first, *others], axis=1).astype(object).map(_as_text).agg(":".join, axis=1)
    return first


def _as_text(label: object) -> str:
    """A label that is a whole number reads the same whether its column holds integers or floats."""
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)


def _levels(labels: pd.Series) -> list[Level]:
    """The labels that occur, in the order of a pandas Categorical, or else sorted."""
    return list(pd.Categorical(labels).remove_unused_categories().categories.tolist())


def _orthonormal_basis(
    matrix: Float[np.ndarray, "rows terms"], names: list[str]
) -> Float[np.ndarray, "terms terms"]:
    """The upper triangular matrix that makes the columns orthogonal, with a mean square of one."""
    n_rows, n_terms = matrix.shape
    if n_rows <= n_terms:
        raise ValueError(
            f"The formula has {n_terms} terms ({listing(names)}) for {n_rows} rows, so nothing is left to "
            "measure the noise by; use fewer terms, and check that numbers were not read as text."
        )
    standardize = np.eye(n_terms)
    standardize[0, 1:] = -matrix[:, 1:].mean(0)
    centered = matrix @ standardize
    spread = np.sqrt((centered**2).mean(0))
    if len(constant := np.flatnonzero(spread <= 1e-14 * abs(matrix).max(0))):
        raise ValueError(
            f"The term {names[constant[0]]!r} is {matrix[0, constant[0]]:g} in every row, so it has no "
            "effect; drop it. In an interaction, this is a combination of levels that never occurs."
        )
    triangle = np.linalg.qr(centered / spread, "r") / np.sqrt(n_rows)
    if len(dependent := np.flatnonzero(abs(triangle.diagonal()) < COLLINEAR)):
        k = dependent[0]
        uses = np.flatnonzero(abs(np.linalg.solve(triangle[:k, :k], triangle[:k, k])) > 1e-6)
        raise ValueError(
            f"The term {names[k]!r} is collinear with {listing([names[j] for j in uses])}, so their effects "
            "cannot be told apart; drop one of them."
        )
    return standardize / spread @ np.linalg.inv(triangle * np.sign(triangle.diagonal())[:, None])
