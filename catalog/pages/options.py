"""Every option that some compiler has, arranged for its page, the table and the search."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

from catalog.controls import verdicts
from catalog.controls.combinations import TRIED_ALONE, Choice, conflicting_pairs
from catalog.controls.lookup import look_up, number_patterns
from catalog.controls.options import KnownOption, known_options
from catalog.controls.verdicts import STATUS_TEXTS
from catalog.pages import choices
from catalog.pages.numbering import Numbering
from catalog.pages.support import CHANGED, LEGEND, Cell, Support
from catalog.schema.documents import spell
from catalog.schema.space import StoredSpace
from catalog.schema.versions import FRONTENDS


class Line(NamedTuple):
    """A text to copy."""

    title: str
    kind: str  # shell, nvrtc, ptx or source
    text: str
    versions: str  # those that accept it


class Route:
    """One way to give an option to one compiler, with a cell for each of its versions."""

    def __init__(self, option: KnownOption, spaces: Sequence[StoredSpace], via_ptxas: bool) -> None:
        self.compiler = spaces[0].compiler
        self.via_ptxas = via_ptxas
        # Probing gives an option to the test kernels by its usual route alone.
        self.is_usual = via_ptxas == option.goes_via_ptxas(self.compiler)
        self.title = f"{self.compiler} through -Xptxas" if via_ptxas else self.compiler
        self.cells = [Cell(space, option, via_ptxas) for space in spaces]

    def accepting(self, value: str | None = None) -> str:
        """The versions that accept a value, or with None any, as in `12.5 to 13.3`."""
        if value is None:
            cells = [cell for cell in self.cells if cell.on_any_gpu.is_accepted]
        else:
            cells = [cell for cell in self.cells if value in cell.on_any_gpu.accepted_values]
        return self.versions_of(cells)

    def not_accepting(self, value: str | None = None) -> str:
        """What the other versions answer, as in `refused: 11.8 to 12.6; not tried: 12.8`."""
        statuses = {cell: cell.status(value) for cell in self.cells}
        phrases = []
        for status, text in STATUS_TEXTS.items():
            having = [cell for cell in self.cells if statuses[cell] == status]
            if having and status not in ("accepted", "unlisted"):
                phrases.append(f"{text}: {self.versions_of(having)}")
        return "; ".join(phrases)

    def versions_of(self, chosen: Collection[Cell]) -> str:
        """Name the versions of some of the cells, with neighbours joined into ranges."""
        ranges = []
        for is_chosen, cells in groupby(self.cells, key=lambda cell: cell in chosen):
            versions = [cell.space.compiler_version for cell in cells]
            if is_chosen and len(versions) > 1:
                ranges.append(f"{versions[0]} to {versions[-1]}")
            elif is_chosen:
                ranges.append(versions[0])
        return ", ".join(ranges)


class OptionPage:
    """All that the pages say of one option."""

    def __init__(self, known: KnownOption, spaces: dict[str, list[StoredSpace]]) -> None:
        self.known = known
        self.name = known.name
        self.routes: list[Route] = []
        self._stored_description = ""  # for a control that this package does not describe
        for versions in spaces.values():
            for via_ptxas in _ways_to_give(known, versions):
                self.routes.append(Route(known, versions, via_ptxas))
            for space in versions:
                for control in space.controls:
                    if control.name == known.name:
                        self._stored_description = control.description

    @property
    def description(self) -> str:
        return self.known.description or self._stored_description or self.known.reason or ""

    def usual_route(self, compiler: str) -> Route | None:
        routes = [route for route in self.routes if route.compiler == compiler]
        return routes[0] if routes else None

    def example(self, routes: Iterable[Route]) -> str:
        """Choose a value to show, among those that the most versions accept.

        It is the first that changed a test kernel's code, or else the last of them.
        """
        accepted = Counter[str]()
        effective: set[str] = set()
        for route in routes:
            for cell in route.cells:
                accepted.update(cell.on_any_gpu.accepted_values)
                effective.update(
                    row.value for row in cell.on_any_gpu.values if row.effect == CHANGED
                )
        most = max(accepted.values(), default=0)
        most_accepted = [value for value in self.known.values if accepted[value] == most]
        for value in most_accepted:
            if value in effective:
                return value
        return most_accepted[-1] if most_accepted else "VALUE"

    def lines(self) -> list[Line]:
        """For each compiler that accepts it, a line to copy.

        Only a control or a described switch gets one. Other options have no value worth copying.
        """
        is_described_switch = self.known.description and self.known.is_switch
        if not self.known.control and not is_described_switch:
            return []
        if self.known.edits_ptx:
            return self._lines_of_an_edit()
        lines = []
        for route in self.routes:
            value = self.example([route])
            text = self.known.lines_to_copy(value).get(route.compiler)
            if route.is_usual and text and route.accepting(value):
                versions = f"{route.compiler} {route.accepting(value)}"
                if route.compiler == "nvrtc":
                    lines.append(Line("Among NVRTC's options", "nvrtc", text, versions))
                else:
                    lines.append(Line(f"With {route.compiler}", "shell", text, versions))
        return lines

    def conflicts(self) -> dict[str, list[str]]:
        """For each conflict, as a sentence, the versions that have it."""
        versions_by_sentence: dict[str, list[str]] = {}
        for route in self.routes:
            if not route.is_usual:
                continue
            cells_by_sentence: dict[str, list[Cell]] = {}
            for cell in route.cells:
                for sentence in verdicts.conflicts(cell.space, self.name):
                    cells_by_sentence.setdefault(sentence, []).append(cell)
            for sentence, cells in cells_by_sentence.items():
                versions = route.versions_of(cells)
                versions_by_sentence.setdefault(sentence, []).append(f"{route.compiler} {versions}")
        return versions_by_sentence

    def _lines_of_an_edit(self) -> list[Line]:
        route = self.usual_route("ptxas")
        value = self.example(self.routes)
        if route is None or not route.accepting(value):
            return []
        texts = self.known.lines_to_copy(value)
        versions = f"ptxas {route.accepting(value)}"
        lines = []
        if "nvcc" in texts:
            lines.append(Line("In CUDA C++, for nvcc or NVRTC", "source", texts["nvcc"], versions))
        if "ptxas" in texts:
            lines.append(Line("In PTX, for ptxas", "ptx", texts["ptxas"], versions))
        return lines


class Options:
    """The options of a catalog's latest release."""

    def __init__(self, spaces: Sequence[StoredSpace]) -> None:
        self._spaces = spaces
        self.spaces_by_compiler: dict[str, list[StoredSpace]] = {}
        for space in spaces:
            self.spaces_by_compiler.setdefault(space.compiler, []).append(space)
        known = known_options(spaces)
        for space in spaces:  # a site may have controls, and compilers, of its own
            for control in space.controls:
                option = known.setdefault(control.name, KnownOption(control.name))
                if not option.control:
                    # A key here says that the compiler takes the option, with a short name or none.
                    option.short_names.setdefault(space.compiler, None)
                    option.tried_values.update(map(spell, control.values))
        self.by_name: dict[str, OptionPage] = {}
        for name in sorted(known, key=str.lower):
            page = OptionPage(known[name], self.spaces_by_compiler)
            if page.routes:
                self.by_name[name] = page

    def rows(self, compiler: str) -> list[tuple[OptionPage, Route]]:
        """The options that were tried on the test kernels, and that some version accepts."""
        rows = []
        for option in self.by_name.values():
            route = option.usual_route(compiler)
            if route and route.accepting() and any(cell.evidence for cell in route.cells):
                rows.append((option, route))
        return rows

    def as_plain(self) -> dict[str, object]:
        """What `data-options.js` holds."""
        states = Numbering[Support]()
        by_name = {}
        for name, option in self.by_name.items():
            by_name[name] = {
                "description": option.description,
                "isControl": option.known.control is not None,
                "spellings": [name, *filter(None, option.known.short_names.values())],
                "isSwitch": option.known.is_switch,
                "isTheTarget": option.known.is_the_target,  # its value is the GPU, as with -arch
                "editsPtx": option.known.edits_ptx,
                "shortNames": option.known.short_names,
                "numberPatterns": number_patterns(option.known),
                "routes": [_route_as_plain(route, states) for route in option.routes],
            }
        pairs = Numbering[tuple[Choice, Choice]]()
        conflicts = {}
        for space in self._spaces:
            conflicting = sorted(conflicting_pairs(space))
            conflicts[_key(space)] = [pairs.number_of(pair) for pair in conflicting]
        return {
            "conflictingPairs": pairs.items(),
            "conflicts": conflicts,
            "triedAlone": TRIED_ALONE,  # the sentence that follows a query with several options
            "byName": by_name,
            "states": states.items(),
            "legend": LEGEND,
            "frontends": FRONTENDS,
            "targets": {_key(space): self._targets(space) for space in self._spaces},
            "codeWords": self._code_words(),
            "gpuObstacles": {_key(space): _gpu_obstacles(space) for space in self._spaces},
        }

    def _targets(self, space: StoredSpace) -> dict[str, tuple[str, str]]:
        """The status and verdict of each target that a version supports, such as sm_90a."""
        targets: dict[str, tuple[str, str]] = {}
        for gpu in choices.all_gpus():
            for suffix in ("", "a", "f"):
                verdict = verdicts.target_verdict(space, gpu.architecture + suffix)
                if verdict.status != "no-such-gpu":
                    targets[gpu.architecture + suffix] = (verdict.status, verdict.text)
        return targets

    def _code_words(self) -> list[tuple[str, list[str]]]:
        """Pair each word of PTX or CUDA C++ that names some edits with the names of those edits."""
        edits = [option.known for option in self.by_name.values() if option.known.edits_ptx]
        words = set()
        for edit in edits:
            for value in edit.values:
                for spelling in edit.spellings(value):
                    words.update(re.findall(r"\w+", spelling.text))
        names_by_word = []
        for word in sorted(words):
            names = [match.option.name for match in look_up(word, edits) if match.is_exact]
            if names:
                names_by_word.append((word, names))
        return names_by_word


