"""Run ptxas, and read its log."""

import os
import re
from collections import ChainMap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple

from catalog.base import files, limits, processes
from catalog.base.errors import CompilerError
from catalog.code.cubin import Cubin
from catalog.code.ptx import Module, parse
from catalog.compilers.compiler import Compiler
from catalog.compilers.output import Output
from catalog.schema.versions import natural_key

_FUNCTION = re.compile(
    r"Function properties for (\S+)\s+(\d+) bytes stack frame, (\d+) bytes spill stores, "
    r"(\d+) bytes spill loads"
)


# The lines that ptxas prints only when it is given -v. They start with the name it was run by.
_VERBOSE_LINE = re.compile(
    r"(?m)^(\S+ info\s*: (\d+ bytes gmem|Compiling entry function|Function properties for"
    r"|Used \d+ registers|Compile time =|Overriding (maximum|global))"
    r"|(ptxas\S*)?[ .]+\d+ bytes stack frame).*\n"
)


@dataclass(frozen=True)
class PtxasInput:
    """What a front end hands to ptxas in the user's own build."""

    ptx: str
    architecture: str
    arguments: tuple[str, ...] = ()

    @cached_property
    def module(self) -> Module:
        return parse(self.ptx)

    @property
    def relocatable(self) -> bool:
        return self.has_option("-c", "--compile-only")

    def has_option(self, *spellings: str) -> bool:
        return any(argument.partition("=")[0] in spellings for argument in self.arguments)


@dataclass(frozen=True)
class PtxasCall:
    """The command line with which nvcc has ptxas make machine code."""

    architecture: str
    source: str
    output: str
    arguments: tuple[str, ...]

    @classmethod
    def parse(cls, words: Sequence[str]) -> "PtxasCall | None":
        """Read ptxas's arguments. None if they make no machine code, as for a virtual target."""
        # nvcc ends the line with the source and the output, whatever their names.
        if len(words) < 4 or words[-2] != "-o":
            return None
        *options, source, _, output = words
        targets = [word for word in options if word.startswith("-arch=sm_")]
        if not targets:
            return None
        arguments = tuple(word for word in options if word not in targets)
        return cls(targets[-1].removeprefix("-arch="), source, output, arguments)


@dataclass(frozen=True)
class Resources:
    """The resources of one kernel, as ptxas reports them."""

    registers: int
    stack_bytes: int
    spill_bytes: int  # stores and loads, in the kernel and each function that it calls


@dataclass(frozen=True)
class DetailedUsage:
    """What `ptxas -v` prints for one kernel, with its callees' figures kept apart.

    The two `callees_` fields are sums over the functions that it calls. `Resources` instead adds
    their spills to the kernel's own.
    """

    registers: int
    stack_bytes: int
    spill_stores: int
    spill_loads: int
    shared_bytes: int
    callees_spill_bytes: int
    callees_stack_bytes: int


class _Properties(NamedTuple):
    """The figures that `ptxas -v` prints for one function, in bytes."""

    stack_bytes: int = 0
    spill_stores: int = 0
    spill_loads: int = 0


