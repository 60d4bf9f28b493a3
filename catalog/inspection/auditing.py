"""An audit from start to end: walk the paths, read each file, judge it, and sum up."""

import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path

from catalog.advisories.knowledge import Knowledge
from catalog.base import files, processes
from catalog.base.errors import CatalogError, CompilerError, NotFoundError, StorageError, warn
from catalog.base.keywords import suggestion
from catalog.inspection import coverage, figures, recognising, selection, walking
from catalog.inspection.device_code import DeviceCode, DeviceModule, read_device_code
from catalog.inspection.host_sections import DamagedHostFileError
from catalog.inspection.judging import Judge
from catalog.inspection.own_files import is_own_sample
from catalog.inspection.recipe_search import RecipeSearch
from catalog.inspection.recognising import Marks
from catalog.inspection.report import Binary, Gap, InstalledCompiler, Report
from catalog.inspection.tools import MissingToolError, Tools
from catalog.inspection.walking import Item, Opener, Tree, shown
from catalog.schema.versions import natural_key

_STRAY_CODE = "Some device code is held as data, where cuobjdump does not look."
_LEFT_TO_THE_DRIVER = "it is PTX, which the driver will compile"
_WHY_UNOPENED = {
    "unopened": "Files of this kind are not opened. If it is packed, unpack it.",
    "thin": "A thin archive only names its objects. Audit those: `ar t` lists them.",
    "blank": "It is not a binary, but empty or zero-filled. Build or copy it again.",
    "pointer": "It is not a binary, but a Git LFS pointer. Run `git lfs pull`.",
}


def audit(
    paths: Sequence[Path],
    knowledge: Knowledge,
    *,
    unread_catalogs: Sequence[Gap] = (),
    gpu: str | None = None,
    ignored: Collection[str] = (),
    recipes: Path | None = None,
    strict: bool = False,
    with_figures: bool = False,
) -> Report:
    """Audit some files and folders, or with none this machine and this Python environment.

    `unread_catalogs` has a gap for each catalog that could not be read into `knowledge`.
    """
    known_ids = [advisory.id for advisory in knowledge.advisories]
    if not known_ids:
        raise NotFoundError("No catalog at hand has any advisories. Install ciq-catalog again.")
    for name in sorted(set(ignored) - set(known_ids)):
        warn(
            f"No advisory is called {name!r}, so it ignores nothing. {suggestion(name, known_ids)}"
        )
    recipe_search = RecipeSearch(recipes) if recipes else None
    roots = list(paths) or walking.this_machine()
    tree = walking.walk(roots)
    report = Report(
        date=knowledge.date,
        staleness=knowledge.staleness(),
        paths=list(map(shown, roots)),
        arch=gpu,
        strict=strict,
        files_read=len(tree.files),
        gaps=tree.gaps,
    )
    judge = Judge(knowledge, gpu, strict, ignored)
    with files.scratch_folder(_temporary_folder_outside(tree) / "ciq-audit") as scratch:
        reader = _Reader(report, judge, Tools(tree), scratch, recipe_search, with_figures)
        named = set(paths)
        for path in tree.files:
            reader.read_file(path, is_named=path in named)
    if recipe_search:
        report.recipes = recipe_search.results(is_all_read=reader.is_all_read)
    report.findings = judge.findings()
    report.ways_out = judge.ways_out
    report.ruled_out = judge.ruled_out()
    report.gaps = list(dict.fromkeys([*report.gaps, *judge.gaps]))
    report.gaps += coverage.unchecked_paths(paths, report)
    report.gaps += unread_catalogs
    report.failed = bool(reasons_to_fail(report))
    return report


def reasons_to_fail(report: Report) -> list[str]:
    """Why the exit status is 1, as a count for each cause."""
    wrong_code = []
    for finding in report.findings:
        if finding.advisory.kind == "wrong-code" and not finding.ignored:
            wrong_code.append(finding.certainty)
    recipes = [result.status for result in report.recipes]
    counts = {
        "wrong-code advisories that apply": wrong_code.count("affected"),
        "missing recipes": recipes.count("missing"),
    }
    if report.strict:
        counts["wrong-code advisories that possibly apply"] = wrong_code.count("possibly")
        counts["things not checked"] = len(report.gaps) + recipes.count("could not tell")
    return [f"{cause}: {count}" for cause, count in counts.items() if count]


