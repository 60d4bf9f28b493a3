"""Which advisories apply to a file's code, or to an installed compiler.

`catalog.advisories` decides every match. This module chooses the questions, and adds the doubts
that come from what a binary does not say.
"""

from collections.abc import Collection, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from catalog.advisories import wording
from catalog.advisories.knowledge import KINDS_BY_GRAVITY, Answer, Knowledge
from catalog.advisories.matching import Match
from catalog.base import limits, progress
from catalog.inspection import choices
from catalog.inspection.device_code import DeviceCode, DeviceModule
from catalog.inspection.instructions import MACHINE_FORMS, InstructionSearch
from catalog.inspection.report import Finding, Gap, InstalledCompiler, Place
from catalog.inspection.tools import INSTALL_COMMAND, Tools
from catalog.schema.advisories import Advisory
from catalog.schema.versions import COMPILERS

_BYTES_SEARCHED_SILENTLY = 2 * limits.MIB  # disassembling this much takes some seconds


class _Case(NamedTuple):
    """A match for one module of code, before its instructions are looked for."""

    module: DeviceModule
    compiler: str
    match: Match

    @property
    def has_machine_form(self) -> bool:
        """Whether disassembling the module could show one of the advisory's instructions."""
        spellings = self.match.advisory.instructions
        return self.module.code.form == "cubin" and any(
            spelling in MACHINE_FORMS for spelling in spellings
        )


