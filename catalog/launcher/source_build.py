"""The recipes of one source while nvcc compiles it: which fit, and what to do at each ptxas call.

All that can be known before the compile is settled then, so an unfit recipe costs nothing.
"""

import shlex
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from catalog.advisories.knowledge import Knowledge
from catalog.base.errors import CatalogError, RecipeError
from catalog.client.advisories import knowledge_at_hand
from catalog.code import occupancy
from catalog.compilers.machine_code import MachineCode
from catalog.compilers.ptxas import PtxasCall, PtxasInput
from catalog.compilers.toolkit import Toolkit
from catalog.controls import rendering
from catalog.recipes import acf
from catalog.recipes.advised import advised_against
from catalog.recipes.applying import Applied, apply_recipes, entries_named, entry_for
from catalog.recipes.choosing import distance, needless, why_unfit
from catalog.recipes.matching import Kinship, Match, Matcher
from catalog.recipes.notices import Problem, miss, tune_from
from catalog.recipes.toolchain import ptxas_of
from catalog.schema.recipe import Recipe


class Assembled(NamedTuple):
    """Our part in one ptxas call. Without a cubin, the real ptxas is to do its usual work."""

    cubin: bytes | None
    log: str  # what ptxas itself had to say
    problems: list[Problem]
    remarks: list[str]


