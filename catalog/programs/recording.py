"""Run a surveyed program once more, and save a typical launch of the kernels that are wanted."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from catalog.base import files, limits
from catalog.base.errors import CatalogError, InputError
from catalog.code import names
from catalog.code.ptx import Function
from catalog.programs.describing import write_launch_file
from catalog.programs.ownership import HINT_FILE, move_capture
from catalog.programs.survey import Survey, read_processes, typical_launch
from catalog.programs.watcher import WatchedProgram, WatchedRun
from catalog.schema import documents
from catalog.schema.capture import CapturedLaunch
from catalog.tuner.failures import BaselineError, UnrepeatableError, usual_timeout
from catalog.tuner.meters.gpu.number_types import DTYPE_BY_PTX

_SECONDS_FOR_A_GIBIBYTE = 30  # to save it, on a slow disk
_MOST_SECONDS_TO_SAVE = 600.0


@dataclass(frozen=True)
class CaptureOptions:
    """The options that `capture` and `tune-program` share."""

    kernels: int = limits.HOT_KERNELS
    max_bytes: int = limits.CAPTURE_BYTES
    rtol: float | None = None
    atol: float | None = None

    def __post_init__(self) -> None:
        if math.isnan(self.rtol or 0) or math.isnan(self.atol or 0):
            raise InputError("A tolerance is not a number. Give one such as 1e-5.")


class CaptureRequest(NamedTuple):
    """A kernel to capture into a folder. `entry` is its PTX, if we have that."""

    folder: Path
    entry: Function | None = None
    variables: Sequence[str] = ()  # with `entry`: the symbols of the variables that it uses


def record(
    program: WatchedProgram,
    survey: Survey,
    requests: Mapping[str, CaptureRequest],
    options: CaptureOptions,
    scratch: Path,
) -> tuple[dict[str, str], WatchedRun | None]:
    """Run the program, and save a launch of each kernel in `requests`.

    Returns the reason for each kernel that could not be saved, and the run if one was needed.
    """
    reasons = {}
    lines = {}
    for signature, request in requests.items():
        if reason := _why_not_capturable(survey, signature, request.entry):
            reasons[signature] = reason
        else:
            lines[signature] = _task_line(survey, signature, request, options.max_bytes)
    if not lines:
        return reasons, None
    seconds_to_save = _SECONDS_FOR_A_GIBIBYTE * len(lines) * options.max_bytes / limits.GIB
    timeout = usual_timeout(None, survey.seconds) + min(seconds_to_save, _MOST_SECONDS_TO_SAVE)
    run = program.run(["capture", *lines.values(), *_surveyed_times(survey)], scratch, timeout)
    read_processes(scratch)  # only to raise if the watcher could not do its work
    for signature in lines:
        request = requests[signature]
        saved = scratch / request.folder.name
        if reason := _write_capture(saved, survey, signature, request, options):
            reasons[signature] = reason
    return reasons, run


def why_not_replayed(folder: Path, error: CatalogError) -> str:
    """The reason for leaving alone a kernel whose captured launch failed when run by itself."""
    cause = error.cause if isinstance(error, BaselineError) else str(error)
    if isinstance(error, UnrepeatableError) or not (folder / HINT_FILE).exists():
        return cause
    return f"{files.read_bytes(folder / HINT_FILE).decode()} {cause}"


def _why_not_capturable(survey: Survey, signature: str, entry: Function | None) -> str | None:
    launch = typical_launch(survey.kernels[signature])
    if entry and entry.uses_textures:
        return "It uses textures or surfaces, which cannot be captured."
    if launch is None:
        return "It is launched only from the GPU, or by a graph that was built node by node."
    if launch.in_graph and survey.updates_graphs:
        return "It runs only in a graph that the program updates, which a capture would disturb."
    return None


def _task_line(survey: Survey, signature: str, request: CaptureRequest, max_bytes: int) -> str:
    """The line of the watcher's task that asks for one kernel's typical launch."""
    kernel = survey.kernels[signature]
    launch = typical_launch(kernel)
    assert launch is not None
    if launch.in_graph:  # its arrays will be copied at each launch of the graph
        graph_nodes = [sample for sample in kernel.samples if sample.in_graph]
        graph_launches = max(kernel.launches // len(graph_nodes), 1)
        max_bytes = min(max_bytes, limits.GRAPH_COPY_BYTES // graph_launches)
    variables = _variables_to_save(survey, signature, request)
    words = [request.folder.name, launch.ordinal, max_bytes, kernel.symbol, *variables]
    return " ".join(map(str, words))


def _variables_to_save(survey: Survey, signature: str, request: CaptureRequest) -> list[str]:
    """The symbols of the variables that a kernel uses, or without its PTX, of all in its module."""
    loaded = survey.cubin_of(signature)
    if loaded is None:
        return []
    symbols = [symbol for symbol in loaded.cubin.variables if not names.is_compilers_own(symbol)]
    if not request.entry:
        return symbols
    # A static variable's symbol depends on the build, so one that is missing is found by its name.
    missing = {names.variable_name(symbol) for symbol in request.variables if symbol not in symbols}
    return [
        symbol
        for symbol in symbols
        if symbol in request.variables or names.variable_name(symbol) in missing
    ]


def _surveyed_times(survey: Survey) -> list[str]:
    """The lines that tell the watcher how long it is worth waiting for the GPU."""
    lines = [f"= {survey.graph_nanoseconds} {survey.graph_nanoseconds} (graph)"]
    for kernel in survey.kernels.values():
        lines.append(f"= {kernel.nanoseconds // kernel.launches} {kernel.longest} {kernel.symbol}")
    return lines


def _write_capture(
    saved: Path, survey: Survey, signature: str, request: CaptureRequest, options: CaptureOptions
) -> str | None:
    """Turn what the watcher saved into a launch in its own folder, or say why there is none."""
    if (saved / "problem").exists():
        return files.read_bytes(saved / "problem").decode(errors="replace")
    path = saved / "capture.json"
    if not path.exists():
        if saved.with_name(f"{saved.name}.busy").exists():
            return (
                "The GPU was never idle at its launches. Earlier work may have been waiting for "
                "the host, so to hold the program there could have hung it."
            )
        return "The program's second run did not reach the launch that was to be captured."
    raw = documents.parse_json(files.read_bytes(path), path)
    launch = documents.convert(raw, CapturedLaunch, path)
    if launch.too_large:
        size = f"It reaches {launch.bytes / limits.MIB:,.0f} MiB of memory"
        if launch.bytes <= options.max_bytes:
            return f"{size}, which is too much to copy at each launch of its graph."
        return f"{size}, past the limit of {options.max_bytes / limits.MIB:,.0f}. Raise --max-mib."
    tolerance = options.rtol, options.atol
    # A tolerance can apply only to arrays with a float type, which a `void*` does not give.
    written_type = _type_of_atomic_sums(request.entry) if request.entry and any(tolerance) else None
    write_launch_file(saved, launch, survey.kernels[signature], tolerance, written_type)
    survey.warnings += _lost_attributes(launch, names.identifier(signature))
    if any(region.is_cut_short for region in launch.regions):
        hint = b"Its arrays may go on in mapped memory that was past the limit. Raise --max-mib."
        files.write_bytes(saved / HINT_FILE, hint)
    elif any(region.holds_addresses for region in launch.regions):
        files.write_bytes(saved / HINT_FILE, b"Its arrays hold pointers, which cannot be followed.")
    elif survey.uses_textures and not request.entry:
        files.write_bytes(
            saved / HINT_FILE, b"The program uses textures, which cannot be captured."
        )
    files.remove(path)
    move_capture(saved, request.folder)
    return None


def _lost_attributes(launch: CapturedLaunch, name: str) -> list[str]:
    """A warning for each attribute of a launch that its replay will lack."""
    attributes = {
        "an L2 access-policy window": launch.has_l2_window,
        "a preferred cluster size": launch.prefers_a_cluster,
    }
    return [
        f"{name} is launched with {attribute}, which cannot be replayed. Its time alone may differ."
        for attribute, is_used in attributes.items()
        if is_used
    ]


def _type_of_atomic_sums(entry: Function) -> str | None:
    """The wider of float64 and float32 that a kernel updates atomically, or None for neither."""
    qualifiers: set[str] = set()
    for instruction in entry.reachable_instructions():
        if instruction.opcode in ("atom", "red"):
            qualifiers.update(instruction.qualifiers)
    for ptx_type in ("f64", "f32"):
        if ptx_type in qualifiers:
            return DTYPE_BY_PTX[ptx_type]
    return None
