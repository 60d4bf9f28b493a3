"""The one way to run a program: with a time limit, and leaving no child behind."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from catalog.base import limits
from catalog.base.errors import InputError

_running: dict[int, int] = {}  # thread -> the process that it waits for


@dataclass(frozen=True)
class Finished:
    status: int | None  # None: stopped at the time limit
    stdout: str
    stderr: str

    @property
    def ok(self) -> bool:
        return self.status == 0

    @property
    def output(self) -> str:
        return self.stdout + self.stderr

    @property
    def failure(self) -> str:
        """What went wrong, with the end of the output."""
        if self.status is None:
            cause = "ran past its time limit"
        elif self.status < 0:
            cause = f"was ended by signal {-self.status}"
        else:
            cause = f"exited with status {self.status}"
        return f"{cause}\n{self.output.strip()[-4000:]}".strip()


def run(
    command: Sequence[str | Path],
    *,
    timeout: float | None = limits.COMPILE_SECONDS,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    stdin: bytes = b"",
    attached: bool = False,
) -> Finished:
    """Run a command with `env` added. An attached one shares our terminal and streams."""
    pipe = None if attached else subprocess.PIPE
    try:
        process = subprocess.Popen(
            command,
            cwd=cwd,
            env={**os.environ, **env} if env else None,
            stdin=pipe if stdin or attached else subprocess.DEVNULL,
            stdout=pipe,
            stderr=pipe,
            start_new_session=not attached,
        )
    except OSError as error:
        raise InputError(f"Cannot run {command[0]}: {error.strerror}. Check the path.") from None
    _running[threading.get_ident()] = process.pid
    with process:
        try:
            stdout, stderr = process.communicate(stdin or None, waitable(timeout))
            status: int | None = process.returncode
        except subprocess.TimeoutExpired as expired:
            stdout, stderr, status = expired.stdout or b"", expired.stderr or b"", None
        finally:
            del _running[threading.get_ident()]
            process.kill()
            kill_group(process.pid)
    return Finished(status, *((text or b"").decode(errors="replace") for text in (stdout, stderr)))


def waitable(timeout: float | None) -> float | None:
    return timeout and min(timeout, limits.LONGEST_WAIT_SECONDS)


def kill_group(leader: int) -> None:
    if sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(leader, signal.SIGKILL)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


@contextmanager
def thread_pool(size: int) -> Iterator[ThreadPoolExecutor]:
    """A pool that, when left, drops its queue and ends the programs that it still runs."""
    threads: list[int] = []
    pool = ThreadPoolExecutor(size, initializer=lambda: threads.append(threading.get_ident()))
    try:
        yield pool
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for thread in threads:
            if leader := _running.get(thread):
                kill_group(leader)
