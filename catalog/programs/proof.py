"""The last check: run the baseline and the tuned program in turns, and keep only what pays there.

A gain that a kernel shows alone may vanish in its program, where the caches hold other data. As in
a search, the runs that decide what is kept are not those that are reported.
"""

from collections.abc import Callable, Sequence
from statistics import median
from typing import NamedTuple

from catalog.programs.bench import (
    ROUNDS_FOR_A_MEDIAN,
    ROUNDS_FOR_AN_INTERVAL,
    Bench,
    Build,
    PairedRuns,
    is_sure,
)
from catalog.programs.changes import Change, changes_of, flags_of, recipes_of
from catalog.programs.choosing import adopt, choose_directions, choose_hints, is_faster
from catalog.programs.variants import TunedKernel
from catalog.schema.recipe import Recipe
from catalog.tuner.failures import CandidateError

_SECONDS = 5  # the reported runs get as many rounds as fit in this time
_MOST_ROUNDS = 21


class Proof(NamedTuple):
    """The changes that pay, why each other one was dropped, and the runs to report."""

    kept: list[Change]
    dropped: dict[Change, str]
    runs: PairedRuns | None


def prove(bench: Bench, kernels: Sequence[TunedKernel]) -> Proof:
    """Choose hints, drop what does not pay, try the rest backwards, and measure what is left."""
    judge, paying = _choose_and_judge(bench, kernels)
    remaining = []
    for kernel in kernels:
        if kernel.name in paying or not kernel.chosen.controls:
            remaining.append(kernel)
        elif kernel.backwards_maker:
            # Its recipe was dropped, but reversing the blocks of its plain code may still pay.
            untuned = kernel.backwards_maker.untuned()
            if not flags_of(untuned):  # or the file's flags, just dropped, would come back with it
                kernel.chosen = untuned
                remaining.append(kernel)
    choose_directions(bench, remaining)
    kept, runs = judge.measured(changes_of(remaining))
    return Proof(kept, judge.dropped, runs)


def _choose_and_judge(
    bench: Bench, kernels: Sequence[TunedKernel]
) -> tuple["_Judge", dict[str, Recipe]]:
    """Choose hints, and return the recipes that pay, with the judge that dropped the others."""
    search_winners = {kernel: kernel.chosen for kernel in kernels}
    winning_recipes = recipes_of(changes_of(kernels))
    choose_hints(bench, kernels)
    with_hints = {kernel: kernel.chosen for kernel in kernels}
    judge = _Judge(bench)
    paying = recipes_of(judge.paying(changes_of(kernels)))
    if with_hints == search_winners:
        return judge, paying

    # The searches' winners may still do better in two cases. A hint that only helps its neighbour
    # is dropped, and the neighbour's gain goes with it. And if the winners failed together, some
    # of them may work alone.
    winners_do_better = judge.dropped and is_faster(bench, winning_recipes, than=paying)
    if winners_do_better or bench.has_failed(winning_recipes):
        adopt(search_winners)
        second_judge = _Judge(bench)
        paying_winners = recipes_of(second_judge.paying(changes_of(kernels)))
        if not is_faster(bench, paying, than=paying_winners):
            return second_judge, paying_winners
        adopt(with_hints)
    return judge, paying


