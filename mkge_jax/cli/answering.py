"""`predict`, `search` and `export`."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mkge_jax.cli.parsing import Given
from mkge_jax.errors import UserError
from mkge_jax.model import storage
from mkge_jax.model.trained import Model
from mkge_jax.progress import clipped, log
from mkge_jax.report import printing
from mkge_jax.serving import newcomer
from mkge_jax.serving import predictor as serving
from mkge_jax.serving import search as searching
from mkge_jax.serving.answers import ASKED, Answer, Query, numbered, open_parts


def load(given: Given, mapped: bool = True) -> Model:
    """The model, pointed at the new place of any encoder that has moved."""
    return storage.read(
        storage.model_file(given.workdir()), given.only("text_encoder", "image_encoder", "image_weights"), mapped
    )


def to_ask(given: Given, mapped: bool = True) -> Model:
    """As `load`, with `--missing_share` for this command alone."""
    model = load(given, mapped)
    return model.with_missing_share(given["missing_share"]) if "missing_share" in given else model


def _limits(given: Given, model: Model) -> dict[str, Any]:
    limits = given.only("top_k", "include_known", "min_confidence", "kind", "explain")
    if "candidates" in given:
        from mkge_jax.cli import query_files

        limits["candidates"] = query_files.candidates(model, Path(given["candidates"]).expanduser())
    return limits


def predict(given: Given) -> None:
    parts, new = given.only("head", "relation", "tail"), given.only("text", "image", "number", "link", "link_from")
    if sum(map(bool, (parts or new, "neighbours" in given, "queries" in given))) != 1:
        raise UserError(
            "Ask one thing: two of --head, --relation and --tail; --text or --image; --neighbours; or --queries."
        )
    model, style = to_ask(given), given.get("format", "table")
    if "neighbours" in given:
        near = serving.neighbours(model, given["neighbours"], **given.only("top_k"))
        names = model.graph.names
        records = [
            {"entity": label, "name": names[model.entity_labels.index(label)], "score": score} for label, score in near
        ]
        show(records, ["entity", "name", "score"], style, f"Nearest to {given['neighbours']}, by cosine")
        return
    limits, query = _limits(given, model), open_parts(model, [parts.get(name) for name in Query._fields])
    predictor = serving.Predictor(model, given.get("feature_dir"))
    if "queries" in given:
        from mkge_jax.cli import query_files

        lists = predictor.predict_many(query_files.read(model, Path(given["queries"]).expanduser()), **limits)
    elif new:
        head = "?" if "head" in parts and query.head is None else query.head
        lists = [predictor.predict(head, query.relation, query.tail, **_newcomer(given), **limits)]
    elif query.relation and query.head is None and query.tail is None:
        lists = [predictor.missing_facts(query.relation, **limits)]
    else:
        lists = predictor.predict_many([query], **limits)
        if not lists[0]:
            log.info("There is no answer. %s", _why_none(model, query))
    hides_known = not limits.get("include_known") and ("queries" in given or (not new and None in query))
    _print_answers(lists, given, "Best first; known facts are left out" if hides_known else "Best first")


def _why_none(model: Model, query: Query) -> str:
    head, relation, tail = numbered(model, query)
    if ASKED in (head, tail):
        anchor, role = np.array([[head], [relation]] if tail == ASKED else [[tail], [relation + len(model.relations)]])
        label, name = model.entities[anchor[0]], model.relations[relation]
        if model.gaps.is_closed(role, anchor)[0]:
            if count := model.known_index.answers(anchor, role).count[0]:
                return f"{label} has {count:,} already, which is all that {name} allows. Try --include_known."
            return f"No entity of the sort of {label} is the {'head' if tail == ASKED else 'tail'} of {name}."
    return "Every candidate is known, ruled out, or outside --min_confidence, --kind or --candidates."


def _newcomer(given: Given) -> dict[str, Any]:
    def pairs(flag: str, form: str) -> list[tuple[str, str]]:
        split = [value.partition("=") for value in given.get(flag, [])]
        if not all(first and second for first, _, second in split):
            raise UserError(f"--{flag} is written --{flag}={form}.")
        return [(first, second) for first, _, second in split]

    numbers = {}
    if "number" in given:
        from mkge_jax.io import values

        numbers = {name: values.value_of(value) for name, value in pairs("number", "ATTRIBUTE=VALUE")}
    links: list[tuple[str | None, str, str | None]] = [(None, *link) for link in pairs("link", "RELATION=TAIL")]
    links += [(head, relation, None) for relation, head in pairs("link_from", "RELATION=HEAD")]
    return {"text": given.get("text"), "images": given.get("image", ()), "numbers": numbers, "links": links}


def _print_answers(lists: list[list[Answer]], given: Given, title: str) -> None:
    style = given.get("format", "table")
    rows = [{"query": number, **vars(answer)} for number, own in enumerate(lists, 1) for answer in own]
    left_out = {"reasons", "evidence"} if not given.get("explain") else set() if style == "json" else {"evidence"}
    fields = [field.name for field in dataclasses.fields(Answer) if field.name not in left_out]
    if style == "table":
        for row in rows:
            for end in ("head", "tail"):
                if row[f"{end}_name"] and row[end] != newcomer.LABEL:
                    row[end] = f"{clipped(row[f'{end}_name'], 40)} ({row[end]})"
        has_confidence = any(row["confidence"] is not None for row in rows)
        fields = ["head", "relation", "tail", "confidence" if has_confidence else "score"]
        if any(row["known"] for row in rows):
            fields.append("known")
    show(rows, ["query", *fields] if "queries" in given else fields, style, title)


def show(records: Sequence[dict[str, Any]], fields: list[str], style: str, title: str) -> None:
    if style == "json":
        chosen = [{field: record[field] for field in fields} for record in records]
        print(json.dumps(chosen, indent=1, ensure_ascii=False, default=vars))
    elif style == "table":
        shown = {
            "score": "{:.3f}".format,
            "confidence": "{:.3f}".format,
            "likelihood": "{:.3f}".format,
            "doubt": "{:.3f}".format,
            "known": lambda known: "known" if known else "",
        }
        rows = [[shown.get(field, str)(record[field]) for field in fields] for record in records]
        labels = next(place for place, field in enumerate(fields) if field in shown)
        printing.show(printing.Table(title, fields, rows, labels), [record.get("reasons", ()) for record in records])
    else:
        printing.show_records(records, fields, style)


def search(given: Given) -> None:
    model = load(given)
    limits = {name: value for name, value in _limits(given, model).items() if name in ("top_k", "kind", "candidates")}
    matches = searching.search(
        model, given.get("text"), given.get("image", ()), feature_dir=given.get("feature_dir"), **limits
    )
    show(
        [vars(match) for match in matches],
        ["entity", "name", "by", "score", *([] if given.get("format", "table") == "table" else ["cosine"])],
        given.get("format", "table"),
        "Most alike first",
    )


def export(given: Given) -> None:
    from mkge_jax.serving import export as exporting

    chosen = {name: value.split(",") for name, value in given.only("formats", "views").items()}
    for path in exporting.export(load(given), given.get("output") or f"{given.workdir()}/export", **chosen):
        print(path)
