"""Put together a job that is measured by the user's own benchmark command."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from catalog.base import files
from catalog.base.errors import InputError
from catalog.base.gpu import gpu_architecture
from catalog.compilers.commands import Command, from_database
from catalog.compilers.program import Program, open_program
from catalog.jobs.kernel import Options, compiling_job
from catalog.schema.versions import capability
from catalog.tuner.meters.command import PLACEHOLDER, CommandMeter
from catalog.tuner.meters.staging import Executables, ProjectBuild, cubin_file
from catalog.tuner.search.job import Job


@dataclass(frozen=True)
class Subject:
    """A source file, and what the user said about compiling it."""

    source: Path
    architecture: str | None = None
    kernel: str | None = None
    arguments: Sequence[str] = ()
    compiler: Path | None = None
    frontend: str = "nvcc"
    compile_commands: Path | None = None

    def open(
        self, default_architecture: Callable[[], str | None], command: Command | None = None
    ) -> Program:
        if command is None and self.compile_commands:
            command = from_database(self.compile_commands, self.source)
        return open_program(
            self.source,
            self.architecture or (_target(command, default_architecture) if command else None),
            kernel=self.kernel,
            arguments=[*(command.options if command else ()), *self.arguments],
            compiler=self.compiler or (Path(command.words[0]) if command else None),
            frontend=self.frontend,
            cwd=command.cwd if command else None,
            default_architecture=default_architecture,
        )


def _target(command: Command, default_architecture: Callable[[], str | None]) -> str | None:
    targets = command.architectures
    if len(targets) < 2:
        return next(iter(targets), None)
    gpu = default_architecture()
    for target in targets:
        if gpu and capability(target) == capability(gpu):
            return target
    raise InputError(f"The build has the targets {', '.join(targets)}. Choose one with --arch.")


@dataclass(frozen=True)
class Benchmark:
    run: str
    metric: str
    build: str | None = None
    compare: str | None = None
    maximize: bool = False


@contextmanager
def command_job(
    subject: Subject, benchmark: Benchmark, block: int | None, options: Options
) -> Iterator[Job]:
    kinds = {match[2] for match in PLACEHOLDER.finditer(benchmark.run)}
    if len(kinds) + bool(benchmark.build) != 1:
        raise InputError(
            "--run needs exactly one way to get the candidate: {exe} or {cubin} in it, or --build."
        )
    if options.ray:
        raise InputError(
            "--ray cannot move your own command to other machines. Drop it, or use --launch."
        )
    meter = partial(
        CommandMeter, benchmark.run, benchmark.metric, benchmark.compare, options.timeout
    )
    make = partial(compiling_job, options=options, block=lambda values: block)
    with files.scratch_folder() as folder, ExitStack() as stack:
        if benchmark.build:
            project = ProjectBuild(folder, subject.source, benchmark.build)
            staged = meter(project.stage)
            receipt = stack.enter_context(project).discover()
            program = subject.open(gpu_architecture, Command(receipt.command, Path(receipt.cwd)))
            job = make(program, staged, finish=project.payload)
        else:
            program = subject.open(gpu_architecture)
            job = make(
                program,
                meter(),
                finish=Executables(folder, program)
                if "exe" in kinds
                else partial(cubin_file, folder),
            )
        job.maximize = benchmark.maximize
        job.identity["command"] = repr(benchmark)
        yield job
