"""Build a program with different recipes, check each build, and time the builds in turns."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from statistics import median
from typing import NamedTuple

from catalog.base import gpu, progress
from catalog.base.errors import TuningError
from catalog.base.processes import Finished
from catalog.launcher.compiled_files import holds_any, is_linked
from catalog.launcher.project import BuildError, Project, Snapshot
from catalog.programs.survey import NoKernelError, Survey
from catalog.programs.watcher import WatchedProgram
from catalog.schema.program import Gain
from catalog.schema.recipe import Recipe
from catalog.tuner.failures import CandidateError, usual_timeout
from catalog.tuner.meters.command import OutputCheck
from catalog.tuner.meters.meter import alternating_order
from catalog.tuner.search.confirmation import LEAST_GAIN, estimate

ROUNDS_FOR_AN_INTERVAL = 6  # fewer runs of each build give no 95% interval
_ROUNDS_TO_BEAR_A_LOSS = 9  # with this many, the interval leaves out the worst round
ROUNDS_FOR_A_MEDIAN = 3  # which one disturbed run cannot move far

# The signatures of some kernels whose times are added up. None stands for all of a program's.
Kernels = Sequence[str] | None


@dataclass(eq=False)
class Build:
    """The program's files with some recipes, and what its runs have shown."""

    recipes: Mapping[str, Recipe]
    # None for the baseline. Its files come from `Project.baseline` at each run, since each build
    # may add to the files that must be put back.
    snapshot: Snapshot | None = None
    code_hashes: dict[str, str | None] = field(default_factory=dict)  # of each kernel, as loaded
    runs: list[Survey] = field(default_factory=list)  # a tuned build's first is that of its check
    failure: CandidateError | None = None  # one failed run rules it out for good


class PairedRuns(NamedTuple):
    """Runs of a reference build, which is often the baseline, and of a tuned one."""

    reference: list[Survey]
    tuned: list[Survey]

    def gpu_gain(self, signatures: Kernels = None) -> Gain:
        """The gain of some kernels, or of all."""
        before = [run.milliseconds(signatures) for run in self.reference]
        after = [run.milliseconds(signatures) for run in self.tuned]
        return _gain(before, after)

    def run_gain(self) -> Gain:
        """The gain in the wall time of a whole run."""
        before = [1000 * run.seconds for run in self.reference]
        after = [1000 * run.seconds for run in self.tuned]
        return _gain(before, after)

    def is_settled(self, signatures: Kernels) -> bool:
        """Whether more rounds could hardly change what `is_sure` says of some kernels' gain."""
        rounds = len(self.tuned)
        lost_rounds = 0
        for before, after in zip(self.reference, self.tuned, strict=True):
            lost_rounds += after.milliseconds(signatures) >= before.milliseconds(signatures)
        if lost_rounds > 1:
            return rounds >= ROUNDS_FOR_A_MEDIAN
        # A clear gain that lost one round may have met a disturbance, so it gets more rounds.
        if lost_rounds == 1 and self.gpu_gain(signatures).speedup > LEAST_GAIN:
            return rounds >= _ROUNDS_TO_BEAR_A_LOSS
        return rounds >= ROUNDS_FOR_AN_INTERVAL

    def gains_in_all(self, tuned_kernels: Sequence[str]) -> bool:
        """Whether the time that some kernels saved is also saved by the program as a whole.

        It need not be: if a kernel runs alongside a longer one, the longer one decides the time.
        """
        total = self.gpu_gain()
        lowest, highest = total.interval
        if lowest > LEAST_GAIN:
            return True
        # Other kernels' noise may hide a small gain. So it is enough that the total gains at all,
        # and that its interval reaches half of the saving.
        speedup_with_half = total.baseline / self.total_with_half_of_saving(tuned_kernels)
        return total.speedup > 1 and highest >= speedup_with_half

    def total_with_half_of_saving(self, tuned_kernels: Sequence[str]) -> float:
        """The reference's milliseconds, less half of what the tuned build saves in some kernels."""
        gain = self.gpu_gain(tuned_kernels)
        return self.gpu_gain().baseline - (gain.baseline - gain.tuned) / 2

    def missing_launches(self) -> CandidateError | None:
        """An error if the tuned runs lack launches, which would look like a gain; else None."""
        for tuned_run, reference_run in product(self.tuned, self.reference):
            if tuned_run.lost_launches_of(reference_run):
                return CandidateError("crash", " ".join(tuned_run.warnings))
        for signature in self.reference[0].kernels:
            before = [run.launches(signature) for run in self.reference]
            after = median(run.launches(signature) for run in self.tuned)
            # Some programs launch a different number in each run, as when they run until converged.
            variation = max(before) - min(before)
            never_ran = after == 0 and min(before) > 0
            ran_less = self.reference[0].is_hot(signature) and after < min(before) - variation
            if never_ran or ran_less:
                return CandidateError(
                    "wrong-output",
                    f"It launched {signature} {after:,.0f} times, against at least "
                    f"{min(before):,} before. Have the program check each launch for errors.",
                )
        return None


