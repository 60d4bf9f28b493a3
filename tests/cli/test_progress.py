import subprocess
import sys

THREADS_THAT_TALK = """
import warnings
from concurrent.futures import ThreadPoolExecutor
from catalog import CatalogWarning
from catalog.base import progress
from catalog.cli.running import as_a_command

def talk(number):
    progress.say(f"step {number}")
    warnings.warn(f"doubt {number}", CatalogWarning)

with as_a_command(), ThreadPoolExecutor(8) as pool:
    list(pool.map(talk, range(2000)))
"""


def test_messages_from_several_threads_keep_to_their_own_lines():
    done = subprocess.run(
        [sys.executable, "-u", "-c", THREADS_THAT_TALK], capture_output=True, text=True, check=True
    )
    assert set(done.stderr.splitlines()) == {
        f"{words} {number}" for words in ("step", "warning: doubt") for number in range(2000)
    }
