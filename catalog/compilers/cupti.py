"""Find CUPTI, NVIDIA's library for watching a program, in the places where compilers are found."""

import platform
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from catalog.base.errors import NotFoundError
from catalog.base.gpu import driver_version
from catalog.compilers import discovery

CUPTI = "cupti"
_LIBRARY_FOLDERS = ("lib64", "lib", f"lib/{platform.machine()}-linux-gnu")
_OLDEST = (12, 4)  # the first CUDA that can be asked for a kernel's parameters
_SUGGESTED_WITHOUT_A_DRIVER = (13, 3)  # the newest CUPTI that the tests install


@dataclass(frozen=True)
class Cupti:
    """A CUPTI library, with all the headers that building against it needs."""

    version: str  # of CUDA
    path: Path
    include_folders: tuple[Path, ...]

    @property
    def loader_name(self) -> str:
        """The name by which programs ask for the library, whatever its file is called."""
        return f"libcupti.so.{self.version.partition('.')[0]}"


def find() -> Cupti:
    """The first CUPTI that the driver can run."""
    driver = driver_version()
    for _, root in discovery.toolkit_folders():
        for cupti in _all_in(root):
            cupti_major = int(cupti.version.partition(".")[0])
            if driver is None or cupti_major <= driver[0]:
                return cupti
    major, minor = driver or _SUGGESTED_WITHOUT_A_DRIVER
    raise NotFoundError(
        "Watching a program needs CUPTI 12.4 or later, and no newer than the driver's CUDA. None "
        f"was found. Run `ciq-catalog toolchain install {CUPTI} {major}.{minor}`."
    )


def in_folder(root: Path) -> Cupti | None:
    """The CUPTI in a toolkit, a conda prefix, Debian's /usr or a folder of wheels."""
    return next(_all_in(root), None)


def _all_in(root: Path) -> Iterator[Cupti]:
    """Each usable CUPTI under a folder, in whichever layout it was installed."""
    targets = [root / "targets" / f"{platform.machine()}-linux"]
    if platform.machine() == "aarch64":
        targets.append(root / "targets/sbsa-linux")
    toolkits = [[root / "extras/CUPTI", root, *targets]]
    # From CUDA 13 on, a release's wheels share one folder. Before, each had its own.
    toolkits += [[home] for home in sorted(root.glob("nvidia/cu[0-9]*"), reverse=True)]
    toolkits.append(sorted(root.glob("nvidia/cuda_*")))
    return filter(None, map(_in_toolkit, toolkits))


def _in_toolkit(homes: list[Path]) -> Cupti | None:
    """CUPTI from the folders of one toolkit, if its parts are all there and of one release."""

    def home_of(header: str) -> Path | None:
        return next((home for home in homes if (home / "include" / header).is_file()), None)

    cupti_home = home_of("cupti.h")
    runtime_home = home_of("cuda.h")
    compiler_home = home_of("crt/host_defines.h")
    if not (cupti_home and runtime_home and compiler_home):
        return None
    major, minor = divmod(_macro_value("CUDA_VERSION", runtime_home / "include/cuda.h") // 10, 100)
    # Up to CUDA 12, CUPTI_API_VERSION is a small serial number, which is taken to mean CUDA 12.
    # From CUDA 13 on, its ten-thousands are the major version.
    api_version = _macro_value("CUPTI_API_VERSION", cupti_home / "include/cupti_version.h")
    api_major = max(api_version // 10_000, 12)
    if (major, minor) < _OLDEST or api_major != major:
        return None
    includes = tuple(
        dict.fromkeys(home / "include" for home in (cupti_home, runtime_home, compiler_home))
    )
    for home in (cupti_home, *homes):
        if library := _library(home, major):
            return Cupti(f"{major}.{minor}", library, includes)
    return None


def _library(home: Path, major: int) -> Path | None:
    """The library for a major version of CUDA. Its name may give that, a year, or neither."""
    for folder_name in _LIBRARY_FOLDERS:
        paths = [
            path for path in sorted((home / folder_name).glob("libcupti.so*")) if path.is_file()
        ]
        numbered = [path for path in paths if re.match(r"libcupti\.so\.\d\d(\.|$)", path.name)]
        if paths and not numbered:
            return paths[0]
        for path in numbered:
            if path.name.split(".")[2] == str(major):
                return path
    return None


def _macro_value(macro: str, header: Path) -> int:
    """The number that a header gives a macro, or 0."""
    text = header.read_bytes() if header.is_file() else b""
    number = re.search(rf"#define\s+{macro}\s+(\d+)".encode(), text)
    return int(number[1]) if number else 0
