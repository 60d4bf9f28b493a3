"""JSON and TOML, read as people really save them."""

import codecs
import re
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from catalog.base import files
from catalog.base.errors import InputError

T = TypeVar("T")


def decode_text(data: bytes) -> str:
    """Decode with any of the marks and encodings that editors and PowerShell produce."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors="replace")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")


def parse_json(data: bytes, name: object) -> Any:
    text = decode_text(data)
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError) as error:
        fault = _with_line(str(error).removeprefix("JSON is malformed: "), text)
        cause = "it is a web page" if is_web_page(data) else fault if data else "it is empty"
        raise InputError(f"{name} is not valid JSON: {cause}. Correct or replace it.") from None


def _with_line(message: str, text: str) -> str:
    """Editors count lines, and msgspec counts bytes."""

    def line(offset: re.Match[str]) -> str:
        number = text.encode().count(b"\n", 0, int(offset[1])) + 1
        return f"(line {number})"

    return re.sub(r"\(byte (\d+)\)", line, message)


def read_toml(path: Path, kind: type[T]) -> T:
    import tomllib

    text = decode_text(files.read_bytes(path)).replace("\r\n", "\n").replace("\r", "\n")
    try:
        return convert(tomllib.loads(text), kind, path)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        advice = "Write Windows paths in 'single quotes'." if "\\" in text else "Correct it."
        raise InputError(f"{path} is not valid TOML: {error}. {advice}") from None


def convert(value: Any, kind: type[T], name: object) -> T:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise InputError(f"{name} cannot be used: {error}. Correct or replace it.") from None


def check_format(found: object, known: object, name: object) -> None:
    if str(found) != str(known):
        raise InputError(
            f"{name} has format version {found}, and this ciq-catalog reads version {known}. "
            "Upgrade ciq-catalog."
        )


def to_json(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value, enc_hook=str), indent=2) + b"\n"


def is_web_page(data: bytes) -> bool:
    start = data[:512].removeprefix(codecs.BOM_UTF8).lstrip().lower()
    return start.startswith((b"<!doctype html", b"<html", b"<head", b"<body"))
