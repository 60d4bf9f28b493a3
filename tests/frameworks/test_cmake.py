import shutil
import subprocess
from pathlib import Path

from tests.support import COMMAND, EXAMPLES, apply_recipe, cli_json, machine_code


def test_a_cmake_project_in_a_path_with_spaces_is_tuned_and_rebuilt(
    compiler, tmp_path, monkeypatch
):
    shutil.copytree(EXAMPLES, tmp_path / "my project")
    monkeypatch.chdir(tmp_path / "my project/program")
    (recipes := Path("my recipes").absolute()).mkdir()
    nvcc = compiler("nvcc").path
    settings = {
        "COMPILER": nvcc,
        "ARCHITECTURES": "80-real;90",
        "FLAGS": f"--no-compress -L{nvcc.parents[1] / 'lib'}",
        "COMPILER_LAUNCHER": ";".join([*COMMAND, "exec", str(recipes), "--"]),
    }
    subprocess.run(
        ["cmake", "-B", "build", *(f"-DCMAKE_CUDA_{k}={v}" for k, v in settings.items())],
        check=True,
    )

    def build():
        done = subprocess.run(
            ["cmake", "--build", "build"], capture_output=True, text=True, check=True
        )
        return done.stdout + done.stderr

    measure = ["--build", "cmake --build build", "--run", "wc -c build/ridge", "--metric", r"\d+"]
    subject = ["main.cu", "--kernel", "ridge", "--arch", "sm_90", "--block", 256]
    assert cli_json(
        "tune", *subject, *measure, "--objective", "spills,metric", "--budget", 3, "-o", "run"
    )["improved"]
    tuned = apply_recipe(Path("run/recipe.json"), Path("main.cu"), arguments=["-O3"]).code
    wanted = tuned.elf.code_hash(tuned.entry.name)
    assert "Building" not in build()
    assert wanted not in machine_code(Path("build/ridge"), tuned.entry.name)

    shutil.copy("run/recipe.json", recipes)
    assert "applied" in build()
    assert wanted in machine_code(Path("build/ridge"), tuned.entry.name)
    assert "Building" not in build()
    for edited in (Path("../spilling/ridge.cu"), recipes / "recipe.json"):
        edited.write_text(edited.read_text() + "\n")
        assert "applied" in build()
    (recipes / "recipe.json").unlink()
    build()
    assert wanted not in machine_code(Path("build/ridge"), tuned.entry.name)
