"""The command `compare`."""

import os
from collections.abc import Sequence
from pathlib import Path

import click

from catalog.advisories.knowledge import Knowledge, parse_gpu
from catalog.base import files, progress
from catalog.base.errors import InputError, warn
from catalog.base.patterns import user_pattern
from catalog.cli import common, comparison_options, sweep_text
from catalog.cli.comparison_text import Style, print_comparisons
from catalog.client.advisories import knowledge_for_gate
from catalog.compilers.compile_commands import commands_in_database
from catalog.compilers.compiler import Compiler
from catalog.compilers.nvcc_command import NvccCommand
from catalog.inspection.comparison.changes import compare_sides, parse_gate
from catalog.inspection.comparison.compiling import Compilation, compiles_of
from catalog.inspection.comparison.sources import sides_of_sources
from catalog.inspection.lineup import RequestedCompiler, announce_installs, line_up
from catalog.inspection.sweep.outcomes import Outcome
from catalog.inspection.sweep.running import Experiment, sweep

_ONLY_WITH_RUN = ("metric", "tolerance", "timeout", "fresh")
_NEVER_WITH_RUN = (
    "sources",
    "compile_commands",
    "arch",
    "fail_on",
    "ignore",
    "block",
    "as_markdown",
    "show_all_rows",
    "jobs",
)
_COMPILER_ARGUMENTS = "compiler arguments"


