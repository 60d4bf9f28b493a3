"""The command `diff`."""

from pathlib import Path
from typing import NamedTuple

import click
import msgspec

from catalog.advisories.changes import AdvisoryChanges, between_answers
from catalog.advisories.copies import from_copies
from catalog.advisories.knowledge import parse_gpu
from catalog.advisories.releases import Releases
from catalog.base import files
from catalog.base.errors import CatalogError, InputError, NoEntryError, warn
from catalog.base.folders import has_mark
from catalog.cli import common, comparison_options
from catalog.cli.answers import answer_if_known, print_wrapped
from catalog.cli.comparison_text import Style, print_comparisons
from catalog.client.advisories import knowledge_at_hand, knowledge_for_gate
from catalog.client.local_sources import FolderSource
from catalog.client.providers import PROVIDERS
from catalog.client.resolution import Resolved, resolve
from catalog.code.cubin import ELF_MAGIC
from catalog.compilers import discovery
from catalog.inspection.comparison.binaries import side_of_path
from catalog.inspection.comparison.changes import compare_sides, parse_gate
from catalog.release import differences
from catalog.release.differences import Difference
from catalog.release.folder import contents_name, read_space, tags_in, valid_manifest
from catalog.schema.manifest import CHECKSUMS
from catalog.schema.run import JOURNAL
from catalog.schema.space import MAGIC, StoredSpace
from catalog.schema.versions import is_within, parse_version


@click.command("diff")
@click.argument("old", metavar="A")
@click.argument("new", metavar="B")
@common.tag_option
@common.variant_option
@click.option(
    "--arch",
    multiple=True,
    callback=common.only_gpu,
    help="Only what concerns this GPU: sm_90 or H100.",
)
@comparison_options.fail_on_option
@comparison_options.ignore_option
@comparison_options.block_option
@comparison_options.all_option
@comparison_options.markdown_option
@common.json_option
def diff_command(
    old: str,
    new: str,
    tag: str,
    variant: str,
    arch: str | None,
    fail_on: tuple[str, ...],
    ignore: tuple[str, ...],
    block: int | None,
    show_all_rows: bool,
    as_markdown: bool,
    as_json: bool,
) -> None:
    """Compare two binaries, search spaces, releases or runs.

    A binary is anything that `audit` reads, or a file that `audit --json` wrote. A search space is
    COMPILER:VERSION[:VARIANT] or a .bin file. A release is a tag or a folder.

    \b
    Examples:
      ciq-catalog diff old/solver new/solver --fail-on registers,stack
      ciq-catalog diff ptxas:12.8 ptxas:13.3 --arch H100
    """
    paths = [files.expand_user(text) for text in (old, new)]
    is_for_binaries = fail_on or block or show_all_rows or as_markdown
    if is_for_binaries and not any(map(_is_binary, paths)):
        raise click.UsageError(
            "--fail-on, --block, --all and --markdown are for two binaries. Check the paths."
        )
    if any((path / JOURNAL).exists() for path in paths):
        _diff_runs(paths[0], paths[1], as_json)
        return
    if any(map(_is_binary, paths)):
        gpu = parse_gpu(arch) if arch else None
        style = Style(as_json, as_markdown, show_all_rows)
        _diff_binaries(paths[0], paths[1], gpu, parse_gate(fail_on), ignore, block, style)
        return
    try:
        first = _open(old, variant, tag)
        second = _open(new, variant, tag)
    except CatalogError:
        if not as_json:
            _print_advisories_alone(old, new, arch)
        raise
    if isinstance(first, _Space) and isinstance(second, _Space):
        _diff_spaces(first, second, parse_gpu(arch) if arch else None, as_json)
    elif isinstance(first, Resolved) and isinstance(second, Resolved):
        advisories = differences.advisories_between(first, second)
        difference = differences.between_releases(first, second)
        _print_difference("Advisories that are published", advisories, difference, as_json)
    else:
        raise InputError(
            "One of these is a search space and the other a release. Give two of a kind."
        )


def _is_binary(path: Path) -> bool:
    """Whether a path is there, and is neither a search space, nor a catalog, release or run."""
    if path.is_dir():
        folders = [path, *(path / tag for tag in tags_in(path))]
        is_ours = any(map(_is_release, folders)) or (path / JOURNAL).exists()
        return not is_ours
    if path.suffix == ".bin":  # a search space, or what some projects call their program
        return path.is_file() and has_mark(path, ELF_MAGIC)
    return path.is_file() and not has_mark(path, MAGIC)


def _is_release(folder: Path) -> bool:
    """Whether a folder is a release. Many other programs write a manifest.json too."""
    if contents_name(folder) and (folder / CHECKSUMS).exists():
        return True  # even if its manifest is damaged, which opening it will report
    return valid_manifest(folder) is not None


def _diff_binaries(
    old: Path,
    new: Path,
    gpu: str | None,
    gate: set[str],
    ignored: tuple[str, ...],
    block: int | None,
    style: Style,
) -> None:
    if "spills" in gate:
        raise InputError(
            "A binary does not tell spills from the rest of the stack. Use `--fail-on stack`, or "
            "`ciq-catalog compare` on the sources."
        )
    knowledge = knowledge_for_gate(gate)
    before = side_of_path(old, knowledge, gpu, block)
    after = side_of_path(new, knowledge, gpu, block)
    comparison = compare_sides(before, after, gate, within_files=False, ignored=ignored)
    print_comparisons([comparison], style)


