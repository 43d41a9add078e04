"""`audit` and `duplicates`."""

import dataclasses

from mkge_jax.cleaning import twins
from mkge_jax.cli import answering
from mkge_jax.cli.parsing import Given
from mkge_jax.progress import clipped, log


def _named(label: str, name: str) -> str:
    return f"{clipped(name, 40)} ({label})" if name and name != label else label


def duplicates(given: Given) -> None:
    found, style = twins.duplicates(answering.load(given), **given.only("top_k", "kind")), given.get("format", "table")
    rows, fields = [vars(row) for row in found], [field.name for field in dataclasses.fields(twins.Duplicate)]
    if style == "table":
        rows = [vars(row) | {"id": _named(row.id, row.name), "into": _named(row.into, row.into_name)} for row in found]
        fields = ["id", "into", "likelihood"]
    answering.show(rows, fields, style, "Entities that may be one, the likeliest first")
    if not found:
        log.info("No two entities look like one.")
