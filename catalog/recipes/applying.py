"""Rebuild the code that a recipe was measured with."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from catalog.base.errors import InputError, NotFoundError, RecipeError, warn
from catalog.compilers import discovery, flags
from catalog.compilers.build import Build, Choice, build
from catalog.compilers.compiler import Compiler
from catalog.compilers.program import Program, open_program
from catalog.recipes import acf
from catalog.schema.recipe import Recipe, Tool, read_recipe
from catalog.schema.versions import FRONTENDS

# The user's arguments that a recipe may repeat by itself: none names a file or a program.
_REPEATABLE = re.compile(
    r"-[DU][A-Za-z_]\w*(=[\w.+-]*)?|-O[0-3]|--?std=c\+\+\d\d|-m64|-v|-w|-c|-dc|-lineinfo|-G|-g"
    r"|--?(use_fast_math|restrict|generate-line-info|expt-relaxed-constexpr|(expt-)?extended-lambda)"
    r"|--?(default-device|forward-unknown-to-host-compiler|extra-device-vectorization)"
    r"|--?(ftz|fmad|prec-div|prec-sqrt|rdc|relocatable-device-code)=(true|false)"
    r"|(-Xptxas=)?(--?(maxrregcount|register-usage-level|opt-level)=\d{1,3}|-O[0-3]|-v)",
    re.ASCII,
)


@dataclass(frozen=True)
class Applied:
    build: Build
    baseline: Build
    matches: bool  # whether it is the very code that was measured
    others_changed: list[str]


def apply_recipe(
    recipe_path: Path,
    source: Path,
    *,
    compiler: Path | None = None,
    architecture: str | None = None,
    arguments: Sequence[str] = (),
    force: bool = False,
) -> Applied:
    recipe = read_recipe(recipe_path)
    program = program_for(recipe, source, compiler, architecture, arguments)
    problems = mismatches(
        recipe, program.frontend.tool if program.frontend else None, program.architecture
    )
    try:
        assembler = ptxas_of(
            recipe, program.ptxas, strictly=compiler is not None and not program.frontend
        )
    except RecipeError as error:
        assembler, problems = program.ptxas, [*problems, str(error)]
    if problems and not force:
        raise RecipeError(f"{' '.join(problems)} Tune again, or give --force.")
    if changed := recipe.source is not None and recipe.source.sha256 != program.source.sha256:
        warn(f"{source} has changed since it was tuned.")
    unit, entry = program.lower(recipe.controls, recipe.parameters)
    tuned = build(assembler, unit, entry, choice_of(recipe, recipe_path))
    matches = recipe.fingerprint == tuned.fingerprint
    if recipe.fingerprint and not matches:
        if not (changed or force):
            raise RecipeError(
                "This build does not have the recipe's fingerprint, although the source is the "
                "same: a header or a compiler argument differs. "
                "Restore it, tune again, or give --force."
            )
        warn("The code is not what was measured. Check it with `ciq-catalog check`, or tune again.")
    plain = build(program.ptxas, *program.lower({}, recipe.parameters), Choice())
    return Applied(tuned, plain, matches, others_changed(plain, tuned))


def program_for(
    recipe: Recipe,
    source: Path,
    compiler: Path | None,
    architecture: str | None,
    arguments: Sequence[str],
) -> Program:
    """The program as it was tuned: with the recipe's own compiler, if that is installed."""
    frontend = _cuda_frontend(recipe)
    return open_program(
        source,
        architecture,
        kernel=recipe.kernel,
        arguments=arguments or repeatable_arguments(recipe),
        compiler=compiler or own_compiler(recipe, source),
        frontend=frontend.name if frontend else "nvcc",
        default_architecture=lambda: recipe.architecture,
    )


def own_compiler(recipe: Recipe, source: Path) -> Path | None:
    """The exact build that was tuned, if it is installed."""
    tool = recipe.backend if source.suffix.lower() == ".ptx" else _cuda_frontend(recipe)
    found = discovery.installed(tool.name, tool.version) if tool else ()
    return next((compiler.path for _, compiler in found), None)


