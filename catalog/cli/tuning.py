"""The commands `tune` and `check`."""

import re
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from catalog.base.errors import warn
from catalog.cli import common
from catalog.cli.advised import report_advisories, strict_option
from catalog.cli.measuring_options import (
    POSITIVE,
    TYPED_ARGUMENTS,
    MeasuringCommand,
    dataclass_from,
    measuring_options,
    tuning_request,
)
from catalog.cli.tuning_text import json_summary, print_outline, print_result
from catalog.client.providers import LocalSearchSpaceBin
from catalog.jobs.checking import check_recipe
from catalog.jobs.job import STRATEGIES
from catalog.jobs.options import KernelOptions
from catalog.jobs.request import continuing_from, open_job
from catalog.recipes import notices
from catalog.recipes.reading import read_recipe
from catalog.recipes.toolchain import compilers_of
from catalog.schema.recipe import Scalar
from catalog.tuner.search.earlier import EarlierWinners, SearchFurther


def _parse_parameters(
    ctx: click.Context, param: click.Parameter, texts: Sequence[str]
) -> dict[str, list[Scalar]]:
    """Read each `NAME=A,B`. A plain integer becomes an `int`; `007` or `+1` stays as typed."""

    def parse_value(text: str) -> Scalar:
        return int(text) if re.fullmatch(r"0|-?[1-9][0-9]{0,99}", text) else text

    parameters: dict[str, list[Scalar]] = {}
    for text in texts:
        if not re.fullmatch(r"\w+=.+", text):
            raise click.BadParameter("write it as NAME=FIRST,SECOND")
        name, _, values = text.partition("=")
        if name in parameters:
            warn(f"{name} is given twice, and only the last counts. List all its values in one.")
        parameters[name] = [parse_value(value.strip()) for value in values.split(",")]
    return parameters


@click.command("tune", cls=MeasuringCommand)
@click.option(
    "--output", "-o", type=common.PATH, help="The run folder. The same command resumes in it."
)
@measuring_options
@click.option(
    "--from",
    "start",
    type=common.RECIPE_PATH,
    metavar="RECIPE",
    help="Confirm this recipe on today's compiler and GPU, and search only if it no longer pays.",
)
@common.keep_searching_option
@click.option(
    "--parameter",
    "parameters",
    multiple=True,
    callback=_parse_parameters,
    metavar="NAME=A,B",
    help="A macro to search too; A is the baseline's value.",
)
@click.option(
    "--budget",
    type=click.IntRange(1),
    help="The most candidates to try.  [default: about a minute's; 200 with --run or energy]",
)
@click.option("--seconds", type=POSITIVE, help="The longest time to search.")
@click.option("--seed", type=click.IntRange(0), default=KernelOptions.seed, show_default=True)
@click.option(
    "--strategy",
    type=click.Choice(list(STRATEGIES)),
    default=KernelOptions.strategy,
    show_default=True,
)
@click.option("--flags-only", is_flag=True, help="Keep to what a plain command line can carry.")
@click.option(
    "--allow",
    multiple=True,
    metavar="other-kernels|smaller-blocks",
    help="Let the recipe change other kernels of the file, or narrow the source's launch bounds.",
)
@common.assume_option
@click.option(
    "--ptxas-versions",
    multiple=True,
    metavar="V,V|all",
    help="Also try these installed versions of ptxas.",
)
@click.option(
    "--acf",
    type=common.PATH,
    multiple=True,
    help="Also try this Advanced Controls File, or those in a folder or zip.",
)
@common.variant_option
@common.tag_option
@click.option("--space", type=common.PATH, help="A .bin file to search, in place of the catalog's.")
@click.option(
    "--ray",
    is_flag=False,
    flag_value="auto",
    metavar="[ADDRESS]",
    help="Compile and measure on a Ray cluster.",
)
@click.option(
    "--plan-only", is_flag=True, help="Print the space and the commands, and search nothing."
)
def tune_command(
    as_json: bool, plan_only: bool, start: Path | None, keep_searching: bool, **option_values: Any
) -> None:
    """Search for the best controls for a kernel, and write a recipe.

    \b
    Examples:
      ciq-catalog tune kernel.cu --launch launch.toml -o run
      ciq-catalog tune kernel.cu --arch sm_90 --block 256 --objective spills -o run
      ciq-catalog tune main.cu --kernel blur --run '{exe}' --metric 'ms: ([0-9.]+)' -o run
      ciq-catalog tune kernel.cu --launch launch.toml --from old/recipe.json -o run
    """
    output = option_values["output"]
    if output is None and not plan_only:
        raise click.UsageError("Give -o RUN_DIR.")
    if option_values["space"]:
        option_values["space"] = LocalSearchSpaceBin(option_values["space"])
    options = dataclass_from(KernelOptions, option_values)
    request = tuning_request(option_values)
    common.require_start(start, keep_searching)
    earlier = None
    if start:
        recipe = read_recipe(start)
        request, options = continuing_from(recipe, request, options)
        further = SearchFurther.ALWAYS if keep_searching else SearchFurther.IF_NONE_PAYS
        earlier = EarlierWinners([recipe], further)
    with open_job(request, options, outline_only=plan_only) as job:
        job.earlier = earlier
        job.command_arguments = click.get_current_context().meta[TYPED_ARGUMENTS]
        if plan_only:
            print_outline(job.outline(), as_json)
            return
        try:
            result = job.search(options)
        except KeyboardInterrupt:
            raise click.ClickException("Stopped. Run the same command to resume.") from None
    if as_json:
        common.print_json(json_summary(result, output))
    else:
        print_result(result, output)


@click.command("check", cls=MeasuringCommand)
@click.argument("recipe_path", metavar="RECIPE", type=common.RECIPE_PATH)
@measuring_options
@strict_option
def check_command(recipe_path: Path, strict: bool, as_json: bool, **option_values: Any) -> None:
    """Measure a recipe again. Fail if it has stopped paying or being right, or `exec` refuses it.

    \b
    Example:
      ciq-catalog check recipe.json kernel.cu --launch launch.toml
    """
    checked = check_recipe(
        recipe_path, tuning_request(option_values), dataclass_from(KernelOptions, option_values)
    )
    recipe = checked.recipe
    report_advisories(recipe_path, recipe, strict)
    for problem in checked.problems:
        notices.report(problem._replace(outcome="`exec` applies it with this warning"), strict)
    if as_json:
        build = {
            "frontend": recipe.frontend,
            "backend": recipe.backend,
            "architecture": recipe.architecture,
            "applies": checked.refusal is None,
        }
        common.print_json(asdict(checked.estimate) | build)
    else:
        verb = "would still pay" if checked.refusal else "still pays"
        click.echo(f"The recipe {verb}. {checked.estimate.describe(checked.objective)}")
        common.print_text(f"Compiled with {compilers_of(recipe)}, for {recipe.architecture}.")
        common.print_text(f"Checked: {checked.output_check}.")
    if checked.refusal:
        raise checked.refusal
