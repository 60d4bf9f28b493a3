"""Run nvcc, and ask it for the steps that it would run."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from catalog.base import files, limits, processes
from catalog.base.errors import InputError
from catalog.compilers.compiler import Compiler
from catalog.compilers.output import Output, require_success

# nvcc hands its arguments to a shell in double quotes, where these keep their meaning.
SHELL_SYNTAX = re.compile(r"[$`\n]")


@dataclass(frozen=True)
class PtxasStep:
    architecture: str
    source: Path
    output: Path | None
    arguments: tuple[str, ...]


@dataclass(frozen=True)
class Plan:
    """What `nvcc --dryrun` lists."""

    environment: dict[str, str]
    steps: list[str]


def run(
    nvcc: Compiler,
    arguments: Sequence[str | Path],
    cwd: Path | None = None,
    timeout: float = limits.COMPILE_SECONDS,
) -> Output:
    """Run a command that writes one file, and return that file."""
    with files.scratch_folder() as folder:
        command = [nvcc.path, *arguments, "-o", folder / "output"]
        finished = processes.run(command, cwd=cwd, env={"TMPDIR": str(folder)}, timeout=timeout)
        return Output.collect(str(nvcc), finished, folder / "output")


def plan(command: Sequence[str | Path], scratch: Path, cwd: Path | None = None) -> Plan:
    finished = processes.run([*command, "--dryrun"], cwd=cwd, env={"TMPDIR": str(scratch)})
    require_success("nvcc", finished)
    environment, steps = {"TMPDIR": str(scratch)}, []
    for line in re.findall(r"(?m)^#\$ (.*)$", finished.stderr):
        if setting := re.fullmatch(r"(\w+)=(.*)", line):
            environment[setting[1]] = setting[2]
        else:
            steps.append(line)
    return Plan(environment, steps)


def ptxas_step(step: str) -> PtxasStep | None:
    if not re.match(r'"?(\S*/)?ptxas"? ', step):
        return None
    words = iter(shlex.split(step)[1:])
    architecture, source, output, arguments = "", Path(), None, []
    for word in words:
        if word.startswith("-arch="):
            architecture = word.removeprefix("-arch=")
        elif word == "-o":
            output = Path(next(words))
        elif word.endswith(".ptx"):
            source = Path(word)
        else:
            arguments.append(word)
    # A step for a virtual architecture only checks the PTX.
    real = architecture.startswith("sm_")
    return PtxasStep(architecture, source, output, tuple(arguments)) if real else None


@cache
def own_ptxas(nvcc: Compiler) -> Path:
    """Asked of nvcc itself, since the nvcc on a PATH is often a wrapper script."""
    with files.scratch_folder() as folder:
        environment = plan([nvcc.path, "-cubin", "kernel.ptx"], folder).environment
    return Path(environment.get("_HERE_", nvcc.path.parent)) / "ptxas"


def target(architecture: str) -> str:
    # Plain -arch=sm_90a would add a compute_90 pass, which rejects that target's instructions.
    return f"-gencode=arch={architecture.replace('sm_', 'compute_')},code={architecture}"


def is_input(word: str) -> bool:
    """Whether an argument is a file to compile or link."""
    return re.fullmatch(r"[^-].*\.(cu|c|cc|cpp|cxx|ptx|o|a|so)", word) is not None


def check_arguments(arguments: Sequence[str]) -> None:
    for argument in arguments:
        if SHELL_SYNTAX.search(argument):
            raise InputError(
                f"nvcc would have a shell expand the argument {argument!r}. Remove its $, "
                "backquote or line break; a macro with one can go in a header."
            )


def stand_in(source: Path, folder: Path, trailer: str = "") -> Path:
    """The source itself, or a file that includes it where its path is not safe with nvcc."""
    path = str(source.absolute())
    if not trailer and re.fullmatch(r"[\w ./+=@~-]+", path):
        return source
    if re.search(r'["\n]', path):
        raise InputError(
            f"nvcc cannot read a path with a quote or line break: {path!r}. Rename it."
        )
    wrapper = folder / "source.cu"
    wrapper.write_text(f'#include "{path}"\n{trailer}\n', encoding="utf-8")
    return wrapper
