"""The candidates of one program: its front end runs once for each setting, and then ptxas."""

import itertools
import shlex
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice, product

import msgspec

from catalog.base import limits, processes
from catalog.base.errors import CatalogError, CompilerError, NotFoundError, StorageError
from catalog.code.editing import KernelEditor
from catalog.compilers import ptxas
from catalog.compilers.annotating import annotated
from catalog.compilers.compiler import Compiler
from catalog.compilers.machine_code import MachineCode
from catalog.compilers.program import Program
from catalog.controls import rendering
from catalog.controls.candidate import ACF, PTXAS, Axis, Candidate, Setting, settings_of
from catalog.controls.context import SearchContext
from catalog.controls.definition import Controls
from catalog.controls.registry import definitions, describe, split_key
from catalog.controls.rendering import Assembler
from catalog.controls.space import SearchSpace
from catalog.schema.recipe import Origin, Recipe, SourceFile
from catalog.schema.run import Trial
from catalog.schema.space import Value
from catalog.tuner.domain import Dimension, Domain, parameter_dimensions
from catalog.tuner.failures import CandidateError, is_passing, usual_timeout
from catalog.tuner.parameters import Parameters, parameter_values
from catalog.tuner.tunables import harm, isolation
from catalog.tuner.tunables.advice import Advice, SpaceOf
from catalog.tuner.tunables.harness import Harness
from catalog.tuner.tunables.kernel_domain import fitted_domain
from catalog.tuner.tunables.tunable import Prepared, Runnable, Tunable, trial_fingerprint

_BASELINE = Candidate()
_MOST_BLOCK_COMBINATIONS = 4096  # of the parameters that decide the block size


