"""Prints the result of `compare --run` for a terminal."""

from itertools import pairwise
from pathlib import Path

from catalog.base import files
from catalog.cli import common
from catalog.cli.answers import print_wrapped
from catalog.inspection.sweep.outcomes import Outcome, Stretch
from catalog.inspection.sweep.running import Sweep

_LONGEST_METRIC = 200


def outcome_line(outcome: Outcome) -> str:
    name = f"{outcome.compiler} {outcome.build}"
    if outcome.state != "ran":
        return f"{name:<15} {outcome.state}: {outcome.detail}"
    compiles = "1 compile" if outcome.compiles == 1 else f"{outcome.compiles} compiles"
    detail = f"; {outcome.detail}" if outcome.detail else ""
    if outcome.is_resumed:
        detail += "; from before the stop"
    return f"{name:<15} {_result(outcome)} ({compiles}{detail})"


def print_summary(sweep: Sweep) -> None:
    common.print_text("")
    if len(sweep.stretches) == 1 and len(sweep.stretches[0].builds) > 1:
        (only,) = sweep.stretches
        print_wrapped(f"The outcome is the same under all {len(only.builds)} builds that ran.")
    for before, after in pairwise(sweep.stretches):
        print_wrapped(_change(sweep, before, after), hanging="  ")
    if lowered := [outcome.build for outcome in sweep.outcomes if outcome.is_version_lowered]:
        print_wrapped(f"The PTX's .version was lowered for {', '.join(lowered)}.")
    succeeded = [outcome for outcome in sweep.outcomes if outcome.status == 0]
    compile_counts = {outcome.compiles for outcome in succeeded if outcome.compiles}
    if len(compile_counts) > 1:
        print_wrapped("The number of compiles differs. Check that each run builds everything anew.")
    for doubt in sweep.doubts:
        print_wrapped(doubt)
    print_wrapped("Whatever the command built is from the last compiler. Clean before you build.")
    if logs := [outcome.log for outcome in sweep.outcomes if outcome.log]:
        common.print_text(f"What each run printed is in {Path(logs[0]).parent}")
    if sweep.draft_advisory:
        common.print_text(f"\n{sweep.draft_advisory}".rstrip())


def _change(sweep: Sweep, before: Stretch, after: Stretch) -> str:
    last = before.builds[-1]
    first = after.builds[0]
    text = f"From {last} to {first} it changes: {_result(before)} -> {_result(after)}."
    builds = [outcome.build for outcome in sweep.outcomes]
    if between := builds[builds.index(last) + 1 : builds.index(first)]:
        text += f" Nothing is known of {', '.join(between)} in between."
    return text


def _result(result: Outcome | Stretch) -> str:
    if result.status is None:
        ending = "past the time limit"
    elif result.status < 0:
        ending = f"signal {-result.status}"
    else:
        ending = f"exit {result.status}"
    return ending if result.metric is None else f"{ending}, metric {_shortened(result.metric)}"


def _shortened(metric: str) -> str:
    """Cut a long metric short, and add a hash that tells it from others with the same start."""
    if len(metric) <= _LONGEST_METRIC:
        return metric
    digest = files.sha256(metric.encode(errors="backslashreplace"))
    return f"{metric[:_LONGEST_METRIC]}... (hash {digest[:8]})"
