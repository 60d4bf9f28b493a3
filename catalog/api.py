"""`tune` and `tune_kernel`."""

import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from catalog.base.errors import InputError
from catalog.client.providers import Provider
from catalog.compilers.program import source_file
from catalog.jobs import spaces
from catalog.jobs.command import Subject
from catalog.jobs.kernel import Options, SearchOptions, kernel_job
from catalog.schema.run import Result
from catalog.schema.space import SearchSpace
from catalog.schema.versions import FRONTENDS
from catalog.tuner.meters.function import (
    OBJECTIVE,
    FunctionBuilder,
    FunctionMeter,
    Objective,
    identity_of,
)
from catalog.tuner.search.domain import Values
from catalog.tuner.search.job import Job

if TYPE_CHECKING:
    from catalog.tuner.meters.gpu.arrays import Inputs
    from catalog.tuner.meters.gpu.launch import Shape

Reference = Callable[..., Any]


def tune(
    objective: Objective, space: Provider | SearchSpace, *, workers: int = 1, **options: Any
) -> Result:
    """Minimise `objective(candidate)` over a search space and any `parameters`.

    The objective runs in worker processes, `workers` calls at a time; keep that at 1 if it times
    anything. Other options: parameters, budget, seconds, seed, strategy, timeout, flags_only and
    output.
    """
    settings = SearchOptions(**options)
    if workers < 1:
        raise InputError(f"workers is {workers}. Give 1 or more.")
    meter = FunctionMeter(objective, workers, settings.timeout)
    builder = FunctionBuilder(*spaces.load(space), settings.parameters, meter, settings.flags_only)
    identity = {"objective": identity_of(objective)}
    return settings.run(Job(builder, meter, (OBJECTIVE,), identity=identity))


def tune_kernel(
    source: str | os.PathLike[str],
    kernel: str | None,
    grid: "Shape",
    block: "Shape",
    args: Sequence[Any],
    *,
    shared_memory: int | Callable[[Values], int] = 0,
    rtol: float | None = None,
    atol: float | None = None,
    reference: Reference | None = None,
    arch: str | None = None,
    compiler: str | os.PathLike[str] | None = None,
    frontend: str = "nvcc",
    arguments: Sequence[str] = (),
    **options: Any,
) -> Result:
    """Make one kernel of a `.cu` or `.ptx` file, or of source text, faster on this GPU.

    `args` are NumPy, CuPy or torch arrays and scalars; they are copied and never changed. Output
    must equal the baseline's bit for bit, unless there is a tolerance or a `reference(*args)`,
    which returns `{position: expected array}`. docs/tuning.md lists the other options.
    """
    from catalog.tuner.meters.gpu.arrays import to_inputs
    from catalog.tuner.meters.gpu.launch import Launch

    settings = Options(**options)
    if frontend not in FRONTENDS:
        raise InputError(f"frontend is {frontend!r}. Choose nvcc or nvrtc.")
    if isinstance(arguments, str):
        arguments = shlex.split(arguments)
    inputs = to_inputs(args)
    inputs.rtol, inputs.atol = rtol, atol
    if reference:
        _expect(inputs, reference(*args))
    with source_file(source) as path:
        subject = Subject(
            path, arch, kernel, arguments, Path(compiler) if compiler else None, frontend
        )
        with kernel_job(subject.open, Launch(grid, block, shared_memory, inputs), settings) as job:
            return settings.run(job)


def _expect(inputs: "Inputs", expected: object) -> None:
    if not isinstance(expected, Mapping) or not expected:
        raise InputError(
            "A reference returns {position of an argument: its expected array}, as in {2: a + b}."
        )
    for index, values in expected.items():
        inputs.expect(index, values)
