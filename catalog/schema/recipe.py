"""A recipe: the winning candidate, with all that applying it needs."""

from pathlib import Path
from typing import Annotated

import msgspec

from catalog.base import files
from catalog.base.errors import InputError
from catalog.schema import documents
from catalog.schema.descriptions import describe
from catalog.schema.space import Name, Value
from catalog.schema.versions import ARCHITECTURE, END

Scalar = bool | int | float | str
Digest = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{64}" + END)]
Threads = Annotated[int, msgspec.Meta(ge=1, le=1024)]

RECIPE_FORMAT = 1
HELION_PREFIX = "_helion_"  # of the Triton kernels that it generates


class Tool(msgspec.Struct, frozen=True):
    """A compiler or framework, and its exact version."""

    name: Name
    version: Name

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


class SourceFile(msgspec.Struct, frozen=True):
    """The source that was tuned. Its hash ignores line ends and a byte-order mark."""

    name: str
    sha256: Digest

    @classmethod
    def of(cls, name: str, text: str) -> "SourceFile":
        return cls(name, files.sha256(text.replace("\r\n", "\n").encode()))


class Origin(msgspec.Struct, frozen=True):
    """Where a search space came from. One that was probed or given as a file has no tag."""

    tag: str | None
    sha256: Digest


class Measurements(msgspec.Struct, frozen=True, kw_only=True):
    """What was measured. `speedup` is for the first objective, and above 1 is better."""

    baseline: dict[str, float]
    best: dict[str, float]
    speedup: float
    interval: tuple[float, float]
    check: str
    maximize: bool = False
    baseline_parameters: dict[str, Scalar] = {}


class Recipe(msgspec.Struct, frozen=True, kw_only=True):
    """The winning candidate. Without a kernel, it is for the whole source."""

    recipe_format: int = RECIPE_FORMAT
    kernel: str | None = None
    controls: dict[str, Value] = {}
    parameters: dict[str, Scalar] = {}
    acf_sha256: Digest | None = None
    architecture: Annotated[str, msgspec.Meta(pattern=ARCHITECTURE)] | None = None
    frontend: Tool | None = None
    backend: Tool | None = None
    source: SourceFile | None = None
    arguments: tuple[str, ...] = ()
    relocatable: bool = False
    specialisation: dict[str, str] = {}
    block: Threads | None = None
    max_block: Threads | None = None
    fingerprint: Digest | None = None
    search_space: Origin | None = None
    gpu: str | None = None
    measurements: Measurements | None = None

    def save(self, path: str | Path) -> None:
        files.write_output(Path(path).expanduser(), documents.to_json(self))


def read_recipe(path: Path) -> Recipe:
    recipe = _read_if_recipe(path)
    if recipe is None:
        raise InputError(f"{path} is not a recipe. Give the recipe.json that `tune` wrote.")
    return recipe


def read_recipes(path: Path) -> dict[Path, Recipe]:
    """One recipe, or those in a folder. Other JSON files may lie beside them."""
    if not path.is_dir():
        return {path: read_recipe(path)}
    found = {file: _read_if_recipe(file) for file in sorted(path.glob("*.json"))}
    return {file: recipe for file, recipe in found.items() if recipe}


def _read_if_recipe(path: Path) -> Recipe | None:
    raw = documents.parse_json(files.read_bytes(path), path)
    if not isinstance(raw, dict) or "recipe_format" not in raw:
        return None
    documents.check_format(raw["recipe_format"], RECIPE_FORMAT, path)
    recipe = documents.convert(raw, Recipe, path)
    try:
        for key, value in recipe.controls.items():
            describe(key, value)
    except InputError as error:
        raise InputError(f"{path} is refused: {error}") from None
    return recipe
