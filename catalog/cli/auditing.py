"""The command `audit`."""

from pathlib import Path

import click

from catalog.advisories.knowledge import parse_gpu
from catalog.base.errors import warn
from catalog.cli import common
from catalog.cli.audit_text import print_report
from catalog.client.advisories import newest_knowledge
from catalog.inspection.auditing import audit
from catalog.inspection.report import Gap


@click.command("audit")
@click.argument("paths", nargs=-1, type=common.PATH, metavar="[PATH]...")
@click.option(
    "--arch",
    multiple=True,
    callback=common.only_gpu,
    help="Count only what this GPU would run, such as sm_90 or H100.",
)
@click.option(
    "--ignore", multiple=True, metavar="ID", help="Do not fail for this advisory; may be repeated."
)
@click.option(
    "--recipes",
    type=common.PATH,
    help="Fail if the code lacks one of these recipes; with --strict, also if that cannot be told.",
)
@click.option(
    "--strict", is_flag=True, help='Also fail for "possibly", and for what was not checked.'
)
@common.json_option
def audit_command(
    paths: tuple[Path, ...],
    arch: str | None,
    ignore: tuple[str, ...],
    recipes: Path | None,
    strict: bool,
    as_json: bool,
) -> None:
    """Say which compilers built some files, and which advisories apply.

    A PATH is a program, library, object, archive, cubin, fatbin, PTX file, wheel or folder. With
    none, it audits this machine's compilers and this Python environment. The exit status is 1 if
    wrong code is known for a compiler that built the code, or that is installed there.

    \b
    Example:
      ciq-catalog audit .venv --arch H100
    """
    gpu = None if arch is None else parse_gpu(arch)
    knowledge, unread = newest_knowledge()
    report = audit(
        paths,
        knowledge,
        unread_catalogs=[Gap(each.location, each.reason, is_catalog=True) for each in unread],
        gpu=gpu,
        ignored=ignore,
        recipes=recipes,
        strict=strict,
        with_figures=as_json,
    )
    if as_json:
        common.print_json(report)
    else:
        print_report(report)
    if report.staleness:
        warn(report.staleness)
    if report.failed:
        raise click.exceptions.Exit(1)
