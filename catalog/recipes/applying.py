"""The one way to apply recipes, for `apply`, `exec` and the framework adapters.

Every recipe that is given ends up either applied, or among the misses with a reason. A recipe's
flags reach the whole file, so they are refused when they would change a kernel that has a recipe
of its own. Any other kernel that they change is named.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from catalog.base.errors import CatalogError, CompilerBreakdownError, CompilerError, RecipeError
from catalog.code import names
from catalog.code.editing import KernelEditor
from catalog.code.ptx import Function, Module
from catalog.compilers.compiler import Compiler
from catalog.compilers.machine_code import MachineCode
from catalog.compilers.ptxas import PtxasInput
from catalog.controls import rendering
from catalog.controls.registry import describe
from catalog.recipes import acf
from catalog.recipes.notices import Problem, miss
from catalog.recipes.toolchain import mismatches, ptxas_of
from catalog.schema.recipe import Recipe, Tool


@dataclass(frozen=True)
class Applied:
    """What became of the recipes for one run of ptxas."""

    # By applied recipe. All share one cubin, and each has its recipe's kernel as its `entry`.
    code: dict[Path, MachineCode]
    misses: dict[Path, str]  # why each of the others was not applied
    others_changed: list[str]  # the kernels without a recipe whose code changed

    @property
    def whole(self) -> MachineCode | None:
        """The code to use in place of the build's own, if any recipe was applied."""
        return next(iter(self.code.values()), None)

    def problems(self, recipes: Mapping[Path, Recipe]) -> list[Problem]:
        """The recipes that missed, and those that no longer give the code that was measured."""
        problems = [miss(path, reason) for path, reason in self.misses.items()]
        for path, code in self.code.items():
            if recipes[path].fingerprint not in (None, code.fingerprint):
                cause = (
                    f"{path} no longer gives the code that was measured: its source, a header or a "
                    "compiler argument has changed."
                )
                problems.append(Problem(cause, "It was applied"))
        return problems


class _FileSettings(NamedTuple):
    """The part of a recipe that cannot be confined to one kernel."""

    ptxas: Compiler
    flags: tuple[str, ...] = ()
    acf: bytes | None = None


@dataclass(frozen=True, eq=False)
class _PreparedRecipe:
    """A recipe that fits the build, turned into PTX edits and settings for the whole file."""

    path: Path
    entry: Function | None
    editors: list[KernelEditor]
    settings: _FileSettings

    @property
    def entries(self) -> list[Function]:
        return [editor.entry for editor in self.editors]


def apply_recipes(
    recipes: Mapping[Path, Recipe],
    ptxas_input: PtxasInput,
    frontend: Tool | None,
    usual_ptxas: Compiler,
) -> Applied:
    """Assemble PTX with recipes applied. Each must name one of its kernels, or none to mean all.

    `frontend` made the PTX, and `usual_ptxas` is the one that the build would run. If the PTX does
    not assemble even without a recipe, that is a `CompilerError`.
    """
    return _Application(ptxas_input, usual_ptxas).run(recipes, frontend)


def entry_for(recipe: Recipe, module: Module) -> Function | None:
    """The kernel that a recipe names, if the module has exactly one that it could mean."""
    entries = entries_named(recipe, module)
    return entries[0] if len(entries) == 1 else None


def entries_named(recipe: Recipe, module: Module) -> list[Function]:
    """The kernels that a recipe may mean. One written by hand may shorten the signature."""
    if not recipe.kernel:
        return []
    if exact := module.by_signature.get(names.signature(recipe.kernel)):
        return [exact]
    if recipe.fingerprint:
        return []
    return [module.entries[symbol] for symbol in names.matching(recipe.kernel, module.entries)]


