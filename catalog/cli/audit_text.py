"""Prints an audit's report: in full what surely applies, and the rest in brief."""

import os
import re
from collections.abc import Iterable, Sequence

from catalog.advisories import wording
from catalog.advisories.matching import Match
from catalog.advisories.releases import is_build
from catalog.base.demangler import demangle_in_process
from catalog.cli import common
from catalog.cli.answers import print_wrapped
from catalog.inspection.auditing import reasons_to_fail
from catalog.inspection.report import Binary, Code, Finding, Place, Report
from catalog.schema.versions import natural_key

_MOST_PLACES = 5
_MOST_NAMES = 5
_NAME_CHARACTERS = 90


def print_report(report: Report) -> None:
    _print_contents(report)
    _print_findings(report)
    if report.ways_out:
        common.print_text("\nBetter builds")
    for compiler, sentence in report.ways_out.items():
        print_wrapped(f"{compiler}: {sentence}", indent="  ")
    if report.gaps:
        common.print_text("\nNot checked")
        _print_gaps(report)
    if report.recipes:
        common.print_text("\nRecipes")
        for check in report.recipes:
            where = f" in {', '.join(check.found_in)}" if check.status == "found" else ""
            _print_line(f"  {check.recipe}: {check.status}{where}. {check.detail}".rstrip())
    common.print_text("")
    if report.ruled_out:
        print_wrapped(
            f"Ruled out, as no kernel has the instruction: {', '.join(report.ruled_out)}."
        )
    if ignored := [finding.id for finding in report.findings if finding.ignored]:
        print_wrapped(f"Ignored: {', '.join(ignored)}.")
    if report.findings and not report.arch:
        print_wrapped("--arch keeps to the code for your GPU, and names a better build for it.")
    print_wrapped(_conclusion(report))


def _print_findings(report: Report) -> None:
    possibly_wrong_code = []
    other_ids = []
    for finding in report.findings:
        is_wrong_code = finding.advisory.kind == "wrong-code"
        is_sure = finding.certainty == "affected"
        if finding.ignored:
            continue
        if is_sure or (is_wrong_code and report.strict):
            _print_in_full(finding, report)
        elif is_wrong_code:
            possibly_wrong_code.append(finding)
        else:
            other_ids.append(finding.id)
    if possibly_wrong_code:
        common.print_text("\nPossibly wrong code (--strict gives each in full)")
        _print_by_doubt(possibly_wrong_code)
    if other_ids:
        common.print_text("\nPossibly a crash or slow code (--json gives each in full)")
        print_wrapped(", ".join(other_ids), indent="  ")


def _print_by_doubt(findings: Iterable[Finding]) -> None:
    by_doubt: dict[str, list[str]] = {}
    for finding in findings:
        doubt = _one_doubt(finding.places[0])
        if finding.advisory.condition:
            doubt = "it has a condition that a file does not show"
        by_doubt.setdefault(doubt, []).append(finding.id)
    for doubt, names in by_doubt.items():
        print_wrapped(f"{', '.join(names)}: {doubt}", indent="  ")


def _print_contents(report: Report) -> None:
    root = _only_root(report)
    inside = f" in {root}" if root else ""
    by_description: dict[tuple[str, ...], list[str]] = {}
    for binary in report.binaries:
        by_description.setdefault(_description(binary, report.arch), []).append(binary.path)
    if report.binaries:
        _print_line(f"Device code{inside}")
    for description, paths in by_description.items():
        _print_paths(paths, report, indent="  ")
        for line in description:
            print_wrapped(line, indent="    ")
    if report.compilers:
        _print_line(f"Compilers{inside}")
    for compiler in report.compilers:
        relation = "built into" if compiler.is_built_in else "at"
        version = compiler.version or "of unknown version"
        _print_line(
            f"  {compiler.name} {version} {relation} {_relative_to_root(compiler.path, report)}"
        )


def _description(binary: Binary, gpu: str | None) -> tuple[str, ...]:
    """A line for each origin of a file's code, with its architectures."""
    by_origin: dict[str, list[str]] = {}
    cubins_first = sorted(binary.code, key=lambda code: code.form != "cubin")
    for code in cubins_first:
        if code.is_selected:
            by_origin.setdefault(_origin(code), []).append(code.architecture)
    if not by_origin:
        architectures = _listed(code.architecture for code in binary.code)
        return (f"no code that {gpu} would run, only {architectures}",)
    return tuple(f"{_listed(targets)}: {origin}" for origin, targets in by_origin.items())


def _print_gaps(report: Report) -> None:
    by_reason: dict[str, list[str]] = {}
    for gap in report.gaps:
        by_reason.setdefault(gap.reason, []).append(gap.path)
    for reason, paths in by_reason.items():
        _print_line(f"  {reason}")
        _print_paths(paths, report, indent="    ")


def _print_paths(paths: Sequence[str], report: Report, indent: str) -> None:
    for path in paths[:_MOST_NAMES]:
        _print_line(f"{indent}{_relative_to_root(path, report)}")
    if len(paths) > _MOST_NAMES:
        common.print_text(f"{indent}and {len(paths) - _MOST_NAMES} more files, which --json lists")


