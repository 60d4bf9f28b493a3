"""The searches of `tune-program`: for each file its flags, and then each of its kernels."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from catalog.base import limits, processes, progress
from catalog.base.errors import InputError, TuningError
from catalog.compilers.translation_unit import TranslationUnit
from catalog.controls.definition import LEFT_TO_THE_PROGRAM, Controls
from catalog.jobs.job import Job
from catalog.jobs.kernel import builder_and_advice, kernel_job, launch_job
from catalog.jobs.options import KernelOptions
from catalog.programs.earlier import EarlierRecipes
from catalog.programs.recording import why_not_replayed
from catalog.programs.survey import Survey
from catalog.programs.variants import TunedKernel, VariantMaker, hints_of, runs_backwards
from catalog.schema.launch import LAUNCH_FILE, read_launch
from catalog.schema.program import CAPTURES, KernelOutcome
from catalog.schema.recipe import Recipe
from catalog.schema.run import RESULT
from catalog.tuner.meters.gpu import meter as gpu
from catalog.tuner.meters.gpu.launch import Launch
from catalog.tuner.meters.gpu.launch_file import to_launch
from catalog.tuner.meters.gpu.together import Launches, WeightedMeter
from catalog.tuner.reports.run_folder import Run, read_run
from catalog.tuner.search.earlier import EarlierWinners, SearchFurther, is_setback
from catalog.tuner.search.journal import CannotResumeError, is_of_another_version, read_journal
from catalog.tuner.tunables.kernel import depends_on_analysis

DEFAULT_SECONDS = 60.0
_FEWEST_SECONDS = 1.5  # in which a small kernel gets each control tried alone
# Candidates always get this long, since checking large arrays can take all of a search's time.
_SECONDS_AFTER_BASELINE = 1.0
_SHARE_FOR_FLAGS = 0.25  # of the time of a file with several kernels
_MOST_KERNELS_FOR_FLAGS = 6  # timed together; each holds a process on the GPU
# A launch whose arrays are smaller hardly evicts other kernels' data from a large L2.
_CACHE_FILLING_BYTES = 8 * limits.MIB
_LEAST_SHARE_FOR_VARIANTS = 0.03  # of the GPU time
_NO_GAIN = "No control made it faster."
_NOT_SEARCHED = "It had no earlier recipe. --keep-searching looks for one."


class Searches:
    """Searches the captures of the run in `folder`, and keeps each search in `output`.

    The searches share `options.seconds` by their kernels' shares of the GPU time, which add up to
    `weight`. Each begins with the `earlier` recipes, and with `only_confirm` it tries nothing else.
    """

    def __init__(
        self,
        folder: Path,
        output: Path,
        survey: Survey,
        options: KernelOptions,
        weight: float,
        earlier: EarlierRecipes,
        only_confirm: bool,
    ) -> None:
        self._folder = folder
        self._output = output
        self._survey = survey
        self._options = options
        self._earlier = earlier
        self._only_confirm = only_confirm
        self._weight_left = weight
        self._seconds_left = options.seconds or DEFAULT_SECONDS
        self.notes: list[str] = []  # on the earlier recipes that failed, or were tried in part

    def search_file(
        self, unit: TranslationUnit, kernels: Sequence[KernelOutcome]
    ) -> list[TunedKernel]:
        """Search the captured kernels of one file. One that gets no recipe gets a reason."""
        flags = None  # the kernel's own search chooses them; {} would mean that the file has none
        share_for_kernels = 1.0
        if len(kernels) > 1:
            flags = self._choose_flags(unit, kernels)
            share_for_kernels -= _SHARE_FOR_FLAGS
        in_file = unit.lower().input.module.by_signature
        kernels_of_file = [signature for signature in self._survey.kernels if signature in in_file]
        source = Path(str(unit.path))
        tuned_kernels = []
        for kernel in kernels:
            run = self._search_kernel(unit, kernel, flags, share_for_kernels * kernel.share)
            if not run or not run.result:
                continue
            if not run.result.recipe.controls:
                kernel.reason = _NOT_SEARCHED if self._only_confirm else _NO_GAIN
            tuned = TunedKernel(
                kernel.name, kernel.kernel, source, kernels_of_file, run.result.recipe
            )
            self._add_variants(tuned, kernel, unit.for_kernel(kernel.kernel), flags)
            tuned_kernels.append(tuned)
        return tuned_kernels

    def _choose_flags(self, unit: TranslationUnit, kernels: Sequence[KernelOutcome]) -> Controls:
        """Search for the flags that do best for a file's kernels together."""
        weight = _SHARE_FOR_FLAGS * sum(kernel.share for kernel in kernels)
        earlier = self._earlier.flags_of_file(kernels)
        if self._only_confirm and not earlier:
            return {}
        progress.say(f"Choosing the flags of {unit.name}")
        try:
            job = partial(self._flags_job, unit, kernels)
            result = self._search(f"{kernels[0].name}.flags", weight, job, earlier).result
            return result.recipe.controls if result else {}
        except CannotResumeError:
            raise
        except (TuningError, InputError):
            return {}  # each kernel's own search will meet the fault, and report it

    def _search_kernel(
        self, unit: TranslationUnit, kernel: KernelOutcome, flags: Controls | None, weight: float
    ) -> Run | None:
        """Search one kernel. If it cannot be replayed, give it that reason and return None."""

        def job(options: KernelOptions) -> AbstractContextManager[Job[Any]]:
            for_kernel = unit.for_kernel(kernel.kernel)
            return launch_job(for_kernel, self._launch(kernel), options, file_flags=flags)

        progress.say(f"Tuning {kernel.name}, with {kernel.share:.0%} of the GPU time")
        try:
            return self._search(kernel.name, weight, job, self._earlier.of_kernel(kernel))
        except CannotResumeError:
            raise
        except (TuningError, InputError) as error:
            kernel.captured = False
            kernel.reason = why_not_replayed(self._folder / CAPTURES / kernel.name, error)
            return None

    def _add_variants(
        self,
        tuned: TunedKernel,
        kernel: KernelOutcome,
        unit: TranslationUnit,
        flags: Controls | None,
    ) -> None:
        """Give a kernel the recipes that its program is to try beside the search's winner."""
        output = self._output / kernel.name
        winner = tuned.chosen
        options = replace(self._options, output=output)
        maker = VariantMaker(*builder_and_advice(unit, winner.block, options, flags))
        launch = self._launch(kernel)
        may_reverse = not launch.cluster and not launch.cooperative
        if self._only_confirm:
            # A replay cannot judge cache hints or the order of blocks. So those of the earlier
            # recipe are carried over, for the runs of the program to judge.
            if earlier_recipes := self._earlier.of_kernel(kernel):
                earlier = earlier_recipes[0]
                tuned.chosen = maker.adding(winner, hints_of(earlier)) or winner
                tuned.ran_backwards = runs_backwards(earlier)
                tuned.backwards_maker = maker if tuned.ran_backwards and may_reverse else None
            return
        unhinted = maker.without_hints(winner, read_journal(output).lasting_trials)
        rivals: list[Recipe | None] = [unhinted]
        if self._competes_for_the_cache(kernel, launch):
            rivals += maker.with_each_hint(unhinted)
            if may_reverse and len(self._survey.kernels) > 1:
                tuned.backwards_maker = maker
        for rival in rivals:
            is_new = rival and rival.fingerprint != winner.fingerprint
            tuned.rivals.append(rival if is_new else None)

    def _competes_for_the_cache(self, kernel: KernelOutcome, launch: Launch) -> bool:
        """Whether it is worth some builds to see how the kernel shares L2 with other launches."""
        has_other_launches = sum(seen.launches for seen in self._survey.kernels.values()) > 1
        is_large = sum(map(len, launch.inputs.storages)) >= _CACHE_FILLING_BYTES
        return has_other_launches and is_large and kernel.share >= _LEAST_SHARE_FOR_VARIANTS

    def _search(
        self,
        name: str,
        weight: float,
        open_job: Callable[[KernelOptions], AbstractContextManager[Job[Any]]],
        earlier: Sequence[Recipe],
    ) -> Run:
        """Run a search, unless an earlier run finished it. Time that it leaves goes to the rest."""
        output = self._output / name
        seconds = max(self._seconds_left * weight / self._weight_left, _FEWEST_SECONDS)
        self._weight_left = max(self._weight_left - weight, 1e-9)  # not 0, since it is a divisor
        if not _is_finished(output):
            options = replace(self._options, seconds=seconds, output=output)
            with open_job(options) as job:
                job.seconds_after_baseline = _SECONDS_AFTER_BASELINE
                if self._only_confirm:
                    job.earlier = EarlierWinners(earlier, SearchFurther.NEVER)
                elif earlier:
                    job.earlier = EarlierWinners(earlier, SearchFurther.ALWAYS)
                job.search(options)
        run = read_run(output)
        if run.result:
            # A replay cannot try an earlier recipe's order of blocks. That is no failure, since
            # `_add_variants` has the program try it.
            setbacks = filter(is_setback, run.result.notes)
            self.notes += [
                f"{name}: {note}" for note in setbacks if LEFT_TO_THE_PROGRAM not in note
            ]
        # A trial's `seconds` is when it ended, so the largest is the length of the search.
        self._seconds_left -= max(trial.seconds for trial in run.trials)
        return run

    @contextmanager
    def _flags_job(
        self, unit: TranslationUnit, kernels: Sequence[KernelOutcome], options: KernelOptions
    ) -> Iterator[Job[Any]]:
        """A job that times a file's hottest kernels together, each by its share of the time."""
        launches = self._launches_that_fit(kernels[:_MOST_KERNELS_FOR_FLAGS])
        with ExitStack() as stack, processes.thread_pool(len(launches)) as pool:

            def open_meter(launch: Launch) -> gpu.GpuMeter:
                meter = gpu.GpuMeter(launch.inputs, ["time"], options.l2 == "cold", options.timeout)
                return stack.enter_context(closing(meter))

            meters = dict(zip(launches, pool.map(open_meter, launches.values()), strict=True))
            weights = {signature: self._survey.milliseconds([signature]) for signature in launches}
            # Controls that change rounding are searched only if every launch has a tolerance.
            may_change_rounding = not any(launch.inputs.is_exact for launch in launches.values())
            meter = WeightedMeter(meters, weights)
            yield kernel_job(
                unit,
                Launches(launches),
                meter,
                options,
                may_change_rounding=may_change_rounding,
                edits_follow=True,
            )

    def _launches_that_fit(self, kernels: Sequence[KernelOutcome]) -> dict[str, Launch]:
        """The first kernel's launch, and as many more as fit in the memory of one capture."""
        launches: dict[str, Launch] = {}
        room = limits.CAPTURE_BYTES
        for kernel in kernels:
            launch = self._launch(kernel)
            room -= sum(map(len, launch.inputs.storages))
            if launches and room < 0:
                break
            launches[kernel.kernel] = launch
        return launches

    def _launch(self, kernel: KernelOutcome) -> Launch:
        folder = self._folder / CAPTURES / kernel.name
        return to_launch(read_launch(folder / LAUNCH_FILE), folder)


def _is_finished(output: Path) -> bool:
    """Whether a search was finished, and need not run again.

    It must if another version of this package wrote it, and a trial relied on our reading of PTX.
    """
    if not (output / RESULT).exists():
        return False
    journal = read_journal(output)
    has_suspects = any(map(depends_on_analysis, journal.lasting_trials))
    return not (has_suspects and is_of_another_version(journal.header))
