"""One whole job: search, confirm, and write the run folder. Or only plan it, or check a recipe."""

import math
import platform
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib import metadata
from pathlib import Path

import msgspec

from catalog.base import files, processes, progress
from catalog.base.errors import InputError, TuningError
from catalog.recipes.acf import acf_path
from catalog.schema import documents
from catalog.schema.recipe import Measurements, Recipe, Scalar
from catalog.schema.run import RECIPE, RESULT, Header, Point, Result, Trial
from catalog.tuner.evaluation import Builder, CandidateError, Meter
from catalog.tuner.search import confirmation
from catalog.tuner.search.climbing import climb
from catalog.tuner.search.confirmation import Estimate
from catalog.tuner.search.domain import candidate_of, label
from catalog.tuner.search.journal import open_journal
from catalog.tuner.search.loop import BudgetSpent, Search
from catalog.tuner.search.optuna_strategy import optuna_search

STRATEGIES: dict[str, Callable[[Search, int], None]] = {"climb": climb, "optuna": optuna_search}


@dataclass(frozen=True)
class Plan:
    dimensions: dict[str, tuple[Scalar, ...]]
    pruned: dict[str, str]
    commands: dict[str, list[str]]


@dataclass
class Job:
    builder: Builder
    meter: Meter
    objectives: tuple[str, ...]
    maximize: bool = False
    identity: dict[str, str] = field(default_factory=dict)  # what the builder's recipe does not say
    jobs: int = field(default_factory=processes.cores)

    def run(
        self,
        budget: int | None = None,
        seconds: float | None = None,
        seed: int = 0,
        strategy: str = "climb",
        output: Path | None = None,
    ) -> Result:
        if strategy not in STRATEGIES:
            raise InputError(f"{strategy!r} is not a strategy. Choose {' or '.join(STRATEGIES)}.")
        began = time.monotonic()
        with self._search(output) as search:
            search.budget, search.seconds = budget or math.inf, seconds or math.inf
            with progress.bar("Searching", budget) as advance, suppress(BudgetSpent):
                search.on_trial = lambda _: advance(1)
                STRATEGIES[strategy](search, seed)
            with progress.bar("Confirming", None):
                result = self._conclude(search)
        result = msgspec.structs.replace(result, seconds=time.monotonic() - began)
        if output:
            _write(output, result, self.builder.acfs)
        return msgspec.structs.replace(result, trials=search.trials)

    def check(self, recipe: Recipe) -> Estimate:
        """Measure a recipe against the baseline again. Raises unless it is right, and pays."""
        with self._search(None) as search:
            (trial,) = search.examine([candidate_of(recipe, self._baseline_recipe)])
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
            if trial.fingerprint == search.baseline.fingerprint or not confirmation.is_gain(
                search, estimate
            ):
                raise TuningError(
                    f"The recipe has stopped paying. {estimate.describe(self.objectives[0])} "
                    "Tune again, or drop it."
                )
        return estimate

    def plan(self) -> Plan:
        """The space, and the commands for each control alone. Builds only the baseline."""
        try:
            self.builder.build({})
        except CandidateError as error:
            raise TuningError(f"The baseline failed. {error}") from None
        domain = self.builder.domain()
        singles = [{}, *(dict([move]) for move in domain.moves())]
        return Plan(
            {dimension.name: dimension.values for dimension in domain.dimensions},
            domain.pruned,
            {label(c.items()): self.builder.commands(c) for c in singles if domain.can_work(c)},
        )

    @cached_property
    def _baseline_recipe(self) -> Recipe:
        return self.builder.recipe({})  # for some builders, a compile

    @contextmanager
    def _search(self, output: Path | None) -> Iterator[Search]:
        with closing(self.meter):
            try:
                baseline = self.builder.build({})
                with (
                    open_journal(output, self._header()) as journal,
                    processes.thread_pool(self.jobs) as builds,
                    processes.thread_pool(self.meter.slots) as measurements,
                ):
                    search = Search(
                        self.builder, self.meter, journal, builds, measurements, self.jobs
                    )
                    search.start(baseline)
                    yield search
            except CandidateError as error:
                raise TuningError(
                    f"The baseline failed, so nothing was searched. {error}"
                ) from None

    def _header(self) -> Header:
        recipe = self._baseline_recipe
        shown: dict[str, object] = {
            "kernel": recipe.kernel,
            "source": recipe.source and recipe.source.name,
            "architecture": recipe.architecture,
            "front end": recipe.frontend,
            "compiler": recipe.backend,
            "compiler arguments": " ".join(recipe.arguments),
            "GPU": self.meter.gpu,
            "check": self.meter.check,
        }
        hidden: dict[str, object] = {
            "source": recipe.source and recipe.source.sha256,
            "baseline's code": recipe.fingerprint,
            "search space": recipe.search_space and recipe.search_space.sha256,
            "parameters": recipe.parameters,
            "block": recipe.block,
        }
        machine: dict[str, object] = {
            "search space": recipe.search_space and (recipe.search_space.tag or "probed or local"),
            "machine": f"{platform.platform()}, {processes.cores()} cores",
            "ciq-catalog": _own_version(),
        }
        return Header(
            objectives=self.objectives,
            maximize=self.maximize,
            identity=_texts(shown | hidden) | self.identity,
            environment=_texts(shown | machine),
        )

    def _conclude(self, search: Search) -> Result:
        winner, contributions = confirmation.strip(search, confirmation.choose_winner(search))
        estimate = confirmation.confirm(search, winner) if winner.candidate else None
        if estimate is None or not confirmation.is_gain(search, estimate):
            winner, contributions, estimate = search.baseline, {}, None
        recipe, measurements = self._recipe(search, winner, estimate)
        points = confirmation.pareto_front(search) if len(self.objectives) > 1 else []
        front = [self._point(search, trial) for trial in points]
        return Result(
            improved=estimate is not None,
            speedup=measurements.speedup,
            interval=measurements.interval,
            objectives=self.objectives,
            baseline=measurements.baseline,
            best=measurements.best,
            contributions={label([(n, winner.candidate[n])]): g for n, g in contributions.items()},
            check=self.meter.check,
            measured=confirmation.is_noisy(search),
            recipe=recipe,
            front=[point for point in front if point],
            seconds=0,
        )

    def _point(self, search: Search, trial: Trial) -> Point | None:
        estimate = confirmation.confirm(search, trial) if trial.candidate else None
        if estimate and estimate.failed:
            return None
        values = {name: trial.values[name] for name in self.objectives}
        return Point(values, self._recipe(search, trial, estimate)[0])

    def _recipe(
        self, search: Search, trial: Trial, estimate: Estimate | None
    ) -> tuple[Recipe, Measurements]:
        baseline, best = (
            {n: t.values[n] for n in self.objectives} for t in (search.baseline, trial)
        )
        if estimate:
            baseline[self.objectives[0]], best[self.objectives[0]] = (
                estimate.baseline,
                estimate.value,
            )
        measurements = Measurements(
            baseline=baseline,
            best=best,
            speedup=estimate.speedup if estimate else 1.0,
            interval=estimate.interval if estimate else (1.0, 1.0),
            check=self.meter.check,
            maximize=self.maximize,
            baseline_parameters=self._baseline_recipe.parameters,
        )
        recipe = self.builder.recipe(trial.candidate)
        return msgspec.structs.replace(
            recipe, gpu=self.meter.gpu, measurements=measurements
        ), measurements


def front_recipe_name(index: int) -> str:
    # In a folder of their own, so that `exec RUN_DIR` finds the winner alone.
    return f"front/recipe-{index + 1}.json"


def _write(folder: Path, result: Result, acfs: Mapping[str, bytes]) -> None:
    for stale in folder.glob("front/recipe-*.json"):
        files.remove(stale)
    recipes = {front_recipe_name(index): point.recipe for index, point in enumerate(result.front)}
    for name, recipe in (recipes | {RECIPE: result.recipe}).items():
        recipe.save(folder / name)
        if recipe.acf_sha256:
            files.write_bytes(
                acf_path((folder / name).parent, recipe.acf_sha256), acfs[recipe.acf_sha256]
            )
    files.write_bytes(folder / RESULT, documents.to_json(result))


def _texts(facts: dict[str, object]) -> dict[str, str]:
    return {name: str(value) for name, value in facts.items() if value}


@cache
def _own_version() -> str | None:
    with suppress(metadata.PackageNotFoundError):
        return metadata.version("ciq-catalog")
    return None
