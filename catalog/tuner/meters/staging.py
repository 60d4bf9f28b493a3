"""Put a candidate where a benchmark command finds it: a cubin, a program, or the user's build."""

import os
import threading
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from catalog.base import files, processes, settings
from catalog.base.errors import CatalogError, InputError, TuningError
from catalog.compilers import nvcc
from catalog.compilers.build import Build
from catalog.compilers.compiler import toolkit_root
from catalog.compilers.discovery import ptxas_for
from catalog.compilers.program import Program
from catalog.recipes import launcher
from catalog.recipes.acf import acf_path
from catalog.recipes.handover import Receipt, Request, read_receipt, send_request
from catalog.schema.recipe import Recipe
from catalog.tuner.evaluation import Built, CandidateError, trial_fingerprint


def cubin_file(folder: Path, build: Build, recipe: Recipe) -> Path:
    path = folder / f"{files.sha256(build.cubin)}.cubin"
    files.write_bytes(path, build.cubin)
    return path


class Executables:
    """A whole program for each distinct kernel. Each has a folder, so builds cannot collide."""

    def __init__(self, folder: Path, program: Program) -> None:
        if program.frontend is None or program.frontend.name != "nvcc" or program.path is None:
            raise InputError("{exe} needs a .cu source and nvcc. Use {cubin}, or --build.")
        self._folder, self._cwd = folder, program.cwd
        # The nvcc of some wheels does not know where its own libraries are.
        libraries = toolkit_root(ptxas_for(program.frontend)) / "lib"
        source = nvcc.stand_in(program.path, folder)
        self._command = [str(program.frontend.path), nvcc.target(program.architecture), str(source)]
        self._command += [*program.arguments, f"-L{libraries}"]
        self._locks: defaultdict[Path, threading.Lock] = defaultdict(threading.Lock)

    def __call__(self, build: Build, recipe: Recipe) -> Path:
        path = self._folder / trial_fingerprint(recipe) / "program"
        with self._locks[path]:
            if not path.exists():
                path.parent.mkdir(exist_ok=True)
                _store_acf(path.parent, build, recipe)
                try:
                    command = [*self._command, "-o", str(path)]
                    launcher.build_candidate(
                        command, path.parent / "recipe.json", recipe, self._cwd
                    )
                except CatalogError as error:
                    raise CandidateError.from_build(error) from None
        return path


class ProjectBuild:
    """The user's own build command, which compiles the source through `ciq-catalog exec`."""

    def __init__(self, folder: Path, source: Path, command: str) -> None:
        self._folder, self._source, self._command = folder, source.resolve(), command
        self._current: str | None = None
        if not source.is_file():
            raise InputError(f"{source} does not exist. Name the source that the build compiles.")

    def discover(self) -> Receipt:
        """Build the baseline, to learn the command with which the project compiles the source."""
        try:
            return self._build(None)
        except CandidateError as error:
            raise TuningError(f"The baseline failed, so nothing was searched. {error}") from None

    def payload(self, build: Build, recipe: Recipe) -> Recipe:
        _store_acf(self._folder, build, recipe)
        return recipe

    def stage(self, built: Built) -> None:
        if self._current != built.fingerprint:
            self._current = None
            receipt = self._build(built.payload)
            if receipt.fingerprint != built.payload.fingerprint:
                raise CandidateError(
                    "error", "The project's build gave other code than the tuner's own."
                )
            self._current = built.fingerprint

    def __enter__(self) -> "ProjectBuild":
        return self

    def __exit__(self, error: object, *_: object) -> None:
        """Leave no candidate behind as if it were the project's own build."""
        with suppress(OSError):
            os.utime(self._source)
        if error is None:
            processes.run(["sh", "-c", self._command], timeout=None)

    def _build(self, recipe: Recipe | None) -> Receipt:
        send_request(self._folder, Request(str(self._source), recipe))
        for pause in (0, 1.1):  # some file systems keep times in whole seconds
            time.sleep(pause)
            with files.writing(self._source):
                os.utime(self._source)
            environment = {settings.TUNING_VARIABLE: str(self._folder), "CCACHE_DISABLE": "1"}
            finished = processes.run(["sh", "-c", self._command], env=environment, timeout=None)
            if not finished.ok:
                raise CandidateError("compile-error", f"The build {finished.failure}")
            if receipt := read_receipt(self._folder):
                return receipt
        raise TuningError(
            f"The build is ignoring the candidates: it did not compile {self._source} through our "
            "launcher. Put `ciq-catalog exec RECIPES --` before nvcc; in CMake, set "
            "CMAKE_CUDA_COMPILER_LAUNCHER to 'ciq-catalog;exec;/path/to/recipes;--'."
        )


def _store_acf(folder: Path, build: Build, recipe: Recipe) -> None:
    if recipe.acf_sha256 and build.choice.acf:
        files.write_bytes(acf_path(folder, recipe.acf_sha256), build.choice.acf)
