"""What one run of a compiler gave."""

import re
from dataclasses import dataclass
from pathlib import Path

from catalog.base.errors import CompilerError, CompilerTimeoutError
from catalog.base.processes import Finished

# nvcc outlives a crashed step, and reports it in words.
_CRASH = re.compile(
    r"died due to signal|Segmentation fault|core dumped|^Killed|^Aborted"
    r"|No space left|Memory allocation failure|[Oo]ut of memory",
    re.M,
)


@dataclass(frozen=True)
class Output:
    tool: str
    finished: Finished
    data: bytes

    @classmethod
    def collect(cls, tool: str, finished: Finished, file: Path) -> "Output":
        return cls(tool, finished, file.read_bytes() if finished.ok and file.exists() else b"")

    @property
    def log(self) -> str:
        return self.finished.output

    @property
    def broke_down(self) -> bool:
        """It hung, crashed or ran out of room, which says nothing about its input."""
        status = self.finished.status
        return status is None or status < 0 or (status > 0 and bool(_CRASH.search(self.log)))

    @property
    def warnings(self) -> set[str]:
        found = re.findall(r"(?im)\bwarning\b[^:\n]*:(.*)$", self.log)
        return {text.strip() for text in found}

    def checked(self) -> bytes:
        require_success(self.tool, self.finished)
        if not self.data:
            raise CompilerError(f"{self.tool} wrote no output. Check the compiler arguments.")
        return self.data


def require_success(tool: str, finished: Finished) -> None:
    if not finished.ok:
        kind = CompilerTimeoutError if finished.status is None else CompilerError
        raise kind(f"{tool} {finished.failure}")
