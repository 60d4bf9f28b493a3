"""Every trial as CSV, JSON or XLSX. Text stays text when a spreadsheet opens it."""

import csv
import io
import re

from catalog.base.errors import missing_extra
from catalog.schema import documents
from catalog.tuner.reports.run_folder import Run

Cell = bool | int | float | str | None


def to_json(run: Run) -> bytes:
    return documents.to_json(
        {"environment": run.header.environment, "result": run.result, "trials": run.trials}
    )


def to_csv(run: Run) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows([_defused(cell) for cell in row] for row in _rows(run))
    return text.getvalue().encode("utf-8-sig")  # without the mark, Excel guesses the encoding


def to_xlsx(run: Run) -> bytes:
    try:
        from openpyxl import Workbook
        from openpyxl.cell import WriteOnlyCell
    except ImportError:
        raise missing_extra("excel", "Writing XLSX") from None
    book = Workbook(write_only=True)
    sheet = book.create_sheet("trials")
    sheet.freeze_panes = "A2"

    def cell(value: Cell) -> object:
        if not isinstance(value, str):
            return value
        text = WriteOnlyCell(sheet, re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f]", "\ufffd", value))
        text.data_type = "s"  # never a formula
        return text

    for row in _rows(run):
        sheet.append([cell(value) for value in row])
    data = io.BytesIO()
    book.save(data)
    return data.getvalue()


def _rows(run: Run) -> list[list[Cell]]:
    figures = list(
        dict.fromkeys([*run.header.objectives, *(n for t in run.trials for n in t.values)])
    )
    choices = sorted({name for trial in run.trials for name in trial.candidate})
    kernel = run.header.environment.get("kernel")
    rows: list[list[Cell]] = [
        [
            "trial",
            "seconds",
            "kernel",
            "status",
            *figures,
            *choices,
            "duplicate",
            "fingerprint",
            "detail",
        ]
    ]
    for number, trial in enumerate(run.trials):
        start: list[Cell] = [number, round(trial.seconds, 3), kernel, trial.status]
        middle = [*map(trial.values.get, figures), *map(trial.candidate.get, choices)]
        rows.append([*start, *middle, trial.duplicate, trial.fingerprint, trial.detail or None])
    return rows


def _defused(cell: Cell) -> Cell:
    is_formula = isinstance(cell, str) and re.match(r"\s*[=+@-]|[\t\r]", cell)
    return f"'{cell}" if is_formula else cell
