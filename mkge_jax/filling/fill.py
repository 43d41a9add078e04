"""`fill`: a wide table in, and the same table out with its blanks filled."""

import numbers
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import threadpoolctl

from mkge_jax import files, parallel, presets, progress
from mkge_jax.errors import UserError
from mkge_jax.filling import cells, features, summary
from mkge_jax.filling.guesses import Guesses
from mkge_jax.filling.rows import Rows
from mkge_jax.filling.summary import Outcome
from mkge_jax.filling.writing.edits import Edits
from mkge_jax.filling.writing.output import Output, outputs
from mkge_jax.graph.graph import Graph
from mkge_jax.io import sources, tables
from mkge_jax.io.wide.sheets import Column, Sheet
from mkge_jax.progress import log

_READING = ("id", "columns", "images", "text_features", "image_features")


class Filled(NamedTuple):
    sheet: Sheet
    output: Output
    edits: Edits
    outcomes: list[Outcome]


def fill(
    data: Any,
    *,
    id: str | None = None,
    output: files.PathLike | None = None,
    min_confidence: float = 0.5,
    explain: bool = False,
    workdir: files.PathLike | None = None,
    **options: Any,
) -> Any:
    """A copy of a wide table with its blanks filled. How well each column can be predicted is logged.

    For each column `C` that can be predicted, `C_confidence` has the chance that a filled cell is right. For numbers
    and dates, that is the chance that the value lies from `C_low` to `C_high`.

    Args:
        data: a pandas or polars frame, which comes back as one; an Arrow table, rows or a file, which come back as
            an Arrow table; or a folder, which gives a dict of those by name.
        id: the column of ids. `""` numbers the rows, and None takes a column that is named like an id.
        output: a file to write as well, or a folder for a folder.
        min_confidence: cells that would have less stay blank.
        explain: adds `C_reason`.
        workdir: trains a model of the table's given cells too, and keeps it there.
        options: `columns`, `images`, `text_features` and `image_features` of `load_graph`, `feature_dir`, and the
            settings of `configure`.
    """
    graph, results = run(data, id=id, output=output, min_confidence=min_confidence, explain=explain, **options)
    for result in results:
        for outcome in result.outcomes:
            if outcome.blanks:
                log.info("%s", outcome.sentence())
    if workdir is not None:
        keep_model(graph, workdir, **options)
    found = {result.sheet.name: result.output.table(result.edits) for result in results}
    return found if _is_folder(data) else found.popitem()[1]


def run(
    data: Any,
    *,
    output: files.PathLike | None = None,
    min_confidence: float = 0.5,
    explain: bool = False,
    feature_dir: files.PathLike | None = None,
    **options: Any,
) -> tuple[Graph, list[Filled]]:
    """Reads, predicts and writes. The graph is that of the given cells."""
    if not isinstance(min_confidence, numbers.Real) or not 0 <= min_confidence <= 1:
        raise UserError(f"--min_confidence={min_confidence!r} must be a number from 0 to 1.")
    config = presets.check(**_settings(options))
    sheets, graph = sources.load_tables(data, **{name: options[name] for name in _READING if name in options})
    results = [
        Filled(s, own, Edits(), []) for s, own in zip(sheets, outputs(sheets, output, _is_folder(data)), strict=True)
    ]
    log.info("Columns: %s.", graph.origin.columns)
    for note in graph.origin.notes:
        log.info("%s", note)

    blanks = {}
    for result in results:
        taken, lines = result.output.taken(), result.sheet.table.lines
        for column in result.sheet.columns:
            blank = [row for row in np.flatnonzero(column.blank) if (lines[row], column.place) not in taken]
            blanks[column] = np.array(blank, int)
    wanted = [column for column, blank in blanks.items() if len(blank) and (column.is_relation or column.quantities)]
    rows = Rows(sheets, graph, features.of(sheets, graph, config, feature_dir) if wanted else {})
    guessed = _guessed(rows, [(s, own, blanks[own]) for s in sheets for own in s.columns if own in wanted], config.seed)
    for sheet, _, edits, outcomes in results:
        for column in sheet.columns:
            guesses, places = guessed.get(column), list[int]()
            if guesses and guesses.beats_baseline:
                places = np.flatnonzero(cells.confidences(guesses) >= min_confidence).tolist()
                cells.add(edits, sheet, column, guesses, places, explain)
            outcomes.append(summary.outcome(column, len(blanks[column]), guesses, places))
    for result in results:
        result.output.write(result.edits)
    return graph, results


def _guessed(rows: Rows, wanted: list[tuple[Sheet, Column, np.ndarray]], seed: int) -> dict[Column, Guesses | None]:
    """Each column gets a thread. NumPy and SciPy have a pool of BLAS threads each, and those slow each other down."""
    with threadpoolctl.threadpool_limits(1, "blas"):
        found = parallel.side_by_side(lambda own: (own[1], rows.guess(*own, seed)), wanted)
        return dict(progress.counted("Filling", found, len(wanted), "column"))


def keep_model(
    graph: Graph, workdir: files.PathLike, feature_dir: files.PathLike | None = None, **options: Any
) -> None:
    """Trains on the given cells as `train` does, so that the table can be asked about, searched and served."""
    from mkge_jax import pipeline
    from mkge_jax.workdir import Workdir

    if not len(graph.train):
        raise UserError("--workdir cannot keep a model: no column holds categories, lists or links.")
    graph = sources.load_graph(graph)
    config = presets.configure(graph, **Workdir(workdir).earlier_settings() | _settings(options))
    pipeline.train(config, graph, workdir, feature_dir=feature_dir)


def _settings(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name not in _READING}


def _is_folder(data: Any) -> bool:
    return tables.is_path(data) and Path(data).expanduser().is_dir()
