"""Validation of the keywords that a public function forwards to another."""

import difflib
import functools
import inspect
from collections.abc import Callable, Sequence
from inspect import Parameter
from typing import Any


def restrict_keywords[**P, R](
    *targets: Callable[..., Any], extra_names: Sequence[str] = ()
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Restrict a function's `**options` to `extra_names` and the optional parameters of `targets`.

    Its signature then lists them, and any other keyword raises a TypeError that names it rather
    than the target that would have received it.
    """

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        signature = inspect.signature(function)
        parameters = {n: p for n, p in signature.parameters.items() if p.kind != p.VAR_KEYWORD}
        for target in targets:
            for name, parameter in inspect.signature(target).parameters.items():
                if parameter.default is not Parameter.empty:
                    parameters.setdefault(name, parameter.replace(kind=Parameter.KEYWORD_ONLY))
        for name in extra_names:
            parameters[name] = Parameter(name, Parameter.KEYWORD_ONLY, default=None)

        @functools.wraps(function)
        def call_function(*args: P.args, **keywords: P.kwargs) -> R:
            for name in keywords:
                if name not in parameters:
                    matches = difflib.get_close_matches(name, parameters, 1)
                    raise TypeError(
                        f"{function.__name__}() got an unexpected keyword argument {name!r}. "
                        + (f"Did you mean {matches[0]!r}? " if matches else "")
                        + f"Its parameters are {', '.join(parameters)}."
                    )
            return function(*args, **keywords)

        call_function.__dict__["__signature__"] = signature.replace(
            parameters=[*parameters.values()]
        )
        return call_function

    return decorate
