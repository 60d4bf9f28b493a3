import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from catalog.compilers.nvcc_arguments import OPTIONS_WITH_VALUE
from catalog.compilers.nvcc_command import NvccCommand
from catalog.recipes.reading import read_recipe
from tests.support import RIDGE, cli
from tests.support.builds import write


def command(line, **environment):
    return NvccCommand.find_in(shlex.split(line), Path.cwd(), environment)


@pytest.mark.parametrize("version", ["13.2", "13.5"])
def test_every_option_that_nvcc_lists_with_a_value_is_known_to_take_one(compiler, version):
    listed = re.findall(
        r"(?m)^(--\S+) +([^(\s].*?)? *\((-\S+)\) *$", compiler("nvcc", version).ask("--help")
    )
    assert len(listed) > 100
    for long, value, short in listed:
        takes_value = bool(value) or long == "--dependency-output"  # its help leaves that out
        assert (long in OPTIONS_WITH_VALUE, short in OPTIONS_WITH_VALUE) == (
            takes_value,
            takes_value,
        ), long


def test_the_value_of_an_option_is_never_an_input():
    line = (
        "ccache /opt/nvcc -include a.cu -o b.o -MT c.o -Xcompiler d.cu -ccbin g.cc -I x.a -l "
        "y.so k.cu z.o"
    )
    parsed = command(line)
    assert (parsed.inputs, parsed.device_sources, parsed.wrappers) == (
        ["k.cu", "z.o"],
        ["k.cu"],
        ("ccache",),
    )
    assert parsed.words == line.split()


def test_targets_come_from_every_place():
    write("more.rsp", "--generate-code=arch=compute_80,code=[compute_80,sm_86]")
    parsed = command(
        "env NVCC_APPEND_FLAGS=-arch=sm_90a nvcc -optf more.rsp -DOLD=sm_70 k_sm_75.cu"
    )
    assert parsed.targets == {"sm_86": "compute_80", "sm_90a": "compute_90a"}


def test_an_options_file_that_names_itself_ends():
    write("loop.rsp", "-optf loop.rsp k.cu")
    assert set(command("nvcc -optf loop.rsp").inputs) == {"k.cu"}


def test_tune_apply_and_check_take_the_same_real_line(compiler, monkeypatch):
    shutil.copy(RIDGE, "k.cu")
    write("first.cu", "#define UNUSED")
    write("rest.rsp", "-c k.cu -o k.o -MD -DA=1")
    monkeypatch.setenv("NVCC_APPEND_FLAGS", "-gencode=arch=compute_80,code=sm_90 --keep")
    line = [
        "ccache",
        str(compiler("nvcc").path),
        "-t",
        "2",
        "-include",
        "first.cu",
        "-optf",
        "rest.rsp",
    ]
    cli("tune", "k.cu", "--block", 256, "--budget", 3, "-o", "run", "--", *line)
    assert read_recipe(Path("run/recipe.json")).arguments == (
        "-include",
        "first.cu",
        "-DA=1",
        "-gencode=arch=compute_80,code=sm_90",
    )
    assert not list(Path().glob("k.*.*")) and not Path("k.o").exists()
    assert "warning" not in cli("apply", "run", "k.cu", "-o", "k.cubin", "--", *line).stderr

    entry = {"directory": ".", "file": "k.cu", "arguments": [*line, "-DB=2"]}
    write("compile_commands.json", json.dumps([entry]))
    for words in (["apply", "run", "k.cu", "-o", "k.cubin"], ["check", "run", "k.cu"]):
        assert "they add -DB=2" in cli(*words, "--compile-commands", ".").stderr


@pytest.mark.parametrize(
    "options",
    [
        "-arch=sm_80 -arch=sm_90",
        "-arch=compute_80 -arch=compute_90 -code=sm_90",
        "-arch=compute_80 -code=sm_80 -code=sm_90",
    ],
)
def test_repeated_targets_are_those_that_nvcc_builds(compiler, options):
    words = [compiler("nvcc").path, "--dryrun", "-c", write("k.cu", ""), *options.split()]
    steps = subprocess.run(words, capture_output=True, text=True, check=True).stderr
    targets = command(f"nvcc {options} k.cu").targets
    assert set(targets) == set(re.findall(r"ptxas -arch=(sm_\d+)", steps))
    assert {f"compute_{each}" for each in re.findall(r"-arch compute_(\d+)", steps)} == set(
        targets.values()
    )
