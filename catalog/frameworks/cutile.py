"""Tune a cuTile kernel's hints and tileiras's controls, and apply the recipe."""

import io
import threading
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import cuda.tile as ct
from cuda.tile._compile import _find_compiler_bin
from cuda.tile.compilation import export_kernel

from catalog.base.errors import InputError
from catalog.base.gpu import gpu_architecture
from catalog.code.cubin import Cubin
from catalog.compilers.compiler import Compiler, identify
from catalog.frameworks.common import RecipeSource, load_recipes, refuse_parameters
from catalog.jobs import spaces
from catalog.jobs.kernel import SearchOptions
from catalog.recipes.injection import report
from catalog.schema.recipe import Origin, Recipe, Scalar, Tool
from catalog.schema.run import Candidate, Result
from catalog.schema.space import SearchSpace
from catalog.schema.versions import parse_architecture
from catalog.tuner.evaluation import Builder, Built, CandidateError, Meter
from catalog.tuner.meters import function
from catalog.tuner.meters.function import OBJECTIVE, FunctionMeter
from catalog.tuner.search import domain as domains
from catalog.tuner.search.job import Job

__all__ = ["apply", "tune"]

_CUTILE = Tool("cutile", ct.__version__)
_HINTS: dict[str, tuple[int, ...]] = {
    "occupancy": (1, 2, 3, 4, 6, 8),
    "num_ctas": (2, 4),
    "num_worker_warps": (4, 8),
}
_one_at_a_time = threading.Lock()  # cuTile's front end is not thread-safe


def tune(
    kernel: Any,
    signature: Any,
    objective: Callable[[Any], float] | None = None,
    *,
    arch: str | None = None,
    **options: Any,
) -> Result:
    """Minimise `objective(kernel with hints)`, or the code's size without one.

    `signature` is a `KernelSignature`, with which candidates that give the same code are found.
    The objective runs in a worker process, and must check the kernel's output itself.
    """
    settings, tileiras = SearchOptions(**options), _tileiras()
    refuse_parameters(settings)
    builder = _HintBuilder(
        kernel, signature, _architecture(arch), tileiras, *spaces.for_compiler(tileiras)
    )
    if objective is None:
        return settings.run(Job(builder, Meter(), ("code-size",)))
    body, own = kernel._pyfunc, asdict(kernel._compiler_options)
    meter = FunctionMeter(
        lambda candidate: objective(
            ct.kernel(body, **own | _hints(candidate.controls, candidate.parameters))
        ),
        1,
        settings.timeout,
    )
    identity = {"objective": function.identity_of(objective)}
    return settings.run(Job(builder, meter, (OBJECTIVE,), identity=identity))


def apply(
    kernel: Any, recipe: RecipeSource, *, arch: str | None = None, strict: bool = False
) -> Any:
    """The kernel with the recipe's hints, to launch or export in place of the original."""
    here = kernel._pyfunc.__name__, _architecture(arch), _CUTILE, _tileiras().tool
    recipes = load_recipes(recipe)
    for each in recipes.values():
        if (each.kernel, each.architecture, each.frontend, each.backend) == here:
            return kernel.replace_hints(**_hints(each.controls, each.parameters))
    report(
        f"{', '.join(map(str, recipes))} was not applied. "
        f"No recipe is for {', '.join(map(str, here))}.",
        strict,
    )
    return kernel


@dataclass
class _HintBuilder(Builder):
    kernel: Any
    signature: Any
    architecture: str
    tileiras: Compiler
    space: SearchSpace
    origin: Origin

    def build(self, candidate: Candidate) -> Built:
        controls, hints = domains.controls_of(candidate), _parameters(candidate)
        image = io.BytesIO()
        try:
            with _one_at_a_time:
                hinted = self.kernel.replace_hints(**_hints(controls, hints))
                export_kernel(
                    hinted,
                    [self.signature],
                    image,
                    gpu_code=self.architecture,
                    output_format="cubin",
                )
        except (ct.TileError, ValueError) as error:
            raise CandidateError("compile-error", str(error)) from None
        cubin = Cubin(image.getvalue())
        (name,) = cubin.kernels
        payload = function.Candidate(self.tileiras.tool, controls, hints)
        return Built(cubin.code_hash(name), {"code-size": cubin.code_size(name)}, payload)

    def domain(self) -> domains.Domain:
        hints = [
            domains.Dimension(domains.PARAMETER + name, values) for name, values in _HINTS.items()
        ]
        flags = [
            domains.Dimension(c.name, c.values)
            for c in self.space.controls
            if c.name == "opt-level"
        ]
        return domains.Domain(hints + flags)

    def recipe(self, candidate: Candidate) -> Recipe:
        return Recipe(
            kernel=self.kernel._pyfunc.__name__,
            controls=domains.controls_of(candidate),
            parameters=_parameters(candidate),
            architecture=self.architecture,
            frontend=_CUTILE,
            backend=self.tileiras.tool,
            fingerprint=self.build(candidate).fingerprint,
            search_space=self.origin,
        )


def _parameters(candidate: Candidate) -> dict[str, Scalar]:
    return {
        name: candidate[domains.PARAMETER + name]
        for name in _HINTS
        if domains.PARAMETER + name in candidate
    }


def _hints(controls: Mapping[str, Scalar], parameters: Mapping[str, Scalar]) -> dict[str, Scalar]:
    """cuTile passes tileiras no flag but the optimisation level, which is also a hint."""
    for name, value in parameters.items():
        if type(value) is not int or value not in _HINTS.get(name, ()):
            raise InputError(f"{name}={value!r} is not a hint that we describe. Tune again.")
    return {
        **parameters,
        **({"opt_level": controls["opt-level"]} if "opt-level" in controls else {}),
    }


def _architecture(given: str | None) -> str:
    architecture = given or gpu_architecture()
    if architecture is None:
        raise InputError(
            "There is no GPU to take the architecture from. Give one, as in arch='sm_90'."
        )
    return parse_architecture(architecture)


def _tileiras() -> Compiler:
    return identify(Path(_find_compiler_bin().path))
