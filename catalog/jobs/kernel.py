"""Put a job together from a user's options: the compilers, their search spaces, a meter."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

from catalog.base import processes
from catalog.base.errors import InputError
from catalog.base.gpu import gpu_architecture
from catalog.client.providers import Provider
from catalog.compilers import discovery, ptxas
from catalog.compilers.build import Build
from catalog.compilers.compiler import Compiler
from catalog.compilers.program import Program
from catalog.jobs import spaces
from catalog.recipes import acf
from catalog.schema.recipe import Origin, Recipe
from catalog.schema.run import Result
from catalog.schema.space import SearchSpace
from catalog.schema.versions import parse_version
from catalog.tuner.evaluation import STATIC_OBJECTIVES, Meter
from catalog.tuner.kernel_builder import KernelBuilder
from catalog.tuner.meters.ray_cluster import Cluster, ClusterMeter
from catalog.tuner.search.domain import Parameters, Values, parameter_dimensions
from catalog.tuner.search.job import Job

if TYPE_CHECKING:
    from catalog.tuner.meters.gpu.launch import Launch

# Given a way to learn the GPU's architecture, for when the user names none.
Opener = Callable[[Callable[[], str | None]], Program]

DEFAULT_BUDGET = 200  # candidates, where each costs a run of something of the user's
DEFAULT_KERNEL_BUDGET = 1000


@dataclass(kw_only=True)
class SearchOptions:
    """What every kind of search takes. docs/tuning.md explains each."""

    parameters: Parameters = field(default_factory=dict)
    budget: int | None = None
    seconds: float | None = None
    seed: int = 0
    strategy: str = "climb"
    timeout: float | None = None
    flags_only: bool = False
    output: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        self.parameters = {
            name: _listed(values) for name, values in (self.parameters or {}).items()
        }
        parameter_dimensions(self.parameters)
        for name in ("budget", "seconds", "timeout"):
            limit = getattr(self, name)
            if limit is not None and not (isinstance(limit, Real) and float(limit) > 0):
                raise InputError(f"{name} is {limit!r}. Give a number above zero.")

    def run(self, job: Job) -> Result:
        is_quick = not job.meter.objectives or job.meter.objectives == ("time",)
        usual = None if self.seconds else DEFAULT_KERNEL_BUDGET if is_quick else DEFAULT_BUDGET
        output = Path(self.output).expanduser() if self.output else None
        job.identity |= {"parameter values": repr(dict(self.parameters))}
        return job.run(
            usual if self.budget is None else self.budget,
            self.seconds,
            self.seed,
            self.strategy,
            output,
        )


@dataclass(kw_only=True)
class Options(SearchOptions):
    """And what a search takes in which we run the compiler."""

    objectives: Sequence[str] = ()
    space: Provider | SearchSpace | None = None
    variant: str = "default"
    tag: str = "latest"
    ptxas_versions: Sequence[str] = ()
    acf: Sequence[str | os.PathLike[str]] = ()
    l2: str = "warm"
    jobs: int | None = None
    ray: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.objectives, self.ptxas_versions, self.acf = map(
            _one_or_several, (self.objectives, self.ptxas_versions, self.acf)
        )

    def goals(self, measured: Sequence[str]) -> tuple[str, ...]:
        """The objectives, checked against those that this kind of search can give."""
        known = [*measured, *STATIC_OBJECTIVES]
        goals = tuple(
            dict.fromkeys(
                name.strip().lower() for text in self.objectives for name in text.split(",")
            )
        )
        if unknown := [goal for goal in goals if goal not in known]:
            raise InputError(
                f"{unknown[0]!r} is not an objective here. Choose from {', '.join(known)}. Time "
                "and energy need a launch (--launch), and metric a command (--run)."
            )
        return goals or (known[0],)


@contextmanager
def static_job(open_program: Opener, block: int | None, options: Options) -> Iterator[Job]:
    with _cluster(options) as cluster:
        program = open_program(gpu_architecture)
        yield compiling_job(
            program, Meter(), options, cluster, block=lambda _: block, tolerant=False
        )


@contextmanager
def kernel_job(
    open_program: Opener, launch: "Launch", options: Options, planning: bool = False
) -> Iterator[Job]:
    from catalog.tuner.meters.gpu.meter import GPU_OBJECTIVES, GpuMeter

    if options.l2 not in ("warm", "cold"):
        raise InputError(f"l2 is {options.l2!r}. Choose warm or cold.")
    factory = partial(
        GpuMeter,
        launch.inputs,
        options.goals(GPU_OBJECTIVES),
        options.l2 == "cold",
        options.timeout,
    )
    with _cluster(options) as cluster, ExitStack() as stack:
        if planning:  # a plan needs no GPU
            meter = Meter()
            meter.objectives, meter.architecture = GPU_OBJECTIVES, gpu_architecture()
        else:
            meter = stack.enter_context(
                closing(ClusterMeter(cluster, factory) if cluster else factory())
            )
        program = open_program(lambda: meter.architecture)
        job = compiling_job(
            program,
            meter,
            options,
            cluster,
            block=launch.threads,
            finish=launch.loadable,
            tolerant=not launch.inputs.is_exact,
        )
        job.identity["launch"] = f"{launch.identity(options.parameters)} {options.l2}"
        yield job


def compiling_job(
    program: Program,
    meter: Meter,
    options: Options,
    cluster: Cluster | None = None,
    *,
    block: Callable[[Values], int | None],
    finish: Callable[[Build, Recipe], Any] = lambda build, recipe: None,
    tolerant: bool = True,
) -> Job:
    goals = options.goals(meter.objectives)
    found, origin = _spaces(program, options)
    if not tolerant and (
        numeric := [c.name for s in found for c in s.controls if c.safety == "numeric"]
    ):
        raise InputError(
            f"{numeric[0]} and other controls of this search space can change rounding. Give a "
            "launch with a tolerance or a reference, or use the default variant."
        )
    builder = KernelBuilder(
        program,
        found,
        origin,
        options.parameters,
        block,
        finish,
        other_ptxas=_other_ptxas(program, options),
        acfs=_acfs(program.ptxas, options),
        flags_only=options.flags_only,
        is_timed=bool(meter.objectives),
        timeout=options.timeout,
        assemble=cluster.assemble if cluster else ptxas.assemble,
    )
    if cluster:
        cluster.require(
            [program.ptxas, *(compiler for compiler, _ in builder.other_ptxas.values())]
        )
    extras = {
        "other compilers and controls files": " ".join([*builder.other_ptxas, *builder.acfs]),
        "flags only": str(options.flags_only),
    }
    return Job(
        builder,
        meter,
        goals,
        identity=extras,
        jobs=options.jobs or (cluster.cores if cluster else processes.cores()),
    )


def _spaces(program: Program, options: Options) -> tuple[list[SearchSpace], Origin]:
    if options.space is not None:
        space, origin = spaces.load(options.space)
        if space.compiler == "tileiras":
            raise InputError(
                "That search space is for tileiras. Give one for ptxas, nvcc or NVRTC."
            )
        return [space], origin
    space, origin = spaces.for_compiler(program.ptxas, options.variant, options.tag)
    if program.frontend is None or space.variant not in ("default", "fastmath"):
        return [space], origin
    return [space, spaces.for_compiler(program.frontend, options.variant, options.tag)[0]], origin


def _other_ptxas(program: Program, options: Options) -> dict[str, tuple[Compiler, SearchSpace]]:
    asked = [version.strip() for text in options.ptxas_versions for version in str(text).split(",")]
    if asked and options.flags_only:
        raise InputError("No flag can choose another ptxas. Drop --flags-only or --ptxas-versions.")
    if "all" in asked:
        compilers = [compiler for _, compiler in discovery.installed("ptxas")]
    else:
        compilers = [discovery.find("ptxas", parse_version(version)) for version in asked]
    usable = [
        c
        for c in compilers
        if c.build != program.ptxas.build and program.architecture in ptxas.architectures(c)
    ]
    return {c.build: (c, spaces.for_compiler(c, options.variant, options.tag)[0]) for c in usable}


def _acfs(assembler: Compiler, options: Options) -> dict[str, bytes]:
    if options.acf and options.flags_only:
        raise InputError(
            "A recipe with a controls file is not flags only. Drop --flags-only or --acf."
        )
    if options.acf and not ptxas.supports_acf(assembler):
        raise InputError(f"{assembler} does not support --apply-controls. Use ptxas 13.3 or later.")
    return acf.collect(Path(path).expanduser() for path in options.acf)


@contextmanager
def _cluster(options: Options) -> Iterator[Cluster | None]:
    with ExitStack() as stack:
        yield stack.enter_context(closing(Cluster(options.ray))) if options.ray else None


def _one_or_several(value: Any) -> Any:
    return [value] if isinstance(value, str | float | os.PathLike) else value or ()


def _listed(values: Any) -> Any:
    """Plain values in a list, also from a range, a NumPy array or NumPy's scalars."""
    if isinstance(values, list | tuple | range):
        return [_listed(value) for value in values]
    return values.tolist() if hasattr(values, "tolist") else values
