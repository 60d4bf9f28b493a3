"""Whether one advisory concerns one build. `match` alone decides that.

A source lists the builds that someone tried, and a fault seldom stops there. So a build is
*affected* only where the advisory lists it, and *possibly* affected wherever the evidence leaves it
open. Builds older than the first report, and GPUs of another family, count as none known.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from catalog.advisories.releases import Number, Releases, number_of
from catalog.schema.advisories import Advisory
from catalog.schema.versions import capability, family

Certainty = Literal["affected", "possibly"]


@dataclass(frozen=True)
class Match:
    """An advisory that concerns a compiler.

    Attributes:
        advisory: All that is known of the fault, such as its `summary`, `workaround` and `source`.
        certainty: `"affected"`, or `"possibly"`.
        doubts: For `"possibly"`, each reason why it is not sure.
    """

    advisory: Advisory
    certainty: Certainty
    doubts: tuple[str, ...] = ()

    @property
    def id(self) -> str:
        return self.advisory.id

    @property
    def kind(self) -> str:
        """`"wrong-code"`, `"crash"` or `"slow"`."""
        return self.advisory.kind

    @property
    def is_sure_wrong_code(self) -> bool:
        return self.kind == "wrong-code" and self.certainty == "affected"

    def with_doubt(self, doubt: str) -> "Match":
        return Match(self.advisory, "possibly", (*self.doubts, doubt))

    def concerns_choice(self, control: str, value: object) -> bool:
        """Whether choosing this value for a control brings the fault in.

        A suffix that narrows the control, such as the `@2` of `ptx.load-cache@2`, is ignored.
        """
        advisory = self.advisory
        is_its_control = control.partition("@")[0] == advisory.control
        return is_its_control and (not advisory.values or value in advisory.values)


class _Fit(NamedTuple):
    """Whether an advisory fits a compiler, a GPU or a build: yes, no, or possibly with a reason."""

    may_apply: bool
    doubt: str | None = None


_YES = _Fit(may_apply=True)
_NO = _Fit(may_apply=False)


def _possibly(doubt: str) -> _Fit:
    return _Fit(may_apply=True, doubt=doubt)


def match(
    advisory: Advisory,
    compiler: str,
    builds: Sequence[str],
    architecture: str | None,
    releases: Releases,
) -> Match | None:
    """How an advisory concerns a compiler that is one of `builds`. None means none known.

    With no architecture, the answer is for any GPU that the advisory names.
    """
    if advisory.withdrawn:
        return None
    fits = [
        _fit_of_compiler(advisory, compiler),
        _fit_of_architecture(advisory, architecture),
        _fit_of_builds(advisory, compiler, builds, releases),
    ]
    if _NO in fits:
        return None
    doubts = [fit.doubt for fit in fits if fit.doubt]
    if advisory.condition:
        doubts.append(f"it has a condition: {advisory.condition.removesuffix('.')}")
    return Match(advisory, "possibly" if doubts else "affected", tuple(doubts))


def lists_build(advisory: Advisory, compiler: str, build: str, releases: Releases) -> bool:
    """Whether a build is among an advisory's `builds`, whatever else the advisory says."""
    ranges = [releases.bounds(compiler, versions) for versions in advisory.builds]
    return any(first <= number_of(build) <= last for first, last in ranges)


def _fit_of_compiler(advisory: Advisory, compiler: str) -> _Fit:
    named = advisory.compilers
    if compiler in named or (compiler == "nvcc" and "ptxas" in named):
        return _YES
    if compiler == "ptxas" and "nvcc" in named and advisory.stage != "frontend":
        if advisory.stage == "ptxas":
            return _YES
        return _possibly("it was seen with nvcc, and the stage at fault is not known")
    if compiler == "nvrtc" and ("nvcc" in named or "ptxas" in named):
        return _possibly(f"it was seen with {named[0]}, whose stages NVRTC has copies of")
    if compiler == "tileiras" and advisory.stage == "ptxas":
        return _possibly("it is a fault of ptxas, on which tileiras builds")
    return _NO


def _fit_of_architecture(advisory: Advisory, architecture: str | None) -> _Fit:
    if architecture is None or not advisory.architectures:
        return _YES
    if capability(architecture) in map(capability, advisory.architectures):
        return _YES
    relatives = [
        listed for listed in advisory.architectures if family(listed) == family(architecture)
    ]
    if relatives:
        return _possibly(f"it was seen on {relatives[0]}, a relative of {architecture}")
    return _NO


def _fit_of_builds(
    advisory: Advisory, compiler: str, builds: Sequence[str], releases: Releases
) -> _Fit:
    """Judge a compiler that may be any of `builds`. It surely fits only if they all do."""
    fits = {
        build: _fit_of_build(advisory, compiler, number_of(build), releases) for build in builds
    }
    not_cleared = [fit for fit in fits.values() if fit.may_apply]
    if not not_cleared:
        return _NO
    affected = [build for build, fit in fits.items() if fit == _YES]
    if len(affected) == len(builds):
        return _YES
    if affected:
        return _possibly(
            f"the exact build is not known, and it is listed for {', '.join(affected)}"
        )
    return not_cleared[0]


def _fit_of_build(advisory: Advisory, compiler: str, build: Number, releases: Releases) -> _Fit:
    """Judge one build by its place among the builds known to be faulty, unaffected or fixed."""
    if advisory.fixed_in and build >= releases.first_build_with_fix(compiler, advisory.fixed_in):
        return _NO
    faulty = [releases.bounds(compiler, versions) for versions in advisory.builds]
    # Only builds that are surely meant can clear another, but any that may be meant raise a doubt.
    maybe_right = [releases.bounds(compiler, versions) for versions in advisory.unaffected]
    surely_right = [releases.sure_bounds(compiler, versions) for versions in advisory.unaffected]
    if any(first <= build <= last for first, last in surely_right):
        return _NO
    if any(first <= build <= last for first, last in faulty):
        return _YES
    last_faulty = max((last for _, last in faulty if last < build), default=None)
    last_right = max((last for first, last in surely_right if first <= last < build), default=None)
    if last_faulty is None:
        # The fault may have begun anywhere after a build that was found right.
        if not any(first <= build for first, _ in maybe_right):
            return _NO
        return _possibly("it lies between a build that was found right and one that has the fault")
    if any(first > build for first, _ in faulty):
        return _possibly("it lies between builds that have the fault")
    if last_right and last_right > last_faulty:  # the fault was gone before this build
        return _NO
    if advisory.fixed_in or any(last >= build for _, last in maybe_right):
        return _possibly("it lies between a build that has the fault and one that does not")
    # A crash or a slow kernel shows itself, so an old report of one is not held against a later
    # major version. Wrong code is silent, and stays possible until someone finds it fixed.
    if advisory.kind != "wrong-code" and build[0] > last_faulty[0]:
        return _NO
    return _possibly("an earlier build has the fault, and no fix is known")
