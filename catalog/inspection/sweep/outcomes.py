"""What a command gave under one build, and the stretches of builds that gave the same."""

import math
import re
from collections.abc import Sequence
from typing import Literal

import msgspec

from catalog.compilers.compiler import Compiler
from catalog.launcher.swapping import Call, SwappedRun
from catalog.schema import gpus
from catalog.schema.versions import capability, natural_key

SKIP_STATUS = 125  # as in `git bisect run`
# With -rdc, nvlink takes only code of its own major version that is no newer than itself.
_UNLINKABLE = re.compile(r"nvlink (fatal|error)\s*:.*(ABI version|newer than toolkit)")

State = Literal["ran", "skipped", "not installed", "not used"]


class Outcome(msgspec.Struct, kw_only=True):
    """One build's run. Only the state "ran" says anything about the build."""

    compiler: str
    build: str
    state: State
    status: int | None = None  # None after "ran": it was stopped at the time limit
    metric: str | None = None
    compiles: int = 0  # how often the chosen compiler compiled
    architectures: list[str] = []
    has_default_target: bool = False  # no compile named a GPU
    compiler_failed: bool = False
    is_version_lowered: bool = False  # it was given PTX that claimed a later version than it reads
    is_resumed: bool = False  # it is from an earlier comparison, which was stopped
    detail: str = ""
    log: str | None = None  # the file with all that the command printed


class Stretch(msgspec.Struct):
    """Consecutive builds with the same outcome. A build that did not run is in no stretch."""

    builds: list[str]
    status: int | None
    metric: str | None


def outcome_of(compiler: Compiler, run: SwappedRun, metric: re.Pattern[str] | None) -> Outcome:
    """Read the outcome of a run, and decide whether it says anything about the compiler."""
    architectures = {name for call in run.compiles for name in call.architectures}
    failed = [call for call in run.compiles if call.status != 0]
    outcome = Outcome(
        compiler=compiler.name,
        build=compiler.build,
        state="ran",
        status=run.finished.status,
        metric=_last_match(metric, run.finished.output) if metric else None,
        compiles=len(run.compiles),
        architectures=sorted(architectures, key=natural_key),
        has_default_target=all(call.has_default_target for call in run.compiles),
        compiler_failed=bool(failed),
        is_version_lowered=any(call.is_version_lowered for call in run.compiles),
    )
    unsupported = []
    for call in failed:
        for name in call.architectures:
            if not gpus.compiles_for(compiler.build, capability(name)):
                unsupported.append(name)
    if run.finished.status == SKIP_STATUS:
        outcome.state = "skipped"
        outcome.detail = f"the command exited with {SKIP_STATUS}"
    elif not run.compiles and run.finished.status is not None:
        outcome.state = "not used"
        outcome.detail = f"it compiled nothing, and the command exited with {run.finished.status}"
    elif unsupported:
        outcome.state = "skipped"
        outcome.detail = f"it does not support {unsupported[0]}"
    elif compiler.name == "ptxas" and _UNLINKABLE.search(run.finished.output):
        outcome.state = "skipped"
        outcome.detail = "your nvlink refuses its code, so compare builds of nvcc"
    elif failed:
        outcome.detail = _complaint(failed[0])
    elif not run.compiles:
        outcome.detail = "no compile had ended"
    elif metric and outcome.metric is None:
        outcome.detail = "--metric matches nothing"
    return outcome


def stretches(outcomes: Sequence[Outcome], tolerance: float) -> list[Stretch]:
    """Group consecutive builds that had the same outcome.

    `tolerance` is the share by which a number may differ from the first of its stretch.
    """
    groups: list[Stretch] = []
    for outcome in outcomes:
        if outcome.state != "ran":
            continue
        if groups and is_like(groups[-1], outcome.status, outcome.metric, tolerance):
            groups[-1].builds.append(outcome.build)
        else:
            groups.append(Stretch([outcome.build], outcome.status, outcome.metric))
    return groups


def is_like(stretch: Stretch, status: int | None, metric: str | None, tolerance: float) -> bool:
    """Whether an exit status and a metric are those of a stretch, within the tolerance."""
    if stretch.status != status:
        return False
    # Without a tolerance they stay text, since a long checksum does not fit a float.
    if stretch.metric == metric or not tolerance or stretch.metric is None or metric is None:
        return stretch.metric == metric
    try:
        return math.isclose(float(stretch.metric), float(metric), rel_tol=tolerance)
    except ValueError:
        return False


def _last_match(pattern: re.Pattern[str], output: str) -> str | None:
    last = None
    for match in pattern.finditer(output):
        last = match[1 if pattern.groups else 0]
    return None if last is None else last.strip()


def _complaint(call: Call) -> str:
    if call.status < 0:
        return f"{call.kind} was ended by signal {-call.status}"
    errors = re.findall(r"(?im)^.*\b(?:error|fatal)\b.*$", call.messages)
    return " ".join(errors[0].split()) if errors else f"{call.kind} exited with {call.status}"
