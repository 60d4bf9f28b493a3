"""Find the objects, libraries and programs of a project that hold certain device code."""

import mmap
import os
import re
import shlex
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from catalog.base.files import expand_user

_UNLINKED_SUFFIXES = (".o", ".a", ".cubin", ".fatbin")
_SIGNATURES = (b"\x7fELF", b"!<arch>")
_FOLDER_OPTION = re.compile(
    r"""
    (?:^|[\s;&|(])
    (cd\s | -[Bks]*C | -B | --build[\s=] | --directory[\s=])  # make's -sC is -s and -C
    \s* (?!-)  # make's -B takes no folder, so another option may follow it
    ((?:"[^"]*" | '[^']*' | [^\s;&|)])+)
    """,
    re.VERBOSE,
)
# A folder with one of these is a Python or conda environment, which no build of the project writes.
_ENVIRONMENT_MARKS = {"pyvenv.cfg", "conda-meta"}


def project_folders(build_command: str) -> list[Path]:
    """The current folder, and any other in which a command builds, as with `make -C ../build`."""
    folders = [Path.cwd().resolve()]
    # A subshell's `cd` ends with it, so a path may start from any folder that was ever entered.
    entered = folders.copy()
    for option, word in _FOLDER_OPTION.findall(build_command):
        for folder in _folders_named(word, entered):
            if option.startswith("cd") and folder not in entered:
                entered.append(folder)
            if not any(map(folder.is_relative_to, folders)):
                folders.append(folder)
    return folders


def _folders_named(word: str, starts: Iterable[Path]) -> list[Path]:
    """The folders that a shell's word names, from each of `starts`."""
    with suppress(ValueError, OSError):  # the word is no folder's name
        path = expand_user(os.path.expandvars(shlex.split(word)[0]))
        return [(start / path).resolve() for start in starts if (start / path).is_dir()]
    return []


def compiled_files(folders: Iterable[Path], besides: Path) -> Iterator[Path]:
    """Yield each object, archive, cubin, library and program. No link is followed."""
    return filter(_is_compiled, _files_in(folders, besides))


def cuda_sources(folders: Iterable[Path], besides: Path) -> Iterator[Path]:
    """Yield each .cu file in some folders, apart from the folder `besides`."""
    return (path for path in _files_in(folders, besides) if path.suffix == ".cu")


def _files_in(folders: Iterable[Path], besides: Path) -> Iterator[Path]:
    """Yield each file, apart from those in `besides`, in .git and in Python environments."""
    for top in folders:
        for folder, subfolders, names in os.walk(top):
            is_environment = not _ENVIRONMENT_MARKS.isdisjoint([*subfolders, *names])
            if Path(folder) == besides or (is_environment and Path(folder) != top):
                subfolders.clear()
                continue
            if ".git" in subfolders:
                subfolders.remove(".git")
            yield from (Path(folder, name) for name in names)


def is_linked(path: Path) -> bool:
    """Whether a compiled file is a program or a shared library."""
    return path.suffix not in _UNLINKED_SUFFIXES


def holds_any(path: Path, texts: Iterable[str]) -> bool:
    """Whether a file contains any of some texts, such as the symbols of kernels."""
    with (
        suppress(OSError, ValueError),
        path.open("rb") as stream,
        mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        return any(content.find(os.fsencode(text)) >= 0 for text in texts)
    return False


def _is_compiled(path: Path) -> bool:
    with suppress(OSError):
        mode = path.lstat().st_mode
        looks_compiled = not is_linked(path) or ".so" in path.suffixes or mode & stat.S_IXUSR
        if stat.S_ISREG(mode) and looks_compiled:
            with path.open("rb") as stream:
                return path.suffix == ".fatbin" or stream.read(8).startswith(_SIGNATURES)
    return False
