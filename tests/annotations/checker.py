"""A type checker for jaxtyping's import hook that checks only arrays, and collects what it finds."""

import functools
import inspect
import types
import typing

import numpy as np
from jaxtyping import AbstractArray

MOST_CALLS = 30
"""The first calls of a function are checked, which keeps the inner loops quick."""

checked, violations = set(), {}


def array_options(annotation):
    """The members of an annotation that is made of array types and perhaps None; otherwise nothing."""
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    options = typing.get_args(annotation) if is_union else (annotation,)
    arrays = [each for each in options if isinstance(each, type) and issubclass(each, AbstractArray)]
    return options if arrays and len(options) == len(arrays) + (type(None) in options) else ()


def check_arrays(function):
    signature, name = inspect.signature(function), f"{function.__module__}.{function.__qualname__}"
    annotations = {key: each.annotation for key, each in signature.parameters.items()}
    expected = {
        key: array_options(each)
        for key, each in (annotations | {"return": signature.return_annotation}).items()
    }
    if not any(expected.values()):
        return function
    calls = iter(range(MOST_CALLS))

    def check(key, value):
        if expected[key] and not any(isinstance(value, option) for option in expected[key]):
            found = f"{type(value).__name__} {getattr(value, 'dtype', '')} {np.shape(value)}"
            violations.setdefault(f"{name}: {key}", f"{found} is not {expected[key][0].__name__}")

    @functools.wraps(function)
    def checking(*arguments, **keywords):
        if next(calls, None) is None:
            return function(*arguments, **keywords)
        checked.add(name)
        for key, value in signature.bind(*arguments, **keywords).arguments.items():
            if signature.parameters[key].kind is not inspect.Parameter.VAR_POSITIONAL:
                check(key, value)
        check("return", result := function(*arguments, **keywords))
        return result

    return checking
