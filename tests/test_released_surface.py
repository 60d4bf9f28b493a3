"""What version 0.1.0 offered to programs. Add to these lists, and never take from them."""

import inspect
import operator
from dataclasses import fields

import pytest

import catalog
from catalog.cli.commands import main
from catalog.jobs.options import KernelKeywords, KernelOptions, SearchKeywords, SearchOptions

OPTIONS = {
    "list": "--tag --variant --refresh --json",
    "show": "--tag --variant --all --refresh --json",
    "fetch": "--tag --variant --refresh --json",
    "diff": "--tag --variant --json",
    "doctor": "--json",
    "tune": "--output -o --kernel --arch --block --objective --launch --l2 --run --metric "
    "--maximize --compare --build --compile-commands --compiler --frontend --timeout "
    "--jobs -j --json --parameter --budget --seconds --seed --strategy --flags-only "
    "--ptxas-versions --acf --variant --tag --space --ray --plan-only",
    "check": "--kernel --arch --block --objective --launch --l2 --run --metric --maximize "
    "--compare --build --compile-commands --compiler --frontend --timeout --jobs -j "
    "--json",
    "report": "--format --json",
    "apply": "--output -o --flags --for --compiler --arch --force --json",
    "exec": "--strict",
    "mirror": "--from --tag --all --archive --json",
    "verify": "--json",
    "sign": "--key --json",
    "cache clear": "--json",
    "cache info": "--json",
    "cache prune": "--days --json",
    "toolchain download": "--output -o",
    "toolchain install": "--wheels --json",
    "toolchain list": "--json",
    "probe": "--output -o --arch --fresh --jobs -j --json",
    "build": "--tag --output -o --compiler --jobs -j --json",
    "outdated": "--update --json",
    "publish": "--repo --dry-run --draft --prerelease --target --allow-removals --json",
}
SEARCH = "parameters budget seconds seed strategy timeout flags_only output"
KERNEL = f"{SEARCH} objectives space variant tag ptxas_versions acf l2 jobs ray"
PROVIDER = ("version variant tag", "")
# The parameters that may be given by position, in order, and then the further keywords.
SIGNATURES = {
    "PtxasSearchSpace": PROVIDER,
    "NvccSearchSpace": PROVIDER,
    "NvrtcSearchSpace": PROVIDER,
    "TileirasSearchSpace": PROVIDER,
    "PtxasSearchSpace.retrieve": ("self", "refresh"),
    "LocalSearchSpaceBin": ("path", ""),
    "Candidate.compile": ("self source", "arch kernel block arguments"),
    "Recipe.save": ("self path", ""),
    "publish": ("folder repo", "dry_run draft prerelease target allow_removals"),
    "tune": ("objective space", f"workers {SEARCH}"),
    "tune_kernel": (
        "source kernel grid block args",
        f"shared_memory rtol atol reference arch compiler frontend arguments {KERNEL}",
    ),
}
ATTRIBUTES = {
    "Candidate": "flags controls parameters",
    "Result": "improved speedup interval baseline best contributions check front trials recipe",
    "Recipe": "kernel source controls parameters acf_sha256 frontend backend architecture "
    "arguments relocatable specialisation block max_block fingerprint search_space gpu "
    "measurements",
    "SearchSpace": "compiler compiler_version compiler_build variant ptx_version architectures "
    "probed_architectures supports_apply_controls controls excluded conflicts",
}


@pytest.mark.parametrize("path", OPTIONS)
def test_each_released_command_keeps_its_options(path):
    command = main
    for name in path.split():
        command = command.get_command(None, name)
    assert set(OPTIONS[path].split()) <= {name for each in command.params for name in each.opts}


@pytest.mark.parametrize("name", SIGNATURES)
def test_each_released_function_keeps_its_parameters(name):
    positional, keywords = map(str.split, SIGNATURES[name])
    parameters = list(inspect.signature(operator.attrgetter(name)(catalog)).parameters)
    assert parameters[: len(positional)] == positional and set(keywords) <= set(parameters)


@pytest.mark.parametrize("name", ATTRIBUTES)
def test_each_released_type_keeps_its_attributes(name):
    assert set(ATTRIBUTES[name].split()) <= set(dir(getattr(catalog, name)))


def test_the_metadata_and_the_errors_keep_their_shape():
    provider = catalog.PtxasSearchSpace()
    provider.retrieve()
    released = "compiler compiler_version variant description requested_tag resolved_tag filename"
    assert {*released.split(), "sha256", "size_bytes", "source", "path"} <= set(
        provider.resolution_metadata.as_dict()
    )
    assert issubclass(catalog.CatalogError, Exception) and issubclass(
        catalog.CatalogWarning, UserWarning
    )


def test_the_adapters_show_the_very_keywords_that_they_take():
    assert set(KernelKeywords.__annotations__) == {each.name for each in fields(KernelOptions)}
    assert set(SearchKeywords.__annotations__) == {each.name for each in fields(SearchOptions)}
    assert set(KERNEL.split()) <= set(KernelKeywords.__annotations__)
