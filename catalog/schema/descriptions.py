"""What this package knows about each control. Nothing else is ever rendered."""

import re
import tomllib
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import msgspec

from catalog.base.errors import InputError, warn
from catalog.schema.space import Safety, SearchSpace, Stage, Value

Controls = Mapping[str, Value]


class Description(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One table of controls.toml, whose head explains the fields."""

    name: str
    stages: tuple[Stage, ...]
    safety: Safety = "exact"
    text: str
    values: tuple[Value, ...] = ()
    range: tuple[int, int] | None = None
    needs: dict[str, Value] = {}
    caps_registers: bool = False
    per_pointer: bool = False
    att: bool = False

    @property
    def is_switch(self) -> bool:
        return not self.values

    @property
    def tried_values(self) -> tuple[Value, ...]:
        return self.values or (True,)

    def fits(self, value: object) -> bool:
        if self.range and type(value) is int:
            return self.range[0] <= value <= self.range[1]
        # In Python, True == 1.
        return any(type(value) is type(known) and value == known for known in self.tried_values)


class _Exclusion(msgspec.Struct, frozen=True):
    reason: str
    options: str


class _Table(msgspec.Struct, frozen=True):
    control: tuple[Description, ...]
    excluded: tuple[_Exclusion, ...]


@cache
def _table() -> _Table:
    text = Path(__file__).with_name("controls.toml").read_text(encoding="utf-8")
    return msgspec.convert(tomllib.loads(text), _Table)


@cache
def descriptions() -> dict[str, Description]:
    return {description.name: description for description in _table().control}


@cache
def exclusion_reasons() -> dict[str, str]:
    return {name: group.reason for group in _table().excluded for name in group.options.split()}


def split_key(key: str) -> tuple[str, int | None]:
    """`ptx.load-cache@2` is that control for the pointer in parameter 2 alone."""
    match = re.fullmatch(r"(.+)@([0-9]{1,4})", key)
    return (match[1], int(match[2])) if match else (key, None)


def describe(key: str, value: object) -> Description:
    """The description of a chosen control. All that is rendered passes through here."""
    name, pointer = split_key(key)
    description = descriptions().get(name)
    if description is None or (pointer is not None and not description.per_pointer):
        raise InputError(
            f"{key!r} is not a control that this ciq-catalog describes. Upgrade it, or tune again."
        )
    if not description.fits(value):
        raise InputError(f"{value!r} is not a value of the control {name}. Tune again.")
    return description


def spell(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def trusted(space: SearchSpace) -> SearchSpace:
    """The part of a search space that we describe, with our own safety classes."""
    controls, lost = [], {}
    for control in space.controls:
        known = descriptions().get(control.name)
        values = tuple(value for value in control.values if known and known.fits(value))
        if known and values and control.safety != "unreviewed":
            if len(values) < len(control.values):
                warn(f"Ignoring values of {control.name} that this ciq-catalog does not describe.")
            control = msgspec.structs.replace(control, values=values, safety=known.safety)
        else:
            lost[control.name] = "Not described by the installed ciq-catalog."
        controls.append(control)
    if lost:
        warn(f"Ignoring controls that this ciq-catalog does not describe: {', '.join(lost)}.")
    return msgspec.structs.replace(space, controls=tuple(controls)).without(lost)