def _ways_to_give(option: KnownOption, spaces: Sequence[StoredSpace]) -> list[bool]:
    """List the `via_ptxas` of each route by which a compiler takes an option, usual first."""
    compiler = spaces[0].compiler
    is_usually_passed_on = option.goes_via_ptxas(compiler)
    is_taken_directly = compiler in option.short_names
    ways = []
    for via_ptxas in (is_usually_passed_on, not is_usually_passed_on):
        was_tried = any(verdicts.tried_option(space, option.name, via_ptxas) for space in spaces)
        is_known = (option.control is not None) if via_ptxas else is_taken_directly
        if was_tried or (is_known and via_ptxas == is_usually_passed_on):
            ways.append(via_ptxas)
    return ways


def _route_as_plain(route: Route, states: Numbering[Support]) -> dict[str, object]:
    cells = {}
    for cell in route.cells:
        numbers = {gpu: states.number_of(support) for gpu, support in cell.by_family().items()}
        cells[cell.space.compiler_version] = numbers
    return {
        "compiler": route.compiler,
        "viaPtxas": route.via_ptxas,
        "accepting": route.accepting(),
        "notAccepting": "" if route.accepting() else route.not_accepting(),
        "cells": cells,
    }


def _key(space: StoredSpace) -> str:
    return f"{space.compiler} {space.compiler_version}"


def _gpu_obstacles(space: StoredSpace) -> dict[str, str]:
    """By architecture, why a space has no answers for it."""
    obstacles: dict[str, str] = {}
    for gpu in choices.all_gpus():
        if verdict := verdicts.gpu_verdict(space, gpu.architecture):
            obstacles[gpu.architecture] = verdict.status
    return obstacles
