"""Which kernels of a cubin have a PTX instruction, in themselves or in what they call.

A kernel is ruled out only by its machine code, or by PTX for the very same architecture.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from catalog.base import processes
from catalog.base.errors import CatalogError
from catalog.code.cubin import Cubin
from catalog.code.ptx import Function, Module
from catalog.inspection.device_code import DeviceCode, DeviceModule
from catalog.inspection.tools import Tools
from catalog.schema.versions import capability


class MachineForm(NamedTuple):
    """How a PTX instruction looks in machine code, as patterns for nvdisasm's opcodes.

    An opcode that fits `sure` proves it. One that fits `unsure` may also come from other PTX.
    """

    sure: str | None
    unsure: str | None = None
    oldest: int = 0  # the first compute capability that has the instruction
    # Only a target that ends in `a`, such as sm_90a, has the instruction. Leave this False if a
    # family such as sm_100f has it too: ptxas turns a family's PTX into a cubin for a plain target.
    needs_suffix: bool = False


# By PTX instruction. The tests check each row by compiling that instruction.
MACHINE_FORMS = {
    "wgmma": MachineForm(r"\w*GMMA|WARPGROUP\.", oldest=90, needs_suffix=True),
    "cp.async.bulk": MachineForm(r"UBLK|UTMA", oldest=90),
    "cp.async.L2::cache_hint": MachineForm(None, unsure=r"LDGSTS|UBLK|UTMA", oldest=80),
    "atom.cas": MachineForm(r"ATOM\S*\.CAS\b", unsure=r"ATOM\S*\.CAST"),
    "tex": MachineForm(r"(TEXS?|TLDS?|TXD)\b"),
    "cvt.e2m1x2": MachineForm(r"F2FP\S*\.E2M1", oldest=100),
}
# In nvdisasm's listing: the start of a function's section, or an opcode after its address comment.
_SECTION_OR_OPCODE = re.compile(r"\.section\s+\.text\.([^\s,]+)|\*/[\s{]+(?:@\S+\s+)?([A-Z][\w.]*)")


class Sighting(NamedTuple):
    """The kernels that have an instruction, and those that could not be ruled out."""

    having: list[str]
    undecided: list[str]


class InstructionSearch:
    """Searches the code of one file. Each cubin is disassembled once at most."""

    def __init__(self, device_code: DeviceCode, tools: Tools, scratch: Path) -> None:
        self._tools = tools
        self._scratch = scratch
        self._ptx_modules = device_code.of_form("ptx")
        self._parsed_ptx: dict[DeviceModule, Module | None] = {}
        self._opcodes: dict[DeviceModule, dict[str, set[str]] | None] = {}
        self._mentions = cache(_mentions)

    def is_absent(self, spellings: Sequence[str], module: DeviceModule) -> bool:
        """Whether a module's target or the words of its PTX rule some instructions out.

        That is far quicker than disassembling the code, or parsing the PTX.
        """
        possible = [spelling for spelling in spellings if target_has(spelling, module)]
        if not possible:
            return True
        is_unlinked_cubin = module.code.form == "cubin" and module.is_surely_unlinked
        if not is_unlinked_cubin or module.code.relocatable or not module.kernels:
            return False  # it may call code from other files
        sources = self._sources_of(module, module.kernels)
        if not module.kernels <= {name for source in sources for name in source.kernels}:
            return False
        return not any(
            self._mentions(source, spelling) for source in sources for spelling in possible
        )

    def disassemble(self, cubins: Sequence[DeviceModule]) -> list[DeviceModule]:
        """Read the machine code of some cubins, and return those for which that failed."""
        with processes.thread_pool(processes.cores()) as pool:
            self._opcodes.update(zip(cubins, pool.map(self._read_opcodes, cubins), strict=True))
        return [module for module in cubins if self._opcodes[module] is None]

    def look_for(self, spellings: Sequence[str], module: DeviceModule) -> Sighting:
        """Find the kernels of a module that have, or may have, any of some instructions."""
        opcodes = self._opcodes.get(module)
        # Kernels in other objects may call any function of a relocatable one.
        names = (
            module.functions if module.code.relocatable else (module.kernels or module.functions)
        )
        sighting = Sighting([], [])
        for name in sorted(names):
            answers = []
            for spelling in spellings:
                answer = _in_machine_code(spelling, opcodes.get(name)) if opcodes else None
                if answer is None:
                    answer = self._in_ptx(spelling, name, module)
                answers.append(answer)
            if True in answers:
                sighting.having.append(name)
            elif None in answers:
                sighting.undecided.append(name)
        return sighting

    def _read_opcodes(self, module: DeviceModule) -> dict[str, set[str]] | None:
        """Map each function to the opcodes of `MACHINE_FORMS` in it and in all that it can call."""
        assert module.path
        opcodes_by_function: dict[str, set[str]] = defaultdict(set)
        options = ["--print-code", "--no-dataflow"]
        function = ""
        try:
            listing = self._tools.long_output(
                self._tools.nvdisasms, options, module.path, self._scratch
            )
            for piece in listing:
                for section, opcode in _SECTION_OR_OPCODE.findall(piece):
                    function = section or function
                    if opcode:
                        opcodes_by_function[function].add(opcode)
            elf = Cubin(module.read())
        except CatalogError:
            return None
        if not module.functions <= opcodes_by_function.keys():
            return None
        relevant = set(filter(_is_in_machine_forms, set().union(*opcodes_by_function.values())))
        reachable = {}
        for name in module.functions:
            called = (opcodes_by_function[callee] for callee in elf.reached(name))
            reachable[name] = relevant & set().union(*called)
        return reachable

    def _sources_of(self, module: DeviceModule, names: Collection[str]) -> list[DeviceModule]:
        """The PTX that some functions of a module were made from."""
        if module.code.form == "ptx":
            return [module]
        # PTX for another architecture may come from other branches of the source.
        return [
            ptx
            for ptx in self._ptx_modules
            if ptx.code.architecture == module.code.architecture
            and not ptx.functions.isdisjoint(names)
        ]

    def _in_ptx(self, spelling: str, name: str, module: DeviceModule) -> bool | None:
        """Whether a function's PTX has an instruction. None means that this cannot be told."""
        functions = [
            self._parsed_function(source, name) for source in self._sources_of(module, [name])
        ]
        parsed = [function for function in functions if function]
        if any(function.has_instruction([spelling]) for function in parsed):
            return True
        is_all_read = parsed and len(parsed) == len(functions)
        if is_all_read and not any(
            function.may_have_instruction([spelling]) for function in parsed
        ):
            return False
        return None

    def _parsed_function(self, source: DeviceModule, name: str) -> Function | None:
        if source not in self._parsed_ptx:
            self._parsed_ptx = {source: None}  # a parsed module is large, so only one is kept
            with suppress(CatalogError):
                self._parsed_ptx[source] = Module(source.read().decode(errors="replace"))
        parsed = self._parsed_ptx[source]
        return parsed.functions.get(name) if parsed else None