class Bench:
    """Builds one program with different recipes, and runs those builds.

    `survey` is of its baseline. A build that fails, or fails its check, is a `CandidateError`.
    """

    def __init__(
        self, project: Project, program: WatchedProgram, survey: Survey, check: OutputCheck
    ) -> None:
        self.survey = survey
        self._project = project
        self._program = program
        self._check = check
        self._scratch = survey.folder.with_name("turn")
        self.baseline = Build({})
        self._builds = [self.baseline]

    def prepare(self, sources: Collection[Path], signatures: Collection[str]) -> None:
        """Say which sources and kernels may get recipes, while the baseline is in place."""
        symbols = [self.survey.kernels[signature].symbol for signature in signatures]
        with_kernels = [path for path in self.survey.mapped_files if holds_any(path, symbols)]
        with_kernels += self._project.outputs(
            lambda path: not is_linked(path) and holds_any(path, symbols)
        )
        self._project.prepare_for_recipes(sources, with_kernels)

    def build(self, recipes: Mapping[str, Recipe]) -> Build:
        """Build with recipes, given by name, and run the check. No recipes give the baseline."""
        build = next((known for known in self._builds if known.recipes == recipes), None)
        if build is None:
            build = Build(dict(recipes))
            self._builds.append(build)
            with _remembering_failure(build):
                self._make_and_check(build)
        if build.failure:
            raise build.failure
        return build

    def has_failed(self, recipes: Mapping[str, Recipe]) -> bool:
        """Whether a build with these recipes was made, and is ruled out."""
        return any(build.failure and build.recipes == recipes for build in self._builds)

    def run_again(self, build: Build) -> Survey:
        """Put a build in place, run it once, and add that to its `runs`."""
        (build.snapshot or self._project.baseline).put_in_place()
        with _remembering_failure(build):
            build.runs.append(self._run("time", is_baseline=not build.recipes))
        return build.runs[-1]

    def require_all_launches(self, build: Build) -> None:
        """Rule a build out if its runs so far have fewer launches than the baseline's."""
        if build is self.baseline:
            return
        # The number may vary from run to run, so a build that falls short gets more runs first.
        while failure := self._beside_baseline(build).missing_launches():
            if len(self.baseline.runs) < ROUNDS_FOR_AN_INTERVAL:
                self.run_again(self.baseline)
            elif len(build.runs) < ROUNDS_FOR_A_MEDIAN:
                self.run_again(build)
            else:
                build.failure = failure
                raise failure

    def measure(self, tuned: Build, rounds: int) -> PairedRuns:
        """New runs of the baseline and of a tuned build, for a fixed number of rounds."""
        return self._take_turns(self.baseline, tuned, rounds, is_enough=lambda _: False)

    def settle(self, reference: Build, tuned: Build, judged: Sequence[Kernels]) -> PairedRuns:
        """New runs of two builds, as many as show whether each of the `judged` surely gains."""

        def all_are_settled(runs: PairedRuns) -> bool:
            return all(map(runs.is_settled, judged))

        return self._take_turns(reference, tuned, _ROUNDS_TO_BEAR_A_LOSS, all_are_settled)

    def _beside_baseline(self, build: Build) -> PairedRuns:
        return PairedRuns([self.survey, *self.baseline.runs], build.runs)

    def _make_and_check(self, build: Build) -> None:
        try:
            self._project.build_with(build.recipes)
        except BuildError as error:
            raise CandidateError("compile-error", str(error)) from None
        build.snapshot = self._project.snapshot()
        run = self._run("survey", is_baseline=False)
        build.code_hashes = {signature: run.code_hash(signature) for signature in run.kernels}
        build.runs.append(run)

    def _take_turns(
        self,
        reference: Build,
        tuned: Build,
        most_rounds: int,
        is_enough: Callable[[PairedRuns], bool],
    ) -> PairedRuns:
        """Run two builds in turns. If `tuned` loses launches, that is a `CandidateError`."""
        runs = PairedRuns([], [])
        turns = [(reference, runs.reference), (tuned, runs.tuned)]
        with progress.bar("Timing 2 builds in turns", 2 * most_rounds) as advance:
            for index in alternating_order(2, most_rounds):
                build, own_runs = turns[index]
                own_runs.append(self.run_again(build))
                advance(1)
                is_end_of_round = len(runs.reference) == len(runs.tuned)
                if is_end_of_round and is_enough(runs):
                    break
        if failure := runs.missing_launches():
            raise failure
        return runs

    def _run(self, task: str, is_baseline: bool) -> Survey:
        """Run the build that is in place, and check its output."""
        run = self._program.run([task], self._scratch, usual_timeout(None, self.survey.seconds))
        finished = run.finished
        if is_baseline:
            require_success(finished)
            self._check.require_stable(finished.output)
            return Survey(run)
        if not finished.ok:
            raise CandidateError("crash", f"It {finished.failure}")
        if difference := self._check.difference(finished.output):
            raise CandidateError("wrong-output", difference)
        try:
            return Survey(run)
        except NoKernelError:
            raise CandidateError("wrong-output", "It launched no kernel.") from None


@contextmanager
def _remembering_failure(build: Build) -> Iterator[None]:
    try:
        yield
    except CandidateError as error:
        build.failure = error
        raise


def is_sure(gain: Gain) -> bool:
    """Whether a gain is large enough to matter, and its whole interval lies above 1."""
    lowest, _ = gain.interval
    return gain.speedup > LEAST_GAIN and lowest > 1


def require_success(finished: Finished) -> None:
    """Raise unless a run of the baseline succeeded."""
    if finished.ok:
        return
    advice = "Check --run."
    if gpu.gpu_architecture() is None:
        advice = "No GPU is visible here, and this command needs one. See `ciq-catalog doctor`."
    raise TuningError(f"The baseline {finished.failure}\n{advice}")


def _gain(baseline: Sequence[float], tuned: Sequence[float]) -> Gain:
    measured = estimate(baseline, tuned, maximize=False)
    return Gain(measured.speedup, measured.interval, measured.baseline, measured.value)
