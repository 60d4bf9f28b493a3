"""The result of an audit. `audit --json` prints it, so keys are only ever added."""

from typing import Literal

import msgspec

from catalog.advisories.matching import Certainty
from catalog.schema.advisories import Advisory

AUDIT_FORMAT = 1


class Kernel(msgspec.Struct, frozen=True):
    """A kernel's registers, and its other figures in bytes. None means that one is unknown."""

    name: str
    registers: int | None
    stack: int | None
    shared: int
    code_size: int


class Code(msgspec.Struct, kw_only=True):
    """One cubin, one PTX module, or code in another form that is yet to be compiled."""

    form: str  # "cubin", "ptx", "lto-ir", or cuobjdump's word for anything else
    architecture: str
    built_by: list[str] = []  # builds or minor versions: of ptxas, or for PTX of its front end
    linked_by: str | None = None
    relocatable: bool = False
    is_selected: bool = True  # False for code that the GPU of --arch would not run
    kernel_count: int = 0
    kernels: list[Kernel] = []  # filled in only where figures were asked for


class Binary(msgspec.Struct):
    """A file with device code. A member of a zip is called `ZIP!MEMBER`."""

    path: str
    code: list[Code]


class InstalledCompiler(msgspec.Struct, kw_only=True):
    """A compiler among the audited files. With `is_built_in`, it is part of another library."""

    path: str
    name: str
    version: str | None
    is_built_in: bool = False


class Place(msgspec.Struct, kw_only=True):
    """Where an advisory applies: in one file's code for one architecture, or in a compiler."""

    path: str
    compiler: str
    architecture: str | None
    is_installed_compiler: bool = False
    certainty: Certainty
    doubts: tuple[str, ...] = ()
    kernels: list[str] = []  # for an advisory with instructions: those that have one
    undecided_kernels: list[str] = []  # and those that could not be ruled out


class Finding(msgspec.Struct, kw_only=True):
    """One advisory, with all its places. It is as certain as the surest of them."""

    id: str
    certainty: Certainty
    ignored: bool
    advisory: Advisory
    places: list[Place]


class Gap(msgspec.Struct, frozen=True):
    """Something that was not checked, because it could not be read or its compiler is unknown."""

    path: str
    reason: str
    is_unknown_compiler: bool = False
    is_catalog: bool = False  # `path` is a catalog of advisories, and not one of the audited files
    # For a compiler that the advisories do not know: whether `reason` still says which one it is,
    # as with version 13.9 or the driver. Two such gaps with equal reasons are of the same compiler.
    names_the_compiler: bool = False


class RecipeResult(msgspec.Struct, kw_only=True):
    """Whether the audited code has a recipe's fingerprint."""

    recipe: str
    kernel: str | None
    status: Literal["found", "missing", "could not tell"]
    found_in: list[str]
    detail: str


class Report(msgspec.Struct, kw_only=True):
    """All that an audit found."""

    audit_format: int = AUDIT_FORMAT
    date: str  # of the advisories
    staleness: str | None
    paths: list[str]
    arch: str | None
    strict: bool
    failed: bool = False
    files_read: int = 0
    binaries: list[Binary] = []
    compilers: list[InstalledCompiler] = []
    findings: list[Finding] = []
    ways_out: dict[str, str] = {}  # with a GPU: for each compiler, which build to move to
    ruled_out: list[str] = []  # advisories that match a build, but no kernel has their instruction
    gaps: list[Gap] = []
    recipes: list[RecipeResult] = []
