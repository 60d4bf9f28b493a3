"""Tune a whole program, and Triton and Helion kernels; then apply each recipe in a new process.

Needs a GPU, PyTorch, Triton and Helion. Prints what the tuner reported beside what the new process
measures with the framework's own timer, and whether the output is the same.

Where nothing is faster, an example's recipe is empty, and applying it shows little. `trade-offs`
therefore applies the slowest point of a Pareto front, whose code and time are not the baseline's.
"""

import importlib
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from catalog.schema.recipe import read_recipe

EXAMPLES = Path(__file__).parent.parent / "examples"
COMMAND = [sys.executable, "-m", "catalog"]
CASES = {  # example: its kernel, its function and its recipe
    "triton_matmul": ("matmul_kernel", "matmul", "matmul.json"),
    "triton_attention": ("attention_kernel", "attention", "attention.json"),
    "helion_softmax": ("softmax", "softmax", "softmax.json"),
}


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
        f"{recipe.backend} {recipe.controls}",
        flush=True,
    )


def program():
    source = str(EXAMPLES / "program/main.cu")
    measure = ["--run", "{exe}", "--metric", "time: ([0-9.]+)", "--compare", "checksum: .*"]
    output_of(
        *COMMAND,
        "tune",
        source,
        "--kernel=ridge",
        "--block=256",
        *measure,
        "--budget=8",
        "-o",
        "run",
    )
    build = ["nvcc", "-arch=native", source, "-o"]
    output_of(*build, "plain")
    output_of(*COMMAND, "exec", "--strict", "run/recipe.json", "--", *build, "tuned")
    plain, tuned = (re.findall(r": (\S+)", output_of(f"./{name}")) for name in ("plain", "tuned"))
    summary("program", "run/recipe.json", float(plain[0]), float(tuned[0]), plain[1] == tuned[1])


def measure_applied(name):
    """Graphs of the kernel without and with the recipe, replayed in turns."""
    import torch

    example, (kernel, function, recipe) = importlib.import_module(name), CASES[name]
    arguments, call = example.inputs(), getattr(example, function)
    graphs, outputs, times = [], [], [[], []]
    for is_tuned in (False, True):
        if is_tuned:
            example.tuner.apply(getattr(example, kernel), recipe, strict=True)
        outputs.append(call(*arguments))
        graphs.append(torch.cuda.CUDAGraph())
        with torch.cuda.graph(graphs[-1]):
            for _ in range(4):
                call(*arguments)
    for index in [0, 1, 1, 0] * 15:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        graphs[index].replay()
        start.record()
        graphs[index].replay()
        end.record()
        end.synchronize()
        times[index].append(start.elapsed_time(end) / 4)
    summary(name, recipe, median(times[0]), median(times[1]), torch.equal(*outputs))


def save_trade_off(name):
    example, (kernel, function, recipe) = importlib.import_module(name), CASES[name]
    arguments, call = example.inputs(), getattr(example, function)
    launch = arguments if kernel == function else [lambda: call(*arguments)]
    result = example.tuner.tune(
        getattr(example, kernel), *launch, objectives=["time", "registers", "code-size"], budget=48
    )
    print(f"{name}: {len(result.trials)} candidates, {len(result.front)} on the front")
    changed = [point for point in result.front if point.recipe.controls]
    max(changed, key=lambda point: point.values["time"]).recipe.save(recipe)


def apply_in_new_process(*names):
    subprocess.run([sys.executable, "-m", __spec__.name, "--apply", *names], check=True)


def main(names):
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["PYTHONPATH"] = os.pathsep.join(
            [str(EXAMPLES.parent), os.environ.get("PYTHONPATH", "")]
        )
        os.chdir(scratch)
        for name in names or [*CASES, "program", "trade-offs"]:
            if name == "program":
                program()
            elif name == "trade-offs":
                for case in CASES:
                    save_trade_off(case)
                apply_in_new_process(*CASES)
            else:
                subprocess.run([sys.executable, EXAMPLES / f"{name}.py"], check=True)
                apply_in_new_process(name)


if __name__ == "__main__":
    sys.path.insert(0, str(EXAMPLES))
    if sys.argv[1:2] == ["--apply"]:
        for each in sys.argv[2:]:
            measure_applied(each)
    else:
        main(sys.argv[1:])
