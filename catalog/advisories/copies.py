"""Converts to and from the copies of advisories that a search space holds.

Those copies are all that clients up to 0.2.0 can read. A copy lists exact builds of one minor
version, and cannot say "possibly". So it lists the possibly affected builds too, since a needless
warning is better than a false all-clear.
"""

from collections.abc import Iterable, Sequence
from typing import TypeVar

import msgspec

from catalog.advisories.knowledge import Knowledge
from catalog.advisories.releases import Releases, is_build, number_of
from catalog.schema.advisories import Advisory
from catalog.schema.space import AdvisoryCopy, StoredSpace
from catalog.schema.versions import is_version, minor_version

_Space = TypeVar("_Space", bound=StoredSpace)
_UNSURE = " Some of these builds were not tried, and only may have the fault."
_LONGEST_SUMMARY = 1000


def with_copies(space: _Space, knowledge: Knowledge) -> _Space:
    """Return the space with a copy of each advisory on wrong code in its minor version."""
    if not _has_exact_build(space):
        return space
    siblings = knowledge.releases.builds_of(space.compiler, minor_version(space.compiler_build))
    builds = sorted({*siblings, space.compiler_build}, key=number_of)
    copies = []
    for advisory in knowledge.advisories:
        if copy := _copy(advisory, space.compiler, builds, knowledge):
            copies.append(copy)
    return msgspec.structs.replace(space, advisories=tuple(copies) or msgspec.UNSET)


def _copy(
    known: Advisory, compiler: str, builds: Sequence[str], knowledge: Knowledge
) -> AdvisoryCopy | None:
    """Make the copy of an advisory, if it is about wrong code and concerns any of the builds."""
    certainty_by_build = {}
    # The copy is made from the forms of the advisory that matched, and not from `known`. One of
    # them may be a lower revision, with other architectures and another `fixed_in`.
    matched_forms = []
    for build in builds:
        if gravest := knowledge.match(known, compiler, [build], None):
            certainty_by_build[build] = gravest.certainty
        matches = knowledge.matches(known, compiler, [build], None)
        matched_forms += [match.advisory for match in matches]
    if not certainty_by_build:
        return None
    advisory = _widest(matched_forms)
    if advisory.kind != "wrong-code":
        return None
    summary = advisory.summary
    if "possibly" in certainty_by_build.values() and not summary.endswith(_UNSURE):
        summary = summary[: _LONGEST_SUMMARY - len(_UNSURE)] + _UNSURE
    return AdvisoryCopy(
        id=advisory.id,
        summary=summary,
        source=advisory.source,
        compilers=tuple(dict.fromkeys([*advisory.compilers, compiler])),
        builds=tuple(certainty_by_build),
        fixed_in=_first_fixed_build(advisory, compiler, knowledge.releases),
        architectures=advisory.architectures,
        control=advisory.control,
        values=advisory.values,
        reproduced=advisory.reproduced,
    )


def from_copies(spaces: Iterable[StoredSpace]) -> list[Advisory]:
    """The advisories that some spaces hold, each with all the builds that any copy lists."""
    by_id: dict[str, Advisory] = {}
    for space in spaces:
        for copy in space.advisories or ():
            earlier_builds = by_id[copy.id].builds if copy.id in by_id else ()
            fields = msgspec.structs.asdict(copy)
            fields["builds"] = tuple(dict.fromkeys([*earlier_builds, *copy.builds]))
            by_id[copy.id] = Advisory(**fields)
    return list(by_id.values())


def _widest(forms: Sequence[Advisory]) -> Advisory:
    """Return the highest revision of an advisory, widened to cover every form of that revision.

    Where two catalogs restrict it to different architectures or controls, that restriction goes.
    """
    widest = max(forms, key=lambda form: (form.revision, form.kind == "wrong-code"))
    for other in forms:
        if other.revision < widest.revision:
            continue
        if other.architectures != widest.architectures:
            widest = msgspec.structs.replace(widest, architectures=())
        if (other.control, other.values) != (widest.control, widest.values):
            widest = msgspec.structs.replace(widest, control=None, values=())
    return widest


def _first_fixed_build(advisory: Advisory, compiler: str, releases: Releases) -> str | None:
    if advisory.fixed_in is None:
        return None
    builds = releases.builds_of(compiler, releases.exact_build(compiler, advisory.fixed_in))
    first_fixed = releases.first_build_with_fix(compiler, advisory.fixed_in)
    return next((build for build in builds if number_of(build) >= first_fixed), None)


def _has_exact_build(space: StoredSpace) -> bool:
    """Whether a space names an exact build. One made with other tools may give any text."""
    return is_version(space.compiler_build) and is_build(space.compiler_build)
