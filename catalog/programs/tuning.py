"""`tune-program`: build, capture, search, and prove the gain inside the program.

Each step leaves its outcome in the run folder. A run that is resumed builds and surveys the
program again, to see that it is the same, and then takes up the first step that is unfinished.
"""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from catalog.base import canonical, files, former_spellings, gpu, progress
from catalog.base.errors import TuningError
from catalog.code.occupancy import launch_limit
from catalog.compilers.translation_unit import TranslationUnit
from catalog.jobs.kernel import advisory_notes
from catalog.jobs.options import KernelOptions
from catalog.launcher.compiled_files import holds_any, is_linked
from catalog.launcher.project import HOW_TO_BE_SEEN, Project
from catalog.programs import ownership, recording, report
from catalog.programs.bench import Bench, require_success
from catalog.programs.capturing import FROM_A_LIBRARY, keep_hottest, list_kernels
from catalog.programs.changes import Change, changes_of
from catalog.programs.earlier import EarlierRecipes
from catalog.programs.outcome import record_proof, write_recipes
from catalog.programs.proof import prove
from catalog.programs.recording import CaptureOptions, CaptureRequest
from catalog.programs.searches import Searches
from catalog.programs.sources import find_sources, unseen_symbols, used_variables
from catalog.programs.survey import Survey, typical_launch
from catalog.programs.variants import TunedKernel
from catalog.programs.watcher import WatchedProgram, built_watcher
from catalog.schema import documents
from catalog.schema.program import (
    CAPTURES,
    LOCK,
    PROGRAM,
    SEARCHES,
    KernelOutcome,
    ProgramResult,
)
from catalog.tuner.meters.command import OutputCheck
from catalog.tuner.reports.writing import remove_reports
from catalog.tuner.search.journal import cannot_resume, claim
from catalog.tuner.tunables.harm import OTHER_KERNELS

_WORK = ".work"  # scratch space in the run folder, since captures are large and are moved from it
_ALL_STILL_PAY = (
    "The earlier recipes that were tried still pay, so nothing else was. --keep-searching looks "
    "for better ones."
)


@dataclass(frozen=True)
class ProgramCommands:
    """The options `--build`, `--run` and `--compare`."""

    build: str
    run: str
    compare: str | None = None


def tune_program(
    commands: ProgramCommands,
    folder: Path,
    capture_options: CaptureOptions,
    options: KernelOptions,
    earlier_recipes: EarlierRecipes | None = None,
) -> ProgramResult:
    """Tune the hot kernels of a program, and write the recipes that pay to `folder`/recipes.

    `earlier_recipes` are those of `--from`, which are confirmed before anything is searched.
    """
    began = time.monotonic()
    # The program itself shows what a file's flags do to its other kernels.
    options = replace(options, allow=[*options.allow, OTHER_KERNELS])
    with _locked(folder) as scratch:
        with Project(commands.build, scratch) as project:
            result = _Tuning(commands, folder, capture_options, options, project, scratch).run(
                earlier_recipes
            )
        result.finished = True
        result.seconds = time.monotonic() - began
        result.build_seconds = project.seconds
        files.write_bytes(folder / PROGRAM, documents.to_json(result))
        files.write_bytes(folder / "report.html", report.to_html(result, folder))
    return result


