"""Structs, variables and shared memory in a launch file, checked against a compiled kernel."""

import ctypes
import warnings
from pathlib import Path

import numpy as np
import pytest

from catalog import CatalogError, CatalogWarning
from catalog.controls.rendering import build
from catalog.schema.launch import read_launch
from catalog.schema.recipe import Recipe
from catalog.tuner.meters.gpu import closeness
from catalog.tuner.meters.gpu.launch_file import to_launch
from tests.support import open_unit

SOURCE = """
struct Size { short width; int height; };
struct View { char kind; const float* data; Size size; float scale[3]; };
__constant__ float weights[17];
namespace state { static __device__ int count; }
__device__ int preset = 3;
__global__ void k(View view, float* y, float* tail, const int* mask) {
    y[0] = view.data[view.size.height] * weights[view.kind] + tail[preset] + (mask ? *mask : 0);
    state::count++;
}
"""
FILE = """format = 2
grid = 4
block = 32
cluster = 2
arguments = [
  { name = "view", fields = [
    { type = "int8", value = 1 },
    { name = "data", type = "float32", shape = 8, fill = "random" },
    { fields = [{ type = "int16", value = 2 }, { type = "int32", value = 3 }] },
    { type = "float32", value = [0.5, 1, 2] },
  ] },
  { name = "y", type = "float32", shape = [2, 8], fill = 1.5, offset = 1 },
  { within = "y", offset = 8 },
  { null = true },
]
[globals]
weights = { type = "float32", shape = 17, fill = "random" }
"state::count" = { type = "int32", value = 7 }
"""


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    (path := tmp_path_factory.mktemp("kernel") / "k.cu").write_text(SOURCE)
    unit = open_unit(path, "sm_90")
    return build(unit.ptxas, unit.lower(), {})


def launch_of(text):
    Path("launch.toml").write_text(text)
    return to_launch(read_launch(Path("launch.toml")), Path())


def test_a_struct_is_laid_out_as_c_does(kernel):
    class Size(ctypes.Structure):
        _fields_ = (("width", ctypes.c_short), ("height", ctypes.c_int))

    class View(ctypes.Structure):
        _fields_ = (
            ("kind", ctypes.c_byte),
            ("data", ctypes.c_void_p),
            ("size", Size),
            ("scale", ctypes.c_float * 3),
        )

    view = launch_of(FILE).package(kernel, Recipe()).binding.arguments[0]
    packed = b"".join(each if isinstance(each, bytes) else b"\xff" * 8 for each in view.pieces)
    assert packed == bytes(View(1, 2**64 - 1, Size(2, 3), (0.5, 1, 2)))


def test_pointers_variables_and_clusters_reach_the_kernel(kernel):
    launch = launch_of(FILE)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        loadable = launch.package(kernel, Recipe())
    assert loadable.binding.arguments[1:] == ((1, 4), (1, 32), bytes(8))
    assert launch.inputs.storages[1].view(np.float32).tolist() == [1.5] * 16
    assert {symbol for symbol, _ in loadable.binding.variables} < set(kernel.elf.variables)
    assert len(loadable.binding.variables) == 2
    assert loadable.cluster == (2, 1, 1)


def test_what_lies_before_a_pointer_is_compared_too():
    inputs = launch_of(FILE.replace("grid", "rtol = 0.01\ngrid")).inputs
    spoilt = inputs.storages[1].copy()
    spoilt[:4] = 0
    assert "argument 1 differs" in closeness.difference(inputs, 1, spoilt, inputs.storages[1])


def test_a_variable_that_nobody_set_draws_a_warning(kernel):
    with pytest.warns(UserWarning, match="nobody has set") as caught:
        launch_of(FILE.replace("weights =", "#")).package(kernel, Recipe())
    assert ["variable weights" in str(each.message) for each in caught] == [True]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("weights =", "wieghts =", "no __constant__ or __device__ variable 'wieghts'.*weights"),
        ("shape = 17", "shape = 16", "weights has 68 bytes, and the launch gives it 64"),
        ("[0.5, 1, 2]", "[0.5, 1]", "Argument 0.*has 32 bytes, and the kernel takes 40"),
        ('type = "int8", ', "", "argument 0.0 needs a `type`"),
        ('within = "y"', 'within = "z"', "no earlier array has the name 'z'"),
        ("offset = 8", "offset = 17", "offset must be 0 to 16"),
        ("null = true", "null = true, value = 1", "exactly one of"),
        ("null = true", 'bytes = "zz"', "hexadecimal"),
        ("cluster = 2", "cluster = 3", "no whole number of clusters"),
        ("fill = 1.5", "fill = 1.5, range = [0, 1]", "`range` goes with"),
        ("format = 2", "format = 4", "Upgrade"),
    ],
)
def test_names_and_sizes_are_checked(kernel, old, new, message):
    with pytest.raises(CatalogError, match=message):
        launch_of(FILE.replace(old, new)).package(kernel, Recipe())


def test_a_launch_of_format_1_keeps_the_identity_that_journals_know_it_by():
    launch = launch_of("grid = 1\nblock = 32\narguments = [{ value = 2 }]")
    assert launch.former_content == (
        "(LaunchFile(format=1, kernel=None, grid=1, block=32, shared_memory=0, rtol=None, "
        "atol=None, parameters={}, arguments=[Argument(name=None, type=None, value=2, shape=None, "
        "fill=None, range=None, file=None, expect=None)]), [])"
    )


def test_arrays_in_fields_of_one_name_are_all_checked():
    field = '{ name = "p", type = "float32", shape = 4 }'
    launch = launch_of(
        f"format = 2\ngrid = 1\nblock = 32\narguments = [{{ fields = [{field}, {field}] }}]"
    )
    assert [array.storage for array in launch.inputs.others.values()] == [0, 1]


def test_an_array_that_a_parameter_would_enlarge_gets_a_warning():
    text = 'grid = 1\nblock = "B"\narguments = [{ type = "int32", shape = "B" }]\n[parameters]\n'
    with pytest.warns(CatalogWarning, match=r"shape \[32\], although B=256 asks for \[256\]"):
        launch_of(text + "B = [32, 256]")
    with warnings.catch_warnings(action="error"):
        launch_of(text + "B = [256, 32]")
