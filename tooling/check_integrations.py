"""Tune each example on a GPU, and apply its recipe in a new process.

Prints what the tuner reported beside what the new process measures with a timer of its own, and
whether the output is the same. Needs PyTorch, and each example's framework. Name cases to run only
those.

Where nothing is faster, an example's recipe is empty, and applying it shows little. The slowest
point of a Pareto front is then applied too, since its code and time are not the baseline's.
"""

import importlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import chdir
from functools import partial
from pathlib import Path
from statistics import median

from catalog.recipes.reading import read_recipe

EXAMPLES = Path(__file__).parent.parent / "examples"
COMMAND = [sys.executable, "-m", "catalog"]
LAUNCHES = 4  # in a graph


def output_of(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def summary(name, recipe_path, before, after, same):
    recipe = read_recipe(Path(recipe_path))
    told = recipe.measurements
    goal = next(iter(told.best))  # the first objective, which `speedup` is for
    baseline, best = told.baseline[goal], told.best[goal]
    print(
        f"{name}: reported {baseline:.4f} -> {best:.4f} ms ({told.speedup:.3f}x); new process "
        f"{before:.4f} -> {after:.4f} ms ({before / after:.3f}x); same output: {same}; "
        f"{recipe.backend} {recipe.parameters | recipe.controls}",
        flush=True,
    )


def tune_program(*how):
    measure = ["--metric", "time: ([0-9.]+)", "--compare", "checksum: .*", "--budget=8"]
    output_of(*COMMAND, "tune", "main.cu", "--kernel=ridge", "--block=256", *how, *measure, "-orun")


def compare_programs(name, *programs):
    plain, tuned = (re.findall(r": (\S+)", output_of(program)) for program in programs)
    summary(name, "run/recipe.json", float(plain[0]), float(tuned[0]), plain[1] == tuned[1])


def nvcc_program():
    tune_program("--run", "{exe}")
    build = ["nvcc", "-arch=native", "main.cu", "-o"]
    output_of(*build, "plain")
    output_of(*COMMAND, "exec", "--strict", "run/recipe.json", "--", *build, "tuned")
    compare_programs("nvcc", "./plain", "./tuned")


def cmake_program():
    (recipes := Path("recipes").absolute()).mkdir()
    launcher = ";".join([*COMMAND, "exec", "--strict", str(recipes), "--"])
    output_of("cmake", "-B", "build", f"-DCMAKE_CUDA_COMPILER_LAUNCHER={launcher}")
    build = ["cmake", "--build", "build"]
    tune_program("--build", shlex.join(build), "--run", "build/ridge")
    shutil.copy("build/ridge", "plain")
    shutil.copy("run/recipe.json", recipes)
    output_of(*build)
    compare_programs("cmake", "./plain", "build/ridge")


class Case:
    """A framework's example. `calls` yields its call as it is, and then with the recipe."""

    def __init__(self, name, recipe, kernel=None, function=None):
        self.name, self.recipe, self._kernel, self._function = name, recipe, kernel, function

    @property
    def example(self):
        return importlib.import_module(self.name)

    def run_example(self):
        subprocess.run([sys.executable, EXAMPLES / f"{self.name}.py"], check=True)

    def tune(self, **options):
        return self.example.tuner.tune(getattr(self.example, self._kernel), self._call(), **options)

    def calls(self):
        yield self._call()
        self.example.tuner.apply(getattr(self.example, self._kernel), self.recipe, strict=True)
        yield self._call()

    def _call(self):
        return partial(getattr(self.example, self._function), *self.example.inputs())


class SmallTiles(Case):
    """The matmul with a tiling that its autotuner would not choose."""

    @property
    def example(self):
        module = super().example
        module.matmul_kernel.configs = [
            module.triton.Config({"BM": 128, "BN": 128, "BK": 32}, 4, 4)
        ]
        return module

    def run_example(self):
        self.tune().recipe.save(self.recipe)


class Helion(Case):
    def tune(self, **options):
        return self.example.tuner.tune(self.example.softmax, *self.example.inputs(), **options)


class Tvm(Case):
    def tune(self, **options):
        return self.example.tune(**options)

    def calls(self):
        example = self.example
        yield partial(example.stencil, example.build(example.N, example.TAPS), *example.inputs())
        with example.tuner.apply(self.recipe, strict=True):
            module = example.build(example.N, example.TAPS)
        yield partial(example.stencil, module, *example.inputs())


class CuTile(Case):
    tune = None  # it has one objective, and so no front

    def calls(self):
        example = self.example
        for kernel in example.matmul, example.tuner.apply(example.matmul, self.recipe, strict=True):
            yield partial(example.multiply, kernel, *example.inputs())


PROGRAMS = {"nvcc": nvcc_program, "cmake": cmake_program}
FRAMEWORKS = {
    "matmul": Case("triton_matmul", "matmul.json", "matmul_kernel", "matmul"),
    "attention": Case("triton_attention", "attention.json", "attention_kernel", "attention"),
    "helion": Helion("helion_softmax", "softmax.json", "softmax", "softmax"),
    "small-tiles": SmallTiles("triton_matmul", "matmul.json", "matmul_kernel", "matmul"),
    "tvm": Tvm("tvm_stencil_timed", "stencil.json"),
    "cutile": CuTile("cutile_matmul_timed", "tiles.json"),
}


def measure_applied(name):
    """Graphs of the kernel without and with the recipe, replayed in turns."""
    import torch

    case, calls, graphs, outputs, times = FRAMEWORKS[name], [], [], [], [[], []]
    for call in case.calls():
        calls.append(call)  # a graph does not keep its inputs alive
        outputs.append(call())
        graphs.append(torch.cuda.CUDAGraph())
        with torch.cuda.graph(graphs[-1]):
            for _ in range(LAUNCHES):
                call()
    for index in [0, 1, 1, 0] * 15:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        graphs[index].replay()
        start.record()
        graphs[index].replay()
        end.record()
        end.synchronize()
        times[index].append(start.elapsed_time(end) / LAUNCHES)
    summary(name, case.recipe, median(times[0]), median(times[1]), torch.equal(*outputs))


def save_trade_off(case):
    result = case.tune(objectives=["time", "registers", "code-size"], budget=48)
    changed = [point for point in result.front if point.recipe.controls]
    max(changed, key=lambda point: point.values["time"]).recipe.save(case.recipe)


def check_framework(name):
    case, apply = FRAMEWORKS[name], [sys.executable, "-m", __spec__.name, "--apply", name]
    case.run_example()
    subprocess.run(apply, check=True)
    if case.tune and not read_recipe(Path(case.recipe)).controls:
        save_trade_off(case)
        subprocess.run(apply, check=True)


def main(names):
    os.environ["PYTHONPATH"] = os.pathsep.join([str(EXAMPLES.parent), os.getenv("PYTHONPATH", "")])
    for name in names or [*PROGRAMS, *FRAMEWORKS]:
        with tempfile.TemporaryDirectory() as scratch:
            shutil.copytree(EXAMPLES, scratch, dirs_exist_ok=True)
            with chdir(Path(scratch, "program")):
                PROGRAMS.get(name, partial(check_framework, name))()


if __name__ == "__main__":
    sys.path.insert(0, str(EXAMPLES))
    if sys.argv[1:2] == ["--apply"]:
        measure_applied(sys.argv[2])
    else:
        main(sys.argv[1:])
