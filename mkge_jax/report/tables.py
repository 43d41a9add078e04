"""Results as tables of text, which the terminal and the HTML report both show."""

import csv
import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from mkge_jax import files

VIEW_TITLES = {
    "default": "default (the model's score)",
    "SR": "SR  structure",
    "TR": "TR  text",
    "IR": "IR  image",
    "STR": "STR structure + text",
    "SIR": "SIR structure + image",
}
_FIGURES = ("MR", "MRR", "Hits@1", "Hits@3", "Hits@10")


class Table(NamedTuple):
    """The first `labels` columns are text, and the rest are figures."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int = 1


def _figures(metrics: Mapping[str, float], names: Sequence[str] = _FIGURES) -> list[str]:
    return [
        f"{metrics['mr']:.{2 if metrics['mr'] < 10 else 1}f}" if name == "MR" else f"{metrics[name.lower()]:.3f}"
        for name in names
    ]


def results(metrics: Mapping[str, Any]) -> Table:
    rows = [[VIEW_TITLES[view], *_figures(m["filtered"])] for view, m in metrics["link_prediction"].items()]
    for name, part in metrics["slices"].items():
        if part["triples"]:
            rows.append([f"{name.replace('_', ' ')} ({part['triples']:,} triples)", *_figures(part["filtered"])])
    rows.append(["relation prediction", *_figures(metrics["relation_prediction"]["filtered"])])
    return Table(f"Filtered ranks of {metrics['triples']:,} {metrics['split']} triples", ["", *_FIGURES], rows)


def by_relation(metrics: Mapping[str, Any]) -> Table:
    shown = ("MRR", "Hits@10")
    ordered = sorted(metrics["per_relation"].items(), key=lambda item: -item[1]["triples"])
    rows = [
        [label, f"{m['triples']:,}", *_figures(m["head"], shown), *_figures(m["tail"], shown)] for label, m in ordered
    ]
    return Table(
        "By relation", ["", "triples", *(f"{side} {name}" for side in ("head", "tail") for name in shown)], rows
    )


def data(summary: Mapping[str, Any]) -> list[Table]:
    def share(count: int, whole: int) -> str:
        return f"{count:,} ({count / whole:.0%})" if whole else "0"

    entities, test = summary["entities"], summary["triples"]["test"]
    facts = [
        ["columns", summary["columns"]],
        ["entities", f"{entities:,}"],
        ["  with text", share(summary["with_text"], entities)],
        ["  with images", f"{share(summary['with_images'], entities)}, from {summary['pictures']:,} files"],
        ["  with no training triple", share(summary["unseen_entities"], entities)],
        ["relations", f"{summary['relations']:,}"],
        *([f"{split} triples", f"{count:,}"] for split, count in summary["triples"].items()),
        ["  given away by an inverse in train", share(summary["leakage"]["inverse"], test)],
        ["  given away by symmetry in train", share(summary["leakage"]["symmetric"], test)],
        ["duplicate triples", f"{summary['duplicates']:,}"],
        ["valid or test triples taken out of train", f"{summary['overlap_removed']:,}"],
    ]
    types = [[label, own["type"], f"{own['triples']:,}"] for label, own in summary["relation_types"].items()]
    lists = [Table(title, [], [[line] for line in summary[title.lower()]]) for title in ("Files", "Skipped", "Notes")]
    return [
        Table("Data", [], facts, 2),
        Table("Relations", ["", "type", "train triples"], types, 2),
        *(t for t in lists if t.rows),
    ]


def show(table: Table) -> None:
    """Prints to standard output. In a pipe there are no colours, and no lines are wrapped."""
    import rich.box
    import rich.console
    import rich.table
    from rich.text import Text

    console = rich.console.Console(width=None if sys.stdout.isatty() else 10_000, highlight=False)
    drawn = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_header=bool(table.header), show_edge=False, pad_edge=False)
    for number, name in enumerate(table.header or [""] * len(table.rows[0])):
        drawn.add_column(Text(name), justify="left" if number < table.labels else "right", overflow="fold")
    for row in table.rows:
        drawn.add_row(*(Text(re.sub(r"[\x00-\x1f\x7f]", " ", cell)) for cell in row))
    with console.capture() as capture:
        console.print(Text(table.title, "bold"), drawn)
    print("\n".join(line.rstrip() for line in capture.get().splitlines()) + "\n")


def show_records(records: Sequence[Mapping[str, Any]], fields: Sequence[str], style: str) -> None:
    """Prints `tsv`, with exact labels, or `csv`, for spreadsheets.

    In CSV, an apostrophe goes before any label that a spreadsheet would take for a formula or a number.
    """
    rows = [fields, *([str(v).lower() if isinstance(v, bool) else v for v in (r[f] for f in fields)] for r in records)]
    if style == "tsv":
        print("\n".join(map(files.tsv_line, rows)))
    else:
        guarded = ([f"'{c}" if isinstance(c, str) and re.match(r"[\s=+\-@.\d]", c) else c for c in row] for row in rows)
        csv.writer(sys.stdout, lineterminator="\n").writerows(guarded)