class _Reader:
    """Reads one file after another into a report."""

    def __init__(
        self,
        report: Report,
        judge: Judge,
        tools: Tools,
        scratch: Path,
        recipe_search: RecipeSearch | None,
        with_figures: bool,
    ) -> None:
        self.is_all_read = not report.gaps
        self._report = report
        self._judge = judge
        self._tools = tools
        self._scratch = scratch
        self._recipe_search = recipe_search
        self._with_figures = with_figures

    def read_file(self, path: Path, is_named: bool) -> None:
        """Audit one file. One that cannot be opened is a gap, or an error if it was named."""
        try:
            for item in Opener(self._scratch).items(path, is_named):
                if isinstance(item, Gap):
                    self._record_unread(item.path, item.reason)
                    continue
                is_the_named_file = is_named and item.path == path
                if is_the_named_file or not is_own_sample(item.name, item.path):
                    self._read_item(item)
        except CatalogError as error:
            if is_named or isinstance(error, MissingToolError | StorageError):
                raise
            self._record_unread(shown(path), str(error))

    def _read_item(self, item: Item) -> None:
        if item.kind in _WHY_UNOPENED:
            self._record_unread(item.name, _WHY_UNOPENED[item.kind])
            return
        marks = Marks()
        if item.kind in ("host", "script"):
            try:
                marks = recognising.marks_in(item.path)
            except DamagedHostFileError as error:
                self._record_unread(item.name, str(error))
                return
            compiler = self._read_compiler(item, marks)
            # A compiler holds device code of its own as data, which is no gap. A library that only
            # has a compiler built in may hold other code as well.
            if marks.has_stray_code and compiler is None:
                self._record_unread(item.name, _STRAY_CODE)
            elif marks.has_stray_code and compiler and compiler.is_built_in:
                owner = f"It may only be part of the {compiler.name} that is built in."
                self._record_unread(item.name, f"{_STRAY_CODE} {owner}")
            if not marks.may_have_device_section:
                return
        with files.scratch_folder(self._scratch / "code") as folder:
            self._read_code(read_device_code(item, marks, self._tools, folder), folder)

    def _read_compiler(self, item: Item, marks: Marks) -> InstalledCompiler | None:
        """Record and judge the compiler that a file is or holds, if there is one."""
        file_name = item.name.rpartition("!")[2]  # without any zips around it
        recognised = recognising.compiler_in(file_name, marks)
        if recognised is None:
            return None
        name, is_built_in = recognised
        # Device code that a library holds as data has version texts too. So if there are several,
        # nothing tells which is the compiler's.
        version = next(iter(marks.builds)) if len(marks.builds) == 1 else None
        compiler = InstalledCompiler(
            path=item.name, name=name, version=version, is_built_in=is_built_in
        )
        self._report.compilers.append(compiler)
        self._judge.judge_compiler(compiler)
        return compiler

    def _read_code(self, device_code: DeviceCode, folder: Path) -> None:
        for problem in device_code.problems:
            self._record_unread(device_code.name, problem)
        if not device_code.modules:
            return
        uncompiled = selection.select(device_code, self._report.arch)
        self._report.binaries.append(
            Binary(device_code.name, [module.code for module in device_code.modules])
        )
        self._report.gaps += _unknown_compiler_gaps(device_code, uncompiled)
        self._judge.judge_code(device_code, uncompiled, self._tools, folder)
        if self._recipe_search:
            self._recipe_search.look_in(device_code, self._tools, folder)
        if self._with_figures:
            selected = [
                module for module in device_code.of_form("cubin") if module.code.is_selected
            ]
            with processes.thread_pool(processes.cores()) as pool:
                successes = list(pool.map(self._add_figures, selected))
                if not all(successes):
                    self._record_unread(device_code.name, "A cubin is damaged, and has no figures.")

    def _add_figures(self, module: DeviceModule) -> bool:
        """Fill in the figures of a cubin's kernels, and return whether that succeeded."""
        try:
            module.code.kernels = figures.kernels_of(module, self._tools)
        except CompilerError:
            return False
        return True

    def _record_unread(self, name: str, reason: str) -> None:
        self.is_all_read = False
        self._report.gaps.append(Gap(name, files.storable(reason)))


def _unknown_compiler_gaps(device_code: DeviceCode, uncompiled: list[DeviceModule]) -> list[Gap]:
    """A gap for each reason why a compiler of a file's code is unknown, with its architectures."""
    causes: dict[str, set[str]] = {}
    for module in device_code.modules:
        cause = module.why_ptxas_is_unknown if module.code.is_selected else None
        if module in uncompiled and module.code.form == "ptx":
            cause = _LEFT_TO_THE_DRIVER
            if not module.code.built_by:
                cause += ", and it does not say which front end wrote it"
        elif module in uncompiled:
            cause = f"it is {module.code.form.upper()}, which a linker or the driver will compile"
        if cause:
            causes.setdefault(cause, set()).add(module.code.architecture)
    gaps = []
    for cause, architectures in causes.items():
        listed = ", ".join(sorted(architectures, key=natural_key))
        gap = Gap(
            device_code.name,
            f"The compiler of code for {listed} is unknown: {cause}.",
            is_unknown_compiler=True,
            names_the_compiler=cause == _LEFT_TO_THE_DRIVER,
        )
        gaps.append(gap)
    return gaps


def _temporary_folder_outside(tree: Tree) -> Path:
    for folder in map(Path, (tempfile.gettempdir(), "/tmp", "/var/tmp")):
        if folder.is_dir() and not tree.holds(folder):
            return folder
    raise StorageError(
        "The temporary folder lies inside what is audited, where nothing is written. Let TMPDIR "
        "name a folder outside it."
    )
