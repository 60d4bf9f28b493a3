"""Where the command starts. `exec` in its usual form skips click, which is slow to import."""

import gc
import sys
from typing import NoReturn

from catalog.base import files
from catalog.cli.running import CommandError, as_a_command, run_exec


def run() -> None:
    match sys.argv[1:]:
        case ["exec", recipes, "--", *words] if words and not recipes.startswith("-"):
            _exec(recipes, words, strict=False)
        case ["exec", "--strict", recipes, "--", *words] if words and not recipes.startswith("-"):
            _exec(recipes, words, strict=True)
    from catalog.cli.commands import main

    main(prog_name="ciq-catalog")


def _exec(recipes: str, words: list[str], strict: bool) -> NoReturn:
    gc.disable()  # this process is short, and spends most of its time importing
    try:
        with as_a_command():
            run_exec(files.expand_user(recipes), words, strict)
    except CommandError as error:
        sys.exit(f"Error: {error}")