def uses_other_ptxas(recipe: Recipe) -> bool:
    frontend, backend = _cuda_frontend(recipe), recipe.backend
    return bool(
        frontend and backend and frontend.version.split(".")[:2] != backend.version.split(".")[:2]
    )


def repeatable_arguments(recipe: Recipe) -> list[str]:
    words = re.sub(r"(^|\0)(-[DU])\0", r"\1\2", "\0".join(recipe.arguments))
    words = re.sub(r"(^|\0)(-Xptxas|--?maxrregcount|--?std)\0", r"\1\2=", words)
    arguments = list(filter(None, words.split("\0")))
    if not all(map(_REPEATABLE.fullmatch, arguments)):
        raise RecipeError(
            f"The recipe was tuned with the compiler arguments {list(recipe.arguments)}. A recipe "
            "is never trusted with paths or unknown options: check them, and give them after `--`."
        )
    return arguments


def mismatches(recipe: Recipe, frontend: Tool | None, architecture: str) -> list[str]:
    problems = []
    if frontend and recipe.frontend and frontend != recipe.frontend:
        problems.append(f"The recipe is for {recipe.frontend}, and this is {frontend}.")
    if recipe.architecture not in (None, architecture):
        problems.append(f"The recipe is for {recipe.architecture}, and this is {architecture}.")
    return problems


def ptxas_of(recipe: Recipe, usual: Compiler, strictly: bool = False) -> Compiler:
    """A recipe may name another installed ptxas than the build's own."""
    if recipe.backend in (None, usual.tool):
        return usual
    problem = f"The recipe is for {recipe.backend}, and this is {usual}."
    if strictly or recipe.backend is None or recipe.backend.name != "ptxas":
        raise RecipeError(problem)
    try:
        return discovery.find("ptxas", recipe.backend.version)
    except NotFoundError:
        raise RecipeError(
            f"{problem} `ciq-catalog toolchain install {recipe.backend}` adds it."
        ) from None


def choice_of(recipe: Recipe, recipe_path: Path) -> Choice:
    return Choice(recipe.controls, recipe.block, acf.beside(recipe_path, recipe.acf_sha256))


def others_changed(plain: Build, tuned: Build) -> list[str]:
    before = {e.signature: plain.fingerprint_of(e) for e in plain.unit.module.entries.values()}
    others = [e for e in tuned.unit.module.entries.values() if e not in tuned.entries]
    return [
        entry.signature
        for entry in others
        if before.get(entry.signature) != tuned.fingerprint_of(entry)
    ]


def recipe_flags(recipe: Recipe, compiler: str | None) -> list[str]:
    """A flags-only recipe, for a plain command line. Defaults to the compiler that was tuned."""
    tuned_with = [tool.name for tool in (recipe.frontend, recipe.backend) if tool]
    compiler = compiler or next(
        (n for n in tuned_with if n in ("nvcc", "nvrtc", "tileiras")), "ptxas"
    )
    if recipe.acf_sha256:
        raise InputError(
            "Flags cannot carry this recipe's controls file. Use `ciq-catalog exec` or `apply -o`."
        )
    if uses_other_ptxas(recipe) and compiler != "ptxas":
        raise InputError(
            f"No flag makes {recipe.frontend} use {recipe.backend}. Use `ciq-catalog exec`."
        )
    macros = flags.macro_flags(recipe.parameters)
    if compiler in ("ptxas", "tileiras") and macros and recipe.frontend:
        raise InputError(
            f"{compiler} takes no macros, and this recipe sets some. Ask for nvcc's flags."
        )
    return flags.command_flags(recipe.controls, compiler) + (
        macros if compiler in FRONTENDS else []
    )


def _cuda_frontend(recipe: Recipe) -> Tool | None:
    return recipe.frontend if recipe.frontend and recipe.frontend.name in FRONTENDS else None
