"""Say in a kernel's source what a control says in its PTX, and run the front end on that."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from catalog.base import files
from catalog.code import names
from catalog.compilers.program import Lowered, Program

_OWN_LIMITS = re.compile(rb"__(launch_bounds|maxnreg)__\s*\((?:[^()]|\([^()]*\))*\)")


class Annotated(NamedTuple):
    line: str  # what the user is to write, and where
    lowered: Lowered


def annotated(
    program: Program, forms: Mapping[str, str], frontend_flags: Sequence[str]
) -> Annotated | None:
    """The program with an annotation on its kernel. `forms` has that for each language.

    None if the language has no such form, or if the kernel is not defined in the file itself.
    """
    entry = program.lower(frontend_flags).entry
    if entry is None or program.is_slow:
        return None
    if program.framework and program.relaunch and (option := forms.get(program.framework.name)):
        given = program.relaunch(option)
        line = f"{program.name}[grid](..., {option})"
        return Annotated(line, Lowered(given, given.module.entry(entry.name)))
    word = re.escape(names.identifier(entry.signature).encode())
    found = re.search(rb"\b(?:\w+::)*%b\s*\([^;{}]*\)\s*\{" % word, program.content)
    if not (found and "cuda" in forms and program.path and program.command and program.frontend):
        return None
    start = max(program.content.rfind(end, 0, found.start()) for end in (b";", b"}")) + 1
    own = _OWN_LIMITS.search(program.content, start, found.start())
    start, end = own.span() if own else (found.start(), found.start())
    annotation = forms["cuda"].encode() + (b"" if own else b" ")
    content = program.content[:start] + annotation + program.content[end:]
    number = content.count(b"\n", 0, start)
    text = content.split(b"\n")[number].decode(errors="replace").strip()
    with files.scratch_folder() as folder:
        files.write_bytes(folder / program.path.name, content)
        beside = f"-I{program.path.parent}"
        edited = replace(
            program.afresh(),
            content=content,
            path=folder / program.path.name,
            arguments=(*program.arguments, beside),
            command=program.command.adding(beside),
        )
        return Annotated(
            f"{program.source.name}:{number + 1}: {text}", edited.lower(frontend_flags)
        )
