"""A user's source and how their build compiles it. The front end runs once for each setting."""

import os
import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from catalog.base import files, limits
from catalog.base.errors import CompilerError, InputError, NotFoundError
from catalog.code import names, ptx
from catalog.compilers import discovery, nvcc, nvrtc, ptxas
from catalog.compilers.build import Unit
from catalog.compilers.commands import Command
from catalog.compilers.compiler import Compiler
from catalog.compilers.flags import macro_flags, stage_flags
from catalog.schema.descriptions import Controls
from catalog.schema.documents import decode_text
from catalog.schema.recipe import Scalar, SourceFile, Tool
from catalog.schema.versions import parse_architecture

Lowered = tuple[Unit, ptx.Function | None]

_TEMPLATE_NAME = re.compile(r"[\w:]+<[\w:<>,*&() +-]*>", re.ASCII)
_TARGET_OPTION = re.compile(r"(?:-arch|-gencode|-code|--generate-code|--gpu-\w+)(=.*)?")
# NVRTC's options that it passes on to its own ptxas.
_NVRTC_TO_PTXAS = {
    r"(?:-Xptxas|--ptxas-options)[= ](.*)": r"\1",
    r"--?maxrregcount[= ](.*)": r"--maxrregcount=\1",
    r"--?fmad[= ](.*)": r"--fmad=\1",
    r"(?:-Ofc|--Ofast-compile)[= ](.*)": r"--Ofast-compile=\1",
    r"-lineinfo|--generate-line-info": "-lineinfo",
    r"-G|--device-debug": "-g",
    r"-dc|--device-c|(?:-rdc|--relocatable-device-code)[= ]true": "--compile-only",
}


@dataclass
class Program:
    name: str
    text: str
    architecture: str
    ptxas: Compiler
    kernel: str | None = None
    arguments: tuple[str, ...] = ()  # for the front end; for PTX, for ptxas
    frontend: Compiler | None = None
    path: Path | None = None
    cwd: Path | None = None
    framework: Tool | None = None  # what generated the PTX
    specialisation: dict[str, str] = field(default_factory=dict)  # and for which of its calls
    _lowered: dict[tuple[str, ...], "Future[Lowered]"] = field(default_factory=dict, repr=False)
    _lock: threading.Lock = field(default_factory=threading.Lock, repr=False)

    @cached_property
    def source(self) -> SourceFile:
        return SourceFile.of(self.name, self.text)

    def lower(self, controls: Controls, parameters: Mapping[str, Scalar]) -> Lowered:
        """The PTX for one setting, and the chosen kernel in it."""
        flags = (
            (*stage_flags(controls, "frontend"), *macro_flags(parameters)) if self.frontend else ()
        )
        with self._lock:
            first = flags not in self._lowered
            future = self._lowered.setdefault(flags, Future())
        if first:
            try:
                future.set_result(self._lower(flags))
            except BaseException as error:
                future.set_exception(error)
        return future.result()

    def _lower(self, flags: Sequence[str]) -> Lowered:
        unit = self._run_frontend(flags, None)
        known = unit.module.entries
        if self.kernel is None:
            if not known:
                raise NotFoundError(
                    f"{self.name} defines no kernel. Name a template with its arguments, as in "
                    "--kernel 'scale<float, 4>'."
                )
            return unit, next(iter(known.values())) if len(known) == 1 else None
        template = names.cpp_name(self.kernel)
        is_new = not names.matching(self.kernel, known) and _TEMPLATE_NAME.fullmatch(template)
        if self.frontend and is_new:
            unit = self._run_frontend(flags, template)
            before = {entry.signature for entry in known.values()}
            if added := [e for e in unit.module.entries.values() if e.signature not in before]:
                return unit, added[0]
        return unit, unit.module.entry(self.kernel)

    def _run_frontend(self, flags: Sequence[str], template: str | None) -> Unit:
        if self.frontend is None or self.path is None:
            return Unit(self.text, self.architecture, self.arguments)
        arguments = [*self.arguments, *flags]
        if self.frontend.name == "nvrtc":
            return self._run_nvrtc(self.frontend, self.path, arguments, template)
        with files.scratch_folder() as folder:
            source = nvcc.stand_in(self.path, folder, instantiation(template))
            alone = [word for word in arguments if not nvcc.is_input(word)]
            common = [nvcc.target(self.architecture), *alone, "-x", "cu", str(source)]
            plan = nvcc.plan([self.frontend.path, "-cubin", *common], folder, self.cwd)
            text = nvcc.run(self.frontend, ["-ptx", *common], self.cwd).checked().decode()
        for step in filter(None, map(nvcc.ptxas_step, plan.steps)):
            return Unit(text, self.architecture, step.arguments)
        raise CompilerError("With these arguments nvcc does not run ptxas. Tune without -dlto.")

    def _run_nvrtc(
        self, library: Compiler, path: Path, arguments: list[str], template: str | None
    ) -> Unit:
        arguments = _joined(arguments)
        folders = [path.absolute().parent, *nvrtc.include_folders(library.path)]
        options = [f"-arch={self.architecture.replace('sm_', 'compute_')}", *arguments]
        options += [f"--include-path={folder}" for folder in folders]
        output = nvrtc.compile_source(
            library.path,
            self.text,
            options,
            "PTX",
            name=self.name,
            instantiate=template,
            cwd=self.cwd,
        )
        for_ptxas = [
            match.expand(replacement)
            for argument in arguments
            for pattern, replacement in _NVRTC_TO_PTXAS.items()
            if (match := re.fullmatch(pattern, argument))
        ]
        return Unit(output.checked().decode(), self.architecture, tuple(for_ptxas))


