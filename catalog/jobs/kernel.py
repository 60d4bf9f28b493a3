"""Put together a job in which the tuner compiles a kernel: judged statically, or on a GPU."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from catalog.advisories.copies import from_copies
from catalog.base import files, processes
from catalog.base.errors import InputError
from catalog.client.advisories import knowledge_at_hand
from catalog.client.packs import retrieve_pack
from catalog.compilers import discovery, ptxas
from catalog.compilers.compiler import Compiler
from catalog.compilers.request import UnitRequest
from catalog.compilers.translation_unit import TranslationUnit
from catalog.controls.candidate import Candidate
from catalog.controls.definition import Controls
from catalog.controls.space import SearchSpace
from catalog.jobs.job import Job
from catalog.jobs.options import KernelOptions, comma_separated
from catalog.jobs.run_spaces import RunSpaces
from catalog.recipes import acf
from catalog.schema.recipe import Origin
from catalog.schema.run import IDENTITY_FORMAT
from catalog.schema.tags import names_pack
from catalog.schema.versions import parse_version
from catalog.tuner.meters.meter import Meter
from catalog.tuner.meters.ray_cluster import Cluster, ClusterMeter
from catalog.tuner.objectives import GPU_OBJECTIVES
from catalog.tuner.search.journal import read_header
from catalog.tuner.tunables.advice import Advice
from catalog.tuner.tunables.harness import Harness, StaticHarness
from catalog.tuner.tunables.kernel import KernelTunable
from catalog.tuner.tunables.kernel_builder import CompilerWithSpace, KernelBuilder
from catalog.tuner.tunables.tunable import Runnable

if TYPE_CHECKING:
    from catalog.tuner.meters.gpu.launch import Launch, Loadable


@contextmanager
def static_job(
    unit: TranslationUnit, block: int | None, options: KernelOptions
) -> Iterator[Job[None]]:
    """A job that runs nothing, and judges by the compiler's figures.

    Nothing checks its output, so it may not change rounding.
    """
    with _cluster(options) as cluster:
        yield kernel_job(
            unit, StaticHarness(block), Meter(), options, cluster, may_change_rounding=False
        )


@contextmanager
def launch_job(
    source: TranslationUnit | UnitRequest,
    launch: "Launch",
    options: KernelOptions,
    outline_only: bool = False,
    file_flags: Controls | None = None,
) -> Iterator["Job[Loadable]"]:
    """A job that times one launch on a GPU. An outline of it needs no GPU."""

    from catalog.tuner.meters.gpu.meter import GpuMeter

    goals = options.goals(GPU_OBJECTIVES)
    is_cold = options.l2 == "cold"
    with _cluster(options) as cluster, ExitStack() as stack:
        # The meter comes first: its GPU decides the architecture, and starts up as we compile.
        meter: Meter[Loadable]
        if outline_only:
            meter = Meter()
            meter.objectives = GPU_OBJECTIVES
        elif cluster:
            meter = ClusterMeter(
                cluster, partial(GpuMeter, launch.inputs, goals, is_cold, options.timeout)
            )
        else:
            meter = GpuMeter(launch.inputs, goals, is_cold, options.timeout)
        stack.enter_context(closing(meter))
        if isinstance(source, UnitRequest):
            preferred = source.preferred_architecture or meter.architecture
            source = replace(source, preferred_architecture=preferred).open()
        may_change_rounding = not launch.inputs.is_exact
        job = kernel_job(
            source,
            launch,
            meter,
            options,
            cluster,
            may_change_rounding=may_change_rounding,
            file_flags=file_flags,
        )
        identity = f"{launch.identity(options.parameters)} {options.l2}"
        former = [f"{text} {options.l2}" for text in launch.former_identities(options.parameters)]
        job.identify("launch", identity, *former)
        yield job


def kernel_job(
    unit: TranslationUnit,
    harness: Harness[Runnable],
    meter: Meter[Runnable],
    options: KernelOptions,
    cluster: Cluster | None = None,
    *,
    may_change_rounding: bool = True,
    edits_follow: bool = False,
    file_flags: Controls | None = None,
) -> Job[Runnable]:
    """Get a translation unit's search spaces, and make its job.

    `edits_follow` marks a search for a file's flags, and `file_flags` gives the outcome of one to
    the searches of that file's kernels.
    """
    goals = options.goals(meter.objectives)
    spaces, origin = _spaces(unit, options)
    if not may_change_rounding:
        _refuse_numeric_controls(spaces)
    cores = cluster.cores if cluster else processes.cores()
    jobs = options.jobs or cores
    builder = KernelBuilder(
        unit=unit,
        spaces=spaces,
        threads=harness.threads,
        origin=origin,
        parameters=options.parameters,
        other_ptxas=_other_ptxas(unit, options),
        acfs=_acfs(unit.ptxas, options),
        timeout=options.timeout,
        assembler=cluster.assemble if cluster else ptxas.assemble,
        file_flags=file_flags,
        # The kernel is compiled without the rest of its file, unless that is run or timed too.
        may_isolate=not harness.needs_whole_file and "compile-time" not in goals,
    )
    resumed = read_header(options.output)
    all_spaces = [*spaces, *(other.space for other in builder.other_ptxas.values())]
    tunable = KernelTunable(
        builder,
        harness,
        _advice(unit, all_spaces, builder.frontend_flags(Candidate())),
        flags_only=options.flags_only,
        allow=options.allow,
        assume=options.assume,
        is_timed=bool(meter.objectives),
        edits_follow=edits_follow,
        jobs=jobs,
        has_former_fingerprints=resumed is not None and resumed.identity_format < IDENTITY_FORMAT,
    )
    if cluster:
        others = [other.compiler for other in builder.other_ptxas.values()]
        cluster.require([unit.ptxas, *others])
    identity = {
        "other compilers and controls files": " ".join([*builder.other_ptxas, *builder.acfs]),
        "flags only": str(options.flags_only),
        "allowances": " ".join(options.allow),
    }
    if options.assume:  # left out if empty, so that a journal without this fact can be resumed
        identity["assumptions"] = " ".join(options.assume)
    return Job(tunable, meter, goals, identity=identity, jobs=jobs, unit=unit)


def advisory_notes(unit: TranslationUnit, options: KernelOptions) -> list[str]:
    """A line on the advisories for a translation unit's compilers, if they have any."""
    spaces, _ = _spaces(unit, options)
    return _advice(unit, spaces).notes()


