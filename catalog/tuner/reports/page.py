"""report.html for one search."""

import shlex
from collections import defaultdict
from contextlib import suppress
from html import escape
from pathlib import Path

from catalog.base.errors import InputError
from catalog.controls.candidate import Axis
from catalog.recipes.rebuilding import recipe_flags
from catalog.schema.documents import spell
from catalog.schema.recipe import HELION_PREFIX
from catalog.schema.run import RECIPE, Result, Trial
from catalog.tuner.objectives import UNITS, figure
from catalog.tuner.reports.charts import scatter
from catalog.tuner.reports.markup import columns, document, note, section, table
from catalog.tuner.reports.run_folder import (
    Run,
    cost_line,
    count_distinct,
    front_rows,
    remarks,
    verdict,
)
from catalog.tuner.search.loop import candidate_of

_EXAMPLES = 3  # of each kind of failure


def to_html(run: Run) -> bytes:
    environment, result = run.header.environment, run.result
    subject = environment.get("kernel") or environment.get("source") or "Search"
    good = [trial for trial in run.trials if trial.status == "ok"]
    charts = [_progress(run), _registers(run, good)] if good else []
    body = [
        note(
            " · ".join(
                filter(None, [subject, environment.get("GPU") or environment.get("architecture")])
            )
        ),
        _answer(run, result)
        if result
        else "<h1>Unfinished</h1><p>Run the same command to resume.</p>",
        columns(charts),
        _front(run, result, good) if result and result.front and len(result.objectives) > 1 else "",
        columns(
            [
                _effects(run, good),
                _failures(run) + section("Environment", table([], environment.items())),
            ]
        ),
    ]
    return document(subject, body)


def _answer(run: Run, result: Result) -> str:
    goal = result.objectives[0]
    if not result.improved:
        headline = "No gain"
    elif result.measured:
        headline = f"{result.speedup:.3f}&times; {'faster' if goal == 'time' else 'better'}"
    else:
        headline = escape(f"{goal}: {figure(goal, result.best[goal])}")
    evidence = verdict(result)
    if result.improved and result.measured:
        low, high = result.interval
        before, after = (figure(goal, values[goal]) for values in (result.baseline, result.best))
        evidence = f"From {before} to {after}. The 95% interval is {low:.3f} to {high:.3f}."
    distinct = count_distinct(run.trials)
    parts = [
        f'<h1 class="{"gain" if result.improved else ""}">{headline}</h1>',
        f"<p>{escape(evidence)}</p>",
        note(
            f"Checked: {result.check}. {len(run.trials):,} candidates, {distinct:,} distinct, "
            f"in {result.seconds:.1f} s."
        ),
    ]
    parts += [f"<p>{escape(text)}</p>" for text in (cost_line(result), *remarks(result)) if text]
    if result.improved:
        shares = sorted(result.contributions.items(), key=lambda row: -row[1])
        rows = [(name, f"{share:.3f}x" if result.measured else "") for name, share in shares]
        head = ["Control", "Gain over the winner without it"] if result.measured else []
        controls = section("What did it", table(head, rows))
        parts.append(columns([controls, section("How to apply it", _how_to_apply(run, result))]))
    return "".join(parts)


def _how_to_apply(run: Run, result: Result) -> str:
    recipe, path, lines = result.recipe, str(Path(run.folder.resolve().name, RECIPE)), []
    frontend = recipe.frontend.name if recipe.frontend else None
    if frontend in ("triton", "tvm", "cutile"):
        adapter = "helion" if (recipe.kernel or "").startswith(HELION_PREFIX) else frontend
        call = f"catalog.frameworks.{adapter}.apply"
        lines.append(
            f"with {call}({path!r}):" if frontend == "tvm" else f"{call}(kernel, {path!r})"
        )
    elif recipe.source:
        lines.append(
            shlex.join(["ciq-catalog", "apply", path, recipe.source.name, "-o", "kernel.cubin"])
        )
        lines += [f"ciq-catalog exec {shlex.quote(path)} -- nvcc ..."] if frontend == "nvcc" else []
    with suppress(InputError):
        lines.append(f"# or, as flags: {shlex.join(recipe_flags(recipe, None))}")
    limit = note(f"Blocks may have up to {recipe.max_block} threads.") if recipe.max_block else ""
    return f"<pre>{escape(chr(10).join(lines))}</pre>{limit}"


