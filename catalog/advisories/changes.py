"""How advisories differ between two compilers, and between what two releases publish."""

from collections.abc import Iterable, Sequence

import msgspec

from catalog.advisories import wording
from catalog.advisories.matching import Match
from catalog.schema.advisories import Advisory


class Change(msgspec.Struct, frozen=True):
    """One advisory's state on the old side and on the new. None means that it is absent there."""

    id: str
    kind: str
    summary: str
    old: str | None
    new: str | None
    source: str

    @classmethod
    def of(cls, advisory: Advisory, old: str | None, new: str | None) -> "Change":
        return cls(advisory.id, advisory.kind, advisory.summary, old, new, advisory.source)

    @property
    def is_now_sure_wrong_code(self) -> bool:
        return self.kind == "wrong-code" and self.new == "affected"

    def line(self) -> str:
        kind = wording.KINDS[self.kind]
        if self.old is None:
            return f"gains {self.id} ({kind}; {self.new}): {self.summary}"
        if self.new is None:
            return f"loses {self.id} ({kind}; was {self.old})"
        return f"changes {self.id} ({kind}): {self.old} -> {self.new}"


class AdvisoryChanges(msgspec.Struct, frozen=True):
    """The advisories that are gained, lost or changed, and the ids of those that stay the same."""

    gained: list[Change] = []
    lost: list[Change] = []
    changed: list[Change] = []
    unchanged: list[str] = []

    def lines(self) -> list[str]:
        return [change.line() for change in (*self.gained, *self.changed, *self.lost)]


def between_answers(old: Sequence[Match], new: Sequence[Match]) -> AdvisoryChanges:
    """Compare the matches of two compilers. A state is `affected` or `possibly`."""
    before = {match.id: match.certainty for match in old}
    after = {match.id: match.certainty for match in new}
    # The new side's form counts, since a saved audit may hold an earlier revision of another kind.
    advisories = {match.id: match.advisory for match in new}
    for match in old:
        advisories.setdefault(match.id, match.advisory)
    changes = AdvisoryChanges()
    for advisory_id, advisory in advisories.items():
        _add(changes, Change.of(advisory, before.get(advisory_id), after.get(advisory_id)))
    return changes


def between_lists(old: Iterable[Advisory], new: Iterable[Advisory]) -> AdvisoryChanges:
    """Compare the advisories of two releases. A state is a revision, or `withdrawn`."""
    before = {advisory.id: advisory for advisory in old}
    after = {advisory.id: advisory for advisory in new}
    changes = AdvisoryChanges()
    for advisory_id, advisory in (before | after).items():
        old_state = _published_state(before.get(advisory_id))
        new_state = _published_state(after.get(advisory_id))
        change = Change.of(advisory, old_state, new_state)
        if change.old == change.new and before[advisory_id] != after[advisory_id]:
            change = msgspec.structs.replace(change, new=f"{change.new}, edited")
        _add(changes, change)
    return changes


def _published_state(advisory: Advisory | None) -> str | None:
    if advisory is None:
        return None
    return "withdrawn" if advisory.withdrawn else f"revision {advisory.revision}"


def _add(changes: AdvisoryChanges, change: Change) -> None:
    if change.old == change.new:
        changes.unchanged.append(change.id)
    elif change.old is None:
        changes.gained.append(change)
    elif change.new is None:
        changes.lost.append(change)
    else:
        changes.changed.append(change)
