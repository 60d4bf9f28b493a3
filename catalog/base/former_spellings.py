"""The texts by which versions 0.1.0 and 0.2.0 identified a run, so that their runs still resume.

Those versions stored what Python printed. Each text is written out here, and must never change.
New runs use `canonical`.
"""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from catalog.base import files
from catalog.base.canonical import non_default_fields


class _Keys(NamedTuple):
    """The keys of a launch file's table in the order of printing, with spaces between them."""

    always: str
    only_if_set: str


_ARGUMENT_KEYS = _Keys(
    always="name type value shape fill range file expect",
    only_if_set="null fields bytes within offset after varies",
)
_LAUNCH_KEYS = _Keys(
    always="format kernel grid block shared_memory rtol atol parameters arguments",
    only_if_set="globals cluster cooperative max_block varies overlaps captured",
)
# NumPy before 2.3 printed every float from 1e16 on with an exponent. Later ones begin earlier.
_EXPONENT_FROM = {"float16": 1e3, "float32": 1e6}
_NUMPY_VERSIONS = (1.0, 2.0, 2.3)

# Their journals do not record what caused a failure. One with these words in its text is put down
# to the machine and not to the candidate, so a resumed run tries that candidate again.
MACHINE_FAULT = re.compile(
    r"signal (9|15)\b|^Killed|^Terminated|No space left|Disk quota exceeded|The disk is full"
    r"|Memory allocation failure|[Oo]ut of memory|wrote only part of its output",
    re.M,
)


def literal(value: object, spell_other: Callable[[Any], str] = repr) -> str:
    """Lists, tuples and dictionaries of Python's own scalars, as they are written in Python."""
    spell = partial(literal, spell_other=spell_other)
    if type(value) is list:
        return f"[{', '.join(map(spell, value))}]"
    if type(value) is tuple:
        return f"({', '.join(map(spell, value))}{',' if len(value) == 1 else ''})"
    if type(value) is dict:
        pairs = [f"{spell(key)}: {spell(item)}" for key, item in value.items()]
        return f"{{{', '.join(pairs)}}}"
    if value is None or type(value) in (bool, int, float, str, bytes):
        return repr(value)
    return spell_other(value)


def benchmark(options: object) -> str:
    return _as_repr("Benchmark", options, ["run", "metric", "build", "compare", "maximize"])


def capture_options(options: object) -> str:
    return _as_repr("CaptureOptions", options, ["kernels", "max_bytes", "rtol", "atol"])


def launch_file(file: object, hashes: list[str]) -> str:
    return f"({_table('LaunchFile', _LAUNCH_KEYS, file)}, {literal(hashes)})"


def launch_hashes(shape: object, arguments: Sequence[object], content: str) -> list[str]:
    """A launch's hash under each version of NumPy, since each prints scalars its own way."""
    hashes = []
    for version in _NUMPY_VERSIONS:
        text = literal((shape, list(arguments), content), partial(_kernel_argument, version))
        hashes.append(files.sha256(text.encode()))
    return hashes


def trial_fingerprint(code: str, parameters: Mapping[str, object]) -> str:
    text = f"{code}{literal(sorted(parameters.items()))}"
    return files.sha256(text.encode()) if parameters else code


def bound_arguments(value: object, text_of: Callable[[Any], str]) -> str:
    """Spell an objective that is a `functools.partial`. `text_of` identifies a function."""
    spell = partial(bound_arguments, text_of=text_of)
    if isinstance(value, partial):
        return spell([value.func, value.args, value.keywords])
    if isinstance(value, Mapping):
        return spell(sorted(map(spell, value.items())))
    if isinstance(value, set | frozenset):
        return spell(sorted(map(spell, value)))
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(spell, value))}]"
    if inspect.isroutine(value):
        return text_of(value)
    if hasattr(value, "tobytes"):
        return files.sha256(value.tobytes())
    return re.sub(r" at 0x[0-9a-f]+", "", literal(value))


def _as_repr(
    name: str, record: object, keys: Sequence[str], spell_other: Callable[[Any], str] = repr
) -> str:
    """Spell a record as its `repr` was, such as `Name(key=value, ...)`."""
    # A field that those versions lacked is added if it is set, so that no old run matches.
    later = [key for key in non_default_fields(record) if key not in keys]
    shown = [f"{key}={literal(getattr(record, key), spell_other)}" for key in [*keys, *later]]
    return f"{name}({', '.join(shown)})"


def _table(name: str, keys: _Keys, table: object) -> str:
    """Spell a table of a launch file. Any table inside it is an argument."""
    set_fields = non_default_fields(table)
    shown = keys.always.split() + [key for key in keys.only_if_set.split() if key in set_fields]
    return _as_repr(name, table, shown, partial(_table, "Argument", _ARGUMENT_KEYS))


def _kernel_argument(numpy_version: float, value: Any) -> str:
    spell = partial(_kernel_argument, numpy_version)
    if hasattr(value, "storage"):
        return _as_repr("Array", value, ["storage", "offset", "dtype", "shape", "strides"], spell)
    if hasattr(value, "pieces"):
        return _as_repr("Struct", value, ["pieces", "alignment"], spell)
    if type(value).__module__ == "numpy" and value.dtype.kind in "biuf":
        return _numpy_scalar(numpy_version, value)
    return repr(value)  # bytes, or a type of the user's own


def _numpy_scalar(version: float, value: Any) -> str:
    import numpy as np

    name = value.dtype.name
    digits = str(value.item())
    if value.dtype.kind == "f":
        limit = _EXPONENT_FROM.get(name, 1e16) if version >= 2.3 else 1e16
        if value == 0 or 1e-4 <= abs(float(value)) < limit:
            digits = np.format_float_positional(value, trim="0")
        else:
            digits = np.format_float_scientific(value, trim="-")
    if version < 2:
        return digits
    return f"np.{digits}_" if value.dtype.kind == "b" else f"np.{name}({digits})"
