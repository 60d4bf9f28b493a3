"""Which recipes are meant for one nvcc command, and for each of its ptxas steps."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from catalog.base.errors import CatalogError
from catalog.compilers.build import Unit
from catalog.compilers.flags import macro_flags, stage_flags
from catalog.recipes.injection import Miss, entry_for
from catalog.schema.recipe import Recipe


class Matcher:
    """A recipe applies wherever its kernel turns up. In the file that was tuned, it must."""

    def __init__(
        self, recipes: Mapping[Path, Recipe], source_names: set[str] | None, targets: Sequence[str]
    ) -> None:
        self._recipes, self._targets = recipes, targets
        own = {
            path: recipe
            for path, recipe in recipes.items()
            if source_names is None or recipe.source is None or recipe.source.name in source_names
        }
        for path, recipe in own.items():
            self._check_target(path, recipe)
        self._unfound = {p: r for p, r in own.items() if r.architecture in (None, *targets)}
        self._own = set(self._unfound)
        self.frontend_flags = next((_frontend_flags(*item) for item in self._unfound.items()), [])

    def match(self, unit: Unit) -> dict[Path, Recipe]:
        matched = {}
        for path, recipe in self._recipes.items():
            if not (
                entry_for(recipe, unit)
                if recipe.kernel
                else path in self._own and unit.module.entries
            ):
                continue
            self._check_target(path, recipe)
            if recipe.architecture in (None, unit.architecture):
                if _frontend_flags(path, recipe) != self.frontend_flags:
                    raise Miss(
                        path, "It needs other macros or front-end flags than this file gets."
                    )
                matched[path] = recipe
                self._unfound.pop(path, None)
        return matched

    def check_all_found(self) -> None:
        for path, recipe in self._unfound.items():
            if recipe.source:
                raise Miss(
                    path,
                    f"{recipe.source.name} has no kernel {recipe.kernel or 'at all'} any more.",
                )

    def _check_target(self, path: Path, recipe: Recipe) -> None:
        """A recipe for another architecture is no miss if the kernel has one for this build."""
        if not self._targets:
            raise Miss(path, "This command runs no ptxas, as with -dlto or a PTX-only target.")
        siblings = {r.architecture for r in self._recipes.values() if r.kernel == recipe.kernel}
        if siblings.isdisjoint([None, *self._targets]):
            raise Miss(
                path,
                f"It is for {recipe.architecture}, and this builds {', '.join(self._targets)}.",
            )


def _frontend_flags(path: Path, recipe: Recipe) -> list[str]:
    try:
        return stage_flags(recipe.controls, "frontend") + macro_flags(recipe.parameters)
    except CatalogError as error:
        raise Miss(path, str(error)) from None
