"""A compiled kernel as the search sees it: what may be tried, and what must be refused."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, islice, product

from catalog.base import former_spellings, gpu, processes
from catalog.base.errors import CatalogError, CompilerError, StorageError
from catalog.code.occupancy import MAX_BLOCK, launch_limit
from catalog.compilers.link_inputs import linker_for
from catalog.compilers.machine_code import MachineCode
from catalog.controls import rendering
from catalog.controls.candidate import ACF, PTXAS, Axis, Candidate, Setting
from catalog.controls.context import SearchContext
from catalog.controls.registry import definitions, describe, split_key
from catalog.schema.recipe import Recipe, SourceFile
from catalog.schema.run import Trial
from catalog.tuner.domain import Dimension, Domain, parameter_dimensions
from catalog.tuner.failures import CandidateError
from catalog.tuner.parameters import parameter_values
from catalog.tuner.tunables import harm, isolation
from catalog.tuner.tunables.advice import Advice
from catalog.tuner.tunables.harness import Harness
from catalog.tuner.tunables.kernel_builder import BASELINE, KernelBuilder
from catalog.tuner.tunables.kernel_domain import fitted_domain
from catalog.tuner.tunables.tunable import Prepared, Runnable, Tunable, trial_fingerprint

_MOST_BLOCK_COMBINATIONS = 4096  # of the parameters that decide the block size


def depends_on_analysis(trial: Trial) -> bool:
    """Whether another version of this package may build a trial differently.

    That is so if one of its controls is unknown here, or places its edits by analysing the PTX.
    """
    known = definitions()
    for key in Candidate.from_record(trial.candidate).controls:
        name, _ = split_key(key)
        if name not in known or known[name].follows_values:
            return True
    return False


@dataclass
class KernelTunable(Tunable[Runnable]):
    """One kernel of a translation unit, or all of them together."""

    builder: KernelBuilder
    harness: Harness[Runnable]
    advice: Advice
    flags_only: bool = False
    allow: Collection[str] = ()
    assume: Collection[str] = ()
    is_timed: bool = False
    edits_follow: bool = False  # this chooses a file's flags, and its kernels are searched later
    jobs: int = 1
    has_former_fingerprints: bool = False  # it resumes a journal of 0.1.0 or 0.2.0

    def __post_init__(self) -> None:
        self.acfs = self.builder.acfs
        self._linker = linker_for(self.builder.unit)

    def prepare(self, candidate: Candidate) -> Prepared[Runnable]:
        return self._package(candidate, self.builder.code(candidate))

    def prepare_afresh(self, candidate: Candidate) -> Prepared[Runnable]:
        return self._package(candidate, self.builder.attempt(candidate))

    def recipe(self, candidate: Candidate) -> Recipe:
        return self.builder.recipe(candidate, self.builder.code(candidate, whole=True))

    def made_safe(self, candidate: Candidate) -> Candidate:
        """Drop a finalist's flags if they harm the file's other kernels.

        A search that assembles its kernel alone has checked the flags on only a few other kernels.
        """
        without_flags = candidate.without(*self._domain.reach_other_kernels)
        if not self.builder.is_isolated or without_flags == candidate:
            return candidate
        # Only the flags are built. Many finalists share them, and so share this one slow compile.
        edits = [
            setting.axis for setting in without_flags.settings if setting.axis.kind == "control"
        ]
        flags = candidate.without(*edits)
        try:
            self._refuse_harm(flags, self.builder.code(flags, whole=True), whole=True)
        except CandidateError:
            return without_flags
        return candidate

    def source_line(self, candidate: Candidate) -> str | None:
        return self.builder.source_line(candidate)

    def general_path(self, candidate: Candidate) -> Candidate | None:
        # Any one guard that fails will do. The last is taken only so that the figure, and the trial
        # that a journal holds for it, stay the same from one version to the next.
        for key, value in reversed(candidate.controls.items()):
            other_value = describe(key, value).value_failing_guard(value)
            if other_value is not None and self.builder.writes_edit(candidate, key):
                return Candidate([*candidate.settings, Setting(Axis("control", key), other_value)])
        return None

    def domain(self) -> Domain:
        return self._domain

    def commands(self, candidate: Candidate) -> list[str]:
        return self.builder.commands(candidate)

    def first_stale(self, trials: Sequence[Trial]) -> Trial | None:
        """Rebuild one trial for each set of front-end flags, and return one whose code changed.

        The baseline alone would not do, since an edited header may matter only with some flags.
        """
        simplest_by_flags: dict[tuple[str, ...], Trial] = {}
        for trial in sorted(trials, key=lambda trial: len(trial.candidate)):
            if trial.fingerprint or trial.status == "compile-error":
                flags = self.builder.frontend_flags(Candidate.from_record(trial.candidate))
                simplest_by_flags.setdefault(flags, trial)
        with processes.thread_pool(self.jobs) as pool:
            verdicts = list(pool.map(self._is_stale, simplest_by_flags.values()))
        return next(compress(simplest_by_flags.values(), verdicts), None)

    def outdated(self, trials: Sequence[Trial]) -> list[Trial]:
        suspects = list(filter(depends_on_analysis, trials))
        with processes.thread_pool(self.jobs) as pool:
            return list(compress(suspects, pool.map(self._is_outdated, suspects)))

    def costs(self, candidate: Candidate) -> dict[str, tuple[float, float]]:
        before = self.builder.baseline
        after = self.builder.code(candidate)
        costs = {
            name: (before.figures[name], after.figures[name]) for name in ("registers", "spills")
        }
        old_occupancy = before.occupancy(self.builder.block(BASELINE))
        new_occupancy = after.occupancy(self.builder.block(candidate))
        return costs | {"occupancy": (round(100 * old_occupancy, 1), round(100 * new_occupancy, 1))}

    def notes(self, candidate: Candidate) -> list[str]:
        by_reason = defaultdict(list)
        for name, reason in self._domain.withheld.items():
            by_reason[reason].append(name)
        notes = [f"Left out {', '.join(names)}, since {why}." for why, names in by_reason.items()]
        notes += self.advice.notes()
        launch = self._context.launch
        if launch and launch.grid and launch.block:
            limit = launch_limit(launch.grid, launch.block, gpu.multiprocessors())
            if limit:
                notes.append(limit)
        if not candidate.is_baseline:
            code = self.builder.code(candidate, whole=True)
            untuned = self.builder.untuned(candidate, whole=True)
            notes += rendering.promises(candidate.controls)
            if changed := harm.changed_neighbours(code, untuned):
                notes.append(f"The recipe also changes {'; '.join(changed)}.")
            if code.max_block < self.builder.baseline.max_block:
                notes.append(f"With the recipe, a block may have at most {code.max_block} threads.")
        return notes

    def former_spellings(self) -> dict[str, str]:
        unit = self.builder.unit
        spellings = dict.fromkeys(SourceFile.hashes(unit.content), unit.source.sha256)
        return spellings | {entry.name: entry.signature for entry in self.builder.baseline.entries}

    # What may be tried

    @cached_property
    def _domain(self) -> Domain:
        builder = self.builder
        return fitted_domain(
            builder.spaces,
            self._context,
            parameters=parameter_dimensions(builder.parameters),
            assemblers=[
                Dimension(PTXAS, tuple(builder.other_ptxas)),
                Dimension(ACF, tuple(builder.acfs)),
            ],
            advice=self.advice,
            can_work=self._can_work,
            harmless=self._harmless_flags,
        )

    def _harmless_flags(self, flags: Sequence[Setting]) -> list[Setting]:
        """The flags that leave the file's other kernels alone, or all if such changes are allowed.

        In a large file a few kernels stand for all, and `made_safe` looks at the rest later.
        """
        if not self._guards_neighbours:
            return list(flags)
        builder = self.builder
        sample = isolation.sample_of_neighbours(builder.baseline) if builder.is_isolated else None
        before = builder.compile(BASELINE, sample) if sample else builder.baseline

        def is_harmless(setting: Setting) -> bool:
            with suppress(CandidateError):  # the search will record that failure
                flag = Candidate([setting])
                code = builder.attempt(flag, sample) if sample else builder.code(flag)
                return not harm.changed_neighbours(code, before)
            return True

        with processes.thread_pool(self.jobs) as pool:
            return list(compress(flags, pool.map(is_harmless, flags)))

    @cached_property
    def _context(self) -> SearchContext:
        builder = self.builder
        entry = self.builder.baseline.entry
        return SearchContext(
            baseline=builder.baseline,
            blocks=self._block_sizes(),
            flags_only=self.flags_only,
            is_timed=self.is_timed,
            has_frontend=builder.unit.frontend is not None,
            # For an isolated kernel, each front-end flag would compile the whole large file again.
            frontend_is_slow=builder.unit.is_slow or builder.is_isolated,
            may_shrink_blocks=harm.SMALLER_BLOCKS in self.allow,
            edits_follow=self.edits_follow,
            flags_are_fixed=builder.file_flags is not None,
            launch=self.harness.facts(entry, builder.parameters) if entry else None,
            assumed=self.assume,
        )

    def _block_sizes(self) -> list[int]:
        """The block sizes of the search. Only the parameters that move the size are combined."""
        baseline_values = parameter_values(BASELINE, self.builder.parameters)
        baseline_threads = self.harness.threads(baseline_values)
        deciding = {}
        for name, values in self.builder.parameters.items():
            threads = (self.harness.threads(baseline_values | {name: value}) for value in values)
            if any(count != baseline_threads for count in threads):
                deciding[name] = values
        sizes = []
        for values in islice(product(*deciding.values()), _MOST_BLOCK_COMBINATIONS):
            sizes.append(
                self.harness.threads(baseline_values | dict(zip(deciding, values, strict=True)))
            )
        return [size for size in dict.fromkeys(sizes) if size and size <= MAX_BLOCK]

    def _can_work(self, candidate: Candidate) -> bool:
        """Whether a candidate is free of advisories, and suits its ptxas and its block."""
        controls = {split_key(key)[0]: value for key, value in candidate.controls.items()}
        if self.advice.against(candidate):
            return False
        if build := candidate.get(PTXAS):
            users_space = self.builder.spaces[0]
            other_space = self.builder.other_ptxas[build].space
            lacks_control = any(
                name in users_space and name not in other_space for name in controls
            )
            if lacks_control or (candidate.get(ACF) and not other_space.supports_apply_controls):
                return False
        block = self.builder.block(candidate)
        if block is None:
            return True
        return block <= MAX_BLOCK and all(
            definitions()[name].suits(value, block, self._context)
            for name, value in controls.items()
        )

    # What must be refused

    @property
    def _guards_neighbours(self) -> bool:
        """Whether there are other kernels, whose code a candidate must leave as it is.

        Under -rdc, the functions that other files can call count too. `flags_only` implies
        `--allow other-kernels`, since a flag cannot be confined to one kernel.
        """
        has_neighbours = self._context.has_other_kernels or self.builder.baseline.input.relocatable
        return has_neighbours and not self.flags_only and harm.OTHER_KERNELS not in self.allow

    def _package(self, candidate: Candidate, code: MachineCode) -> Prepared[Runnable]:
        """Check a candidate's code for harm, and wrap it for the meter."""
        self._refuse_harm(candidate, code)
        recipe = self.builder.recipe(candidate, code)
        linkable = replace(code, linker=self._linker) if code.input.relocatable else code
        try:
            runnable = self.harness.package(linkable, recipe)
        except (CompilerError, StorageError) as error:
            raise CandidateError.from_compiler(error) from None
        return Prepared(self._fingerprint(recipe), code.figures, runnable)

    def _refuse_harm(self, candidate: Candidate, code: MachineCode, whole: bool = False) -> None:
        """Raise if a candidate's code rules out a launch, or changes another kernel."""
        baseline = self.builder.baseline
        block = self.builder.block(candidate)
        # Without a block size, it must allow every block that the baseline does.
        for entry, before in zip(code.entries, baseline.entries, strict=False):
            allowed = code.max_block_of(entry)
            needed = block or baseline.max_block_of(before)
            if allowed < needed:
                raise CandidateError(
                    "unlaunchable", f"It allows blocks of {allowed} threads, not {needed}."
                )
        has_only_parameters = len(candidate.parameters) == len(candidate.settings)
        if has_only_parameters:
            return  # the user's own parameters may do as they like
        untuned = self.builder.untuned(candidate, whole)
        if reason := harm.lost_launch(code, untuned, block, harm.SMALLER_BLOCKS in self.allow):
            raise CandidateError("unlaunchable", reason)
        # The user asked for these to be searched, knowing that they reach the whole file.
        swaps_assembler = candidate.get(PTXAS) or candidate.get(ACF)
        if self._guards_neighbours and not swaps_assembler:
            changed = harm.changed_neighbours(code, untuned)
            if changed:
                raise CandidateError("error", f"It would also change the code of {changed[0]}.")

    def _fingerprint(self, recipe: Recipe) -> str:
        if self.has_former_fingerprints:
            return former_spellings.trial_fingerprint(str(recipe.fingerprint), recipe.parameters)
        return trial_fingerprint(recipe)

    def _is_outdated(self, trial: Trial) -> bool:
        """Whether this version writes other code for a trial, or refuses its controls."""
        try:
            return self._is_stale(trial)
        except CandidateError:  # the machine's fault, which says nothing about the trial
            raise
        except CatalogError:  # this version refuses the edit
            return True

    def _is_stale(self, trial: Trial) -> bool:
        """Whether building a trial's candidate now has another outcome than the recorded one."""
        try:
            candidate = Candidate.from_record(trial.candidate)
            recipe = self.builder.recipe(candidate, self.builder.code(candidate))
        except CandidateError as error:
            if error.is_machine_fault:
                raise
            return trial.fingerprint is not None
        if trial.fingerprint is None:
            # It failed then, and compiles now. Only a failure of the front end shows an edited
            # source; any other may have been the harness's, which has not been run here.
            # Such a failure names the front end: nvcc with its build, and NVRTC without.
            return str(self.builder.unit.frontend) in trial.detail or "NVRTC" in trial.detail
        return self._fingerprint(recipe) != trial.fingerprint
