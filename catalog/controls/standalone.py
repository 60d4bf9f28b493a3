"""The work behind `Candidate.edit` and `Candidate.compile`, for tuners other than our own."""

import math
import operator
import os
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from catalog.base import files, limits
from catalog.base.errors import InputError, NotFoundError
from catalog.base.gpu import gpu_architecture
from catalog.code import occupancy, ptx
from catalog.code.editing import KernelEditor, edited_text
from catalog.code.ptx import Function
from catalog.compilers import discovery, tileiras
from catalog.compilers.includes import Includes
from catalog.compilers.machine_code import MachineCode
from catalog.compilers.nvcc_command import NvccCommand
from catalog.compilers.ptxas import PtxasInput
from catalog.compilers.request import UnitRequest
from catalog.compilers.translation_unit import TranslationUnit, is_source_text, source_file
from catalog.controls import rendering
from catalog.controls.definition import Controls
from catalog.controls.rendering import Values
from catalog.schema.recipe import Tool

Block = int | Sequence[int] | None

_MOST_CACHED_UNITS = 16
# Units are cached so that the front end runs only once for each set of its flags.
_cached_units: dict[object, TranslationUnit] = {}


class SpaceCompiler(NamedTuple):
    """The compiler that a search space is for."""

    name: str
    version: str
    ptx_version: str | None = None  # the newest that it reads


class CompileRequest(NamedTuple):
    """The arguments of `Candidate.compile`."""

    source: str | os.PathLike[str]
    architecture: str | None
    kernel: str | None
    block: Block
    arguments: Sequence[str]
    compiler: Path | None = None


class Compiled(NamedTuple):
    """The result of `compile_source`."""

    cubin: bytes
    code: MachineCode | None  # None for tileiras, whose input is no PTX
    tools: tuple[Tool, ...]  # the compilers that ran


def edit(
    controls: Controls, compiler: SpaceCompiler, text: str, kernel: str | None, block: Block
) -> str:
    """The PTX with the controls written into one kernel, or with None into every kernel."""
    module = parse_users_ptx(text)
    entries = [module.entry(kernel)] if kernel else list(module.entries.values())
    editors = _editors(controls, PtxasInput(module.text, module.target), entries, block)
    return edited_text(module, editors, compiler.ptx_version or module.version)


def parse_users_ptx(text: str) -> ptx.Module:
    """Parse PTX that a user has read from a file, which may have left a byte order mark in it."""
    return ptx.parse(text.removeprefix("\N{BYTE ORDER MARK}"))


def compile_source(
    controls: Controls, parameters: Values, compiler: SpaceCompiler, request: CompileRequest
) -> Compiled:
    """Compile a source to a cubin, leaving out the controls that cannot apply to it."""
    if compiler.name == "tileiras":
        return _compile_bytecode(controls, compiler, request)
    with source_file(request.source) as path:
        unit = _unit_for(compiler, path, request)
        lowered = unit.lower(rendering.frontend_flags(controls, parameters))
    editors = _editors(controls, lowered.input, lowered.entries, request.block)
    usable = rendering.without_obstacles(controls, lowered.input, lowered.entries)
    flags = rendering.stage_flags(usable, "ptxas")
    code = rendering.assemble(unit.ptxas, lowered.input, editors, flags, entry=lowered.entry)
    tools = tuple(used.tool for used in (unit.frontend, unit.ptxas) if used)
    return Compiled(code.cubin, code, tools)


def threads_in(block: Block) -> int | None:
    """The size of a block that is given as a number or as a shape."""
    if block is None:
        return None
    sizes = block if isinstance(block, Sequence) else [block]
    with suppress(TypeError):
        threads = math.prod(map(operator.index, sizes))
        if 1 <= len(sizes) <= 3 and min(sizes) >= 1 and threads <= occupancy.MAX_BLOCK:
            return threads
    raise InputError(f"block is {block!r}. Give 1 to 1024 threads, as 256 or (16, 16).")


def _editors(
    controls: Controls, ptxas_input: PtxasInput, entries: list[Function], block: Block
) -> list[KernelEditor]:
    """An editor for each kernel, with those of the controls that can apply to it."""
    editors = []
    for entry in entries:
        usable = rendering.without_obstacles(controls, ptxas_input, [entry])
        editors += rendering.edit_kernels(
            usable, [entry], ptxas_input.architecture, threads_in(block)
        )
    return editors


def _compile_bytecode(
    controls: Controls, compiler: SpaceCompiler, request: CompileRequest
) -> Compiled:
    assembler = discovery.find("tileiras", compiler.version, request.compiler)
    bytecode = files.read_bytes(files.expand_user(request.source), limits.SOURCE_BYTES)
    architecture = request.architecture or gpu_architecture() or ""
    flags = rendering.stage_flags(controls, "tileiras")
    cubin = tileiras.assemble(assembler, bytecode, architecture, flags).checked()
    return Compiled(cubin, None, (assembler.tool,))


def _unit_for(compiler: SpaceCompiler, path: Path, request: CompileRequest) -> TranslationUnit:
    """The translation unit for a request: a cached one, unless a source or header has changed."""
    arguments = request.arguments
    if isinstance(arguments, str):
        arguments = shlex.split(arguments)
    command = NvccCommand.from_arguments(arguments, Path.cwd())
    resolved_path = None if is_source_text(request.source) else path.resolve()
    content_hash = Includes(path, command).digest()
    key = (
        compiler,
        request.compiler,
        resolved_path,
        command.cwd,
        content_hash,
        request.architecture,
        request.kernel,
        tuple(arguments),
    )
    unit = _cached_units.get(key) or _open(
        compiler,
        UnitRequest(path, request.architecture, request.kernel, arguments, request.compiler),
    )
    unit.path = path.absolute()  # source text gets a new temporary file each time
    if len(_cached_units) >= _MOST_CACHED_UNITS and key not in _cached_units:
        _cached_units.clear()
    _cached_units[key] = unit
    return unit


def _open(compiler: SpaceCompiler, request: UnitRequest) -> TranslationUnit:
    """Open a source with the compiler that the user names, or else the search space's."""
    if request.source.suffix.lower() == ".ptx":
        installed = discovery.find("ptxas", compiler.version, request.compiler)
        return replace(request, compiler=installed.path).open()
    frontend = "nvrtc" if compiler.name == "nvrtc" else "nvcc"
    if request.compiler:
        return _open_with_named(request, frontend)
    if compiler.name == "ptxas" and not any(discovery.installed("nvcc", compiler.version)):
        # The wheels of ptxas 12 come without a front end, and any other's PTX will do.
        return replace(request.open(), ptxas=discovery.find("ptxas", compiler.version))
    installed = discovery.find(frontend, compiler.version)
    return replace(request, compiler=installed.path, frontend=frontend).open()


def _open_with_named(request: UnitRequest, frontend: str) -> TranslationUnit:
    """Open a source with the compiler that the user names.

    If that is a ptxas with no front end beside it, the first front end found makes the PTX.
    """
    try:
        return replace(request, frontend=frontend).open()
    except NotFoundError:
        assembler = discovery.find("ptxas", given=request.compiler)
        unit = replace(request, compiler=None, frontend=frontend).open()
        return replace(unit, ptxas=assembler)
