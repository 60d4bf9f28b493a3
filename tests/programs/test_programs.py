"""`capture` and `tune-program`, with real builds and the recording of a real run."""

import json
import pickle
import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from catalog.base.gpu import gpu_architecture
from catalog.cli.commands import main
from catalog.controls.rendering import build
from catalog.programs.recording import HINT_FILE, why_not_replayed
from catalog.programs.searches import Searches
from catalog.recipes.reading import read_recipe, read_recipes
from catalog.schema.launch import read_launch
from catalog.schema.recipe import Recipe
from catalog.tuner.failures import BaselineError, UnrepeatableError
from catalog.tuner.meters.gpu.launch_file import to_launch
from tests.programs.conftest import StandInMeter
from tests.support import COMMAND, apply_recipe, machine_code, open_unit
from tests.support.reports import paste_all

MAKE = "make ARCH=sm_90"
SPREAD, REACT = "_Z6spread5PlateS_", "_Z5reactILi4EEvPfS0_PKffi"
LIBRARY_KERNEL = {"symbol": "sm90_gemm", "launches": 1, "nanoseconds": 9000, "max_block": 128}


def invoke(*words, status=0):
    """Run a command in this process, where the GPU's meter has a stand-in."""
    done = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done


def tune_program(run, *more, build=MAKE, status=0):
    options = ["--build", build, "--run", run, "--compare", "checksum: .*", "--budget", 6]
    return invoke("tune-program", *options, "-o", "run", *more, status=status)


def behave(**behaviour):
    Path("behaviour.json").write_text(json.dumps(behaviour))


def outcomes():
    result = json.loads(Path("run/program.json").read_text())
    return result, {each["name"]: each for each in result["kernels"]}


def is_baseline(symbol, name):
    return machine_code(Path("heat"), symbol) == [Path(f"{name}.baseline").read_text()]


def test_a_captured_launch_is_a_launch_file_that_fits_the_source(whole_heat):
    subprocess.run(shlex.split(MAKE), check=True)
    words = ["sh", "-c", f"{whole_heat}; exit 5"]
    found = json.loads(invoke("capture", "-o", "out", "--json", "--", *words, status=5).stdout)
    assert sum(each["share"] for each in found["kernels"]) == pytest.approx(1)

    launches = {}
    for name in ("spread", "react"):
        file = read_launch(Path("out", name, "launch.toml"))
        program = open_unit("heat.cu", "sm_90", kernel=file.kernel)
        launches[name] = launch = to_launch(file, Path("out", name))
        launch.package(build(program.ptxas, program.lower(), {}), Recipe())
    inputs = launches["spread"].inputs
    assert inputs.storages[inputs.variables["weights"]].view(np.float32) == pytest.approx(0.04)
    assert list(inputs.captured) == [inputs.arguments[0].arrays[0].storage]
    assert launches["react"].inputs.arguments[2:] == [None, np.float32(1e-3), 256]
    assert launches["react"].threads({}) == 256  # its largest block, whichever was captured

    Path("out/react/notes.txt").write_text("mine")
    invoke("capture", "-o", "out", "--", *words, status=5)
    assert Path("out/react/notes.txt").read_text() == "mine"
    assert read_launch(Path("out/react/launch.toml")).captured
    Path("out/react/launch.toml").write_text("mine")
    assert "is in the way" in invoke("capture", "-o", "out", "--", *words, status=5).output