def instantiation(template: str | None) -> str:
    return f"void* ciq_instantiated = (void*)&{template};" if template else ""


def open_program(
    source: Path,
    architecture: str | None,
    *,
    kernel: str | None = None,
    arguments: Sequence[str] = (),
    compiler: Path | None = None,
    frontend: str = "nvcc",
    cwd: Path | None = None,
    default_architecture: Callable[[], str | None] = lambda: None,
) -> Program:
    """Find the compilers for a `.cu` or `.ptx` file."""
    source = source.expanduser().absolute()
    text = decode_text(files.read_bytes(source, limits.SOURCE_BYTES))
    arguments, in_arguments = split_architecture(arguments)
    architecture = architecture or in_arguments
    if source.suffix.lower() == ".ptx":
        front, assembler = None, discovery.find("ptxas", given=compiler)
        # PTX for one target exactly, such as sm_90a, can be compiled for no other.
        target = ptx.parse(text).target
        architecture = architecture or (target[-1].isdigit() and default_architecture()) or target
    else:
        front = discovery.find(frontend, given=compiler)
        assembler = discovery.ptxas_for(front)
        architecture = architecture or default_architecture()
        if frontend == "nvcc":
            nvcc.check_arguments(arguments)
            # People paste a whole line of their build, with its -c, its -o and the source itself.
            pasted = Command(["nvcc", *arguments], cwd or Path.cwd())
            arguments = [
                word
                for word in pasted.options_and_inputs
                if not nvcc.is_input(word) or (pasted.cwd / word).resolve() != source.resolve()
            ]
    if architecture is None:
        raise InputError(
            "There is no GPU to take the architecture from. Give one, as in --arch sm_90."
        )
    architecture = parse_architecture(architecture)
    if architecture not in (known := ptxas.architectures(assembler)):
        raise InputError(f"{assembler} has no {architecture}. Choose one of {', '.join(known)}.")
    return Program(
        source.name, text, architecture, assembler, kernel, tuple(arguments), front, source, cwd
    )


@contextmanager
def source_file(source: str | os.PathLike[str]) -> Iterator[Path]:
    """A path as it is, or source text in a file of the right kind."""
    if not isinstance(source, str) or not re.search(r"\n|__global__", source):
        yield Path(source).expanduser()
        return
    with files.scratch_folder() as folder:
        path = folder / ("kernel.ptx" if re.search(r"(?m)^\s*\.version\s", source) else "kernel.cu")
        path.write_text(source, encoding="utf-8")
        yield path


def split_architecture(arguments: Sequence[str]) -> tuple[list[str], str | None]:
    """Take the target out of a user's arguments, since each step is given it separately."""
    rest, found = [], None
    words = iter(arguments)
    for word in words:
        if option := _TARGET_OPTION.fullmatch(word):
            targets = re.findall(r"(?:sm|compute)_\d+[af]?", option[1] or next(words, ""))
            found = targets[-1] if targets else found
        else:
            rest.append(word)
    return rest, found


def _joined(arguments: list[str]) -> list[str]:
    """NVRTC wants an option and its value in one argument; people type them as two."""
    joined: list[str] = []
    for word in arguments:
        if joined and (not word.startswith("-") or joined[-1] in ("-Xptxas", "--ptxas-options")):
            joined[-1] += word if joined[-1] in ("-I", "-D", "-U") else f"={word}"
        else:
            joined.append(word)
    return joined