class _CommandWithCompilerArguments(click.Command):
    """Keeps what follows `--` apart from the sources, which click would mix."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        ctx.meta[_COMPILER_ARGUMENTS] = args[end + 1 :]
        return super().parse_args(ctx, args[:end])


@click.command("compare", cls=_CommandWithCompilerArguments)
@click.argument("sources", nargs=-1, type=common.PATH, metavar="[SOURCE]... [-- ARGS]")
@click.option(
    "--with",
    "named",
    multiple=True,
    required=True,
    metavar="COMPILER",
    help="Such as nvcc:12.8, a range as ptxas:12.4..13.3, or a path. The first is the old one.",
)
@click.option(
    "--compile-commands",
    type=common.PATH,
    help="Compile as this compile_commands.json does: all its CUDA sources, or those named.",
)
@click.option("--arch", multiple=True, help="Such as sm_90 or H100; may be repeated.")
@comparison_options.fail_on_option
@comparison_options.ignore_option
@comparison_options.block_option
@comparison_options.all_option
@comparison_options.markdown_option
@click.option("--run", "command", help="In place of sources: a shell command to run with each.")
@click.option("--metric", metavar="REGEX", help="With --run: also compare its first group's text.")
@click.option(
    "--tolerance",
    type=click.FloatRange(0, 100),
    metavar="PERCENT",
    help="With --metric: numbers this close count as the same.",
)
@click.option(
    "--timeout", type=click.FloatRange(0, min_open=True), help="With --run: seconds for each run."
)
@click.option("--fresh", is_flag=True, help="With --run: do not resume a stopped comparison.")
@click.option("--wheels", type=common.PATH, help="Install from this folder, not from an index.")
@common.jobs_option
@common.json_option
@click.pass_context
def compare_command(
    context: click.Context,
    sources: tuple[Path, ...],
    named: tuple[str, ...],
    compile_commands: Path | None,
    arch: tuple[str, ...],
    fail_on: tuple[str, ...],
    ignore: tuple[str, ...],
    block: int | None,
    show_all_rows: bool,
    as_markdown: bool,
    command: str | None,
    metric: str | None,
    tolerance: float | None,
    timeout: float | None,
    fresh: bool,
    wheels: Path | None,
    jobs: int | None,
    as_json: bool,
) -> None:
    """See what other compilers do to your kernels, or to a command's outcome.

    With sources, it gives each kernel's registers, spills, stack, shared memory, occupancy and code
    size, and needs no GPU. ARGS are the compiler's. With --run, it says at which builds the
    command's outcome changes; status 125 skips a build. A missing compiler is installed.

    \b
    Examples:
      ciq-catalog compare --with nvcc:12.8 --with nvcc:13.3 solver.cu --arch sm_90 -- -O3
      ciq-catalog compare --with ptxas:12.4..13.3 --run 'make -B test'
    """
    _check_usage(context, has_command=command is not None)
    gate = parse_gate(fail_on)
    knowledge = knowledge_for_gate(gate)
    if command is not None:
        pattern = None if metric is None else user_pattern(metric, "--metric")
        experiment = Experiment(command, pattern, (tolerance or 0) / 100, timeout)
        _sweep(experiment, line_up(named, knowledge.releases), wheels, fresh, as_json)
        return
    architectures = [parse_gpu(name) for text in arch for name in text.split(",")]
    arguments = context.meta[_COMPILER_ARGUMENTS]
    compiles = _compiles(sources, compile_commands, arguments, architectures)
    compilers = _obtain(line_up(named, knowledge.releases), wheels)
    old, *others = sides_of_sources(compiles, compilers, knowledge, block, jobs)
    _warn_if_stale(knowledge)
    comparisons = [
        compare_sides(old, new, gate, within_files=True, ignored=ignore) for new in others
    ]
    print_comparisons(comparisons, Style(as_json, as_markdown, show_all_rows))


def _check_usage(context: click.Context, has_command: bool) -> None:
    """Refuse options that belong to the other mode: with sources, or with --run."""
    spellings = {parameter.name: parameter.opts[0] for parameter in context.command.params}
    forbidden = _NEVER_WITH_RUN if has_command else _ONLY_WITH_RUN
    for name in forbidden:
        if context.params[name]:
            relation = "does not go with" if has_command else "needs"
            option = "A SOURCE" if name == "sources" else spellings[name]
            raise click.UsageError(f"{option} {relation} --run.")
    if has_command and context.meta[_COMPILER_ARGUMENTS]:
        raise click.UsageError("With --run, put the whole command in one pair of quotes.")
    if not has_command and not context.params["sources"] and not context.params["compile_commands"]:
        raise click.UsageError("Give a SOURCE, --compile-commands or --run.")
    if context.params["tolerance"] and not context.params["metric"]:
        raise click.UsageError("--tolerance needs --metric.")


def _compiles(
    sources: Sequence[Path],
    database: Path | None,
    arguments: Sequence[str],
    architectures: Sequence[str],
) -> list[Compilation]:
    """List what to compile: the sources themselves, or their commands in a database."""
    if database is None:
        command = NvccCommand.from_arguments(arguments, Path.cwd())
        return list(dict.fromkeys(compiles_of(command, sources, architectures)))
    wanted = {source.resolve() for source in sources}
    compiles = []
    for source, command in commands_in_database(database):
        if not wanted or source.resolve() in wanted:
            compiles += compiles_of(command.adding(*arguments), [source], architectures)
    absent = wanted - {compilation.source.resolve() for compilation in compiles}
    if absent or not compiles:
        what = os.path.relpath(min(absent)) if absent else "any CUDA source"
        raise InputError(
            f"{database} has no nvcc command for {what}. Configure the project again, with CUDA."
        )
    return list(dict.fromkeys(compiles))


def _obtain(lineup: Sequence[RequestedCompiler], wheels: Path | None) -> list[Compiler]:
    """Find or install each compiler."""
    if any(requested.name == "tileiras" for requested in lineup):
        raise InputError("compare takes nvcc, ptxas and NVRTC. For tileiras, `diff` two cubins.")
    announce_installs(lineup)
    return [requested.obtain(wheels) for requested in lineup]


def _warn_if_stale(knowledge: Knowledge) -> None:
    if staleness := knowledge.staleness():
        warn(staleness)


def _sweep(
    experiment: Experiment,
    lineup: Sequence[RequestedCompiler],
    wheels: Path | None,
    fresh: bool,
    as_json: bool,
) -> None:
    """Run the user's command under each compiler, and print the outcomes as they come."""

    def report(outcome: Outcome) -> None:
        write = progress.say if as_json else common.print_text
        write(files.storable(sweep_text.outcome_line(outcome)))

    try:
        result = sweep(experiment, lineup, wheels, fresh, report)
    except KeyboardInterrupt:
        progress.say("The same command goes on from here.")
        raise
    if as_json:
        common.print_json(result)
    else:
        sweep_text.print_summary(result)
    if result.doubts:
        raise click.exceptions.Exit(1)
