"""diff."""

from pathlib import Path

import click

from catalog.base import files
from catalog.base.errors import InputError, NoEntryError
from catalog.cli import common
from catalog.client.local_sources import FolderSource
from catalog.client.providers import PROVIDERS
from catalog.client.resolution import Resolved, resolve
from catalog.release import differences
from catalog.release.folder import read_space
from catalog.schema.run import JOURNAL
from catalog.schema.space import StoredSpace
from catalog.schema.versions import is_within, parse_version


@click.command("diff")
@click.argument("old", metavar="A")
@click.argument("new", metavar="B")
@common.tag_option
@common.variant_option
@common.json_option
def diff_command(old: str, new: str, tag: str, variant: str, as_json: bool) -> None:
    """Compare two search spaces, two releases or two runs.

    A search space is COMPILER:VERSION[:VARIANT] or a .bin file. A release is a tag or a folder.

    \b
    Example:
      ciq-catalog diff ptxas:12.8 ptxas:13.3
    """
    folders = [files.expand_user(text) for text in (old, new)]
    if any((folder / JOURNAL).exists() for folder in folders):
        _diff_runs(folders[0], folders[1], as_json)
        return
    first, second = _open(old, variant, tag), _open(new, variant, tag)
    if isinstance(first, StoredSpace) and isinstance(second, StoredSpace):
        difference = differences.between_spaces(first, second)
    elif isinstance(first, Resolved) and isinstance(second, Resolved):
        difference = differences.between_releases(first, second)
    else:
        raise InputError(
            "One of these is a search space and the other a release. Give two of a kind."
        )
    if as_json:
        common.print_json(difference)
    else:
        common.print_text("\n".join(difference.lines()) or "No difference.")


def _open(text: str, variant: str, tag: str) -> StoredSpace | Resolved:
    compiler, *rest = text.split(":")
    path = files.expand_user(text)
    if compiler.lower() in PROVIDERS and rest:
        return _space(compiler.lower(), rest[0], rest[1] if rest[1:] else variant, tag)
    if path.is_dir():
        return resolve("latest", FolderSource(path))
    return (
        read_space(path)
        if path.exists() or path.suffix == ".bin" or len(path.parts) > 1
        else resolve(text)
    )


def _space(compiler: str, version: str, variant: str, tag: str) -> StoredSpace:
    """Another build's space would make two builds look alike, so it is refused."""
    space = PROVIDERS[compiler](version, variant, tag).load()
    if version != "auto" and not is_within(space.compiler_build, parse_version(version)):
        raise NoEntryError(
            f"The catalog's {compiler} {space.compiler_version} was probed from "
            f"{space.compiler_build}, not {version}. Run `ciq-catalog toolchain install {compiler} "
            f"{version}`, then `ciq-catalog probe PATH -o FILE.bin`, and compare that file."
        )
    return space


def _diff_runs(old: Path, new: Path, as_json: bool) -> None:
    from catalog.tuner.reports import run_folder

    changes = run_folder.differences(run_folder.read_run(old), run_folder.read_run(new))
    if as_json:
        common.print_json({"changed": changes})
    elif changes:
        common.print_table(
            ["", "A", "B"], [(name, a or "-", b or "-") for name, (a, b) in changes.items()]
        )
    else:
        click.echo("No difference.")
