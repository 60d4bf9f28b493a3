"""What stands between a compiled kernel and the meter that runs it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Generic

from catalog.code.ptx import Function
from catalog.compilers.machine_code import MachineCode
from catalog.controls.context import LaunchFacts
from catalog.controls.rendering import Values
from catalog.schema.recipe import Recipe
from catalog.tuner.parameters import Parameters
from catalog.tuner.tunables.tunable import Runnable


class Harness(ABC, Generic[Runnable]):
    """Knows how a kernel is launched, and wraps its machine code for one kind of meter."""

    needs_whole_file = True  # and not just the code of the chosen kernel

    def facts(self, entry: Function, parameters: Parameters) -> LaunchFacts | None:
        """What holds for the kernel's launch whatever the parameters, if its launch is known."""
        return None

    @abstractmethod
    def threads(self, values: Values) -> int | None:
        """The threads in a block for these values of the parameters, if that is known."""

    @abstractmethod
    def package(self, code: MachineCode, recipe: Recipe) -> Runnable:
        """Make from a candidate's code what its meter runs. Many threads call this at once."""


@dataclass
class StaticHarness(Harness[None]):
    """For a search in which nothing is run."""

    block: int | None
    needs_whole_file = False

    def threads(self, values: Values) -> int | None:
        return self.block

    def package(self, code: MachineCode, recipe: Recipe) -> None:
        return None
