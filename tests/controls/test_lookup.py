"""Options are found as people write them, and `show --control` answers for them."""

import subprocess
from pathlib import Path

import msgspec
import pytest

from catalog import PtxasSearchSpace
from catalog.controls.combinations import TRIED_ALONE
from catalog.controls.lookup import look_up, misspelling
from catalog.controls.options import known_options
from catalog.controls.registry import definitions, exclusion_reasons, unsearched_options
from catalog.controls.verdicts import verdict
from catalog.release.folder import read_space
from tests.support import ROOT, cli, cli_json
from tests.support.options import bundled_options, bundled_spaces


@pytest.mark.parametrize(
    ("text", "name", "value"),
    [
        ("-dlcm", "def-load-cache", None),
        ("O3", "opt-level", "3"),
        ("--maxrregcount=64", "maxrregcount", "64"),
        ("-maxrregcount 64", "maxrregcount", "64"),
        ("--ptxas-options='-v -dlcm=ca'", "def-load-cache", "ca"),
        ("nvcc -c a.cu -Xptxas=-v,-O1", "opt-level", "1"),
        ("ofast_compile", "Ofast-compile", None),
        ("launch_bounds", "ptx.minnctapersm", None),
        ("__launch_bounds__(256, 2)", "ptx.minnctapersm", "2"),
        ("ld.global.cg.f32 %f1, [%rd1];", "ptx.load-cache", "cg"),
        ("L2::128B", "ptx.l2-prefetch", "128"),
        ("ptx.load-cache@2=cs", "ptx.load-cache", "cs"),
        ("ptx.specialize@ntid.x=256", "ptx.specialize", "256"),
        ("#pragma  unroll 1", "ptx.nounroll", None),
        ("registers", "ptx.maxnreg", None),
        ("-G", "device-debug", None),
        ("--restrict", "restrict", None),
    ],
)
def test_what_people_type_is_found_first(text, name, value):
    found = look_up(text, bundled_options().values())[0]
    assert (found.option.name, found.value) == (name, value)


@pytest.mark.parametrize(
    "text", ["#pragma unroll", "#pragma unroll 16", "#pragma unroll 4\nfor (i = 1;;)"]
)
def test_a_pragma_that_unrolls_is_not_taken_for_the_one_that_forbids_it(text):
    found = look_up(text, bundled_options().values())
    assert "ptx.nounroll" not in [each.option.name for each in found]


def test_every_spelling_finds_its_option_and_its_value():
    options = list(bundled_options().values())
    for option in options:
        if option.name == "ptxas-options":  # its value is rightly found as an option of ptxas
            continue
        for value in option.values[:1] + option.values[-1:]:
            for spelling in option.spellings(value):
                found = {(e.option.name, e.value or "") for e in look_up(spelling.text, options)}
                assert (option.name, value) in found, spelling


def test_every_value_of_a_control_has_a_meaning_and_every_description_an_option():
    for control in definitions().values():
        assert control.is_switch or all(map(control.meaning_of, control.typed_values)), control.name
    assert unsearched_options().keys() <= exclusion_reasons().keys()


def status(*question):
    return cli_json("show", *question)[0]["routes"][0]["status"]


def test_refused_unlisted_and_not_tried_are_kept_apart():
    assert status("ptxas", "12.4", "--control=-Ofc=max") == "refused"
    assert status("ptxas", "12.8.1", "--control=-Ofc=max") == "unlisted"
    assert status("ptxas", "12.8.1", "--control=-Ofc=min") == "refused"
    assert status("ptxas", "12.9", "--control=-Ofc=min") == "accepted"
    assert status("ptxas", "12.9", "--control=-Ofc=fastest") == "not-tried"
    assert status("ptxas", "12.9", "--control=--preserve-relocs", "--arch", "A100") == "accepted"
    assert status("ptxas", "12.9", "--control=--preserve-relocs", "--arch", "H100") == "warned"
    assert status("ptxas", "12.4", "--control=-O3", "--arch", "sm_120") == "no-such-gpu"
    assert status("ptxas", "12.4", "--control=L2::256B", "--arch", "sm_75") == "refused"


def test_a_gpu_that_was_not_probed_is_not_called_unsupported():
    space = PtxasSearchSpace("12.8").load()
    narrow = msgspec.structs.replace(space, probed_architectures=("sm_80",))
    option = bundled_options()["opt-level"]
    statuses = [verdict(narrow, option, "1", gpu).status for gpu in ("sm_86", "sm_90", "sm_121")]
    assert statuses == ["accepted", "gpu-not-probed", "no-such-gpu"]