class _Tuning:
    """One run of `tune-program`. Its method `run` takes the steps in order."""

    def __init__(
        self,
        commands: ProgramCommands,
        folder: Path,
        capture_options: CaptureOptions,
        options: KernelOptions,
        project: Project,
        scratch: Path,
    ) -> None:
        self._folder = folder
        self._capture_options = capture_options
        self._options = options
        self._scratch = scratch
        self._check = OutputCheck(commands.compare)
        self._program = WatchedProgram(commands.run, built_watcher(scratch), project.guard)
        self._project = project
        searched = options.variant, options.tag, options.allow, options.assume, options.seed
        self._identity = {
            "--build": files.storable(commands.build),
            "--run": files.storable(commands.run),
            "what is captured": canonical.encode(capture_options),
            "what is searched": canonical.encode(searched),
        }
        # The same options as earlier versions wrote them, so that their runs still resume.
        self._former_identity = self._identity | {
            "what is captured": former_spellings.capture_options(capture_options),
            "what is searched": former_spellings.literal(searched),
        }

    def run(self, earlier_recipes: EarlierRecipes | None) -> ProgramResult:
        resumed = self._run_to_resume()
        survey = self._survey_the_baseline()
        result = self._resumed(resumed, survey) if resumed else self._new_result(survey)
        units = self._find_sources(survey, result.kernels)
        ownership.require_room_for_recipes(
            self._folder, [kernel.name for kernel in result.kernels if not kernel.reason]
        )
        if not resumed:
            self._capture(survey, result.kernels, units)
            remove_reports(self._folder)  # any that is there is of another run
            files.write_bytes(self._folder / PROGRAM, documents.to_json(result))
        if earlier_recipes is None:
            kept = self._search_and_prove(survey, result, units, EarlierRecipes({}))
        else:
            kept = self._continue_from(earlier_recipes, survey, result, units)
        advised = []
        for unit in units.values():
            advised += advisory_notes(unit, self._options)
        result.notes += _launch_limits(survey, result.kernels)
        result.notes += dict.fromkeys([*survey.warnings, *advised])
        write_recipes(result, kept, self._folder)
        return result

    def _survey_the_baseline(self) -> Survey:
        """Build and watch the program, until we have seen how each hot kernel is compiled."""
        project = self._project
        project.build_baseline()
        survey = self._watch()
        hot = [
            kernel.symbol
            for signature, kernel in survey.kernels.items()
            if survey.is_hot(signature)
        ]
        unseen = unseen_symbols(project.commands, hot)
        loaded = survey.mapped_files

        def has_unseen_kernel(output: Path) -> bool:
            return (output in loaded or not is_linked(output)) and holds_any(output, unseen)

        outputs = project.outputs(has_unseen_kernel) if unseen else []
        saw_more = project.compile_again(outputs=outputs)
        unseen = unseen_symbols(project.commands, hot)
        if any(holds_any(output, unseen) for output in outputs):
            # A hot kernel is in these outputs, yet making them again did not compile it. Its rule
            # has another target, such as a header or a stamp file, so make the sources look new.
            compiled: set[Path] = set()
            for seen in project.commands:
                compiled.update(path.resolve() for path in seen.sources)
            others = [path for path in project.sources() if path not in compiled]
            saw_more |= project.compile_again(sources=others)
        if saw_more:
            # The outputs that were watched first may have been built with the user's own recipes.
            survey = self._watch()
        if not any(seen.sources for seen in project.commands):
            raise TuningError(f"The build compiled no CUDA source through us. {HOW_TO_BE_SEEN}")
        return survey

    def _watch(self) -> Survey:
        with progress.bar("Watching the program", None):
            run = self._program.run(["survey"], self._scratch / "survey", timeout=None)
        require_success(run.finished)
        self._check.learn(run.finished.output)
        return Survey(run)

    def _run_to_resume(self) -> ProgramResult | None:
        """The result that the folder already holds, if any. Raises if it had other options."""
        if not (self._folder / PROGRAM).exists():
            return None
        earlier = report.read_program(self._folder)
        changed = [
            name
            for name, now in self._identity.items()
            if earlier.identity.get(name) not in (now, self._former_identity[name])
        ]
        if changed:
            raise cannot_resume(self._folder, changed)
        return earlier

    def _new_result(self, survey: Survey) -> ProgramResult:
        return ProgramResult(
            identity=self._identity,
            gpu=survey.gpu,
            gpu_share=min(survey.milliseconds() / 1000 / survey.seconds, 1),
            check=self._check.description,
            kernels=list_kernels(survey),
        )

    def _resumed(self, earlier: ProgramResult, survey: Survey) -> ProgramResult:
        """A new result with the earlier run's captures. Raises if the GPU or the code changed."""
        changed = ["GPU"] if earlier.gpu != survey.gpu else []
        for kernel in earlier.kernels:
            if kernel.code_hash and survey.code_hash(kernel.kernel) != kernel.code_hash:
                changed.append(f"the code of {kernel.name}")
            kernel.controls = {}
            kernel.gain = None
            if kernel.captured:
                kernel.reason = ""
        if changed:
            raise cannot_resume(self._folder, changed)
        return msgspec.structs.replace(self._new_result(survey), kernels=earlier.kernels)

    def _find_sources(
        self, survey: Survey, kernels: list[KernelOutcome]
    ) -> dict[str, TranslationUnit]:
        """The translation unit of each hot kernel, by signature. One with none gets a reason."""
        wanted = [kernel for kernel in kernels if not kernel.reason]
        units = {}
        with progress.bar("Finding the kernels' sources", None):
            unit_or_reason = find_sources(
                self._project.commands, survey, [kernel.kernel for kernel in wanted]
            )
        for kernel in wanted:
            unit = unit_or_reason.get(kernel.kernel, FROM_A_LIBRARY)
            if isinstance(unit, str):
                kernel.reason = files.storable(unit)
            else:
                units[kernel.kernel] = unit
                kernel.source = unit.source.name
        if unit_or_reason and not units:  # the build needs mending, so there is nothing to resume
            raise TuningError(str(next(iter(unit_or_reason.values()))))
        return units

    def _capture(
        self, survey: Survey, kernels: list[KernelOutcome], units: dict[str, TranslationUnit]
    ) -> None:
        """Save a launch of each of the hottest kernels. One that cannot be saved gets a reason."""
        wanted = keep_hottest(kernels, self._capture_options.kernels)
        requests = {}
        for kernel in wanted:
            entry = units[kernel.kernel].lower().input.module.by_signature[kernel.kernel]
            folder = ownership.capture_folder(self._folder / CAPTURES / kernel.name)
            variables = used_variables(units[kernel.kernel], kernel.kernel)
            requests[kernel.kernel] = CaptureRequest(folder, entry, variables)
        with progress.bar(f"Capturing {len(wanted)} of {len(kernels)} kernels", None):
            reasons, run = recording.record(
                self._program, survey, requests, self._capture_options, self._scratch / "capture"
            )
        if run:
            require_success(run.finished)
            self._check.require_stable(run.finished.output)
        for kernel in wanted:
            kernel.reason = reasons.get(kernel.kernel, "")
            kernel.captured = not kernel.reason

    def _continue_from(
        self,
        earlier_recipes: EarlierRecipes,
        survey: Survey,
        result: ProgramResult,
        units: dict[str, TranslationUnit],
    ) -> list[Change]:
        """Confirm earlier recipes, alone and then in the program. Search unless all still pay."""
        captured = _captured(result, units)
        notes = earlier_recipes.notes_on_untried(captured)
        if not earlier_recipes.keep_searching and any(map(earlier_recipes.of_kernel, captured)):
            # In scratch space: a full search may choose other flags, and could not resume these.
            output = self._scratch / SEARCHES
            tuned, setbacks = self._search(
                survey, captured, units, earlier_recipes, output, only_confirm=True
            )
            lost = earlier_recipes.no_longer_paying(captured, changes_of(tuned))
            # A recipe that only reverses blocks has nothing to show before the program runs.
            if not lost or any(kernel.ran_backwards for kernel in tuned):
                proof = prove(self._bench(survey, tuned), tuned)
                lost = earlier_recipes.no_longer_paying(captured, proof.kept)
                if not lost:
                    record_proof(result, proof, output)
                    result.notes = [_ALL_STILL_PAY, *notes, *setbacks, *result.notes]
                    return proof.kept
                # The proof may have left a tuned build in place. The full search's `Bench.prepare`
                # copies more outputs aside as the baseline's, so they must hold its code.
                self._project.baseline.put_in_place()
            notes.append(
                f"The earlier recipes of {', '.join(lost)} no longer pay, so all kernels were "
                "searched."
            )
            for kernel in _captured(result, units):
                kernel.reason = ""
        kept = self._search_and_prove(survey, result, units, earlier_recipes)
        result.notes = [*notes, *result.notes]
        return kept

    def _search_and_prove(
        self,
        survey: Survey,
        result: ProgramResult,
        units: dict[str, TranslationUnit],
        earlier_recipes: EarlierRecipes,
    ) -> list[Change]:
        """Search every captured kernel, and return the changes that pay in the program."""
        output = self._folder / SEARCHES
        captured = _captured(result, units)
        tuned, setbacks = self._search(survey, captured, units, earlier_recipes, output)
        proof = prove(self._bench(survey, tuned), tuned)
        record_proof(result, proof, output)
        result.notes += setbacks
        return proof.kept

    def _bench(self, survey: Survey, tuned: list[TunedKernel]) -> Bench:
        """A bench that is ready to rebuild every source that may get a recipe."""
        bench = Bench(self._project, self._program, survey, self._check)
        sources: set[Path] = set()
        signatures: set[str] = set()
        for kernel in tuned:
            if kernel.chosen.controls or any(kernel.rivals) or kernel.backwards_maker:
                sources.add(kernel.source)
                signatures.update(kernel.kernels_of_file)
        if sources:
            bench.prepare(sources, signatures)
        return bench

    def _search(
        self,
        survey: Survey,
        captured: list[KernelOutcome],
        units: dict[str, TranslationUnit],
        earlier_recipes: EarlierRecipes,
        output: Path,
        only_confirm: bool = False,
    ) -> tuple[list[TunedKernel], list[str]]:
        """Search each file. Returns the kernels' winners, and notes on failed earlier recipes."""
        by_file = defaultdict(list)  # not by path, since one source may be compiled several times
        for kernel in captured:
            by_file[id(units[kernel.kernel])].append(kernel)
        weight = _total_share(captured)
        searches = Searches(
            self._folder, output, survey, self._options, weight, earlier_recipes, only_confirm
        )
        tuned = []
        # The lightest first, so that the time that they leave goes to those that matter most.
        for group in sorted(by_file.values(), key=_total_share):
            tuned += searches.search_file(units[group[0].kernel], group)
        return tuned, searches.notes


