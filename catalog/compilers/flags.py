"""Controls and application parameters as command-line arguments."""

import re
from collections.abc import Mapping

from catalog.base.errors import InputError
from catalog.schema.descriptions import Controls, describe, spell
from catalog.schema.recipe import Scalar
from catalog.schema.space import Stage


def stage_flags(controls: Controls, stage: Stage) -> list[str]:
    """The flags for one stage, when we run that stage ourselves."""
    flags = []
    for key, value in sorted(controls.items()):
        description = describe(key, value)
        if stage in description.stages:
            flags.append(f"--{key}" if description.is_switch else f"--{key}={spell(value)}")
    return flags


def command_flags(controls: Controls, compiler: str) -> list[str]:
    """The flags for a plain command line of one compiler."""
    if edits := inexpressible(controls, compiler):
        raise InputError(
            f"No {compiler} flag can express {', '.join(edits)}. Use `ciq-catalog exec` or "
            "`apply -o`, or tune again with --flags-only."
        )
    if compiler in ("ptxas", "tileiras"):
        return stage_flags(controls, "ptxas" if compiler == "ptxas" else "tileiras")
    own = stage_flags(controls, "frontend")
    # One option for each argument: NVRTC does not split them, and CMake drops repeated words.
    return own + [f"-Xptxas={flag}" for flag in stage_flags(controls, "ptxas") if flag not in own]


def inexpressible(controls: Controls, compiler: str) -> list[str]:
    reached = {compiler} if compiler in ("ptxas", "tileiras") else {"frontend", "ptxas"}
    return [
        key for key, value in controls.items() if reached.isdisjoint(describe(key, value).stages)
    ]


def macro_flags(parameters: Mapping[str, Scalar]) -> list[str]:
    flags = []
    for name, value in sorted(parameters.items()):
        flag = f"-D{name}={int(value) if isinstance(value, bool) else value}"
        if not re.fullmatch(r"-D[A-Za-z_]\w*=[\w.+-]+", flag, re.ASCII):
            raise InputError(
                f"The parameter {name}={value!r} cannot be a macro. Use a C name, and a value of "
                "letters, digits and _.+-"
            )
        flags.append(flag)
    return flags