class SourceBuild:
    """One source of a command, with the recipes that concern it.

    Call `screen` once before nvcc runs, and then `assemble` for each architecture.
    """

    def __init__(self, matcher: Matcher) -> None:
        self.source = matcher.source
        self.matches = matcher.matches
        self.frontend_flags: list[str] = []  # the macros and flags that this source is to get
        self.was_assembled = False
        self.applied: list[Path] = []
        self.offered = matcher.recipe_paths  # every recipe of the folder, matching or not
        self._matcher = matcher
        # Why a recipe will miss, should its kernel turn up.
        self._unfit_reasons: dict[Path, str] = {}

    def screen(self, toolkit: Toolkit) -> list[Problem]:
        """Drop the recipes that cannot fit this command, and return the misses and advisories."""
        self._nvcc = toolkit.nvcc
        self._ptxas = toolkit.ptxas
        self._may_be_discarded = toolkit.steps.may_discard_machine_code
        targets = {call.architecture: call for call in toolkit.steps.ptxas_calls}
        dropped = self._needless(targets)
        kept = []
        missed = []
        reasons = {}
        for match in self.matches:
            if match.path in dropped:
                continue
            reason = self._reason_against(match, targets)
            if reason is None:
                kept.append(match)
            elif match.is_meant and self._matcher.is_really_included(match):
                missed.append(match)
                reasons[match.path] = reason
            elif match.kinship is Kinship.UNKNOWN:  # only the PTX will show whether it is a miss
                kept.append(match)
                self._unfit_reasons[match.path] = reason
        self.matches = kept
        missed.sort(key=lambda match: distance(match.recipe, self._nvcc.tool, targets))
        problems = [self._miss(match, reasons[match.path]) for match in missed]
        for match in kept:
            if match.is_meant and match.path not in self._unfit_reasons:
                problems += self._advisories(match, targets)
        return list(dict.fromkeys(problems))

    def _miss(self, match: Match, reason: str) -> Problem:
        if why_unfit(match.recipe, self._nvcc.tool, self._ptxas):  # it is for other compilers
            return miss(match.path, reason, remedy=tune_from(match.path))
        return miss(match.path, reason)

    def _needless(self, targets: Mapping[str, PtxasCall]) -> set[Path]:
        """The recipes whose kernels have another recipe for this build."""
        recipes = {match.path: match.recipe for match in self.matches}
        fitting = {path for path, recipe in recipes.items() if not self._why_unfit(recipe, targets)}
        # Another file's recipe may turn out not to apply, so it cannot stand for this file's own.
        strangers = {match.path for match in self.matches if match.kinship is Kinship.STRANGER}
        own = {path: recipe for path, recipe in recipes.items() if path not in strangers}
        needless_strangers = needless(recipes, fitting, targets) & strangers
        return needless(own, fitting, targets) | needless_strangers

    def _advisories(self, match: Match, targets: Iterable[str]) -> list[Problem]:
        recipe = match.recipe
        tools = [self._nvcc.tool, ptxas_of(recipe, self._ptxas).tool]
        problems = []
        architectures = [recipe.architecture] if recipe.architecture else targets
        for architecture in architectures:
            problems += advised_against(match.path, recipe, self._knowledge, tools, architecture)
        return problems

    @cached_property
    def _knowledge(self) -> Knowledge:
        return knowledge_at_hand()

    def assemble(self, ptxas_input: PtxasInput) -> Assembled:
        """Apply the recipes whose kernels are in this PTX."""
        self.was_assembled = True
        present, problems = self._matches_in(ptxas_input)
        remarks: list[str] = []
        while True:  # dropping one recipe may change the code of the others, so apply them anew
            recipes = {match.path: match.recipe for match in present}
            applied = apply_recipes(recipes, ptxas_input, self._nvcc.tool, self._ptxas)
            unproven = [match for match in present if _is_unproven(match, applied)]
            if not unproven:
                break
            for match in unproven:
                present.remove(match)
                reason = (
                    f"It was tuned in another file than {self.source}, or another version of it, "
                    f"and {match.recipe.kernel or 'the code'} is not the same here."
                )
                if match.expects_kernel:
                    problems.append(miss(match.path, reason))
                else:
                    remarks.append(miss(match.path, reason).cause)
        problems += applied.problems(recipes)
        if applied.whole is None:
            return Assembled(None, "", problems, remarks)
        self.applied += applied.code
        remarks += self._remarks_on(applied, ptxas_input)
        for path in applied.code:
            remarks += [
                f"{path}: {promise}" for promise in rendering.promises(recipes[path].controls)
            ]
        return Assembled(applied.whole.cubin, applied.whole.log, problems, remarks)

    def _reason_against(self, match: Match, targets: Mapping[str, PtxasCall]) -> str | None:
        """Why a recipe cannot be applied in this command. If it can, its macros are taken on."""
        if reason := self._why_unfit(match.recipe, targets):
            return reason
        try:
            acf.beside(match.path, match.recipe.acf_sha256)
            self._take_frontend_flags(match)
        except CatalogError as error:
            return str(error)
        return None

    def _why_unfit(self, recipe: Recipe, targets: Mapping[str, PtxasCall]) -> str | None:
        """Why a recipe is not for this command's compilers and targets, or None if it is."""
        if not targets:
            return "This command runs no ptxas, as with -dlto or a PTX-only target."
        if self._may_be_discarded:
            return "This command also makes LTO IR, and a link with -dlto discards what ptxas made."
        if recipe.architecture not in (None, *targets):
            return f"It is for {recipe.architecture}, and this builds {', '.join(targets)}."
        call = targets[recipe.architecture or next(iter(targets))]
        relocatable = PtxasInput("", call.architecture, call.arguments).relocatable
        return why_unfit(recipe, self._nvcc.tool, self._ptxas, relocatable)

    def _take_frontend_flags(self, match: Match) -> None:
        """Give the source a recipe's macros, if the recipe is its own and no other's came first."""
        wanted = rendering.frontend_flags(match.recipe.controls, match.recipe.parameters)
        if not wanted or match.kinship is Kinship.STRANGER:
            return
        if not match.is_meant or not self._matcher.is_really_included(match):
            raise RecipeError(f"It needs macros or front-end flags, and is not for {self.source}.")
        if self.frontend_flags not in ([], wanted):
            raise RecipeError("It needs other macros or front-end flags than this file gets.")
        self.frontend_flags = wanted

    def _matches_in(self, ptxas_input: PtxasInput) -> tuple[list[Match], list[Problem]]:
        """The recipes whose kernels are in this PTX, and the misses among the others."""
        present = []
        problems = []
        for match in self.matches:
            recipe = match.recipe
            entry = entry_for(match.recipe, ptxas_input.module)
            has_kernel = bool(entry if recipe.kernel else ptxas_input.module.entries)
            if match.path in self._unfit_reasons:
                if has_kernel:
                    problems.append(self._miss(match, self._unfit_reasons[match.path]))
            elif recipe.architecture not in (None, ptxas_input.architecture):
                continue
            elif match.is_meant and len(named := entries_named(recipe, ptxas_input.module)) > 1:
                signatures = "; ".join(kernel.signature for kernel in named)
                problems.append(miss(match.path, f"Its kernel must be one of: {signatures}."))
            elif not has_kernel:
                if match.expects_kernel and self._matcher.is_really_included(match):
                    problems.append(self._kernel_is_gone(match))
            elif entry and entry.is_private and match.kinship is Kinship.STRANGER:
                continue  # a static kernel of another file has only its name in common
            elif (entry and not entry.is_private) or self._matcher.is_really_included(match):
                # A kernel with external linkage is the same one in every file. A recipe for a
                # static kernel, or for a whole file, needs the tuned file to be really included.
                present.append(match)
        return present, problems

    def _kernel_is_gone(self, match: Match) -> Problem:
        kernel = match.recipe.kernel or "at all"
        problem = miss(match.path, f"{Path(self.source).name} has no kernel {kernel} any more.")
        if self.frontend_flags:
            return Problem(problem.cause, f"The file still got {shlex.join(self.frontend_flags)}")
        return problem

    def _remarks_on(self, applied: Applied, ptxas_input: PtxasInput) -> Iterator[str]:
        """Yield what the user is told of the applied recipes, and of what else they changed."""
        tuned = set()
        for path, code in applied.code.items():
            tuned.update(code.entries)
            kernel = code.entry.signature if code.entry else "every kernel"
            limit = _block_limit(code)
            limitation = f"; its blocks may have at most {limit} threads" if limit else ""
            yield f"applied {path} to {kernel} ({ptxas_input.architecture}){limitation}"
            if code.assembler.tool != self._ptxas.tool:
                yield f"its search chose {code.assembler}, which ran in place of {self._ptxas}"
        if applied.others_changed:
            yield f"that also changed {'; '.join(applied.others_changed)}"
        others = [
            entry.signature for entry in ptxas_input.module.entries.values() if entry not in tuned
        ]
        if self.frontend_flags and others:
            yield f"{shlex.join(self.frontend_flags)} also reached {'; '.join(others)}"


def _is_unproven(match: Match, applied: Applied) -> bool:
    """Whether a recipe from what may be another file failed to give the code that was measured."""
    if not match.needs_same_code:
        return False
    if match.path not in applied.code:
        # A recipe that expects its kernel here is left to be reported as a miss, with the reason
        # in `applied`. A stranger's counts as unproven, which is only remarked on.
        return not match.expects_kernel
    return match.recipe.fingerprint not in (None, applied.code[match.path].fingerprint)


def _block_limit(code: MachineCode) -> int | None:
    """The largest block that tuned code allows, if that is less than its source declares."""
    declared = min(entry.block_bound or occupancy.MAX_BLOCK for entry in code.entries)
    return code.max_block if code.max_block < declared else None
