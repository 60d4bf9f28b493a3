import ast
import re

import pytest

from catalog import CatalogError
from catalog.code import ptx
from catalog.code.editing import KernelEditor, edited_text
from catalog.controls import registry
from catalog.controls.registry import definitions
from tests.support import ROOT


@pytest.fixture
def edited_table(tmp_path, monkeypatch):
    """Read the definitions from an edited copy of controls.toml."""
    text = registry._FILE.read_text()
    monkeypatch.setattr(registry, "_FILE", tmp_path / "controls.toml")

    def read(old, new):
        registry._FILE.write_text(text.replace(old, new, 1))
        registry._table.cache_clear()
        return registry.definitions.__wrapped__()

    yield read
    registry._table.cache_clear()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("att = true", "att = ture", "not valid TOML.*line"),
        ("att = true", "atr = true", "'ptx.maxnreg' in .*controls.toml.*`atr`"),
        ('"register-cap"', '"regster-cap"', "Did you mean 'register-cap'"),
        ("[[excluded]]", "[[exclded]]", "exclded"),
    ],
)
def test_a_typo_in_the_table_is_named(edited_table, old, new, message):
    with pytest.raises(CatalogError, match=message):
        edited_table(old, new)


def test_the_entry_in_the_architecture_page_is_a_whole_control(edited_table):
    (entry,) = re.findall(r"(?s)```toml\n(.*?)```", (ROOT / "docs/architecture.md").read_text())
    *_, added = edited_table("[[excluded]]", f"{entry}\n[[excluded]]").values()
    module = ptx.parse(".version 8.0\n.target sm_90\n.entry k() { ret; }")
    editor = KernelEditor(module.entry("k"), "sm_90", None)
    added.write(editor, True, None)
    assert f'.pragma "{added.name.removeprefix("ptx.")}";' in edited_text(module, [editor], "9.0")


def test_no_module_outside_the_kinds_knows_a_control_by_name():
    knowing = set()
    for path in (ROOT / "catalog").rglob("*.py"):
        texts = {
            node.value
            for node in ast.walk(ast.parse(path.read_text()))
            if isinstance(node, ast.Constant)
        }
        if texts & {"ptx.", *definitions()} and path.parent.name != "kinds":
            knowing.add(path.name)
    # cuTile spells one flag as a hint of its own, and two PTX directives share a flag's name.
    assert knowing == {"cutile.py", "editing.py"}
