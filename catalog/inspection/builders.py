"""Which tools made a cubin, from its ELF header and its notes.

From CUDA 13, and from sm_100 in CUDA 12, each tool leaves a note with its exact build. Before that,
the header has the minor version of the last tool, which for linked code is nvlink and not ptxas.
"""

import re
import struct
from typing import NamedTuple

NOTES_SECTION = ".note.nv.tkinfo"
# Its groups are the tool's name, its build and its command line.
_NOTE = re.compile(
    rb"([\w-]*)\0Cuda compilation tools, release [\d.]+, V(\d+\.\d+\.\d+)\0[^\0]*\0([^\0]*)"
)
_LAST_ABI_WITHOUT_NOTES = 7
# Offsets in an ELF header. An old cubin has its CUDA version, times ten, in the version field.
_ABI_VERSION_AT = 8
_FILE_TYPE = slice(0x10, 0x12)
_VERSION_AT = 0x14
_FLAGS_AT = 0x30
# CUDA 1.1 to 99.9. Any other number there, such as ELF's own version 1, is no CUDA version.
_PLAUSIBLE_VERSIONS = range(11, 1000)
_RELOCATABLE = 1  # a type of ELF file
_ACCELERATED = 0x800  # the `a` of sm_90a, as LLVM's ELF.h has it


class Builders(NamedTuple):
    """The tools that a cubin names: the builds of ptxas, and of nvlink if it is linked."""

    assemblers: list[str]
    linker: str | None
    command_line: str | None  # of ptxas, unless the code is linked
    # There were no notes, so `assemblers` has the header's version. In linked code it is nvlink's.
    is_from_header: bool


def builders_of(image: bytes, notes: bytes) -> Builders:
    assemblers = []
    command_lines = []
    linker = None
    for tool, build, command_line in _NOTE.findall(notes):
        if b"link" in tool.lower():
            linker = build.decode()
        else:
            assemblers.append(build.decode())
            command_lines.append(command_line.decode(errors="replace"))
    (toolkit,) = struct.unpack_from("<I", image, _VERSION_AT)
    if not assemblers and not linker and _is_old(image) and toolkit in _PLAUSIBLE_VERSIONS:
        return Builders([f"{toolkit // 10}.{toolkit % 10}"], None, None, is_from_header=True)
    only_line = command_lines[0] if len(command_lines) == 1 and not linker else None
    return Builders(sorted(set(assemblers)), linker, only_line, is_from_header=False)


def is_relocatable(image: bytes) -> bool:
    return int.from_bytes(image[_FILE_TYPE], "little") == _RELOCATABLE


def architecture_of_old(image: bytes) -> str | None:
    """The architecture in the header of a cubin so old that cuobjdump may refuse it."""
    if not _is_old(image):
        return None
    (flags,) = struct.unpack_from("<I", image, _FLAGS_AT)
    return f"sm_{flags & 0xFF}{'a' if flags & _ACCELERATED else ''}"


def _is_old(image: bytes) -> bool:
    return image[_ABI_VERSION_AT] <= _LAST_ABI_WITHOUT_NOTES
