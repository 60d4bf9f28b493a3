"""An `[[advisory]]` in catalog.toml, and the mistakes that would make it match nothing.

An advisory that matches nothing is a false all-clear for everyone who trusts the catalog, so such a
mistake is refused before anything is built.
"""

from collections.abc import Collection, Iterable, Iterator
from typing import Annotated

import msgspec
from msgspec.structs import force_setattr

from catalog.advisories.knowledge import parse_gpu
from catalog.advisories.matching import match
from catalog.advisories.releases import Releases, is_build, number_of
from catalog.base.errors import InputError, warn
from catalog.base.keywords import suggestion
from catalog.code.ptx.effects import ALL_OPCODES
from catalog.code.ptx.qualifiers import named_qualifiers, takes_qualifier
from catalog.controls.registry import definitions
from catalog.schema import gpus
from catalog.schema.advisories import Advisory
from catalog.schema.documents import spell
from catalog.schema.versions import COMPILERS, capability, minor_version, parse_version

_Texts = Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]


class PlannedAdvisory(Advisory, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """An advisory as people type it. A misspelt key is an error here, unlike in a published one."""

    compilers: _Texts
    builds: _Texts
    fixed_in: str | None = None
    unaffected: tuple[str, ...] = ()
    architectures: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        force_setattr(self, "compilers", tuple(map(_parse_compiler, self.compilers)))
        force_setattr(self, "builds", tuple(map(_parse_range, self.builds)))
        force_setattr(self, "unaffected", tuple(map(_parse_range, self.unaffected)))
        force_setattr(self, "architectures", tuple(map(parse_gpu, self.architectures)))
        if self.fixed_in is not None:
            force_setattr(self, "fixed_in", parse_version(self.fixed_in))
        self._check_choice()
        for instruction in self.instructions:
            _check_instruction(instruction)

    def _check_choice(self) -> None:
        """Refuse a control or a value that controls.toml does not describe."""
        if self.control is None:
            if self.values:
                raise ValueError(f"the advisory {self.id} has values, and names no control")
            return
        if self.control not in definitions():
            raise ValueError(
                f"{self.control!r} is not a control. {suggestion(self.control, definitions())}"
            )
        for value in self.values:
            if not definitions()[self.control].fits(value):
                raise ValueError(
                    f"the advisory {self.id} gives {self.control} a value that it lacks: "
                    f"{spell(value)}"
                )


def _check_instruction(spelling: str) -> None:
    """Refuse an instruction, such as `cp.async.bulk`, with a misspelt opcode or qualifier."""
    opcode, *qualifiers = spelling.split(".")
    if opcode not in ALL_OPCODES:
        raise ValueError(f"{opcode!r} is not a PTX instruction. {suggestion(opcode, ALL_OPCODES)}")
    for qualifier in qualifiers:
        if not takes_qualifier(opcode, qualifier):
            known = named_qualifiers(opcode) or ["the types, such as b32"]
            raise ValueError(
                f"{qualifier!r} is no known qualifier of {opcode}. {suggestion(qualifier, known)} "
                "If it is new in PTX, leave it out: the advisory then covers more kernels."
            )


def _parse_compiler(text: str) -> str:
    name = text.strip().lower()
    if name not in COMPILERS:
        raise ValueError(f"{text!r} is not one of {', '.join(COMPILERS)}")
    return name


def _parse_range(text: str) -> str:
    """One version, or `A..B` with at most one end left open, in its stored spelling."""
    first, dots, last = text.partition("..")
    if not dots or not (first + last).strip():
        return parse_version(text)
    return "..".join(parse_version(end) if end.strip() else "" for end in (first, last))


def check_advisories(
    advisories: Iterable[Advisory], releases: Releases, own_versions: Collection[str]
) -> None:
    """Raise one error that names every mistake.

    `own_versions` are those of the release that is being built, which NVIDIA's table may lack.
    """
    problems = []
    for advisory in advisories:
        if not advisory.withdrawn:
            mistakes = _Review(advisory, releases, own_versions).mistakes()
            problems += [f"\n  - {advisory.id}: {mistake}" for mistake in mistakes]
    if problems:
        raise InputError(
            f"An advisory would not match what it should:{''.join(problems)}\nCorrect it. A real "
            "build that the catalog lacks, of a minor version that it knows, can be given as a "
            'range: "12.4.120..12.4.120".'
        )


class _Review:
    """The check of one advisory against the builds that exist."""

    def __init__(
        self, advisory: Advisory, releases: Releases, own_versions: Collection[str]
    ) -> None:
        self._advisory = advisory
        self._releases = releases
        self._compiler = advisory.compilers[0]
        self._known_versions = {*own_versions, *(release.name for release in releases.table)}
        for compiler in advisory.compilers:
            self._known_versions.update(releases.all_builds(compiler))
        self._known_versions |= set(map(minor_version, self._known_versions))

    def mistakes(self) -> list[str]:
        """The mistakes of the first kind that has any, since later checks rely on earlier ones.

        An unknown version in `unaffected` or `fixed_in` hides no fault, and is only warned of.
        """
        advisory = self._advisory
        cleared = list(advisory.unaffected)
        if advisory.fixed_in:
            cleared.append(advisory.fixed_in)
        for versions in cleared:
            for mistake in self._mistakes_in(versions):
                warn(f"In the advisory {advisory.id}, {mistake}.")

        mistakes: list[str] = []
        for versions in advisory.builds:
            mistakes += self._mistakes_in(versions)
        if not mistakes:
            mistakes = list(self._missing_compilers())
        if not mistakes:
            mistakes = [*self._contradictions(), *self._missing_architectures()]
        return mistakes

    def _missing_compilers(self) -> Iterator[str]:
        """Yield a version that has none of the compilers, or each compiler that no version has."""
        advisory = self._advisory
        for versions in advisory.builds:
            if not any(self._existed(name, versions) for name in advisory.compilers):
                yield f"{versions} has no {' or '.join(advisory.compilers)}"
                return
        for compiler in advisory.compilers:
            if not any(self._existed(compiler, versions) for versions in advisory.builds):
                yield f"none of its builds has {compiler}"

    def _existed(self, compiler: str, versions: str) -> bool:
        """Whether CUDA had a compiler by the end of a version or a range."""
        first_build = self._releases.all_builds(compiler)[0]
        if self._releases.release_of(compiler, first_build) == self._releases.table[0].name:
            return True  # the table's first release has it, so earlier ones may too
        _, highest = self._releases.bounds(compiler, versions)
        return highest[:2] >= number_of(first_build)[:2]

    def _mistakes_in(self, versions: str) -> Iterator[str]:
        """Yield what is wrong with one version or range: an unknown end, or swapped ends."""
        first, is_range, last = versions.partition("..")
        for version in filter(None, (first, last)):
            # The end of a range need not be a build that we know, as long as its CUDA version is.
            required = minor_version(version) if is_range and is_build(version) else version
            is_before_table = number_of(version)[:2] < number_of(self._releases.table[0].name)[:2]
            if required not in self._known_versions and not is_before_table:
                yield f"{version} is no known build or release{self._builds_near(version)}"
        lowest, highest = self._releases.bounds(self._compiler, versions)
        if lowest > highest:
            yield f"the range {versions} ends before it starts"

    def _builds_near(self, version: str) -> str:
        """A hint that lists the known builds of the same minor version, or else nothing."""
        minor = minor_version(version)
        builds = self._releases.builds_of(self._compiler, minor)
        return f" ({self._compiler} {minor} has {', '.join(builds)})" if builds else ""

    def _contradictions(self) -> Iterator[str]:
        """Yield each entry of `builds` that `fixed_in` or `unaffected` cancels entirely."""
        advisory = self._advisory
        for versions in advisory.builds:
            candidates = self._builds_in(versions)
            if not match(advisory, self._compiler, candidates, None, self._releases):
                yield f"{versions} is listed in `builds`, but `fixed_in` or `unaffected` clears it"

    def _builds_in(self, versions: str) -> list[str]:
        """The known builds in a version or a range, or else a stand-in for its first."""
        lowest, highest = self._releases.bounds(self._compiler, versions)
        known = self._releases.all_builds(self._compiler)
        inside = [build for build in known if lowest <= number_of(build) <= highest]
        if inside:
            return inside
        padded = (*lowest, 0, 0)[:3]
        return [".".join(map(str, padded))]

    def _missing_architectures(self) -> Iterator[str]:
        builds = []
        for versions in self._advisory.builds:
            builds += self._builds_in(versions)
        for architecture in self._advisory.architectures:
            if not any(gpus.compiles_for(build, capability(architecture)) for build in builds):
                yield f"none of its builds compiles for {architecture}"
