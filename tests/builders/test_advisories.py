"""From an `[[advisory]]` in catalog.toml to `show`, `doctor` and the tuner."""

from pathlib import Path

import msgspec
import pytest

from catalog import CatalogError, PtxasSearchSpace
from catalog.builders.plan import read_plan
from catalog.schema.space import encode_space
from tests.support import RIDGE, TAG, cli, cli_json

ADVISORY = """
[[advisory]]
id = "levels"
summary = "Wrong code at low levels."
source = "https://example.invalid/1"
compilers = ["ptxas"]
builds = ["13.3.73"]
architectures = ["sm_90a"]
control = "register-usage-level"
values = [0, 1]
"""


@pytest.fixture
def advised(monkeypatch):
    probed = msgspec.structs.replace(PtxasSearchSpace("13.3", "att").load(), variant="probed")
    Path("mine.bin").write_bytes(encode_space(probed))
    Path("catalog.toml").write_text(f'[[file]]\npath = "mine.bin"\nvariant = "default"\n{ADVISORY}')
    cli("build", "catalog.toml", "--tag", TAG, "-o", "site")
    monkeypatch.setenv("CIQ_SEARCH_SPACES_DIR", "site")


def test_an_advisory_needs_no_code_and_is_named_for_its_build(advised):
    shown = cli("show", "ptxas", "13.3").stdout
    assert "with register-usage-level=0,1; no fix is known. We did not reproduce it." in shown
    assert (
        "levels" not in cli("show", "ptxas", "13.3", "--arch", "sm_80").stdout.partition("(v)")[2]
    )
    assert "is for other builds: 13.3.73" in cli("show", "ptxas", "13.3.33").stdout
    assert "Advisories: levels" in cli_json("doctor")["ptxas"]["detail"]


def test_a_search_mentions_it_and_keeps_away_from_its_values_on_its_architecture(advised):
    def levels(architecture):
        plan = cli_json("tune", RIDGE, "--arch", architecture, "--block", 256, "--plan-only")
        return plan["dimensions"]["register-usage-level"]

    assert 0 in levels("sm_80") and 0 not in levels("sm_90")
    notes = cli_json("tune", RIDGE, "--arch", "sm_90", "--budget", 1, "-o", "run")["notes"]
    assert any("ptxas 13.3.73 has advisories for sm_90: levels" in note for note in notes)
    assert (
        "Left out register-usage-level=0, since the catalog has the advisory levels on it." in notes
    )


def test_a_finished_file_that_lacks_an_advisory_draws_a_warning():
    finished = PtxasSearchSpace("13.3").retrieve()
    Path("catalog.toml").write_text(f"[[file]]\npath = '{finished}'\n{ADVISORY}")
    built = cli("build", "catalog.toml", "--tag", TAG, "-o", "site")
    assert "without the advisory levels" in built.stderr


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"13.3.73"', '"13.3"', "builds"),
        ("https://example.invalid/1", "javascript:alert(1)", "source"),
        ("values", "valeus", "valeus"),
        ("[0, 1]", "[11]", "a value that it lacks"),
        ('["ptxas"]', '["gcc"]', "'gcc' is not one of"),
        ("[0, 1]\n", f"[0, 1]\n{ADVISORY}", "same id"),
    ],
)
def test_a_mistake_in_an_advisory_is_named(old, new, message):
    Path("catalog.toml").write_text(ADVISORY.replace(old, new))
    with pytest.raises(CatalogError, match=message):
        read_plan(Path("catalog.toml"))
