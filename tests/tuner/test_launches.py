"""All of a launch that can be checked before it reaches a GPU."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from catalog import CatalogError
from catalog.base.errors import CatalogWarning
from catalog.controls.rendering import build
from catalog.schema.launch import read_launch
from catalog.schema.recipe import Recipe
from catalog.tuner.meters.gpu import closeness
from catalog.tuner.meters.gpu.arrays import to_inputs, to_numbers
from catalog.tuner.meters.gpu.launch import Launch
from catalog.tuner.meters.gpu.launch_file import to_launch
from tests.support import open_unit

KERNEL = "__global__ void k(float* y, const float* x, float a, int n) { if (n) y[0] = a * x[n]; }"
X = np.arange(8, dtype=np.float32)
FILE = """grid = ["cdiv(1000, BLOCK)", 2]
block = "BLOCK"
parameters = { BLOCK = [64, 128] }
arguments = [
  { type = "float", shape = [2, 4] },
  { file = 'data\\x.npy', type = "float32" },
  { value = 2 },
  { value = 7, type = "INT32" },
]
"""


@pytest.fixture(scope="module", params=["", 'extern "C" '], ids=["C++", "C"])
def kernel(request, tmp_path_factory):
    (path := tmp_path_factory.mktemp("kernel") / "k.cu").write_text(request.param + KERNEL)
    unit = open_unit(path, "sm_90", frontend="nvrtc")
    return build(unit.ptxas, unit.lower(), {})


def from_file(text, encoding="utf-8"):
    Path("data").mkdir(exist_ok=True)
    np.save("data/x.npy", X.astype(">f8"))
    Path("launch.toml").write_bytes(text.encode(encoding))
    return to_launch(read_launch(Path("launch.toml")), Path())


def test_views_of_one_array_still_share_memory(kernel):
    loadable = Launch(1, 32, 0, to_inputs([X[4:], X, 2, -1])).package(kernel, Recipe())
    assert loadable.binding.arguments == ((0, 16), (0, 0), np.float32(2).tobytes(), b"\xff" * 4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([X, X, 1.0], "takes 4 arguments"),
        ([X, 3, 1.0, 1], "Argument 1.*pointer"),
        ([X, X, X, 1], "Argument 2.*is an array"),
        ([X, X, np.float64(1), 1], "8 bytes"),
        ([X, X, np.int32(1), 1], "a float"),
        ([X, X, 1.0, 1.5], "an integer"),
        ([X, X, 1.0, 2**40], "does not fit"),
        ([X, X, 1.0, "1"], "NumPy scalar"),
    ],
)
def test_arguments_are_checked_against_the_parameters(kernel, arguments, message):
    with pytest.raises(CatalogError, match=message):
        Launch(1, 32, 0, to_inputs(arguments)).package(kernel, Recipe())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_launch_file_gives_shapes_for_each_choice_of_parameters(kernel, encoding):
    launch = from_file(FILE.replace("\n", "\r\n"), encoding)
    loadable = launch.package(kernel, Recipe(parameters={"BLOCK": 128}))
    assert (loadable.grid, loadable.block) == ((8, 2, 1), (128, 1, 1))
    assert (loadable.binding.loads_from, loadable.binding.stores_to) == ({1}, {0})
    assert launch.inputs.storages[1].tobytes() == X.tobytes()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"BLOCK"\n', '"__import__(1)"\n', "not a size"),
        ("[2, 4]", "[2, 0]", "shape"),
        ("[2, 4]", "[99999999, 99999999]", "elements"),
        ('"float"', '"flaot"', "not a type"),
        ("x.npy", "y.npy", "cannot read"),
        ("value = 7", "value = 7.5", "does not fit"),
        ("value = 2 ", "value = 2, shape = 1", "exactly one"),
        ("grid", "gird", "gird"),
    ],
)
def test_a_mistake_in_a_launch_file_is_named(old, new, message):
    with pytest.raises(CatalogError, match=message):
        from_file(FILE.replace(old, new)).threads({"BLOCK": 64})


def test_random_arrays_are_seeded_and_keep_to_their_range():
    text = (
        'grid = 1\nblock = 1\narguments = [{type = "bfloat16", shape = 999, range = [2, 3]}, '
        '{type = "int", shape = 999, fill = "random"}]'
    )
    inputs = from_file(text).inputs
    halves, whole = (
        array.numbers(data) for array, data in zip(inputs.arguments, inputs.storages, strict=True)
    )
    assert 2 <= halves.min() < halves.max() < 3 and (whole.min(), whole.max()) == (0, 99)
    assert np.array_equal(from_file(text).inputs.storages[0], inputs.storages[0])


def test_outputs_are_equal_bit_for_bit_unless_there_is_a_tolerance():
    def difference(actual, reference=None, **tolerance):
        inputs = to_inputs([X])
        vars(inputs).update(tolerance)
        if reference is not None:
            inputs.expect(0, reference)
        return closeness.difference(inputs, 0, to_numbers(actual).view(np.uint8), X.view(np.uint8))

    assert difference(X) is None
    assert "-0.0" in difference(np.where(X == 0, np.float32(-0.0), X))
    assert difference(X * np.float32(1.001), rtol=0.01) is None
    assert "element 1 is" in difference(X * np.float32(1.1), rtol=0.01)
    assert "nan" in difference(X * np.float32("nan"), atol=1e9)
    assert "reference" in difference(X, reference=X + 1)


def test_sizes_may_hold_any_white_space_and_bfloat16_is_rounded():
    launch = from_file(
        'grid = "cdiv(1000,\u00a0128)"\nblock = 128\n'
        'arguments = [{ value = 0.1, type = "bfloat16" }]'
    )
    assert launch.grid({}) == [8] and launch.inputs.arguments == [0x3DCD]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[64, 128]", "[]", "BLOCK"),
        ('"float", shape = [2, 4]', '"float64", shape = [8_000_000_000]', "memory"),
        ("value = 7", "value = inf", "does not fit"),
        ("value = 7", "value = nan", "does not fit"),
        ("value = 7", "value = " + "9" * 5000, "launch.toml"),
        ("data\\x.npy", "~nobody-of-this-name/a", "cannot read"),
        ("[2, 4]", str([1] * 65), "dimensions"),
        ("grid =", "a" + ".a" * 20_000 + " = 1\ngrid =", "limit"),
        ("[2, 4]", "[" * 5000 + "]" * 5000, "limit"),
    ],
    ids=range(9),
)
def test_a_launch_file_past_a_limit_is_refused(old, new, message):
    with pytest.raises(CatalogError, match=message):
        from_file(FILE.replace(old, new))


def test_a_pointer_to_pointers_is_not_asked_for_as_numbers():
    Path("k.cu").write_text("__global__ void k(float** rows) { rows[0][0] = 1; }")
    unit = open_unit("k.cu", "sm_90", frontend="nvrtc")
    code = build(unit.ptxas, unit.lower(), {})
    with pytest.raises(CatalogError, match=r"a table of addresses.*--run"):
        Launch(1, 32, 0, to_inputs([np.zeros(4, np.uint64)])).package(code, Recipe())


@pytest.mark.parametrize("scale", [2**-12, 1.0, 2**10])
def test_the_usual_tolerance_scales_with_the_reference(scale):
    def difference(actual):
        inputs = to_inputs([np.zeros(64, np.float16)])
        inputs.expect(0, np.full(64, scale, np.float16))
        output = np.full(64, actual, np.float16).view(np.uint8)
        return closeness.difference(inputs, 0, output, output)

    assert difference(scale * 1.001) is None
    assert difference(0) and difference(scale * 1.02)


@pytest.mark.parametrize("view", [slice(0, 4), slice(7, 8), slice(1, None, 2)])
def test_a_tolerance_also_covers_what_lies_beside_a_slice(view):
    inputs = to_inputs([X[view]])
    inputs.rtol = 0.01

    def difference(factor):
        actual = X.copy()
        actual[6] *= factor
        return closeness.difference(inputs, 0, actual.view(np.uint8), X.view(np.uint8))

    assert difference(1.001) is None
    assert "element 6 is 12.0, not 6.0" in difference(2)


def test_a_tolerance_excuses_no_field_of_a_struct():
    points = np.zeros(4, [("x", "f4"), ("y", "f4")])
    inputs = to_inputs([points])
    inputs.rtol = 1e-6
    actual = points.copy()
    assert closeness.difference(inputs, 0, actual.view(np.uint8), points.view(np.uint8)) is None
    actual["y"] = 1e9
    assert closeness.difference(inputs, 0, actual.view(np.uint8), points.view(np.uint8))
    with pytest.raises(CatalogError, match="holds structs"):
        inputs.expect(0, points)


def test_a_python_number_takes_the_type_that_the_kernel_declares(compiler):
    Path("k.cu").write_text("""#include <cuda_bf16.h>
        __global__ void k(float* y, __half h, __nv_bfloat16 b, int n) {
            y[n] = float(h) + float(b);
        }""")
    unit = open_unit("k.cu", "sm_90", compiler=compiler("nvcc").path)
    code = build(unit.ptxas, unit.lower(), {})

    def packed(*scalars):
        return Launch(1, 32, 0, to_inputs([X, *scalars])).package(code, Recipe()).binding.arguments

    half, bfloat = np.float16(2), ml_dtypes.bfloat16(2)
    for pair in [(2, 2), (2.0, 2.0), (half, bfloat), (half.view("u2"), np.uint16(0x4000))]:
        assert packed(*pair, 0)[1:3] == (half.tobytes(), bfloat.tobytes())
    assert packed(1, 1, 0)[1:3] == (b"\x00\x3c", b"\x80\x3f")
    for swapped in [(half, half), (bfloat, bfloat)]:
        with pytest.raises(CatalogError, match="Give a plain number"):
            packed(*swapped, 0)
    with pytest.warns(CatalogWarning, match="sees -1294967296"):
        packed(1, 1, 3_000_000_000)
