"""A search space in the hands of another tuner."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from catalog import Candidate, CatalogError, PtxasSearchSpace, SearchSpace, list_tags, tune
from catalog.builders.targets import target_for
from catalog.client.providers import PROVIDERS
from catalog.code import ptx
from catalog.code.cubin import Cubin
from catalog.compilers import nvrtc, ptxas, tileiras
from tests.support import EXAMPLES, NEXT_TAG, RIDGE, ROOT, TAG, make_release, open_unit, sha256
from tests.support.builds import write

# Without bounds, with bounds that few blocks fit under, and with dynamic shared memory.
VARIED = """
__global__ void unbounded(float* x, int n) { for (int i = 0; i < n; ++i) x[i] += x[i * n] / 3; }
__global__ void __launch_bounds__(512, 2) bounded(float* x) { x[threadIdx.x] *= x[0]; }
__global__ void staged(float* x) {
    extern __shared__ float s[]; s[threadIdx.x] = x[0]; __syncthreads(); x[1] = s[7];
}
"""
PTXAS_VERSIONS = ["12.0", "12.4", "12.8", "12.9", "13.2", "13.3", "13.5"]


@pytest.fixture(scope="module")
def varied_ptx(compiler):
    return (
        nvrtc.compile_source(compiler("nvrtc", "11.8").path, VARIED, ["-arch=compute_75"], "PTX")
        .checked()
        .decode()
    )


@pytest.fixture
def space():
    return PtxasSearchSpace("13.3").load()


def test_a_space_reads_like_a_mapping(space):
    assert isinstance(space, SearchSpace) and len(repr(space)) < 60
    assert space["opt-level"].values == (1, 2, 3)
    assert list(space) == [control.name for control in space.controls] and len(space) == len(
        space.controls
    )
    assert "ptx.maxnreg" in space and "fmad" not in space
    with pytest.raises(KeyError, match=r"Did you mean 'ptx\.maxnreg'"):
        space["ptx.maxreg"]
    with pytest.raises(CatalogError, match="in the fastmath variant"):
        space["fmad"]


def test_samples_are_distinct_seeded_and_end_with_a_small_space(space):
    drawn = space.sample(200, seed=1)
    assert len(set(drawn)) == 200 and all(type(each) is Candidate for each in drawn)
    assert drawn == space.sample(200, seed=1) != space.sample(200, seed=2)
    assert all(len(each.flags) == len(each.controls) for each in space.sample(50, flags_only=True))
    small = PROVIDERS["tileiras"]("13.3").load()
    assert len(small.sample(32)) == len(small["opt-level"].values)


@pytest.mark.parametrize("variant", ["default", "att", "fastmath"])
@pytest.mark.parametrize("version", PTXAS_VERSIONS)
def test_ptxas_takes_every_sample_without_a_word(compiler, varied_ptx, version, variant):
    for number, candidate in enumerate(
        PtxasSearchSpace(version, variant).load().sample(20, seed=3)
    ):
        architecture, block = [("sm_90", 256), ("sm_75", 512)][number % 2]
        text = candidate.edit(varied_ptx, block=block)
        output = ptxas.assemble(compiler("ptxas", version), text, architecture, candidate.flags)
        assert output.data and not output.warnings, (candidate, output.log)


@pytest.mark.parametrize("variant", ["default", "fastmath"])
@pytest.mark.parametrize(
    ("name", "version"),
    [("nvcc", "13.2"), ("nvcc", "13.3"), ("nvcc", "13.5"), ("nvrtc", "11.8"), ("nvrtc", "13.3")],
)
def test_a_front_end_takes_every_sample_without_a_word(compiler, name, version, variant):
    target = target_for(compiler(name, version))
    for candidate in (
        PROVIDERS[name](version, variant).load().sample(4 if name == "nvcc" else 8, seed=4)
    ):
        output = target.compile(VARIED.encode(), "sm_90", candidate.flags)
        assert output.data and not output.warnings, (candidate, output.log)


def test_tileiras_takes_every_sample():
    Path("k.tilebc").write_bytes(tileiras.tiny_bytecode())
    for candidate in PROVIDERS["tileiras"]("13.3").load().sample(8):
        assert Cubin(candidate.compile("k.tilebc", arch="sm_100")).kernels


def test_a_register_flag_gets_what_it_needs_under_launch_bounds(space):
    candidate = space.candidate({"maxrregcount": "128"})
    assert candidate.flags == ["--maxrregcount=128", "--override-directive-values"]
    sizes = [len(each.compile(RIDGE, arch="sm_90")) for each in (candidate, space.candidate({}))]
    assert sizes[0] < sizes[1]  # it no longer spills


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"opt-level": 0}, "Choose from 1, 2, 3"),
        ({"ptx.maxnreg": 300}, "24 to 255"),
        ({"ptx.maxnreg": "64 $(id)"}, "not a value"),
        ({"opt-level": True}, "not a value"),
        ({"opt-level@1": 1}, "one pointer"),
        ({"opt-level": 3, "Ofast-compile": "mid"}, "do not work together"),
        ({"ptx.maxnreg": 64, "maxrregcount": 64}, "do not work together"),
    ],
)
def test_a_choice_is_checked(space, choices, message):
    with pytest.raises(CatalogError, match=message):
        space.candidate(choices)


def test_nothing_but_compile_needs_a_compiler(varied_ptx, monkeypatch):
    monkeypatch.setattr(subprocess, "Popen", None)
    candidate = (
        PtxasSearchSpace().load().candidate({"ptx.minnctapersm": np.int64(2), "opt-level": None})
    )
    entries = ptx.parse(candidate.edit(varied_ptx, kernel="unbounded", block=(16, 8))).by_signature
    assert [entry.directive("maxntid") for entry in entries.values()] == [128, 512, None]


def test_compile_follows_the_headers_of_each_folder(space):
    def compiled(folder, value):
        write(f"{folder}/value.h", f"#define VALUE {value}")
        source = write(
            f"{folder}/k.cu",
            '#include "value.h"\nextern "C" __global__ void k(int* x) { *x = VALUE; }',
        )
        return Cubin(space.candidate({}).compile(source, arch="sm_90")).code_hash("k")

    first, second, edited = compiled("a", 1), compiled("b", 2), compiled("a", 2)
    assert first != second == edited


def test_configspace_forbids_exactly_the_conflicts(space):
    import ConfigSpace

    converted = space.to_configspace()
    converted.seed(0)
    assert len({space.candidate(each) for each in converted.sample_configuration(200)}) > 150
    default = dict(converted.get_default_configuration())
    assert space.candidate(default).controls == {}
    with pytest.raises(ConfigSpace.exceptions.ForbiddenValueError):
        ConfigSpace.Configuration(converted, default | {"opt-level": 3, "Ofast-compile": "mid"})


def test_an_optuna_trials_parameters_give_its_candidate_again(space):
    import optuna

    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    for flags_only in [False, True] * 20:
        trial = study.ask()
        candidate = space.suggest(trial, flags_only=flags_only)
        assert space.candidate(trial.params) == candidate
        assert not flags_only or len(candidate.flags) == len(candidate.controls)


@pytest.mark.parametrize("example", ["optuna_study", "configspace_loop"])
def test_the_examples_for_other_tuners_run_with_public_names_alone(example):
    path = EXAMPLES / f"{example}.py"
    assert "from catalog." not in path.read_text()
    before, after = map(
        int, re.findall(r"(\d+) bytes", subprocess.check_output([sys.executable, path], text=True))
    )
    assert after < before


def test_the_page_on_other_tuners_runs(monkeypatch):
    write("kernel.cu", RIDGE.read_text())
    write("kernel.ptx", open_unit(RIDGE, "sm_90").lower().input.ptx)
    blocks = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/other-tuners.md").read_text())
    assert len(blocks) >= 3
    subprocess.run([sys.executable, "-c", "\n".join(blocks)], check=True)


def test_a_source_stands_in_for_the_variables_and_a_pin_gets_the_same_release(tmp_path):
    for tag in (TAG, NEXT_TAG):
        make_release(tmp_path / "mine", tag)
    assert list_tags(tmp_path / "mine") == list_tags("mine") == [NEXT_TAG, TAG]
    provider = PtxasSearchSpace(source="mine")
    path, pin = provider.retrieve(), provider.resolution_metadata.pin
    assert pin == f"{NEXT_TAG}@sha256:{sha256((path.parent / 'manifest.json').read_bytes())}"
    assert PtxasSearchSpace(tag=pin, source=Path("mine")).retrieve() == path


def test_a_wrong_keyword_or_tag_gets_a_clear_error(space):
    from catalog import tune, tune_kernel

    with pytest.raises(
        TypeError, match=r"tune\(\) takes no keyword 'budgt'. Did you mean 'budget'"
    ):
        tune(len, space, budgt=3)
    with pytest.raises(CatalogError, match="tag is None"):
        tune_kernel(RIDGE, None, 1, 1, [], tag=None)
    with pytest.raises(CatalogError, match="tag is None"):
        PtxasSearchSpace(tag=None)


def test_optuna_searches_beside_a_parameter_with_one_value(space):
    def objective(candidate):
        return candidate.parameters["N"] / candidate.parameters["M"]

    result = tune(objective, space, strategy="optuna", parameters={"N": [64], "M": [1, 2]})
    assert result.recipe.parameters == {"N": 64, "M": 2}


@pytest.mark.parametrize("block", [(), (-16, -16), (2, 2, 2, 2)])
def test_an_impossible_block_is_refused(space, varied_ptx, block):
    with pytest.raises(CatalogError, match="Give 1 to 1024 threads"):
        space.candidate({"ptx.maxntid": True}).edit(varied_ptx, block=block)


def test_an_array_is_no_value_of_a_control(space):
    with pytest.raises(CatalogError, match="opt-level"):
        space.candidate({"opt-level": np.array([1, 2])})