class UsageLog:
    """The figures in the log of `ptxas -v`."""

    def __init__(self, log: str) -> None:
        self._anywhere = dict(_function_properties(log))
        self._by_kernel: dict[str, str] = {}  # the part of the log that follows each kernel's name
        for part in log.split("Compiling entry function '")[1:]:
            name, _, text = part.partition("'")
            self._by_kernel.setdefault(name, text)

    def usage(self, kernel: str, callees: Iterable[str]) -> Resources:
        """The resources of a kernel, with the spills of the functions that it calls."""
        kernel_log = self._by_kernel.get(kernel, "")
        registers = re.search(r"Used (\d+) registers", kernel_log)
        if not registers:
            raise CompilerError(f"ptxas compiled no kernel {kernel}. Check the compiler arguments.")
        # A callee is compiled once for each kernel or once for all. The kernel's own copy counts.
        properties = ChainMap(dict(_function_properties(kernel_log)), self._anywhere)
        spill_bytes = 0
        for name in (kernel, *callees):
            if name in properties:
                spill_bytes += properties[name].spill_stores + properties[name].spill_loads
        stack_bytes = properties.get(kernel, _Properties()).stack_bytes
        return Resources(int(registers[1]), stack_bytes, spill_bytes)

    def detailed_usage(self, kernel: str, cubin: Cubin) -> DetailedUsage:
        """The figures of a kernel apart from those of its callees, which the cubin names."""
        kernel_log = self._by_kernel.get(kernel, "")
        functions = _function_properties(kernel_log)
        # A callee with a section of its own, as under -rdc, is found through the cubin. Any other
        # is in the kernel's section, and is found in the part of the log that follows the kernel.
        separate_callees = cubin.reached(kernel)[1:]
        inner_callees = [name for name, _ in functions if not cubin.has_code(name)]
        total = self.usage(kernel, {*separate_callees, *inner_callees})
        alone = next((figures for name, figures in functions if name == kernel), _Properties())
        callees_stack_bytes = 0
        for name in separate_callees:
            callees_stack_bytes += self._anywhere.get(name, _Properties()).stack_bytes
        # ptxas moves an inner callee's frame into the kernel's, and prints 0 for it, unless the
        # call is recursive or through a pointer.
        for name, figures in functions:
            if name in inner_callees:
                callees_stack_bytes += figures.stack_bytes
        shared = re.search(r"Used \d+ registers.*?(\d+) bytes smem", kernel_log)
        return DetailedUsage(
            registers=total.registers,
            stack_bytes=total.stack_bytes,
            spill_stores=alone.spill_stores,
            spill_loads=alone.spill_loads,
            shared_bytes=int(shared[1]) if shared else 0,
            callees_spill_bytes=total.spill_bytes - alone.spill_stores - alone.spill_loads,
            callees_stack_bytes=callees_stack_bytes,
        )


def _function_properties(log: str) -> list[tuple[str, _Properties]]:
    """The name and figures of each function in a log, in order. A name may come more than once."""
    functions = []
    for name, stack, stores, loads in _FUNCTION.findall(log):
        functions.append((name, _Properties(int(stack), int(stores), int(loads))))
    return functions


def without_verbose_lines(log: str) -> str:
    """The log as it would be without -v: its warnings and notes."""
    return _VERBOSE_LINE.sub("", log)


def assemble(
    ptxas: Compiler,
    ptx: str,
    architecture: str,
    arguments: Sequence[str],
    acf: bytes | None = None,
    timeout: float = limits.COMPILE_SECONDS,
) -> Output:
    """Run ptxas with -v. Its log calls the source kernel.ptx, with no folder."""
    with files.scratch_folder() as folder, files.writing(folder):
        source = folder / "kernel.ptx"
        cubin = folder / "kernel.cubin"
        source.write_text(ptx, encoding="utf-8", errors="surrogateescape")
        if acf is not None:
            controls = folder / "kernel.acf"
            controls.write_bytes(acf)
            arguments = [*arguments, f"--apply-controls={controls}"]
        command = [str(ptxas.path), "-v", *arguments, f"--gpu-name={architecture}"]
        finished = processes.run([*command, source, "-o", cubin], timeout=timeout)
        log = finished.raw_stderr.replace(os.fsencode(source), source.name.encode())
        return Output.collect(str(ptxas), replace(finished, raw_stderr=log), cubin)


@cache
def ptx_version(ptxas: Compiler) -> str:
    """The newest PTX that a ptxas reads. Every version names it when it refuses a newer one."""
    log = assemble(ptxas, ".version 99.9\n.target sm_80\n", "sm_80", []).log
    match = re.search(r"current version is '([0-9]+\.[0-9]+)'", log)
    if not match:
        raise CompilerError(f"{ptxas} does not tell its PTX version:\n{log}\nInstall it again.")
    return match[1]


def with_readable_version(ptx: str, ptxas: Compiler) -> str:
    """The PTX, claiming no later version than a ptxas reads. A newer instruction still fails."""
    module = parse(ptx)
    newest = ptx_version(ptxas)
    if natural_key(module.version) <= natural_key(newest):
        return ptx
    start, end = module.version_span
    return ptx[:start] + newest + ptx[end:]


@cache
def architectures(ptxas: Compiler) -> list[str]:
    return sorted(set(re.findall(r"'(sm_[0-9]+[af]?)'", ptxas.ask("--help"))), key=natural_key)


def supports_acf(ptxas: Compiler) -> bool:
    """Whether a ptxas takes an Advanced Controls File."""
    # Earlier versions also parse the option, so accepting it shows nothing.
    return "--apply-controls" in ptxas.ask("--help")


def tiny_module(ptxas: Compiler, architecture: str) -> str:
    """The PTX of a trivial kernel, for trying whether a ptxas accepts something."""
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
