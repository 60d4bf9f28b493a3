"""Find the options that a piece of typed or pasted text means."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from catalog.controls.options import KnownOption
from catalog.controls.spelling import ANY_VALUE, EXAMPLE_BLOCK, long_flag, short_flag
from catalog.schema.versions import COMPILERS, FRONTENDS

_QUOTED = r""""[^"]*"|'[^']*'"""
# What follows -Xptxas: a quoted list, or one word and perhaps its value, as in `-maxrregcount 64`.
_PASS_TO_PTXAS = re.compile(
    rf"--?(?:Xptxas|ptxas-options)[= ]+({_QUOTED}|\S+(?: +(?:\w+|-[0-9]+))?)"
)
# A comma ends a value unless a word follows: `-O3,-v` is two flags, and `arch=a,code=b` one value.
_VALUE = rf"""{_QUOTED}|(?:[^\s,"'`\]]|,(?=\w))+"""
_FLAG = re.compile(
    rf"""(?<![^\s,"'`\[])            # at the start of a word
    (?P<dashes>-{{0,2}})
    (?P<name>[A-Za-z][\w.+-]*)
    (?:@[\w.+]+)?                    # the part of a kernel, as in ptx.load-cache@2
    (?: =(?P<attached>{_VALUE})
      | [ ]+(?!["']?-+[A-Za-z])(?P<next_word>{_VALUE})
    )?""",
    re.VERBOSE,
)
_FRONTEND_COMMAND = re.compile(rf"(\S*/)?({'|'.join(FRONTENDS)}) ")
_LETTER_AND_NUMBER = re.compile(r"(?P<letter>[A-Za-z])(?P<number>[0-9]+)")  # as in -O3
_BLOCK_SIZE = re.compile(r"(?:launch_bounds_* *\(|\.maxntid +) *(?P<threads>[^\s,;)]+)")
_ONLY_A_BLOCK_SIZE = re.compile(r"launch_bounds_* *\([^,()]+\)")
_MOST_THREADS = 1024
_PLACEHOLDERS = {"pointer", "value", "asm", "volatile"}  # words of a spelling that need not match
_TOO_GENERAL = {"ld", "st", "global", "pragma", "x", "L1", "L2"}  # alone, these match no control


class Found(NamedTuple):
    """An option that the text may mean."""

    option: KnownOption
    value: str | None = None  # if the text gives one
    compilers: tuple[str, ...] = ()  # those in which this spelling means this option
    via_ptxas: bool = False  # the text has it after -Xptxas
    is_exact: bool = True  # False if the text only has words of its name or description
    block: str | None = None  # the threads that launch bounds in the text give
    flag: str | None = None  # as typed, without its value, as in `-O`


def look_up(text: str, options: Iterable[KnownOption]) -> list[Found]:
    """The options that are spelled in a text. Without any, those whose description has its words.

    The text may be a name, a flag with or without its dashes and value, a command line, or a
    line of PTX or CUDA C++.
    """
    known = list(options)
    matches = []
    ptxas_lists = _PASS_TO_PTXAS.findall(text)
    for ptxas_list in ptxas_lists:
        for match in _match_flags(ptxas_list.replace(",", " "), known):
            if "ptxas" in match.compilers:
                matches.append(match._replace(compilers=("ptxas",), via_ptxas=True))

    rest = _PASS_TO_PTXAS.sub(" ", text).strip()
    is_for_a_frontend = bool(ptxas_lists or _FRONTEND_COMMAND.match(rest))
    matches += _match_flags(rest, known, is_for_a_frontend)
    matched_names = {match.option.name for match in matches}
    matches += [
        match for match in _match_code(rest, known) if match.option.name not in matched_names
    ]
    if not matches:
        matches = list(_match_descriptions(text, known))

    unique: dict[object, Found] = {}
    for match in matches:
        identity = (match.option.name, match.via_ptxas, match.value, match.flag)
        unique.setdefault(identity, match)
    # Controls come before the options that are never searched.
    return sorted(unique.values(), key=lambda match: match.option.control is None)


