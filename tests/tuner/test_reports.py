import csv
import io
import json
import sys
from html.parser import HTMLParser
from pathlib import Path

import openpyxl
import pytest

from catalog import PtxasSearchSpace, tune
from catalog.schema.recipe import Recipe, Tool
from catalog.tuner.failures import CandidateError
from tests.support import RIDGE, cli, cli_json
from tests.support.scripted import Noisy, Switches, job

NAME, LOG = "=k<script>alert(1)</script>", '@SUM(1) <img src="http://127.0.0.1:9/x">\x1b[2J, "é"'


class Named(Switches):
    def recipe(self, candidate):
        return Recipe(kernel=NAME, parameters=candidate.record)


def truth(candidate):
    if candidate.get("parameter0") == 3:
        raise CandidateError("compile-error", LOG)
    return 0.8 if candidate.get("parameter1") == 2 else 1


@pytest.fixture
def result():
    return job(Noisy(truth), Named(), ("time", "registers")).run(budget=40, output=Path("run"))


def page():
    cli("report", "run")
    parser, tags, texts = HTMLParser(), {}, []
    parser.handle_starttag = lambda tag, attributes: tags.setdefault(tag, {}).update(attributes)
    parser.handle_data = texts.append
    parser.feed(Path("run/report.html").read_text(encoding="utf-8"))
    return tags, "\n".join(texts)


def test_the_page_answers_first_needs_no_network_and_keeps_text_as_text(result):
    tags, text = page()
    assert not tags.keys() & {"script", "img", "iframe"}
    assert tags["link"] == {"rel": "icon", "href": "data:,"}
    assert NAME in text and LOG in text and "svg" in tags
    order = [
        "1.250\u00d7 faster",
        "95% interval",
        "parameter1=2",
        "How to apply",
        "Progress",
        "Pareto front",
        "compile-error: 1",
        "Environment",
    ]
    assert sorted(order, key=text.replace("\n", "").index) == order


def test_an_unfinished_run_still_reports(result):
    Path("run/result.json").unlink()
    assert "Unfinished" in page()[1]


def test_every_table_has_every_trial_and_no_formula(result):
    paths = cli_json("report", "run", "--format=csv", "--format=xlsx", "--format=json")
    rows = list(csv.DictReader(io.StringIO(Path(paths["csv"]).read_text(encoding="utf-8-sig"))))
    sheet = openpyxl.load_workbook(paths["xlsx"]).active
    assert (
        len(rows)
        == sheet.max_row - 1
        == len(json.loads(Path(paths["json"]).read_bytes())["trials"])
        == 40
    )
    assert {row["kernel"] for row in rows} == {f"'{NAME}"} and {row["detail"] for row in rows} == {
        "",
        f"'{LOG}",
    }
    assert (sheet["C2"].value, sheet["C2"].data_type, sheet["E2"].value) == (NAME, "s", 1)


def test_two_runs_are_compared(result):
    job(Noisy(lambda _: 1), Named()).run(budget=5, output=Path("flat"))
    changed = cli_json("diff", "run", "flat")["changed"]
    assert (changed["parameter1"], changed["trials"]) == (["2", None], ["40", "5"])
    assert changed["result"][1].startswith("No gain")


def test_the_winner_is_marked_among_candidates_with_parameters():
    Path("k.cu").write_text(RIDGE.read_text().replace("N = 11", "N = SIZE"))
    search = ["--parameter", "SIZE=11,6", "--objective", "code-size", "--budget", 3]
    cli("tune", "k.cu", "--arch", "sm_90", *search, "-o", "run")
    assert "winner" in page()[1].splitlines()


@pytest.mark.parametrize(("kernel", "adapter"), [("add", "triton"), ("_helion_add", "helion")])
def test_the_page_names_the_adapter_that_applies_the_recipe(kernel, adapter):
    class Generated(Switches):
        def recipe(self, candidate):
            return Recipe(kernel=kernel, frontend=Tool("triton", "3.6.0"))

    job(Noisy(truth), Generated()).run(budget=20, output=Path("run"))
    text = page()[1]
    assert f"from catalog.frameworks import {adapter} as tuner" in text
    assert 'tuner.apply(add, "run/recipe.json")' in text


def test_a_resumed_search_renews_our_reports_and_no_file_of_the_users(result):
    cli("report", "run", "--format=html", "--format=json")
    Path("run/report.csv").write_text("mine")
    job(Noisy(truth), Named(), ("time", "registers")).run(budget=45, output=Path("run"))
    assert "45 candidates" in Path("run/report.html").read_text(encoding="utf-8")
    assert len(json.loads(Path("run/report.json").read_bytes())["trials"]) == 45
    assert Path("run/report.csv").read_text() == "mine"
    assert not Path("run/report.xlsx").exists()


def test_a_report_that_cannot_be_renewed_is_removed(result, monkeypatch):
    cli("report", "run", "--format=xlsx")
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.warns(UserWarning, match="report.xlsx was out of date"):
        job(Noisy(truth), Named(), ("time", "registers")).run(budget=45, output=Path("run"))
    assert not Path("run/report.xlsx").exists()


def test_the_page_of_an_earlier_release_is_replaced(result):
    Path("run/report.html").write_text(
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta '
        'http-equiv="Content-Security-Policy" content="default-src \'none\'; style-src '
        "'unsafe-inline'\">"
    )
    assert "faster" in page()[1]


@pytest.mark.parametrize("baseline", [0, 0.001, -3])
def test_a_baseline_near_zero_gives_changes_in_the_unit(baseline):
    def costly(candidate):
        return baseline + (4520 if candidate.get("parameter0") else 0)

    job(Noisy(costly)).run(budget=35, output=Path("run"))
    text = page()[1]
    assert "+4,520 ms" in text and "%" not in text[text.index("No gain") :]
    assert "What to try next" in text


def tune_parameter(name, values, objective, **options):
    space = PtxasSearchSpace()
    return tune(
        lambda candidate: objective(candidate.parameters[name]),
        space,
        parameters={name: values},
        **options,
    )


def test_the_largest_float_as_a_penalty_can_be_charted():
    tune_parameter("n", [2, 1, 0], lambda n: n or sys.float_info.max, output="run")
    assert "winner" in page()[1].splitlines()


def test_a_parameter_that_is_named_like_a_row_is_compared_too():
    for best in (2, 4):
        tune_parameter("trials", [8, best], float, output=f"run{best}")
    assert cli_json("diff", "run2", "run4")["changed"]["parameter trials"] == ["2", "4"]
