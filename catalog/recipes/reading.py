"""Read recipe files. One that could put text of its own into a build is refused here."""

import difflib
from collections.abc import Sequence
from pathlib import Path

from catalog.base import files
from catalog.base.errors import InputError, warn
from catalog.schema import documents
from catalog.schema.recipe import RECIPE_FORMAT, Recipe

_MARK = "recipe_format"  # the key that tells a recipe from other JSON
_LIKENESS = 0.75  # from which an unknown key counts as a misspelling of a missing one


class MisspeltKeyError(InputError):
    """A recipe has a key that was surely meant to be another, so it would not do what it says."""


def read_recipe(path: Path) -> Recipe:
    return check_controls(_read_required(path), path)


def read_recipes(path: Path, strict: bool = True) -> dict[Path, Recipe]:
    """One recipe, or those in a folder. Other JSON files may lie beside them.

    A recipe with a misspelt key is a miss: an error if `strict`, and otherwise a warning.
    """
    found = read_unchecked_recipes(path, strict)
    return {file: check_controls(recipe, file) for file, recipe in found.items()}


def check_controls(recipe: Recipe, path: Path) -> Recipe:
    """Refuse a recipe with a control or a value that this package does not describe."""
    from catalog.controls.registry import describe  # late: `exec` often has no need of it

    try:
        for key, value in recipe.controls.items():
            describe(key, value)
    except InputError as error:
        raise InputError(f"{path} is refused: {error}") from None
    return recipe


def read_unchecked_recipes(
    path: Path, strict: bool, chosen: Sequence[Path] | None = None
) -> dict[Path, Recipe]:
    """As `read_recipes`, for a caller that will `check_controls` of those that it uses."""
    is_folder, recipes = path.is_dir(), {}
    for file in chosen or (_json_files(path) if is_folder else [path]):
        try:
            if recipe := _read_if_recipe(file) if is_folder else _read_required(file):
                recipes[file] = recipe
        except MisspeltKeyError as error:
            if strict:
                raise
            warn(f"{error} It was not applied.")
    return recipes


def _json_files(folder: Path) -> list[Path]:
    try:
        # Not `glob`, for which a folder that cannot be read is an empty one.
        return sorted(path for path in folder.iterdir() if path.suffix.lower() == ".json")
    except OSError as error:
        raise InputError(
            f"Cannot read the recipes in {folder}: {error.strerror}. Check its permissions."
        ) from None


def _read_required(path: Path) -> Recipe:
    recipe = _read_if_recipe(path)
    if recipe is None:
        raise InputError(f"{path} is not a recipe. Give the recipe.json that `tune` wrote.")
    return recipe


def _read_if_recipe(path: Path) -> Recipe | None:
    raw = documents.parse_json(files.read_bytes(path), path)
    if not isinstance(raw, dict):
        return None
    if _MARK not in raw and not difflib.get_close_matches(_MARK, raw, cutoff=0.85):
        return None
    _check_keys(raw, path)
    documents.check_format(raw[_MARK], RECIPE_FORMAT, path)
    if isinstance(raw[_MARK], float):  # JSON does not tell 1.0 from 1
        raw[_MARK] = RECIPE_FORMAT
    return documents.convert(raw, Recipe, path)


def _check_keys(raw: dict[str, object], path: Path) -> None:
    if raw.get(_MARK, RECIPE_FORMAT) != RECIPE_FORMAT:
        return  # a later format may have other keys
    missing = [key for key in Recipe.__struct_fields__ if key not in raw]
    for key in raw:
        if key in Recipe.__struct_fields__:
            continue
        spelling = "architecture" if key == "arch" else key.lower()
        if meant := difflib.get_close_matches(spelling, missing, n=1, cutoff=_LIKENESS):
            raise MisspeltKeyError(f"{path} has the unknown key {key!r}. Write {meant[0]!r}.")
        warn(f"{path} has the unknown key {key!r}, which is ignored. Correct or remove it.")
