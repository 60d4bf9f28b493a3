"""`compare --run`."""

import shlex
import subprocess
from pathlib import Path

import pytest

from catalog.builders.plan import read_plan
from catalog.inspection.sweep.outcomes import Outcome, stretches
from catalog.launcher.swapping import run_with
from tests.support import COMMAND, cli, cli_json, wait_until

BUILDS = ["12.0.140", "12.4.131", "12.8.93", "12.9.86"]
LINEUP = [word for build in BUILDS for word in ("--with", f"ptxas:{build}")]
ASSEMBLE = "ptxas -arch=sm_80 k.ptx -o k.cubin"


@pytest.fixture(autouse=True)
def sources():
    Path("k.ptx").write_text(".version 8.0\n.target sm_80\n.address_size 64\n.entry k() { ret; }\n")
    Path("k.cu").write_text("__global__ void k(int* p) { *p = 1; }\n")


def swept(command, *options, lineup=LINEUP, status=0):
    return cli_json("compare", *lineup, "--run", command, *options, status=status)


def states(result):
    return [each["state"] for each in result["outcomes"]]


def test_it_finds_the_first_ptxas_that_takes_an_option_and_drafts_an_advisory():
    text = cli("compare", *LINEUP, "--run", f"{ASSEMBLE} -Ofc=max").stdout
    assert "From 12.4.131 to 12.8.93 it changes: exit 255 -> exit 0." in text
    Path("catalog.toml").write_text(text[text.index("[[advisory]]") :])
    (draft,) = read_plan(Path("catalog.toml")).advisory
    assert (draft.kind, draft.builds, draft.fixed_in) == ("crash", tuple(BUILDS[:2]), "12.8.93")


def test_a_fault_that_comes_and_goes_is_mapped_and_125_skips():
    command = (
        f"{ASSEMBLE}; case $(ptxas --version) in *V12.4*) echo sum: 1;; *V12.8*) exit 125;; "
        "*) echo sum: 0; echo sum: 2;; esac"
    )
    result = swept(command, "--metric", r"sum: (\d)")
    assert [(each["builds"], each["metric"]) for each in result["stretches"]] == [
        (["12.0.140"], "2"),
        (["12.4.131"], "1"),
        (["12.9.86"], "2"),
    ]
    assert 'builds = ["12.4.131"]\nunaffected = ["12.0.140"]' in result["draft_advisory"]


def test_the_ptxas_inside_an_nvcc_is_swapped_although_its_ptx_is_too_new(compiler):
    nvcc = shlex.quote(str(compiler("nvcc").path))
    command = f"{nvcc} -cubin -arch=sm_120 k.cu && grep -ao 'V12[.0-9]*' k.cubin"
    result = swept(command, "--metric", "V(.*)", lineup=LINEUP[2:])
    assert states(result) == ["skipped", "ran", "ran"]
    assert result["outcomes"][0]["detail"] == "it does not support sm_120"
    assert [each["metric"] for each in result["stretches"]] == BUILDS[2:]


def test_an_nvcc_that_a_makefile_names_by_its_path_is_swapped(compiler):
    Path("Makefile").write_text(f"k.ptx: k.cu\n\t{compiler('nvcc', '13.5').path} -ptx k.cu\n")
    lineup = ["--with", "nvcc:13.2.86", "--with", "nvcc:13.3.73"]
    result = swept("make -B && cat k.ptx", "--metric", r", V(.*)", lineup=lineup)
    assert [each["metric"] for each in result["outcomes"]] == ["13.2.86", "13.3.73"]

    stale = swept("make", lineup=lineup, status=1)
    assert states(stale) == ["not used"] * 2 and "make -B" in stale["doubts"][0]


def test_asking_for_the_version_is_no_proof_of_a_compile():
    assert states(swept("ptxas --version", status=1)) == ["not used"] * 4


def test_ptx_that_is_left_to_the_driver_is_no_proof_either():
    lineup = ["--with", "nvcc:13.2.86", "--with", "nvcc:13.3.73"]
    result = swept("nvcc -arch=compute_90 -fatbin k.cu", lineup=lineup, status=1)
    assert states(result) == ["not used"] * 2


def test_triton_gets_both_its_variables_and_a_fresh_cache():
    command = (
        'mkdir "$TRITON_CACHE_DIR" "$TORCHINDUCTOR_CACHE_DIR" && '
        '[ "$TRITON_PTXAS_PATH" = "$TRITON_PTXAS_BLACKWELL_PATH" ] && '
        '"$TRITON_PTXAS_PATH" --gpu-name sm_80 k.ptx -o k.cubin'
    )
    assert swept(command)["stretches"] == [{"builds": BUILDS, "status": 0, "metric": None}]


