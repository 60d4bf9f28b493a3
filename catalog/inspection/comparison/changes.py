"""Works out what got worse or better between two sides, and whether that fails the gate.

The gate is the set of names that `--fail-on` gives.
"""

from collections import Counter, defaultdict
from collections.abc import Collection
from typing import Literal

import msgspec

from catalog.advisories.changes import AdvisoryChanges, Change, between_answers
from catalog.base.errors import InputError
from catalog.base.keywords import suggestion
from catalog.inspection.comparison.pairing import Pair, pair_kernels, stable_name
from catalog.inspection.comparison.sides import Failure, KernelFigures, Refusal, Side
from catalog.schema.versions import natural_key

COMPARISON_FORMAT = 1
FIGURES = ("spills", "occupancy", "stack", "registers", "shared", "code_size")  # the gravest first
# Beside the figures, a gate may name these.
_ADVISORIES = "advisories"
_MISSING = "missing"
# Nearly every new compiler moves the size of the code a little.
_NOTABLE_SHARE_OF_CODE = 0.10

Verdict = Literal["worse", "better", "same"]


class KernelChange(msgspec.Struct, kw_only=True):
    """One kernel on both sides. The lists hold names of figures."""

    name: str
    verdict: Verdict  # "worse" if any figure is, whatever the others do
    worse: list[str]
    better: list[str]
    untold: list[str]  # unknown on one side, or on both
    is_approximate: bool  # the two have the same name, and different signatures
    old: KernelFigures
    new: KernelFigures


class SideSummary(msgspec.Struct, kw_only=True):
    """What one side has that could not be set against the other."""

    name: str
    unpaired: list[KernelFigures]
    refusals: list[Refusal]
    failures: list[Failure]
    notes: list[str]


class Comparison(msgspec.Struct, kw_only=True):
    """Two sides, with the changes for the worse first."""

    old: SideSummary
    new: SideSummary
    kernels: list[KernelChange]
    advisories: AdvisoryChanges
    advisories_date: str
    reasons_to_fail: list[str] = []


def parse_gate(texts: Collection[str]) -> set[str]:
    """The figures that `--fail-on` names, as in `registers,code-size`."""
    known = [*FIGURES, _ADVISORIES, _MISSING]
    gate = set()
    words = [word for text in texts for word in text.split(",")]
    for word in words:
        name = word.strip().lower().replace("-", "_")
        if name not in known:
            spellings = [choice.replace("_", "-") for choice in known]
            raise InputError(f"--fail-on does not take {word!r}. {suggestion(word, spellings)}")
        gate.add(name)
    return gate


def compare_sides(
    old: Side, new: Side, gate: Collection[str], within_files: bool, ignored: Collection[str] = ()
) -> Comparison:
    """Pair the kernels of two sides, and compare their figures and the sides' advisories.

    `gate` names what must not get worse, and `ignored` the advisories that do not count for it.
    With `within_files`, kernels of different files are never paired.
    """
    pairing = pair_kernels(old.kernels, new.kernels, within_files)
    comparison = Comparison(
        old=_summary(old, pairing.only_old),
        new=_summary(new, pairing.only_new),
        kernels=sorted(map(_change, pairing.pairs), key=_worst_first),
        advisories=between_answers(old.advisories, new.advisories),
        advisories_date=new.advisories_date,
    )
    if old.advisories_date != new.advisories_date:
        comparison.old.notes.append(
            f"Its advisories are those of {old.advisories_date}, so a gained one may be old."
        )
    _add_spread_advisories(comparison, old, new)
    comparison.reasons_to_fail = _reasons_to_fail(comparison, gate, ignored)
    if gate and pairing.only_old and set(new.gaps) - set(old.gaps):
        comparison.reasons_to_fail.append("kernels are gone, and the new side was not read whole")
    # Reasons are counted and names are not, since a file's name often has its version in it.
    elif gate and Counter(new.unread) - Counter(old.unread):
        comparison.reasons_to_fail.append("the new side has a further file that was not read whole")
    if _ADVISORIES in gate:
        newly_unknown = new.gaps_naming_a_compiler - old.gaps_naming_a_compiler
        if newly_unknown or not new.is_known_to_advisories:
            comparison.reasons_to_fail.append("the advisories do not know the new compiler")
        if new.lacks_a_catalog:
            comparison.reasons_to_fail.append("the new side was audited without a catalog")
    return comparison


