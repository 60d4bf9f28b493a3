"""Read an nvcc command from a user's build."""

import re
import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import msgspec

from catalog.base import files, limits
from catalog.base.errors import NotFoundError
from catalog.compilers import nvcc
from catalog.schema import documents

_OUTPUTS = {"-o", "--output-file", "-MF", "--dependency-output", "-MT", "--dependency-target-name"}
_LANGUAGE = {"-x", "--x"}
_PHASES = {"-c", "--compile", "-cubin", "--cubin", "-fatbin", "--fatbin", "-ptx", "--ptx", "-MP"}
_FOR_ANOTHER_TOOL = re.compile(r"-X[a-z]+|--[a-z]+-options")  # the next word is not nvcc's
_RELOCATABLE = {"-dc": "-rdc=true", "--device-c": "-rdc=true"}
_DEPENDENCIES = {
    "-MD": "-M",
    "--generate-dependencies-with-compile": "-M",
    "-MMD": "-MM",
    "--generate-nonsystem-dependencies-with-compile": "-MM",
}


@dataclass(frozen=True)
class Command:
    words: Sequence[str]
    cwd: Path

    @property
    def sources(self) -> list[Path]:
        return [
            (self.cwd / word).resolve() for word in self._without(_OUTPUTS) if nvcc.is_input(word)
        ]

    @property
    def options(self) -> list[str]:
        """What decides the code, without what says which files to read and write."""
        return [word for word in self.options_and_inputs if not nvcc.is_input(word)]

    @property
    def options_and_inputs(self) -> list[str]:
        return self._without(_OUTPUTS | _LANGUAGE, {*_PHASES, *_DEPENDENCIES})

    @property
    def architectures(self) -> list[str]:
        return list(dict.fromkeys(re.findall(r"\bsm_\d+[af]?", " ".join(self.words[1:]))))

    def dependency_command(self) -> list[str]:
        """The same command, printing its dependency rule in place of compiling."""
        mode = next(_DEPENDENCIES[word] for word in self.words if word in _DEPENDENCIES)
        target = self._value("-MT", "--dependency-target-name") or self._value(
            "-o", "--output-file"
        )
        rest = self._without(_OUTPUTS, {*_PHASES, *_DEPENDENCIES} - {"-MP"})
        return [self.words[0], mode, *rest, *(["-MT", target] if target else [])]

    def _without(self, options: set[str], switches: Collection[str] = ()) -> list[str]:
        kept, words = [], iter(self.words[1:])
        for word in words:
            if word in options:
                next(words, None)
            elif _FOR_ANOTHER_TOOL.fullmatch(word):
                kept += [word, *islice(words, 1)]
            elif word not in switches and word.partition("=")[0] not in options:
                kept.append(_RELOCATABLE.get(word, word))
        return kept

    def _value(self, *options: str) -> str | None:
        for word, following in zip(self.words, [*self.words[1:], None], strict=True):
            name, equals, value = word.partition("=")
            if name in options:
                return value if equals else following
        return None


class _Entry(msgspec.Struct):
    directory: str
    file: str
    command: str = ""
    arguments: list[str] = []


def from_database(path: Path, source: Path) -> Command:
    """The command for a source in compile_commands.json, less any launcher before nvcc."""
    path = path / "compile_commands.json" if path.is_dir() else path
    raw = documents.parse_json(files.read_bytes(path, limits.COMPILE_COMMANDS_BYTES), path)
    for entry in documents.convert(raw, list[_Entry], path):
        folder = path.parent / entry.directory
        if (folder / entry.file).resolve() == source.resolve():
            words = entry.arguments or shlex.split(entry.command)
            start = next((i for i, word in enumerate(words) if Path(word).name == "nvcc"), 0)
            return Command(words[start:], folder.absolute())
    raise NotFoundError(
        f"{path} has no command for {source}. Configure the project again, or check the path."
    )