def test_a_release_without_trials_never_calls_the_untried_refused():
    space = read_space(ROOT / "releases/search-spaces-2026.12.25-open2/ptxas12.8_search_space.bin")
    options = known_options([space])
    assert verdict(space, options["Ofast-compile"], "max").status == "not-tried"
    assert verdict(space, options["opt-level"], "1").status == "accepted"


@pytest.mark.parametrize(
    ("compiler", "text", "expected"),
    [
        ("ptxas", "-Ofc", "Refused. Accepted by 12.9 to "),
        ("ptxas", "--restrict", "It belongs to nvcc, nvrtc, and not to ptxas 12.8.93."),
        ("nvcc", "--restrict", "Not searched: Promises something"),
        ("ptxas", "--apply-controls", "Not searched: Takes a closed-format file"),
        ("nvcc", "-dlcm=cg", "nvcc -arch=sm_90 -Xptxas=--def-load-cache=cg -c kernel.cu"),
        ("nvcc", "-Xptxas -v", "nvcc -arch=sm_90 -Xptxas=--verbose -c kernel.cu"),
        ("nvcc", "__launch_bounds__", "ptxas 12.8.93: accepted."),
        ("ptxas", "maxrregcount", "maxrregcount conflicts with minnctapersm."),
        ("ptxas", "registers", "register-usage-level: How readily"),
    ],
)
def test_show_explains_an_option_within_100_columns(compiler, text, expected):
    shown = cli("show", compiler, "12.8.1", f"--control={text}").stdout
    assert expected in " ".join(shown.split())
    assert max(map(len, shown.splitlines())) <= 100


def test_the_level_of_nvcc_is_the_hosts_and_that_after_xptxas_the_gpus():
    assert cli_json("show", "nvcc", "13.3", "--control=-O3")[0]["name"] == "optimize"
    assert cli_json("show", "nvcc", "13.3", "--control=-Xptxas -O3")[0]["name"] == "opt-level"


def test_an_unknown_option_is_an_error_with_a_next_step():
    done = cli("show", "ptxas", "13.3", "--control=--maxregcount", status=1)
    assert "Did you mean maxrregcount?" in done.stderr
    assert "not with recipes" in cli("show", "recipe.json", "--control=-O3", status=2).stderr


@pytest.mark.parametrize(
    ("name", "version"), [("ptxas", "12.0"), ("ptxas", "12.8"), ("ptxas", "12.9"), ("nvcc", "13.3")]
)
def test_a_target_is_supported_only_with_a_suffix_that_the_compiler_takes(compiler, name, version):
    tool = compiler(name, version)
    space = bundled_spaces()[name, tool.build]
    Path("empty.cu").touch()
    arguments = ["--version"] if name == "ptxas" else ["--dryrun", "-cubin", "empty.cu"]
    for target in ("sm_80a", "sm_90a", "sm_90f", "sm_120", "sm_120a", "sm_120f"):
        done = subprocess.run([tool.path, f"-arch={target}", *arguments], capture_output=True)
        found = verdict(space, bundled_options()["opt-level"], "3", target)
        assert found.status == ("no-such-gpu" if done.returncode else "accepted"), target


def test_show_keeps_the_suffix_of_a_target():
    assert status("ptxas", "12.8", "--arch", "sm_120f", "--control=-O3") == "no-such-gpu"
    refused = cli("show", "ptxas", "12.8", "--arch", "sm_120f", status=1)
    assert "does not support sm_120f" in refused.stderr


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("--warn-on-spills=false", "false"),
        ("--warn-on-spills=true", "true"),
        ("-maxrregcount=-1", "-1"),
        ("-Xptxas -maxrregcount -1", "-1"),
        ('-dlcm="zz"', "zz"),
        ("-dlcm=cg,zz", "cg,zz"),
        ("-O3=1", "3=1"),
        (".maxnreg -1", "-1"),
        ("__maxnreg__(MOST)", "MOST"),
        ("__launch_bounds__(4096)", "4096"),
    ],
)
def test_a_value_that_was_never_tried_is_kept_and_not_called_accepted(text, value):
    found = look_up(text, bundled_options().values())[0]
    assert found.value == value
    assert verdict(bundled_spaces()["ptxas", "12.8.93"], found.option, value).status == "not-tried"