class _Space(NamedTuple):
    """A search space, and the version that was asked for, which may not be the one probed."""

    stored: StoredSpace
    version: str
    must_match_version: bool = True  # False for `auto`, which takes the nearest space there is


def _open(text: str, variant: str, tag: str) -> _Space | Resolved:
    """Open `COMPILER:VERSION[:VARIANT]`, a release folder, a .bin file or a tag."""
    compiler, *rest = text.split(":")
    path = files.expand_user(text)
    if compiler.lower() in PROVIDERS and rest:
        name = compiler.lower()
        version = rest[0]
        if len(rest) > 1:
            variant = rest[1]
        space = PROVIDERS[name](version, variant, tag).load()
        if version == "auto":
            return _Space(space, discovery.find(name).build, must_match_version=False)
        return _Space(space, parse_version(version))
    if path.is_dir():
        return resolve("latest", FolderSource(path))
    if path.exists() or path.suffix == ".bin" or len(path.parts) > 1:
        stored = read_space(path)
        return _Space(stored, stored.compiler_build)
    return resolve(text)


def _diff_spaces(old: _Space, new: _Space, architecture: str | None, as_json: bool) -> None:
    knowledge = knowledge_at_hand(may_ask=True).with_copies(from_copies([old.stored, new.stored]))
    before = answer_if_known(knowledge, old.stored.compiler, old.version, architecture)
    after = answer_if_known(knowledge, new.stored.compiler, new.version, architecture)
    advisories = None
    heading = f"Advisories, as of {knowledge.date}"
    if before is not None and after is not None:
        advisories = between_answers(before, after)
        for answer in (before, after):
            if not answer.is_covered:
                warn(f"The advisories do not know {answer.compiler} {answer.version}.")
    for side in (old, new):
        if error := _wrong_build(side, knowledge.releases):
            if advisories and not as_json:  # these hold for the builds that were asked for
                _print_advisories(heading, advisories)
            raise error
    spaces = [side.stored for side in (old, new)]
    if architecture:
        spaces = [space.for_architecture(architecture) for space in spaces]
    _print_difference(heading, advisories, differences.between_spaces(*spaces), as_json)


def _wrong_build(side: _Space, releases: Releases) -> NoEntryError | None:
    """Return an error if the space is another build's, which would hide the real differences."""
    space = side.stored
    build = releases.exact_build(space.compiler, side.version)
    if not side.must_match_version or is_within(space.compiler_build, build):
        return None
    return NoEntryError(
        f"The controls cannot be compared: the catalog's {space.compiler} {space.compiler_version} "
        f"was probed from {space.compiler_build}, not {build}. Run `ciq-catalog toolchain install "
        f"{space.compiler} {build}`, then `ciq-catalog probe PATH -o FILE.bin`, and compare that "
        "file."
    )


def _print_difference(
    heading: str, advisories: AdvisoryChanges | None, difference: Difference, as_json: bool
) -> None:
    lines = difference.lines()
    if as_json:
        common.print_json({"advisories": advisories} | msgspec.structs.asdict(difference))
    elif lines or (advisories and advisories.lines()):
        if advisories:
            _print_advisories(heading, advisories)
        common.print_text("\n".join(lines) or "No other difference.")
    else:
        common.print_text("No difference.")


def _print_advisories(heading: str, advisories: AdvisoryChanges) -> None:
    common.print_text(f"{heading}:")
    for line in advisories.lines() or ["none is gained or lost"]:
        print_wrapped(line, indent="  ", hanging="    ")
    if advisories.unchanged:
        print_wrapped(f"both have {', '.join(advisories.unchanged)}", indent="  ", hanging="    ")
    common.print_text("")


def _print_advisories_alone(old: str, new: str, arch: str | None) -> None:
    """Compare the advisories of two texts such as `nvcc:12.5.1`, which needs no search space."""
    sides = [text.lower().split(":") for text in (old, new)]
    if not all(len(side) > 1 and side[0] in PROVIDERS for side in sides):
        return
    knowledge = knowledge_at_hand(may_ask=True)
    answers = []
    for compiler, version, *_ in sides:
        asked = discovery.find(compiler).build if version == "auto" else version
        answer = knowledge.about(compiler, asked, arch)
        if not answer.is_covered:
            warn(f"The advisories do not know {answer.compiler} {answer.version}.")
        answers.append(answer)
    _print_advisories(f"Advisories, as of {knowledge.date}", between_answers(*answers))


def _diff_runs(old: Path, new: Path, as_json: bool) -> None:
    from catalog.tuner.reports import run_folder

    changes = run_folder.differences(run_folder.read_run(old), run_folder.read_run(new))
    if as_json:
        common.print_json({"changed": changes})
    elif changes:
        rows = [(name, before or "-", after or "-") for name, (before, after) in changes.items()]
        common.print_table(["", "A", "B"], rows)
    else:
        click.echo("No difference.")
