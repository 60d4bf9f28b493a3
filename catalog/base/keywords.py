"""Clear errors for the keywords of public functions."""

import difflib
import inspect
from collections.abc import Callable, Collection, Iterable
from functools import wraps
from typing import ParamSpec, TypeVar

from catalog.base.errors import KeywordError

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


def suggestion(wrong: str, known: Collection[str]) -> str:
    """A sentence that offers the name that was probably meant, or else lists them all."""
    if close := difflib.get_close_matches(wrong, known, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Choose from {', '.join(known)}."


def check_keywords(function: str, given: Iterable[str], known: Collection[str]) -> None:
    for keyword in given:
        if keyword not in known:
            raise KeywordError(
                f"{function}() takes no keyword {keyword!r}. {suggestion(keyword, known)}"
            )


def with_checked_keywords(
    function: Callable[_Parameters, _Result],
) -> Callable[_Parameters, _Result]:
    """Make a function answer a wrong keyword with a `CatalogError` that names the right one."""
    known = list(inspect.signature(function).parameters)

    @wraps(function)
    def checked(*args: _Parameters.args, **keywords: _Parameters.kwargs) -> _Result:
        check_keywords(function.__name__, keywords, known)
        return function(*args, **keywords)

    return checked
