"""What the catalog's advisories mean for one search.

The user's own build is searched whatever is known of it, and the result says so. A search never
moves a kernel to another build, or to a value, that has an advisory for its architecture.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from catalog.compilers.compiler import Compiler
from catalog.compilers.program import Program
from catalog.controls.candidate import PTXAS, Candidate
from catalog.controls.registry import split_key
from catalog.controls.space import SearchSpace
from catalog.schema.space import Advisory


class SpaceOf(NamedTuple):
    """A compiler, with its search space."""

    compiler: Compiler
    space: SearchSpace


class Advice:
    """The advisories for the compilers of one search, on its architecture.

    `spaces` are those of the program's ptxas and front end. `other_ptxas` is keyed by build.
    """

    def __init__(
        self, program: Program, spaces: Sequence[SearchSpace], other_ptxas: Mapping[str, SpaceOf]
    ) -> None:
        self._architecture = program.architecture
        self._own: dict[Advisory, Compiler] = {}  # nvcc repeats those of its ptxas
        for compiler, space in zip((program.ptxas, program.frontend), spaces, strict=False):
            if compiler is None:
                continue
            for advisory in space.advisories_for(compiler.build, self._architecture):
                self._own.setdefault(advisory, compiler)
        self._others = {
            build: other.space.advisories_for(build, self._architecture)
            for build, other in other_ptxas.items()
        }

    def against(self, candidate: Candidate) -> Advisory | None:
        """An advisory that rules a candidate out."""
        build = candidate.get(PTXAS)
        chosen = [(split_key(key)[0], value) for key, value in candidate.controls.items()]
        for advisory in self._others[build] if build else self._own:
            rules_out_the_build = build and not advisory.control
            if rules_out_the_build or any(advisory.forbids(*each) for each in chosen):
                return advisory
        return None

    def notes(self) -> list[str]:
        """One line on the advisories for the user's own compilers, if they have any."""
        names = defaultdict(list)
        for advisory, compiler in self._own.items():
            names[str(compiler)].append(advisory.id)
        sentences = [
            f"{compiler} has advisories for {self._architecture}: {', '.join(each)}. "
            f"`ciq-catalog show {compiler}` tells more."
            for compiler, each in names.items()
        ]
        return [" ".join(sentences)] if sentences else []
