"""The cubins and the PTX of one file. A fatbin is opened by cuobjdump alone."""

import itertools
import re
import sys
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from catalog.base import files, limits
from catalog.base.errors import CatalogError, CompilerError
from catalog.code import cubin
from catalog.inspection import builders
from catalog.inspection.recognising import Marks
from catalog.inspection.report import Code
from catalog.inspection.tools import MissingToolError, Tools
from catalog.inspection.walking import Item
from catalog.schema import gpus
from catalog.schema.versions import capability, natural_key

_ARCHITECTURE = r"sm_\d{2,3}[af]?"
_EXTRACTED_CUBIN = re.compile(rf"\.({_ARCHITECTURE})\.cubin$", re.MULTILINE)
_LISTED_ENTRY = re.compile(r"(?m)^Fatbin (.+) code:\n=+\n(?:arch = (sm_\d+[af]?)$)?")
_PTX_TARGET = re.compile(rf"(?m)^[^/\n]*\.target\s+({_ARCHITECTURE})\b")
_PTX_FUNCTION = re.compile(r"\.(entry|func)\s+(?:\([^()]*\)\s*)?([\w$]+)")
_PTX_FRONT_END = re.compile(r"// Cuda compilation tools, release [\d.]+, V(\d+\.\d+\.\d+)")
# From this architecture on, every version of ptxas writes its build into the cubin.
_OLDEST_THAT_ALWAYS_NAMES_PTXAS = 100


@dataclass(eq=False)
class DeviceModule:
    """One cubin or PTX module: what the report says of it, and what is needed to look further."""

    code: Code
    path: Path | None = None
    kernels: frozenset[str] = frozenset()
    functions: frozenset[str] = frozenset()  # including the kernels
    command_line: str | None = None  # of ptxas, where one run made all of it
    is_version_from_header: bool = False
    # For PTX that names no front end: the builds that made cubins of its functions in this file.
    likely_front_ends: list[str] = field(default_factory=list)
    why_ptxas_is_unknown: str | None = None  # for all of a cubin, or for a part of it

    @property
    def is_surely_unlinked(self) -> bool:
        """Whether it is PTX, or from one run of ptxas. A cubin with no notes does not tell."""
        return self.code.form == "ptx" or self.command_line is not None

    def read(self) -> bytes:
        assert self.path
        return files.read_bytes(self.path, limits.AUDITED_CODE_BYTES)


@dataclass
class DeviceCode:
    """All the modules of one file. Their files last as long as the scratch folder does."""

    name: str
    is_from_nvcc: bool  # nvcc put it into a host object, so the front end has ptxas's version
    modules: list[DeviceModule] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def of_form(self, form: str) -> list[DeviceModule]:
        return [module for module in self.modules if module.code.form == form]


def read_device_code(item: Item, marks: Marks, tools: Tools, scratch: Path) -> DeviceCode:
    """Read each cubin and PTX module of a file. What cannot be read goes into `problems`."""
    device_code = DeviceCode(item.name, is_from_nvcc=item.kind == "host")
    if item.kind in ("cubin", "ptx"):
        paths = [item.path.absolute()]
    else:
        paths = _extract(item, marks, tools, scratch, device_code)
    for path in paths:
        try:
            if item.kind == "ptx" or (item.kind != "cubin" and path.suffix == ".ptx"):
                module = _read_ptx(path)
            else:
                module = _read_cubin(path, tools, is_extracted=item.kind != "cubin")
        except MissingToolError:
            raise
        except CatalogError as error:
            device_code.problems.append(str(error))
            continue
        if module.functions:  # nvcc also emits a module for a source that has no device code
            device_code.modules.append(module)
    _trace_linked_code(device_code, marks.has_linked_code)
    _trace_front_ends(device_code)
    return device_code


def _extract(
    item: Item, marks: Marks, tools: Tools, scratch: Path, device_code: DeviceCode
) -> list[Path]:
    """Write out the cubins and PTX, and record the code of any other form."""
    # cuobjdump names its output after its input, whose own name may be long or odd.
    link = scratch / "input"
    folder = scratch / "extracted"
    with files.writing(scratch):
        link.symlink_to(item.path.absolute())
        folder.mkdir()
    entries = []
    try:
        # One after the other, since each run holds all the unpacked code in memory.
        tools.cuobjdump(["-all", "-xelf", "all", "-xptx", "all"], link, folder)
        entries = _LISTED_ENTRY.findall(tools.cuobjdump(["-all"], link))
    except CompilerError as error:
        device_code.problems.append(str(error))
        # Code for one architecture that cuobjdump has dropped must not hide all the rest.
        for number, suffix in itertools.product(sorted(gpus.CAPABILITIES), ("", "a", "f")):
            with suppress(CompilerError):
                tools.cuobjdump(
                    ["-all", "-arch", f"sm_{number}{suffix}", "-xelf", "all"], link, folder
                )
    paths = sorted(folder.iterdir(), key=lambda path: natural_key(path.name))
    others = [(form, target) for form, target in entries if form not in ("elf", "ptx")]
    for form, target in dict.fromkeys(others):
        name = "lto-ir" if form == "nvvm" else form
        device_code.modules.append(DeviceModule(Code(form=name, architecture=target or "unknown")))
    if len(paths) < len(entries) - len(others):
        device_code.problems.append("cuobjdump wrote out less code than it lists. Check the disk.")
    should_have_code = item.kind == "fatbin" or marks.has_device_section or marks.has_embedded_code
    if should_have_code and not entries and not device_code.problems:
        device_code.problems.append("It seems to hold device code, but cuobjdump finds none in it.")
    return paths


