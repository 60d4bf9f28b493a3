"""What the adapters share."""

import os
from collections.abc import Mapping
from pathlib import Path

from catalog.base.errors import InputError, TuningError
from catalog.code.cubin import Cubin
from catalog.compilers.build import Choice, Unit, build
from catalog.compilers.compiler import Compiler
from catalog.jobs.kernel import SearchOptions
from catalog.recipes.injection import Miss, inject, report, report_drift
from catalog.schema.recipe import Recipe, Tool, read_recipes

RecipeSource = Recipe | str | os.PathLike[str]


def load_recipes(source: RecipeSource) -> dict[Path, Recipe]:
    """From a result's recipe, a file or a folder."""
    return (
        {Path("The recipe"): source}
        if isinstance(source, Recipe)
        else read_recipes(Path(source).expanduser())
    )


def refuse_parameters(options: SearchOptions) -> None:
    if options.parameters:
        raise InputError(
            "Parameters are macros, which reach no framework's kernel. Choose such values with "
            "the framework's own autotuner first, and leave `parameters` out."
        )


def require_same_code(own_cubin: bytes, unit: Unit, ptxas: Compiler, framework: Tool) -> None:
    """The baseline must be the framework's own code, or a gain over it would mean nothing."""
    theirs, ours = Cubin(own_cubin), build(ptxas, unit, None, Choice()).elf
    if any(theirs.code_hash(kernel) != ours.code_hash(kernel) for kernel in theirs.kernels):
        raise TuningError(
            f"{ptxas} with {list(unit.ptxas_arguments)} does not give the code that {framework} "
            "does. Remove any hook or debug setting that changes how it compiles, "
            "or use a tested version."
        )


def tuned_cubin(
    recipes: Mapping[Path, Recipe], unit: Unit, framework: Tool, ptxas: Compiler, strict: bool
) -> bytes | None:
    """None: every recipe missed, that was said, and the framework's own code stands."""
    remaining = dict(recipes)
    while remaining:
        try:
            injected = inject(remaining, unit, framework, ptxas)
        except Miss as miss:
            report(str(miss), strict)
            del remaining[miss.path]
        else:
            report_drift(remaining, injected, strict)
            return injected.cubin
    return None
