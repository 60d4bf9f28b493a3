"""A whole nvcc command from someone's build: what it reads, what it targets, what it writes."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from catalog.compilers.nvcc_arguments import (
    NvccArgument,
    flattened,
    parse_arguments,
    split_variable,
    without,
    words_of,
)

TARGET_OPTIONS = {"gpu-architecture", "gpu-code", "generate-code", "gpu-name"}
# The phases that stop before linking, with the suffix of the file that each writes.
_COMPILE_PHASES = {
    "compile": ".o",
    "device-c": ".o",
    "device-w": ".o",
    "cubin": ".cubin",
    "fatbin": ".fatbin",
    "ptx": ".ptx",
    "cuda": ".cu.cpp.ii",
    "ltoir": ".ltoir",
    "optix-ir": ".optixir",
}
_LINK_PHASES = {"link", "lib", "device-link", "run", "run-args"}
_NO_CODE = {
    "dryrun",
    "help",
    "version",
    "preprocess",
    "generate-dependencies",
    "generate-nonsystem-dependencies",
}
_DEPENDENCY_OPTIONS = {
    "generate-dependencies-with-compile",
    "generate-nonsystem-dependencies-with-compile",
    "generate-dependency-targets",
    "dependency-output",
    "dependency-target-name",
}
_OUTPUT_OPTIONS = {"output-file", "output-directory", *_DEPENDENCY_OPTIONS}
# These say what to do with the code, and have no bearing on the code itself.
_NOT_ABOUT_CODE = {"x", "threads", *_COMPILE_PHASES, *_LINK_PHASES, *_NO_CODE, *_OUTPUT_OPTIONS}
# These would litter the user's folder if our own runs of nvcc were given them.
_LEAVE_FILES = {"keep", "keep-dir", "save-temps", "time", "objdir-as-tempdir", "fdevice-time-trace"}
_SOURCE_SUFFIXES = (".cu", ".ptx", ".c", ".cc", ".cpp", ".cxx")
FLAG_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
_RELOCATABLE = NvccArgument(("-rdc=true",), "relocatable-device-code", "true")


@dataclass(frozen=True)
class NvccCommand:
    """One run of nvcc.

    `wrappers` are the words before nvcc, such as `ccache`. A leading `env` is not among them: what
    it sets is in `environment`.
    """

    nvcc: str
    arguments: tuple[NvccArgument, ...]
    cwd: Path
    environment: Mapping[str, str]
    wrappers: tuple[str, ...] = ()

    @classmethod
    def find_in(
        cls, words: Sequence[str], cwd: Path, environment: Mapping[str, str] = os.environ
    ) -> "NvccCommand | None":
        """Understand a command line, or return None if it does not run nvcc."""
        words, environment = _after_env(words, environment)
        for position, word in enumerate(words):
            if re.fullmatch(r"nvcc([-_.]?[0-9.]+|\.exe|\.real|\.sh)?", Path(word).name):
                arguments = tuple(parse_arguments(words[position + 1 :], cwd))
                return cls(word, arguments, cwd, environment, tuple(words[:position]))
        return None

    @classmethod
    def from_arguments(cls, words: Sequence[str], cwd: Path) -> "NvccCommand":
        """Understand arguments that come without the name of a compiler."""
        return cls("", tuple(parse_arguments(words, cwd)), cwd, os.environ)

    @property
    def words(self) -> list[str]:
        return [*self.wrappers, self.nvcc, *words_of(self.arguments)]

    def has(self, *options: str) -> bool:
        """Whether any of these options, by long name, is in effect."""
        return any(argument.option in options for argument in self._in_effect)

    def values(self, *options: str | None) -> list[str]:
        """The values of these options, by long name, in order. None stands for the input files."""
        return [argument.value for argument in self._in_effect if argument.option in options]

    @property
    def makes_code(self) -> bool:
        """Whether it compiles, and does not merely preprocess or print something."""
        return not self.has(*_NO_CODE)

    @property
    def links(self) -> bool:
        return not self.has(*_COMPILE_PHASES)

    @property
    def inputs(self) -> list[str]:
        return self.values(None)

    @property
    def sources(self) -> list[str]:
        """The inputs that are compiled, unlike objects and libraries."""
        return [name for name in self.inputs if self.has("x") or name.endswith(_SOURCE_SUFFIXES)]

    @property
    def device_sources(self) -> list[str]:
        """The inputs that can hold kernels."""
        if languages := self.values("x"):
            return self.inputs if languages[-1] == "cu" else []
        return [name for name in self.inputs if name.endswith((".cu", ".ptx"))]

    @property
    def include_folders(self) -> list[Path]:
        return [self.cwd / name for name in self.listed("include-path", "system-include")]

    @property
    def libraries(self) -> list[str]:
        """The libraries that -l names. An unknown switch such as -lineinfo gives a false one."""
        libraries = self.listed("library")
        for argument in self._in_effect:
            if argument.option and argument.option.startswith("-l"):
                libraries += filter(None, argument.option.removeprefix("-l").split(","))
        return libraries

    def listed(self, *options: str) -> list[str]:
        """The items of options that take lists with commas."""
        return [item for value in self.values(*options) for item in value.split(",")]

    @property
    def targets(self) -> dict[str, str]:
        """Each real architecture that is named, with the virtual one that it is built from."""
        specifications = self.values("generate-code")
        # nvcc takes only the last -arch, but every -code.
        last_architecture = self.values("gpu-architecture", "gpu-name")[-1:]
        specifications.append(" ".join([*last_architecture, *self.values("gpu-code")]))
        targets = {}
        for text in specifications:
            virtual = re.findall(r"\bcompute_\d+[af]?", text)
            for real in re.findall(r"\bsm_\d+[af]?", text):
                targets[real] = virtual[0] if virtual else real.replace("sm_", "compute_")
        if not targets:  # a build for PTX alone still tells what it is meant for
            for virtual_name in re.findall(r"\bcompute_\d+[af]?", " ".join(specifications)):
                targets[virtual_name.replace("compute_", "sm_")] = virtual_name
        return targets

    def outputs(self) -> list[Path]:
        """The files that the command is meant to write, without by-products such as .d files."""
        if named := self.values("output-file"):
            return [self.cwd / named[-1]]
        output_folders = self.values("output-directory")
        folder = self.cwd / output_folders[-1] if output_folders else self.cwd
        suffixes = [suffix for phase, suffix in _COMPILE_PHASES.items() if self.has(phase)]
        if not suffixes:
            return [folder / ("a.a" if self.has("lib") else "a.out")]
        return [folder / (Path(source).stem + suffixes[0]) for source in self.sources]

    def code_arguments(self) -> list[NvccArgument]:
        """The inputs, and the options that decide the code, other than the target."""
        kept = without(self.arguments, _NOT_ABOUT_CODE | TARGET_OPTIONS)
        return [*kept, _RELOCATABLE] if self.has("device-c") else kept

    def code_options(self) -> list[str]:
        """The options for our own runs of nvcc, to which we add a phase, a target and a source."""
        return words_of(without(self.code_arguments(), {None, *_LEAVE_FILES}))

    @property
    def flag_variables(self) -> dict[str, str]:
        """NVCC_PREPEND_FLAGS and NVCC_APPEND_FLAGS by name. They count as arguments."""
        return {name: self.environment.get(name, "") for name in FLAG_VARIABLES}

    def code_variables(self) -> dict[str, str]:
        """nvcc's two variables of flags, with only what `code_options` would keep of them."""
        dropped = {None, *_NOT_ABOUT_CODE, *TARGET_OPTIONS, *_LEAVE_FILES}
        return {name: self._variable_without(name, dropped) for name in FLAG_VARIABLES}

    def adding(self, *words: str) -> "NvccCommand":
        """The same command with more words at its end."""
        return replace(self, arguments=(*self.arguments, *parse_arguments(words, self.cwd)))

    def lacking(self, option: str) -> "NvccCommand":
        """The same command without an option, wherever that was given."""
        environment = dict(self.environment)
        for name in environment.keys() & FLAG_VARIABLES:
            environment[name] = self._variable_without(name, {option})
        arguments = tuple(without(self.arguments, {option}))
        return replace(self, arguments=arguments, environment=environment)

    def for_source(self, source: str) -> "NvccCommand":
        """The same command for one of its sources alone."""
        return replace(self, arguments=tuple(without(self.arguments, {None}))).adding(source)

    def compiling_object(self, source: str, object_file: Path) -> "NvccCommand":
        """For a command that compiles and links, the step that makes one source an object."""
        options = without(self.arguments, {None, *_LINK_PHASES, *_OUTPUT_OPTIONS})
        return replace(self, arguments=tuple(options)).adding("-c", source, "-o", str(object_file))

    def linking_objects(self, objects: Mapping[str, Path]) -> "NvccCommand":
        """For a command that compiles and links, the step that links the sources' objects."""
        arguments = []
        for argument in without(flattened(self.arguments), {"x", *_DEPENDENCY_OPTIONS}):
            if argument.option is None and argument.value in objects:
                name = str(objects[argument.value])
                argument = NvccArgument((name,), None, name)
            arguments.append(argument)
        return replace(self, arguments=tuple(arguments))

    @cached_property
    def _in_effect(self) -> list[NvccArgument]:
        """Every argument that nvcc sees, with those of its variables and options files."""
        before, after = map(self._arguments_in_variable, FLAG_VARIABLES)
        return list(flattened([*before, *self.arguments, *after]))

    def _arguments_in_variable(self, name: str) -> list[NvccArgument]:
        return parse_arguments(split_variable(self.environment.get(name, "")), self.cwd)

    def _variable_without(self, name: str, options: Collection[str | None]) -> str:
        """The text of a variable of flags, less some options."""
        return " ".join(words_of(without(self._arguments_in_variable(name), options)))


def _after_env(
    words: Sequence[str], environment: Mapping[str, str]
) -> tuple[Sequence[str], Mapping[str, str]]:
    """The words and environment that remain once a leading `env` has done its work.

    An `env` with options that we do not know is left in the words, as a wrapper.
    """
    if not words or Path(words[0]).name != "env":
        return words, environment
    changed = dict(environment)
    rest = list(words[1:])
    while len(rest) > 1 and (rest[0].startswith("-") or "=" in rest[0]):
        word = rest.pop(0)
        name, _, value = word.partition("=")
        if word in ("-", "-i", "--ignore-environment"):
            changed.clear()
        elif name in ("-u", "--unset"):
            changed.pop(value or rest.pop(0), None)
        elif not word.startswith("-"):
            changed[name] = value
        elif word != "--":
            return words, environment
    return _after_env(rest, changed)