def _total_share(kernels: list[KernelOutcome]) -> float:
    return sum(kernel.share for kernel in kernels)


def _launch_limits(survey: Survey, kernels: list[KernelOutcome]) -> list[str]:
    """A line for each hot kernel whose launch leaves much of the GPU idle."""
    lines = []
    for kernel in kernels:
        launch = typical_launch(survey.kernels[kernel.kernel]) if kernel.captured else None
        if launch is None:
            continue
        if limit := launch_limit(launch.grid, launch.block, gpu.multiprocessors()):
            lines.append(f"{kernel.name}: {limit}")
    return lines


def _captured(result: ProgramResult, units: dict[str, TranslationUnit]) -> list[KernelOutcome]:
    return [kernel for kernel in result.kernels if kernel.captured and kernel.kernel in units]


@contextmanager
def _locked(folder: Path) -> Iterator[Path]:
    """Keep other runs out of a folder, and yield scratch space inside it."""
    ownership.require_program_folder(folder, folder / _WORK)
    with files.writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / LOCK).open("ab")
    with lock:
        claim(lock, folder)
        Project.settle_abandoned(folder / _WORK)
        files.remove(folder / _WORK)
        try:
            yield folder.absolute() / _WORK
        finally:
            files.remove(folder / _WORK)
