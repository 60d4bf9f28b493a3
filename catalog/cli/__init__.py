"""The `ciq-catalog` command: parse, call the library, print."""

import signal
import sys
import threading
import warnings
from importlib import import_module
from typing import Any

import click

from catalog.base import progress
from catalog.base.errors import CatalogError, CatalogWarning

# Imported on demand: `exec` runs for every file of a build, and the client's commands also run
# where the tuner cannot be imported.
_COMMANDS = {
    "Find a search space": {"reading": "list show fetch", "comparing": "diff", "doctor": "doctor"},
    "Tune": {"tuning": "tune check report", "applying": "apply exec"},
    "Run a site": {"mirroring": "mirror verify sign cache"},
    "Build a catalog": {"building": "toolchain probe build outdated", "publishing": "publish"},
}
_HOMES = {
    name: home
    for group in _COMMANDS.values()
    for home, names in group.items()
    for name in names.split()
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_HOMES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _HOMES:
            return None
        command: click.Command = getattr(
            import_module(f"catalog.cli.{_HOMES[cmd_name]}"), f"{cmd_name}_command"
        )
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, group in _COMMANDS.items():
            commands = {
                name: self.get_command(ctx, name) for name in " ".join(group.values()).split()
            }
            with formatter.section(title):
                formatter.write_dl(
                    [(n, c.get_short_help_str(70)) for n, c in commands.items() if c]
                )

    def invoke(self, ctx: click.Context) -> Any:
        progress.enable()
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as for Ctrl-C
        with warnings.catch_warnings():
            warnings.simplefilter("default", CatalogWarning)
            warnings.showwarning = lambda message, *_, **__: print(
                f"warning: {message}", file=sys.stderr
            )
            try:
                return super().invoke(ctx)
            except CatalogError as error:
                raise click.ClickException(str(error)) from None
            except BrokenPipeError:
                raise
            except OSError as error:
                raise click.ClickException(
                    f"{error}. Check the path, its permissions and the disk."
                ) from None


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="ciq-catalog")
def main() -> None:
    """An open catalog of NVIDIA compiler search spaces, and a small tuner that uses them.

    \b
    Example:
      ciq-catalog show ptxas 13.3
    """
