"""Computes the expressions in a formula, such as `log(depth + 1)`, without running them as Python.

formulaic would hand them to `eval`. A formula may come from a file that someone else saved, so here its
syntax tree is walked instead, and only arithmetic and the functions listed below can be reached.
"""

import ast
import operator
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS

State = dict[str, dict[str, Any]]
"""What each call learned from the fitted rows, such as a spline's knots, by the text of the call."""

_LOGS = ("exp", "exp2", "log", "log1p", "log2", "log10")
_ELEMENTWISE = (*_LOGS, "abs", "sqrt", "square", "sin", "cos", "tanh", "minimum", "maximum", "clip", "where")
_CONTRASTS = ("treatment", "sum", "helmert", "diff", "poly", "SAS")
LEARNING = ("bs", "cc", "cr", "cs", "center", "poly", "scale", "standardize")
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{prefix + name: getattr(np, name) for prefix in ("", "np.") for name in _ELEMENTWISE},
    **{f"contr.{name}": getattr(TRANSFORMS["contr"], name) for name in _CONTRASTS},
    **{name: TRANSFORMS[name] for name in (*LEARNING, "C", "I", "Treatment", "Sum", "Helmert", "Diff")},
}
CONSTANTS = {"np.pi": np.pi, **{name: FUNCTIONS[name] for name in FUNCTIONS if name.startswith("contr.")}}
CONSTANTS |= {name: FUNCTIONS[name] for name in ("Treatment", "Sum", "Helmert", "Diff")}
OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.float_power,
    ast.USub: operator.neg,
    ast.BitAnd: np.logical_and,
    ast.BitOr: np.logical_or,
    ast.Invert: np.logical_not,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


def compute(expression: str, column: Callable[[str], pd.Series], state: State) -> Any:
    """The value of an expression, whose names `column` looks up. New calls add what they learn to `state`."""

    def value(node: ast.AST) -> Any:
        match node:
            case ast.Constant(constant):
                return constant
            case ast.List(items) | ast.Tuple(items):
                return [value(item) for item in items]
            case ast.Name() | ast.Attribute() if ast.unparse(node) in CONSTANTS:
                return CONSTANTS[ast.unparse(node)]
            case ast.Name(name) | ast.Call(ast.Name("Q"), [ast.Constant(str(name))], []):
                return column(name)
            case ast.UnaryOp(sign, operand) if type(sign) in OPERATORS:
                return OPERATORS[type(sign)](value(operand))
            case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]) if type(sign) in OPERATORS:
                return OPERATORS[type(sign)](value(left), value(right))
            case ast.Call(callee, arguments, keywords) if ast.unparse(callee) in FUNCTIONS:
                function = FUNCTIONS[ast.unparse(callee)]
                if ast.unparse(callee) in LEARNING:
                    function = partial(function, _state=state.setdefault(ast.unparse(node), {}))
                return function(*map(value, arguments), **{str(k.arg): value(k.value) for k in keywords})
        known = ", ".join(name for name in FUNCTIONS if "." not in name)
        raise ValueError(
            f"{ast.unparse(node)!r} is not allowed. A formula takes arithmetic, comparisons and the "
            f"functions {known}; compute anything else as a column of the covariates."
        )

    # Backticks quote a column's name, as Q("...") does.
    quoted = re.sub(r"`([^`]*)`", lambda match: f"Q({match[1]!r})", expression)
    with np.errstate(all="ignore"):  # The caller names the row that has no finite value.
        return value(ast.parse(quoted, mode="eval").body)
