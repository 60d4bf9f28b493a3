"""Tell what a file is from its bytes, without running or loading it."""

import lzma
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Literal, NamedTuple

from catalog.base import limits
from catalog.base.errors import InputError
from catalog.inspection.host_sections import device_sections

Kind = Literal[
    "cubin",
    "fatbin",
    "ptx",
    "host",  # a program, library, object or archive
    "script",  # a compiler's wrapper
    "zip",
    "thin",  # a thin archive
    "unopened",  # a packed file that may hold code, but that an audit does not unpack
    "blank",  # a file with a binary's name that starts with only zeros, or an empty library
    "pointer",  # what Git LFS leaves in place of a binary that it has not fetched
]

HEAD_BYTES = 4096
_CUBIN_HEADER = rb"\x7fELF[\x01\x02]\x01\x01.{11}\xbe\x00"  # 190 is the ELF machine of CUDA
_FATBIN_MAGIC = b"\x50\xed\x55\xba\x01\x00\x10\x00"
_HOST_MAGICS = (b"\x7fELF", b"!<arch>\n", b"MZ", b"\x64\x86")  # the last two are Windows'
_PTX_START = re.compile(rb"(?m)^\s*\.version\s+\d+\.\d+\s[\s\S]*\.target\s+sm_")
_OTHER_ARCHIVE = re.compile(
    r"\.(tar|tgz|deb|rpm|7z|sif|tilebc|ltoir"
    r"|(tar|so(\.\d+)*|o|obj|a|lib|dll|exe|cubin|fatbin|ptx|whl|zip)\.(gz|bz2|xz|lzma|zst|lz4|br))$"
)
_LIBRARY_NAME = re.compile(r"\.(so(\.\d+)*|dll|pyd)$")
_PLACEHOLDER_NAME = re.compile(r"\.(o|obj|a|lib|exe)$")
# Not a bare .obj, since one that is kept in Git LFS is mostly a 3D mesh.
_CODE_NAME = re.compile(r"\.(so(\.\d+)*|dll|pyd|o|cu\.obj|a|lib|exe|cubin|fatbin|ptx|whl|zip)$")
_DEBIAN_PACKAGE = b"!<arch>\ndebian-binary"
_GIT_LFS_POINTER = b"version https://git-lfs."
_ZIP_MAGIC = b"PK\x03\x04"
_GZIP_MAGIC = b"\x1f\x8b\x08"
_XZ_MAGIC = b"\xfd7zXZ\x00"
_COMPRESSED_MAGICS = (_GZIP_MAGIC, _XZ_MAGIC, b"\x28\xb5\x2f\xfd", b"\x04\x22\x4d\x18")  # zstd, lz4
_BZIP2_START = re.compile(rb"BZh[1-9]1AY&SY")
_TAR_MAGIC_AT = 257
_XZ_MEMORY_BYTES = 128 * limits.MIB  # twice what xz's highest level needs
_KINDS_BY_SUFFIX: dict[str, Kind] = {
    ".cubin": "cubin",
    ".fatbin": "fatbin",
    ".ptx": "ptx",
    ".whl": "zip",
    ".zip": "zip",
}
_PROGRAM_NAME = re.compile(r"(ptxas|nvcc|tileiras)([-_.][\w.-]*)?")
_NVRTC_NAME = re.compile(r"(lib)?nvrtc(?!-builtins).*\.(so|a|dll)\b.*")
_HOLDS_PTXAS_NAME = re.compile(r"(?i)(lib)?(nvjitlink|nvptxcompiler).*\.(so|a|dll)\b.*")
_BANNER = re.compile(rb"Cuda compilation tools, release \d+\.\d+, V(\d+\.\d+\.\d+)(?=\D)")
_OVERLAP_BYTES = 128  # more than any mark, so that none is lost between two chunks
_MARKS = {
    # The sections .nv_fatbin and __nv_relfatbin, by the eight characters of a section's name that a
    # Windows program keeps.
    "fatbin": re.compile(rb"\.nv_fatb"),
    "relocatable": re.compile(rb"__nv_rel"),
    "linked": re.compile(rb"__cudaRegisterLinkedBinary"),
    "embedded cubin": re.compile(_CUBIN_HEADER, re.DOTALL),
    "embedded fatbin": re.compile(re.escape(_FATBIN_MAGIC)),
    "embedded ptx": re.compile(rb"\.target sm_\d+[af]?[\w, ]{0,40}\s+\.address_size"),
    # The starts of error messages, which show a compiler that is linked into another file.
    "nvrtc": re.compile(rb"nvrtc: error"),
    "ptxas": re.compile(rb"application ptx input"),
}


