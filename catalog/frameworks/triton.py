"""Tune a Triton kernel from its ordinary call, and apply the recipe with one line.

A recipe is applied as Triton loads a kernel, after every cache: those only ever hold Triton's own
code, so none can serve tuned code to a process without the recipe, or the reverse.
"""

import gc
import inspect
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Unpack

import numpy as np
import triton
from triton.backends.nvidia import compiler as backend
from triton.compiler import CompiledKernel
from triton.runtime import Autotuner, JITFunction

from catalog.base.errors import InputError, TuningError
from catalog.compilers.compiler import Compiler
from catalog.compilers.discovery import identify
from catalog.compilers.ptxas import PtxasInput
from catalog.compilers.translation_unit import TranslationUnit
from catalog.frameworks.common import (
    RecipeSource,
    load_recipes,
    refuse_parameters,
    require_same_code,
    tuned_cubin,
)
from catalog.jobs.kernel import launch_job, static_job
from catalog.jobs.options import KernelKeywords, KernelOptions
from catalog.recipes.choosing import why_unfit
from catalog.recipes.notices import Problem, report
from catalog.schema.recipe import Recipe, Tool
from catalog.schema.run import Result
from catalog.schema.versions import capability
from catalog.tuner.meters.gpu.arrays import Inputs, to_inputs
from catalog.tuner.meters.gpu.launch import Launch
from catalog.tuner.objectives import GPU_OBJECTIVES, STATIC_OBJECTIVES

__all__ = ["apply", "tune"]

_TRITON = Tool("triton", triton.__version__)
_AUTOTUNED = "autotuned"  # the key of a recipe's specialisation that holds the autotuner's choice
_Matches = Callable[[Any], bool]


class _Registration(NamedTuple):
    """Recipes to apply to each function that `matches` accepts."""

    matches: _Matches
    recipes: dict[Path, Recipe]
    strict: bool


_applied: dict[object, _Registration] = {}  # by the `key` of `register`
_retired: list[object] = []  # replaced kernels; a captured graph may still launch them
_tritons_init_handles = CompiledKernel._init_handles


def tune(
    kernel: Any,
    call: Callable[[], object],
    *,
    rtol: float | None = None,
    atol: float | None = None,
    **options: Unpack[KernelKeywords],
) -> Result:
    """Tune `kernel` as `call()` launches it.

    `kernel` is the function under `@triton.jit`, with any autotuner around it. `call` is run twice.
    `rtol`, `atol` and the other keywords are those of `catalog.tune_kernel`.
    """
    function = _jit_function(kernel)
    return tune_launch(
        lambda launched: launched is function,
        call,
        rtol,
        atol,
        KernelOptions.from_keywords(options),
        kernel,
    )


def apply(kernel: Any, recipe: RecipeSource, *, strict: bool = False) -> None:
    """From now on, run the specialisations of `kernel` that have a recipe with it.

    `recipe` is a `Recipe`, a file, a folder or a pack. With `strict`, a recipe that cannot be
    applied is an error, and not a warning.
    """
    function = _jit_function(kernel)
    recipes = load_recipes(recipe, strict)
    register(function, lambda launched: launched is function, recipes, strict)
    for layer in _layers(kernel):
        if isinstance(layer, Autotuner):
            # The last recipe to pin a call wins, so those that fit today's compilers go last.
            for pinned in sorted(recipes.values(), key=_fits_compilers):
                _pin(layer, pinned)


def register(key: object, matches: _Matches, recipes: dict[Path, Recipe], strict: bool) -> None:
    """Have the functions that `matches` accepts loaded with recipes from now on."""
    _applied[key] = _Registration(matches, recipes, strict)
    CompiledKernel._init_handles = _init_handles_with_recipes
    # A kernel that is loaded already must load again to get its recipe. We hold no reference to a
    # function that Helion generates, so the functions are looked for among all live objects.
    for function in gc.get_objects():
        # Not `isinstance`, which asks the object for its class: a dead weak proxy would raise.
        if issubclass(type(function), JITFunction) and matches(function):
            _retired.extend(function.device_caches.values())
            function.device_caches.clear()