class _Judge:
    """Runs changes against the baseline. Why each one was dropped is kept in `dropped`."""

    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self.dropped: dict[Change, str] = {}

    def paying(self, changes: list[Change]) -> list[Change]:
        """Run the changes, drop those that fail or do not pay, and return the rest."""

        def settle(tuned: Build) -> PairedRuns:
            judged = [change.kernels for change in self._not_dropped(changes)]
            return self._bench.settle(self._bench.baseline, tuned, judged)

        while True:
            working, runs = self._run(changes, settle)
            if runs:
                self._drop_unpaying(working, runs)
            rest = self._not_dropped(changes)
            # One kernel's recipe can change another's time, so the runs of a build say little of
            # the changes that are left after a drop. Unless those plainly pay, they are run anew.
            if not runs or not rest or rest == working or self._still_save_time(rest, runs):
                return rest

    def measured(self, changes: list[Change]) -> tuple[list[Change], PairedRuns | None]:
        """Take the runs to report. Their times drop no change, though a failed check still does."""
        rounds_that_fit = int(_SECONDS / (2 * self._bench.survey.seconds))
        rounds = min(max(rounds_that_fit, ROUNDS_FOR_AN_INTERVAL), _MOST_ROUNDS)
        return self._run(changes, lambda tuned: self._bench.measure(tuned, rounds))

    def _run(
        self, changes: list[Change], time_build: Callable[[Build], PairedRuns]
    ) -> tuple[list[Change], PairedRuns | None]:
        """The changes that reach the program and pass its check, with the runs of exactly those."""
        while working := self._not_dropped(changes):
            try:
                tuned = self._bench.build(recipes_of(working))
                self._drop_unapplied(working, tuned)
                if self._not_dropped(working) == working:
                    return working, time_build(tuned)
            except CandidateError as error:
                self._drop_failing(working, error)
        return [], None

    def _not_dropped(self, changes: list[Change]) -> list[Change]:
        return [change for change in changes if change not in self.dropped]

    def _drop_unapplied(self, changes: Sequence[Change], tuned: Build) -> None:
        """Drop each change for whose kernels the program loaded the baseline's code."""
        baseline = self._bench.survey
        for change in changes:
            known = [signature for signature in change.kernels if baseline.code_hash(signature)]
            tuned_code = [tuned.code_hashes.get(signature) for signature in known]
            baseline_code = [baseline.code_hash(signature) for signature in known]
            if known and tuned_code == baseline_code:
                self.dropped[change] = (
                    "Its recipe did not reach the program. Check that --build compiles its source "
                    "again, and that --run does not."
                )

    def _drop_unpaying(self, changes: list[Change], runs: PairedRuns) -> None:
        """Drop each change with no sure gain. If all gain, but the program does not, drop all."""
        for change in changes:
            gain = runs.gpu_gain(change.kernels)
            lowest, highest = gain.interval
            if not is_sure(gain):
                self.dropped[change] = (
                    f"Its recipe showed no sure gain: {gain.speedup:.3f}x in the program "
                    f"({lowest:.3f} to {highest:.3f})."
                )
        if self._not_dropped(changes) == changes and not runs.gains_in_all(_kernels_of(changes)):
            total = runs.gpu_gain().speedup
            reason = f"With the recipes, the program's GPU time gained {total:.3f}x in all."
            self.dropped |= dict.fromkeys(changes, reason)

    def _still_save_time(self, changes: list[Change], earlier: PairedRuns) -> bool:
        """Whether a build of these changes alone saves half of what they did among others."""
        try:
            tuned = self._bench.build(recipes_of(changes))
        except CandidateError:
            return False
        total = median(run.milliseconds() for run in tuned.runs)
        return total <= earlier.total_with_half_of_saving(_kernels_of(changes))

    def _drop_failing(self, changes: list[Change], error: CandidateError) -> None:
        """Drop the changes that fail when built alone. If none does, drop them all."""
        failures = {}
        if len(changes) > 1:
            # A wrong output shows in a build's own check, but lost launches only in several runs.
            failures = self._failing_alone(changes, rounds=0)
            failures = failures or self._failing_alone(changes, ROUNDS_FOR_A_MEDIAN)
        for change, failure in (failures or dict.fromkeys(changes, error)).items():
            self.dropped[change] = f"With its recipe, the program failed its check. {failure}"

    def _failing_alone(self, changes: list[Change], rounds: int) -> dict[Change, CandidateError]:
        """The changes that fail when each is built alone, and run for some rounds."""
        failures = {}
        for change in changes:
            try:
                alone = self._bench.build(change.recipes)
                if rounds:
                    self._bench.measure(alone, rounds)
            except CandidateError as error:
                failures[change] = error
        return failures


def _kernels_of(changes: Sequence[Change]) -> list[str]:
    signatures = []
    for change in changes:
        signatures += change.kernels
    return signatures
