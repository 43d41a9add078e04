"""`inspect`."""

import itertools
import json
from typing import Any

from mkge_jax.cli.parsing import Given
from mkge_jax.io.sources import load_graph
from mkge_jax.io.summary import summarise
from mkge_jax.io.wide import entities, roles, sheets
from mkge_jax.report import printing, tables


def inspect(given: Given) -> None:
    summary, style = summarise(load_graph(**given.source)), given.get("format", "table")
    if "id" in given:
        found = sheets.read(given["data"], given["id"], given.get("columns"), [])
        summary["wide_columns"] = [entities.summary(sheet, column) for sheet in found for column in sheet.columns]
    if style == "json":
        print(json.dumps(summary, indent=1, ensure_ascii=False))
    elif style == "table":
        for table in [*_columns(summary.get("wide_columns", [])), *tables.data(summary)]:
            printing.show(table)
    else:
        printing.show_records(
            [{"key": key, "value": value} for key, value in _flat("", summary)], ["key", "value"], style
        )


def _columns(columns: list[dict[str, Any]]) -> list[printing.Table]:
    """How each column of each wide table was read."""
    header, shown = ["column", "read as", "example", "values", "blanks"], []
    for name, group in itertools.groupby(columns, lambda column: column["table"]):
        rows = [
            [
                own["column"],
                f"{own['role']} {own['details']}",
                own["example"],
                f"{own['values']:,}",
                f"{own['blanks']:,}",
            ]
            for own in group
        ]
        shown.append(printing.Table(f"Columns of {name}", header, rows, 3))
    note = f"To correct one, give --columns=COLUMN=ROLE, where ROLE is one of {', '.join(roles.CHOICES)}."
    return [*shown[:-1], *(table._replace(note=note) for table in shown[-1:])]


def _flat(key: str, value: object) -> list[tuple[str, object]]:
    if isinstance(value, dict):
        return [pair for name, part in value.items() for pair in _flat(f"{key}.{name}" if key else name, part)]
    if isinstance(value, list):
        return [pair for item in value for pair in _flat(key, item)]
    return [(key, value)]
