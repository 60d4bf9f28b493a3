"""The two halves of evaluating a candidate: a builder makes it, and a meter measures it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from catalog.base import files, limits
from catalog.base.errors import CatalogError, CompilerTimeoutError, TuningError
from catalog.schema.recipe import Recipe
from catalog.schema.run import Candidate, Status
from catalog.tuner.search.domain import Domain

STATIC_OBJECTIVES = ("spills", "registers", "code-size", "compile-time")
UNITS = {"time": "ms", "energy": "mJ", "spills": "bytes", "code-size": "bytes", "compile-time": "s"}


class CandidateError(TuningError):
    """One candidate failed. The search records that and goes on."""

    def __init__(self, status: Status, detail: str) -> None:
        super().__init__(status, detail)
        self.status, self.detail = status, detail

    def __str__(self) -> str:
        return self.detail

    @classmethod
    def from_build(cls, error: CatalogError) -> "CandidateError":
        timed_out = isinstance(error, CompilerTimeoutError)
        return cls("timeout" if timed_out else "compile-error", str(error))


@dataclass(frozen=True)
class Built:
    fingerprint: str  # builds with the same one are measured once
    figures: Mapping[str, float] = field(default_factory=dict)
    payload: Any = None  # whatever the meter needs


class Builder(ABC):
    """Called from many threads at once."""

    acfs: Mapping[str, bytes] = {}  # by hash; one that a recipe names is stored beside it

    @abstractmethod
    def build(self, candidate: Candidate) -> Built: ...

    @abstractmethod
    def domain(self) -> Domain:
        """What to search. Asked after the baseline was built."""

    @abstractmethod
    def recipe(self, candidate: Candidate) -> Recipe: ...

    def rebuild(self, candidate: Candidate) -> Built:
        """Build it afresh, for another sample of its compile time."""
        return self.build(candidate)

    def commands(self, candidate: Candidate) -> list[str]:
        """How that candidate would be built, for a plan."""
        return []


@dataclass(frozen=True)
class Effort:
    """How much measuring follows a search. An interval needs at least 6 rounds."""

    finalists: int = 5
    selection_rounds: int = 5
    confirmation_rounds: int = 21


class Meter:
    """Measures nothing, which is all that static objectives need."""

    objectives: tuple[str, ...] = ()
    check = "static figures: neither speed nor results were checked"
    gpu: str | None = None
    architecture: str | None = None
    effort = Effort()
    slots = 1  # measurements that may run at once
    needs_quiet = False  # whether compiling meanwhile would disturb it

    def start(self, baseline: Built) -> dict[str, float]:
        """Check and measure the baseline."""
        return self.measure(baseline)

    def measure(self, built: Built) -> dict[str, float]:
        return {}

    def compare(self, builds: Sequence[Built], objective: str, rounds: int) -> list[list[float]]:
        """A row of samples for each build, taken in turns."""
        samples: list[list[float]] = [[] for _ in builds]
        for index in turns(len(builds), rounds):
            samples[index].append(self.measure(builds[index])[objective])
        return samples

    def close(self) -> None:
        """End every process that it started."""


def trial_fingerprint(recipe: Recipe) -> str:
    """The code's and the parameters', since one can change the launch without changing the code."""
    code, parameters = str(recipe.fingerprint), sorted(recipe.parameters.items())
    return files.sha256(f"{code}{parameters}".encode()) if parameters else code


def turns(count: int, rounds: int) -> list[int]:
    """There and back again (A B B A), so that a steady drift favours none."""
    order = list(range(count))
    return [index for number in range(rounds) for index in order[:: -1 if number % 2 else 1]]


def figure(objective: str, value: float) -> str:
    number = f"{value:,.0f}" if value % 1 == 0 else f"{value:.4g}"
    return f"{number} {UNITS.get(objective, '')}".strip()


def finite(value: Any, origin: str, advice: str) -> float:
    with suppress(TypeError, ValueError):
        if math.isfinite(number := float(value)):
            return number
    raise CandidateError(
        "error", f"{origin} gave {value!r}, which is not a finite number. {advice}"
    )


def usual_timeout(chosen: float | None, baseline_seconds: float) -> float:
    return chosen or max(limits.CANDIDATE_SECONDS, 10 * baseline_seconds)