def _refuse_numeric_controls(spaces: Iterable[SearchSpace]) -> None:
    for space in spaces:
        for control in space.controls:
            if control.safety == "numeric":
                raise InputError(
                    f"{control.name} and other controls of this search space can change rounding. "
                    "Give a launch with a tolerance or a reference, or use the default variant."
                )


def _advice(
    unit: TranslationUnit, spaces: Iterable[SearchSpace], macros: Sequence[str] = ()
) -> Advice:
    # A space from a file or another catalog may hold an advisory that is nowhere else.
    return Advice(unit, knowledge_at_hand().with_copies(from_copies(spaces)), macros)


def builder_and_advice(
    unit: TranslationUnit, block: int | None, options: KernelOptions, file_flags: Controls | None
) -> tuple[KernelBuilder, Advice]:
    """The builder and the advisories that a search would use, for trying recipes outside one."""
    spaces, origin = _spaces(unit, options)
    builder = KernelBuilder(unit, spaces, lambda _: block, origin, file_flags=file_flags)
    return builder, _advice(unit, spaces)


def _spaces(unit: TranslationUnit, options: KernelOptions) -> tuple[list[SearchSpace], Origin]:
    """The space of the unit's ptxas and, for the variants that have one, its front end's."""
    spaces = RunSpaces(options.output)
    if options.space is not None:
        space, origin = spaces.load(options.space)
        if space.compiler == "tileiras":
            raise InputError(
                "That search space is for tileiras. Give one for ptxas, nvcc or NVRTC."
            )
        return [space], origin
    space, origin = spaces.for_compiler(unit.ptxas, options.variant, options.tag)
    # Only these variants are built for front ends. The others hold controls of ptxas alone.
    if unit.frontend is None or space.variant not in ("default", "fastmath"):
        return [space], origin
    frontend_space = spaces.for_further_compiler(unit.frontend, options.variant, options.tag)
    return [space, frontend_space], origin


def _other_ptxas(unit: TranslationUnit, options: KernelOptions) -> dict[str, CompilerWithSpace]:
    """The builds that `--ptxas-versions` names and that support the architecture, by build."""
    asked = comma_separated(options.ptxas_versions)
    if asked and options.flags_only:
        raise InputError("No flag can choose another ptxas. Drop --flags-only or --ptxas-versions.")
    if "all" in asked:
        compilers = [compiler for _, compiler in discovery.installed("ptxas")]
    else:
        compilers = [discovery.find("ptxas", parse_version(version)) for version in asked]
    spaces = RunSpaces(options.output)
    others = {}
    for compiler in compilers:
        is_other_build = compiler.build != unit.ptxas.build
        if is_other_build and unit.architecture in ptxas.architectures(compiler):
            space = spaces.for_further_compiler(compiler, options.variant, options.tag)
            others[compiler.build] = CompilerWithSpace(compiler, space)
    return others


def _acfs(assembler: Compiler, options: KernelOptions) -> dict[str, bytes]:
    """The controls files that `--acf` names, by hash."""
    if options.acf and options.flags_only:
        raise InputError(
            "A recipe with a controls file is not flags only. Drop --flags-only or --acf."
        )
    if options.acf and not ptxas.supports_acf(assembler):
        raise InputError(f"{assembler} does not support --apply-controls. Use ptxas 13.3 or later.")
    paths = []
    for source in options.acf:
        if not names_pack(source):
            paths.append(files.expand_user(source))
        elif packed := retrieve_pack(str(source)).acfs:
            paths += packed
        else:
            raise InputError(f"{source} holds no controls file. Give its recipes to `exec`.")
    return acf.collect(paths)


def _cluster(options: KernelOptions) -> AbstractContextManager[Cluster | None]:
    return closing(Cluster(options.ray)) if options.ray else nullcontext()
