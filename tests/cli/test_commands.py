import os
import re
import shlex
from pathlib import Path

import click
import pytest

from catalog.cli.commands import main
from catalog.recipes.reading import read_recipe
from tests.support import RIDGE, ROOT, cli, cli_json
from tests.support.builds import write


def every_command(group=main, path=()):
    for name in group.list_commands(None):
        command = group.get_command(None, name)
        yield (*path, name), command
        if isinstance(command, click.Group):
            yield from every_command(command, (*path, name))


@pytest.mark.parametrize(
    ("path", "command"), list(every_command()), ids=lambda each: getattr(each, "name", "")
)
def test_each_help_has_an_example_that_parses(path, command):
    examples = [
        shlex.split(line)
        for line in command.help.splitlines()
        if line.strip().startswith("ciq-catalog ")
    ]
    assert examples
    for words in examples:
        assert tuple(words[1 : 1 + len(path)]) == path
        command.make_context(path[-1], words[1 + len(path) :])


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["fetch", "gcc", "13.3"], 2, "ptxas"),
        (["fetch", "ptxas", "new"], 1, "Write it like 13.3"),
        (["show", "missing.bin"], 1, "does not exist"),
        (["verify", "."], 1, "no manifest.json"),
        (["probe", "/bin/true"], 1, "is not ptxas, nvcc"),
        (["tune", "missing.cu", "-o", "run"], 1, "does not exist"),
        (["tune", RIDGE, "--block", "0", "-o", "run"], 2, "1 to 1024"),
        (["tune", RIDGE, "--arch", "sm_90", "-o", "/dev/null/run"], 1, "Cannot write"),
        (["apply", RIDGE, RIDGE, "-o", "k.cubin"], 1, "not valid JSON"),
        (["report", "."], 1, "tune -o"),
        (["diff", "ptxas:13.3", "latest"], 1, "two of a kind"),
        (["mirror", "copy", "--from", "./missing"], 1, "no catalog folder"),
    ],
)
def test_an_expected_failure_is_one_message_on_standard_error(arguments, status, message):
    done = cli(*arguments, status=status)
    assert message in done.stderr and done.stderr.count("Error:") == 1
    assert done.stdout == ""


def test_show_fits_a_terminal_and_diff_finds_the_new_controls():
    shown = cli("show", "ptxas", "13.3", "--all").stdout
    assert "  Values: 1, 2, 3\n    2 and 3 gave the default code.\n" in shown
    assert "memory ordering.\n  force-load-cache, force-store-cache\n" in shown
    assert [row for row in shown.splitlines() if len(row) > 100 and "https://" not in row] == []
    assert cli_json("diff", "ptxas:13.2", "ptxas:13.3")["added"] == ["ptx.mma_throughput"]


def test_without_a_gpu_a_timed_search_says_so_and_ends(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    launch = RIDGE.with_name("launch.toml")
    done = cli("tune", RIDGE, "--launch", launch, "-o", "run", status=1, timeout=120)
    assert "no usable GPU" in done.stderr


def test_an_output_that_is_a_pipe_is_written_to_and_not_replaced():
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    stored = ROOT / "tests/fixtures/format-1"
    cli("apply", stored / "run", stored / "ridge.cu", "-o", "pipe")
    assert os.read(reader, 4) == b"\x7fELF" and Path("pipe").is_fifo()
    os.close(reader)


def test_a_pasted_compile_line_means_its_options():
    line = ["-arch=sm_80", "-O3", "-MD", "-MF", "k.d", "-c", RIDGE, "-o", "k.o"]
    cli("tune", RIDGE, "--budget", 2, "--timeout", "inf", "-o", "run", "--", *line)
    recipe = read_recipe(Path("run/recipe.json"))
    assert (recipe.architecture, recipe.arguments) == ("sm_80", ("-O3",))


def test_help_and_the_client_need_no_fcntl(tmp_path, monkeypatch):
    write("windows/sitecustomize.py", "import sys; sys.modules['fcntl'] = None")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "windows"), prepend=os.pathsep)
    assert "tune" in cli("--help").stdout
    cli("mirror", "copy")


@pytest.mark.parametrize("password", ["hunter2", "hun@ter/2#hunter", "hunter?hunter"])
@pytest.mark.parametrize("command", [["verify"], ["mirror", "copy", "--from"], ["show"]])
def test_no_part_of_a_password_is_printed(server, password, command):
    done = cli(*command, server.url.replace("//", f"//me:{password}@"), status=1)
    assert not re.search("hun|ter/?2", done.stdout + done.stderr)


def test_every_option_of_tune_is_under_a_heading():
    grouped, _, rest = cli("tune", "--help").stdout.partition("Other options:")
    assert rest.split()[:2] == ["-h,", "--help"] and rest.count("--") == 1
    sections = {part.partition(":")[0]: part for part in grouped.split("\n\n")}
    assert "--launch" in sections["Time it on a GPU"] and "--seed" in sections["How to search"]


def test_a_parameter_that_is_given_twice_draws_a_warning():
    twice = ["--parameter", "TILE=1,2", "--parameter", "TILE=4"]
    assert (
        "TILE is given twice" in cli("tune", RIDGE, *twice, "--arch", "sm_90", "--plan-only").stderr
    )
