"""Real Triton, compiling for sm_90. Only its driver, which needs a GPU, is a stand-in."""

from pathlib import Path
from types import SimpleNamespace

import msgspec
import pytest
import triton
import triton.language as tl
from hypothesis import given, settings
from triton.backends.compiler import GPUTarget
from triton.runtime import driver

from catalog import CatalogError, CatalogWarning, PtxasSearchSpace
from catalog.frameworks import triton as tuner
from catalog.schema.recipe import Recipe, Tool
from tests.support import machine_code
from tests.support.edits import check_assembles, folds_and_hints
from tests.support.pages import run_python_of_pack


class Pointer:
    dtype = tl.float16

    def data_ptr(self):
        return 4096


@pytest.fixture
def launched(tmp_path, monkeypatch):
    """The machine code of each launch."""
    codes = []

    def load_binary(name, cubin, *_):
        return object(), machine_code(cubin, name)[0], 0, 0, 1024

    properties = {"max_shared_mem": 232448}
    stand_in = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
        launcher_cls=lambda *_: lambda x, y, z, stream, function, *_: codes.append(function),
        utils=SimpleNamespace(
            load_binary=load_binary, unload_module=id, get_device_properties=lambda _: properties
        ),
    )
    driver.set_active(stand_in)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    monkeypatch.setattr(tuner, "_applied", {})
    return codes


def new_kernel():
    """As a new process would define it: nothing in memory, and the same cache on the disk."""

    @triton.jit
    def matmul(a, b, c, K, B: tl.constexpr):
        square = tl.arange(0, B)[:, None] * K + tl.arange(0, B)[None, :]
        total = tl.zeros((B, B), tl.float32)
        for start in range(0, K, B):
            total = tl.dot(tl.load(a + square + start), tl.load(b + square + start * K), total)
        tl.store(c + square, total.to(tl.float16))

    return matmul


def call(kernel, **tile):
    kernel[1,](Pointer(), Pointer(), Pointer(), 512, **tile)


def tuned(kernel, **tile):
    return tuner.tune(kernel, lambda: call(kernel, **tile), objectives=["code-size"], budget=20)


def test_a_recipe_reaches_one_specialisation_and_no_cache_serves_stale_code(launched):
    kernel = new_kernel()
    result = tuned(kernel, B=64)
    assert result.improved
    assert {trial.status for trial in result.trials} == {"ok"}  # no cap is below what wgmma needs
    result.recipe.save("recipe.json")
    call(kernel, B=32)
    own, own_small = launched[-2:]

    tuner.apply(kernel, "recipe.json", strict=True)  # strict: the fingerprint must be the recipe's
    call(kernel, B=64)
    assert (with_recipe := launched[-1]) != own
    with pytest.raises(CatalogError, match="no recipe"):
        call(kernel, B=32)
    tuner.apply(kernel, "recipe.json")
    with pytest.warns(CatalogWarning, match="no recipe"):
        call(kernel, B=32)
    assert launched[-1] == own_small

    call(plain := new_kernel(), B=64)
    assert launched[-1] == own
    tuner.apply(plain, result.recipe)
    call(plain, B=64)
    assert launched[-1] == with_recipe


def test_after_autotune_the_recipe_keeps_the_configuration_that_it_was_made_for(launched):
    def autotuned(timings):
        configs = [triton.Config({"B": size}) for size in (32, 64)]
        return triton.autotune(configs, key=["K"], do_bench=lambda *_, **__: [timings.pop()] * 3)(
            new_kernel()
        )

    recipe = tuned(autotuned([1, 2])).recipe
    other_process = autotuned([2, 1])
    tuner.apply(other_process, recipe, strict=True)
    call(other_process)
    assert other_process.best_config.kwargs == {"B": 64}


def test_an_autotuners_key_may_hold_a_tuple():
    configs = [triton.Config({"B": size}) for size in (32, 64)]
    first, second = (triton.autotune(configs, key=["K"])(new_kernel()) for _ in range(2))
    first.best_config = first.cache[(4, 8), "torch.float32"] = configs[1]
    tuner._pin(second, Recipe(specialisation=tuner._autotuners_choice(first)))
    assert second.cache == first.cache