def target_has(spelling: str, module: DeviceModule) -> bool:
    """Whether a module's target has an instruction. One that is not in the table counts as yes."""
    form = MACHINE_FORMS.get(spelling)
    if form is None:
        return True
    architecture = module.code.architecture
    # nvlink labels code for sm_90a as sm_90, so a missing suffix tells nothing about linked code.
    if form.needs_suffix and module.is_surely_unlinked and not architecture.endswith("a"):
        return False
    return capability(architecture) >= form.oldest


def _mentions(ptx: DeviceModule, spelling: str) -> bool:
    """Whether PTX has each word of an instruction's name, if only in a comment."""
    text = ptx.read()
    return all(re.search(re.escape(word).encode() + rb"\b", text) for word in spelling.split("."))


def _is_in_machine_forms(opcode: str) -> bool:
    patterns = (pattern for form in MACHINE_FORMS.values() for pattern in (form.sure, form.unsure))
    return any(pattern and re.match(pattern, opcode) for pattern in patterns)


def _in_machine_code(spelling: str, opcodes: set[str] | None) -> bool | None:
    """Whether some opcodes show a PTX instruction. None means that this cannot be told."""
    form = MACHINE_FORMS.get(spelling)
    if form is None or opcodes is None:
        return None
    if form.sure and any(re.match(form.sure, opcode) for opcode in opcodes):
        return True
    if form.unsure and any(re.match(form.unsure, opcode) for opcode in opcodes):
        return None
    return False
