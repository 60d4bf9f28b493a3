"""Translates between CUDA's releases, such as 12.8.1, and compilers' builds, such as 12.8.93."""

from collections.abc import Iterable
from functools import cache, lru_cache
from pathlib import Path

import msgspec

from catalog.schema.advisories import CudaRelease
from catalog.schema.versions import is_within, minor_version

PACKAGED_TABLE = Path(__file__).with_name("cuda_releases.json")

Number = tuple[int, ...]  # a version in a form that can be compared, such as (12, 8, 93)
_HIGHEST_UPDATE = 9  # in 12.8.N, a larger N is the number of a build
_UNBOUNDED = 10**9  # higher than any part of a real version


@lru_cache(maxsize=4096)
def number_of(version: str) -> Number:
    return tuple(map(int, version.split(".")))


@lru_cache(maxsize=4096)
def is_build(version: str) -> bool:
    """Whether a version is an exact build, and neither a release nor a minor version."""
    number = number_of(version)
    return len(number) == 3 and number[2] > _HIGHEST_UPDATE


class Releases:
    """CUDA's releases: the table in this package, and whatever later catalogs add to it."""

    def __init__(self, later: Iterable[CudaRelease] = ()) -> None:
        by_name = {release.name: release for release in (*_packaged_releases(), *later)}
        self.table = tuple(sorted(by_name.values(), key=lambda release: number_of(release.name)))
        self._by_name = by_name

    def all_builds(self, compiler: str) -> list[str]:
        """Every known build of a compiler, the oldest first."""
        builds = {build for release in self.table for build in _builds_in(release, compiler)}
        return sorted(builds, key=number_of)

    def builds_of(self, compiler: str, version: str) -> list[str]:
        """List the builds that a version may stand for, oldest first. The list may be empty."""
        if is_build(version):
            return [version]
        if version in self._by_name:
            return list(_builds_in(self._by_name[version], compiler))
        minor = minor_version(version)
        return [build for build in self.all_builds(compiler) if is_within(build, minor)]

    def is_release(self, version: str) -> bool:
        return version in self._by_name

    def is_unknown_update(self, version: str) -> bool:
        """Whether a version is like 12.8.7, for CUDA 12.8 Update 7, but is not in the table."""
        return version.count(".") == 2 and not is_build(version) and not self.is_release(version)

    def exact_build(self, compiler: str, version: str) -> str:
        """The build of a known release, as 12.8.93 for 12.8.1. Any other version stays as it is."""
        builds = self.builds_of(compiler, version) if self.is_release(version) else []
        return builds[-1] if builds else version

    def release_of(self, compiler: str, build: str) -> str | None:
        """The first release that has a build."""
        holding = (release.name for release in self.table if build in _builds_in(release, compiler))
        return next(holding, None)

    def first_build_with_fix(self, compiler: str, fixed_in: str) -> Number:
        """Return the lowest build that surely has a fix which came with the version `fixed_in`."""
        lowest, highest = self.bounds(compiler, fixed_in)
        if self.is_unknown_update(fixed_in):
            # Only update 0 is sure to come before every build of its minor version.
            return lowest if number_of(fixed_in)[2] == 0 else highest
        # A release may be listed with two builds, of which the earlier is also in the release
        # before it. Only the later one is sure to have the fix.
        has_listed_builds = self.is_release(fixed_in) and bool(self.builds_of(compiler, fixed_in))
        return highest if has_listed_builds else lowest

    def sure_bounds(self, compiler: str, versions: str) -> tuple[Number, Number]:
        """Like `bounds`, for only the builds that are surely meant.

        If there are none, the first number is above the last.
        """
        first, is_range, last = versions.partition("..")
        last = last if is_range else first
        lowest, highest = self.bounds(compiler, versions)
        if first:
            lowest = self.first_build_with_fix(compiler, first)
        if self.is_unknown_update(last):
            highest = number_of(minor_version(last))  # below every build of that minor version
        return lowest, highest

    def bounds(self, compiler: str, versions: str) -> tuple[Number, Number]:
        """The first and the last build number that a version or a range `A..B` may take in."""
        first, is_range, last = versions.partition("..")
        if is_range:
            lowest = self.bounds(compiler, first)[0] if first else (0,)
            highest = self.bounds(compiler, last)[1] if last else (_UNBOUNDED,)
            return lowest, highest
        is_exact = is_build(versions) or self.is_release(versions)
        if is_exact and (builds := self.builds_of(compiler, versions)):
            return number_of(builds[0]), number_of(builds[-1])
        minor = number_of(minor_version(versions))
        return (*minor, 0), (*minor, _UNBOUNDED)


def _builds_in(release: CudaRelease, compiler: str) -> tuple[str, ...]:
    # ptxas is part of nvcc's package, and has its number.
    return release.builds.get("nvcc" if compiler == "ptxas" else compiler, ())


@cache
def _packaged_releases() -> tuple[CudaRelease, ...]:
    return msgspec.json.decode(PACKAGED_TABLE.read_bytes(), type=tuple[CudaRelease, ...])
