"""A side of a comparison from sources, which are compiled to machine code and no further."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from catalog.advisories.knowledge import Knowledge
from catalog.advisories.matching import Match
from catalog.base import files, processes, progress, settings
from catalog.base.errors import CatalogError, CompilerError
from catalog.code.cubin import Cubin
from catalog.code.ptx import Module
from catalog.compilers.compiler import Compiler
from catalog.compilers.output import Output
from catalog.compilers.ptxas import UsageLog
from catalog.inspection.comparison.compiling import Compilation, CompileRunner
from catalog.inspection.comparison.refusals import RefusalFinder
from catalog.inspection.comparison.sides import Failure, KernelFigures, Side, occupancy_percent

_COMPLAINT = re.compile(r"(?im)^.*\b(?:error|fatal)\b.*$")
_MISSING_HEADER = "No such file or directory"
_WHERE_HEADERS_ARE = (
    "A compiler that ciq-catalog installed has only CUDA's core headers. To take the rest from "
    "your toolkit, end the command with: -- -Xcompiler -idirafter,/usr/local/cuda/include"
)
_BEFORE_THE_LINK = (
    "With -rdc, these figures lack the callees' registers, and all that is called in other files. "
    "`ciq-catalog diff` on the two linked programs counts those."
)


@dataclass
class _Outcome:
    """What one compile gave: its kernels, or why it has none."""

    kernels: list[KernelFigures]
    failure: Failure | None = None
    # The ids of the wrong-code advisories that surely apply, and whose instruction its PTX has.
    sighted: set[str] = field(default_factory=set)


def sides_of_sources(
    compiles: Sequence[Compilation],
    compilers: Sequence[Compiler],
    knowledge: Knowledge,
    block: int | None,
    jobs: int | None,
) -> list[Side]:
    """Do every compile with every compiler. One that fails is reported, and the rest go on."""
    runner = CompileRunner()
    finders = [RefusalFinder(compiler, runner) for compiler in compilers]
    total = len(compiles) * len(compilers)
    sides = []
    with (
        progress.bar(f"Running {total} compiles", total) as advance,
        processes.thread_pool(jobs or processes.cores()) as pool,
    ):
        pending = {}
        for finder in finders:
            pending[finder] = [
                pool.submit(_compile, compilation, finder, knowledge, block)
                for compilation in compiles
            ]
        for finder, futures in pending.items():
            side = Side(name=str(finder.compiler), advisories_date=knowledge.date)
            sighted: set[str] = set()
            for future in futures:
                outcome = future.result()
                side.kernels += outcome.kernels
                sighted |= outcome.sighted
                if outcome.failure:
                    side.failures.append(outcome.failure)
                advance(1)
            side.refusals = finder.refusals()
            _add_advisories(side, finder.compiler, compiles, knowledge, sighted)
            sides.append(side)
    for side, compiler in zip(sides, compilers, strict=True):
        side.notes += runner.notes_on(compiler, compiles)
        is_ours = compiler.path.resolve().is_relative_to(settings.toolchain_folder().resolve())
        if is_ours and any(_MISSING_HEADER in failure.reason for failure in side.failures):
            side.notes.append(_WHERE_HEADERS_ARE)
    if any(compilation.is_relocatable for compilation in compiles):
        sides[-1].notes.append(_BEFORE_THE_LINK)
    return sides


def _compile(
    compilation: Compilation, finder: RefusalFinder, knowledge: Knowledge, block: int | None
) -> _Outcome:
    """Compile as the user does, or else without the flags that the compiler refuses."""
    try:
        output = finder.runner.compile(finder.compiler, compilation)
        if not output.finished.ok:
            acceptable = finder.without_refused(compilation)
            if acceptable is None:  # its architecture is refused, which the finder reports
                return _Outcome([])
            if acceptable != compilation:
                compilation = acceptable
                output = finder.runner.compile(finder.compiler, compilation)
        kernels = _kernels_in(output, compilation, block)
        return _Outcome(kernels, sighted=_sighted_advisories(compilation, finder, knowledge))
    except CatalogError as error:
        complaint = _COMPLAINT.search(str(error))
        reason = complaint[0].strip() if complaint else str(error)
        return _Outcome([], Failure(_shown(compilation.source), compilation.architecture, reason))


def _kernels_in(output: Output, compilation: Compilation, block: int | None) -> list[KernelFigures]:
    if not output.finished.ok and (complaint := _COMPLAINT.search(output.log)):
        # The first error is the cause, and `output.checked` would quote only the end of the log.
        raise CompilerError(complaint[0])
    cubin = Cubin(output.checked())
    log = UsageLog(output.log)
    kernels = []
    for symbol in cubin.kernels:
        usage = log.detailed_usage(symbol, cubin)
        figures = KernelFigures(
            symbol=symbol,
            architecture=compilation.architecture,
            file=_shown(compilation.source),
            registers=usage.registers,
            spill_stores=usage.spill_stores,
            spill_loads=usage.spill_loads,
            stack=usage.stack_bytes,
            shared=usage.shared_bytes,
            callees_spills=usage.callees_spill_bytes,
            callees_stack=usage.callees_stack_bytes,
            code_size=cubin.code_size(symbol),
            occupancy=occupancy_percent(
                compilation.architecture, usage.registers, usage.shared_bytes, block
            ),
        )
        kernels.append(figures)
    return kernels


def _sighted_advisories(
    compilation: Compilation, finder: RefusalFinder, knowledge: Knowledge
) -> set[str]:
    """Search a compile's PTX for the instructions of the advisories that could fail a gate."""
    compiler = finder.compiler
    tool = _tool_that_runs(compiler, compilation)
    wanted = {}
    for match in knowledge.answer(tool, compiler.build, compilation.architecture):
        if match.is_sure_wrong_code and match.advisory.instructions:
            wanted[match.id] = match.advisory.instructions
    ptx = finder.runner.ptx(compiler, compilation) if wanted else None
    if ptx is None:
        return set()
    functions = Module(ptx).functions.values()
    sighted = set()
    for advisory_id, spellings in wanted.items():
        if any(function.has_instruction(spellings) for function in functions):
            sighted.add(advisory_id)
    return sighted


def _add_advisories(
    side: Side,
    compiler: Compiler,
    compiles: Sequence[Compilation],
    knowledge: Knowledge,
    sighted: Collection[str],
) -> None:
    """Give a side its compiler's advisories, each with its surest match on any architecture."""
    surest: dict[str, Match] = {}
    is_covered = True
    runs = {(_tool_that_runs(compiler, each), each.architecture) for each in compiles}
    for tool, architecture in sorted(runs):
        answer = knowledge.answer(tool, compiler.build, architecture)
        is_covered = answer.is_covered
        for match in answer:
            needed = match.advisory.instructions
            if needed and match.id not in sighted:
                match = match.with_doubt(f"it needs {' or '.join(needed)}")
            if match.id not in surest or match.certainty == "affected":
                surest[match.id] = match
    side.advisories = list(surest.values())
    if not is_covered:
        side.is_known_to_advisories = False
        side.notes.append("The advisories do not know this version.")


def _tool_that_runs(compiler: Compiler, compilation: Compilation) -> str:
    """The compiler's name, or `ptxas` where nvcc is given PTX and so skips its front end."""
    return "ptxas" if compiler.name == "nvcc" and compilation.is_ptx else compiler.name


def _shown(source: Path) -> str:
    is_below = source.is_relative_to(Path.cwd())
    return files.storable(str(source.relative_to(Path.cwd()) if is_below else source))