def misspelling(match: Found, compiler: str) -> str | None:
    """What to write instead, if a flag was typed with dashes in a way that is not the option's."""
    option = match.option
    if not match.flag or not match.flag.startswith("-") or option.edits_ptx:
        return None
    owner = "ptxas" if match.via_ptxas else compiler
    if owner not in match.compilers:
        owner = match.compilers[0] if match.compilers else compiler
    short = option.short_names.get(owner)
    valid_flags = [f"--{option.name}", f"-{short}"] if short else [f"--{option.name}"]
    has_a_stray_value = option.is_switch and match.value is not None
    if owner == "tileiras":  # it takes one dash or two before any name, and a value for a switch
        if match.flag.lstrip("-") in (option.name, short):
            return None
    elif match.flag in valid_flags and not has_a_stray_value:
        return None
    value = "" if option.is_switch else match.value or ""
    correction = long_flag(option.name, value)
    if short:
        correction += f" or {short_flag(short, value)}"
    return f"It is not spelt like that; write {correction}."


def number_patterns(option: KnownOption) -> list[str]:
    """For a PTX edit that takes a number, regular expressions that capture it in a line of code."""
    if not option.edits_ptx or not all(map(str.isdigit, option.values)):
        return []
    patterns = []
    for spelling in option.spellings(ANY_VALUE):
        # Allow any spacing, any block size and further arguments, and capture the value.
        pattern = re.escape(spelling.text).replace(r"\ ", " *").replace(r"\(", r" *\( *")
        pattern = pattern.removesuffix(r"\)").replace(str(EXAMPLE_BLOCK), "[^,]+")
        patterns.append(pattern.replace(ANY_VALUE, r"([^\s,;)]+)"))
    return patterns


def _match_flags(
    text: str, options: Sequence[KnownOption], is_for_a_frontend: bool = False
) -> Iterator[Found]:
    """The options that the flags of a text may mean. The text may start with a compiler."""
    arguments = re.sub(rf"^(\S*/)?({'|'.join(COMPILERS)}) +", "", text)
    flags = list(_FLAG.finditer(arguments))
    for flag in flags:
        # Only a lone word may be a flag whose dashes were left out. Others are files or prose.
        if not flag["dashes"] and len(flags) > 1:
            continue
        meanings = list(_meanings(flag, options))
        frontend_meanings = [
            meaning for meaning in meanings if set(meaning.compilers) & set(FRONTENDS)
        ]
        if is_for_a_frontend and frontend_meanings:  # beside -Xptxas, a plain -O3 is nvcc's own
            meanings = frontend_meanings
        yield from meanings


def _meanings(flag: re.Match[str], options: Sequence[KnownOption]) -> Iterator[Found]:
    """Each option that one flag may be, with the value that it is given."""
    typed = flag["attached"] or flag["next_word"]  # after `=`, or after a space
    value = typed.strip("\"'") if typed else None
    for match in _match_name(flag["dashes"], flag["name"], value, options):
        if not match.option.is_switch or value is None:
            yield match
        elif not flag["dashes"] and value == "true":  # as a recipe turns a switch on
            yield match._replace(value=None)
        elif flag["attached"]:  # a switch takes no value, which `misspelling` will point out
            yield match
        elif flag["dashes"]:  # the word after a switch is not its value
            yield match._replace(value=None)
    joined = _LETTER_AND_NUMBER.fullmatch(flag["name"])
    if joined:
        number = joined["number"]
        if flag["attached"]:  # -O3=1 has the value `3=1`, so that it does not pass for -O3
            number += f"={value}"
        yield from _match_name(flag["dashes"], joined["letter"], number, options)


