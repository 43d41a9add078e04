"""`inspect`."""

import json

from mkge_jax.cli.parsing import Given
from mkge_jax.io.sources import load_graph
from mkge_jax.io.summary import summarise
from mkge_jax.report import printing, tables


def inspect(given: Given) -> None:
    summary, style = summarise(load_graph(**given.source)), given.get("format", "table")
    if style == "json":
        print(json.dumps(summary, indent=1, ensure_ascii=False))
    elif style == "table":
        for table in tables.data(summary):
            printing.show(table)
    else:
        printing.show_records(
            [{"key": key, "value": value} for key, value in _flat("", summary)], ["key", "value"], style
        )


def _flat(key: str, value: object) -> list[tuple[str, object]]:
    if isinstance(value, dict):
        return [pair for name, part in value.items() for pair in _flat(f"{key}.{name}" if key else name, part)]
    return [(key, item) for item in (value if isinstance(value, list) else [value])]
