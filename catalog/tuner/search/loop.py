"""The loop: build on all cores, measure each fingerprint once, and record everything."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor, Future, as_completed, wait
from dataclasses import dataclass, field

import msgspec

from catalog.schema.run import Candidate, Comparison, Trial
from catalog.tuner.evaluation import Builder, Built, CandidateError, Meter, turns
from catalog.tuner.search.domain import Domain, key_of
from catalog.tuner.search.journal import Journal

_DETAIL_CHARACTERS = 2000


class BudgetSpent(Exception):
    """Ends a strategy, wherever it is."""


@dataclass
class Search:
    """A strategy calls `evaluate` until it is content or the budget is spent.

    To resume, the strategy simply runs again: the journal answers what it has asked before.
    """

    builder: Builder
    meter: Meter
    journal: Journal
    build_pool: Executor
    measure_pool: Executor
    jobs: int
    budget: float = math.inf
    seconds: float = math.inf
    on_trial: Callable[[Trial], None] = lambda _: None
    domain: Domain = field(default_factory=lambda: Domain([]))
    trials: list[Trial] = field(default_factory=list)  # in the order asked for; the baseline first

    def __post_init__(self) -> None:
        past = self.journal.trials
        self._known = {(key_of(t.candidate), t.searched): t for t in past}
        self._measured = {
            t.fingerprint: _done(t) for t in past if t.fingerprint and not t.duplicate
        }
        self._asked: set[bytes] = set()
        self._elapsed = max((t.seconds for t in past if t.searched), default=0.0)
        self._began = time.monotonic() - self._elapsed
        self._lock = threading.Lock()
        self._stopped = False

    @property
    def objectives(self) -> tuple[str, ...]:
        return self.journal.header.objectives

    @property
    def baseline(self) -> Trial:
        return self.trials[0]

    def start(self, baseline: Built) -> None:
        """Any failure of the baseline ends the search, before it has begun."""
        values = self.meter.start(baseline)
        if (key_of({}), True) not in self._known:
            trial = Trial(
                candidate={},
                status="ok",
                values={**baseline.figures, **values},
                fingerprint=baseline.fingerprint,
            )
            self._measured[baseline.fingerprint] = _done(trial)
            self._record(trial)
        self._asked.add(key_of({}))
        self.trials.append(self._known[key_of({}), True])
        self.domain = self.builder.domain()

    def evaluate(self, candidates: Iterable[Candidate]) -> list[Trial]:
        """The trials of those candidates that can work."""
        wanted = {key_of(c): c for c in candidates if self.domain.can_work(c)}
        new = [key for key in wanted if key not in self._asked]
        affordable = new[: int(min(len(new), max(self.budget - len(self.trials), 0)))]
        self._run(
            [wanted[key] for key in affordable if (key, True) not in self._known], searched=True
        )
        done = [key for key in affordable if (key, True) in self._known]
        self._asked.update(done)
        self.trials += [self._known[key, True] for key in done]
        if len(done) < len(new):
            raise BudgetSpent
        return [self._known[key, True] for key in wanted]

    def examine(self, candidates: Sequence[Candidate]) -> list[Trial]:
        """Evaluate outside the budget, once the search is over."""
        keys = [(key, key in self._asked) for key in map(key_of, candidates)]
        self._run(
            [c for c, key in zip(candidates, keys, strict=True) if key not in self._known],
            searched=False,
        )
        return [self._known[key] for key in keys]

    def compare(self, purpose: str, trials: Sequence[Trial], rounds: int) -> list[list[float]]:
        """Interleaved samples of the first objective. Asking again does not sample again."""
        objective, fingerprints = self.objectives[0], tuple(str(t.fingerprint) for t in trials)
        for past in self.journal.comparisons:
            if (past.purpose, past.fingerprints) == (purpose, fingerprints):
                return past.samples
        candidates = [trial.candidate for trial in trials]
        if objective in self.meter.objectives:
            samples = self.meter.compare(
                list(self.build_pool.map(self.builder.build, candidates)), objective, rounds
            )
        else:
            samples = [[] for _ in trials]
            for index in turns(len(trials), rounds):
                samples[index].append(self.builder.rebuild(candidates[index]).figures[objective])
        self.journal.add(Comparison(purpose=purpose, fingerprints=fingerprints, samples=samples))
        return samples

    def cost(self, trial: Trial, objective: str) -> float:
        """Lower is better, and a failure is worst."""
        if trial.status != "ok":
            return math.inf
        return -trial.values[objective] if self.maximizes(objective) else trial.values[objective]

    def maximizes(self, objective: str) -> bool:
        return self.journal.header.maximize and objective in self.meter.objectives

    def ranked(self, objective: str, count: int) -> list[Trial]:
        """The best trials with distinct code. Of equals, the simplest is first."""

        def rank(trial: Trial) -> tuple[float, int, float]:
            return (
                self.cost(trial, objective),
                len(trial.candidate),
                trial.values.get("registers", 0),
            )

        best: dict[str | None, Trial] = {}
        for trial in sorted((t for t in self.trials if t.status == "ok"), key=rank):
            if len(best) == count:
                break
            best.setdefault(trial.fingerprint, trial)
        return list(best.values())

    def _run(self, candidates: Sequence[Candidate], searched: bool) -> None:
        size = self.jobs if self.meter.needs_quiet else len(candidates)
        try:
            for start in range(0, len(candidates), size or 1):
                builds = {
                    self.build_pool.submit(self._build, c, searched): c
                    for c in candidates[start : start + size]
                }
                if self.meter.needs_quiet:
                    wait(builds)
                judged = [
                    self.measure_pool.submit(self._judge, builds[done], done.result(), searched)
                    for done in as_completed(builds)
                ]
                for future in as_completed(judged):
                    future.result()
        except BaseException:
            # What we are about to kill has not failed, and must not be recorded as if it had.
            self._stopped = True
            raise

    def _is_over(self, searched: bool) -> bool:
        # By the journal's clock, so that a finished search is also finished when it is resumed.
        return self._stopped or (searched and self._elapsed >= self.seconds)

    def _build(self, candidate: Candidate, searched: bool) -> Built | None:
        if self._is_over(searched):
            return None
        try:
            return self.builder.build(candidate)
        except CandidateError as error:
            self._record(_failed(Trial(candidate=candidate, status="ok", searched=searched), error))
            return None

    def _judge(self, candidate: Candidate, built: Built | None, searched: bool) -> None:
        if built is None or self._is_over(searched):
            return
        trial = Trial(
            candidate=candidate,
            status="ok",
            values=dict(built.figures),
            fingerprint=built.fingerprint,
            searched=searched,
        )
        own: Future[Trial] = Future()
        first = self._measured.setdefault(built.fingerprint, own)
        if first is own:
            try:
                own.set_result(
                    msgspec.structs.replace(trial, values=trial.values | self.meter.measure(built))
                )
            except CandidateError as error:
                own.set_result(_failed(trial, error))
            except BaseException as error:
                self._stopped = True
                own.set_exception(error)
        measured = first.result()
        values = measured.values | trial.values
        self._record(
            msgspec.structs.replace(
                measured,
                candidate=candidate,
                values=values,
                duplicate=first is not own,
                searched=searched,
            )
        )

    def _record(self, trial: Trial) -> None:
        with self._lock:
            if self._stopped:
                return
            trial = msgspec.structs.replace(trial, seconds=time.monotonic() - self._began)
            self.journal.add(trial)
            self._known[key_of(trial.candidate), trial.searched] = trial
            if trial.searched:
                self._elapsed = trial.seconds
                self.on_trial(trial)


def _failed(trial: Trial, error: CandidateError) -> Trial:
    return msgspec.structs.replace(
        trial, status=error.status, detail=error.detail[-_DETAIL_CHARACTERS:]
    )


def _done(trial: Trial) -> Future[Trial]:
    future: Future[Trial] = Future()
    future.set_result(trial)
    return future
