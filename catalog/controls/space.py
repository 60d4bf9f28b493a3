"""The public form of a search space: look its controls up, and make valid candidates from them."""

import math
import numbers
import random
import re
from collections.abc import Iterator, Mapping
from itertools import combinations, product
from typing import TYPE_CHECKING, Any

import msgspec

from catalog.advisories.copies import from_copies
from catalog.advisories.knowledge import Knowledge
from catalog.base.errors import InputError, NoControlError, missing_extra
from catalog.base.keywords import suggestion
from catalog.controls import rendering
from catalog.controls.candidate import Axis, Candidate, Setting, settings_of
from catalog.controls.conflicts import Conflicts
from catalog.controls.registry import definitions, describe, split_key, trusted
from catalog.controls.standalone import SpaceCompiler
from catalog.schema.documents import spell
from catalog.schema.space import AdvisoryCopy, Control, StoredSpace, Value
from catalog.schema.versions import minor_version, parse_architecture

if TYPE_CHECKING:
    import ConfigSpace
    import optuna

DEFAULT = "default"  # what Optuna and ConfigSpace choose for a control that is left alone
_CHANCE_OF_ANOTHER_CONTROL = 0.6  # most gains need only one or two controls in a candidate
_MOST_REPEATED_DRAWS = 2000  # in a row, after which a small space counts as exhausted


