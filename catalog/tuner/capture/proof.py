"""The last check: run the baseline and the tuned program in turns, and keep only what pays there.

A gain that a kernel shows alone may vanish in its program, where the caches hold other data. As in
a search, the runs that decide what is kept are not those that are reported.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from catalog.base import progress
from catalog.base.errors import TuningError
from catalog.base.processes import Finished
from catalog.schema.program import Gain
from catalog.schema.recipe import Recipe
from catalog.tuner.capture.project import Project, Snapshot
from catalog.tuner.capture.survey import Survey
from catalog.tuner.capture.watcher import WatchedProgram
from catalog.tuner.failures import CandidateError, usual_timeout
from catalog.tuner.meters.command import OutputCheck
from catalog.tuner.meters.meter import turns
from catalog.tuner.search.confirmation import LEAST_GAIN, estimate

_SECONDS = 30  # for the reported runs, if the program is short enough
_FEWEST_ROUNDS, _MOST_ROUNDS = 6, 21  # an interval needs 6
_SELECTION_SHARE = 0.5  # of those rounds


@dataclass(eq=False)
class Change:
    """Recipes that stand or fall together: one kernel's, or those that share a file's flags."""

    source: Path
    recipes: dict[str, Recipe]  # by name
    kernels: list[str]  # the signatures whose time it may change


@dataclass
class Turns:
    """Runs of the baseline and of the tuned program, taken in turns."""

    baseline: list[Survey] = field(default_factory=list)
    tuned: list[Survey] = field(default_factory=list)

    def gpu_gain(self, signatures: Sequence[str] | None = None) -> Gain:
        rows = [
            [run.milliseconds(signatures) for run in row] for row in (self.baseline, self.tuned)
        ]
        return _gain(*rows)

    def run_gain(self) -> Gain:
        return _gain(*([1000 * run.seconds for run in row] for row in (self.baseline, self.tuned)))


class Prover:
    """Judges changes in one program. Why each one was dropped is kept in `dropped`."""

    def __init__(
        self, project: Project, program: WatchedProgram, survey: Survey, check: OutputCheck
    ) -> None:
        self._project, self._program, self._survey, self._check = project, program, survey, check
        self._baseline = project.keep_baseline(survey.mapped_files)
        self._scratch = survey.folder.with_name("turn")
        self._rounds = min(max(int(_SECONDS / 2 / survey.seconds), _FEWEST_ROUNDS), _MOST_ROUNDS)
        self._built: tuple[list[Change], Snapshot] | None = None
        self.dropped: dict[Change, str] = {}

    def prove(self, changes: list[Change]) -> tuple[list[Change], Turns | None]:
        """The changes that pay, and the runs that show it."""
        rounds, is_selected = int(self._rounds * _SELECTION_SHARE), False
        while kept := [each for each in changes if each not in self.dropped]:
            try:
                tuned = self._build(kept)
                if not self.dropped.keys().isdisjoint(kept):
                    continue
                runs = self._take_turns(tuned, rounds)
            except CandidateError as error:
                self._find_culprits(kept, error)
                continue
            self._drop_losers(kept, runs, least=1 if is_selected else LEAST_GAIN)
            if is_selected and self.dropped.keys().isdisjoint(kept):
                total = runs.gpu_gain().speedup
                if total > 1:
                    return kept, runs
                reason = f"With the recipes, the program's GPU time gained {total:.3f}x in all."
                self.dropped |= dict.fromkeys(kept, reason)
            rounds, is_selected = self._rounds, True
        return [], None

    def _build(self, changes: list[Change]) -> Snapshot:
        """The program with these changes. One that did not reach its code is dropped."""
        if self._built and self._built[0] == changes:
            return self._built[1]
        self._built = None
        recipes = {name: recipe for each in changes for name, recipe in each.recipes.items()}
        try:
            tuned = self._project.build_with(recipes, [each.source for each in changes])
        except TuningError as error:
            raise CandidateError("compile-error", str(error)) from None
        survey = self._run("survey", is_baseline=False)
        for change in changes:
            known = [each for each in change.kernels if self._survey.code_hash(each)]
            if known and all(survey.code_hash(k) == self._survey.code_hash(k) for k in known):
                self.dropped[change] = (
                    "Its recipe did not reach the program. Check that --build compiles its source "
                    "again, and that --run does not."
                )
        self._built = changes, tuned
        return tuned

    def _take_turns(self, tuned: Snapshot, rounds: int) -> Turns:
        runs = Turns()
        with progress.bar("Timing both builds of the program", 2 * rounds) as advance:
            for is_tuned in turns(2, rounds):
                (tuned if is_tuned else self._baseline).put_in_place()
                (runs.tuned if is_tuned else runs.baseline).append(self._run("time", not is_tuned))
                advance(1)
        return runs

    def _run(self, task: str, is_baseline: bool) -> Survey:
        ran = self._program.run([task], self._scratch, usual_timeout(None, self._survey.seconds))
        finished = ran.finished
        if is_baseline:
            require_success(finished)
            self._check.require_stable(finished.output)
        elif not finished.ok:
            raise CandidateError("crash", f"It {finished.failure}")
        elif difference := self._check.difference(finished.output):
            raise CandidateError("wrong-output", difference)
        return Survey(ran)

    def _drop_losers(self, changes: list[Change], runs: Turns, least: float) -> None:
        for change in changes:
            speedup = runs.gpu_gain(change.kernels).speedup
            if speedup <= least:
                self.dropped[change] = (
                    f"Its recipe gained alone, but {speedup:.3f}x in the program."
                )

    def _find_culprits(self, changes: list[Change], error: CandidateError) -> None:
        """Try each change alone. If none then fails, none can be trusted."""
        failures = {}
        for change in changes if len(changes) > 1 else ():
            try:
                self._build([change])
            except CandidateError as own_error:
                failures[change] = own_error
        for change, failure in (failures or dict.fromkeys(changes, error)).items():
            self.dropped[change] = f"With its recipe, the program failed its check. {failure}"


def require_success(finished: Finished) -> None:
    if not finished.ok:
        raise TuningError(f"The baseline {finished.failure}\nCheck --run.")


def _gain(baseline: Sequence[float], tuned: Sequence[float]) -> Gain:
    found = estimate(baseline, tuned, maximize=False)
    return Gain(found.speedup, found.interval, found.baseline, found.value)