class Judge:
    """Gathers the places where each advisory applies, over all the files of an audit."""

    def __init__(
        self, knowledge: Knowledge, gpu: str | None, strict: bool, ignored: Collection[str]
    ) -> None:
        self.gaps: list[Gap] = []
        self.ways_out: dict[str, str] = {}
        self._knowledge = knowledge
        self._answer = cache(knowledge.answer)
        self._gpu = gpu
        self._strict = strict
        self._ignored = ignored
        self._advisories: dict[str, Advisory] = {}
        self._places: dict[str, dict[object, Place]] = {}
        self._searched: set[str] = set()

    def judge_compiler(self, compiler: InstalledCompiler) -> None:
        if compiler.version is None:
            reason = (
                f"Which {compiler.name} it is could not be told. If it is a wrapper, audit the "
                f"program that it runs. Or else run `ciq-catalog show {compiler.name} VERSION`."
            )
            self.gaps.append(Gap(compiler.path, reason))
            return
        answer = self._answer(compiler.name, compiler.version, self._gpu)
        self._check_coverage(answer, compiler.path)
        for match in answer:
            if compiler.is_built_in and compiler.name == "ptxas":
                match = match.with_doubt("it was seen with ptxas, of which this library has a copy")
            if match.advisory.control:
                match = match.with_doubt(f"it needs {wording.choice(match.advisory)}")
            label = f"{compiler.name} {compiler.version}"
            self._record(match, compiler.path, label, self._gpu, is_installed_compiler=True)

    def judge_code(
        self, device_code: DeviceCode, uncompiled: list[DeviceModule], tools: Tools, scratch: Path
    ) -> None:
        """Record the advisories that apply to one file's code, with the kernels concerned."""
        search = InstructionSearch(device_code, tools, scratch)
        cases = self._open_cases(device_code, uncompiled, search)
        disassembled = self._worth_disassembling(cases)
        failed = search.disassemble(disassembled)
        if failed:
            reason = f"nvdisasm is missing, or refused some of its code. Run: {INSTALL_COMMAND}"
            self.gaps.append(Gap(device_code.name, reason))
        for case in cases:
            module, label, match = case
            where = (device_code.name, label, module.code.architecture)
            spellings = match.advisory.instructions
            if not spellings:
                self._record(match, *where)
                continue
            sighting = search.look_for(spellings, module)
            if sighting.having:
                self._record(match, *where).kernels += sighting.having
            if sighting.undecided:
                doubt = f"{' or '.join(spellings)} could not be ruled out"
                if case.has_machine_form and module not in disassembled:
                    doubt += " (only --strict searches so much code)"
                place = self._record(match.with_doubt(doubt), *where)
                place.undecided_kernels += sighting.undecided

    def findings(self) -> list[Finding]:
        """List each advisory once. Wrong code comes first, and within each kind the sure ones."""
        findings = []
        for advisory_id, by_key in self._places.items():
            places = sorted(by_key.values(), key=lambda place: place.certainty != "affected")
            for place in places:
                place.kernels = sorted(set(place.kernels))
                place.undecided_kernels = sorted(set(place.undecided_kernels))
            finding = Finding(
                id=advisory_id,
                certainty=places[0].certainty,
                ignored=advisory_id in self._ignored,
                advisory=self._advisories[advisory_id],
                places=places,
            )
            findings.append(finding)
        return sorted(findings, key=_gravity)

    def ruled_out(self) -> list[str]:
        """List the advisories that matched a build, but whose instruction no kernel has."""
        return sorted(self._searched - self._places.keys())

    def _open_cases(
        self, device_code: DeviceCode, uncompiled: list[DeviceModule], search: InstructionSearch
    ) -> list[_Case]:
        """The matches for a file's code, less those whose instruction is plainly absent."""
        cases = []
        for module in device_code.modules:
            # The driver never compiles PTX whose kernels all have machine code beside it.
            is_spare_ptx = module.code.form != "cubin" and module not in uncompiled
            if not module.code.is_selected or is_spare_ptx:
                continue
            for compiler, match in self._matches(device_code, module):
                if spellings := match.advisory.instructions:
                    self._searched.add(match.id)
                    if search.is_absent(spellings, module):
                        continue
                cases.append(_Case(module, compiler, match))
        return cases

    def _matches(
        self, device_code: DeviceCode, module: DeviceModule
    ) -> Iterator[tuple[str, Match]]:
        """The advisories of the builds that made a module, each with that compiler's name."""
        code = module.code
        is_only_linker_known = not code.built_by and code.linked_by
        versions = code.built_by or module.likely_front_ends
        if not versions and code.linked_by:
            versions = [code.linked_by]
        for version in versions:
            self._check_coverage(self._answer("nvcc", version, code.architecture), device_code.name)
            if code.form == "ptx":
                tool = "front end"
                matches = self._matches_for_ptx(
                    version, code.architecture, device_code.is_from_nvcc
                )
            elif device_code.is_from_nvcc:
                tool = "nvcc"
                matches = list(self._answer("nvcc", version, code.architecture))
            else:
                tool = "ptxas"
                matches = self._matches_for_bare_cubin(version, code.architecture)
            for match in matches:
                if match.kind == "crash":  # the code exists, so the compiler did not crash on it
                    continue
                if is_only_linker_known:
                    tool = "nvlink"
                    match = match.with_doubt("only the version of its linker is known")
                if module.likely_front_ends:
                    match = match.with_doubt("its front end is a guess from the code beside it")
                if settled := choices.settle(match, module.command_line):
                    yield f"{tool} {version}", settled

    def _matches_for_bare_cubin(self, version: str, architecture: str) -> list[Match]:
        """Match a cubin whose front end is unknown, and may be of the same version as its ptxas."""
        matches = {match.id: match for match in self._answer("ptxas", version, architecture)}
        for match in self._matches_naming_a_front_end(version, architecture):
            matches.setdefault(match.id, match.with_doubt("its front end is not known"))
        return list(matches.values())

    def _matches_for_ptx(self, version: str, architecture: str, is_nvcc: bool) -> list[Match]:
        """Match PTX, which no fault of ptxas can have touched yet."""
        matches: dict[str, Match] = {}
        for match in self._matches_naming_a_front_end(version, architecture):
            if is_nvcc and "nvcc" not in match.advisory.compilers:
                continue
            if match.advisory.stage == "unknown":
                match = match.with_doubt("the stage at fault is not known, and this is only PTX")
            elif "nvcc" not in match.advisory.compilers:
                match = match.with_doubt("PTX does not say whether NVRTC wrote it")
            if match.advisory.stage != "ptxas":
                matches.setdefault(match.id, match)
        return list(matches.values())

    def _matches_naming_a_front_end(self, version: str, architecture: str) -> Iterator[Match]:
        for name in ("nvcc", "nvrtc"):
            answer = self._answer(name, version, architecture)
            yield from (match for match in answer if name in match.advisory.compilers)

    def _worth_disassembling(self, cases: list[_Case]) -> list[DeviceModule]:
        """Choose the cubins to disassemble, among those whose machine code can settle a match.

        Disassembly takes an hour for the largest libraries. So without --strict, past one limit it
        is done only for matches that can fail the audit. Past a second, it is skipped if the audit
        fails anyway. A match that is left unsettled is reported as "possibly".
        """
        searchable = [case for case in cases if case.has_machine_form]
        if _bytes_of(searchable) > limits.OPTIONAL_DISASSEMBLY_BYTES and not self._strict:
            searchable = [case for case in searchable if self._would_fail(case.match)]
            needing_no_search = [case for case in cases if not case.match.advisory.instructions]
            fails_anyway = any(self._would_fail(case.match) for case in needing_no_search)
            if fails_anyway and _bytes_of(searchable) > limits.DISASSEMBLY_BYTES:
                return []
        if _bytes_of(searchable) > _BYTES_SEARCHED_SILENTLY:
            megabytes = _bytes_of(searchable) // limits.MIB
            advice = "" if self._gpu else " --arch narrows that."
            progress.say(f"Searching {megabytes} MiB of code for instructions.{advice}")
        return list(dict.fromkeys(case.module for case in searchable))

    def _would_fail(self, match: Match) -> bool:
        """Whether a match makes the audit exit with 1 even without --strict."""
        return match.is_sure_wrong_code and match.id not in self._ignored

    def _check_coverage(self, answer: Answer, path: str) -> None:
        if not answer.is_covered:
            reason = f"The advisories do not know version {answer.version}, so they may lack some."
            self.gaps.append(Gap(path, reason, is_unknown_compiler=True, names_the_compiler=True))

    def _record(
        self,
        match: Match,
        path: str,
        compiler: str,
        architecture: str | None,
        is_installed_compiler: bool = False,
    ) -> Place:
        """Record that an advisory applies somewhere, and return that place to add kernels to."""
        # Catalogs may differ on one id, and a milder kind must not hide wrong code found elsewhere.
        forms = (match.advisory, self._advisories.get(match.id, match.advisory))
        self._advisories[match.id] = max(
            forms, key=lambda form: (form.kind == "wrong-code", form.revision)
        )
        place = Place(
            path=path,
            compiler=compiler,
            architecture=architecture,
            is_installed_compiler=is_installed_compiler,
            certainty=match.certainty,
            doubts=match.doubts,
        )
        key = (path, compiler, architecture, is_installed_compiler, match.doubts)
        if self._would_fail(match):
            self._add_way_out(compiler)
        return self._places.setdefault(match.id, {}).setdefault(key, place)

    def _add_way_out(self, compiler: str) -> None:
        """Record which build to move to from a compiler such as `ptxas 12.8.93`, given a GPU."""
        name, _, version = compiler.rpartition(" ")
        if self._gpu is None or name not in COMPILERS or compiler in self.ways_out:
            return
        if sentence := wording.way_out(self._knowledge.about(name, version, self._gpu)):
            self.ways_out[compiler] = sentence


def _bytes_of(cases: list[_Case]) -> int:
    paths = {case.module.path for case in cases}
    return sum(path.stat().st_size for path in paths if path)


def _gravity(finding: Finding) -> tuple[int, bool, str]:
    kind = KINDS_BY_GRAVITY.index(finding.advisory.kind)
    return kind, finding.certainty != "affected", finding.id