def _read_ptx(path: Path) -> DeviceModule:
    text = files.read_bytes(path, limits.AUDITED_CODE_BYTES).decode(errors="replace")
    target = _PTX_TARGET.search(text)
    if not target:
        raise CompilerError("Its PTX names no target. Check that the file is whole.")
    declared = _PTX_FUNCTION.findall(text)
    kernels = frozenset(name for kind, name in declared if kind == "entry")
    front_ends = _PTX_FRONT_END.findall(text, 0, target.end())
    code = Code(form="ptx", architecture=target[1], built_by=front_ends, kernel_count=len(kernels))
    return DeviceModule(code, path, kernels, frozenset(name for _, name in declared))


def _read_cubin(path: Path, tools: Tools, is_extracted: bool) -> DeviceModule:
    image = files.read_bytes(path, limits.AUDITED_CODE_BYTES)
    try:
        outline = cubin.outline(image, builders.NOTES_SECTION)
    except CompilerError:
        raise CompilerError("A cubin is damaged or cut short. Copy the file again.") from None
    # cuobjdump puts the architecture into the name that it gives a cubin.
    cubin_name = path.name if is_extracted else tools.cuobjdump(["-lelf"], path)
    listed = _EXTRACTED_CUBIN.search(cubin_name)
    architecture = listed[1] if listed else builders.architecture_of_old(image)
    if not architecture or not re.fullmatch(_ARCHITECTURE, architecture):
        raise CompilerError("A cubin's architecture could not be told. Try a later cuobjdump.")
    made_by = builders.builders_of(image, outline.section_data)
    # cuobjdump leaves the `f` of a family out of a cubin's name.
    if f"{architecture}f" in (made_by.command_line or "").split():
        architecture += "f"
    code = Code(
        form="cubin",
        architecture=architecture,
        built_by=made_by.assemblers,
        linked_by=made_by.linker,
        relocatable=builders.is_relocatable(image),
        kernel_count=len(outline.kernels),
    )
    # A large library has the same long names for each of its architectures.
    kernels = frozenset(map(sys.intern, outline.kernels))
    functions = frozenset(map(sys.intern, outline.functions))
    module = DeviceModule(
        code, path, kernels, functions, made_by.command_line, made_by.is_from_header
    )
    if not made_by.assemblers:
        module.why_ptxas_is_unknown = "it does not say which ptxas built it"
    return module


def _trace_linked_code(device_code: DeviceCode, has_linked_code: bool) -> None:
    """Credit linked code to the ptxas of its objects, which the file often holds as well."""
    cubins = device_code.of_form("cubin")
    objects = [module for module in cubins if module.code.relocatable]
    for module in cubins:
        code = module.code
        if code.relocatable and not code.linked_by:
            continue
        parts = [candidate for candidate in objects if _may_be_part_of(candidate, module)]
        # A cubin without notes does not say whether it was linked. If the file has relocatable
        # cubins, it was linked if it shares a function with one. If it has none, every cubin counts
        # as linked once the host code shows signs of a device link.
        may_be_linked = bool(parts) if objects else has_linked_code
        if module.is_version_from_header and may_be_linked:
            code.linked_by = code.built_by[0]
            code.built_by = []
        if not code.linked_by:
            continue
        always_names_ptxas = capability(code.architecture) >= _OLDEST_THAT_ALWAYS_NAMES_PTXAS
        names_every_ptxas = always_names_ptxas and bool(code.built_by)
        kernels_of_parts = {name for part in parts for name in part.kernels}
        are_all_parts_here = bool(parts) and module.kernels <= kernels_of_parts
        builds = {build for part in (module, *parts) for build in part.code.built_by}
        code.built_by = sorted(builds, key=natural_key)
        if names_every_ptxas or are_all_parts_here:
            module.why_ptxas_is_unknown = None
        elif builds:
            module.why_ptxas_is_unknown = (
                "it is linked, and may include code from CUDA 12, which does not record its ptxas"
            )
        else:
            module.why_ptxas_is_unknown = (
                f"it names only its linker, nvlink {code.linked_by}, and not its ptxas"
            )


def _may_be_part_of(relocatable: DeviceModule, linked: DeviceModule) -> bool:
    """Whether a relocatable cubin may have gone into another: they share a GPU and a function."""
    return (
        relocatable is not linked
        and capability(relocatable.code.architecture) == capability(linked.code.architecture)
        and not relocatable.functions.isdisjoint(linked.functions)
    )


def _trace_front_ends(device_code: DeviceCode) -> None:
    """Credit PTX to the nvcc of the cubins beside it, as a fatbin keeps none of PTX's comments.

    That is sure only where nvcc packed the file, and one build of it compiled the same kernels.
    """
    without_front_end = [
        module for module in device_code.of_form("ptx") if not module.code.built_by
    ]
    if not without_front_end:
        return
    builds_by_contents: dict[frozenset[str], set[str]] = defaultdict(set)
    functions_by_build: dict[str, set[str]] = defaultdict(set)
    for module in device_code.of_form("cubin"):
        for build in module.code.built_by:
            builds_by_contents[module.kernels or module.functions].add(build)
            functions_by_build[build].update(module.functions)
    for module in without_front_end:
        builds = builds_by_contents[module.kernels or module.functions]
        if device_code.is_from_nvcc and len(builds) == 1:
            module.code.built_by = list(builds)
            continue
        for build, functions in functions_by_build.items():
            if not functions.isdisjoint(module.functions):
                module.likely_front_ends.append(build)
