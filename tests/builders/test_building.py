import json
import os
import subprocess
from datetime import date
from pathlib import Path

import pytest

from catalog import CatalogError, PtxasSearchSpace, TileirasSearchSpace
from catalog.builders import plan as plans
from catalog.builders.building import build_release
from catalog.builders.plan import add_build, read_plan
from catalog.client.local_sources import bundle
from catalog.client.resolution import resolve
from catalog.schema.space import encode_space, payload
from catalog.schema.versions import minor_version
from tests.support import ROOT, TAG, cli, contents, script
from tests.support.builds import write
from tooling import propose_release

PLAN = '[[compiler]]\nname = "tileiras"  # a remark\nbuilds = ["13.3.36"]\n'


def build(text, root="out"):
    Path("catalog.toml").write_text(text)
    return build_release(plans.read_plan(Path("catalog.toml")), TAG, Path(root))


def test_a_bundled_asset_is_rebuilt_with_the_same_payload():
    release = build(
        '[[compiler]]\nname = "ptxas"\nbuilds = ["12.4.131"]\nvariants = ["att", "fastmath"]'
    )
    for variant in ("att", "fastmath"):
        bundled = PtxasSearchSpace("12.4", variant).retrieve()
        marked = PtxasSearchSpace("12.4", variant).load()  # with what this package says of fusion
        assert payload((release.folder / bundled.name).read_bytes()) == payload(
            encode_space(marked)
        )
    assert release.manifest.manifest_format == "1.0.0"


def test_any_folder_locale_and_number_of_jobs_give_the_same_bytes(tmp_path):
    for name, jobs, locale, encoding in (
        ("a", 1, "C", "utf-8"),
        ("b ü", 4, "tr_TR.UTF-8", "utf-16"),
    ):
        (tmp_path / name).mkdir()
        (tmp_path / name / "catalog.toml").write_bytes(PLAN.replace("\n", "\r\n").encode(encoding))
        environment = {
            **os.environ,
            "LC_ALL": locale,
            "CIQ_CACHE_DIR": str(tmp_path / name / "cache"),
        }
        cli(
            "build",
            "catalog.toml",
            "--tag",
            TAG,
            "-o",
            "out",
            "-j",
            jobs,
            cwd=name,
            env=environment,
        )
    assert contents("a/out") == contents("b ü/out")
    manifest = json.loads(contents("a/out")[f"{TAG}/manifest.json"])
    assert (manifest["manifest_format"], manifest["generated_at"]) == (
        "1.1.0",
        "2026-05-01T00:00:00Z",
    )


def test_earlier_probes_are_reused(compiler, tmp_path):
    real = compiler("tileiras").path
    counting = script(
        "tileiras", f'echo "$*" >> {tmp_path}/calls; CUDA_HOME={real.parents[1]} exec {real} "$@"'
    )
    for expects_compiles in (True, False):
        (tmp_path / "calls").write_text("")
        cli("build", "--compiler", counting, "--tag", TAG, "-o", "out")
        assert ("--gpu-name" in (tmp_path / "calls").read_text()) == expects_compiles


def test_ready_made_files_of_any_format_are_published_as_they_are():
    Path("closed.bin").write_bytes(b"opaque")
    listed = (
        f"[[file]]\npath = '{TileirasSearchSpace().retrieve()}'\n"
        "[[file]]\npath = 'closed.bin'\ncompiler = 'nvcc'\nversion = '13.3'"
    )
    release = build(listed)
    assert [(e.label, e.search_space_format) for e in release.manifest.entries] == [
        ("nvcc 13.3 default", "1.0.0"),
        ("tileiras 13.3 default", "open-1"),
    ]
    assert (release.folder / "closed.bin").read_bytes() == b"opaque"
    Path("closed.bin").write_bytes(b"other")
    with pytest.raises(CatalogError, match="never replaced"):
        build(listed)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[[file]]\npath = 'aux.bin'\ncompiler = 'nvcc'\nversion = '13.3'", "Windows reserves"),
        ("[[file]]\npath = 'aux.bin'", "does not describe itself"),
        (
            f"[[file]]\npath = '{PtxasSearchSpace().retrieve()}'\nversion = '13.0'",
            "holds ptxas 13.3",
        ),
        (PLAN.replace("builds", "biulds"), "biulds"),
        (PLAN.replace('"13.3.36"', "13.3"), "got `float`"),
        (PLAN.replace("13.3.36", "13.99.1"), "pip could not install"),
        ("", "nothing to build"),
    ],
)
def test_a_failed_build_names_its_cause_and_leaves_no_half_release(text, message):
    Path("aux.bin").write_bytes(b"x")
    with pytest.raises(CatalogError, match=message):
        build(text)
    assert contents("out") == {}


def test_the_bundle_holds_exactly_what_the_plan_pins():
    release = resolve("latest", bundle())
    held = {(*entry.key, release.load(entry).compiler_build) for entry in release.manifest.entries}
    groups = plans.read_plan(ROOT / "releases/catalog.toml").compiler
    assert held == {
        (g.name, minor_version(b), v, b) for g in groups for b in g.builds for v in g.variants
    }


def test_a_new_version_on_the_index_becomes_a_pull_request(tmp_path, monkeypatch):
    (tmp_path / "index").mkdir()
    for version in ("13.2.1", "13.3.9", "13.3.36"):
        (tmp_path / f"index/nvidia_cuda_tileiras-{version}-py3-none-any.whl").touch()
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "index"))
    root = tmp_path / "releases"
    root.mkdir()
    (root / "catalog.toml").write_text(PLAN.replace("13.3.36", "13.2.86"))
    assert cli("outdated").stdout == "tileiras 13.3.36\n"
    new = plans.new_builds(plans.read_plan(root / "catalog.toml"))
    plans.add_build(root / "catalog.toml", *new[0])
    assert (root / "catalog.toml").read_text() == PLAN.replace('"13.3.36"', '"13.2.86", "13.3.36"')

    (root / "catalog.toml").write_text(PLAN)
    tag, notes = propose_release.propose(root, [], date(2027, 1, 4))
    assert tag == "search-spaces-2027.01.04-open"
    assert propose_release.next_open_tag(date(2027, 1, 4), [tag]) == f"{tag}2"
    for command in ("init -q", "init -q --bare origin.git", "remote add origin origin.git"):
        subprocess.run(["git", *command.split()], check=True)
    (tmp_path / "docs").mkdir()
    monkeypatch.setenv("PATH", f"{script('bin/gh', 'cat > body').parent}:{os.environ['PATH']}")
    branch = propose_release.branch_for(new)
    assert not propose_release.is_proposed(branch)
    propose_release.open_pull_request(branch, tag, notes)
    assert propose_release.is_proposed(branch)
    assert "tileiras 13.3 default" in (tmp_path / "body").read_text()


def test_a_build_is_added_to_the_list_and_not_to_a_comment():
    text = '[[compiler]]\nname = "ptxas"\n# builds = ["12.9.86"]\nbuilds = ["12.9.86"]  # ours\n'
    path = write("catalog.toml", text)
    add_build(path, read_plan(path).compiler[0], "13.0.88")
    assert path.read_text() == text.replace('"]  # ours', '", "13.0.88"]  # ours')