def tune_launch(
    matches: _Matches,
    call: Callable[[], object],
    rtol: float | None,
    atol: float | None,
    options: KernelOptions,
    kernel: Any = None,
) -> Result:
    """Tune the first launch by `call` of a function that `matches`.

    `kernel` is the user's Triton kernel with its decorators, or None for one that Helion generates.
    """
    refuse_parameters(options)
    is_static = set(options.goals(GPU_OBJECTIVES)) <= set(STATIC_OBJECTIVES)
    launched = _catch_launch(matches, call, with_data=not is_static)
    compiled = launched.compiled
    metadata = launched.compiled.metadata
    ptxas_input, ptxas = _ptxas_input(compiled)
    require_same_code(compiled.asm["cubin"], ptxas_input, ptxas, _TRITON)
    unit = TranslationUnit(
        compiled.src.fn.__name__,
        ptxas_input.ptx.encode(),
        ptxas_input.architecture,
        ptxas,
        metadata.name,
        ptxas_input.arguments,
        framework=_TRITON,
        specialisation=_specialisation(compiled) | _autotuners_choice(kernel),
        # This lets the result offer a line such as `kernel[grid](..., maxnreg=96)` in place of the
        # recipe. Helion's users write no such line.
        relaunch=launched.with_option if kernel else None,
    )
    threads = 32 * metadata.num_warps
    if launched.inputs is None:
        with static_job(unit, threads, options) as static:
            return static.search(options)
    launched.inputs.rtol = rtol
    launched.inputs.atol = atol
    parameter_count = len(ptxas_input.module.entry(metadata.name).parameters)
    _add_scratch(launched.inputs, launched.grid, metadata, parameter_count)
    launch = Launch(launched.grid, threads, metadata.shared, launched.inputs)
    with launch_job(unit, launch, options) as timed:
        return timed.search(options)


@dataclass
class _CaughtLaunch:
    """One launch of a kernel by the user's code. `inputs` is None if its data is not needed."""

    compiled: Any
    grid: tuple[int, ...]
    inputs: Inputs | None
    compile: Callable[..., Any]  # takes further options for the same call

    def with_option(self, option: str) -> PtxasInput:
        """Compile the same launch with one more of Triton's options, given as `name=number`."""
        name, _, value = option.partition("=")
        ptxas_input, _ = _ptxas_input(self.compile(**{name: int(value)}))
        return ptxas_input