def kind_of(name: str, head: bytes) -> Kind | None:
    """Tell a file's kind from its first bytes and its name. None means that it holds no code."""
    if re.match(_CUBIN_HEADER, head, re.DOTALL):
        return "cubin"
    if head.startswith(_FATBIN_MAGIC):
        return "fatbin"
    if head.startswith(_DEBIAN_PACKAGE):  # an `ar` archive, but not of objects
        return "unopened"
    if head.startswith(_HOST_MAGICS):
        return "host"
    is_zipapp = head.startswith(b"#!") and _ZIP_MAGIC in head
    if head.startswith(_ZIP_MAGIC) or is_zipapp:
        return "zip"
    if _is_blank_binary(name, head):
        return "blank"
    if _CODE_NAME.search(name) and head.startswith(_GIT_LFS_POINTER):
        return "pointer"
    if head.startswith(b"!<thin>\n"):
        return "thin"
    if _OTHER_ARCHIVE.search(name):
        return "unopened"
    if head.startswith(b"ustar", _TAR_MAGIC_AT):
        return "unopened"
    path = PurePath(name)
    if _is_compressed(head):
        return "unopened" if _may_unpack_to_code(path.stem, head) else None
    if head.startswith(b"#!") and path.name in ("ptxas", "nvcc", "tileiras"):
        return "script"
    if head.lstrip().startswith((b"//", b".version")) and _PTX_START.search(head):
        is_source = path.suffix in (".h", ".hpp", ".cuh", ".c", ".cc", ".cpp", ".cu")
        return None if is_source else "ptx"
    return _KINDS_BY_SUFFIX.get(path.suffix.lower())


def _is_blank_binary(name: str, head: bytes) -> bool:
    if _PLACEHOLDER_NAME.search(name):  # builds and tests make empty ones on purpose
        return bool(head) and not any(head)
    return bool(_LIBRARY_NAME.search(name)) and not any(head)


def _is_compressed(head: bytes) -> bool:
    return head.startswith(_COMPRESSED_MAGICS) or bool(_BZIP2_START.match(head))


def _may_unpack_to_code(name: str, head: bytes) -> bool:
    """Whether a compressed file may hold code. Only its unpacked start can rule that out."""
    try:
        if head.startswith(_GZIP_MAGIC):
            start = zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(head, HEAD_BYTES)
        elif head.startswith(_XZ_MAGIC):
            start = lzma.LZMADecompressor(memlimit=_XZ_MEMORY_BYTES).decompress(head, HEAD_BYTES)
        else:
            return True
    except (zlib.error, lzma.LZMAError):
        return True
    return _is_compressed(start) or kind_of(name, start) is not None


@dataclass
class Marks:
    """What the bytes of a host file, outside its device sections, show that it holds."""

    found: set[str] = field(default_factory=set)  # keys of _MARKS
    builds: set[str] = field(default_factory=set)  # in the version texts of NVIDIA's tools
    has_device_section: bool = False  # according to its table of sections
    are_sections_known: bool = False  # False if `host_sections` cannot read its format

    @property
    def may_have_device_section(self) -> bool:
        if self.are_sections_known:
            return self.has_device_section
        return bool(self.found & {"fatbin", "relocatable"})

    @property
    def has_embedded_code(self) -> bool:
        return bool(self.found & {"embedded cubin", "embedded fatbin", "embedded ptx"})

    @property
    def has_stray_code(self) -> bool:
        """Whether it holds code as plain data, which cuobjdump passes over."""
        # If its sections are unknown, the whole file was scanned, so the code that was seen may be
        # that of a device section.
        is_outside_sections = self.are_sections_known or not self.may_have_device_section
        return self.has_embedded_code and is_outside_sections

    @property
    def has_linked_code(self) -> bool:
        return bool(self.found & {"relocatable", "linked"})


def marks_in(path: Path) -> Marks:
    try:
        sections = device_sections(path)
        marks = Marks(has_device_section=bool(sections), are_sections_known=sections is not None)
        for window in _windows_outside(path, sections or []):
            for name, pattern in _MARKS.items():
                if name not in marks.found and pattern.search(window):
                    marks.found.add(name)
            marks.builds.update(build.decode() for build in _BANNER.findall(window))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check it.") from None
    return marks


def _windows_outside(path: Path, sections: list[range]) -> Iterator[bytes]:
    """All of a file but some sections, in pieces that overlap."""
    starts = [0, *(section.stop for section in sections)]
    stops = [*(section.start for section in sections), path.stat().st_size]
    with path.open("rb") as stream:
        for start, stop in zip(starts, stops, strict=True):
            for position in range(start, stop, limits.CHUNK_BYTES):
                stream.seek(position)
                yield stream.read(min(limits.CHUNK_BYTES + _OVERLAP_BYTES, stop - position))


class RecognisedCompiler(NamedTuple):
    """A compiler that a file is, or with `is_built_in` one that a library has a copy of."""

    name: str
    is_built_in: bool


def compiler_in(name: str, marks: Marks) -> RecognisedCompiler | None:
    """Tell from a file's name and marks which compiler it is or holds, if any."""
    base = PurePath(name).name
    program = _PROGRAM_NAME.fullmatch(base)
    # A longer name, such as `nvcc-12.4`, counts only with a version text outside the device code.
    # That keeps an object such as `nvcc_test.o` from being taken for a compiler.
    if program and (base.removesuffix(".exe") == program[1] or marks.builds):
        return RecognisedCompiler(program[1], is_built_in=False)
    if _NVRTC_NAME.fullmatch(base) and (marks.builds or base.startswith("libnvrtc.so.")):
        return RecognisedCompiler("nvrtc", is_built_in=False)
    if _HOLDS_PTXAS_NAME.fullmatch(base) and marks.builds:
        return RecognisedCompiler("ptxas", is_built_in=True)
    if "nvrtc" in marks.found and marks.builds:
        return RecognisedCompiler("nvrtc", is_built_in=True)
    if "ptxas" in marks.found and marks.builds:
        return RecognisedCompiler("ptxas", is_built_in=True)
    return None
