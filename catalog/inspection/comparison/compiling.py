"""Compile one source for one architecture with nvcc, NVRTC or ptxas, and keep ptxas's figures."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from catalog.base import files, gpu, limits
from catalog.base.errors import InputError, MissingFileError
from catalog.code.ptx import parse
from catalog.compilers import discovery, nvcc, nvrtc, ptxas
from catalog.compilers.compiler import Compiler
from catalog.compilers.nvcc_arguments import flattened, parse_arguments, split_variable
from catalog.compilers.nvcc_command import FLAG_VARIABLES, NvccCommand
from catalog.compilers.output import Output
from catalog.schema import documents
from catalog.schema.versions import capability

_NO_FLAGS_FROM_VARIABLES = dict.fromkeys(FLAG_VARIABLES)  # `flags` has their contents already


@dataclass(frozen=True)
class Compilation:
    """One source for one architecture. Each of `flags` is one option, with its value."""

    source: Path
    architecture: str
    virtual_architecture: str | None
    flags: tuple[tuple[str, ...], ...]
    cwd: Path
    users_nvcc: str = ""  # the nvcc that the user's command names, or empty if it names none

    @property
    def is_ptx(self) -> bool:
        return self.source.suffix == ".ptx"

    @property
    def words(self) -> list[str]:
        return [word for flag in self.flags for word in flag]

    @property
    def is_relocatable(self) -> bool:
        command = NvccCommand.from_arguments(self.words, self.cwd)
        return command.values("relocatable-device-code")[-1:] == ["true"]

    def with_empty_source(self, folder: Path, flags: Sequence[tuple[str, ...]]) -> Self:
        """The same compile of a source of the same kind that has no code, with other flags."""
        source = folder / ("empty.ptx" if self.is_ptx else "empty.cu")
        # 99.9 is later than any ptxas reads, so `with_readable_version` lowers it to fit each one.
        text = f".version 99.9\n.target {self.architecture}\n" if self.is_ptx else ""
        files.write_bytes(source, text.encode())
        return replace(self, source=source, flags=tuple(flags))


def compiles_of(
    command: NvccCommand, sources: Sequence[Path], architectures: Sequence[str]
) -> list[Compilation]:
    """List a compile for each source and architecture.

    With no `architectures`, they are the command's, a PTX file's own, or this machine's GPU's.
    """
    if command.has("-dlto", "--dlink-time-opt"):
        raise InputError(
            "With -dlto, the linker compiles the kernels. Build the program with each compiler, "
            "and give the two to `ciq-catalog diff`."
        )
    flags = _flags_of(command)
    compilations = []
    for source in sources:
        if not source.is_file():
            raise MissingFileError(f"There is no source file at {source}. Check the path.")
        for real, virtual in _targets(command, source, architectures).items():
            path = source.parent.resolve() / source.name  # nvcc does not follow a linked source
            compilations.append(Compilation(path, real, virtual, flags, command.cwd, command.nvcc))
    return compilations


def _targets(command: NvccCommand, source: Path, wanted: Sequence[str]) -> dict[str, str | None]:
    """Each real architecture to compile for, with the virtual one if the command names it."""
    if not wanted and command.targets:
        return dict(command.targets)
    if not wanted and source.suffix == ".ptx":
        return {parse(_text(source)).target: None}
    if not wanted and (this_gpu := gpu.gpu_architecture()):
        return {this_gpu: None}
    if not wanted:
        raise InputError(f"Nothing says which GPU {source} is for. Give --arch, such as sm_90.")
    targets: dict[str, str | None] = {}
    for architecture in wanted:
        # A source that is built for sm_90a may not compile for sm_90.
        same_gpu = [
            target for target in command.targets if capability(target) == capability(architecture)
        ]
        real = same_gpu[0] if same_gpu and architecture not in same_gpu else architecture
        targets[real] = command.targets.get(real)
    return targets


def _flags_of(command: NvccCommand) -> tuple[tuple[str, ...], ...]:
    """Split the options that decide the code into flags, so that one can be left out."""
    before, after = map(split_variable, command.code_variables().values())
    flags: list[tuple[str, ...]] = []
    words = [*before, *command.code_options(), *after]
    for argument in flattened(parse_arguments(words, command.cwd)):
        nvcc.check_arguments(argument.words)
        flags.append(argument.words)
    return tuple(flags)


class CompileRunner:
    """Runs compiles. Several ptxas builds share the PTX of one run of the front end."""

    def __init__(self) -> None:
        self._ptx: dict[Compilation, Output] = {}
        self._locks: dict[Compilation, threading.Lock] = {}

    def compile(self, compiler: Compiler, compilation: Compilation) -> Output:
        """The cubin, with the log of `ptxas -v`."""
        if compiler.name == "nvrtc":
            if compilation.is_ptx:
                raise InputError("NVRTC does not read PTX. Compare ptxas builds instead.")
            flags = [*compilation.words, "--ptxas-options=-v"]
            return nvrtc.compile_file(
                compiler.path, compilation.source, compilation.architecture, flags, compilation.cwd
            )
        if compiler.name == "nvcc" and not compilation.is_ptx:
            return _run_nvcc(compiler, compilation, ["-cubin", "-Xptxas=-v"])
        if compiler.name == "nvcc":
            compiler = discovery.ptxas_for(compiler)
        return self._assemble(compiler, compilation)

    def ptx(self, compiler: Compiler, compilation: Compilation) -> str | None:
        """The PTX of a compile that has succeeded. None for NVRTC, which is not asked for any."""
        if compiler.name == "nvrtc":
            return None
        if compilation.is_ptx:
            return _text(compilation.source)
        if compiler.name == "ptxas":
            return documents.decode_text(self._ptx[compilation].checked())
        return documents.decode_text(_run_nvcc(compiler, compilation, ["-ptx"]).checked())

    def notes_on(self, compiler: Compiler, compiles: Sequence[Compilation]) -> list[str]:
        """Which front ends made the PTX that a ptxas was given."""
        if compiler.name != "ptxas":
            return []
        front_ends = [
            self._ptx[compilation].tool for compilation in compiles if compilation in self._ptx
        ]
        return [f"Its PTX comes from {name}." for name in dict.fromkeys(front_ends)]

    def _assemble(self, assembler: Compiler, compilation: Compilation) -> Output:
        """Run a ptxas on a source's PTX, with the arguments that nvcc would give it."""
        if compilation.is_ptx:
            text = _text(compilation.source)
            arguments = compilation.words
        else:
            frontend = _frontend(compilation)
            with self._locks.setdefault(compilation, threading.Lock()):
                if compilation not in self._ptx:
                    self._ptx[compilation] = _run_nvcc(frontend, compilation, ["-ptx"])
            if not self._ptx[compilation].finished.ok:
                return self._ptx[compilation]
            text = documents.decode_text(self._ptx[compilation].checked())
            command = [
                str(frontend.path),
                "-cubin",
                *_options(compilation),
                "-x",
                "cu",
                "source.cu",
            ]
            steps = nvcc.dry_run(command, compilation.cwd, _NO_FLAGS_FROM_VARIABLES)
            arguments = list(steps.ptxas_calls[0].arguments)
        text = ptxas.with_readable_version(text, assembler)
        return ptxas.assemble(assembler, text, compilation.architecture, arguments)


def _frontend(compilation: Compilation) -> Compiler:
    """The nvcc that the user's command names if it is on this machine, or else the usual one."""
    named = discovery.on_path(Path(compilation.users_nvcc))
    return discovery.identify(named) if named.is_file() else discovery.find("nvcc")


def _run_nvcc(compiler: Compiler, compilation: Compilation, phase: Sequence[str]) -> Output:
    with files.scratch_folder() as folder:
        source = nvcc.stand_in(compilation.source, folder)
        arguments = [*phase, *_options(compilation), "-x", "cu", str(source)]
        return nvcc.run(compiler, arguments, compilation.cwd, variables=_NO_FLAGS_FROM_VARIABLES)


def _options(compilation: Compilation) -> list[str]:
    return [
        nvcc.target(compilation.architecture, compilation.virtual_architecture),
        *compilation.words,
    ]


def _text(source: Path) -> str:
    return documents.decode_text(files.read_bytes(source, limits.SOURCE_BYTES))
