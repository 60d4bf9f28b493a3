"""Seeded mutations of each kind of stored file. Reading one works, or raises `CatalogError`."""

import re
import shutil
import zipfile
from contextlib import suppress
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from catalog import CatalogError, PtxasSearchSpace
from catalog.cli.commands import main
from catalog.client.local_sources import ArchiveSource
from catalog.client.verification import check_source
from catalog.code.cubin import Cubin
from catalog.schema.launch import read_launch
from catalog.tuner.meters.gpu.launch_file import to_launch
from tests.support import RIDGE, ROOT, cli, sha256

STORED = ROOT / "tests/fixtures/format-1"
LAUNCH = b"""grid = ["cdiv(100, BLOCK)", 2]
block = "BLOCK"
shared_memory = 0
rtol = 0.01
parameters = { BLOCK = [64, 128] }
arguments = [
  { type = "float", shape = [2, 4], fill = "random", range = [0, 1] },
  { type = "int32", shape = 8, range = [1, 9] },
  { value = 2.5 },
  { value = 7, type = "uint8" },
]
"""
VALUES = [
    *(b"-1", b"0", b"1e999", b"inf", b"nan", b"9" * 30, b"9" * 5000, b"1.5", b"true", b"null"),
    *(b'""', b'"x"', b'"1/0"', b'"\\u0000"', b"[]", b"[[]]", b"{}", b"[1, 2, 3, 4]"),
]
NUMBERS = [b"\0\0\0\0", b"\xff\xff\xff\xff", b"\xff\xff\xff\x7f", b"\x01"]


@st.composite
def with_other_values(draw, text):
    """The text with some of its strings, numbers and lists replaced."""
    for _ in range(draw(st.integers(1, 2))):
        values = list(re.finditer(rb'(?<=[=:,\[]) ?("[^"]*"(?!:)|[-\d.]+|\[[^][]*\])', text))
        start, end = draw(st.sampled_from(values)).span()
        text = text[:start] + draw(st.sampled_from(VALUES)) + text[end:]
    return text


@st.composite
def with_other_bytes(draw, data):
    """The data with a few bytes overwritten, mostly at its ends, where the tables are."""
    changed, size = bytearray(data), len(data)
    places = st.integers(0, min(size, 64) - 1) | st.integers(max(size - 2500, 0), size - 1)
    for _ in range(draw(st.integers(1, 3))):
        start = draw(places | st.integers(0, size - 1))
        new = draw(st.sampled_from(NUMBERS) | st.binary(min_size=1, max_size=2))
        changed[start : start + len(new)] = new
    return bytes(changed[: draw(st.just(size) | st.just(size) | st.integers(0, size))])


def damaged(text):
    return with_other_values(text) | with_other_bytes(text)


def open_launch(text):
    Path("launch.toml").write_bytes(text)
    launch = to_launch(read_launch(Path("launch.toml")), Path())
    return launch.threads({"BLOCK": 64}), launch.grid({"BLOCK": 64})


@settings(max_examples=400)
@given(damaged(LAUNCH))
def test_launch_files(text):
    assert open_launch(LAUNCH) == (64, [2, 2])
    with suppress(CatalogError):
        open_launch(text)


@settings(max_examples=150)
@given(damaged((STORED / "run/journal.jsonl").read_bytes()))
def test_journals(text):
    shutil.copytree(STORED / "run", "run", dirs_exist_ok=True)
    Path("run/journal.jsonl").write_bytes(text)
    for form in ("html", "csv"):
        done = CliRunner().invoke(main, ["report", "run", "--format", form], catch_exceptions=False)
        assert done.exit_code == 0 or "Error: " in done.output


@pytest.fixture(scope="module")
def cubin():
    return PtxasSearchSpace().load().candidate({}).compile(RIDGE, arch="sm_90")


@settings(max_examples=600)
@given(data=st.data())
def test_cubins(cubin, data):
    with suppress(CatalogError):
        opened = Cubin(data.draw(with_other_bytes(cubin)))
        for kernel in opened.kernels:
            assert len(opened.code_hash(kernel)) == 64
            assert opened.code_size(kernel) >= 0 and opened.shared_bytes(kernel) >= 0


@settings(max_examples=300)
@given(with_other_bytes((STORED / "catalog.zip").read_bytes()))
def test_archives(data):
    Path("a.zip").write_bytes(data)
    with suppress(CatalogError):
        (release,) = check_source(ArchiveSource(Path("a.zip")))
        stored = STORED / "catalog" / release.tag / "manifest.json"
        assert release.pin.endswith(sha256(stored.read_bytes()))


def test_a_zip_member_with_no_name_is_refused():
    shutil.copy(STORED / "catalog.zip", "a.zip")
    with zipfile.ZipFile("a.zip", "a") as archive:
        archive.writestr(zipfile.ZipInfo("\0"), "")
    assert "not a plain name" in cli("verify", "a.zip", status=1).stderr


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text.replace(b'"values":{"spills"', b'"values":{"other"'), "objective"),
        (lambda text: text + b"x" * 20_000_000, "past the limit"),
    ],
    ids=["unknown objective", "no line end"],
)
def test_a_journal_that_cannot_be_is_refused(change, message):
    shutil.copytree(STORED / "run", "run")
    Path("run/journal.jsonl").write_bytes(change(Path("run/journal.jsonl").read_bytes()))
    assert message in cli("report", "run", status=1).stderr
