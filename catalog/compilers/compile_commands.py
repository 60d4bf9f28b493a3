"""Find the command for a source in compile_commands.json."""

import shlex
from dataclasses import replace
from pathlib import Path

import msgspec

from catalog.base import files, limits
from catalog.base.errors import InputError, NotFoundError
from catalog.compilers.nvcc_command import NvccCommand
from catalog.schema import documents


class _Entry(msgspec.Struct):
    directory: str
    file: str
    command: str = ""
    arguments: list[str] = []


def command_from_database(path: Path, source: Path) -> NvccCommand:
    """`path` is the file, or the build folder that holds it."""
    if path.is_dir():
        path /= "compile_commands.json"
    raw = documents.parse_json(files.read_bytes(path, limits.COMPILE_COMMANDS_BYTES), path)
    wanted = source.resolve()
    for entry in documents.convert(raw, list[_Entry], path):
        folder = (path.parent / entry.directory).absolute()
        if (folder / entry.file).resolve() == wanted:
            words = entry.arguments or _split(entry.command, path)
            command = NvccCommand.find_in(words, folder)
            if command is None and words:  # a script of another name may stand for nvcc
                command = replace(NvccCommand.from_arguments(words[1:], folder), nvcc=words[0])
            if command:
                return command
    raise NotFoundError(
        f"{path} has no command for {source}. Configure the project again, or check the path."
    )


def _split(command: str, path: Path) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError as error:
        raise InputError(f"A command in {path} is damaged ({error}). Generate it again.") from None
