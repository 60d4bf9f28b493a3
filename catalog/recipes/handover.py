"""How the tuner passes a candidate to the launcher inside a user's build, and hears back.

Both sides use one folder, which the variable CIQ_TUNING_DIR names.
"""

import json
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from catalog.base import files, settings
from catalog.compilers.nvcc_command import NvccCommand
from catalog.schema.recipe import Recipe

_REQUEST, _CANDIDATE, _RECEIPT = "request", "candidate.json", "receipt"


class Request(NamedTuple):
    """What the tuner asks of the command that compiles its source."""

    folder: Path
    source: str  # as the command names it
    is_final: bool  # the search is over, and the project's own code is wanted

    @property
    def candidate(self) -> Path:
        """The recipe to build with. If there is no such file, the baseline is wanted."""
        return self.folder / _CANDIDATE


def send_request(
    folder: Path, source: Path, candidate: Recipe | None, is_final: bool = False
) -> None:
    files.remove(folder / _RECEIPT)
    files.remove(folder / _CANDIDATE)
    if candidate:
        candidate.save(folder / _CANDIDATE)
    _write(folder / _REQUEST, [str(source), is_final])


def read_request(command: NvccCommand, sources: Iterable[str]) -> Request | None:
    """The tuner's request, if a search is under way and is about one of a command's sources."""
    if folder := settings.tuning_folder():
        tuned, is_final = _read(folder / _REQUEST)
        for source in sources:
            if (command.cwd / source).resolve() == Path(tuned):
                return Request(folder, source, is_final)
    return None


def send_receipt(folder: Path, command: NvccCommand) -> None:
    """Tell the tuner that its source was compiled, and with which command."""
    _write(folder / _RECEIPT, [command.words, str(command.cwd), command.flag_variables])


def read_receipt(folder: Path) -> NvccCommand | None:
    if not (folder / _RECEIPT).exists():
        return None
    words, cwd, variables = _read(folder / _RECEIPT)
    return NvccCommand.find_in(words, Path(cwd), {**os.environ, **variables})


def mark_as_stale(source: Path, outputs: Iterable[Path]) -> None:
    """Make a source newer than what was built from it, so that make does not trust a candidate."""
    with suppress(OSError):
        newest = max((path.stat().st_mtime_ns for path in outputs if path.is_file()), default=0)
        for pause in (0, 0.02, 1.1):  # clocks tick, and some file systems keep whole seconds
            time.sleep(pause)
            os.utime(source)
            if source.stat().st_mtime_ns > newest:
                return


# The standard library's JSON, unlike msgspec's, carries file names that are not UTF-8.
def _write(path: Path, value: object) -> None:
    files.write_bytes(path, json.dumps(value).encode())


def _read(path: Path) -> Any:
    return json.loads(files.read_bytes(path))