class SearchSpace(StoredSpace, frozen=True, kw_only=True):
    """The controls of one compiler version and variant. Nothing here needs a compiler.

    It can be read like a mapping from a control's name to the control.

    Example:
        >>> space = PtxasSearchSpace(version="13.3").load()
        >>> space["opt-level"].values
        (1, 2, 3)
        >>> candidates = space.sample(32, seed=0)
    """

    @classmethod
    def from_stored(cls, stored: StoredSpace) -> "SearchSpace":
        """The usable part of a stored space: the controls that this package describes."""
        return trusted(cls(**msgspec.structs.asdict(stored)))

    def __getitem__(self, name: str) -> Control:
        for control in self.controls:
            if control.name == name:
                return control
        for option in self.excluded:
            if option.name == name:
                raise NoControlError(f"{name!r} is left out of {self._title}. {option.reason}")
        raise NoControlError(
            f"{self._title} has no control {name!r}. {suggestion(str(name), self)}"
        )

    def __contains__(self, name: object) -> bool:
        return any(control.name == name for control in self.controls)

    def __iter__(self) -> Iterator[str]:
        return (control.name for control in self.controls)

    def __len__(self) -> int:
        return len(self.controls)

    def __repr__(self) -> str:
        return f"<SearchSpace {self._title}: {len(self)} controls>"

    def advisories_for(
        self, build: str | None = None, arch: str | None = None
    ) -> list[AdvisoryCopy]:
        """The advisories of wrong code that apply, or may apply, to a build of this minor version.

        `catalog.advisories_for` tells more, and answers for any compiler.

        Args:
            build: A build, a release or the minor version. By default, the build that was probed.
            arch: By default, any GPU.

        Raises:
            CatalogError: For another minor version, of which this space knows nothing.
        """
        version = build or self.compiler_build
        if minor_version(version) != minor_version(self.compiler_build):
            raise InputError(
                f"{self._title} knows nothing of {version}. Ask "
                f"catalog.advisories_for({self.compiler!r}, {version!r})."
            )
        answer = self._own_advisories().about(self.compiler, version, arch)
        applicable_ids = {advisory.id for advisory in answer}
        return [copy for copy in self.advisories or () if copy.id in applicable_ids]

    def candidate(self, choices: Mapping[str, Any]) -> Candidate:
        """Check a choice of controls, and add whatever it needs to take effect.

        Args:
            choices: A value for each control that is not left alone, as in
                `{"ptx.maxnreg": 96}`. None and `"default"` also leave one alone, so a sample of
                `to_configspace()` or an Optuna trial's `params` will do.

        Raises:
            CatalogError: For an unknown control, a value that it does not take, or a conflict.
        """
        controls: dict[str, Value] = {}
        for key, choice in dict(choices).items():
            value = self._checked_value(str(key), choice)
            if value is not None:
                controls[str(key)] = value
        settings = settings_of(rendering.with_companions(controls, self), {})
        conflicts = Conflicts(self)
        for first, second in combinations(settings, 2):
            if conflicts.clash(first, second):
                pair = Candidate([first, second]).label.replace(" ", " and ")
                raise InputError(f"{pair} do not work together. Choose one of them.")
        return Candidate(settings, self.compiler_of_candidates)

    def sample(
        self, count: int, seed: int = 0, flags_only: bool = False, arch: str | None = None
    ) -> list[Candidate]:
        """Draw distinct, valid candidates, each with a few controls chosen.

        A value that has an advisory is never drawn.

        Args:
            count: How many. A space that has fewer gives all that it has.
            seed: The same seed gives the same candidates.
            flags_only: Leave out the PTX controls, so that `candidate.flags` is all there is.
            arch: Such as `sm_90`. Draw only what the compiler accepts, and acts on, for it.
        """
        if not arch:
            return self._sample(count, seed, flags_only, None)
        narrowed = self.for_architecture(arch)
        return narrowed._sample(count, seed, flags_only, parse_architecture(arch))

    def _sample(
        self, count: int, seed: int, flags_only: bool, architecture: str | None
    ) -> list[Candidate]:
        if not isinstance(count, numbers.Integral) or count < 0:
            raise InputError(f"count is {count!r}. Give a whole number, 0 or more.")
        offered = self.without_advised(self._drawable_settings(flags_only), architecture)
        conflicts = Conflicts(self)
        generator = random.Random(seed)
        drawn: dict[Candidate, None] = {}  # a set that keeps its order
        repeats = 0
        while offered and len(drawn) < count and repeats < _MOST_REPEATED_DRAWS:
            size = 1
            while size < len(offered) and generator.random() < _CHANCE_OF_ANOTHER_CONTROL:
                size += 1
            settings = [
                generator.choice(alternatives) for alternatives in generator.sample(offered, size)
            ]
            candidate = conflicts.combine(Candidate(), *settings)
            repeats = repeats + 1 if candidate in drawn else 0
            drawn[candidate] = None
        return [self.candidate(candidate.controls) for candidate in drawn]

    def suggest(self, trial: "optuna.trial.BaseTrial", flags_only: bool = False) -> Candidate:
        """Have an Optuna trial choose a valid candidate.

        Each control is a categorical parameter of its own name, with `"default"` to leave it
        alone. A control that could conflict with one already chosen is not asked about.

        Args:
            trial: The trial that Optuna gave to your objective.
            flags_only: As for `sample`.
        """
        conflicts = Conflicts(self)
        chosen: list[Setting] = []
        for settings in self._drawable_settings(flags_only):
            if any(conflicts.clash(first, second) for first, second in product(chosen, settings)):
                continue
            axis = settings[0].axis
            values = [setting.value for setting in settings]
            value = trial.suggest_categorical(axis.name, [DEFAULT, *values])
            if value is not None and value != DEFAULT:
                chosen.append(Setting(axis, value))
        return self.candidate(Candidate(chosen).controls)

    def to_configspace(self, flags_only: bool = False) -> "ConfigSpace.ConfigurationSpace":
        """This space for SMAC and other users of ConfigSpace. It needs the `configspace` extra.

        Conflicts become forbidden clauses. Give each sampled configuration to `candidate`.

        Args:
            flags_only: As for `sample`.
        """
        try:
            import ConfigSpace
        except ImportError:
            raise missing_extra("configspace", "to_configspace()") from None
        offered = self._drawable_settings(flags_only)
        conflicts = Conflicts(self)
        space = ConfigSpace.ConfigurationSpace(name=self._title)
        for settings in offered:
            # Left alone three times in four: otherwise nearly every draw would be forbidden.
            weights = [3.0 * len(settings)] + [1.0] * len(settings)
            choices = [DEFAULT, *(setting.value for setting in settings)]
            space.add(
                ConfigSpace.Categorical(
                    settings[0].axis.name, choices, default=DEFAULT, weights=weights
                )
            )
        for first_settings, second_settings in combinations(offered, 2):
            for first in first_settings:
                clashing = [
                    second.value for second in second_settings if conflicts.clash(first, second)
                ]
                if clashing:
                    first_clause = ConfigSpace.ForbiddenEqualsClause(
                        space[first.axis.name], first.value
                    )
                    second_clause = ConfigSpace.ForbiddenInClause(
                        space[second_settings[0].axis.name], clashing
                    )
                    space.add(ConfigSpace.ForbiddenAndConjunction(first_clause, second_clause))
        return space

    @property
    def compiler_of_candidates(self) -> SpaceCompiler:
        return SpaceCompiler(self.compiler, self.compiler_version, self.ptx_version)

    @property
    def _title(self) -> str:
        return f"{self.compiler} {self.compiler_build} {self.variant}"

    def _own_advisories(self) -> Knowledge:
        """What the advisories that are stored in this space say. No catalog is asked."""
        return Knowledge(data=[], fallback=from_copies([self]))

    def _drawable_settings(self, flags_only: bool) -> list[list[Setting]]:
        """For each control that is safe to draw for any kernel, all its settings."""
        offered = []
        for control in self.controls:
            definition = describe(control.name, control.values[0])
            if definition.may_be_drawn and not (flags_only and definition.edits_ptx):
                axis = Axis("control", control.name)
                offered.append([Setting(axis, value) for value in control.values])
        return offered

    def without_advised(
        self, offered: list[list[Setting]], architecture: str | None
    ) -> list[list[Setting]]:
        """The settings that no build of this minor version is known to miscompile."""
        knowledge = self._own_advisories()
        compilers = {self.compiler: ".".join(self.compiler_build.split(".")[:2])}
        kept = []
        for settings in offered:
            safe = []
            for setting in settings:
                controls = {setting.axis.name: setting.value}
                if not knowledge.against(controls, compilers, architecture):
                    safe.append(setting)
            if safe:
                kept.append(safe)
        return kept

    def _checked_value(self, key: str, choice: Any) -> Value | None:
        """The control's value that a user's choice means, or None to leave the control alone.

        The choice may be the value itself, its text or a NumPy scalar.
        """
        name, part = split_key(key)
        control = self[name]
        definition = definitions()[name]
        is_numpy_scalar = hasattr(choice, "item") and math.prod(getattr(choice, "shape", ())) == 1
        text = spell(choice.item() if is_numpy_scalar else choice)
        if choice is None or text == DEFAULT or (definition.is_switch and text == "false"):
            return None
        if part is None:
            return self._value_spelled(control, text, choice)
        # With a part, a switch may carry a number, as in `ptx.specialize@3=1024`.
        if re.fullmatch(r"-?[0-9]{1,20}", text) and definition.is_switch:
            value: Value = int(text)
        elif re.fullmatch(r"-?([0-9]+(\.[0-9]+|(\.[0-9]+)?e[+-]?[0-9]+)|inf|nan)", text):
            value = float(text)
        else:
            value = self._value_spelled(control, text, choice)
        if not definition.takes(part, value):
            raise InputError(
                f"{name} cannot be {value!r} for one pointer or part, @{part}. "
                f"{definition.advice_on_values(part)}"
            )
        return value

    def _value_spelled(self, control: Control, text: str, choice: Any) -> Value:
        """The value of a control that is spelled as `text`. An error quotes `choice`."""
        name = control.name
        definition = definitions()[control.name]
        for value in control.values:
            if spell(value) == text:
                return value
        offer = ", ".join(map(spell, control.values))
        if definition.range:
            if re.fullmatch(r"[0-9]{1,9}", text) and definition.fits(int(text)):
                return int(text)
            offer = f"the whole numbers {definition.range[0]} to {definition.range[1]}"
        raise InputError(
            f"{choice!r} is not a value of {name} in {self._title}. Choose from {offer}."
        )