def _match_name(
    dashes: str, name: str, value: str | None, options: Sequence[KnownOption]
) -> list[Found]:
    """The options that have this long name, or this short name in some compiler."""
    matches = []
    for option in options:
        if _is_same_name(name, option.name):
            matches.append(Found(option, value, tuple(option.compilers), flag=dashes + name))
            continue
        owners = []
        for compiler in option.compilers:
            if _is_same_name(name, option.short_names[compiler] or ""):
                owners.append(compiler)
        if owners:
            matches.append(Found(option, value, tuple(owners), flag=dashes + name))
    return matches


def _is_same_name(typed: str, name: str) -> bool:
    """Whether two names are equal but for case and `_` for `-`. One letter keeps its case."""
    if len(name) <= 1:
        return typed == name
    return typed.lower().replace("_", "-") == name.lower().replace("_", "-")


def _match_code(text: str, options: Sequence[KnownOption]) -> Iterator[Found]:
    """The PTX controls that the text spells, in PTX or in CUDA C++.

    Either the text has every word of a spelling, or a spelling has every word of the text.
    """
    typed_words = _words(text)
    if text.startswith("-") or typed_words <= _TOO_GENERAL:
        return
    for option in options:
        if not option.edits_ptx:
            continue
        matching_values = []
        for value in option.values:
            for spelling in option.spellings(value):
                words = _words(spelling.text)
                fits = words <= typed_words or typed_words <= words
                if fits and not _is_another_pragma(text, spelling.text):
                    matching_values.append(value)
                    break
        needs_two_bounds = option.launch_bound == 2
        if matching_values and not (needs_two_bounds and _ONLY_A_BLOCK_SIZE.search(text)):
            match = Found(
                option, _value_in_code(text, option, matching_values), tuple(option.compilers)
            )
            yield _with_block_size(match, text)


def _is_another_pragma(text: str, spelling: str) -> bool:
    """Whether a text gives a pragma another number: `unroll 4` is the opposite of `unroll 1`."""
    if not (pragma := re.fullmatch(r"#pragma (\w+) ([0-9]+)", spelling)):
        return False
    name, number = pragma.groups()
    typed = re.search(rf"{name}[ (]*(\w*)", text)
    is_only_the_name = text.strip() == name  # someone looks for the topic
    return typed is not None and typed[1] != number and not is_only_the_name


def _value_in_code(text: str, option: KnownOption, matching_values: Sequence[str]) -> str | None:
    """What stands where a spelling has its number, or else the one value whose spelling fits."""
    for pattern in number_patterns(option):
        if number := re.search(pattern, text):
            return number[1]
    if len(matching_values) == 1:
        return matching_values[0] or None
    return None


def _with_block_size(match: Found, text: str) -> Found:
    """Add to a match the block size that launch bounds in the text give.

    For a switch, an impossible size also becomes the value, so that the verdict is "not tried".
    """
    size = _BLOCK_SIZE.search(text)
    if size is None or match.option.launch_bound is None:
        return match
    threads = size["threads"]
    is_short_number = threads.isdecimal() and len(threads) < 5  # `int` refuses a very long one
    is_possible = is_short_number and 0 < int(threads) <= _MOST_THREADS
    if match.option.is_switch and not is_possible:
        return match._replace(block=threads, value=threads)
    return match._replace(block=threads)


def _words(code: str) -> set[str]:
    """The words of a line of code that tell one control from another."""
    words = {word.strip("_") for word in re.findall(r"\w+", code) if not word.isdigit()}
    return words - _PLACEHOLDERS


def _match_descriptions(text: str, options: Sequence[KnownOption]) -> Iterator[Found]:
    """The options whose name or description has every word of the text."""
    stems = [word.removesuffix("s") for word in re.findall(r"[a-z0-9]{2,}", text.lower())]
    for option in options:
        about = f"{option.name} {option.description}".lower()
        if stems and all(stem in about for stem in stems):
            yield Found(option, compilers=tuple(option.compilers), is_exact=False)
