"""Find CUPTI, NVIDIA's library for watching a program, in the places where compilers are found."""

import re
from dataclasses import dataclass
from pathlib import Path

from catalog.base.errors import NotFoundError
from catalog.base.gpu import driver_version
from catalog.compilers import discovery

CUPTI = "cupti"
# Where a toolkit, a conda prefix, Debian and a folder of wheels each keep these files.
_HOMES = ("", "extras/CUPTI/", "targets/*/", "nvidia/*/")
_LIBRARY = ("lib*/libcupti.so.1[0-9]", "lib/*-linux-gnu/libcupti.so.1[0-9]")
_HEADERS = ("cupti.h", "cuda.h", "crt/host_defines.h")
_OLDEST = (12, 4)  # in which a kernel's parameters can be asked for


@dataclass(frozen=True)
class Cupti:
    """A CUPTI library, with all the headers that building against it needs."""

    version: str  # of CUDA
    path: Path
    include_folders: tuple[Path, ...]


def find() -> Cupti:
    """The first CUPTI that the driver can run."""
    driver = driver_version()
    for _, root in discovery.toolkit_folders():
        found = in_folder(root)
        if found and (driver is None or int(found.version.partition(".")[0]) <= driver[0]):
            return found
    major, minor = driver or (13, 3)
    raise NotFoundError(
        "Watching a program needs CUPTI 12.4 or later, and no newer than the driver's CUDA. None "
        f"was found. Run `ciq-catalog toolchain install {CUPTI} {major}.{minor}`."
    )


def in_folder(root: Path) -> Cupti | None:
    def first(*patterns: str) -> Path | None:
        paths = (path for home in _HOMES for each in patterns for path in root.glob(home + each))
        return next(paths, None)

    library, headers = first(*_LIBRARY), [first(f"include/{name}") for name in _HEADERS]
    folders = [
        path.parents[name.count("/")] for name, path in zip(_HEADERS, headers, strict=True) if path
    ]
    if library is None or len(folders) < len(_HEADERS):
        return None
    number = re.search(rb"#define CUDA_VERSION (\d+)", (folders[1] / "cuda.h").read_bytes())
    major, minor = divmod(int(number[1]) // 10, 100) if number else (0, 0)
    if (major, minor) < _OLDEST:
        return None
    return Cupti(f"{major}.{minor}", library, tuple(dict.fromkeys(folders)))
