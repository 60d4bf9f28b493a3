"""Run any NVRTC by the path of its library."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from catalog.base import files, limits, processes
from catalog.base.errors import MissingFileError
from catalog.compilers.output import Output

_SCRIPT = Path(__file__).with_name("nvrtc_process.py")


def compile_source(
    library: Path,
    source: str,
    options: Sequence[str],
    want: Literal["CUBIN", "PTX", "architectures"] = "CUBIN",
    *,
    name: str = "source.cu",
    instantiate: str | None = None,
    cwd: Path | None = None,
    timeout: float = limits.COMPILE_SECONDS,
) -> Output:
    with files.scratch_folder() as folder:
        output = folder / "output"
        request = {"library": str(library), "source": source, "name": name, "want": want}
        stdin = json.dumps(
            {**request, "options": list(options), "instantiate": instantiate, "output": str(output)}
        )
        command = [sys.executable, "-I", "-S", str(_SCRIPT)]
        finished = processes.run(command, stdin=stdin.encode(), cwd=cwd, timeout=timeout)
        return Output.collect("NVRTC", finished, output)


def empty_ptx(library: Path) -> str:
    """Its head names the exact build and the PTX version, which no call returns."""
    return compile_source(library, "", ["-arch=compute_80"], "PTX").checked().decode()


def architectures(library: Path) -> list[str]:
    return compile_source(library, "", [], "architectures").checked().decode().split()


def include_folders(library: Path) -> list[Path]:
    root = library.resolve().parent.parent
    # Before CUDA 13, each wheel has a folder of its own.
    folders = [root / "include", root / "include/cccl", root.parent / "cuda_runtime/include"]
    return [folder for folder in folders if folder.is_dir()]


def header(library: Path) -> str:
    for folder in include_folders(library):
        if (folder / "nvrtc.h").is_file():
            return (folder / "nvrtc.h").read_text(encoding="utf-8", errors="replace")
    raise MissingFileError(
        f"NVRTC lists its options in nvrtc.h, and there is none beside {library}. Run "
        "`ciq-catalog toolchain install nvrtc VERSION`, which installs both."
    )