def test_a_build_that_cannot_be_installed_leaves_the_boundary_open():
    lineup = ["--with", "ptxas:12.4.131", "--with", "ptxas:12.4.777", "--with", "ptxas:12.8.93"]
    done = cli("compare", *lineup, "--run", f"{ASSEMBLE} -Ofc=max")
    assert "Nothing is known of 12.4.777 in between" in " ".join(done.stdout.split())
    assert done.stderr.startswith("To be installed into")


def test_a_stopped_comparison_resumes_and_a_finished_one_starts_anew():
    command = f"{ASSEMBLE}; echo >>runs; [ $(wc -l <runs) != 3 ] || {{ touch waiting; sleep 600; }}"
    with subprocess.Popen([*COMMAND, "compare", *LINEUP, "--run", command]) as process:
        wait_until(Path("waiting").exists)
        process.kill()
    resumed = [each["is_resumed"] for each in swept(command)["outcomes"]]
    assert resumed == [True, True, False, False]
    assert Path("runs").read_text().count("\n") == 3 + 1 + 2  # one is run again as a check
    swept(command)
    assert Path("runs").read_text().count("\n") == 3 + 1 + 2 + 4


def test_a_program_that_was_edited_after_the_stop_is_tried_anew():
    Path("sum").write_text("1")
    waits = "[ -e waiting ] || ! ptxas --version | grep -q V12.8 || { touch waiting; sleep 600; }"
    command = f"{ASSEMBLE}; {waits}; cat sum"
    words = [*COMMAND, "compare", *LINEUP, "--run", command, "--metric", r"\d"]
    with subprocess.Popen(words) as process:
        wait_until(Path("waiting").exists)
        process.kill()
    Path("sum").write_text("2")
    assert [each["builds"] for each in swept(command, "--metric", r"\d")["stretches"]] == [BUILDS]


def test_a_metric_that_never_matches_is_no_all_clear():
    assert "matched under no" in swept(ASSEMBLE, "--metric", "sum", status=1)["doubts"][0]


def test_code_that_the_users_linker_refuses_is_not_held_against_a_ptxas(compiler):
    nvcc = shlex.quote(str(compiler("nvcc").path))
    command = f"{nvcc} -arch=sm_80 -dc k.cu && {nvcc} -arch=sm_80 -dlink k.o"
    lineup = ["--with", "ptxas:13.2.86", "--with", "ptxas:13.3.73", "--with", "ptxas:13.5.37"]
    assert states(swept(command, lineup=lineup)) == ["ran", "ran", "skipped"]


def test_a_hang_is_an_outcome():
    result = swept(f"{ASSEMBLE}; sleep 600", "--timeout", "1", lineup=LINEUP[:4], status=1)
    assert [each["status"] for each in result["stretches"]] == [None]


def test_numbers_are_text_unless_there_is_a_tolerance():
    metrics = ["100000000000000000001", "100000000000000000002", "1.04e20", "1.2e20", "nan"]
    outcomes = [Outcome(compiler="", build=m, state="ran", status=0, metric=m) for m in metrics]
    assert len(stretches(outcomes, 0)) == 5
    assert [len(each.builds) for each in stretches(outcomes, 0.05)] == [3, 1, 1]


@pytest.mark.parametrize("name", ["ptxas_bench", "ptxas-bench", "ptxas2sass", "nvcc_test"])
def test_a_program_whose_name_only_starts_like_a_compilers_is_left_alone(compiler, name):

    finished, compiles = run_with(compiler("nvcc"), f"cp /bin/echo {name} && ./{name} hello", 20)
    assert (finished.raw_stdout, compiles) == (b"hello\n", [])


@pytest.mark.parametrize("name", ["ptxas-blackwell", "ptxas-12.4", "ptxas.real", "ptxas.orig"])
def test_a_ptxas_under_a_usual_longer_name_is_swapped(compiler, name):

    command = f"cp {shlex.quote(str(compiler('ptxas', '12.4').path))} {name} && ./{name} --version"
    assert b"V12.9.86" in run_with(compiler("ptxas", "12.9"), command, 20).finished.raw_stdout


def test_a_long_metric_is_compared_whole_and_shown_short():
    command = f"{ASSEMBLE}; printf 'sum: %0500d' 0; ptxas --version | grep -o 'V12.*'"
    text = cli("compare", *LINEUP[:4], "--run", command, "--metric", "sum: (.*)").stdout
    assert "From 12.0.140 to 12.4.131 it changes" in text and "0" * 300 not in text
