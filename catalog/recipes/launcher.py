"""`exec`: run an ordinary nvcc command step by step, with recipes applied at its ptxas steps."""

import re
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from catalog.base import files, processes, progress, settings
from catalog.base.errors import CompilerError
from catalog.compilers import nvcc
from catalog.compilers.build import Unit
from catalog.compilers.commands import Command
from catalog.compilers.discovery import find, ptxas_for
from catalog.recipes import handover
from catalog.recipes.injection import Miss, inject, report, report_drift
from catalog.recipes.matching import Matcher
from catalog.schema.recipe import Recipe, read_recipes

_DEPENDENCY_STEP = re.compile(r"-- Filter Dependencies -- > (.*)")
_NOT_A_BUILD = {"--dryrun", "-dryrun", "--version", "-V", "--help", "-h"}


class _StepFailed(Exception):
    def __init__(self, finished: processes.Finished) -> None:
        self.finished = finished


def launch(recipes_path: Path, words: Sequence[str], strict: bool) -> int:
    """Run the command, and return its exit status."""
    if words[0] == "nvcc" and not shutil.which("nvcc"):  # `toolchain install` changes no PATH
        words = [str(find("nvcc").path), *words[1:]]
    command, recipes = Command(words, Path.cwd()), read_recipes(recipes_path)
    folder = settings.tuning_folder()
    request = handover.read_request(folder) if folder else None
    if folder and request and Path(request.source) in command.sources:
        recipes = {folder / "candidate.json": request.recipe} if request.recipe else {}
        replay = _Replay(command, recipes, [recipes_path], strict=True, is_candidate=True)
        status = replay.run()
        fingerprint = next(iter(replay.fingerprints.values()), None)
        handover.send_receipt(folder, handover.Receipt(list(words), str(command.cwd), fingerprint))
        return status
    watched = list(dict.fromkeys([recipes_path, *recipes]))
    while True:
        try:
            return _Replay(command, recipes, watched, strict).run()
        except Miss as miss:
            report(str(miss), strict)
            del recipes[miss.path]


def build_candidate(words: Sequence[str], path: Path, recipe: Recipe, cwd: Path | None) -> None:
    """For the tuner: the same, in silence, and any failure is an error."""
    replay = _Replay(
        Command(words, cwd or Path.cwd()), {path: recipe}, [], True, is_candidate=True, quiet=True
    )
    if replay.run():
        raise CompilerError(f"nvcc failed:\n{replay.log[-4000:]}")


@dataclass
class _Replay:
    command: Command
    recipes: dict[Path, Recipe]
    watched: list[Path]  # added to the dependency file, so that editing a recipe rebuilds
    strict: bool
    is_candidate: bool = False
    quiet: bool = False
    log: str = ""
    fingerprints: dict[Path, str] = field(default_factory=dict)

    def run(self) -> int:
        try:
            with files.scratch_folder() as scratch:
                if plan := self._plan([], scratch):
                    self._replay(plan, scratch)
                else:
                    self._run(self.command.words, {})
        except _StepFailed as failure:
            status = failure.finished.status or 1
            return 128 - status if status < 0 else status
        return 0

    def _plan(self, flags: list[str], scratch: Path) -> nvcc.Plan | None:
        """The steps, if this is nvcc compiling device code."""
        words = self.command.words
        if (
            _NOT_A_BUILD.isdisjoint(words)
            and self.command.sources
            and Path(words[0]).name.startswith("nvcc")
        ):
            with suppress(CompilerError):  # passed through, nvcc explains its own errors best
                plan = nvcc.plan([*words, *flags], scratch, self.command.cwd)
                return (
                    plan
                    if any(re.match(r'\S*(cicc|ptxas)"? ', step) for step in plan.steps)
                    else None
                )
        return None

    def _replay(self, plan: nvcc.Plan, scratch: Path) -> None:
        targets = [step.architecture for step in map(nvcc.ptxas_step, plan.steps) if step]
        names = None if self.is_candidate else {source.name for source in self.command.sources}
        matcher, remaining = Matcher(self.recipes, names, targets), len(targets)
        if matcher.frontend_flags:
            plan = self._plan(matcher.frontend_flags, scratch) or plan
        for line in plan.steps:
            matched = {}
            if step := nvcc.ptxas_step(line):
                text = (self.command.cwd / step.source).read_text(errors="replace")
                unit = Unit(text, step.architecture, step.arguments)
                matched, remaining = matcher.match(unit), remaining - 1
                if not remaining:  # before any output exists, or a failed build would look done
                    matcher.check_all_found()
            if step and step.output and matched:
                files.write_bytes(self.command.cwd / step.output, self._inject(matched, unit))
            elif rule := _DEPENDENCY_STEP.fullmatch(line):
                self._write_dependencies(
                    self.command.cwd / rule[1].strip().strip('"'), matcher.frontend_flags
                )
            else:
                # nvcc removes files that may not exist.
                self._run(["sh", "-c", re.sub(r"^rm ", "rm -f ", line)], plan.environment)

    def _inject(self, matched: dict[Path, Recipe], unit: Unit) -> bytes:
        compiler = find("nvcc", given=Path(self.command.words[0]))
        injected = inject(matched, unit, compiler.tool, ptxas_for(compiler))
        self.fingerprints |= injected.fingerprints
        if not self.is_candidate:
            report_drift(matched, injected, self.strict)
            verbose = not {"-v", "--verbose"}.isdisjoint(unit.ptxas_arguments)
            sys.stderr.writelines(
                line for line in injected.log.splitlines(True) if verbose or "warning" in line
            )
            for path, recipe in matched.items():
                progress.say(
                    f"ciq-catalog: applied {path} to {recipe.kernel or 'every kernel'} "
                    f"({unit.architecture})"
                )
        return injected.cubin

    def _write_dependencies(self, path: Path, flags: list[str]) -> None:
        """nvcc does this step inside itself, so it cannot be replayed."""
        with files.scratch_folder() as scratch:
            self._run(
                [*self.command.dependency_command(), *flags, "-o", str(scratch / "rules")], {}
            )
            rules = (scratch / "rules").read_text(errors="surrogateescape")
        ours = [
            re.sub(r"([ #])", r"\\\1", str(p.absolute())).replace("$", "$$") for p in self.watched
        ]
        rule, rest = re.split(r"(?<!\\)\n", rules + "\n", maxsplit=1)
        # With a rule of its own, a deleted recipe does not stop make.
        text = (
            " \\\n    ".join([rule, *ours]) + f"\n{rest}" + "".join(f"{name}:\n" for name in ours)
        )
        files.write_bytes(path, text.encode(errors="surrogateescape"))

    def _run(self, words: Sequence[str], environment: dict[str, str]) -> None:
        finished = processes.run(
            words, cwd=self.command.cwd, env=environment, timeout=None, attached=not self.quiet
        )
        self.log += finished.output
        if not finished.ok:
            raise _StepFailed(finished)
