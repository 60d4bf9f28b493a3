"""A side of a comparison from a binary, a wheel or a folder, or from what `audit --json` saved."""

from pathlib import Path

from catalog.advisories.knowledge import Knowledge
from catalog.advisories.matching import Match
from catalog.base import files, limits
from catalog.base.errors import InputError
from catalog.code.occupancy import own_shared_bytes
from catalog.inspection.auditing import audit
from catalog.inspection.comparison.sides import KernelFigures, Side, occupancy_percent
from catalog.inspection.report import AUDIT_FORMAT, Binary, Code, Gap, Kernel, Report
from catalog.schema import documents

_BEFORE_THE_LINK = (
    "The figures of code that is yet to be linked lack those of the functions that it calls. "
    "Compare the linked programs to count them."
)


def side_of_path(path: Path, knowledge: Knowledge, gpu: str | None, block: int | None) -> Side:
    """The kernels in a file or folder. With a GPU, only those that it would run."""
    if path.suffix.lower() == ".json":
        report = _saved_audit(path, gpu)
    else:
        report = audit([path], knowledge, gpu=gpu, with_figures=True)
    side = Side(name=files.storable(str(path)), advisories_date=report.date)
    side.advisories = [Match(finding.advisory, finding.certainty) for finding in report.findings]
    root = report.paths[0] if len(report.paths) == 1 else ""
    for binary in report.binaries:
        side.kernels += _kernels_in(binary, _inside(binary.path, root), block)
    for finding in report.findings:
        for place in finding.places:
            if place.certainty == "affected" and place.architecture:
                where = (_inside(place.path, root), place.architecture)
                side.sure_advisories.setdefault(where, set()).add(finding.id)
    for gap in report.gaps:
        _add_gap(side, gap, root)
    if any(map(_is_only_unlinked, report.binaries)):
        side.notes.append(_BEFORE_THE_LINK)
    if not side.kernels:
        for_gpu = f" for {gpu}" if gpu else ""
        raise InputError(
            f"No kernel's machine code{for_gpu} could be read from {path}. "
            "`ciq-catalog audit` says what it holds, and `compare` takes sources and PTX."
        )
    return side


def _inside(path: str, root: str) -> str:
    """A file's name within the folder or zip that was audited, so that the two sides' can match.

    A file that was audited by itself keeps its path.
    """
    if root in ("", ".", path):
        return path
    return path.removeprefix(root).lstrip("/!")


def _add_gap(side: Side, gap: Gap, root: str) -> None:
    if gap.is_catalog:
        side.lacks_a_catalog = True
        side.notes.append(gap.reason)
        return
    reason = line = gap.reason
    if gap.path != root:
        reason = reason.replace(gap.path, "it")  # so that the two sides' reasons can be equal
        line = f"{_inside(gap.path, root)}: {reason}"
    side.gaps.append(line)
    if not gap.is_unknown_compiler:
        side.unread.append(reason)
    elif gap.names_the_compiler:
        side.gaps_naming_a_compiler.add(line)
    else:
        side.is_known_to_advisories = False


def _is_only_unlinked(binary: Binary) -> bool:
    is_relocatable = {code.relocatable for code in binary.code if code.kernels}
    return is_relocatable == {True}


def _saved_audit(path: Path, gpu: str | None) -> Report:
    raw = documents.parse_json(files.read_bytes(path, limits.SAVED_AUDIT_BYTES), path)
    if not isinstance(raw, dict) or "audit_format" not in raw:
        raise InputError(f"{path} is no saved audit. Write one with `ciq-catalog audit --json`.")
    documents.check_format(raw["audit_format"], AUDIT_FORMAT, path)
    report = documents.convert(raw, Report, path)
    if report.arch != gpu:
        saved = f"with --arch {report.arch}" if report.arch else "without --arch"
        raise InputError(f"{path} was saved {saved}. Run diff the same way, or save it again.")
    return report


def _kernels_in(binary: Binary, file: str, block: int | None) -> list[KernelFigures]:
    """List a file's kernels. One that is there both before and after linking counts as linked."""
    linked: set[tuple[str, str]] = set()
    for code in binary.code:
        if not code.relocatable:
            linked.update((code.architecture, kernel.name) for kernel in code.kernels)
    figures = []
    for code in binary.code:
        for kernel in code.kernels:
            if not code.relocatable or (code.architecture, kernel.name) not in linked:
                figures.append(_figures(kernel, code, file, block))
    return figures


def _figures(kernel: Kernel, code: Code, file: str, block: int | None) -> KernelFigures:
    shared = own_shared_bytes(code.architecture, kernel.shared, code.relocatable)
    return KernelFigures(
        symbol=kernel.name,
        architecture=code.architecture,
        file=file,
        registers=kernel.registers,
        spill_stores=None,  # only ptxas's log tells spills from the rest of the stack
        spill_loads=None,
        stack=kernel.stack,
        shared=shared,
        code_size=kernel.code_size,
        occupancy=occupancy_percent(code.architecture, kernel.registers, shared, block),
    )
