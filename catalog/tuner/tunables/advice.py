"""What the catalog's advisories mean for one search.

The user's own build is searched whatever is known of it, and the result says so. A search never
moves a kernel to another build, or to a value, that has an advisory for its architecture.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from catalog.compilers.compiler import Compiler
from catalog.controls.candidate import PTXAS, Candidate
from catalog.controls.registry import split_key
from catalog.controls.space import SearchSpace
from catalog.schema.space import Advisory

ADVISED = "has advisories for"


class SpaceOf(NamedTuple):
    """A compiler, with its search space."""

    compiler: Compiler
    space: SearchSpace


class Advice:
    """The advisories for the compilers of one search, on its architecture.

    `own` is the build's ptxas and front end, and `others` every other ptxas, by build.
    """

    def __init__(self, own: Sequence[SpaceOf], others: Mapping[str, SpaceOf], arch: str) -> None:
        def of(each: SpaceOf) -> list[Advisory]:
            return each.space.advisories_for(each.compiler.build, arch)

        self._architecture = arch
        self._own = {
            advisory.id: (each.compiler, advisory)
            for each in reversed(own)
            for advisory in of(each)
        }
        self._others = {build: of(each) for build, each in others.items()}

    def against(self, candidate: Candidate) -> Advisory | None:
        """An advisory that rules a candidate out."""
        build = candidate.get(PTXAS)
        chosen = [(split_key(key)[0], value) for key, value in candidate.controls.items()]
        for advisory in self._others[build] if build else (each for _, each in self._own.values()):
            if (build and not advisory.control) or any(advisory.forbids(*each) for each in chosen):
                return advisory
        return None

    def notes(self) -> list[str]:
        """One line on the advisories for the user's own build, if it has any."""
        if not self._own:
            return []
        compiler, _ = next(iter(self._own.values()))
        return [
            f"{compiler} {ADVISED} {self._architecture}: {', '.join(self._own)}. "
            f"`ciq-catalog show {compiler}` tells more."
        ]
