"""From a clean environment outside the checkout, with no network."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import RIDGE, ROOT, make_release

WHEELS = ROOT / ".tools/wheels"
PROJECT = ("catalog", "releases", "pyproject.toml", "README.md", ".gitattributes", ".gitignore")


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    (folder := tmp_path / "checkout").mkdir()
    for name in PROJECT:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, folder / name)
    monkeypatch.setenv("PIP_FIND_LINKS", str(WHEELS))
    monkeypatch.setenv("PIP_NO_COMPILE", "0")  # pip reads this switch the other way round
    monkeypatch.delenv("PYTHONPATH", raising=False)
    return folder


@pytest.mark.parametrize("form", ["wheel", "sdist", "git"])
def test_an_install_finds_its_bundle_and_tunes(checkout, form, monkeypatch):
    if form == "git":
        # As on Windows, where git would otherwise change the bytes that the hashes cover.
        for name, value in {"COUNT": "1", "KEY_0": "core.autocrlf", "VALUE_0": "true"}.items():
            monkeypatch.setenv(f"GIT_CONFIG_{name}", value)
        for words in ("init", "add .", "-c user.name=t -c user.email=t@example.org commit -m t"):
            run("git", *words.split(), cwd=checkout)
        package = f"git+{checkout.as_uri()}"
    else:
        run(sys.executable, "-m", "build", "--no-isolation", f"--{form}", checkout)
        (package,) = (checkout / "dist").iterdir()
    run(sys.executable, "-m", "venv", "--without-pip", "clean")
    run(sys.executable, "-m", "pip", "--python", "clean/bin/python", "install", package)
    shutil.rmtree(checkout)
    code = (
        "import catalog; print(catalog.PtxasSearchSpace(version='13.3', variant='att').retrieve())"
    )
    asset = Path(run("clean/bin/python", "-c", code).strip())
    assert (
        asset.is_relative_to(Path("clean").absolute()) and (asset.parents[2] / "py.typed").exists()
    )
    run("clean/bin/ciq-catalog", "verify", asset.parents[1])
    tuned = run(
        "clean/bin/ciq-catalog",
        "tune",
        RIDGE,
        "--arch=sm_90",
        "--block=256",
        "--budget=4",
        "-o",
        "run",
    )
    assert "ptx." in tuned


def test_the_commands_on_the_air_gap_page_run(checkout, github, tmp_path, monkeypatch):
    github.repositories.add("NVIDIA/CompileIQ")
    github.add(make_release(tmp_path / "theirs"), "NVIDIA/CompileIQ")
    monkeypatch.delenv("CIQ_SEARCH_SPACES_REPO")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("CIQ_TOOLCHAIN_DIR", str(tmp_path / "toolchains"))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    outside, *inside = re.findall(r"(?s)```sh\n(.*?)```", (ROOT / "docs/mirrors.md").read_text())
    run("bash", "-euc", outside, cwd=checkout)
    shutil.move(checkout / "transfer", tmp_path)
    monkeypatch.delenv("PIP_FIND_LINKS")
    github.requests.clear()
    printed = run("bash", "-euc", "\n".join(inside))
    assert "signature: trusted" in printed and "ptxas13.3_search_space.bin: OK" in printed
    assert (tmp_path / "toolchains/ptxas-12.9.86").is_dir()
    assert not github.requests
