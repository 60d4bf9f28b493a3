"""Every option that people may ask about, searched or not, and how each is written.

Here a value is text as it is typed, and the value of a switch is empty.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from catalog.controls.definition import Definition
from catalog.controls.registry import definitions, exclusion_reasons, unsearched_options
from catalog.controls.spelling import Spelling, flag_spellings, long_flag
from catalog.schema.space import Stage, StoredSpace, TriedOption
from catalog.schema.versions import COMPILERS, FRONTENDS, natural_key

_COMPILERS_OF_STAGE: dict[Stage, tuple[str, ...]] = {
    "frontend": FRONTENDS,
    "ptx": ("ptxas",),
    "ptxas": ("ptxas",),
    "tileiras": ("tileiras",),
}
_COMMANDS = {
    "ptxas": "ptxas {flags} kernel.ptx -o kernel.cubin",
    "nvcc": "nvcc {flags} -c kernel.cu",
    "tileiras": "tileiras {flags} kernel.tilebc -o kernel.cubin",
}
_TARGET_FLAGS = {"ptxas": "-arch", "nvcc": "-arch", "tileiras": "--gpu-name"}
_UNREVIEWED = "This ciq-catalog does not describe it."


@dataclass
class KnownOption:
    """A control, or an option that is never searched."""

    name: str
    control: Definition | None = None
    # The keys are the compilers that take it directly. Each value is its short name there, if any.
    short_names: dict[str, str | None] = field(default_factory=dict)
    tried_values: set[str] = field(default_factory=set)

    @property
    def description(self) -> str:
        """What it does. Empty if controls.toml gives only the `reason` for not searching it."""
        if self.control:
            return self.control.text
        unsearched = unsearched_options().get(self.name)
        return unsearched.text if unsearched else ""

    @property
    def reason(self) -> str | None:
        """Why it is never searched, or None for a control."""
        return None if self.control else exclusion_reasons().get(self.name, _UNREVIEWED)

    @property
    def edits_ptx(self) -> bool:
        return self.control is not None and self.control.edits_ptx

    @property
    def compilers(self) -> list[str]:
        """The compilers that take it directly in some version. A PTX edit counts as ptxas's."""
        return [name for name in COMPILERS if name in self.short_names]

    @property
    def values(self) -> list[str]:
        """All of its known values. There are none if it takes any text, such as a file's name."""
        described = self.control.typed_values if self.control else []
        return [*described, *sorted(self.tried_values - set(described), key=natural_key)]

    @property
    def is_switch(self) -> bool:
        return self.values == [""]

    @property
    def launch_bound(self) -> int | None:
        """Its place among the arguments of `__launch_bounds__`, counted from 1, if it has one."""
        return self.control.launch_bound if self.control else None

    @property
    def is_the_target(self) -> bool:
        """Whether its value is the one architecture to compile for."""
        return self.name in ("gpu-name", "gpu-architecture")

    @property
    def takes_an_opaque_file(self) -> bool:
        """Whether its value is a file that we cannot make, so that no trial shows it to work."""
        return self.name == "apply-controls"

    @property
    def limits(self) -> list[str]:
        return self.control.limits() if self.control else []

    def meaning(self, value: str) -> str | None:
        return self.control.meaning_of(value) if self.control else None

    def goes_via_ptxas(self, compiler: str) -> bool:
        """Whether a front end is usually given it with -Xptxas."""
        if compiler not in FRONTENDS or self.edits_ptx or "ptxas" not in self.short_names:
            return False
        if self.control:
            return "frontend" not in self.control.stages
        return compiler not in self.short_names

    def spellings(self, value: str, compiler: str | None = None) -> list[Spelling]:
        """Each way to write it, with the short name of `compiler` or of the first that has it."""
        if self.control:
            return self.control.spellings(value)
        owner = compiler if compiler in self.short_names else next(iter(self.compilers), None)
        short = self.short_names.get(owner or "")
        return flag_spellings(self.name, short, value, is_for_ptxas=owner == "ptxas")

    def lines_to_copy(
        self, value: str, architecture: str = "sm_90", via_ptxas: bool = False
    ) -> dict[str, str]:
        """The text to copy for each compiler: a command, an NVRTC option or a line for the kernel.

        With `via_ptxas`, a front end passes it on even if it has an option of that name itself.
        """
        if self.edits_ptx:
            forms = {spelling.form: spelling.text for spelling in self.spellings(value)}
            places = {"ptxas": forms.get("ptx")} | dict.fromkeys(FRONTENDS, forms.get("source"))
            return {compiler: text for compiler, text in places.items() if text}
        lines = {}
        for compiler in COMPILERS:
            flag = long_flag(self.name, value)
            if self.goes_via_ptxas(compiler) or (via_ptxas and compiler in FRONTENDS):
                if self.is_the_target:  # the front end gives ptxas its target itself
                    continue
                flag = f"-Xptxas={flag}"
            elif compiler not in self.short_names:
                continue
            names_a_target = self.is_the_target or self.name == "generate-code"
            if compiler in _TARGET_FLAGS and not names_a_target:
                flag = f"{_TARGET_FLAGS[compiler]}={architecture} {flag}"
            lines[compiler] = _COMMANDS.get(compiler, "{flags}").format(flags=flag)
        return lines


def known_options(spaces: Iterable[StoredSpace]) -> dict[str, KnownOption]:
    """The controls that this package describes, and every option of these spaces, by name."""
    options = {}
    for control in definitions().values():
        option = KnownOption(control.name, control)
        for stage in control.stages:
            option.short_names |= dict.fromkeys(_COMPILERS_OF_STAGE[stage], control.short)
        options[control.name] = option
    open_ended = set()
    accepted_without_value = set()
    for space in spaces:
        for tried in space.acceptance or _options_without_trials(space):
            option = options.setdefault(tried.name, KnownOption(tried.name))
            owner = "ptxas" if tried.via_ptxas else space.compiler
            option.short_names[owner] = option.short_names.get(owner) or tried.short
            if tried.open_ended:
                open_ended.add(tried.name)
                continue
            for trial in tried.trials:
                option.tried_values.add(trial.value)
                if not trial.value and trial.outcome != "refused":
                    accepted_without_value.add(tried.name)
    # An option that takes any text may have a trial with no value, from a version that lacks the
    # option. Unless some version took it that way, drop that value, or it would pass for a switch.
    for name in open_ended - accepted_without_value:
        options[name].tried_values.discard("")
    return options


def _options_without_trials(space: StoredSpace) -> list[TriedOption]:
    """Entries for the excluded options of a space that stores no trials, such as an old one."""
    names = [option.name for option in space.excluded if option.name not in definitions()]
    return [TriedOption(name=name) for name in names]
