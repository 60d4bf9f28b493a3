"""From an `[[advisory]]` in catalog.toml to `show`, `diff`, `doctor`, recipes and the tuner."""

from pathlib import Path

import pytest

from catalog import CatalogError, PtxasSearchSpace, tune
from tests.support import RIDGE, cli, cli_json
from tests.support.builds import KERNELS, write, write_recipe


def flowing(text):
    return " ".join(text.split())


def test_show_leads_with_the_answer_for_a_release_number():
    shown = flowing(cli("show", "nvcc", "13.2.1", "--arch", "RTX 5090").stdout)
    assert shown.startswith("nvcc 13.2.1 (build 13.2.78) on sm_120: affected by byte-mask, ")
    assert "The nearest better build for sm_120 is 13." in shown
    assert "Workaround: Select the byte" in shown


def test_show_says_that_none_is_known_and_as_of_when():
    question = ("show", "ptxas", "13.2.86", "--arch", "A100")
    answer = cli_json(*question)["answer"]
    assert (answer["verdict"], answer["matches"]) == ("none known", [])
    shown = flowing(cli(*question).stdout).partition("Control")[0]
    assert f"no advisory is known, as of {answer['date']}." in shown


def test_a_sites_advisory_is_named_for_its_build_and_its_gpu(advised, shared_cache):
    shown = flowing(cli("show", "ptxas", "13.3.73").stdout)
    assert "with register-usage-level=0,1; no fix is known. We did not reproduce it." in shown
    for question in (["13.3.73", "--arch", "sm_80"], ["13.3.33"]):
        matches = cli_json("show", "ptxas", *question)["answer"]["matches"]
        assert "levels" not in [each["id"] for each in matches]
    assert "levels" in cli_json("doctor")["ptxas"]["detail"]


def test_diff_leads_with_the_advisories_that_are_gained_and_lost():
    lines = cli("diff", "ptxas:12.6", "ptxas:13.3.1", "--arch", "H100").stdout.splitlines()
    assert lines[0].startswith("Advisories, as of ")
    assert any(line.startswith("  gains packed-short-comparison (wrong code; ") for line in lines)
    changes = cli_json("diff", "ptxas:12.6", "ptxas:13.3.1", "--arch", "H100")["advisories"]
    assert "clamping" in [each["id"] for each in changes["lost"]]


def test_diff_gives_the_advisories_of_two_builds_whose_controls_it_cannot_compare():
    done = cli("diff", "ptxas:13.2.1", "ptxas:13.2.2", status=1)
    assert "loses reconvergence" in done.stdout and "probed from 13.2.86" in done.stderr


@pytest.mark.parametrize(
    ("command", "answer"),
    [
        ("show nvcc 12.5.1", "affected by clamping"),
        ("show ptxas 11.7", "is-local"),
        ("show tileiras 13.1 --arch A100", "reconvergence"),
        ("diff nvcc:12.5.1 nvcc:13.3", "loses clamping"),
        ("diff nvcc:13.3 nvcc:12.5.1", "gains clamping"),
    ],
)
def test_a_version_with_no_search_space_still_gets_its_advisories(command, answer):
    done = cli(*command.split(), status=1)
    assert answer in flowing(done.stdout)
    assert "has no" in done.stderr


def test_a_space_answers_for_its_own_minor_version_and_for_no_other():
    space = PtxasSearchSpace("12.8", tag="search-spaces-2026.12.25-open").load()
    assert "reconvergence" in [each.id for each in space.advisories_for("12.8.1", "H100")]
    with pytest.raises(CatalogError, match=r"knows nothing of 13\.0\.88"):
        space.advisories_for("13.0.88")


def test_sample_avoids_the_values_on_their_architecture(advised):
    def levels(architecture):
        candidates = PtxasSearchSpace("13.3").load().sample(300, seed=1, arch=architecture)
        return {each.controls.get("register-usage-level") for each in candidates}

    assert 0 in levels("sm_80") and levels("sm_90").isdisjoint({0, 1})


def test_a_search_of_a_function_avoids_the_values(advised):
    def objective(candidate):
        return 20 + candidate.controls.get("register-usage-level", 5)

    result = tune(objective, PtxasSearchSpace("13.3"), budget=120, flags_only=True)
    assert result.recipe.controls["register-usage-level"] in {2, 3, 4}


def test_a_search_mentions_it_and_keeps_away_from_its_values_on_its_architecture(advised):
    def levels(architecture):
        plan = cli_json("tune", RIDGE, "--arch", architecture, "--block", 256, "--plan-only")
        return plan["dimensions"]["register-usage-level"]

    assert 0 in levels("sm_80") and 0 not in levels("sm_90")
    notes = cli_json("tune", RIDGE, "--arch", "sm_90", "--budget", 1, "-o", "run")["notes"]
    assert any(
        "ptxas 13.3.73 has advisories for this code on sm_90: levels" in note for note in notes
    )
    assert (
        "Left out register-usage-level=0, since the catalog has the advisory levels on it." in notes
    )


@pytest.mark.parametrize(
    "command",
    [
        "exec {strict} recipes -- nvcc -arch=sm_90 -cubin k.cu -o made",
        "apply {strict} recipes/r.json k.cu -o made",
        "pack {strict} recipes --name ours --tag recipe-packs-2026.06.01 -o made",
    ],
)
def test_a_recipe_with_such_a_value_is_named_and_strict_refuses_it(advised, compiler, command):
    command = command.replace("nvcc", str(compiler("nvcc").path))
    write("k.cu", KERNELS)
    write_recipe(controls={"register-usage-level": 0})
    assert "advisory levels" in cli(*command.format(strict="--strict").split(), status=1).stderr
    assert not Path("made").exists()
    assert "advisory levels" in cli(*command.format(strict="").split()).stderr
    assert Path("made").exists()


def test_check_names_such_a_value_and_strict_refuses_it(advised):
    write("k.cu", KERNELS)
    recipe = write_recipe(controls={"register-usage-level": 0, "ptx.maxnreg": 32})
    command = ("check", recipe, "k.cu", "--objective", "registers", "--block", 256)
    passed = cli(*command)
    assert "advisory levels" in passed.stderr and "still pays" in passed.stdout
    refused = cli(*command, "--strict", status=1)
    assert "advisory levels" in refused.stderr and "still pays" not in refused.stdout


def test_a_recipe_with_another_value_draws_no_word(advised):
    write("k.cu", KERNELS)
    write_recipe(controls={"register-usage-level": 10})
    assert "advisory" not in cli("apply", "--strict", "recipes/r.json", "k.cu", "-o", "k").stderr
