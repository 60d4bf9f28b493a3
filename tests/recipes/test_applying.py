import re
import subprocess
from pathlib import Path

import pytest

from catalog import CatalogError, CatalogWarning
from catalog.base.errors import CompilerBreakdownError
from catalog.code.cubin import Cubin
from catalog.controls import rendering
from catalog.recipes.applying import apply_recipes
from catalog.schema.recipe import Recipe
from tests.support import RIDGE, apply_recipe, cli, cli_json, open_unit
from tests.support.builds import code_of

RECIPE, SOURCE = Path("run/recipe.json"), Path("k.cu")


def test_apply_rebuilds_the_measured_code_from_files_saved_on_windows(recipe):
    fingerprint = recipe()["fingerprint"]
    for path in (RECIPE, SOURCE):
        path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    done = cli("apply", RECIPE, SOURCE, "-o", "k.cubin")
    assert fingerprint[:12] in done.stdout and "256 threads" in done.stdout
    assert "changed: none" in done.stdout and not done.stderr


def test_other_kernels_that_changed_are_named(recipe):
    recipe(controls={"opt-level": 1}, fingerprint=None)
    assert apply_recipe(RECIPE, SOURCE).others_changed == ["neighbour(float*, int)"]


def test_another_compiler_or_architecture_is_refused_unless_forced(recipe, compiler):
    other = compiler("nvcc", "13.2").path
    with pytest.raises(CatalogError, match=r"for nvcc 13.3.73, and this is nvcc 13.2.*--force"):
        apply_recipe(RECIPE, SOURCE, compiler=other)
    with pytest.raises(CatalogError, match="for sm_90, and this is sm_80"):
        apply_recipe(RECIPE, SOURCE, architecture="sm_80")
    with pytest.warns(CatalogWarning, match="not what was measured"):
        assert not apply_recipe(RECIPE, SOURCE, architecture="sm_80", force=True).matches


def test_a_changed_source_is_a_warning_and_changed_code_behind_it_an_error(recipe):
    original = SOURCE.read_text()
    SOURCE.write_text(original + "// a remark\n")
    with pytest.warns(CatalogWarning, match="has changed"):
        assert apply_recipe(RECIPE, SOURCE).matches
    SOURCE.write_text(original)
    Path("ridge.h").write_text(Path("ridge.h").read_text().replace("N = 11", "N = 10"))
    with pytest.raises(CatalogError, match="a header"):
        apply_recipe(RECIPE, SOURCE)


@pytest.mark.parametrize(
    "change",
    [
        {"controls": {"options-file": "ran"}},
        {"controls": {"opt-level": "1 $(touch ran)"}},
        {"controls": {"opt-level": 0}},
        {"controls": {"opt-level@0": 1}},
        {"controls": {"ptx.maxnreg": "64\n.pragma"}},
        {"controls": {"ptx.load-cache": "nc"}},
        {"parameters": {"X": "$(touch ran)"}},
        {"parameters": {"X -optf": "ran"}},
        {"arguments": ["-ccbin", "./ran"]},
        {"arguments": ["-DX=`touch ran`"]},
        {"arguments": ["-Xptxas=-O1,-optf=ran"]},
        {"architecture": "sm_90 $(touch ran)"},
        {"architecture": "sm_90\n"},
        {"block": "1 .pragma"},
        {"acf_sha256": "../../etc/passwd"},
        {"kernel": 'x<1>;\n#include "/etc/passwd"\n//<>'},
        {"recipe_format": 2},
    ],
    ids=str,
)
def test_a_recipe_cannot_put_text_of_its_own_into_a_build(recipe, change):
    recipe(**change)
    with pytest.raises(CatalogError) as raised:
        apply_recipe(RECIPE, SOURCE, force=True)
    assert "exited with" not in str(raised.value)  # refused by us, not by a compiler that saw it
    assert not Path("ran").exists()


def test_arguments_with_paths_are_given_again_by_the_user(recipe):
    recipe(arguments=["-I", "include", "-D", "X=1"])
    assert "after `--`" in cli("apply", RECIPE, SOURCE, "-o", "k.cubin", status=1).stderr
    assert cli_json("apply", RECIPE, SOURCE, "-o", "k.cubin", "--", "-I", "include")["matches"]


def test_flags_give_the_same_code_with_nothing_of_ours(recipe, compiler):
    done = cli("apply", "flags/recipe.json", "--flags")
    assert "every kernel" in done.stderr
    subprocess.run(
        [compiler("nvcc").path, *done.stdout.split(), "-arch=sm_90", "-cubin", "k.cu"], check=True
    )
    ours = apply_recipe(Path("flags/recipe.json"), SOURCE).code
    assert ours.figures["spills"] == 0
    assert Cubin(Path("k.cubin").read_bytes()).code_hash(ours.entry.name) == ours.elf.code_hash(
        ours.entry.name
    )
    assert (
        "--override-directive-values"
        in cli_json("apply", "flags/recipe.json", "--flags", "--for", "ptxas")["flags"]
    )
    assert "can express ptx." in cli("apply", RECIPE, "--flags", status=1).stderr


def test_a_ptx_output_is_ptx_and_its_flags_give_the_measured_code(recipe, compiler):
    recipe(controls={"ptx.maxnreg": 80, "opt-level": 1}, fingerprint=None)
    cli("apply", RECIPE, SOURCE, "-o", "k.cubin")
    said = cli("apply", RECIPE, SOURCE, "-o", "k.ptx").stdout
    assert ".maxnreg 80" in Path("k.ptx").read_text()
    flags = re.search("these flags: (.*)", said)[1].split()
    subprocess.run([compiler("ptxas").path, *flags, "k.ptx", "-o", "own.cubin"], check=True)
    assert code_of("own.cubin") == code_of("k.cubin")


@pytest.mark.parametrize("idle_edit", [{}, {"ptx.load-eviction@4": "evict_first"}])
def test_a_killed_ptxas_is_not_blamed_on_the_recipe(monkeypatch, idle_edit):
    def killed(*arguments, **options):
        raise CompilerBreakdownError("ptxas was killed.")

    unit = open_unit(RIDGE, "sm_90")
    ptxas_input = unit.lower().input
    controls = {"ptx.maxnreg": 32, **idle_edit}
    tuned = Recipe(kernel=unit.lower().entry.signature, controls=controls, fingerprint="0" * 64)
    monkeypatch.setattr(rendering, "assemble", killed)
    with pytest.raises(CompilerBreakdownError):
        apply_recipes({Path("r.json"): tuned}, ptxas_input, unit.frontend.tool, unit.ptxas)