def test_a_program_is_tuned_after_an_interruption_and_its_own_build_is_left(heat, monkeypatch):
    subprocess.run(shlex.split(MAKE), check=True)  # so that make has nothing to do
    behave(spread=0.8, react=0.9, **{"other kernels": [LIBRARY_KERNEL]})
    search, searched = Searches._search, []

    def interrupted(self, name, *rest):
        searched.append(name)
        if len(searched) == 3:
            raise KeyboardInterrupt
        return search(self, name, *rest)

    monkeypatch.setattr(Searches, "_search", interrupted)
    assert "Run the same command to resume" in tune_program(heat, status=1).output
    finished = Path("run/searches", searched[1], "result.json")
    written = finished.stat().st_mtime_ns
    output = tune_program(heat).output
    assert finished.stat().st_mtime_ns == written

    result, kernels = outcomes()
    assert kernels["spread"]["gain"]["speedup"] == pytest.approx(1 / 0.8, rel=1e-3)
    assert "library" in kernels["sm90_gemm"]["reason"]
    time = sum(
        kernels[n]["share"] * f for n, f in {"spread": 0.8, "react": 0.9, "sm90_gemm": 1}.items()
    )
    assert result["gpu_time"]["speedup"] == pytest.approx(1 / time, rel=1e-3)
    for text in (output, Path("run/report.html").read_text()):
        assert f"{1 / time:.3f}" in text
    recipes = read_recipes(Path("run/recipes"))
    assert {path.stem: r.block for path, r in recipes.items()} == {"spread": 256, "react": 256}

    assert is_baseline(SPREAD, "spread") and is_baseline(REACT, "react")
    assert subprocess.run([*shlex.split(MAKE), "--question"]).returncode == 0
    paste_all(Path("run/report.html"))
    assert not is_baseline(SPREAD, "spread") and not is_baseline(REACT, "react")

    Path("heat.cu").write_text(Path("heat.cu").read_text().replace("(1 + heat", "(2 + heat"))
    assert "changed: the code of react" in tune_program(heat, status=1).output


@pytest.mark.parametrize(
    ("react", "reason"), [(1.2, "0.833x in the program"), ("wrong", "failed its check")]
)
def test_a_recipe_that_loses_or_is_wrong_in_the_program_is_dropped(
    heat, monkeypatch, react, reason
):
    def edits_alone(self, program, kernels):
        return {}

    monkeypatch.setattr(Searches, "_choose_flags", edits_alone)
    behave(spread=0.8, react=react)
    Path("own").mkdir()  # as for a build that names nvcc by its path
    launcher = shlex.join([*COMMAND, "exec", "own", "--"])
    tune_program(heat, build=f"{launcher} $(command -v nvcc) -arch=sm_90 heat.cu -o heat")
    _, kernels = outcomes()
    assert reason in kernels["react"]["reason"]
    assert [path.name for path in Path("run/recipes").iterdir()] == ["spread.json"]
    assert is_baseline(SPREAD, "spread")


def test_a_rule_with_a_stamp_is_tuned_and_a_run_that_calls_make_compiles_nothing(whole_heat):
    Path("Makefile").write_text(
        "stamp: heat.cu\n\tnvcc -arch=sm_90 heat.cu -o heat && touch stamp\n"
    )
    subprocess.run(["make"], check=True)
    tune_program(f"make --question && {whole_heat}", "--kernels", 1, build="make")
    assert outcomes()[0]["gpu_time"]["speedup"] > 1
    assert is_baseline(SPREAD, "spread") and is_baseline(REACT, "react")


def test_the_program_chooses_between_a_winner_with_cache_hints_and_the_best_without(
    heat, monkeypatch
):
    source = open_unit("heat.cu", "sm_90", kernel=REACT)
    folded = {"ptx.specialize@2": 0, "ptx.specialize@3": 0.001, "ptx.specialize@4": 256}
    hinted = folded | {"ptx.load-cache": "cg"}
    folded_code, hinted_code = (
        build(source.ptxas, source.lower(), each).elf.code_hash(REACT) for each in (folded, hinted)
    )
    alone = {folded_code: 0.9, hinted_code: 0.7}
    monkeypatch.setattr(StandInMeter, "time_of", lambda _, code: alone.get(code, 1.1))
    behave(spread=1, react=0.8, **{hinted_code: 1.1})
    tune_program(heat, "--kernels", 1, "--budget", 20)
    assert read_recipe(Path("run/searches/react/recipe.json")).controls == hinted
    kept = read_recipe(Path("run/recipes/react.json"))
    assert kept.controls == folded
    assert kept.measurements.speedup == pytest.approx(1 / 0.8, rel=1e-3)
    applied = apply_recipe(Path("run/recipes/react.json"), Path("heat.cu"))
    assert applied.code.fingerprint == kept.fingerprint


def code_of(symbol, controls):
    source = open_unit("heat.cu", "sm_90", kernel=symbol)
    return build(source.ptxas, source.lower(), controls).elf.code_hash(symbol)


