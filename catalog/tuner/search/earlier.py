"""`--from`: try the winners of earlier searches before anything else.

Nothing that was measured then is believed now. A winner is tried only as far as today's search
could have chosen it itself, so it passes the same checks, limits and advisories as any candidate.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

from catalog.controls.candidate import ACF, PTXAS, Candidate, Setting, settings_of
from catalog.controls.registry import split_key
from catalog.recipes.toolchain import chose_its_ptxas
from catalog.schema.recipe import Recipe
from catalog.tuner.search import confirmation
from catalog.tuner.search.loop import BudgetSpent, Search

_OPTION_FOR_AXIS = {"ptxas": "--ptxas-versions", "acf": "--acf", "parameter": "--parameter"}
_FAILED = "The earlier winner fails here:"
_TRIED_IN_PART = "The earlier winner was tried without"


class SearchFurther(Enum):
    """When a search goes on after it has tried the earlier winners."""

    NEVER = auto()
    IF_NONE_PAYS = auto()
    ALWAYS = auto()


@dataclass(frozen=True)
class EarlierWinners:
    """The recipes that a search starts from."""

    recipes: Sequence[Recipe]
    search_further: SearchFurther


class Retrial(NamedTuple):
    """What came of trying the earlier winners again."""

    ends_search: bool
    notes: list[str]


def winner_of(recipe: Recipe, baseline: Recipe) -> Candidate:
    """What a recipe chose, as a candidate of the search that has this baseline."""
    controls = _differing_from(recipe.controls, baseline.controls)
    settings = settings_of(controls, _differing_from(recipe.parameters, baseline.parameters))
    if recipe.backend and recipe.backend != baseline.backend and chose_its_ptxas(recipe):
        settings.append(Setting(PTXAS, recipe.backend.version))
    if recipe.acf_sha256:
        settings.append(Setting(ACF, recipe.acf_sha256))
    return Candidate(settings)


def retry(search: Search[Any], earlier: EarlierWinners, baseline: Recipe) -> Retrial:
    """Measure the earlier winners against today's baseline."""
    winners = dict.fromkeys(winner_of(recipe, baseline) for recipe in earlier.recipes)
    notes = []
    with search.off_the_clock():
        for winner in winners:
            notes += _try_winner(search, winner)
        if earlier.search_further is SearchFurther.NEVER:
            return Retrial(True, notes)
        # These samples are kept, so the conclusion does not take them again.
        still_pays = confirmation.settle(search).estimate is not None
    if not still_pays:
        return Retrial(False, [*notes, "No earlier winner pays here, so the search began anew."])
    if earlier.search_further is SearchFurther.ALWAYS:
        return Retrial(False, [*notes, "The earlier winner still pays, and the search went on."])
    verdict = (
        "The earlier winner still pays, so the search stopped there. --keep-searching looks "
        "for a better one."
    )
    return Retrial(True, [*notes, verdict])


def is_setback(note: str) -> bool:
    """Whether a note of a result says that an earlier winner failed, or was tried only in part."""
    return note.startswith((_FAILED, _TRIED_IN_PART))


def _try_winner(search: Search[Any], winner: Candidate) -> list[str]:
    """Evaluate as much of a winner as may be searched, and say what was not, or what failed."""
    # The parameters come first and together, since they may set the block that all must suit.
    offered = set(search.domain.settings())
    parameters = Candidate(
        [each for each in winner.settings if each.axis.kind == "parameter" and each in offered]
    )
    candidate = parameters if search.domain.can_work(parameters) else Candidate()
    left_out = {}
    for setting in winner.settings:
        if reason := _why_not_searched(search, candidate, setting):
            left_out[setting] = reason
        else:
            candidate = search.domain.combine(candidate, setting)
    notes = []
    with suppress(BudgetSpent):
        trial = search.evaluate([candidate])[candidate]
        if trial.status != "ok":
            cause = trial.detail.partition("\n")[0]
            return [f"{_FAILED} {candidate.label} ({trial.status}): {cause}"]
        # A control that another one needs comes with it, and so was not left out after all.
        implied = search.tunable.recipe(candidate).controls
        for setting, reason in left_out.items():
            if setting.axis.name not in implied:
                label = Candidate([setting]).label
                notes.append(f"{_TRIED_IN_PART} {label}, since {reason}.")
    return notes


def _why_not_searched(search: Search[Any], so_far: Candidate, setting: Setting) -> str | None:
    """Why today's search could not add a setting to `so_far`, or None if it could."""
    domain = search.domain
    axis = setting.axis
    values = next(
        (dimension.values for dimension in domain.dimensions if dimension.axis == axis), ()
    )
    if axis.kind != "control" and setting.value not in values:
        return f"this search has no such value: see {_OPTION_FOR_AXIS[axis.kind]}"
    # A control's value need not be among those offered, which depend on today's baseline. It must
    # still pass `can_work`.
    if not values:
        control, _ = split_key(axis.name)
        reason = domain.pruned.get(axis.name) or domain.pruned.get(control)
        return reason or "it is not among the controls for this compiler and kernel"
    if not domain.can_work(domain.combine(so_far, setting)):
        return "it has an advisory, or does not suit this block or compiler"
    return None


def _differing_from(chosen: dict[str, Any], usual: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in chosen.items() if usual.get(name) != value}
