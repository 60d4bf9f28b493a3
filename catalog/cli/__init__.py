"""The `ciq-catalog` command: parse, call the library, print."""

from importlib import import_module


def __getattr__(name: str) -> object:
    # The scripts that version 0.1.0 installed start here, and an editable install keeps them.
    if name != "main":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module("catalog.cli.commands").main
