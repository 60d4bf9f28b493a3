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
    ],
)
def test_a_faulty_document_says_where_and_why(text, message):
    Path("recipe.json").write_bytes(text.encode("utf-16") if text else b"")
    with pytest.raises(CatalogError, match=message):
        read_recipe(Path("recipe.json"))
