"""Find the source of each of a program's kernels among the commands that built it."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from catalog.base import processes
from catalog.base.errors import CatalogError, TuningError
from catalog.compilers.nvcc_command import NvccCommand
from catalog.compilers.program import Program
from catalog.compilers.request import ProgramRequest
from catalog.compilers.toolkit import steps_of
from catalog.schema.versions import capability
from catalog.tuner.capture.survey import Survey, names_symbol


class _Unit(NamedTuple):
    """One source, with the command that compiled it."""

    source: Path
    command: NvccCommand


def find_sources(
    commands: Sequence[NvccCommand], survey: Survey, signatures: Sequence[str]
) -> dict[str, Program | str]:
    """For each kernel whose source the build compiled: that source, or why it cannot be tuned.

    The front end runs only for the sources whose output names one of the kernels.
    """
    units = {}
    for command in commands:
        for source in (command.cwd / name for name in command.device_sources):
            if source.is_file():  # a configuration step removes its test programs
                units[source, *command.outputs()] = _Unit(source, command)
    suspects = {
        signature: [key for key, unit in units.items() if _may_hold(unit, survey, signature)]
        for signature in signatures
    }
    needed = list({key for keys in suspects.values() for key in keys})
    with processes.thread_pool(processes.cores()) as pool:
        opened = pool.map(_open, [units[key] for key in needed], [survey.capability] * len(needed))
        programs = dict(zip(needed, opened, strict=True))
    found: dict[str, Program | str] = {}
    for signature, keys in suspects.items():
        for program in (programs[key] for key in keys):
            if isinstance(program, str):
                found.setdefault(signature, program)
            elif signature in program.lower().input.module.by_signature:
                found[signature] = program
                break
    return found


def _may_hold(unit: _Unit, survey: Survey, signature: str) -> bool:
    symbol = survey.kernels[signature].symbol
    outputs = unit.command.outputs()
    return any(not path.is_file() or names_symbol(path, symbol) for path in outputs)


def _open(unit: _Unit, gpu: int) -> Program | str:
    try:
        architecture = _architecture(unit, gpu)
        program = ProgramRequest(unit.source, architecture, build_command=unit.command).open()
        program.lower()
    except CatalogError as error:
        return str(error)
    return program


def _architecture(unit: _Unit, gpu: int) -> str:
    """The target whose machine code the driver chooses: the newest that this GPU can run."""
    built = [call.architecture for call in steps_of(unit.command).ptxas_calls]
    runnable = [each for each in built if gpu // 10 * 10 <= capability(each) <= gpu]
    if not runnable:
        raise TuningError(
            f"The build makes no machine code of {unit.source.name} for this GPU, so no recipe "
            f"could reach it. Build without -dlto and with -arch=sm_{gpu}, which "
            "NVCC_APPEND_FLAGS can add."
        )
    return max(runnable, key=lambda each: (capability(each), each))
