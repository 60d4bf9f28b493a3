"""Build the candidates of one program: its front end once for each setting, then ptxas."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Any

from catalog.base import limits
from catalog.base.errors import CompilerError, NotFoundError
from catalog.compilers import flags, ptxas
from catalog.compilers.build import Assembler, Build, Choice, build
from catalog.compilers.compiler import Compiler
from catalog.compilers.program import Program
from catalog.schema.descriptions import split_key
from catalog.schema.recipe import Origin, Recipe
from catalog.schema.run import Candidate
from catalog.schema.space import SearchSpace, Value
from catalog.tuner.evaluation import (
    Builder,
    Built,
    CandidateError,
    trial_fingerprint,
    usual_timeout,
)
from catalog.tuner.pruning import OVERRIDE, Fit
from catalog.tuner.search import domain as domains
from catalog.tuner.search.domain import ACF, PTXAS, Dimension, Domain, Parameters, Values


@dataclass
class KernelBuilder(Builder):
    program: Program
    spaces: Sequence[SearchSpace]  # ptxas's, then the front end's
    origin: Origin | None = None
    parameters: Parameters = field(default_factory=dict)
    block: Callable[[Values], int | None] = lambda _: None
    finish: Callable[[Build, Recipe], Any] = lambda build, recipe: None  # makes the meter's payload
    other_ptxas: Mapping[str, tuple[Compiler, SearchSpace]] = field(default_factory=dict)
    acfs: Mapping[str, bytes] = field(default_factory=dict)
    flags_only: bool = False
    is_timed: bool = False
    timeout: float | None = None
    assemble: Assembler = ptxas.assemble
    _kept: dict[bytes, Build] = field(default_factory=dict, repr=False)

    @cached_property
    def baseline(self) -> Build:
        return self._compile({}, limits.COMPILE_SECONDS)

    def build(self, candidate: Candidate) -> Built:
        return self._built(candidate, self._candidate(candidate))

    def rebuild(self, candidate: Candidate) -> Built:
        return self._built(candidate, self._attempt(candidate))

    def recipe(self, candidate: Candidate) -> Recipe:
        return self._recipe(candidate, self._candidate(candidate))

    def domain(self) -> Domain:
        dimensions = domains.parameter_dimensions(self.parameters)
        controls = {control.name: control for control in self.spaces[0].controls}
        controls |= {
            c.name: c for space in self.spaces[1:] for c in space.controls if c.stage == "frontend"
        }
        pruned = {n: reason for n, c in controls.items() if (reason := self._fit.reason_against(c))}
        dimensions += [
            d for n, c in controls.items() if n not in pruned for d in self._fit.dimensions(c)
        ]
        dimensions += [Dimension(PTXAS, tuple(self.other_ptxas)), Dimension(ACF, tuple(self.acfs))]
        has_neighbours = self.baseline.entry and len(self.baseline.unit.module.entries) > 1
        file_wide = [PTXAS, ACF, *(name for name, c in controls.items() if c.stage != "ptx")]
        return Domain(
            [dimension for dimension in dimensions if dimension.values],
            domains.conflicts_of(*self.spaces),
            self._can_work,
            frozenset(file_wide if has_neighbours else ()),
            pruned,
        )

    def commands(self, candidate: Candidate) -> list[str]:
        program, controls, lines = self.program, self._controls(candidate), []
        if program.frontend:
            own = flags.stage_flags(controls, "frontend")
            own += flags.macro_flags(domains.parameters_of(candidate, self.parameters))
            if own or not candidate:
                words = [str(program.frontend.path), "-ptx", f"-arch={program.architecture}"]
                lines.append(shlex.join([*words, *program.arguments, *own, program.name]))
        words = [str(self._ptxas(candidate).path), f"--gpu-name={program.architecture}"]
        words += [*self.baseline.unit.ptxas_arguments, *flags.stage_flags(controls, "ptxas")]
        words += [f"--apply-controls={candidate[ACF]}.acf"] if ACF in candidate else []
        edits = [move for move in controls.items() if move[0].startswith("ptx.")]
        return [
            *lines,
            shlex.join([*words, "kernel.ptx"]) + (f"  # {domains.label(edits)}" if edits else ""),
        ]

    @cached_property
    def _fit(self) -> Fit:
        choices = product(*self.parameters.values())
        blocks = (self.block(dict(zip(self.parameters, choice, strict=True))) for choice in choices)
        sizes = list(dict.fromkeys(filter(None, blocks)))
        return Fit(
            self.baseline, sizes, self.flags_only, self.is_timed, bool(self.program.frontend)
        )

    def _can_work(self, candidate: Candidate) -> bool:
        controls = domains.controls_of(candidate)
        if PTXAS in candidate:
            space = self.other_ptxas[str(candidate[PTXAS])][1]
            needed = {split_key(key)[0] for key in controls} & {
                c.name for c in self.spaces[0].controls
            }
            lacks_acf = ACF in candidate and not space.supports_apply_controls
            if lacks_acf or needed - {control.name for control in space.controls}:
                return False
        return self._fit.can_work(
            controls, self.block(domains.parameters_of(candidate, self.parameters))
        )

    def _controls(self, candidate: Candidate) -> dict[str, Value]:
        controls = domains.controls_of(candidate)
        # ptxas silently ignores these flags for a kernel with directives of its own.
        wants = not {"maxrregcount", "minnctapersm"}.isdisjoint(controls)
        can = any(control.name == OVERRIDE for control in self.spaces[0].controls)
        if wants and can and any(entry.directives for entry in self.baseline.entries):
            controls[OVERRIDE] = True
        return controls

    def _ptxas(self, candidate: Candidate) -> Compiler:
        return (
            self.other_ptxas[str(candidate[PTXAS])][0] if PTXAS in candidate else self.program.ptxas
        )

    def _built(self, candidate: Candidate, result: Build) -> Built:
        recipe = self._recipe(candidate, result)
        if needed := self._unlaunchable(result):
            raise CandidateError(
                "unlaunchable", f"It allows blocks of {result.max_block} threads, not {needed}."
            )
        return Built(trial_fingerprint(recipe), result.figures, self.finish(result, recipe))

    def _candidate(self, candidate: Candidate) -> Build:
        if not candidate:
            return self.baseline
        key = domains.key_of(candidate)
        result = self._kept.get(key) or self._attempt(candidate)
        if len(self._kept) * len(result.cubin) < limits.KEPT_CUBIN_BYTES:
            self._kept[key] = result
        return result

    def _attempt(self, candidate: Candidate) -> Build:
        try:
            return self._compile(candidate, usual_timeout(self.timeout, self.baseline.seconds))
        except (CompilerError, NotFoundError) as error:
            raise CandidateError.from_build(error) from None

    def _compile(self, candidate: Candidate, timeout: float) -> Build:
        controls, values = (
            self._controls(candidate),
            domains.parameters_of(candidate, self.parameters),
        )
        unit, entry = self.program.lower(controls, values)
        acf = self.acfs[str(candidate[ACF])] if ACF in candidate else None
        choice = Choice(controls, self.block(values), acf)
        return build(self._ptxas(candidate), unit, entry, choice, timeout, self.assemble)

    def _unlaunchable(self, result: Build) -> int | None:
        """The block size that it fails. Without one, it must allow all that the baseline does."""
        if result.choice.block:
            return result.choice.block if result.max_block < result.choice.block else None
        pairs = zip(result.max_blocks, self.baseline.max_blocks, strict=False)
        return next((before for now, before in pairs if now < before), None)

    def _recipe(self, candidate: Candidate, result: Build) -> Recipe:
        program = self.program
        return Recipe(
            kernel=result.entry.signature if result.entry else None,
            controls=dict(result.choice.controls),
            parameters=domains.parameters_of(candidate, self.parameters),
            acf_sha256=str(candidate[ACF]) if ACF in candidate else None,
            architecture=program.architecture,
            frontend=program.frontend.tool if program.frontend else program.framework,
            backend=self._ptxas(candidate).tool,
            source=program.source,
            arguments=program.arguments,
            relocatable=result.unit.relocatable,
            specialisation=program.specialisation,
            block=result.choice.block,
            max_block=result.max_block,
            fingerprint=result.fingerprint,
            search_space=self.origin,
        )
