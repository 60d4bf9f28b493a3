"""Find the source and the PTX of each of a program's kernels, among the commands that built it."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from catalog.base import files, limits, processes
from catalog.base.errors import CatalogError, TuningError
from catalog.compilers.linking import Linked, Linker
from catalog.compilers.ptxas import PtxasCall, PtxasInput
from catalog.compilers.request import UnitRequest
from catalog.compilers.toolkit import steps_of
from catalog.compilers.translation_unit import TranslationUnit
from catalog.launcher.compiled_files import holds_any
from catalog.launcher.handover import SeenCommand
from catalog.programs.linked_files import linker_in_build
from catalog.programs.survey import Survey
from catalog.schema import documents
from catalog.schema.versions import capability, runs_on
from catalog.tuner.meters.gpu.binding import name_clash

_SLOW_FRONTEND_SECONDS = 8  # a search has no time to run a slower front end again


class _SeenSource(NamedTuple):
    """One source, with the command that compiled it."""

    source: Path
    seen: SeenCommand


def find_sources(
    commands: Sequence[SeenCommand], survey: Survey, signatures: Sequence[str]
) -> dict[str, TranslationUnit | str]:
    """For each kernel whose source the build compiled: that source, or why it cannot be tuned."""
    sources = _seen_sources(commands)
    suspects: dict[str, list[int]] = {}  # for each kernel, the indices of the sources it may be in
    for signature in signatures:
        symbol = survey.kernels[signature].symbol
        suspects[signature] = [
            index for index, source in enumerate(sources) if _may_hold(source, symbol)
        ]
    needed = sorted(set(chain.from_iterable(suspects.values())))
    with processes.thread_pool(processes.cores()) as pool:
        opened = pool.map(lambda index: _open(sources[index], survey.capability), needed)
        units = dict(zip(needed, opened, strict=True))
    opener = partial(_other_source, gpu=survey.capability)
    for index, unit in units.items():
        if isinstance(unit, TranslationUnit) and unit.lower().input.relocatable:
            compiled_by = sources[index].seen
            unit.linker = linker_in_build(unit, compiled_by, commands, survey.mapped_files, opener)
    unit_or_reason: dict[str, TranslationUnit | str] = {}
    for signature, indices in suspects.items():
        for index in indices:
            unit = units[index]
            if isinstance(unit, str):  # this reason stands unless a later source has the kernel
                unit_or_reason.setdefault(signature, unit)
            elif signature in unit.lower().input.module.by_signature:
                unit_or_reason[signature] = _why_not_linked(unit, signature) or unit
                break
    return unit_or_reason


def used_variables(unit: TranslationUnit, signature: str) -> list[str]:
    """The symbols of the variables that a kernel uses, in its own file and in others."""
    if unit.linker is None:
        entry = unit.lower().input.module.by_signature[signature]
        return [variable.name for variable in entry.variables]
    return [variable.name for variable in _linked(unit, unit.linker, signature).used]


def _linked(unit: TranslationUnit, linker: Linker, signature: str) -> Linked:
    entry = unit.lower().input.module.by_signature[signature]
    return linker.link(unit.plain_cubin, entry.name)


def _why_not_linked(unit: TranslationUnit, signature: str) -> str | None:
    if unit.linker is None:
        return None
    try:
        return name_clash(_linked(unit, unit.linker, signature).used)
    except CatalogError as error:
        return str(error)


def unseen_symbols(commands: Sequence[SeenCommand], symbols: Iterable[str]) -> list[str]:
    """Those of some kernels that none of the commands can have compiled."""
    seen_sources = _seen_sources(commands)
    return [
        symbol
        for symbol in symbols
        if not any(_may_hold(seen_source, symbol) for seen_source in seen_sources)
    ]


def _seen_sources(commands: Sequence[SeenCommand]) -> list[_SeenSource]:
    seen_sources = []
    for seen in commands:
        for source in seen.sources:
            if source.is_file():  # a configuration step removes its test programs
                seen_sources.append(_SeenSource(source, seen))
    return seen_sources


def _may_hold(seen_source: _SeenSource, symbol: str) -> bool:
    """Whether a command's output names a kernel. If that output is gone, it may have."""
    written = list(seen_source.seen.kept.glob("*.ptx")) or seen_source.seen.command.outputs()
    return any(not path.is_file() or holds_any(path, [symbol]) for path in written)


def _open(seen_source: _SeenSource, gpu: int) -> TranslationUnit | str:
    """Open a source as it was built for a GPU's capability, or return why that fails."""
    try:
        unit = _as_built(seen_source, _ptxas_call_for(seen_source, gpu))
        unit.lower()
    except CatalogError as error:
        return str(error)
    return unit


def _other_source(source: Path, seen: SeenCommand, gpu: int) -> TranslationUnit | None:
    """Open a source whose object is gone, if it has code that could be linked for this GPU."""
    seen_source = _SeenSource(source, seen)
    try:
        call = _ptxas_call_for(seen_source, gpu)
    except TuningError:
        return None
    is_relocatable = PtxasInput("", call.architecture, call.arguments).relocatable
    return _as_built(seen_source, call) if is_relocatable else None


def _as_built(seen_source: _SeenSource, call: PtxasCall) -> TranslationUnit:
    """Open a source with its command's arguments, and with the PTX that the build kept."""
    command = seen_source.seen.command
    unit = UnitRequest(seen_source.source, call.architecture, build_command=command).open()
    kept = command.cwd / call.source
    if kept.parent == seen_source.seen.kept and kept.is_file():
        text = documents.decode_text(files.read_bytes(kept, limits.SOURCE_BYTES))
        unit.built = PtxasInput(text, call.architecture, call.arguments)
        # The front end writes the PTX as it ends.
        frontend_seconds = kept.stat().st_mtime - seen_source.seen.began
        unit.is_slow = frontend_seconds > _SLOW_FRONTEND_SECONDS
    return unit


def _ptxas_call_for(seen_source: _SeenSource, gpu: int) -> PtxasCall:
    """The run of ptxas whose code the driver chooses: the newest that this GPU can run."""
    command = seen_source.seen.command_keeping_ptx
    steps = steps_of(command)
    runnable = []
    for call in steps.ptxas_calls:
        origin = command.cwd / steps.sources_by_ptx.get(call.source, call.source)
        is_for_this_source = (
            len(command.device_sources) == 1 or origin.resolve() == seen_source.source.resolve()
        )
        if is_for_this_source and runs_on(call.architecture, gpu):
            runnable.append(call)
    if not runnable or steps.may_discard_machine_code:
        raise TuningError(
            f"The build makes no machine code of {seen_source.source.name} for this GPU, so no "
            "recipe could reach it. Build without -dlto or lto_ targets, and with "
            f"-arch=sm_{gpu}, which NVCC_APPEND_FLAGS can add."
        )
    return max(runnable, key=lambda call: (capability(call.architecture), call.architecture))
