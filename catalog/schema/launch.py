"""launch.toml: how to launch one kernel."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec

from catalog.schema import documents
from catalog.schema.recipe import Scalar

Size = int | str  # a number, or arithmetic on the parameters
Tolerance = Annotated[float, msgspec.Meta(ge=0)]


class Argument(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One argument of a kernel: a `value`, an array with a `shape`, or a `.npy` `file`."""

    name: str | None = None
    type: str | None = None
    value: bool | int | float | None = None
    shape: Size | list[Size] | None = None
    fill: Literal["random", "zero", "zeros"] | None = None
    range: tuple[int | float, int | float] | None = None
    file: str | None = None
    expect: str | None = None

    def __post_init__(self) -> None:
        if [self.value, self.shape, self.file].count(None) != 2:
            raise ValueError("an argument needs exactly one of `value`, `shape` and `file`")
        if self.shape is not None and self.type is None:
            raise ValueError("an array needs a `type`, such as float32")
        if self.shape is None and (self.fill or self.range):
            raise ValueError("`fill` and `range` go with `shape`")


class LaunchFile(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A kernel, its launch shape, its arguments, and how close its output must be."""

    format: int = 1
    kernel: str | None = None
    grid: Size | list[Size]
    block: Size | list[Size]
    shared_memory: Size = 0
    rtol: Tolerance | None = None
    atol: Tolerance | None = None
    parameters: dict[str, list[Scalar]] = {}
    arguments: list[Argument] = []


def read_launch(path: Path) -> LaunchFile:
    launch = documents.read_toml(path, LaunchFile)
    documents.check_format(launch.format, 1, path)
    return launch
