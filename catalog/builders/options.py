"""The options that a compiler lists, and the values that it lists for them."""

import re
from dataclasses import dataclass

_MOST_VALUES = 16
_NAME = r"[A-Za-z][A-Za-z0-9_-]*"


@dataclass(frozen=True)
class Option:
    name: str
    values: tuple[str, ...] | None  # empty for a switch; None where they are not listed


def from_nvidia_help(text: str) -> list[Option]:
    """Read the help of ptxas or nvcc, in which each option starts a line."""
    found = re.findall(rf"(?m)^--({_NAME})(.*)\n((?:(?:[ \t].*)?\n)*)", text + "\n")
    return _unique(
        [_option(name, re.split(r"\(-|\s--", rest)[0], body) for name, rest, body in found]
    )


def from_indented_help(text: str) -> list[Option]:
    """Read help with indented options, as LLVM's tools and clap print it."""
    pattern = (
        rf"(?m)^ {{1,8}}(?:-\w, +)?(?:--({_NAME})|-(\w)\b)([= ]<[^>]*>+)?(.*)\n((?:\s+=.*\n)*)"
    )
    return _unique(
        [
            Option(long or short, tuple(re.findall(r"(?m)^\s+=([\w.-]+)", listed)))
            if listed
            else _option(long or short, argument, rest)
            for long, short, argument, rest, listed in re.findall(pattern, text + "\n")
            if "Alias for" not in rest
        ]
    )


def from_nvrtc_header(text: str) -> list[Option]:
    section = text.partition(r"\defgroup options")[2].partition("*/")[0]
    found = re.findall(rf"(?m)^ \* +- +\\c +--({_NAME})(=\S+| +\\[<c] ?\S+)?", section)
    return _unique([_option(name, argument, "") for name, argument in found])


def _option(name: str, argument: str, description: str) -> Option:
    argument = (
        argument.strip(" =<>{}[]\\n") if argument.endswith("\\n") else argument.strip(" =<>{}[]")
    )
    allowed = re.search(
        r"(?s)(?:Allowed values for this option|possible values):(.*?)[.\]]\s*$", description, re.M
    )
    if span := re.fullmatch(r"(\d+)(?:\.\.|-)(\d+)", argument):
        numbers = range(int(span[1]), int(span[2]) + 1)
        return Option(
            name, tuple(map(str, numbers)) if len(numbers) <= _MOST_VALUES else span.groups()
        )
    if allowed or "|" in argument:
        return Option(
            name, tuple(re.findall(r"[\w.+-]+", allowed[1] if allowed else argument))[:_MOST_VALUES]
        )
    return Option(name, None if argument else ())


def _unique(options: list[Option]) -> list[Option]:
    return list({option.name: option for option in options}.values())
