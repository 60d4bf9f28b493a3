"""Tune any Python function of a candidate."""

import inspect
import os
import queue
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from catalog.base import files
from catalog.base.errors import CatalogError, CompilerError
from catalog.base.gpu import gpu_architecture
from catalog.compilers import discovery, tileiras
from catalog.compilers.build import Choice, build
from catalog.compilers.editor import DECLARE_BLOCK
from catalog.compilers.flags import command_flags, inexpressible
from catalog.compilers.program import Program, open_program, source_file
from catalog.schema import run
from catalog.schema.recipe import Origin, Recipe, Scalar, Tool
from catalog.schema.space import SearchSpace, Value
from catalog.schema.versions import FRONTENDS
from catalog.tuner.evaluation import Builder, Built, CandidateError, Meter, finite, usual_timeout
from catalog.tuner.meters.worker import Worker
from catalog.tuner.search import domain as domains
from catalog.tuner.search.domain import Dimension, Domain, Parameters

OBJECTIVE = "objective"


class Candidate:
    """What an objective is given: one choice of controls and parameters."""

    def __init__(
        self, compiler: Tool, controls: dict[str, Value], parameters: dict[str, Scalar]
    ) -> None:
        self.parameters = parameters
        self._compiler, self._controls = compiler, controls
        self._uses: set[str] = set()

    @property
    def controls(self) -> dict[str, Value]:
        self._uses.add("controls")
        return dict(self._controls)

    @property
    def flags(self) -> list[str]:
        """For the search space's compiler. Only `compile` can apply the PTX controls."""
        self._uses.add("flags")
        edits = inexpressible(self._controls, self._compiler.name)
        return command_flags(
            {k: v for k, v in self._controls.items() if k not in edits}, self._compiler.name
        )

    def compile(
        self,
        source: str | os.PathLike[str],
        *,
        arch: str | None = None,
        kernel: str | None = None,
        block: int | None = None,
        arguments: Sequence[str] = (),
    ) -> bytes:
        """A file's or a text's cubin, with the controls, and the parameters as macros."""
        self._uses.add("compile with block" if block else "compile")
        if self._compiler.name == "tileiras":
            assembler, target = (
                discovery.find("tileiras", self._compiler.version),
                arch or gpu_architecture(),
            )
            return tileiras.assemble(
                assembler, Path(source).read_bytes(), target or "", self.flags
            ).checked()
        with source_file(source) as path:
            program = _program(
                self._compiler, path.read_bytes(), path, arch, kernel, tuple(arguments)
            )
            unit, entry = program.lower(self._controls, self.parameters)
        return build(program.ptxas, unit, entry, Choice(self._controls, block)).cubin

    def __repr__(self) -> str:
        return f"Candidate(controls={self._controls}, parameters={self.parameters})"


Objective = Callable[[Candidate], float]


def identity_of(objective: Callable[..., float]) -> str:
    """Its own text, so that a search is not resumed after the objective was edited."""
    with suppress(OSError, TypeError):
        return files.sha256(inspect.getsource(objective).encode())
    return getattr(objective, "__qualname__", type(objective).__qualname__)


class FunctionMeter(Meter):
    objectives = (OBJECTIVE,)
    check = "none but the objective's own"

    def __init__(self, objective: Objective, workers: int, timeout: float | None) -> None:
        self._objective, self.slots, self._timeout = objective, workers, timeout
        self.uses: set[str] = set()  # what the objective asked of the baseline
        self._idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
        self._workers: list[Worker] = []

    def start(self, baseline: Built) -> dict[str, float]:
        began = time.monotonic()
        value, self.uses = self._call(baseline)
        self._timeout = usual_timeout(self._timeout, time.monotonic() - began)
        return {OBJECTIVE: value}

    def measure(self, built: Built) -> dict[str, float]:
        return {OBJECTIVE: self._call(built)[0]}

    def close(self) -> None:
        for worker in self._workers:
            worker.close()

    def _call(self, built: Built) -> tuple[float, set[str]]:
        try:
            worker = self._idle.get_nowait()
        except queue.Empty:
            worker = Worker(partial(_Caller, self._objective))
            self._workers = [*(each for each in self._workers if each.alive), worker]
        try:
            value, uses = worker.call("call", built.payload, timeout=self._timeout)
        finally:
            if worker.alive:
                self._idle.put(worker)
        return value, uses


@dataclass
class FunctionBuilder(Builder):
    space: SearchSpace
    origin: Origin | None
    parameters: Parameters
    meter: FunctionMeter
    flags_only: bool = False

    def build(self, candidate: run.Candidate) -> Built:
        recipe = self.recipe(candidate)
        payload = Candidate(
            Tool(self.space.compiler, self.space.compiler_version),
            recipe.controls,
            recipe.parameters,
        )
        return Built(files.sha256(domains.key_of(candidate)), payload=payload)

    def domain(self) -> Domain:
        """Only what the objective can pass on, judging by what it asked of the baseline."""
        uses = self.meter.uses
        edits = not self.flags_only and uses != {"flags"}
        lacks_block = "compile" in uses
        dimensions = [
            Dimension(control.name, domains.distinct_values(control))
            for control in self.space.controls
            if uses
            and (control.stage != "ptx" or edits)
            and not (lacks_block and control.name in DECLARE_BLOCK)
        ]
        return Domain(
            domains.parameter_dimensions(self.parameters) + dimensions,
            domains.conflicts_of(self.space),
        )

    def recipe(self, candidate: run.Candidate) -> Recipe:
        tool = Tool(self.space.compiler, self.space.compiler_build)
        is_frontend = tool.name in FRONTENDS
        return Recipe(
            controls=domains.controls_of(candidate),
            parameters=domains.parameters_of(candidate, self.parameters),
            frontend=tool if is_frontend else None,
            backend=None if is_frontend else tool,
            search_space=self.origin,
        )


@dataclass
class _Caller:
    objective: Objective

    def call(self, candidate: Candidate) -> tuple[float, set[str]]:
        try:
            value = self.objective(candidate)
        except CompilerError as error:
            raise CandidateError.from_build(error) from None
        except CatalogError as error:
            raise CandidateError("error", str(error)) from None
        return finite(value, "The objective", "Return its cost."), candidate._uses


_programs: dict[object, Program] = {}


def _program(
    compiler: Tool,
    text: bytes,
    path: Path,
    arch: str | None,
    kernel: str | None,
    arguments: tuple[str, ...],
) -> Program:
    """Kept for the life of the worker, so that the front end runs once for each setting."""
    key = text, arch, kernel, arguments
    if key not in _programs:
        is_ptx = path.suffix == ".ptx"
        name = "ptxas" if is_ptx else "nvrtc" if compiler.name == "nvrtc" else "nvcc"
        _programs[key] = open_program(
            path,
            arch,
            kernel=kernel,
            arguments=arguments,
            compiler=discovery.find(name, compiler.version).path,
            frontend=name,
            default_architecture=gpu_architecture,
        )
    _programs[key].path = path.absolute()
    return _programs[key]
