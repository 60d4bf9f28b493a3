"""The versions and GPUs that a visitor can choose, under the names that people know them by."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from catalog.advisories.knowledge import parse_gpu
from catalog.advisories.releases import Releases
from catalog.schema import gpus
from catalog.schema.space import StoredSpace
from catalog.schema.versions import COMPILERS, family, is_version, minor_version, natural_key

ANY_GPU = "any"
# Only the names are here. Which architecture each one has is for `parse_gpu` to say.
_PRODUCTS = (
    "K80, P100, P4, P40, GTX 1060, GTX 1070, GTX 1080, V100, Titan V, T4, GTX 1650, GTX 1660, "
    "RTX 2060, RTX 2070, RTX 2080, A30, A100, A800, A10, A10G, A40, RTX A4000, RTX A5000, "
    "RTX A6000, RTX 3050, RTX 3060, RTX 3070, RTX 3080, RTX 3090, Jetson Orin, L4, L20, L40, L40S, "
    "RTX 4060, RTX 4070, RTX 4080, RTX 4090, RTX 6000 Ada, H20, H100, H200, H800, GH200, B100, "
    "B200, GB200, B300, GB300, Jetson Thor, RTX 5060, RTX 5070, RTX 5080, RTX 5090, RTX PRO 6000, "
    "GB10, DGX Spark"
)
_GENERATIONS = {
    "sm_30": "Kepler",
    "sm_50": "Maxwell",
    "sm_60": "Pascal",
    "sm_70": "Volta",
    "sm_75": "Turing",
    "sm_80": "Ampere",
    "sm_89": "Ada",
    "sm_90": "Hopper",
    "sm_100": "Blackwell",
    "sm_110": "Blackwell",
    "sm_120": "Blackwell",
}
# `family` counts sm_107 with sm_100, as the advisories need. It is not to be labelled Blackwell.
_WITHOUT_GENERATION = {"sm_107"}


class Gpu(NamedTuple):
    """An architecture, with its generation's name and some products that have it."""

    architecture: str
    generation: str
    products: list[str]


class Version(NamedTuple):
    """A minor version, a release or a build of one compiler."""

    name: str
    builds: list[str]  # that it may stand for
    label: str
    space: StoredSpace | None  # the one that the client would take for it
    is_probed: bool  # False if that space was probed from another build


@cache
def all_gpus() -> list[Gpu]:
    """Every architecture that some compiler has, the newest first."""
    products: dict[str, list[str]] = {}
    for product in _PRODUCTS.split(", "):
        products.setdefault(parse_gpu(product), []).append(product)
    newest_first = []
    for capability in sorted(gpus.CAPABILITIES, reverse=True):
        name = f"sm_{capability}"
        generation = "" if name in _WITHOUT_GENERATION else _GENERATIONS.get(family(name), "")
        newest_first.append(Gpu(name, generation, products.get(name, [])))
    return newest_first


def architectures() -> list[str | None]:
    """Each GPU for which the pages hold answers. None stands for any."""
    return [None, *(gpu.architecture for gpu in all_gpus())]


def compilers(spaces: Sequence[StoredSpace]) -> list[str]:
    """List the compilers that have advisories, and then any other that has a search space."""
    return list(dict.fromkeys([*COMPILERS, *(space.compiler for space in spaces)]))


def versions_of(compiler: str, spaces: Sequence[StoredSpace], releases: Releases) -> list[Version]:
    """Every minor version that is known, the newest first, each before its releases and builds."""
    spaces_by_version = {
        space.compiler_version: space for space in spaces if space.compiler == compiler
    }
    builds = set(releases.all_builds(compiler))
    builds.update(space.compiler_build for space in spaces_by_version.values())
    names = set(spaces_by_version)
    for build in filter(is_version, builds):
        names |= {build, minor_version(build)}
    for release in releases.table:
        if releases.builds_of(compiler, release.name):
            names.add(release.name)
    in_order = sorted(names, key=natural_key)
    in_order.sort(key=_minor_version_key, reverse=True)
    return [_version(compiler, name, spaces_by_version, releases) for name in in_order]


def _minor_version_key(name: str) -> tuple[tuple[int, str], ...]:
    # Not `minor_version`, which refuses a name that is no version.
    return natural_key(".".join(name.split(".")[:2]))


def versions_in_words(versions: str) -> str:
    """Put one of an advisory's versions or ranges into words: `..12.5` is `up to 12.5`."""
    first, is_range, last = versions.partition("..")
    if not is_range:
        return versions
    if not first:
        return f"up to {last}"
    return f"{first} to {last}" if last else f"{first} and later"


def _version(
    compiler: str, name: str, spaces: dict[str, StoredSpace], releases: Releases
) -> Version:
    if not is_version(name):  # a space from someone's own tools may call its version anything
        return Version(name, [], name, spaces[name], is_probed=True)
    builds = releases.builds_of(compiler, name)
    minor = minor_version(name)
    exact = releases.exact_build(compiler, name)
    space = spaces.get(exact) or spaces.get(minor)
    if name == minor:
        return Version(name, builds, f"{name}, any update", space, is_probed=space is not None)
    if releases.is_release(name):
        label = f"{name} (build {' or '.join(builds)})"
    elif release := releases.release_of(compiler, name):
        label = f"{name} (CUDA {release})"
    else:
        label = name
    is_probed = space is not None and space.compiler_build == exact
    return Version(name, builds, label, space, is_probed)
