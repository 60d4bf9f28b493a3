"""Apply recipes at the ptxas step of someone else's build: nvcc's, or a framework's."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from catalog.base.errors import CatalogError, RecipeError, warn
from catalog.code.ptx import Function
from catalog.compilers import editor, ptxas
from catalog.compilers.build import Build, Choice, Unit, build
from catalog.compilers.compiler import Compiler
from catalog.compilers.flags import stage_flags
from catalog.recipes import applying
from catalog.schema.recipe import Recipe, Tool

_warned: set[str] = set()


class Miss(RecipeError):
    """One recipe is meant for this build, and cannot be applied to it."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"{path} was not applied. {reason}")
        self.path = path


@dataclass(frozen=True)
class Injected:
    cubin: bytes
    log: str
    fingerprints: dict[Path, str]


def report(message: str, strict: bool, outcome: str = "Building the baseline") -> None:
    """A recipe never misses silently."""
    if strict:
        raise RecipeError(f"{message} Tune again, or remove the recipe.")
    if message not in _warned:
        _warned.add(message)
        warn(f"{message} {outcome}; tune again to be rid of this warning.")


def entry_for(recipe: Recipe, unit: Unit) -> Function | None:
    return next((e for e in unit.module.entries.values() if e.signature == recipe.kernel), None)


def inject(recipes: Mapping[Path, Recipe], unit: Unit, frontend: Tool, usual: Compiler) -> Injected:
    """One cubin with all the recipes in it. Each must name a kernel of this unit, or none."""
    first_path, first = next(iter(recipes.items()))
    edited = unit
    for path, recipe in recipes.items():
        try:
            _check(recipe, first, unit, frontend)
            assembler, choice = applying.ptxas_of(recipe, usual), applying.choice_of(recipe, path)
            entries = list(filter(None, [entry_for(recipe, edited)]))
            text = editor.edit(
                edited.module, entries, choice.controls, choice.block, ptxas.ptx_version(assembler)
            )
            edited = Unit(text, unit.architecture, unit.ptxas_arguments)
        except CatalogError as error:
            raise Miss(path, str(error)) from None
    shared = {k: v for k, v in first.controls.items() if not k.startswith("ptx.")}
    try:
        whole = build(assembler, edited, None, Choice(shared, None, choice.acf))
    except CatalogError as error:
        raise Miss(first_path, str(error)) from None
    return Injected(
        whole.cubin,
        whole.log,
        {path: _fingerprint(whole, recipe) for path, recipe in recipes.items()},
    )


def report_drift(recipes: Mapping[Path, Recipe], injected: Injected, strict: bool) -> None:
    for path, recipe in recipes.items():
        if recipe.fingerprint not in (None, injected.fingerprints[path]):
            cause = "its source, a header or a compiler argument has changed"
            report(
                f"{path} no longer gives the code that was measured: {cause}.",
                strict,
                "It was applied",
            )


def _check(recipe: Recipe, first: Recipe, unit: Unit, frontend: Tool) -> None:
    if problems := applying.mismatches(recipe, frontend, unit.architecture):
        raise RecipeError(" ".join(problems))
    if recipe.relocatable != unit.relocatable:
        raise RecipeError(
            f"It was tuned with -rdc={str(recipe.relocatable).lower()}, unlike this build."
        )
    if recipe is not first and recipe.kernel == first.kernel:
        raise RecipeError("Another recipe is for the same kernel.")
    if _file_wide(recipe) != _file_wide(first):
        raise RecipeError(
            "Another recipe for this file needs other flags, and flags reach every kernel."
        )


def _file_wide(recipe: Recipe) -> object:
    return stage_flags(recipe.controls, "ptxas"), recipe.backend, recipe.acf_sha256


def _fingerprint(whole: Build, recipe: Recipe) -> str:
    entry = entry_for(recipe, whole.unit)
    return whole.fingerprint_of(entry) if entry else whole.fingerprint