def _add_spread_advisories(comparison: Comparison, old: Side, new: Side) -> None:
    """Count an advisory that both sides have as changed, if it has reached a further file."""
    old_counts = _affected_copies(old)
    new_counts = _affected_copies(new)
    further_files: dict[str, set[str]] = defaultdict(set)
    for kernel in comparison.kernels:
        for advisory_id in new.sure_advisories_of(kernel.new) - old.sure_advisories_of(kernel.old):
            # Several files may hold a copy of one kernel. Once they are renamed, the copies may be
            # paired crosswise, so only the number of affected ones tells.
            before = old_counts[kernel.old.symbol, kernel.old.architecture, advisory_id]
            after = new_counts[kernel.new.symbol, kernel.new.architecture, advisory_id]
            if kernel.old.file == kernel.new.file or after > before:
                further_files[advisory_id].add(kernel.new.file)
    changes = comparison.advisories
    for match in new.advisories:
        if match.id in further_files and match.id in changes.unchanged:
            changes.unchanged.remove(match.id)
            changes.changed.append(Change.of(match.advisory, "affected in fewer files", "affected"))
            listed = ", ".join(sorted(further_files[match.id]))
            comparison.new.notes.append(f"{match.id} now applies to {listed} too.")


def _affected_copies(side: Side) -> Counter[tuple[str, str, str]]:
    """Count the copies of each kernel, by symbol, architecture and the id of a sure advisory."""
    counts: Counter[tuple[str, str, str]] = Counter()
    for kernel in side.kernels:
        for advisory_id in side.sure_advisories_of(kernel):
            counts[kernel.symbol, kernel.architecture, advisory_id] += 1
    return counts


def _summary(side: Side, unpaired: list[KernelFigures]) -> SideSummary:
    return SideSummary(
        name=side.name,
        unpaired=unpaired,
        refusals=side.refusals,
        failures=side.failures,
        notes=[*side.gaps, *side.notes],
    )


def _change(pair: Pair) -> KernelChange:
    worse = []
    better = []
    untold = []
    for figure in FIGURES:
        loss = _loss(figure, pair.old, pair.new)
        if loss is None:
            untold.append(figure)
        elif loss > 0:
            worse.append(figure)
        elif loss < 0:
            better.append(figure)
    verdict: Verdict = "same"
    if worse:
        verdict = "worse"
    elif better:
        verdict = "better"
    return KernelChange(
        name=stable_name(pair.new.symbol),
        verdict=verdict,
        worse=worse,
        better=better,
        untold=untold,
        is_approximate=pair.is_approximate,
        old=pair.old,
        new=pair.new,
    )


def _loss(figure: str, old: KernelFigures, new: KernelFigures) -> int | None:
    """By how much a figure got worse. It is below 0 for a gain, and None if a side lacks it."""
    before = old.total(figure)
    after = new.total(figure)
    if before is None or after is None:
        return None
    if figure == "occupancy":
        return before - after
    if figure == "code_size" and abs(after - before) <= before * _NOTABLE_SHARE_OF_CODE:
        return 0
    return after - before


def _worst_first(change: KernelChange) -> tuple[object, ...]:
    """Order by verdict, then by the gravest figure that moved, then by how far it moved."""
    by_verdict = ("worse", "better", "same").index(change.verdict)
    by_name = (change.name, natural_key(change.new.architecture))
    moved = change.worse or change.better
    if not moved:
        return by_verdict, by_name
    distance = abs(_loss(moved[0], change.old, change.new) or 0)
    return by_verdict, FIGURES.index(moved[0]), -distance, by_name


def _reasons_to_fail(
    comparison: Comparison, gate: Collection[str], ignored: Collection[str]
) -> list[str]:
    """Why the exit status is 1.

    A failed compile, or no kernel in common, fails even with no gate.
    """
    counts = {"compiles that failed": len(comparison.old.failures) + len(comparison.new.failures)}
    for figure in FIGURES:
        if figure in gate:
            words = figure.replace("_", " ")
            worse = [change for change in comparison.kernels if figure in change.worse]
            unknown = [change for change in comparison.kernels if figure in change.untold]
            counts[f"kernels with worse {words}"] = len(worse)
            counts[f"kernels of unknown {words}"] = len(unknown)
    if _MISSING in gate:
        counts["kernels that are gone"] = len(comparison.old.unpaired)
    if _ADVISORIES in gate:
        now_applying = []
        for advisory in (*comparison.advisories.gained, *comparison.advisories.changed):
            if advisory.is_now_sure_wrong_code and advisory.id not in ignored:
                now_applying.append(advisory)
        counts["wrong-code advisories that now apply"] = len(now_applying)
    if gate:
        counts["flags that the new compiler refuses"] = len(comparison.new.refusals)
        compared = {change.new.architecture for change in comparison.kernels}
        dropped = {kernel.architecture for kernel in comparison.old.unpaired} - compared
        counts["architectures that are gone"] = len(dropped)
    reasons = [f"{cause}: {count}" for cause, count in counts.items() if count]
    if not comparison.kernels:
        reasons.append("no kernel is on both sides for the same architecture")
    return reasons
