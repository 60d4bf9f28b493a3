"""A job: something to tune, a meter and objectives. It can be searched, outlined or checked."""

import math
import platform
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Generic

import msgspec

from catalog.base import canonical, files, former_spellings, processes, progress
from catalog.base.errors import InputError, TuningError
from catalog.base.version import VERSION
from catalog.compilers.translation_unit import TranslationUnit
from catalog.controls.candidate import Candidate
from catalog.jobs.invocation import describe_invocation
from catalog.jobs.options import SearchOptions
from catalog.schema.recipe import Recipe, Scalar
from catalog.schema.run import IDENTITY_FORMAT, Header, Result
from catalog.tuner.failures import BaselineError, CandidateError
from catalog.tuner.meters.meter import Meter
from catalog.tuner.reports.writing import keeping_reports_current, remove_reports
from catalog.tuner.search import confirmation
from catalog.tuner.search.climbing import climb
from catalog.tuner.search.conclusion import conclude, remove_result, require_current, write_result
from catalog.tuner.search.confirmation import Estimate
from catalog.tuner.search.earlier import EarlierWinners, Retrial, retry, winner_of
from catalog.tuner.search.journal import (
    NO_TAG,
    SEARCH_SPACE,
    Journal,
    is_of_another_version,
    open_journal,
)
from catalog.tuner.search.loop import BudgetSpent, Search
from catalog.tuner.search.optuna_strategy import optuna_search
from catalog.tuner.tunables.tunable import Runnable, Tunable

STRATEGIES: dict[str, Callable[[Search[Any], int], None]] = {
    "climb": climb,
    "optuna": optuna_search,
}
DEFAULT_BUDGET = 200  # candidates, if a command or a function measures them, or energy is measured
DEFAULT_KERNEL_BUDGET = 1000  # if they are only compiled, or timed on the GPU
# By default a job takes about a minute. Its search ends early enough to confirm the winner, which
# takes a few more runs of the compiler.
_USUAL_SECONDS = 48.0
_FEWEST_SECONDS = 20.0
_COMPILES_TO_CONFIRM = 4


@dataclass(frozen=True)
class Outline:
    """What `--plan-only` prints: what is searched, what is not and why, and the first commands."""

    dimensions: dict[str, tuple[Scalar, ...]]
    pruned: dict[str, str]
    commands: dict[str, list[str]]


