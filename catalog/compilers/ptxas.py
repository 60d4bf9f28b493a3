"""Run ptxas, and read its log."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache

from catalog.base import files, limits, processes
from catalog.base.errors import CompilerError
from catalog.compilers.compiler import Compiler
from catalog.compilers.output import Output
from catalog.schema.versions import natural_key

_FUNCTION = re.compile(
    r"Function properties for (\S+)\s+(\d+) bytes stack frame, (\d+) bytes spill stores, "
    r"(\d+) bytes spill loads"
)


@dataclass(frozen=True)
class Usage:
    registers: int
    stack_bytes: int
    spill_bytes: dict[str, int]  # stores and loads, for the kernel and each function that it calls


def assemble(
    ptxas: Compiler,
    ptx: str,
    architecture: str,
    arguments: Sequence[str],
    acf: bytes | None = None,
    timeout: float = limits.COMPILE_SECONDS,
) -> Output:
    with files.scratch_folder() as folder:
        source, cubin, controls = (folder / f"kernel.{kind}" for kind in ("ptx", "cubin", "acf"))
        source.write_text(ptx, encoding="utf-8")
        if acf is not None:
            controls.write_bytes(acf)
            arguments = [*arguments, f"--apply-controls={controls}"]
        command = [str(ptxas.path), "-v", *arguments, f"--gpu-name={architecture}"]
        finished = processes.run([*command, source, "-o", cubin], timeout=timeout)
        return Output.collect(str(ptxas), finished, cubin)


def usage(log: str, entry: str, callees: Iterable[str]) -> Usage:
    """A callee is compiled once for each kernel, or once for all: the kernel's own copy counts."""
    _, found, rest = log.partition(f"Compiling entry function '{entry}'")
    own = rest.partition("Compiling entry function")[0]
    registers = re.search(r"Used (\d+) registers", own)
    if not found or not registers:
        raise CompilerError(f"ptxas compiled no kernel {entry}. Check the compiler arguments.")
    figures = {row[0]: list(map(int, row[1:])) for row in _FUNCTION.findall(log + own)}
    spills = {name: sum(figures[name][1:]) for name in (entry, *callees) if name in figures}
    return Usage(int(registers[1]), figures.get(entry, [0])[0], spills)


@cache
def ptx_version(ptxas: Compiler) -> str:
    """The newest PTX that it reads. Every version names this when it refuses a newer one."""
    log = assemble(ptxas, ".version 99.9\n.target sm_80\n", "sm_80", []).log
    match = re.search(r"current version is '([0-9]+\.[0-9]+)'", log)
    if not match:
        raise CompilerError(f"{ptxas} does not tell its PTX version:\n{log}\nInstall it again.")
    return match[1]


@cache
def architectures(ptxas: Compiler) -> list[str]:
    return sorted(set(re.findall(r"'(sm_[0-9]+[af]?)'", ptxas.ask("--help"))), key=natural_key)


def supports_acf(ptxas: Compiler) -> bool:
    # Earlier versions also parse the option, so accepting it shows nothing.
    return "--apply-controls" in ptxas.ask("--help")


def tiny_module(ptxas: Compiler, architecture: str) -> str:
    return f""".version {ptx_version(ptxas)}
.target {architecture}
.address_size 64
.visible .entry tiny(.param .u64 data) .maxntid 128
{{
    .reg .b64 %address;
    .reg .b32 %word;
    ld.param.u64 %address, [data];
    ld.global.u32 %word, [%address];
    st.global.u32 [%address+4], %word;
    ret;
}}
"""
