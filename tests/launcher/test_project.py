"""Driving a user's build leaves the project as it was found."""

import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from catalog.launcher.compiled_files import holds_any, project_folders
from catalog.launcher.ledger import Ledger
from catalog.launcher.project import BuildError, Project
from catalog.schema.recipe import Recipe
from tests.support import COMMAND, machine_code, wait_until
from tests.support.builds import write

SOURCE = 'extern "C" __global__ void saxpy(float* y, int n) { while (n--) y[n] *= y[n + 9]; }'
RECIPES = {"saxpy": Recipe(kernel="saxpy", controls={"opt-level": 1})}


@pytest.fixture
def made(nvcc):
    """A project that is up to date, and that names nvcc by its path. Returns its kernel's code."""
    write("k.cu", SOURCE)
    write("Makefile", f"k.cubin: k.cu\n\t{nvcc} -arch=sm_90 -cubin k.cu\n")
    subprocess.run(["make"], check=True)
    return code()


def code():
    return machine_code(Path("k.cubin"), "saxpy")


def has_kernel(path):
    return holds_any(path, ["saxpy"])


def identity(path):
    return Path(path).stat().st_mtime_ns, Path(path).stat().st_ino


def build_with_recipes(project):
    project.build_baseline()
    assert not project.commands and project.compile_again(outputs=project.outputs(has_kernel))
    project.prepare_for_recipes([Path("k.cu")], project.outputs(has_kernel))
    project.build_with(RECIPES)


def test_only_what_the_build_makes_is_replaced_and_its_own_code_is_built_last(made):
    write("vendor/readme", "")
    Path("vendor/prebuilt.cubin").write_bytes(Path("k.cubin").read_bytes())
    before = [identity("k.cu"), identity("vendor/prebuilt.cubin")]
    with Project("make", Path("my scratch: 1")) as project:
        build_with_recipes(project)
        tuned = project.snapshot()
        assert code() != made
        project.baseline.put_in_place()
        assert code() == made
        tuned.put_in_place()
        assert code() != made
    assert code() == made and subprocess.run(["make", "--question"]).returncode == 0
    assert [identity("k.cu"), identity("vendor/prebuilt.cubin")] == before


def test_an_interruption_leaves_the_baseline_in_place_and_out_of_date(made):
    with pytest.raises(KeyboardInterrupt), Project("make", Path("scratch")) as project:
        build_with_recipes(project)
        raise KeyboardInterrupt
    assert code() == made and subprocess.run(["make", "--question"]).returncode == 1


def test_a_failed_build_loses_neither_the_baseline_nor_the_next_recipes(made):
    with Project("test ! -e broken && make", Path("scratch")) as project:
        project.compile_again(outputs=project.outputs(has_kernel))
        project.prepare_for_recipes([Path("k.cu")], [])
        write("broken", "")
        with pytest.raises(BuildError):
            project.build_with(RECIPES)
        Path("broken").unlink()
        project.build_with(RECIPES)
        assert code() != made
        project.baseline.put_in_place()
        assert code() == made


def test_builds_take_turns_without_losing_hard_links_the_owner_or_the_date(made):
    if os.getuid() == 0:
        os.chown("k.cubin", 1234, 1234)
    owner = Path("k.cubin").stat().st_uid
    with Project("make", Path("scratch")) as project:
        build_with_recipes(project)
        tuned = project.snapshot()
        project.baseline.put_in_place()
        assert Path("k.cubin").stat().st_uid == owner
        os.link("k.cubin", "installed")
        tuned.put_in_place()
        assert code() != made and Path("installed").samefile("k.cubin")
        assert subprocess.run(["make", "--question"]).returncode == 0


def test_a_pending_edit_of_a_generated_source_is_built(made):
    write("k.cu.in", SOURCE.replace("9", "7"))
    Path("Makefile").write_text(Path("Makefile").read_text() + "k.cu: k.cu.in\n\tcp $< $@\n")
    os.utime("k.cu", (1e9, 1e9))
    with Project("make", Path("scratch")) as project:
        project.build_baseline()
    assert "n + 7" in Path("k.cu").read_text() and code() != made