@dataclass
class Job(Generic[Runnable]):
    """One search. `identity` and the baseline's recipe must stay the same for it to be resumed."""

    tunable: Tunable[Runnable]
    meter: Meter[Runnable]
    objectives: tuple[str, ...]
    maximize: bool = False
    identity: dict[str, str] = field(default_factory=dict)
    jobs: int = field(default_factory=processes.cores)
    respellings: dict[str, str] = field(default_factory=dict)  # today's text for each former one
    earlier: EarlierWinners | None = None  # winners to confirm before any search
    unit: TranslationUnit | None = None  # the source, if the tuner compiles one
    command_arguments: Sequence[str] = ()  # of `tune`, if that command runs the job
    seconds_after_baseline: float = 0  # for candidates, however long measuring the baseline took

    def identify(self, name: str, text: str, *former_texts: str) -> None:
        """Add a fact to the identity, with the texts that older journals may have for it."""
        self.identity[name] = text
        for former in former_texts:
            self.respellings[files.storable(former)] = files.storable(text)

    def search(self, options: SearchOptions) -> Result:
        """Run the job as a user's options say, with the usual budget if they set no limit."""
        budget = options.budget
        is_quick_to_measure = False
        if budget is None and not options.seconds:
            # A static search's meter has no objectives, and only a GPU's has "time".
            is_quick_to_measure = self.meter.objectives in ((), ("time",))
            budget = DEFAULT_KERNEL_BUDGET if is_quick_to_measure else DEFAULT_BUDGET
        output = files.expand_user(options.output) if options.output else None
        values = options.parameters
        self.identify(
            "parameter values", canonical.encode(values), former_spellings.literal(values)
        )
        return self.run(
            budget, options.seconds, options.seed, options.strategy, output, is_quick_to_measure
        )

    def run(
        self,
        budget: int | None = None,
        seconds: float | None = None,
        seed: int = SearchOptions.seed,
        strategy: str = SearchOptions.strategy,
        output: Path | None = None,
        within_a_minute: bool = False,
    ) -> Result:
        """Search, confirm the winner, and write the run folder `output` if there is one.

        `within_a_minute` replaces `seconds` with a limit that leaves time to confirm the winner
        within about a minute. It also ends the search once that has stopped improving.
        """
        if strategy not in STRATEGIES:
            raise InputError(f"{strategy!r} is not a strategy. Choose {' or '.join(STRATEGIES)}.")
        began = time.monotonic()
        with self._started(output) as search:
            search.budget = budget or math.inf
            search.seconds = seconds or math.inf
            if self.seconds_after_baseline:
                earliest_end = search.baseline.seconds + self.seconds_after_baseline
                search.seconds = max(search.seconds, earliest_end)
            if within_a_minute:
                reserve = _COMPILES_TO_CONFIRM * search.baseline.values.get("compile-time", 0)
                search.seconds = max(_USUAL_SECONDS - reserve, _FEWEST_SECONDS)
                search.ends_when_stalled = True
            retrial = Retrial(ends_search=False, notes=[])
            if self.earlier:
                with progress.bar("Trying the earlier winner", None):
                    retrial = retry(search, self.earlier, self.baseline_recipe)
            if not retrial.ends_search:
                self._explore(search, strategy, seed)
            search.include_unasked_trials()
            with progress.bar("Confirming", None):
                result = conclude(search, output)
        result = msgspec.structs.replace(
            result, notes=[*retrial.notes, *result.notes], seconds=time.monotonic() - began
        )
        if output:
            invocation = describe_invocation(self.unit, self.command_arguments)
            result = msgspec.structs.replace(result, invocation=invocation)
            with keeping_reports_current(output):
                write_result(output, result, self.tunable.acfs)
        return msgspec.structs.replace(result, trials=search.trials)

    def check(self, recipe: Recipe) -> Estimate:
        """Measure a recipe against the baseline again. Raises unless it is right, and pays."""
        with self._started(None) as search:
            (trial,) = search.examine([winner_of(recipe, self.baseline_recipe)])
            if trial.status != "ok":
                raise TuningError(
                    f"The recipe has stopped being right ({trial.status}): "
                    f"{trial.detail}\nTune again."
                )
            estimate = confirmation.confirm(search, trial)
            if estimate.failed:
                raise TuningError(
                    "The recipe has stopped being right: it passed once, then failed. Tune again."
                )
            is_baseline = trial.fingerprint == search.baseline.fingerprint
            if is_baseline or not confirmation.is_gain(search, estimate):
                raise TuningError(
                    f"The recipe has stopped paying. {estimate.describe(self.objectives[0])} "
                    "Tune again, or drop it."
                )
        return estimate

    def outline(self) -> Outline:
        """The space, and the commands for each setting alone. Nothing is measured."""
        with as_baseline_failure():
            self.tunable.prepare(Candidate())
        domain = self.tunable.domain()
        singles = [Candidate(), *(Candidate([setting]) for setting in domain.settings())]
        workable = filter(domain.can_work, singles)
        return Outline(
            dimensions={dimension.axis.key: dimension.values for dimension in domain.dimensions},
            pruned=domain.pruned,
            commands={candidate.label: self.tunable.commands(candidate) for candidate in workable},
        )

    @cached_property
    def baseline_recipe(self) -> Recipe:
        return self.tunable.recipe(Candidate())

    def _explore(self, search: Search[Runnable], strategy: str, seed: int) -> None:
        """Let a strategy try candidates until it is done, or its budget is spent."""
        budget = int(search.budget) if search.budget < math.inf else None
        seconds_left = search.seconds_left if search.seconds < math.inf else None
        with progress.bar("Searching", budget, seconds_left) as advance, suppress(BudgetSpent):
            search.on_trial = lambda _: advance(1)
            STRATEGIES[strategy](search, seed)

    @contextmanager
    def _started(self, output: Path | None) -> Iterator[Search[Runnable]]:
        """A search whose baseline has been built, checked and measured."""
        with closing(self.meter), as_baseline_failure():
            baseline = self.tunable.prepare(Candidate())
            if baseline_values := self.baseline_recipe.parameters:
                self.identify(
                    "parameters",
                    canonical.encode(baseline_values),
                    former_spellings.literal(baseline_values),
                )
            respellings = self.respellings | self.tunable.former_spellings()
            with (
                open_journal(output, self._header(), respellings) as journal,
                processes.thread_pool(self.jobs) as builds,
                processes.thread_pool(self.meter.slots) as measurements,
            ):
                if journal.trials:
                    self._review_journal(journal, output)
                search = Search(self.tunable, self.meter, journal, builds, measurements, self.jobs)
                search.start(baseline)
                yield search

    def _review_journal(self, journal: Journal, output: Path | None) -> None:
        """Retract the trials that an upgrade outdated. Raise if the user's edits changed any."""
        trials = journal.lasting_trials
        outdated = self.tunable.outdated(trials) if is_of_another_version(journal.header) else []
        require_current(self.tunable, [trial for trial in trials if trial not in outdated], output)
        if outdated and output:
            remove_reports(output)
            remove_result(output)  # it may rest on one of them
        for trial in outdated:
            journal.retract(trial)

    def _header(self) -> Header:
        """The journal's first line.

        Its identity must match on resuming; the rest is for reports.
        """
        recipe = self.baseline_recipe
        origin = self.baseline_recipe.search_space
        common: dict[str, object] = {
            "kernel": recipe.kernel,
            "source": recipe.source and recipe.source.name,
            "architecture": recipe.architecture,
            "front end": recipe.frontend,
            "compiler": recipe.backend,
            "compiler arguments": " ".join(recipe.arguments),
            "GPU": self.meter.gpu,
            "check": self.meter.check,
        }
        identity = common | {
            "source": recipe.source and recipe.source.sha256,
            "baseline's code": recipe.fingerprint,
            SEARCH_SPACE: origin and origin.sha256,
            "block": recipe.block,
        }
        environment = common | {
            SEARCH_SPACE: origin and (origin.tag or NO_TAG),
            "machine": f"{platform.platform()}, {processes.cores()} cores",
            "ciq-catalog": VERSION,
        }
        job_identity = {name: files.storable(text) for name, text in self.identity.items()}
        return Header(
            objectives=self.objectives,
            maximize=self.maximize,
            identity=_as_texts(identity) | job_identity,
            environment=_as_texts(environment),
            identity_format=IDENTITY_FORMAT,
        )


@contextmanager
def as_baseline_failure() -> Iterator[None]:
    """Turn a `CandidateError` from the block into a `BaselineError`, which ends the job."""
    try:
        yield
    except CandidateError as error:
        raise BaselineError(str(error)) from None


def _as_texts(facts: dict[str, object]) -> dict[str, str]:
    return {name: files.storable(str(value)) for name, value in facts.items() if value}