@pytest.mark.parametrize("paying", [{"ptx.store-cache": "cs"}, {"ptx.block-order": "reverse"}])
def test_the_program_finds_a_gain_that_no_replay_shows_and_an_upgrade_keeps_it(
    heat, monkeypatch, paying
):
    monkeypatch.setattr("catalog.programs.searches._CACHE_FILLING_BYTES", 0)
    monkeypatch.setattr(StandInMeter, "time_of", lambda _, code: 1.1)
    behave(spread=1, react=1.05, **{code_of(REACT, paying): 0.9})
    output = tune_program(heat, "--kernels", 1, "--budget", 2).output
    assert read_recipe(Path("run/recipes/react.json")).controls == paying
    assert output.count("Building with the recipes") <= 8
    assert outcomes()[1]["react"]["reason"] == ""

    Path("run").rename("earlier")
    assert "still pay" in tune_program(heat, "--kernels", 1, "--from", "earlier").output
    assert read_recipe(Path("run/recipes/react.json")).controls == paying


def test_a_reversal_that_no_longer_pays_does_not_hide_behind_another_gain(heat):
    controls = {REACT: {"ptx.block-order": "reverse"}, SPREAD: {"ptx.l2-prefetch": 256}}
    Path("earlier").mkdir()
    for symbol, chosen in controls.items():
        Recipe(kernel=symbol, controls=chosen).save(f"earlier/{symbol}.json")
    behave(spread=0.3, react=1.02)
    assert "react no longer pay" in tune_program(heat, "--from", "earlier").output


def test_a_recipe_that_gains_next_to_nothing_is_dropped(heat):
    behave(spread=1, react=0.999)
    tune_program(heat, "--kernels", 1)
    assert "no sure gain" in outcomes()[1]["react"]["reason"]
    assert not list(Path("run/recipes").iterdir())


def test_controls_are_tried_although_the_baseline_used_up_the_time(heat, monkeypatch):
    monkeypatch.setattr("catalog.programs.searches._FEWEST_SECONDS", 0)
    monkeypatch.setattr("catalog.programs.searches._SECONDS_AFTER_BASELINE", 600)
    tune_program(heat, "--kernels", 1, "--seconds", 0.000001)
    assert outcomes()[1]["react"]["controls"]


def test_a_hint_goes_with_a_failed_replay_unless_the_kernel_differs_from_itself():
    Path(HINT_FILE).write_text("It has pointers.")
    crashed, unrepeatable = BaselineError("It crashed."), UnrepeatableError("Give a tolerance.")
    assert why_not_replayed(Path(), crashed) == "It has pointers. It crashed."
    from_a_worker = pickle.loads(pickle.dumps(unrepeatable))
    assert why_not_replayed(Path(), from_a_worker) == "Give a tolerance."


@pytest.mark.parametrize(
    ("build", "run", "message"),
    [
        (f"env -u LD_PRELOAD {MAKE}", "{heat}", "compiled no CUDA source through us"),
        ("false", "{heat}", "Check --build"),
        (MAKE, "echo checksum: 1", "saw no kernel run"),
        (MAKE, "false", "Check --run" if gpu_architecture() else "No GPU is visible"),
        ("make ARCH=sm_80", "{heat}", "no machine code of heat.cu for this GPU.*-arch=sm_90"),
    ],
)
def test_a_build_or_run_that_cannot_be_tuned_says_what_to_do(heat, build, run, message):
    assert re.search(message, tune_program(run.format(heat=heat), build=build, status=1).output)
    assert not Path("run/program.json").exists()


def test_a_tuned_program_that_loses_records_shows_no_gain(heat):
    behave(spread=0.8, react=0.9, **{"loses records": True})
    tune_program(heat)
    result, kernels = outcomes()
    assert not result["gpu_time"]
    assert "dropped the records" in kernels["spread"]["reason"]


def test_a_tuned_program_that_silently_launches_less_shows_no_gain(heat):
    behave(spread=0.8, react=0.9, **{"skips launches": True})
    tune_program(heat, "--kernels", 1)
    result, kernels = outcomes()
    assert not result["gpu_time"]
    assert "check each launch for errors" in kernels["react"]["reason"]


def test_time_that_only_moves_to_an_overlapping_kernel_is_no_gain(heat):
    behave(spread=0.8, react=0.8, **{"waits for the others": 0.99})
    tune_program(heat, "--kernels", 1)
    result, kernels = outcomes()
    assert not result["gpu_time"]
    assert "x in all" in kernels["react"]["reason"]
