from pathlib import Path

import pytest

from catalog import CatalogError
from catalog.recipes.reading import read_recipe


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"gpu": "ééééééééé",\r\n "kernel": k,\r\n "block": 1}', r"invalid character \(line 2\)"),
        ('{"recipe_format": "1"}', "Expected `int`, got `str` - at `\\$.recipe_format`"),
        ('{"recipe_format": 2}', "format version 2.*Upgrade"),
        ("", "it is empty"),
        pytest.param('{"block": %s}' % ("9" * 5000), "recipe.json", id="a huge integer"),
    ],
)
def test_a_faulty_document_says_where_and_why(text, message):
    Path("recipe.json").write_bytes(text.encode("utf-16") if text else b"")
    with pytest.raises(CatalogError, match=message):
        read_recipe(Path("recipe.json"))


def test_a_format_number_may_have_been_saved_as_a_float():
    Path("recipe.json").write_text('{"recipe_format": 1.0, "kernel": "k"}')
    assert read_recipe(Path("recipe.json")).kernel == "k"
