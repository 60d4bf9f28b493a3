"""Read a run folder back, and put its result into words."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from catalog.base import files, limits
from catalog.base.errors import InputError, MissingFileError
from catalog.controls.candidate import Candidate, settings_of
from catalog.schema import documents
from catalog.schema.documents import spell
from catalog.schema.run import (
    JOURNAL,
    RESULT,
    RESULT_FORMAT,
    Header,
    Result,
    Trial,
    front_recipe_name,
)
from catalog.tuner.objectives import figure
from catalog.tuner.search.journal import Journal, read_journal
from catalog.tuner.search.loop import candidate_of


@dataclass(frozen=True)
class Run:
    """One search, as its run folder holds it."""

    folder: Path
    header: Header
    trials: list[Trial]  # the baseline first
    result: Result | None  # None: the search was stopped before its end
    winner: Trial | None = None


def read_run(folder: Path) -> Run:
    if not (folder / JOURNAL).is_file():
        raise MissingFileError(f"{folder} has no {JOURNAL}. Give the folder that `tune -o` wrote.")
    journal = read_journal(folder)
    result = None
    if (path := folder / RESULT).exists():
        result = read_result(folder)
        if result.objectives != journal.header.objectives:
            raise InputError(
                f"{path} is not the result of the journal beside it. Delete it, and resume."
            )
    # A candidate may have been tried again, and its last trial counts.
    trials = {candidate_of(trial): trial for trial in journal.trials if trial.searched}
    return Run(folder, journal.header, list(trials.values()), result, _winner(journal, result))


def read_result(folder: Path) -> Result:
    path = folder / RESULT
    raw = documents.parse_json(files.read_bytes(path, limits.JOURNAL_BYTES), path)
    result = documents.convert(raw, Result, path)
    documents.check_format(result.result_format, RESULT_FORMAT, path)
    return result


def _winner(journal: Journal, result: Result | None) -> Trial | None:
    """Find the trial of the result's recipe, which may have been made after the search."""
    if result is None or not result.improved:
        return None
    recipe = result.recipe
    matching = []
    for trial in sorted(journal.latest_trials, key=lambda trial: not trial.searched):
        candidate = candidate_of(trial)
        labels = {Candidate([setting]).label for setting in candidate.settings}
        if trial.status != "ok" or not labels >= result.contributions.keys():
            continue
        # The winner may have more settings: one without which it fails has no contribution.
        is_within_recipe = (
            candidate.controls.items() <= recipe.controls.items()
            and candidate.parameters.items() <= recipe.parameters.items()
        )
        # With exactly the winner's labels it is the winner, however the recipe spells its values.
        if is_within_recipe or labels == result.contributions.keys():
            matching.append(trial)
    return min(matching, key=lambda trial: len(trial.candidate), default=None)


def cost_line(result: Result) -> str | None:
    """Say how the winner of a static search changed the figures that were not its objective."""
    if result.measured or not result.improved or not result.costs:
        return None
    changes = [
        f"{name} {figure(name, before)} -> {figure(name, after)}"
        for name, (before, after) in result.costs.items()
        if name != result.objectives[0]
    ]
    return f"With it: {', '.join(changes)}."


def remarks(result: Result) -> list[str]:
    """What a user should know before shipping the recipe."""
    return [*result.notes, *code_remarks(result)]


def code_remarks(result: Result) -> list[str]:
    """Sentences on the winner's code, each if it applies.

    One gives the speed of a specialised kernel for launches that it is not specialised for. The
    other gives a line of source that has the same effect as the recipe.
    """
    sentences = []
    if result.general_path:
        sentences.append(
            "A launch with other values takes the general path, which runs at "
            f"{result.general_path:.3f}x of the baseline's speed."
        )
    if result.source_line:
        sentences.append(f"One line gives the same code with no recipe: {result.source_line}")
    return sentences


def has_ratio(result: Result) -> bool:
    """Whether a result can be shown as a ratio: it was sampled, and both values are positive."""
    goal = result.objectives[0]
    return result.measured and result.baseline[goal] > 0 and result.best[goal] > 0


def verdict(result: Result) -> str:
    """The answer in one line."""
    goal = result.objectives[0]
    before = figure(goal, result.baseline[goal])
    after = figure(goal, result.best[goal])
    if not result.improved:
        return f"No gain: {goal} stays at {before}, and the recipe is the baseline."
    if not has_ratio(result):
        return f"{goal}: {before} -> {after}."
    low, high = result.interval
    word = "faster" if goal == "time" else "better"
    interval = f"95% interval {low:.3f} to {high:.3f}"
    return f"{result.speedup:.3f}x {word} ({interval}); {goal}: {before} -> {after}."


def front_rows(result: Result) -> list[list[str]]:
    """A row for each point of the Pareto front: its recipe's file, its values and its settings."""
    rows = []
    for index, point in enumerate(result.front):
        values = [figure(objective, value) for objective, value in point.values.items()]
        candidate = Candidate(settings_of(point.recipe.controls, point.recipe.parameters))
        rows.append([front_recipe_name(index), *values, candidate.label])
    return rows


def count_distinct(trials: Iterable[Trial]) -> int:
    """Count the different pieces of code that some trials built."""
    return len({trial.fingerprint for trial in trials if trial.fingerprint})


def differences(old: Run, new: Run) -> dict[str, tuple[str | None, str | None]]:
    """The facts in which two runs differ, each with its value in both."""
    before = dict(_facts(old))
    after = dict(_facts(new))
    changed = [name for name in before | after if before.get(name) != after.get(name)]
    return {name: (before.get(name), after.get(name)) for name in changed}


def _facts(run: Run) -> Iterator[tuple[str, str]]:
    of_the_run = dict(_facts_of_the_run(run))
    yield "result", verdict(run.result) if run.result else "unfinished"
    if run.result:
        recipe = run.result.recipe
        for name, value in (recipe.controls | recipe.parameters).items():
            is_taken = name == "result" or name in of_the_run
            yield f"parameter {name}" if is_taken else name, spell(value)
        yield "winner's compiler", str(recipe.backend)
    yield from of_the_run.items()


def _facts_of_the_run(run: Run) -> Iterator[tuple[str, str]]:
    yield "trials", str(len(run.trials))
    yield "failures", str(sum(trial.status != "ok" for trial in run.trials))
    yield from (run.header.identity | run.header.environment).items()
    # Both have a "source". The one above is the file's name, and the identity's is its hash.
    yield "source hash", run.header.identity.get("source", "")