def _only_root(report: Report) -> str | None:
    """The one folder or zip that was audited. It is named once, and left out of each path."""
    if len(report.paths) != 1:
        return None
    root = report.paths[0]
    is_a_binary = bool(report.binaries) and report.binaries[0].path == root
    is_a_compiler = bool(report.compilers) and report.compilers[0].path == root
    return None if is_a_binary or is_a_compiler else root


def _relative_to_root(path: str, report: Report) -> str:
    root = _only_root(report)
    if root and path.startswith((f"{root}!", f"{root}{os.sep}")):
        return path[len(root) + 1 :]
    return path


def _origin(code: Code) -> str:
    """Say what built some code, as far as the file tells."""
    builds = " and ".join(code.built_by)
    if code.form != "cubin":
        front_end = f" from front end {builds}" if builds else " from an unknown front end"
        return f"{code.form.upper()}{front_end}, yet to be compiled by an unknown compiler"
    text = f"built by ptxas {builds}" if builds else "could not tell which ptxas built it"
    if not all(map(is_build, code.built_by)):
        text += " (exact build not recorded)"
    return f"{text}, linked by nvlink {code.linked_by}" if code.linked_by else text


def _print_in_full(finding: Finding, report: Report) -> None:
    match = Match(finding.advisory, finding.certainty, finding.places[0].doubts)
    common.print_text(f"\nAdvisory {wording.title(match)}")
    *description, source = wording.details(match)
    if not finding.advisory.workaround:
        description.append("No workaround is known, besides another compiler.")
    for line in (*description, source):
        print_wrapped(line, indent="  ")
    _print_places(finding, report)


def _print_places(finding: Finding, report: Report) -> None:
    """List the first few files that an advisory applies to, grouped under headings."""
    by_file: dict[tuple[str, str, str], list[Place]] = {}
    for place in finding.places:
        by_file.setdefault((place.certainty, place.compiler, place.path), []).append(place)
    by_heading: dict[str, list[list[Place]]] = {}
    for places in list(by_file.values())[:_MOST_PLACES]:
        by_heading.setdefault(_heading(places), []).append(places)
    for heading, files in by_heading.items():
        print_wrapped(heading, indent="  ")
        for places in files:
            _print_file(places, report)
    if len(by_file) > _MOST_PLACES:
        common.print_text(f"  and {len(by_file) - _MOST_PLACES} more, which --json lists")


def _heading(places: Sequence[Place]) -> str:
    """Name the compiler and the architectures of some places in one file, with any doubt."""
    first = places[0]
    built_for = [place.architecture or "" for place in places if not place.is_installed_compiler]
    subject = f"the installed {first.compiler}"
    if built_for:
        subject = f"code from {first.compiler} for {_listed(built_for)}"
    if first.certainty == "affected":
        return f"In {subject}:"
    return f"Possibly in {subject} ({_one_doubt(first)}):"


def _one_doubt(place: Place) -> str:
    """The doubt to show where a line has room for only one. `--json` has them all.

    Doubts about the build and the GPU come first, and those about this very file are added to
    them, so the last is the most specific.
    """
    return place.doubts[-1]


def _print_file(places: Sequence[Place], report: Report) -> None:
    _print_line(f"    {_relative_to_root(places[0].path, report)}")
    _print_kernels(sorted({name for place in places for name in place.kernels}))
    if undecided := {name for place in places for name in place.undecided_kernels}:
        common.print_text(f"      kernels that could not be ruled out: {len(undecided):,}")


def _print_kernels(symbols: Sequence[str]) -> None:
    for symbol in symbols[:_MOST_NAMES]:
        name = demangle_in_process(symbol) or symbol
        if len(name) > _NAME_CHARACTERS:
            name = f"{name[:_NAME_CHARACTERS]}..."
        _print_line(f"      {name}")
    if len(symbols) > _MOST_NAMES:
        rest = len(symbols) - _MOST_NAMES
        common.print_text(f"      and {rest} more kernels, which --json lists")


def _conclusion(report: Report) -> str:
    has_code = any(code.is_selected for binary in report.binaries for code in binary.code)
    sentences = []
    if report.binaries and not has_code:
        sentences.append(f"There is no code that {report.arch} would run.")
    elif not report.binaries and not report.compilers:
        sentences.append(
            f"No device code and no compiler was read (files looked at: {report.files_read})."
        )
    certainties = [finding.certainty for finding in report.findings]
    if certainties:
        sentences.append(
            f"Advisories that apply: {certainties.count('affected')}; "
            f"that possibly apply: {certainties.count('possibly')}."
        )
    elif report.compilers or any(_has_known_compiler(binary.code) for binary in report.binaries):
        sentences.append("No advisory is known for what was checked.")
    if report.gaps:
        sentences.append(f"Things not checked: {len(report.gaps)}.")
    sentences.append(f"The advisories are as of {report.date}.")
    if reasons := reasons_to_fail(report):
        sentences.append(f"Failed ({'; '.join(reasons)}).")
    return " ".join(sentences)


def _has_known_compiler(codes: Iterable[Code]) -> bool:
    return any(code.is_selected and code.built_by for code in codes)


def _listed(architectures: Iterable[str]) -> str:
    return ", ".join(sorted(set(architectures), key=natural_key))


def _print_line(text: str) -> None:
    """Print one line, even if a file's name in it has line breaks or reverses the text."""
    common.print_text(re.sub(r"[\n\t\u2028\u2029\u202a-\u202e\u2066-\u2069]", "?", text))