@dataclass
class KernelTunable(Tunable[Runnable]):
    """One kernel of a program, or all of them together."""

    program: Program
    spaces: Sequence[SearchSpace]  # ptxas's, then the front end's
    harness: Harness[Runnable]
    origin: Origin | None = None
    parameters: Parameters = field(default_factory=dict)
    other_ptxas: Mapping[str, SpaceOf] = field(default_factory=dict)  # by build
    acfs: Mapping[str, bytes] = field(default_factory=dict)
    flags_only: bool = False
    allow: Collection[str] = ()
    is_timed: bool = False
    timeout: float | None = None
    jobs: int = 1
    assembler: Assembler = ptxas.assemble
    edits_follow: bool = False  # this chooses a file's flags, for searches of its kernels
    file_flags: Controls | None = None  # that choice: the baseline has them, and they stay
    assume: Collection[str] = ()
    may_isolate: bool = False  # nothing needs the code of the file's other kernels
    _kept: dict[tuple[Candidate, bool], MachineCode] = field(default_factory=dict, repr=False)

    def prepare(self, candidate: Candidate) -> Prepared[Runnable]:
        return self._package(candidate, self._code(candidate))

    def prepare_afresh(self, candidate: Candidate) -> Prepared[Runnable]:
        return self._package(candidate, self._attempt(candidate))

    def recipe(self, candidate: Candidate) -> Recipe:
        return self._recipe(candidate, self._code(candidate, whole=True))

    def made_safe(self, candidate: Candidate) -> Candidate:
        edits = candidate.without(*self._domain.reach_other_kernels)
        if not self._is_isolated or edits == candidate:
            return candidate
        # Many finalists share their flags, and so this one run of ptxas on the whole file.
        flags = candidate.without(
            *(each.axis for each in edits.settings if each.axis.kind == "control")
        )
        try:
            self._refuse_harm(flags, self._code(flags, whole=True), whole=True)
        except CandidateError:
            return edits
        return candidate

    def source_line(self, candidate: Candidate) -> str | None:
        if len(candidate.settings) != 1 or len(candidate.controls) != 1 or self.file_flags:
            return None
        ((key, value),) = candidate.controls.items()
        tuned = self._code(candidate)
        if tuned.entry is None:
            return None
        kernel = KernelEditor(tuned.entry, self.program.architecture, self._block(candidate))
        forms = describe(key, value).in_source(kernel, value)
        with suppress(CatalogError):
            if found := annotated(self.program, forms, self._frontend_flags(candidate)):
                only: list[str] | None = [] if self._is_isolated else None
                code = rendering.build(self.program.ptxas, found.lowered, {}, only=only)
                return found.line if code.fingerprint == tuned.fingerprint else None
        return None

    def general_path(self, candidate: Candidate) -> Candidate | None:
        for key, value in reversed(candidate.controls.items()):
            if (other := describe(key, value).missing_value(value)) is not None:
                return Candidate([*candidate.settings, Setting(Axis("control", key), other)])
        return None

    def domain(self) -> Domain:
        return self._domain

    def commands(self, candidate: Candidate) -> list[str]:
        program, controls, lines = self.program, self._controls(candidate), []
        if program.frontend:
            own = rendering.frontend_flags(controls, parameter_values(candidate, self.parameters))
            if own or candidate.is_baseline:
                words = [str(program.frontend.path), "-ptx", f"-arch={program.architecture}"]
                lines.append(shlex.join([*words, *program.arguments, *own, program.name]))
        words = [str(self._ptxas(candidate).path), f"--gpu-name={program.architecture}"]
        words += [*self._baseline.input.arguments, *rendering.stage_flags(controls, "ptxas")]
        if acf_hash := candidate.get(ACF):
            words.append(f"--apply-controls={acf_hash}.acf")
        line = shlex.join([*words, "kernel.ptx"])
        if edits := rendering.ptx_controls(controls):
            line += f"  # {Candidate(settings_of(edits, {})).label}"
        return [*lines, line]

    def first_stale(self, trials: Sequence[Trial]) -> Trial | None:
        """Build one trial for each run of the front end, since a header may matter to one alone."""
        witnesses: dict[tuple[str, ...], Trial] = {}
        for trial in sorted(trials, key=lambda trial: len(trial.candidate)):
            if trial.fingerprint or trial.status == "compile-error":
                witnesses.setdefault(
                    self._frontend_flags(Candidate.from_record(trial.candidate)), trial
                )
        with processes.thread_pool(self.jobs) as pool:
            verdicts = list(pool.map(self._is_stale, witnesses.values()))
        return next(itertools.compress(witnesses.values(), verdicts), None)

    def costs(self, candidate: Candidate) -> dict[str, tuple[float, float]]:
        before, after = self._baseline, self._code(candidate)
        costs = {
            name: (before.figures[name], after.figures[name]) for name in ("registers", "spills")
        }
        old, new = before.occupancy(self._block(_BASELINE)), after.occupancy(self._block(candidate))
        return costs | {"occupancy": (round(100 * old, 1), round(100 * new, 1))}

    def notes(self, candidate: Candidate) -> list[str]:
        withheld = defaultdict(list)
        for name, reason in self._domain.pruned.items():
            if any(mark in reason for mark in ("--allow", "against --assume", "advisory")):
                withheld[reason].append(name)
        notes = [
            f"Left out {', '.join(each)}, since {reason}." for reason, each in withheld.items()
        ]
        notes += self._advice.notes()
        if not candidate.is_baseline:
            code = self._code(candidate, whole=True)
            notes += rendering.promises(candidate.controls)
            if changed := harm.changed_neighbours(code, self._untuned(candidate, whole=True)):
                notes.append(f"The recipe also changes {'; '.join(changed)}.")
            if code.max_block < self._baseline.max_block:
                notes.append(f"With the recipe, a block may have at most {code.max_block} threads.")
        return notes

    def former_spellings(self) -> dict[str, str]:
        spellings = dict.fromkeys(
            SourceFile.hashes(self.program.content), self.program.source.sha256
        )
        return spellings | {entry.name: entry.signature for entry in self._baseline.entries}

    # What to search

    @cached_property
    def _domain(self) -> Domain:
        others = [Dimension(PTXAS, tuple(self.other_ptxas)), Dimension(ACF, tuple(self.acfs))]
        return fitted_domain(
            self.spaces,
            self._context,
            (parameter_dimensions(self.parameters), others),
            self._advice,
            self._can_work,
            self._sparing_neighbours if self._guards_neighbours else list,
        )

    @cached_property
    def _advice(self) -> Advice:
        compilers = filter(None, (self.program.ptxas, self.program.frontend))
        own = list(map(SpaceOf, compilers, self.spaces))
        return Advice(own, self.other_ptxas, self.program.architecture)

    def _sparing_neighbours(self, flags: Sequence[Setting]) -> list[Setting]:
        """Those of the flags that leave the other kernels alone.

        In a large file a few kernels stand for all, and `made_safe` looks at the rest later.
        """
        witnesses = isolation.witnesses(self._baseline) if self._is_isolated else None
        before = self._compile(_BASELINE, witnesses) if witnesses else self._baseline

        def spares_them(setting: Setting) -> bool:
            with suppress(CandidateError):  # the search will record that failure
                flag = Candidate([setting])
                code = self._attempt(flag, witnesses) if witnesses else self._code(flag)
                return not harm.changed_neighbours(code, before)
            return True

        with processes.thread_pool(self.jobs) as pool:
            return list(itertools.compress(flags, pool.map(spares_them, flags)))

    @cached_property
    def _context(self) -> SearchContext:
        return SearchContext(
            baseline=self._baseline,
            blocks=self._block_sizes(),
            flags_only=self.flags_only,
            is_timed=self.is_timed,
            has_frontend=self.program.frontend is not None,
            frontend_is_slow=self.program.is_slow,
            may_shrink_blocks=harm.SMALLER_BLOCKS in self.allow,
            edits_follow=self.edits_follow,
            flags_are_fixed=self.file_flags is not None,
            launch=self.harness.facts(self._baseline.entry, self.parameters)
            if self._baseline.entry
            else None,
            assumed=self.assume,
        )

    def _block_sizes(self) -> list[int]:
        """The block sizes of the search. Only the parameters that move the size are combined."""
        first = parameter_values(_BASELINE, self.parameters)
        usual, deciding = self.harness.threads(first), {}
        for name, values in self.parameters.items():
            if any(self.harness.threads(first | {name: value}) != usual for value in values):
                deciding[name] = values
        sizes = []
        for values in islice(product(*deciding.values()), _MOST_BLOCK_COMBINATIONS):
            sizes.append(self.harness.threads(first | dict(zip(deciding, values, strict=True))))
        return list(dict.fromkeys(filter(None, sizes)))

    def _can_work(self, candidate: Candidate) -> bool:
        controls = {split_key(key)[0]: value for key, value in candidate.controls.items()}
        if self._advice.against(candidate):
            return False
        if build := candidate.get(PTXAS):
            other = self.other_ptxas[build].space
            lacks_control = any(name in self.spaces[0] and name not in other for name in controls)
            if lacks_control or (candidate.get(ACF) and not other.supports_apply_controls):
                return False
        block = self._block(candidate)
        return block is None or all(
            definitions()[name].suits(value, block, self._context)
            for name, value in controls.items()
        )

    @property
    def _guards_neighbours(self) -> bool:
        has_neighbours = self._context.has_other_kernels or self._baseline.input.relocatable
        return has_neighbours and not self.flags_only and harm.OTHER_KERNELS not in self.allow

    # Building

    @cached_property
    def _baseline(self) -> MachineCode:
        return self._compile(_BASELINE)

    @cached_property
    def _is_isolated(self) -> bool:
        """Whether the search assembles the kernel alone: it must come out as in the whole file."""
        if not (self.may_isolate and isolation.is_worthwhile(self._baseline)):
            return False
        with suppress(CompilerError):
            return self._compile(_BASELINE, only=[]).fingerprint == self._baseline.fingerprint
        return False

    def _code(self, candidate: Candidate, whole: bool = False) -> MachineCode:
        """A candidate's code as the search sees it, or with all the kernels of its file."""
        if candidate.is_baseline:
            return self._baseline
        is_alone = self._is_isolated and not whole
        key = candidate, is_alone
        code = self._kept.get(key) or self._attempt(candidate, [] if is_alone else None)
        size = len(code.cubin) + len(code.edited_ptx)
        if whole or len(self._kept) * size < limits.KEPT_CUBIN_BYTES:
            self._kept[key] = code
        return code

    def _untuned(self, candidate: Candidate, whole: bool = False) -> MachineCode:
        """The code for a candidate's parameters, with no control chosen."""
        return self._code(Candidate(settings_of({}, candidate.parameters)), whole)

    def _attempt(self, candidate: Candidate, only: Sequence[str] | None = None) -> MachineCode:
        try:
            timeout = usual_timeout(self.timeout, self._baseline.seconds)
            return self._compile(candidate, only, timeout)
        except (CompilerError, NotFoundError, StorageError) as error:
            raise CandidateError.from_compiler(error) from None

    def _compile(
        self,
        candidate: Candidate,
        only: Sequence[str] | None = None,
        timeout: float = limits.COMPILE_SECONDS,
    ) -> MachineCode:
        acf_hash = candidate.get(ACF)
        return rendering.build(
            self._ptxas(candidate),
            self.program.lower(self._frontend_flags(candidate)),
            self._controls(candidate),
            self._block(candidate),
            only=only,
            acf=self.acfs[acf_hash] if acf_hash else None,
            timeout=timeout,
            run=self.assembler,
        )

    def _package(self, candidate: Candidate, code: MachineCode) -> Prepared[Runnable]:
        self._refuse_harm(candidate, code)
        recipe = self._recipe(candidate, code)
        return Prepared(trial_fingerprint(recipe), code.figures, self.harness.package(code, recipe))

    def _refuse_harm(self, candidate: Candidate, code: MachineCode, whole: bool = False) -> None:
        block = self._block(candidate)
        # Without a block size, it must allow every block that the baseline does.
        for entry, before in zip(code.entries, self._baseline.entries, strict=False):
            allowed, needed = code.max_block_of(entry), block or self._baseline.max_block_of(before)
            if allowed < needed:
                raise CandidateError(
                    "unlaunchable", f"It allows blocks of {allowed} threads, not {needed}."
                )
        if len(candidate.parameters) == len(candidate.settings):
            return  # the user's own parameters may do as they like
        untuned = self._untuned(candidate, whole)
        if reason := harm.lost_launch(code, untuned, block, harm.SMALLER_BLOCKS in self.allow):
            raise CandidateError("unlaunchable", reason)
        was_asked_for = candidate.get(PTXAS) or candidate.get(ACF)
        if self._guards_neighbours and not was_asked_for:
            changed = harm.changed_neighbours(code, untuned)
            if changed:
                raise CandidateError("error", f"It would also change the code of {changed[0]}.")

    def _is_stale(self, trial: Trial) -> bool:
        try:
            candidate = Candidate.from_record(trial.candidate)
            recipe = self._recipe(candidate, self._code(candidate))
        except CandidateError as error:
            if is_passing(error.status, error.detail):
                raise
            return trial.fingerprint is not None
        if trial.fingerprint is None:  # it compiles now; but the fault may have been the harness's
            return str(self.program.frontend) in trial.detail or "NVRTC" in trial.detail
        return trial_fingerprint(recipe) != trial.fingerprint

    def _controls(self, candidate: Candidate) -> dict[str, Value]:
        controls = dict(self.file_flags or {})
        if not candidate.is_baseline:
            entries = self._baseline.entries
            controls |= rendering.with_companions(candidate.controls, self.spaces[0], entries)
        return controls

    def _frontend_flags(self, candidate: Candidate) -> tuple[str, ...]:
        if self.program.frontend is None:
            return ()
        values = parameter_values(candidate, self.parameters)
        controls = {**(self.file_flags or {}), **candidate.controls}
        return tuple(rendering.frontend_flags(controls, values))

    def _block(self, candidate: Candidate) -> int | None:
        return self.harness.threads(parameter_values(candidate, self.parameters))

    def _ptxas(self, candidate: Candidate) -> Compiler:
        build = candidate.get(PTXAS)
        return self.other_ptxas[build].compiler if build else self.program.ptxas

    def _recipe(self, candidate: Candidate, code: MachineCode) -> Recipe:
        program = self.program
        return Recipe(
            kernel=code.entry.signature if code.entry else None,
            controls=self._controls(candidate),
            parameters=parameter_values(candidate, self.parameters),
            acf_sha256=candidate.get(ACF),
            architecture=program.architecture,
            frontend=program.frontend.tool if program.frontend else program.framework,
            backend=self._ptxas(candidate).tool,
            source=program.source,
            arguments=program.arguments,
            relocatable=code.input.relocatable,
            specialisation=program.specialisation,
            block=self._block(candidate),
            max_block=code.max_block,
            fingerprint=code.fingerprint,
            search_space=self.origin,
            assumes=rendering.assumptions(candidate.controls) or msgspec.UNSET,
        )