class _Application:
    """One call of `apply_recipes`. It gathers the misses, and runs ptxas once for each choice."""

    def __init__(self, ptxas_input: PtxasInput, usual_ptxas: Compiler) -> None:
        self._input = ptxas_input
        self._plain_settings = _FileSettings(usual_ptxas)
        self._misses: dict[Path, str] = {}
        self._assembled: dict[object, MachineCode] = {}

    def run(self, recipes: Mapping[Path, Recipe], frontend: Tool | None) -> Applied:
        prepared = self._prepare_all(recipes, frontend)
        try:
            chosen, code = self._choose(prepared)
        except CompilerBreakdownError:
            raise
        except CompilerError:
            self._assemble([], self._plain_settings)  # if this fails too, no recipe is to blame
            chosen, code = self._choose(list(filter(self._assembles_alone, prepared)))
        if code is None:
            return Applied({}, self._misses, [])
        code_by_recipe = {recipe.path: replace(code, entry=recipe.entry) for recipe in chosen}
        return Applied(code_by_recipe, self._misses, self._others_changed(chosen, code))

    def _prepare_all(
        self, recipes: Mapping[Path, Recipe], frontend: Tool | None
    ) -> list[_PreparedRecipe]:
        """Prepare each recipe that fits, one for a kernel at most. The others become misses."""
        prepared: dict[Function | None, _PreparedRecipe] = {}
        # A recipe for the whole file comes last, and leaves alone the kernels that have their own.
        for path, recipe in sorted(recipes.items(), key=lambda item: item[1].kernel is None):
            entry = entry_for(recipe, self._input.module)
            try:
                if entry in prepared:
                    raise RecipeError(f"{prepared[entry].path} is for the same kernel.")
                prepared[entry] = self._prepare(path, recipe, frontend, prepared)
            except CompilerBreakdownError:
                raise
            except CatalogError as error:
                self._misses[path] = str(error)
        return list(prepared.values())

    def _prepare(
        self, path: Path, recipe: Recipe, frontend: Tool | None, taken: Collection[Function | None]
    ) -> _PreparedRecipe:
        """Prepare one recipe, or raise why it does not fit. `taken` are kernels that have one."""
        ptxas_input = self._input
        entry = entry_for(recipe, ptxas_input.module)
        if recipe.kernel and entry is None:
            raise RecipeError(f"There is no kernel {recipe.kernel} any more.")
        if problems := mismatches(
            recipe, frontend, ptxas_input.architecture, ptxas_input.relocatable
        ):
            raise RecipeError(" ".join(problems))
        if entry:
            entries = [entry]
        else:
            entries = [
                kernel for kernel in ptxas_input.module.entries.values() if kernel not in taken
            ]
        for key, value in recipe.controls.items():
            if obstacle := describe(key, value).obstacle(ptxas_input, entries):
                raise RecipeError(f"{key} cannot be applied here: {obstacle}.")
        settings = _FileSettings(
            ptxas_of(recipe, self._plain_settings.ptxas),
            tuple(rendering.stage_flags(recipe.controls, "ptxas")),
            acf.beside(path, recipe.acf_sha256),
        )
        editors = rendering.edit_kernels(
            recipe.controls, entries, ptxas_input.architecture, recipe.block
        )
        prepared = _PreparedRecipe(path, entry, editors, settings)
        self._require_every_edit(prepared, recipe)
        return prepared

    def _require_every_edit(self, prepared: _PreparedRecipe, recipe: Recipe) -> None:
        """Refuse a recipe with an edit that reaches no kernel, unless it was measured that way."""
        reasons = prepared.editors[0].left_out if prepared.editors else {}
        unapplied = []
        for key in reasons:
            if all(key in editor.left_out for editor in prepared.editors):
                unapplied.append(key)
        if recipe.kernel is None and recipe.source is None:
            # It is for every file of a build, and some have no access for a cache hint to go on.
            unapplied = [
                key
                for key in unapplied
                if not describe(key, recipe.controls[key]).depends_on_caches
            ]
        if not unapplied:
            return
        # Another control, or a macro, may still change the code.
        has_other_effects = len(unapplied) < len(recipe.controls) or recipe.parameters
        # If the rest of the recipe gives the measured code, these edits were left out then too.
        if recipe.fingerprint and has_other_effects:
            code = replace(self._assemble([prepared], prepared.settings), entry=prepared.entry)
            if code.fingerprint == recipe.fingerprint:
                return
        raise RecipeError(f"{unapplied[0]} cannot be applied here: {reasons[unapplied[0]]}.")

    def _choose(
        self, prepared: list[_PreparedRecipe]
    ) -> tuple[list[_PreparedRecipe], MachineCode | None]:
        """The recipes that can be applied together, and their code. The others become misses.

        Those that only edit PTX always can. The others are grouped by their flags, ptxas and
        controls file. These reach the whole file, so at most one group can be applied.
        """
        groups: defaultdict[_FileSettings, list[_PreparedRecipe]] = defaultdict(list)
        for recipe in prepared:
            groups[recipe.settings].append(recipe)
        without_flags = groups.pop(self._plain_settings, [])
        chosen = without_flags
        settings = self._plain_settings
        for group_settings, group in groups.items():
            rivals = [recipe for recipe in prepared if recipe not in group]
            if settings != self._plain_settings:
                reason = f"{chosen[-1].path} needs other flags, and flags reach every kernel."
            elif harmed := self._harmed_rival(rivals, without_flags, group):
                reason = f"Its flags would also change the kernel of {harmed.path}."
            else:
                chosen = without_flags + group
                settings = group_settings
                continue
            self._misses |= {recipe.path: reason for recipe in group}
        if not chosen:
            return [], None
        return chosen, self._assemble(chosen, settings)

    def _harmed_rival(
        self,
        rivals: list[_PreparedRecipe],
        without_flags: list[_PreparedRecipe],
        group: list[_PreparedRecipe],
    ) -> _PreparedRecipe | None:
        """One of `rivals`, the recipes outside `group`, whose kernel the group's flags change."""
        if not rivals:
            return None
        before = self._assemble(without_flags, self._plain_settings)
        after = self._assemble(without_flags + group, group[0].settings)
        changed = set(after.changed_since(before, besides=()))
        for rival in rivals:
            if any(entry.signature in changed for entry in rival.entries):
                return rival
        return None

    def _assembles_alone(self, prepared: _PreparedRecipe) -> bool:
        """Whether ptxas accepts one recipe by itself. If not, the recipe becomes a miss."""
        self._misses.pop(prepared.path, None)  # the `_choose` that failed may have made it a miss
        try:
            self._assemble([prepared], prepared.settings)
        except CompilerBreakdownError:
            raise
        except CompilerError as error:
            self._misses[prepared.path] = f"With it, {error}"
        return prepared.path not in self._misses

    def _others_changed(self, chosen: list[_PreparedRecipe], code: MachineCode) -> list[str]:
        """The kernels without a recipe whose code differs from the plain build's."""
        tuned = [entry for recipe in chosen for entry in recipe.entries]
        has_flags = any(recipe.settings != self._plain_settings for recipe in chosen)
        # Under -rdc, the functions that other files can call count as others too.
        has_others = len(tuned) < len(self._input.module.entries) or self._input.relocatable
        # An edit stays inside its kernel, unless that shares a function with another.
        if has_others and (has_flags or any(entry.callees for entry in tuned)):
            return code.changed_since(self._assemble([], self._plain_settings), besides=tuned)
        return []

    def _assemble(self, prepared: list[_PreparedRecipe], settings: _FileSettings) -> MachineCode:
        key = tuple(prepared), settings
        if key not in self._assembled:
            editors = [editor for recipe in prepared for editor in recipe.editors]
            self._assembled[key] = rendering.assemble(
                settings.ptxas, self._input, editors, settings.flags, acf=settings.acf
            )
        return self._assembled[key]
