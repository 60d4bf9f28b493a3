"""apply and exec."""

import shlex
from pathlib import Path

import click

from catalog.base import files, progress
from catalog.base.errors import warn
from catalog.cli import common
from catalog.recipes import launcher
from catalog.recipes.applying import apply_recipe, recipe_flags
from catalog.schema.recipe import read_recipe
from catalog.schema.versions import COMPILERS


@click.command("apply")
@click.argument("recipe", type=common.RECIPE_PATH)
@click.argument("source", type=common.PATH, required=False)
@click.argument("arguments", nargs=-1, metavar="[-- COMPILER_ARGUMENTS]")
@click.option("--output", "-o", type=common.PATH, help="The cubin to write.")
@click.option(
    "--flags",
    "as_flags",
    is_flag=True,
    help="Print the recipe as flags, for a build that needs nothing of ours.",
)
@click.option(
    "--for",
    "consumer",
    type=click.Choice(COMPILERS, case_sensitive=False),
    help="Whose flags.  [default: the compiler that was tuned]",
)
@click.option(
    "--compiler",
    type=common.PATH,
    help="The compiler.  [default: the recipe's version, wherever it is installed]",
)
@click.option("--arch", help="The architecture.  [default: the recipe's]")
@click.option(
    "--force", is_flag=True, help="Apply it although the compiler, architecture or code differs."
)
@common.json_option
def apply_command(
    recipe: Path,
    source: Path | None,
    arguments: tuple[str, ...],
    output: Path | None,
    as_flags: bool,
    consumer: str | None,
    compiler: Path | None,
    arch: str | None,
    force: bool,
    as_json: bool,
) -> None:
    """Build the cubin that a recipe was measured with, or print its flags.

    \b
    Examples:
      ciq-catalog apply run/recipe.json kernel.cu -o kernel.cubin
      nvcc $(ciq-catalog apply run/recipe.json --flags) -arch=sm_90 -c kernel.cu
    """
    if as_flags:
        if output:
            raise click.UsageError("Give --flags or -o, not both.")
        _print_flags(recipe, consumer, as_json)
        return
    if source is None or output is None:
        raise click.UsageError("Give SOURCE and -o CUBIN, or --flags.")
    if output.resolve() in (source.resolve(), recipe.resolve()):
        raise click.UsageError(f"-o would overwrite {output}. Name the cubin to write.")
    applied = apply_recipe(
        recipe, source, compiler=compiler, architecture=arch, arguments=arguments, force=force
    )
    build = applied.build
    files.write_output(output, build.cubin)
    if as_json:
        facts = {
            "cubin": output,
            "fingerprint": build.fingerprint,
            "matches": applied.matches,
            "max_block": build.max_block,
        }
        common.print_json(
            {**facts, "others_changed": applied.others_changed, "figures": build.figures}
        )
        return
    click.echo(
        f"Wrote {output}: {'the' if applied.matches else 'not the'} code that was measured "
        f"(fingerprint {build.fingerprint[:12]})."
    )
    click.echo(f"Largest block allowed: {build.max_block} threads.")
    common.print_text(f"Other kernels that changed: {', '.join(applied.others_changed) or 'none'}.")


@click.command("exec")
@click.argument("recipes", type=common.PATH, metavar="RECIPE_OR_FOLDER")
@click.argument("command", nargs=-1, required=True, metavar="-- NVCC ...")
@click.option(
    "--strict",
    is_flag=True,
    help="Fail where a recipe misses, rather than warn and build the baseline.",
)
def exec_command(recipes: Path, command: tuple[str, ...], strict: bool) -> None:
    """Run an nvcc command with recipes applied.

    \b
    Examples:
      ciq-catalog exec recipes -- nvcc -arch=sm_90 main.cu -o main
      cmake -B build "-DCMAKE_CUDA_COMPILER_LAUNCHER=ciq-catalog;exec;$PWD/recipes;--"
    """
    raise SystemExit(launcher.launch(recipes, command, strict))


def _print_flags(path: Path, consumer: str | None, as_json: bool) -> None:
    recipe = read_recipe(path)
    flags = recipe_flags(recipe, consumer)
    if flags:
        warn("Flags reach every kernel in the file, for every architecture.")
    if recipe.max_block:
        progress.say(
            f"Measured with {recipe.frontend or recipe.backend} for {recipe.architecture}; "
            f"blocks may have up to {recipe.max_block} threads."
        )
    if as_json:
        common.print_json({"flags": flags, "max_block": recipe.max_block})
    else:
        click.echo(shlex.join(flags))
