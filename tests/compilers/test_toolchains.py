import os
import sys

from catalog import PtxasSearchSpace
from catalog.compilers import discovery
from tests.support import ROOT, cli, cli_json, script

WHEELS = ROOT / ".tools/wheels"


def test_a_compiler_is_installed_from_the_users_own_index_once(tmp_path, monkeypatch):
    monkeypatch.setenv("CIQ_TOOLCHAIN_DIR", str(tmp_path / "my tools"))
    monkeypatch.setenv("PIP_FIND_LINKS", str(WHEELS))
    assert "pip could not install" in cli("toolchain", "install", "ptxas", "12.7", status=1).stderr
    first = cli_json("toolchain", "install", "ptxas", "12.9")
    monkeypatch.delenv("PIP_FIND_LINKS")
    assert cli_json("toolchain", "install", "PTXAS", "V12.9.86") == first
    assert {**first, "found_in": "toolchain"} in cli_json("toolchain", "list")
    assert [path.name for path in (tmp_path / "my tools").iterdir()] == ["ptxas-12.9.86"]


def test_compilers_are_found_in_the_documented_order(compiler, tmp_path, monkeypatch):
    monkeypatch.setenv("CIQ_TOOLCHAIN_DIR", str(tmp_path / "none"))
    monkeypatch.setenv("CUDA_HOME", str(compiler("ptxas", "12.4").path.parents[1]))
    script("broken/ptxas", "exit 1")
    monkeypatch.setenv(
        "PATH", os.pathsep.join(["broken", str(compiler("ptxas", "12.0").path.parent)])
    )
    monkeypatch.setattr(sys, "path", [*sys.path, str(compiler("ptxas", "12.8").path.parents[3])])
    found = [(place, each.version) for place, each in discovery.installed("ptxas")]
    assert found[:3] == [("CUDA_HOME", "12.4"), ("PATH", "12.0"), ("wheel", "12.8")]
    assert discovery.find("ptxas", given=compiler("nvcc").path).version == "13.3"
    assert PtxasSearchSpace("auto").load().compiler_version == "12.4"


def test_a_wrapped_nvcc_leads_to_its_own_ptxas(compiler):
    wrapper = script("bin/nvcc", f'exec {compiler("nvcc").path} "$@"')
    assert discovery.find("ptxas", given=wrapper).path == compiler("ptxas").path


def test_doctor_gives_each_finding_its_fix(monkeypatch):
    assert {finding["status"] for name, finding in cli_json("doctor").items() if name != "gpu"} == {
        "ok"
    }
    monkeypatch.setenv("CIQ_SEARCH_SPACES_DIR", "nowhere")
    found = cli_json("doctor", status=1)["catalog"]
    assert found["status"] == "failed" and "ciq-catalog mirror" in found["detail"]
