"""The record of what a search has done to a build's outputs, and the way to undo it.

While a search goes on, outputs keep the dates that the build gave them, so a benchmark that runs
make finds nothing to do. `settle` ends that: each file that may hold the search's code gets its
earlier content, if we have a copy, and a date in 1970, so that the next build makes it again.

The record is on disk before a file is changed. Run as a program, this module is the guardian: it
waits until the search and its commands have ended, however they end, and then settles.
"""

import os
import shutil
import signal
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from catalog.base import files
from catalog.base.errors import CatalogError
from catalog.launcher import handover, ninja_log

_OUT_OF_DATE = 0  # in nanoseconds since 1970
# The date of a file while one build runs. If it still has this afterwards, the build left it alone.
# It is two seconds after _OUT_OF_DATE, since some file systems keep no finer dates.
_OUT_OF_DATE_FOR_ONE_BUILD = 2 * 10**9


class Ledger:
    """The record in a search's folder, which may be that of a search that was killed."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._file = folder / "ledger"
        stored = handover.read_json(self._file) if self._file.exists() else {}
        # The outputs of which we have a copy from before the first build with recipes.
        self._copied = {Path(name) for name in stored.get("copied", [])}
        # The outputs that may hold the search's code.
        self._changed = {Path(name) for name in stored.get("changed", [])}
        # The outputs that look out of date to the current build, each with the date that it had.
        self._real_dates = {Path(name): date for name, date in stored.get("own dates", {}).items()}

    @property
    def baseline_copies(self) -> dict[Path, Path]:
        """Where to find the baseline's version of each output that a build has since replaced.

        An output that was not given to `copy_aside` has no copy, and is not listed.
        """
        return {path: self._copy_of(path) for path in sorted(self._copied & self._changed)}

    def copy_aside(self, outputs: Iterable[Path]) -> None:
        """Keep a copy of outputs that recipes will change. Later builds find them out of date."""
        for path in outputs:
            if path.is_file() and path not in self._copied:
                copy_file(path, self._copy_of(path))
                self._copied.add(path)
        self._save()

    def before_build(self, outputs: Iterable[Path]) -> None:
        """Make some outputs, and those that were copied aside, look out of date to one build."""
        self._note_changes()  # a benchmark may have built something too
        for path in (*outputs, *self._copied):
            if (date := _modified_date(path)) is not None:
                self._real_dates.setdefault(path, date)
        self._save()
        handover.start_list_of_made_files(self._folder)
        for path in self._real_dates:
            _set_date(path, _OUT_OF_DATE_FOR_ONE_BUILD)
        ninja_log.forget(self._real_dates)

    def after_build(self) -> None:
        """Note what the build changed, and give their dates back to the files that it left."""
        self._note_changes()
        self._save()
        handover.start_list_of_made_files(self._folder)

    def settle(self) -> bool:
        """Undo the search, so that no build trusts its code. Returns whether it had left any."""
        if not self._folder.is_dir():
            return False
        self._note_changes()
        for path, copy in self.baseline_copies.items():
            with suppress(CatalogError):  # on a full disk, the old date is still enough
                put_in_place(copy, path)
        for path in self._changed:
            _set_date(path, _OUT_OF_DATE)
        ninja_log.forget(self._changed)
        had_changes = bool(self._changed)
        self._copied.clear()
        self._changed.clear()
        handover.forget_builds(self._folder)
        files.remove(self._file)
        return had_changes

    def _note_changes(self) -> None:
        """Record what a build has replaced, and give the files that it left their real dates."""
        for path, real_date in self._real_dates.items():
            # It still has its real date if we were killed halfway through `before_build`.
            was_left_alone = _modified_date(path) in (_OUT_OF_DATE_FOR_ONE_BUILD, real_date)
            if was_left_alone:
                _set_date(path, real_date)
            elif path in self._copied:
                self._changed.add(path)
        self._real_dates.clear()
        self._changed |= handover.made_with_other_recipes(self._folder)

    def _copy_of(self, path: Path) -> Path:
        return self._folder / "originals" / files.sha256(os.fsencode(path))

    def _save(self) -> None:
        record = {
            "copied": [str(path) for path in self._copied],
            "changed": [str(path) for path in self._changed],
            "own dates": {str(path): date for path, date in self._real_dates.items()},
        }
        handover.write_json(self._file, record)


def copy_file(source: Path, target: Path) -> None:
    """Copy a file atomically, with its mode and, where that is allowed, its owner."""
    with files.replacing(target) as partial:
        _copy_with_owner(source, partial)


def put_in_place(copy: Path, output: Path) -> None:
    """Give an output the content of a copy from another build. It keeps its date and hard links."""
    date = _modified_date(output)
    with files.writing(output):
        if not _write_through_hard_links(copy, output):
            _replace(copy, output)
    if date is not None:
        _set_date(output, date)


def _write_through_hard_links(copy: Path, output: Path) -> bool:
    """Write into an output that has other names. Returns whether that was done."""
    with suppress(OSError):  # it may be gone, read-only or running
        if output.stat().st_nlink > 1:
            shutil.copyfile(copy, output)
            return True
    return False


def _replace(copy: Path, output: Path) -> None:
    # The name is always the same, so that the guardian removes a partial file that a kill left.
    partial = output.with_name(f"{files.PARTIAL_PREFIX}{output.name}")
    try:
        files.remove(partial)
        _copy_with_owner(copy, partial)
        partial.replace(output)
    finally:
        files.remove(partial)


def _copy_with_owner(source: Path, target: Path) -> None:
    shutil.copy(source, target)
    status = source.stat()
    with suppress(OSError):  # anyone may choose among their own groups, but only root an owner
        os.chown(target, -1, status.st_gid)
        os.chown(target, status.st_uid, -1)


def _modified_date(path: Path) -> int | None:
    with suppress(OSError):
        return path.stat().st_mtime_ns
    return None


def _set_date(path: Path, nanoseconds: int) -> None:
    """Set when a file was modified. One that is gone, a device or someone else's is skipped."""
    with suppress(OSError):
        if path.is_file():
            os.utime(path, ns=(path.stat().st_atime_ns, nanoseconds))


if __name__ == "__main__":
    # A job scheduler signals every process of a job, and this one has to outlast the others.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    sys.stdin.buffer.read()  # returns once the search and all its commands have closed the pipe
    Ledger(Path(sys.argv[1])).settle()