def _progress(run: Run) -> str:
    goal, choose = run.header.objectives[0], max if run.header.maximize else min
    dots = [
        (float(number), t.values[goal]) for number, t in enumerate(run.trials) if t.status == "ok"
    ]
    steps = [dots[0]]
    for number, value in dots:
        if choose(value, steps[-1][1]) != steps[-1][1] or number == dots[-1][0]:
            steps += [(number, steps[-1][1]), (number, choose(value, steps[-1][1]))]
    marks = [("baseline", dots[0])]
    if winner := run.winner:  # one that stripping made comes after the search's last
        number = run.trials.index(winner) if winner in run.trials else len(run.trials)
        marks.append(("winner", (number, winner.values[goal])))
    chart = scatter(dots, "candidate", _axis(goal), line=steps, marks=marks)
    return section(
        "Progress of the search",
        chart + note("Quick measurements, which flatter the best. Outliers sit on the edge."),
    )


def _registers(run: Run, good: list[Trial]) -> str:
    goal = run.header.objectives[0]
    if goal == "registers" or any("registers" not in trial.values for trial in good):
        return ""
    marked = [("baseline", good[0]), *([("winner", run.winner)] if run.winner else [])]
    marks = [(name, (trial.values["registers"], trial.values[goal])) for name, trial in marked]
    dots = [(trial.values["registers"], trial.values[goal]) for trial in good]
    return section(
        f"Registers against {goal}", scatter(dots, "registers", _axis(goal), marks=marks)
    )


def _front(run: Run, result: Result, good: list[Trial]) -> str:
    y, x = result.objectives[:2]
    marks = [(str(i + 1), (p.values[x], p.values[y])) for i, p in enumerate(result.front)]
    line = sorted(dot for _, dot in marks) if len(result.objectives) == 2 else []
    chart = scatter(
        [(t.values[x], t.values[y]) for t in good], _axis(x), _axis(y), line=line, marks=marks
    )
    listing = table(["Recipe", *result.objectives, "Controls"], front_rows(result))
    return section("Pareto front", columns([chart, listing]))


def _effects(run: Run, good: list[Trial]) -> str:
    """A table of what each control does, from the pairs of trials that differ in it alone."""
    goal = run.header.objectives[0]
    values = {frozenset(trial.candidate.items()): trial.values[goal] for trial in good}
    effects: defaultdict[str, dict[str, float]] = defaultdict(dict)
    for chosen in sorted(values, key=len):  # the pair nearest the baseline counts
        for name, value in chosen:
            if (rest := chosen - {(name, value)}) in values:
                change = (values[chosen] - values[rest]) / (abs(values[rest]) or 1)
                effects[Axis.from_key(name).name].setdefault(spell(value), change)
    summaries = []
    for name, changes in effects.items():
        order = sorted(changes, key=changes.__getitem__, reverse=run.header.maximize)
        summaries.append((changes[order[0]], changes[order[-1]], name, order[0]))
    rows = [
        (name, value, f"{best:+.1%}", f"{worst:+.1%}")
        for best, worst, name, value in sorted(summaries, reverse=run.header.maximize)
    ]
    head = ["Control", "Best value", "Best", "Worst"]
    return section(f"Each control's effect on {goal}", table(head, rows))


def _failures(run: Run) -> str:
    groups = defaultdict(list)
    for trial in run.trials:
        if trial.status != "ok":
            groups[trial.status].append(
                f"<pre>{escape(candidate_of(trial).label)}\n{escape(trial.detail)}</pre>"
            )
    details = [
        f"<details><summary>{status}: {len(logs):,}</summary>{''.join(logs[:_EXAMPLES])}</details>"
        for status, logs in groups.items()
    ]
    return section("Failures", "".join(details) or note("None."))


def _axis(objective: str) -> str:
    return f"{objective} ({UNITS[objective]})" if objective in UNITS else objective
