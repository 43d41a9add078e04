"""`audit` and `duplicates`."""

import dataclasses
from typing import Any

from mkge_jax.cli import answering
from mkge_jax.cli.parsing import Given
from mkge_jax.graph.labels import plain
from mkge_jax.progress import clipped, log


def _named(label: str, name: str) -> str:
    return f"{clipped(name, 40)} ({label})" if name and plain(name) != plain(label) else label


def audit(given: Given) -> None:
    from mkge_jax.cleaning import doubts

    model, style = answering.load(given), given.get("format", "table")
    found = doubts.audit(model, **given.only("top_k", "relation"))

    def shown(label: str) -> str:
        return _named(
            label, model.graph.names[model.entity_labels.index(label)] if label in model.entity_labels else ""
        )

    fields = ["head", "relation", "tail", "doubt"]
    rows: list[dict[str, Any]]
    if style == "table":
        rows = [vars(row) | {"head": shown(row.head), "tail": _named(row.tail, row.tail_name)} for row in found]
        for row in (row for row in rows if row["instead"]):
            head, relation, tail = row["instead"]
            is_number = relation not in model.relation_labels
            row["reasons"] += (f"Instead: {shown(head)} —{relation}→ {tail if is_number else shown(tail)}",)
    elif style == "json":
        rows = [vars(row) | {"instead": row.instead and row.instead._asdict()} for row in found]
        fields = [field.name for field in dataclasses.fields(doubts.Doubt)]
    else:
        ends = {"instead_head": "head", "instead_tail": "tail"}
        rows = [vars(row) | {name: getattr(row.instead, end, None) for name, end in ends.items()} for row in found]
        fields += ["head_name", "tail_name", *ends, "reasons"]
    answering.show(rows, fields, style, "Stated facts, the most doubtful first")


def duplicates(given: Given) -> None:
    from mkge_jax.cleaning import twins

    found, style = twins.duplicates(answering.load(given), **given.only("top_k", "kind")), given.get("format", "table")
    rows, fields = [vars(row) for row in found], [field.name for field in dataclasses.fields(twins.Duplicate)]
    if style == "table":
        rows = [vars(row) | {"id": _named(row.id, row.name), "into": _named(row.into, row.into_name)} for row in found]
        fields = ["id", "into", "likelihood"]
    answering.show(rows, fields, style, "Entities that may be one, the likeliest first")
    if not found:
        log.info("No two entities look like one.")
