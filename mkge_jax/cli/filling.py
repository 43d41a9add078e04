"""`fill`."""

import json

from mkge_jax.cli.parsing import Given
from mkge_jax.errors import UserError
from mkge_jax.filling import fill as filling
from mkge_jax.filling import summary
from mkge_jax.progress import log
from mkge_jax.report import printing


def fill(given: Given) -> None:
    if not given.get("data") or not given.get("output"):
        raise UserError("Give --data, the table, and --output, the file to write it to with its blanks filled.")
    options = given.settings | given.only("feature_dir")
    reading = given.only("data", "id", "columns", "images", "text_features", "image_features")
    graph, results = filling.run(**reading, **given.only("output", "min_confidence", "explain"), **options)
    records = [{"table": result.sheet.name} | own._asdict() for result in results for own in result.outcomes]
    style = given.get("format", "table")
    if style == "json":
        print(json.dumps(records, indent=1, ensure_ascii=False))
    elif style == "table":
        for result in results:
            printing.show(*summary.table(f"Wrote {result.output.path}", result.outcomes))
    else:
        printing.show_records(records, list(records[0]), style)
    if given.get("workdir"):
        filling.keep_model(graph, given["workdir"], **options)
        log.info("Kept a model of the table in %s.", given["workdir"])
