"""`compare` on sources, and `diff` on binaries."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from catalog.advisories.knowledge import Knowledge
from catalog.advisories.matching import Match
from catalog.code import names
from catalog.inspection.comparison.changes import compare_sides
from catalog.inspection.comparison.pairing import pair_kernels
from catalog.inspection.comparison.sides import KernelFigures, Side, occupancy_percent
from catalog.inspection.lineup import line_up
from tests.support import NEXT_TAG, RIDGE, cli, cli_json, make_release, open_unit
from tests.support.advisories import ADVISORY, advisory
from tests.support.builds import write

BOTH = ("--with", "nvcc:13.2.86", "--with", "nvcc:13.3.73")
SOURCE = """
namespace { __global__ void hidden(float* p) { p[threadIdx.x] *= 2; } }
template <int N> __global__ void tiled(float* p) {
    __shared__ float tile[N];
    tile[threadIdx.x] = p[threadIdx.x];
    __syncthreads();
    p[threadIdx.x] = tile[N - 1 - threadIdx.x];
}
__global__ void indexed(float* p, int i) {
#if __CUDACC_VER_MINOR__ == 3
    float own[64];
    for (int k = 0; k < i; ++k) own[k * 7 & 63] = p[k];
    p[0] = own[i];
#endif
}
void launch(float* p) { hidden<<<1, 1>>>(p); tiled<100><<<1, 1>>>(p); }
"""


@pytest.fixture
def source():
    Path("k.cu").write_text(SOURCE)
    return "k.cu"


def compared(*arguments, **options):
    (comparison,) = cli_json(*arguments, **options)["comparisons"]
    return comparison


def by_name(comparison):
    return {names.identifier(each["name"]): each for each in comparison["kernels"]}


def figures(symbol, file="k.cu", **given):
    usual = {"registers": 32, "spill_stores": 0, "spill_loads": 0, "stack": 0, "shared": 0}
    usual |= {"code_size": 1000, "occupancy": 100}
    return KernelFigures(symbol=symbol, architecture="sm_90", file=file, **usual | given)


def test_every_figure_is_what_ptxas_prints(compiler):
    flags = ["-maxrregcount=24"]
    comparison = compared("compare", *BOTH, RIDGE, "--arch", "H100", "--", *flags)
    for side, version in (("old", "13.2"), ("new", "13.3")):
        command = [compiler("nvcc", version).path, "-c", "-arch=sm_90", "-Xptxas", "-v", *flags]
        log = subprocess.run([*command, RIDGE], capture_output=True, text=True).stderr
        printed = re.findall(r"(\d+) (?:bytes stack|bytes spill|registers,)", log)
        (kernel,) = [each[side] for each in comparison["kernels"]]
        ours = [kernel[name] for name in ("stack", "spill_stores", "spill_loads", "registers")]
        assert ours == list(map(int, printed)) and kernel["spill_stores"] > 0


def test_the_worse_kernel_comes_first_and_fails_only_its_own_gate(source):
    command = ["compare", *BOTH, source, "--arch", "sm_90"]
    text = cli(*command, "--fail-on", "spills,shared").stdout
    assert "1 of 3 kernels got worse" in text
    assert re.search(r"Code\nworse +indexed +sm_90 .* 0 -> 256 ", text)
    assert "loses wgmma-register-inputs" in text
    failed = cli(*command, "--fail-on", "Stack", "--markdown", status=1).stdout
    assert "| worse | `indexed` | sm_90 |" in failed and "kernels with worse stack: 1" in failed


@pytest.mark.parametrize("linking", ["-rdc=false", "-rdc=true"])
def test_spills_in_a_called_function_fail_the_gate(linking):
    Path("k.cu").write_text("""
        __device__ __noinline__ void heavy(volatile float* p) {
            constexpr int N = __CUDACC_VER_MINOR__ == 3 ? 96 : 1;
            float held[N];
            _Pragma("unroll") for (int i = 0; i < N; ++i) held[i] = p[i];
            _Pragma("unroll") for (int i = 0; i < N; ++i) p[i] = held[N - 1 - i];
        }
        __global__ void calling(float* p) { heavy(p); }
        __global__ void idle(float* p) { *p = 1; }
    """)
    options = ["--arch", "sm_90", "--fail-on", "spills", "--", linking, "-maxrregcount=32"]
    kernels = by_name(compared("compare", *BOTH, "k.cu", *options, status=1))
    assert {"spills", "stack"} <= set(kernels["calling"]["worse"])
    assert kernels["idle"]["verdict"] == "same"


def test_a_gained_advisory_fails_its_gate_unless_it_is_ignored(source):
    command = ["compare", "--with", "nvcc:13.3", "--with", "ptxas:12.9", source, "--arch", "sm_80"]
    command += ["--fail-on", "advisories"]
    assert "gains reconvergence (wrong code)" in cli(*command, status=1).stdout
    cli(*command, "--ignore", "reconvergence")


def test_no_kernel_got_worse_is_a_result(source):
    both = ["--with", "nvcc:13.3.73", "--with", "nvcc:13.5.37"]
    text = cli("compare", *both, source, "--arch", "sm_90", "--fail-on", "stack").stdout
    assert "No kernel got worse, of 3" in text


def test_binaries_give_the_figures_of_their_sources_also_from_a_saved_audit(source, compiler):
    Path("elsewhere").mkdir()
    Path("elsewhere/moved.cu").write_text(SOURCE)  # which renames its anonymous namespace
    targets = ["-gencode=arch=compute_80,code=sm_80", "-gencode=arch=compute_90,code=sm_90"]
    for version, path in (("13.2", source), ("13.3", "elsewhere/moved.cu")):
        nvcc = compiler("nvcc", version).path
        subprocess.run([nvcc, "-c", *targets, path, "-o", f"{version}.o"], check=True)
    from_binaries = compared("diff", "13.2.o", "13.3.o", "--fail-on", "stack", status=1)
    from_sources = compared("compare", *BOTH, source, "--", *targets)
    assert len(from_binaries["kernels"]) == 6 and not from_binaries["old"]["unpaired"]
    for ours, theirs in zip(from_binaries["kernels"], from_sources["kernels"], strict=True):
        for name in ("registers", "stack", "shared", "code_size", "occupancy"):
            assert ours["new"][name] == theirs["new"][name]
    assert by_name(from_binaries)["tiled"]["new"]["shared"] == 400

    Path("saved.json").write_text(cli("audit", "13.2.o", "--json").stdout)
    assert compared("diff", "saved.json", "13.3.o")["kernels"] == from_binaries["kernels"]
    assert "without --arch" in cli("diff", "saved.json", "13.3.o", "--arch", "9.0", status=1).stderr
    assert "stack" in cli("diff", "13.2.o", "13.3.o", "--fail-on", "spills", status=1).stderr
    assert "could be read" in cli("diff", "13.2.o", source, status=1).stderr


def test_files_of_two_folders_pair_by_name_and_a_damaged_one_fails_a_gate(source, compiler):
    def build(version, path):
        Path(path).parent.mkdir(exist_ok=True)
        command = [compiler("nvcc", version).path, "-cubin", "-arch=sm_90", source, "-o", path]
        subprocess.run(command, check=True)
        return Path(path).read_bytes()

    light = build("13.2", "old/b.cubin")
    build("13.3", "new/b.cubin")
    Path("new/a.cubin").write_bytes(light)
    comparison = compared("diff", "old", "new", "--fail-on", "stack", status=1)
    assert {each["new"]["file"] for each in comparison["kernels"]} == {"b.cubin"}

    Path("old/a.cubin").write_bytes(light)
    Path("new/b.cubin").write_bytes(light[:500])
    assert "not read whole" in cli("diff", "old", "new", "--fail-on", "stack", status=1).stdout


def test_a_refused_flag_is_named_and_left_out_and_fails_any_gate(source):
    both = ["--with", "ptxas:12.8", "--with", "ptxas:12.4"]
    arguments = ["--arch", "sm_90,sm_100", "--fail-on", "shared", "--", "-Xptxas", "-Ofc=max"]
    comparison = compared("compare", *both, source, *arguments, status=1)
    assert [each["flag"] for each in comparison["new"]["refusals"]] == [
        "-Xptxas -Ofc=max",
        "sm_100",
    ]
    assert len(comparison["kernels"]) == 3 and len(comparison["old"]["unpaired"]) == 3
    assert comparison["new"]["notes"] == ["Its PTX comes from nvcc 13.3.73."]


def test_a_source_that_fails_is_no_all_clear(source):
    Path("bad.cu").write_text("#if __CUDACC_VER_MINOR__ == 3\n#error too new\n#endif\n")
    text = cli("compare", *BOTH, source, "bad.cu", "--arch", "sm_90", status=1).stdout
    assert "nvcc 13.3.73 failed on bad.cu for sm_90" in text and "too new" in text
    assert "Not everything could be compared" in " ".join(text.split())


def test_a_database_gives_its_cuda_sources_with_their_flags(source):
    Path("build").mkdir()
    Path("build/flags.rsp").write_text("-DSIZE=64")
    Path("sized.cu").write_text(SOURCE.replace("<100>", "<SIZE>"))
    commands = {
        "../sized.cu": "/gone/nvcc --options-file flags.rsp -arch=sm_80 -c ../sized.cu -o s.o",
        "../host.cpp": "g++ -c ../host.cpp",
    }
    entries = [{"directory": ".", "file": f, "command": c} for f, c in commands.items()]
    Path("build/compile_commands.json").write_text(json.dumps(entries))
    tiled = by_name(compared("compare", *BOTH, "--compile-commands", "build"))["tiled"]["new"]
    assert (tiled["architecture"], tiled["shared"], tiled["file"]) == ("sm_80", 256, "sized.cu")
    assert sorted(path.name for path in Path("build").iterdir()) == [
        "compile_commands.json",
        "flags.rsp",
    ]
    absent = cli("compare", *BOTH, "--compile-commands", "build", source, status=1)
    assert "no nvcc command for k.cu" in absent.stderr


def test_nvrtc_builds_are_compared_with_their_own_ptxas():
    Path("k.cu").write_text("__global__ void k(float* p) { p[threadIdx.x] = 1; }")
    both = ["--with", "nvrtc:11.8", "--with", "nvrtc:13.3"]
    (kernel,) = compared("compare", *both, "k.cu", "--arch", "sm_80")["kernels"]
    assert kernel["old"]["registers"] > 0 and kernel["new"]["registers"] > 0


def test_the_kernels_of_two_versions_of_cub_are_paired(compiler):
    Path("sum.cu").write_text(
        "#include <cub/device/device_reduce.cuh>\n"
        "void sum(void* t, size_t n, int* p) { cub::DeviceReduce::Sum(t, n, p, p, 1 << 20); }\n"
    )
    comparison = compared("compare", *BOTH, "sum.cu", "--arch", "sm_90")
    assert "DeviceReduceKernel" in by_name(comparison)
    assert not comparison["old"]["unpaired"] and not comparison["new"]["unpaired"]
    assert all(each["old"]["symbol"] != each["new"]["symbol"] for each in comparison["kernels"])


def test_a_librarys_kernel_is_followed_when_it_moves_but_a_users_instances_are_never_mixed():
    def reduce(namespace, policy, kind):
        return figures(f"void cub::{namespace}::Reduce<cub::{policy}<{kind}>>({kind}*)")

    old = [reduce("CUB_200700_900_NS", "Policy900", kind) for kind in ("int", "float")]
    new = [reduce("_V_300102_SM_900::detail", "hub", kind) for kind in ("float", "int")]
    old.append(figures("void scale<float>(float*)"))
    new.append(figures("void scale<double>(double*)"))
    pairing = pair_kernels(old, new, within_files=False)
    assert pairing.pairs == [(old[0], new[1], True), (old[1], new[0], True)]
    assert (pairing.only_old, pairing.only_new) == (old[2:], new[2:])


@pytest.mark.parametrize(
    ("new", "gate", "reasons"),
    [
        ([figures("k", code_size=1100)], {"code_size"}, []),
        ([figures("k", code_size=1101)], {"code_size"}, ["kernels with worse code size: 1"]),
        ([figures("k", stack=None)], {"stack"}, ["kernels of unknown stack: 1"]),
        ([figures("k", occupancy=75)], {"occupancy"}, ["kernels with worse occupancy: 1"]),
        ([], set(), ["no kernel is on both sides for the same architecture"]),
    ],
)
def test_a_gate_fails_for_what_is_worse_or_unknown(new, gate, reasons):
    sides = [Side(name="", kernels=each, advisories_date="") for each in ([figures("k")], new)]
    assert compare_sides(*sides, gate, within_files=False).reasons_to_fail == reasons


def test_occupancy_is_the_highest_of_any_block_unless_one_is_given():
    assert [occupancy_percent("sm_90", count, 0, None) for count in (32, 33, 65)] == [100, 75, 44]
    assert occupancy_percent("sm_90", 32, 48 * 1024, 128) == 25


def test_a_range_has_every_patch_build_and_a_release_names_its_own():
    contenders = line_up(["ptxas:12.8..12.9.0", "PTXAS:12.8 Update 1"], Knowledge([]).releases)
    assert list(map(str, contenders)) == ["ptxas 12.8.61", "ptxas 12.8.93", "ptxas 12.9.41"]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("--with nvcc:13.3 --with nvcc:13.3.73 k.cu --arch sm_90", 1, "only one compiler"),
        ("--with nvcc:13.3..12.8 k.cu --arch sm_90", 1, "older end first"),
        ("--with gcc:12 --with nvcc k.cu --arch sm_90", 1, "no compiler's name"),
        ("--with nvcc k.cu --arch sm_90 --fail-on regsters", 1, "Did you mean 'registers'"),
        ("--with nvcc absent.cu --arch sm_90", 1, "no source file"),
        ("--with nvcc k.cu --arch sm_90 -- -dlto", 1, "ciq-catalog diff"),
        ("--with nvcc", 2, "Give a SOURCE"),
        ("--with nvcc k.cu --run true", 2, "does not go with --run"),
        ("--with nvcc k.cu --metric x", 2, "needs --run"),
    ],
)
def test_bad_input_is_refused_in_words(source, arguments, status, message):
    assert message in cli("compare", *arguments.split(), status=status).stderr


def test_a_binary_from_an_unknown_compiler_does_not_pass_the_gate_on_advisories(source, compiler):
    nvcc = compiler("nvcc", "13.3").path
    subprocess.run([nvcc, "-cubin", "-arch=sm_90", source, "-o", "old.cubin"], check=True)
    Path("new.cubin").write_bytes(Path("old.cubin").read_bytes().replace(b"13.3", b"13.9"))
    gate = ["--fail-on", "advisories"]
    cli("diff", "old.cubin", "old.cubin", *gate)
    Path("new.json").write_text(cli("audit", "new.cubin", "--json").stdout)
    for new in ("new.cubin", "new.json"):
        done = cli("diff", "old.cubin", new, *gate, status=1)
        assert "do not know the new compiler" in done.stdout


def test_an_advisory_that_was_revised_to_wrong_code_fails_the_gate():
    def side(date, match):
        return Side(name="", kernels=[figures("k")], advisories_date=date, advisories=[match])

    saved = side("2026-06-01", Match(advisory(kind="slow"), "possibly"))
    today = side("2026-12-01", Match(advisory(kind="wrong-code", revision=2), "affected"))
    comparison = compare_sides(saved, today, {"advisories"}, within_files=False)
    assert comparison.reasons_to_fail == ["wrong-code advisories that now apply: 1"]


@pytest.fixture
def two_builds(source, compiler):
    """The folders `old` and `new`, with the same cubin."""
    nvcc = compiler("nvcc").path
    subprocess.run([nvcc, "-cubin", "-arch=sm_90", source, "-o", "k.cubin"], check=True)
    for folder in ("old", "new"):
        Path(folder).mkdir()
        shutil.copy("k.cubin", folder)
    return ["diff", "old", "new", "--fail-on", "registers"]


def test_a_damaged_file_that_only_the_new_side_has_fails_a_gate(two_builds):
    write("old/docs-1.0.tar", "")
    write("new/docs-1.1.tar", "")
    for folder in ("old", "new"):
        Path(folder, "cut.zip").write_bytes(b"PK\x03\x04 and no more")
    cli(*two_builds)
    Path("new/extra.cubin").write_bytes(Path("k.cubin").read_bytes()[:700])
    assert "not read whole" in cli(*two_builds, status=1).stdout
    cli("diff", "old", "new")


@pytest.mark.parametrize("name", ["manifest.json", "web/manifest.json"])
def test_a_build_folder_with_a_manifest_of_its_own_is_no_catalog(two_builds, name):
    for folder in ("old", "new"):
        write(f"{folder}/{name}", '{"name": "viewer"}')
    assert "No kernel got worse" in cli(*two_builds).stdout


def test_an_advisory_that_needs_an_instruction_fails_the_gate_where_a_kernel_has_it(source):
    mapping = """__global__ void k(unsigned* p) {
        asm volatile("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(p[0]) : "r"(p[1]), "r"(p[2]));
    }"""
    command = ["compare", "--with", "nvcc:13.5.37", "--with", "nvcc:13.3.73", "--arch", "sm_90a"]
    command += ["--fail-on", "advisories", source]
    cli(*command)
    failed = cli(*command, write("mapping.cu", mapping), status=1)
    assert "gains cluster-pointer-lost-stores (wrong code)" in failed.stdout
    write("mapping.ptx", open_unit("mapping.cu", "sm_90a").lower().input.module.text)
    cli(*command, "mapping.ptx")  # the fault is not known to lie in ptxas


def test_the_gate_on_advisories_needs_the_sites_catalog(two_builds, source, monkeypatch):
    monkeypatch.setenv("CIQ_SEARCH_SPACES_DIR", "unmounted")
    both = ["--with", "nvcc:13.3.73", "--with", "nvcc:13.5.37", "--arch", "sm_90"]
    for command in (["diff", "old", "new"], ["compare", *both, source]):
        assert "cannot be checked" in cli(*command, "--fail-on", "advisories", status=1).stderr
    assert "unmounted" in cli("diff", "old", "new", "--fail-on", "registers").stderr


def test_a_catalog_that_a_saved_audit_lacked_is_no_unread_file(two_builds, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("CIQ_SEARCH_SPACES_DIR", "unmounted")
        write("new.json", cli("audit", "new", "--json").stdout)
    assert "unmounted" in cli("diff", "old", "new.json", "--fail-on", "registers").stdout
    failed = cli("diff", "old", "new.json", "--fail-on", "advisories", status=1)
    assert "audited without a catalog" in failed.stdout


def test_a_kernel_may_go_while_both_sides_have_the_same_damaged_file(two_builds, assembled):
    assembled("13.3", "sm_90").rename("old/gone.cubin")
    for folder in ("old", "new"):
        Path(folder, "cut.zip").write_bytes(b"PK\x03\x04 and no more")
    cli(*two_builds)
    Path("new/cut.zip").rename("new/gone.zip")
    assert "kernels are gone" in cli(*two_builds, status=1).stdout


def test_an_advisory_that_one_file_had_already_is_gained_by_another(built):
    faulty = built("12.4", "-c", "-arch=sm_90")
    fixed = built("13.5", "-c", "-arch=sm_90")
    for path, content in {"old/a.o": faulty, "old/b.o": fixed, "new/a.o": faulty}.items():
        Path(path).parent.mkdir(exist_ok=True)
        shutil.copy(content, path)
    gate = ["diff", "old", "new", "--fail-on", "advisories"]
    shutil.copy(fixed, "new/b.o")
    cli(*gate)
    shutil.copy(faulty, "new/b.o")
    assert "clamping now applies to b.o too" in cli(*gate, status=1).stdout
    cli("diff", "new", "old", "--fail-on", "advisories")

    shutil.copy(fixed, "new/b.o")
    Path("new/a.o").rename("new/z.o")
    Path("new/b.o").rename("new/c.o")
    cli(*gate)
    shutil.copy(faulty, "new/c.o")
    cli(*gate, status=1)


def test_ptx_for_the_driver_fails_the_gate_on_advisories_only_when_it_is_new(built):
    for folder in ("old", "new"):
        Path(folder).mkdir()
        shutil.copy(built("13.3", "-c", "-arch=sm_90"), f"{folder}/a.o")
    gate = ["diff", "old", "new", "--arch", "H100", "--fail-on", "advisories"]
    shutil.copy(built("13.3", "-c", "-arch=sm_80"), "new/b.o")
    assert "do not know the new compiler" in cli(*gate, status=1).stdout
    shutil.copy("new/b.o", "old")
    cli(*gate)
    shutil.copy("new/b.o", "new/c.o")
    cli(*gate, status=1)


def test_a_fault_of_the_front_end_is_not_gained_by_ptx(source, monkeypatch):
    write("k.ptx", open_unit(source, "sm_120").lower().input.module.text)
    command = ["compare", "--with", "nvcc:13.3.73", "--with", "nvcc:13.5.37", "--arch", "sm_120"]
    fault = "builds = ['13.5.37']\nstage = 'frontend'\ncompilers = ['nvcc']"
    plan = write("site.toml", ADVISORY.partition("compilers")[0] + fault)
    cli("build", plan, "--from", make_release("theirs"), "--tag", NEXT_TAG, "-o", "site")
    monkeypatch.setenv("CIQ_SEARCH_SPACES_DIR", "site")
    assert "gains levels" in cli(*command, source).stdout
    assert "levels" not in cli(*command, "k.ptx").stdout


def test_the_frame_of_a_recursive_function_counts_as_stack():
    Path("k.cu").write_text("""
        __device__ __noinline__ int descend(int* p, int depth) {
            int own[__CUDACC_VER_MINOR__ == 3 ? 256 : 16];
            for (int i = 0; i < depth; ++i) own[p[i]] = descend(p + i, depth - 1);
            return own[*p];
        }
        __global__ void k(int* p, int depth) { *p = descend(p, depth); }
    """)
    gate = ["--arch", "sm_90", "--fail-on", "stack"]
    (kernel,) = compared("compare", *BOTH, "k.cu", *gate, status=1)["kernels"]
    assert kernel["new"]["callees_stack"] >= 1024 > kernel["old"]["callees_stack"] > 0


def test_unlinked_code_is_said_to_lack_its_callees(built):
    unlinked = built("13.3", "-dc", "-arch=sm_90")
    linked = built("13.3", "-c", "-arch=sm_90")
    assert "The figures of code" in cli("diff", unlinked, unlinked).stdout
    assert "The figures of code" not in cli("diff", linked, linked).stdout
