"""One installed compiler, and how to tell what a path is."""

import os
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from catalog.base import limits, processes
from catalog.base.errors import CompilerError, MissingFileError
from catalog.schema.recipe import Tool
from catalog.schema.versions import minor_version

_BUILD = re.compile(r"release [0-9.]+, V([0-9]+\.[0-9]+\.[0-9]+)")


@dataclass(frozen=True)
class Compiler:
    name: str
    build: str
    path: Path

    @property
    def version(self) -> str:
        return minor_version(self.build)

    @property
    def tool(self) -> Tool:
        return Tool(self.name, self.build)

    def __str__(self) -> str:
        return str(self.tool)

    def ask(self, *arguments: str) -> str:
        """What the compiler prints for an informative option such as --help."""
        return _ask(self.path, *arguments)


def identify(path: Path) -> Compiler:
    """Recognise a compiler by what it says, whatever its file is called."""
    path = path.expanduser().absolute()
    if not path.is_file():
        raise MissingFileError(
            f"There is no compiler at {path}. `ciq-catalog toolchain list` shows those installed."
        )
    stat = path.stat()
    return _identify(path, (stat.st_mtime_ns, stat.st_size))


@cache
def _identify(path: Path, _stamp: tuple[int, int]) -> Compiler:
    if path.name.startswith("libnvrtc"):
        from catalog.compilers import nvrtc

        return Compiler("nvrtc", build_in(nvrtc.empty_ptx(path)) or "0.0", path)
    banner = _ask(path, "--version")
    number = re.search(r"[0-9]+\.[0-9]+(\.[0-9]+)?", banner)
    build = build_in(banner) or (number[0] if number else "0.0")
    if re.search(r"(?i)ptx optimizing assembler", banner):
        return Compiler("ptxas", build, path)
    if re.search(r"(?i)cuda compiler driver", banner):
        return Compiler("nvcc", build, path)
    if path.stem == "tileiras" or re.search(r"(?is)(?=.*tile).*--gpu-name", _ask(path, "--help")):
        return Compiler("tileiras", build, path)
    raise CompilerError(
        f"{path} is not ptxas, nvcc, NVRTC or tileiras. `ciq-catalog toolchain list` shows those "
        "installed."
    )


def build_in(text: str) -> str | None:
    """The exact build named in a version banner, or at the top of generated PTX."""
    match = _BUILD.search(text)
    return match[1] if match else None


def toolkit_root(compiler: Compiler) -> Path:
    return Path(os.path.realpath(compiler.path)).parent.parent


def _ask(path: Path, *arguments: str) -> str:
    finished = processes.run([path, *arguments], timeout=limits.PROBE_SECONDS)
    if finished.status is None or finished.status < 0:
        raise CompilerError(f"`{path} {' '.join(arguments)}` {finished.failure}. Install it again.")
    return finished.output