def test_an_upgraded_triton_warns_once_and_runs_the_baseline(launched):
    kernel = new_kernel()
    recipe, own = tuned(kernel, B=64).recipe, launched[-1]
    tuner.apply(kernel, msgspec.structs.replace(recipe, frontend=Tool("triton", "3.0.0")))
    with pytest.warns(CatalogWarning, match="for triton 3.0.0") as notices:
        call(kernel, B=64)
        call(kernel, B=64)
    assert (len(notices), launched[-1]) == (1, own)


def test_parameters_are_refused(launched):
    kernel = new_kernel()
    with pytest.raises(CatalogError, match="leave `parameters` out"):
        tuner.tune(kernel, lambda: call(kernel, B=64), parameters={"B": [32, 64]})


def test_a_recipe_never_undoes_a_debug_setting(launched, monkeypatch, tmp_path):
    recipe = tuned(new_kernel(), B=64).recipe
    monkeypatch.setenv("DISABLE_PTXAS_OPT", "1")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "debug"))
    call(new_kernel(), B=64)
    unoptimised, kernel = launched[-1], new_kernel()
    tuner.apply(kernel, recipe)
    with pytest.warns(CatalogWarning, match="debug or sanitizer"):
        call(kernel, B=64)
    assert launched[-1] == unoptimised


def test_folds_and_read_only_loads_assemble_on_tritons_output(launched):
    compiled = new_kernel()[(1,)](Pointer(), Pointer(), Pointer(), 1000, B=64, num_stages=1)
    lowered, assembler = tuner._ptxas_input(compiled)
    entry = lowered.module.entry("matmul")

    @settings(max_examples=15)
    @given(folds_and_hints(entry))
    def check(controls):
        check_assembles(assembler, lowered, entry, controls)

    check()


def test_a_register_cap_is_shown_as_tritons_own_option(launched):
    kernel, space = new_kernel(), PtxasSearchSpace().load()
    result = tuner.tune(
        kernel,
        lambda: kernel[(1,)](Pointer(), Pointer(), Pointer(), 1000, B=64, num_stages=1),
        objectives="registers",
        space=msgspec.structs.replace(space, controls=(space["ptx.maxnreg"],)),
    )
    cap = result.recipe.controls["ptx.maxnreg"]
    assert result.source_line == f"matmul[grid](..., maxnreg={cap})"


def test_the_ptxas_that_a_variable_names_is_never_undone(launched, compiler, monkeypatch):
    Path("recipes").mkdir()
    with pytest.raises(CatalogError, match="holds no recipe"):
        tuner.apply(new_kernel(), "recipes", strict=True)

    def use(version):
        # Which of the two counts for sm_90 depends on Triton's version.
        for variable in ("TRITON_PTXAS_PATH", "TRITON_PTXAS_BLACKWELL_PATH"):
            monkeypatch.setenv(variable, str(compiler("ptxas", version).path))
        monkeypatch.setenv("TRITON_CACHE_DIR", str(Path(version).absolute()))
        return new_kernel()

    tuned(use("12.9"), B=64).recipe.save("recipes/12.9/matmul.json")
    call(use("13.2"), B=64)
    own = launched[-1]
    tuner.apply(kernel := new_kernel(), "recipes")
    with pytest.warns(CatalogWarning, match="for ptxas 12.9.86, and this is ptxas 13.2.86"):
        call(kernel, B=64)
    assert launched[-1] == own

    tuned(new_kernel(), B=64).recipe.save("recipes/13.2/matmul.json")
    tuner.apply(kernel, "recipes", strict=True)
    call(kernel, B=64)
    assert launched[-1] != own


def test_the_lines_on_the_page_of_a_pack_apply_its_recipe(launched, monkeypatch):
    kernel = new_kernel()
    recipe = tuned(kernel, B=64).recipe
    own = launched[-1]
    run_python_of_pack(recipe, monkeypatch, matmul=kernel)
    call(kernel, B=64)
    assert launched[-1] != own