def test_launch_bounds_are_answered_with_their_own_numbers():
    (answer,) = cli_json("show", "nvcc", "12.8", "--control=__launch_bounds__(256)")
    assert (answer["name"], answer["line_to_copy"]) == ("ptx.maxntid", "__launch_bounds__(256)")
    answer = cli_json("show", "nvcc", "12.8", "--control=__launch_bounds__(512,2)")[0]
    assert answer["line_to_copy"] == "__launch_bounds__(512, 2)"


def test_a_level_beside_xptxas_is_not_that_of_ptxas():
    found = look_up("-O3 -Xptxas -O1", bundled_options().values())
    assert [(e.option.name, e.value) for e in found] == [("opt-level", "1"), ("optimize", "3")]


@pytest.mark.parametrize("name", ["ptxas", "nvcc"])
def test_an_option_that_takes_a_file_is_no_switch_and_was_not_tried(name):
    (answer,) = cli_json("show", name, "13.3", "--control=--apply-controls")
    assert answer["spellings"]["long"] == "--apply-controls=VALUE"
    assert answer["line_to_copy"] is None
    assert {route["status"] for route in answer["routes"]} == {"not-tried"}


def test_a_target_that_is_asked_about_is_accepted_and_stands_once_in_its_line():
    answer = cli_json("show", "ptxas", "12.8", "--control=-arch=sm_90")[0]
    assert answer["routes"][0]["status"] == "accepted"
    assert answer["line_to_copy"] == "ptxas --gpu-name=sm_90 kernel.ptx -o kernel.cubin"
    assert status("ptxas", "12.8", "--control=-arch=sm_120f") == "no-such-gpu"


def test_a_conflict_among_the_typed_options_is_named():
    shown = cli("show", "ptxas", "12.8", "--control=-O3 -Ofc=max").stdout
    assert "opt-level=3 conflicts with Ofast-compile=max." in shown
    assert cli_json("show", "nvcc", "13.3", "--control=-O3 -Ofc=max")[0]["together"] == [
        TRIED_ALONE
    ]
    assert cli_json("show", "nvcc", "13.3", "--control=-O3")[0]["together"] == []


def test_ptxas_refuses_just_the_levels_that_we_say_beside_fast_compile(compiler):
    ptxas = compiler("ptxas", "12.9")
    Path("k.ptx").write_text(".version 8.0\n.target sm_80\n.entry k(){ret;}\n")
    for speed in ("min", "mid", "max"):
        refused = definitions()["Ofast-compile"].refused_beside[speed]["opt-level"]
        for level in "0123":
            command = [ptxas.path, "-arch=sm_80", f"-O{level}", f"-Ofc={speed}", "k.ptx"]
            done = subprocess.run(command, capture_output=True)
            assert bool(done.returncode) == (level in refused), command


@pytest.mark.parametrize(
    ("name", "text"),
    [
        *[("ptxas", text) for text in ("--dlcm=cg", "--O3", "-opt-level=3", "--def_load_cache=cg")],
        *[("ptxas", text) for text in ("--verbose=true", "-O3", "-O=3", "-dlcm=cg", "--verbose")],
        *[("nvcc", text) for text in ("--use-fast-math", "-use_fast_math")],
        *[("tileiras", text) for text in ("-opt-level=3", "--O3", "--opt_level=3")],
    ],
)
def test_a_flag_is_called_misspelt_just_if_the_compiler_refuses_it(compiler, name, text):
    Path("empty.cu").touch()
    arguments = {
        "ptxas": ["--version"],
        "nvcc": ["--dryrun", "-cubin", "empty.cu"],
        "tileiras": ["--gpu-name=sm_100", ROOT / "catalog/compilers/tiny.tilebc", "-o", "k.cubin"],
    }[name]
    done = subprocess.run([compiler(name).path, text, *arguments], capture_output=True)
    found = look_up(text, bundled_options().values())[0]
    assert bool(misspelling(found, name)) == bool(done.returncode)


def test_show_says_how_to_spell_a_misspelt_flag():
    shown = cli("show", "ptxas", "12.8", "--control=--O3").stdout
    assert "It is not spelt like that; write --opt-level=3 or -O3." in shown


@pytest.mark.parametrize("text", ["-Ofc=MAX", "-maxrregcount=abc"])
def test_an_unknown_value_gets_no_line_to_copy(text):
    (answer,) = cli_json("show", "ptxas", "13.3", f"--control={text}")
    assert answer["line_to_copy"] is None
    assert answer["spellings"]["long"].endswith("=VALUE")
