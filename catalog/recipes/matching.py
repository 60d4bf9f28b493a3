"""Which recipes concern one source of an nvcc command. This is settled before nvcc runs.

A recipe knows the file that was tuned by its name and hash alone, since checkouts lie anywhere.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from enum import Enum
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from catalog.base import files
from catalog.base.errors import CatalogError
from catalog.code import names
from catalog.compilers.includes import Includes, read_source
from catalog.compilers.nvcc_command import NvccCommand
from catalog.schema.recipe import Recipe, SourceFile
from catalog.schema.versions import FRONTENDS

_MOST_FOLDERS = 5000  # the limit of a search for other files with a tuned file's name


class Kinship(Enum):
    """How a source is related to what a recipe was tuned for."""

    TUNED = "it is the tuned file, or includes it"
    DOUBTFUL = "it may be the tuned file, or another with its name or its content"
    STRANGER = "it is another file, which may get the same kernel from a header"
    UNKNOWN = "the recipe names no file, so it applies wherever its kernel turns up"


class Match(NamedTuple):
    """A recipe that concerns a source."""

    path: Path
    recipe: Recipe
    kinship: Kinship
    is_mentioned: bool  # whether the kernel's name stands in the source or its headers
    # The tuned file, if the source includes it. That #include may be switched off by an #if,
    # which `Matcher.is_really_included` finds out.
    through: Path | None = None

    @property
    def expects_kernel(self) -> bool:
        """Whether it is a miss if the source turns out not to have the recipe's kernel."""
        return self.kinship in (Kinship.TUNED, Kinship.DOUBTFUL)

    @property
    def needs_same_code(self) -> bool:
        """Whether the recipe may be applied only if it gives the very code that was measured."""
        return self.kinship in (Kinship.DOUBTFUL, Kinship.STRANGER)

    @property
    def is_meant(self) -> bool:
        """Whether the recipe was, as far as can be told, written for this source."""
        return self.expects_kernel or (self.kinship is Kinship.UNKNOWN and self.is_mentioned)


class Matcher:
    """Finds the `matches` of one source among some recipes."""

    def __init__(self, command: NvccCommand, source: str, recipes: Mapping[Path, Recipe]) -> None:
        self._command = command
        self.source = source
        self.recipe_paths = list(recipes)  # of all that were offered, matching or not
        self._path = command.cwd / source
        self._includes = Includes(self._path, command)
        self._by_name: defaultdict[str, list[Path]] = defaultdict(list)
        for path in self._includes.texts:
            self._by_name[files.storable(path.name)].append(path)
        candidates = (self._match(path, recipe) for path, recipe in recipes.items())
        self.matches = [match for match in candidates if match]

    def is_really_included(self, match: Match) -> bool:
        """Whether the #include behind a match, if any, is read. This may run the preprocessor."""
        return match.through is None or match.through.resolve() in self._really_included

    def _match(self, path: Path, recipe: Recipe) -> Match | None:
        is_mentioned = not recipe.kernel or self._includes.mentions(names.identifier(recipe.kernel))
        if recipe.source is None:
            is_for_a_framework = recipe.frontend and recipe.frontend.name not in FRONTENDS
            if is_for_a_framework:
                return None
            return Match(path, recipe, Kinship.UNKNOWN, is_mentioned)
        for file in self._files_named(recipe.source.name):
            if kinship := _kinship_of_namesake(file, path, recipe):
                through = None if file == self._path else file
                return Match(path, recipe, kinship, is_mentioned, through)
        if recipe.source.sha256 in self._source_hashes:  # renamed, or copied
            return Match(path, recipe, Kinship.DOUBTFUL, is_mentioned)
        if recipe.kernel and is_mentioned:
            return Match(path, recipe, Kinship.STRANGER, is_mentioned)
        return None

    def _files_named(self, name: str) -> list[Path]:
        """The files with this name among the source, which comes first, and its headers."""
        if name in self._by_name or not self._includes.has_computed_include:
            return sorted(self._by_name.get(name, []), key=lambda file: file != self._path)
        # A macro may name the file. The preprocessor is run only if some text has that name.
        spelled = os.fsencode(name)
        texts = [
            *self._includes.texts.values(),
            *map(os.fsencode, self._command.values("define-macro")),
        ]
        if any(spelled in text for text in texts):
            return [file for file in self._really_included if file.name == name]
        return []

    @cached_property
    def _source_hashes(self) -> set[str]:
        return SourceFile.hashes(self._includes.texts[self._path])

    @cached_property
    def _really_included(self) -> set[Path]:
        """The files that the preprocessor reads for the source. Finding them runs nvcc."""
        from catalog.compilers import discovery, nvcc  # late, so that `exec` starts quickly

        try:
            compiler = discovery.find("nvcc", given=Path(self._command.nvcc))
            return {
                file.resolve() for file in nvcc.included_files(compiler, self._command, self.source)
            }
        except CatalogError:
            return set()  # the command itself is about to fail, and will say why


def _kinship_of_namesake(file: Path, recipe_path: Path, recipe: Recipe) -> Kinship | None:
    """How a file with the tuned file's name is related to it, or None if it is another file.

    A file without the tuned hash may have been edited since. It is then compared with the project's
    other files of that name.
    """
    resemblance = _resemblance(file, recipe)
    if resemblance.has_hash:
        return Kinship.TUNED
    rivals = [_resemblance(other, recipe) for other in _namesakes(file, recipe_path)]
    if any(rival > resemblance for rival in rivals):
        return None
    return Kinship.DOUBTFUL if resemblance in rivals else Kinship.TUNED


class _Resemblance(NamedTuple):
    """How much a file resembles the tuned one. As a tuple, it compares by the hash first."""

    has_hash: bool
    names_kernel: bool


def _resemblance(file: Path, recipe: Recipe) -> _Resemblance:
    content = read_source(file)
    has_hash = recipe.source is not None and recipe.source.sha256 in SourceFile.hashes(content)
    word = re.escape(names.identifier(recipe.kernel or "")).encode()
    return _Resemblance(has_hash, re.search(rb"\b%b\b" % word, content) is not None)


def _namesakes(file: Path, recipe_path: Path) -> Iterator[Path]:
    """The other files of a project that have this one's name."""
    file = file.parent.resolve() / file.name
    walk = os.walk(_project_folder(file, recipe_path))
    for folder, subfolders, file_names in islice(walk, _MOST_FOLDERS):
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        if file.name in file_names and Path(folder, file.name).resolve() != file.resolve():
            yield Path(folder, file.name)


def _project_folder(file: Path, recipe_path: Path) -> Path:
    """The repository that holds a file, or else the folder that it shares with a recipe."""
    for folder in file.parents:
        if (folder / ".git").exists():
            return folder
    shared = Path(os.path.commonpath([file.parent, recipe_path.resolve().parent]))
    is_too_wide = len(shared.parts) <= 2 or shared == Path.home()  # such as / or /tmp
    return file.parent if is_too_wide else shared
