"""`predict`, `add` and `export`."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mkge_jax.cli import query_files
from mkge_jax.cli.parsing import Given
from mkge_jax.errors import UserError
from mkge_jax.graph.graph import Entity
from mkge_jax.io import entity_files
from mkge_jax.model.trained import Model
from mkge_jax.pretrained import identity
from mkge_jax.progress import clipped
from mkge_jax.report import tables
from mkge_jax.serving import export as exporting
from mkge_jax.serving import new_entities, storage
from mkge_jax.serving import predict as serving
from mkge_jax.workdir import Workdir

_NEW = "(new entity)"


def _load(given: Given) -> Model:
    """The model, pointed at the new place of any encoder that has moved."""
    model = storage.load(given.workdir())
    identities = dict(model.identities)
    for modality, recorded in model.identities.items():
        name = "alexnet" if modality == "image" and "image_weights" in given else given.get(f"{modality}_encoder")
        if name and (name != recorded.name or "image_weights" in given and name == "alexnet"):
            identities[modality] = identity.resolve(name, given.get("image_weights", ""))
            if identities[modality] != recorded:
                raise UserError(f"The model's {modality} encoder is {recorded}, not {identities[modality]}.")
    return dataclasses.replace(model, identities=identities)


def predict(given: Given) -> None:
    parts, new = given.only("head", "relation", "tail"), given.only("text", "image")
    if sum(map(bool, (parts or new, "neighbours" in given, "queries" in given))) != 1:
        raise UserError(
            "Ask one thing: two of --head, --relation and --tail; --text or --image; --neighbours; or --queries."
        )
    model, top_k, style = _load(given), given.get("top_k", 10), given.get("format", "table")
    limits = {"top_k": top_k, "include_known": given.get("include_known", False)}
    if "neighbours" in given:
        near = serving.neighbours(model, given["neighbours"], top_k=top_k)
        records = [
            {"entity": label, "name": model.names[model.entity_labels.index(label)], "score": score}
            for label, score in near
        ]
        _print(records, ["entity", "name", "score"], style, f"Nearest to {given['neighbours']}, by cosine")
        return
    query = query_files.query(model, [parts.get(name) for name in serving.Query._fields])
    if "queries" in given:
        lists = serving.predict_many(model, query_files.read(model, Path(given["queries"]).expanduser()), **limits)
    elif new:
        lists = [_for_new_entity(model, given, query, limits)]
    elif query.relation and query.head is None and query.tail is None:
        lists = [serving.missing_facts(model, query.relation, top_k=top_k)]
    else:
        lists = serving.predict_many(model, [query], **limits)
    fields = ["query"] * ("queries" in given) + [field.name for field in dataclasses.fields(serving.Answer)]
    rows = [{"query": number, **dataclasses.asdict(answer)} for number, own in enumerate(lists, 1) for answer in own]
    if style == "table":
        for row in rows:
            row |= {
                end: f"{clipped(row[f'{end}_name'], 40)} ({row[end]})"
                for end in ("head", "tail")
                if row[f"{end}_name"] and row[end] != _NEW
            }
        fields = [
            field
            for field in fields
            if not field.endswith("_name") and (field != "known" or any(row["known"] for row in rows))
        ]
    hidden = not limits["include_known"] and ("queries" in given or not new and None in query)
    _print(
        [{field: row[field] for field in fields} for row in rows],
        fields,
        style,
        "Best first" + "; known facts are left out" * hidden,
    )


def _for_new_entity(model: Model, given: Given, query: serving.Query, limits: dict[str, Any]) -> list[serving.Answer]:
    if "head" in given and "tail" in given:
        raise UserError("--text and --image take the place of --head or --tail. Leave one of those out.")
    name, colon, description = given.get("text", "").partition(": ")
    if not colon or len(name.split()) > 8:
        name, description = "", given.get("text", "")
    entity = Entity(name, description, tuple(given.get("image", ())))
    model = new_entities.add_entities(model, {_NEW: entity}, given.get("feature_dir"))
    query = query._replace(tail=_NEW) if "head" in given else query._replace(head=_NEW)
    queries = [query._replace(relation=relation) for relation in model.relations] if query.count(None) == 2 else [query]
    answers = [answer for own in serving.predict_many(model, queries, exclude=[_NEW], **limits) for answer in own]
    return sorted(answers, key=lambda answer: -answer.score)[: limits["top_k"]]


def _print(records: Sequence[dict[str, Any]], fields: list[str], style: str, title: str) -> None:
    if style == "json":
        print(json.dumps(records, indent=1, ensure_ascii=False))
    elif style == "table":
        shown = {"score": "{:.3f}".format, "known": lambda known: "known" * known}
        rows = [[shown.get(field, str)(record[field]) for field in fields] for record in records]
        tables.show(tables.Table(title, fields, rows, fields.index("score")))
    else:
        tables.show_records(records, fields, style)


def add(given: Given) -> None:
    if "new_entities" not in given:
        raise UserError("Give --new_entities, a table of id, name, description and image.")
    entities, workdir = entity_files.read(Path(given["new_entities"]).expanduser()), Workdir(given.workdir())
    if not workdir.has_model:
        storage.load(workdir.path)  # Says so, before the lock makes a folder.
    with workdir.locked():
        model = new_entities.add_entities(_load(given), entities, given.get("feature_dir"))
        storage.save(model, workdir.path)
    print(f"Added {len(entities):,} entities. The model in {given.workdir()} now has {len(model.entities):,}.")


def export(given: Given) -> None:
    chosen = {name: value.split(",") for name, value in given.only("formats", "views").items()}
    for path in exporting.export(
        storage.load(given.workdir()), given.get("output") or f"{given.workdir()}/export", **chosen
    ):
        print(path)