@pytest.mark.parametrize(
    "command",
    [
        "make -B -C ../build",
        "make -sC ../build",
        "cmake -B../build",
        "cd sub && make -C ../../build",
        "cd sub; cd ../../build; make",
        "(cd sub && make) && make -C ../build",
    ],
)
def test_a_build_folder_is_found_however_the_command_gets_there(command, monkeypatch):
    for folder in ("project/sub", "project/build", "build"):
        Path(folder).mkdir(parents=True)
    monkeypatch.chdir("project")
    assert project_folders(command) == [Path.cwd(), Path("../build").resolve()]


def test_nothing_behind_a_link_or_in_an_environment_is_taken_for_an_output(made, monkeypatch):
    for folder in ("outside", "project/venv", "project/deep/er", "build dir"):
        write(f"{folder}/readme", "")
        Path(folder, "k.cubin").write_bytes(Path("k.cubin").read_bytes())
    write("project/venv/pyvenv.cfg", "")
    Path("project/link").symlink_to("../outside")
    Path("project/k.cubin").symlink_to("../outside/k.cubin")
    monkeypatch.chdir("project")
    command = "make -C '../build dir' PREFIX=../outside"
    assert project_folders(command) == [Path.cwd(), Path("../build dir").resolve()]
    assert project_folders("cd ~no-such-user/x; make") == [Path.cwd()]
    found = Project(command, Path("scratch")).outputs(has_kernel)
    assert [path.parent.name for path in found] == ["er", "build dir"]


def test_a_cmake_folder_remembers_nothing_of_ours(nvcc, monkeypatch):
    write("k.cu", SOURCE)
    write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.24)\nset(CMAKE_CUDA_ARCHITECTURES 90)\n"
        "project(k CUDA)\nadd_library(k k.cu)\n",
    )
    monkeypatch.setenv("PATH", f"{Path(nvcc).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("NVCC_APPEND_FLAGS", f"-L{Path(nvcc).parents[1] / 'lib'}")
    write("cache", "A file is in the way, so the cache cannot be written.")
    cmake = shlex.quote(str(Path(sys.executable).with_name("cmake")))
    with Project(f"{cmake} -B build && {cmake} --build build", Path("scratch")) as project:
        project.build_baseline()
    assert any(Path("k.cu").absolute() in seen.sources for seen in project.commands)
    settings = [Path("build/CMakeCache.txt"), *Path("build").rglob("*.cmake")]
    ours = [str(Path("scratch").absolute()), str(Path("cache").absolute())]
    assert [path for path in settings if holds_any(path, ours)] == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_make_gets_the_chance_to_delete_a_half_written_target(number):
    write("k.cu", SOURCE)
    write("Makefile", "table.h:\n\techo half > $@; touch begun; sleep 600\n")
    words = [
        "tune",
        "k.cu",
        "--build",
        "true && make",
        "--run",
        "true",
        "--metric",
        "1",
        "-o",
        "run",
    ]
    with subprocess.Popen([*COMMAND, *words], start_new_session=True) as process:
        wait_until(Path("begun").exists)
        os.killpg(process.pid, number)
    wait_until(lambda: not Path("table.h").exists(), seconds=20)


def test_after_a_second_ctrl_c_the_block_ends_only_once_the_project_is_put_right(made, monkeypatch):
    def interrupted(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Ledger, "settle", interrupted)  # the guardian has its own
    with pytest.raises(KeyboardInterrupt), Project("make", Path("scratch")) as project:
        build_with_recipes(project)
        slow_to_end = subprocess.Popen(["sleep", "2"], pass_fds=[project.guard])
    assert Path("k.cubin").stat().st_mtime == 0
    assert code() == made
    slow_to_end.wait()


def test_a_build_tool_whose_name_only_starts_with_nvcc_passes_the_search_on(made):
    subprocess.run(["cp", "/bin/sh", "nvcc_build"], check=True)
    with Project("./nvcc_build -c make", Path("scratch")) as project:
        build_with_recipes(project)
        assert code() != made
