"""Prints a comparison of kernels for a terminal, as Markdown for a pull request, or as JSON."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import click

from catalog.advisories.changes import AdvisoryChanges
from catalog.advisories.wording import KINDS
from catalog.base import markdown
from catalog.cli import common
from catalog.cli.answers import print_wrapped
from catalog.code import names
from catalog.inspection.comparison.changes import (
    COMPARISON_FORMAT,
    Comparison,
    KernelChange,
    SideSummary,
)
from catalog.inspection.comparison.pairing import stable_name

_COLUMNS = {
    "registers": "Registers",
    "spills": "Spills",
    "stack": "Stack",
    "shared": "Shared",
    "occupancy": "Occupancy",
    "code_size": "Code",
}
_MOST_ROWS = 40
_MOST_LISTED = 5
_NAME_CHARACTERS = 60
_WIDTH = 96


class Style(NamedTuple):
    """How the user wants comparisons to be printed."""

    as_json: bool
    as_markdown: bool
    show_all_rows: bool


class _Section(NamedTuple):
    """A part of the text that follows the table."""

    heading: str
    lines: list[str]


def print_comparisons(comparisons: Sequence[Comparison], style: Style) -> None:
    """Print the comparisons, and then exit with 1 if any has a reason to fail."""
    failed = any(comparison.reasons_to_fail for comparison in comparisons)
    if style.as_json:
        common.print_json(
            {"comparison_format": COMPARISON_FORMAT, "failed": failed, "comparisons": comparisons}
        )
    else:
        for index, comparison in enumerate(comparisons):
            if index:
                common.print_text("")
            printer = _print_markdown if style.as_markdown else _print_plain
            printer(comparison, style.show_all_rows)
    if failed:
        raise click.exceptions.Exit(1)


def _print_plain(comparison: Comparison, show_all_rows: bool) -> None:
    common.print_text(f"{comparison.old.name} -> {comparison.new.name}")
    print_wrapped(_failure(comparison) + _conclusion(comparison))
    head, rows = _table(comparison, show_all_rows, str)
    if rows:
        common.print_text("")
        common.print_table(head, rows)
    for heading, lines in _sections(comparison, len(rows), show_all_rows):
        common.print_text(f"\n{heading}")
        for line in lines:
            common.print_text(textwrap.indent(_wrapped(line), "  "))


def _print_markdown(comparison: Comparison, show_all_rows: bool) -> None:
    old = markdown.code(comparison.old.name)
    new = markdown.code(comparison.new.name)
    lines = [f"### {old} -> {new}", "", f"**{_failure(comparison)}{_conclusion(comparison)}**"]
    head, rows = _table(comparison, show_all_rows, markdown.cell)
    if rows:
        lines += ["", f"| {' | '.join(head)} |", "|---" * len(head) + "|"]
        lines += [f"| {' | '.join(row)} |" for row in rows]
    for heading, items in _sections(comparison, len(rows), show_all_rows):
        lines += ["", heading]
        if items:
            lines += ["", markdown.block("\n".join(map(_wrapped, items)))]
    common.print_text("\n".join(lines))


def _wrapped(line: str) -> str:
    """A paragraph in which an id or an address stays whole."""
    return textwrap.fill(
        line, _WIDTH, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )


def _conclusion(comparison: Comparison) -> str:
    counts = Counter(change.verdict for change in comparison.kernels)
    total = len(comparison.kernels)
    if not total:
        return "No kernel could be compared."
    rest = f"{counts['better']} got better, and {counts['same']} stayed the same."
    if counts["worse"]:
        text = f"{counts['worse']} of {total} kernels got worse, {rest}"
    else:
        text = f"No kernel got worse, of {total} that were compared: {rest}"
    sides = (comparison.old, comparison.new)
    if any(side.unpaired or side.failures or side.refusals for side in sides):
        text += " Not everything could be compared; see below."
    return text


def _failure(comparison: Comparison) -> str:
    if not comparison.reasons_to_fail:
        return ""
    return f"FAILED ({'; '.join(comparison.reasons_to_fail)}). "


def _table(
    comparison: Comparison, show_all_rows: bool, quote: Callable[[str], str]
) -> tuple[list[str], list[list[str]]]:
    """The head and the rows. A figure that no kernel has on both sides gets no column."""
    kernels = comparison.kernels
    figures = []
    for figure in _COLUMNS:
        if any(figure not in change.untold for change in kernels):
            figures.append(figure)
    shown = kernels
    if not show_all_rows:
        shown = [change for change in kernels if change.verdict != "same"][:_MOST_ROWS]
    labels = _labels(kernels)
    rows = []
    for change in shown:
        label = quote(labels[change.name, change.new.file])
        verdict = f"{change.verdict} ~" if change.is_approximate else change.verdict
        cells = [_cell(change, figure) for figure in figures]
        rows.append([verdict, label, change.new.architecture, *cells])
    return ["", "Kernel", "GPU", *(_COLUMNS[name] for name in figures)], rows


def _labels(kernels: Sequence[KernelChange]) -> dict[tuple[str, str], str]:
    """By signature and file, the shortest name that tells a kernel from the others."""
    places = list(dict.fromkeys((change.name, change.new.file) for change in kernels))
    file_counts = Counter(name for name, _ in places)
    namesakes = defaultdict(list)
    for name in sorted(file_counts):
        namesakes[_short_name(name)].append(name)
    labels = {}
    for name, file in places:
        label = _short_name(name)
        if len(namesakes[label]) > 1 and len(name) <= _NAME_CHARACTERS:
            label = name.removeprefix("void ")
        elif len(namesakes[label]) > 1:  # --json has the whole signature
            label += f" #{namesakes[label].index(name) + 1}"
        if file_counts[name] > 1:
            label += f" in {file}"
        labels[name, file] = label
    return labels


def _short_name(signature: str) -> str:
    name = names.cpp_name(signature)
    return name if len(name) <= _NAME_CHARACTERS else f"{name[: _NAME_CHARACTERS - 3]}..."


def _cell(change: KernelChange, figure: str) -> str:
    """Write a figure as `old -> new`, or as one value if it is unchanged."""
    unit = "%" if figure == "occupancy" else ""
    texts = []
    for side in (change.old, change.new):
        value = side.total(figure)
        texts.append("?" if value is None else f"{value}{unit}")
    return " -> ".join(dict.fromkeys(texts))


def _sections(comparison: Comparison, row_count: int, show_all_rows: bool) -> list[_Section]:
    """List what follows the table: its legend, the advisories, and any remarks."""
    sections = []
    if legend := _legend(comparison, row_count):
        sections.append(_Section(legend, []))
    lines = _advisory_lines(comparison.advisories)
    sections.append(_Section(f"Advisories, as of {comparison.advisories_date}:", lines))
    remarks = []
    for side in (comparison.old, comparison.new):
        remarks += _remarks(comparison, side, show_all_rows)
    if remarks:
        sections.append(_Section("To know:", remarks))
    return sections


def _advisory_lines(advisories: AdvisoryChanges) -> list[str]:
    """Wrong code that now surely applies is spelt out, and the rest is only named."""
    lines = []
    ids_by_verb: dict[str, list[str]] = defaultdict(list)
    for change in (*advisories.gained, *advisories.changed):
        if change.is_now_sure_wrong_code:
            lines.append(f"gains {change.id} (wrong code): {change.summary} {change.source}")
        else:
            verb = "gains" if change.new == "affected" else "may have"
            ids_by_verb[verb].append(f"{change.id} ({KINDS[change.kind]})")
    for change in advisories.lost:
        ids_by_verb["loses"].append(f"{change.id} ({KINDS[change.kind]})")
    if not lines and not ids_by_verb:
        lines.append("none is gained or lost")
    if advisories.unchanged:
        ids_by_verb["both have, or may have,"] = advisories.unchanged
    return lines + [f"{verb} {', '.join(ids)}" for verb, ids in ids_by_verb.items()]


def _legend(comparison: Comparison, row_count: int) -> str:
    changed = [change for change in comparison.kernels if change.verdict != "same"]
    sentences = []
    if len(changed) > row_count:
        sentences.append(f"{len(changed) - row_count} more have changed, and --all shows them.")
    if row_count:
        sentences.append("Sizes are in bytes.")
    if row_count and any(change.is_approximate for change in comparison.kernels):
        sentences.append("With ~, the two kernels have one name but different signatures.")
    if comparison.kernels and all("spills" in change.untold for change in comparison.kernels):
        sentences.append("A binary does not tell spills from the rest of the stack.")
    return textwrap.fill(" ".join(sentences), _WIDTH)


def _remarks(comparison: Comparison, side: SideSummary, show_all_rows: bool) -> list[str]:
    """List what one side refused, failed on or has alone, and its other notes."""
    remarks = [
        f"{side.name} refuses {refusal.flag}: {refusal.message}" for refusal in side.refusals
    ]
    notes = [f"{side.name}: {note}" for note in side.notes]
    for lines in (_failure_lines(side), _unpaired_lines(comparison, side), notes):
        shown = lines if show_all_rows else lines[:_MOST_LISTED]
        remarks += shown
        if len(shown) < len(lines):
            remarks.append(f"and {len(lines) - len(shown)} more like these, which --all shows")
    return remarks


def _failure_lines(side: SideSummary) -> list[str]:
    """Write a line for each distinct reason why compiles failed."""
    lines = []
    for reason, count in Counter(failure.reason for failure in side.failures).items():
        first = next(failure for failure in side.failures if failure.reason == reason)
        others = f", and in {count - 1} more compiles" if count > 1 else ""
        lines.append(
            f"{side.name} failed on {first.file} for {first.architecture}{others}: {reason}"
        )
    return lines


def _unpaired_lines(comparison: Comparison, side: SideSummary) -> list[str]:
    """Write a line for each kernel, or each whole architecture, that the other side lacks."""
    compared = {change.new.architecture for change in comparison.kernels}
    counts: Counter[str] = Counter()
    for kernel in side.unpaired:
        name = _short_name(stable_name(kernel.symbol))
        what = name if kernel.architecture in compared else "code"
        counts[f"only {side.name} has {what} for {kernel.architecture}"] += 1
    return [f"{line} ({count} kernels)" if count > 1 else line for line, count in counts.items()]
