"""Programs that stand between `exec` and nvcc: compiler caches, and any other."""

import os
from dataclasses import replace
from pathlib import Path

from catalog.base import files, limits, processes
from catalog.compilers.nvcc_command import NvccCommand
from catalog.recipes.interception import Interception

_CACHES = {"ccache", "sccache"}


def uses(command: NvccCommand, program: str) -> bool:
    """Whether a program is among a command's wrappers, or is what its nvcc is a link to."""
    is_named = any(Path(word).name == program for word in command.wrappers)
    return is_named or Path(command.nvcc).resolve().name == program


def without_caches(command: NvccCommand) -> NvccCommand:
    """The command for a build that must really be compiled."""
    wrappers = tuple(word for word in command.wrappers if Path(word).name not in _CACHES)
    return replace(
        command, wrappers=wrappers, environment={**command.environment, "CCACHE_DISABLE": "1"}
    )


def cache_variables(command: NvccCommand, identity: bytes, folder: Path) -> dict[str, str]:
    """Variables that make `identity` part of a compiler cache's key, through a file in `folder`."""
    file = folder / "recipes.identity"
    files.write_bytes(file, identity)
    own = {
        name: command.environment.get(name, "")
        for name in ("CCACHE_EXTRAFILES", "SCCACHE_EXTRAFILES")
    }
    if uses(command, "ccache") and not own["CCACHE_EXTRAFILES"]:
        own["CCACHE_EXTRAFILES"] = _configured_extra_files(command)  # the variable would hide them
    return {name: os.pathsep.join(filter(None, [value, str(file)])) for name, value in own.items()}


def lets_us_through(command: NvccCommand, interception: Interception) -> bool:
    """Try whether nvcc still finds our ptxas behind wrappers that we do not know."""
    if all(Path(word).name in _CACHES for word in command.wrappers):
        return True
    source = interception.folder / "empty.ptx"
    files.write_bytes(source, f"// {interception.folder}\n".encode(errors="replace"))
    words = [*command.wrappers, command.nvcc, "-cubin", str(source), "-o", f"{source}.cubin"]
    variables = {
        **interception.environment,
        "NVCC_PREPEND_FLAGS": "",
        "NVCC_APPEND_FLAGS": "--dont-use-profile",
    }
    processes.run(words, cwd=command.cwd, env=variables, timeout=limits.PROBE_SECONDS)
    return interception.calls > 0


def _configured_extra_files(command: NvccCommand) -> str:
    named = [word for word in command.wrappers if Path(word).name == "ccache"]
    ccache = named[0] if named else Path(command.nvcc).resolve()
    answer = processes.run([ccache, "--get-config", "extra_files_to_hash"], env=command.environment)
    return os.fsdecode(answer.raw_stdout).strip() if answer.ok else ""