def _catch_launch(matches: _Matches, call: Callable[[], object], with_data: bool) -> _CaughtLaunch:
    """Run `call` twice, and catch the kernel's first launch in the second run.

    The first run lets an autotuner make its choice.
    """
    call()
    caught: list[_CaughtLaunch] = []

    def run(function: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        if not caught and matches(function):
            compile_call = partial(tritons_run, function, *args, grid=grid, warmup=True, **kwargs)
            compiled = compile_call()
            named = {name: value for name, value in kwargs.items() if name in function.arg_names}
            bound = function.signature.bind(*args, **named)
            bound.apply_defaults()
            inputs = _inputs(compiled, bound.arguments) if with_data else None
            shape = tuple(grid(bound.arguments) if callable(grid) else grid)
            caught.append(_CaughtLaunch(compiled, shape, inputs, compile_call))
        return tritons_run(function, *args, grid=grid, warmup=warmup, **kwargs)

    tritons_run = JITFunction.run
    JITFunction.run = run
    try:
        call()
    finally:
        JITFunction.run = tritons_run
    if not caught:
        raise InputError(
            "The call did not launch that kernel. "
            "Give a function that does, as in lambda: matmul(a, b)."
        )
    return caught[0]


def _inputs(compiled: Any, arguments: dict[str, Any]) -> Inputs:
    """Copy a launch's arguments as the compiled kernel takes them: flat, and with no constants."""
    metadata = compiled.metadata
    if metadata.num_ctas != 1 or getattr(metadata, "launch_cooperative_grid", False):
        raise InputError(
            "Clusters and cooperative grids cannot be timed here. Use a static objective."
        )

    def flat(kind: Any, value: Any) -> Iterator[Any]:
        if isinstance(kind, tuple):
            for pair in zip(kind, value, strict=True):
                yield from flat(*pair)
        elif kind.startswith("tensordesc"):
            raise InputError(
                "A descriptor made on the host cannot be copied. Make it in the kernel."
            )
        elif kind != "constexpr":
            yield float(value) if kind.startswith("fp") else value

    values: list[Any] = []
    for name, kind in compiled.src.signature.items():
        values += flat(kind, arguments[name])
    return to_inputs(values)


def _add_scratch(
    inputs: Inputs, grid: tuple[int, ...], metadata: Any, parameter_count: int
) -> None:
    """Add the pointers to scratch memory that Triton passes to every kernel."""
    if size := getattr(metadata, "global_scratch_size", 0):
        inputs.scratch.add(len(inputs.storages))
        inputs.arguments.append(inputs.store(np.zeros(int(np.prod(grid)) * size, np.uint8)))
    # Triton passes null for each kind of scratch memory that a kernel does not use.
    inputs.arguments += [None] * (parameter_count - len(inputs.arguments))


def _ptxas_input(compiled: Any) -> tuple[PtxasInput, Compiler]:
    """What Triton gives ptxas in an ordinary build, and which ptxas that is."""
    metadata = compiled.metadata
    gpu_capability = compiled.metadata.target.arch
    flags = ["-lineinfo"]
    if not metadata.enable_fp_fusion:
        flags.append("--fmad=false")
    # Only some versions of Triton pass this flag, and nothing but their source says which.
    if "regAllocOptLevel=2" in inspect.getsource(backend.CUDABackend.make_cubin):
        flags.append("--regAllocOptLevel=2")
    flags += (metadata.ptx_options or "").split()
    ptxas_input = PtxasInput(
        compiled.asm["ptx"], backend.sm_arch_from_capability(gpu_capability), tuple(flags)
    )
    return ptxas_input, _ptxas(gpu_capability)


def _ptxas(gpu_capability: int) -> Compiler:
    """The ptxas that Triton runs: its own, or the one that a variable names."""
    return identify(Path(backend.get_ptxas(gpu_capability).path))


def _specialisation(compiled: Any) -> dict[str, str]:
    """What Triton compiled a kernel for: its arguments' types and constants, and its options."""
    source = compiled.src
    facts = {name: str(kind) for name, kind in source.signature.items()}
    # A path is an argument's position, followed by positions inside it if it is a tuple.
    for path, value in (*source.constants.items(), *source.attrs.items()):
        if value != []:  # an argument with no attributes, such as divisibility, has an empty list
            name = source.fn.arg_names[path[0]]
            shown = getattr(value, "__name__", value)
            facts[name] = f"{facts.get(name, '')} {shown}"
    for option in ("num_warps", "num_stages", "num_ctas", "maxnreg"):
        facts[option] = str(getattr(compiled.metadata, option))
    return facts


def _init_handles_with_recipes(compiled: Any) -> None:
    """Stand in for Triton's loader: put tuned code in a kernel that is not loaded yet, and load."""
    function = getattr(compiled.src, "fn", None)
    if compiled.module is None and function is not None:
        for matches, recipes, strict in _applied.values():
            if matches(function):
                tuned = _cubin_with_recipes(compiled, recipes, strict)
                compiled.kernel = tuned or compiled.asm["cubin"]
    _tritons_init_handles(compiled)


def _cubin_with_recipes(compiled: Any, recipes: dict[Path, Recipe], strict: bool) -> bytes | None:
    """A kernel's code with its recipes, or None after reporting why none can be applied."""
    ptxas_input, ptxas = _ptxas_input(compiled)
    facts = _specialisation(compiled)
    name = compiled.metadata.name
    fitting = {}
    for path, recipe in recipes.items():
        tuned_for = dict(recipe.specialisation)
        tuned_for.pop(_AUTOTUNED, None)
        if recipe.kernel == name and tuned_for == facts:
            fitting[path] = recipe
    if not fitting:
        cause = (
            f"{name} was launched with types or constants that no recipe given for it was tuned "
            "for."
        )
        report(Problem(cause), strict)
        return None
    try:
        require_same_code(compiled.asm["cubin"], ptxas_input, ptxas, _TRITON)
    except TuningError:
        cause = f"{name} is built with a debug or sanitizer setting, which its recipe would undo."
        report(Problem(cause, remedy="Switch that off"), strict)
        return None
    return tuned_cubin(fitting, ptxas_input, _TRITON, ptxas, strict)


def _autotuners_choice(kernel: Any) -> dict[str, str]:
    """The configuration that the autotuner chose, and the calls that it chose it for."""
    for layer in _layers(kernel):
        if isinstance(layer, Autotuner):
            keys = [key for key, config in layer.cache.items() if config is layer.best_config]
            return {_AUTOTUNED: json.dumps([str(layer.best_config), keys], default=str)}
    return {}


def _fits_compilers(recipe: Recipe) -> bool:
    """Whether a recipe is for this Triton, and the ptxas that it has for the recipe's GPU."""
    if recipe.architecture is None:
        return False
    return not why_unfit(recipe, _TRITON, _ptxas(capability(recipe.architecture)))


def _pin(autotuner: Any, recipe: Recipe) -> None:
    """Put a recipe's configuration in the autotuner's cache, for the calls that it was tuned on.

    Left alone, the autotuner may choose another in a new process, and the recipe would miss.
    """
    if _AUTOTUNED in recipe.specialisation:
        try:
            chosen, keys = json.loads(recipe.specialisation[_AUTOTUNED])
            for config in autotuner.configs:
                if str(config) == chosen:
                    autotuner.cache |= {_as_tuples(key): config for key in keys}
        except (ValueError, TypeError):
            raise InputError(
                "The recipe's autotuner configuration is damaged. Tune again."
            ) from None


def _as_tuples(value: Any) -> Any:
    """Turn back the lists that JSON made of a key's tuples."""
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value


def _layers(kernel: Any) -> Iterator[Any]:
    """A kernel's wrappers, such as @triton.autotune, and then its function."""
    while kernel is not None:
        yield kernel
        kernel = None if isinstance(kernel, JITFunction) else getattr(kernel, "fn", None)


def _jit_function(kernel: Any) -> Any:
    for layer in _layers(kernel):
        if isinstance(layer, JITFunction):
            return layer
    raise InputError(f"{kernel!r} is not a Triton kernel. Give the function under @triton.jit.")
