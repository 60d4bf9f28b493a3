"""The journal: one line for each thing learnt, so that a stopped run loses nothing finished."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

import msgspec

from catalog.base import files, limits
from catalog.base.errors import InputError, TuningError
from catalog.schema import documents
from catalog.schema.run import JOURNAL, JOURNAL_FORMAT, Comparison, Header, Trial

_DECODER = msgspec.json.Decoder(Trial | Comparison)


@dataclass
class Journal:
    header: Header
    trials: list[Trial] = field(default_factory=list)
    comparisons: list[Comparison] = field(default_factory=list)
    stream: IO[bytes] | None = None

    def add(self, record: Header | Trial | Comparison) -> None:
        if self.stream:
            with files.writing(Path(self.stream.name)):
                self.stream.write(msgspec.json.encode(record) + b"\n")
                self.stream.flush()
        if isinstance(record, Trial):
            self.trials.append(record)
        elif isinstance(record, Comparison):
            self.comparisons.append(record)


def read_journal(folder: Path) -> Journal:
    path = folder / JOURNAL
    # A kill can leave half a line, which is what follows the last line end.
    first, *lines = files.read_bytes(path, limits.JOURNAL_BYTES).split(b"\n")[:-1] or [b""]
    raw = documents.parse_json(first, path)
    header = documents.convert(raw, Header, path)
    documents.check_format(header.journal_format, JOURNAL_FORMAT, path)
    journal = Journal(header)
    for number, line in enumerate(lines, start=2):
        try:
            journal.add(_DECODER.decode(line))
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise InputError(
                f"Line {number} of {path} is damaged ({error}). Delete that line."
            ) from None
    return journal


@contextmanager
def open_journal(folder: Path | None, header: Header) -> Iterator[Journal]:
    """Start a journal, or resume the one in the folder if it is of the same search."""
    if folder is None:
        yield Journal(header)
        return
    with files.writing(folder / JOURNAL):
        folder.mkdir(parents=True, exist_ok=True)
        stream = (folder / JOURNAL).open("a+b")
    with stream:
        _claim(stream, folder)
        stream.seek(0)
        whole = sum(len(line) for line in stream if line.endswith(b"\n"))
        journal = read_journal(folder) if whole else Journal(header)
        _check_identity(journal.header, header, folder)
        stream.truncate(whole)
        journal.stream = stream
        if not whole:
            journal.add(header)
        yield journal


def _claim(stream: IO[bytes], folder: Path) -> None:
    with suppress(OSError):  # some cluster file systems have no locks
        try:
            fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise TuningError(
                f"Another search is using {folder}. Wait for it, or choose another folder."
            ) from None


def _check_identity(old: Header, new: Header, folder: Path) -> None:
    before, now = ({**h.identity, "objectives": (h.objectives, h.maximize)} for h in (old, new))
    if changed := [name for name in now | before if before.get(name) != now.get(name)]:
        raise TuningError(
            f"{folder} holds a search that cannot be resumed, since these have changed: "
            f"{', '.join(changed)}. Choose another folder, or delete that one."
        )
