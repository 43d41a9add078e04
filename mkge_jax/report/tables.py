"""Results as tables of text, which the terminal and the HTML report both show."""

from collections.abc import Mapping, Sequence
from typing import Any

from mkge_jax.model.trained import Model
from mkge_jax.progress import some
from mkge_jax.report.printing import Table
from mkge_jax.reranking.completeness import BASES

VIEW_TITLES = {
    "default": "default (what predict gives)",
    "score_fn": "score_fn alone",
    "SR": "SR  structure",
    "TR": "TR  text",
    "IR": "IR  image",
    "STR": "STR structure + text",
    "SIR": "SIR structure + image",
}
_BASES = {
    "given": "--missing_share",
    "blanks": "its blanks",
    "rule": "a near-certain rule",
    "borrowed": "assumed: like the other relations, and at least a twentieth",
    "assumed": "assumed: the data cannot tell",
}
_FIGURES = ("MR", "MRR", "Hits@1", "Hits@3", "Hits@10")


def _figures(metrics: Mapping[str, float], names: Sequence[str] = _FIGURES) -> list[str]:
    return [
        f"{metrics['mr']:.{2 if metrics['mr'] < 10 else 1}f}" if name == "MR" else f"{metrics[name.lower()]:.3f}"
        for name in names
    ]


def results(metrics: Mapping[str, Any]) -> Table:
    views = dict(metrics["link_prediction"])
    if views.get("score_fn") == views["default"]:
        del views["score_fn"]
    rows = [[VIEW_TITLES[view], *_figures(own["filtered"])] for view, own in views.items()]
    rows.append(["the most frequent answer", *_figures(metrics["most_frequent"]["filtered"])])
    for name, part in metrics["slices"].items():
        if part["triples"]:
            rows.append([f"{name.replace('_', ' ')} ({part['triples']:,} triples)", *_figures(part["filtered"])])
    if of_relations := metrics["relation_prediction"]:
        rows.append(["relation prediction", *_figures(of_relations["filtered"])])
    note = "MRR is the mean of 1 / rank of the hidden answer: 1 if it is always first, and 0.5 if always second."
    if judged := metrics["classification"]:
        note += " Accuracy on {true:,} true and {false:,} false triples: {accuracy:.3f}.".format(**judged)
    return Table(
        f"Filtered ranks of {metrics['triples']:,} {metrics['split']} triples", ["", *_FIGURES], rows, note=note
    )


def confidence(metrics: Mapping[str, Any]) -> list[Table]:
    """No table where confidence could not be measured."""
    if not (measured := metrics["confidence"]):
        return []
    rows = [
        [f"{level} or more", f"{own['suggestions']:,}", "" if own["precision"] is None else f"{own['precision']:.0%}"]
        for level, own in measured["at_least"].items()
    ]
    note = "Here the test facts are all that is missing. Counts are estimated for all queries, answered or not."
    if measured["calibration_error"] is not None:
        note += f" Above 0.1, confidence is off by {measured['calibration_error']:.3f} on average."
    return [Table("Suggestions that are test facts", ["confidence", "suggestions", "precision"], rows, note=note)]


def missing(model: Model) -> list[Table]:
    """How incomplete each relation is taken to be, the largest first."""
    if not (shares := model.missing_shares):
        return []
    assert model.calibration and model.calibration.completeness
    counts, basis = model.known_index.counts, model.calibration.completeness.basis
    rows = [
        [label, _BASES[BASES[basis[relation]]], f"{counts[relation]:,}", f"{share:.0%}"]
        for relation, (label, share) in sorted(enumerate(shares.items()), key=lambda item: -counts[item[0]])
    ]
    note = "Confidence rests on these shares. If you know better, give --missing_share, or review some suggestions."
    return [Table("How much is missing", ["", "going by", "stated facts", "missing"], rows, 2, note)]


def by_relation(metrics: Mapping[str, Any]) -> Table:
    shown, sides = ("MRR", "Hits@1", "Hits@10"), ("head", "tail")
    ordered = sorted(metrics["per_relation"].items(), key=lambda item: -item[1]["triples"])
    rows = [
        [label, f"{own['triples']:,}", *(cell for side in sides for cell in _figures(own[side], shown))]
        for label, own in ordered
    ]
    return Table("By relation", ["", "triples", *(f"{side} {name}" for side in sides for name in shown)], rows)


def data(summary: Mapping[str, Any]) -> list[Table]:
    def share(count: int, whole: int) -> str:
        return f"{count:,} ({count / whole:.0%})" if whole else "0"

    entities, test = summary["entities"], summary["triples"]["test"]
    facts = [
        ["columns", summary["columns"]],
        ["entities", f"{entities:,}"],
        ["  with text", share(summary["with_text"], entities)],
        ["  with images", f"{share(summary['with_images'], entities)}, from {summary['pictures']:,} files"],
        ["  with numbers", f"{share(summary['with_numbers'], entities)}, in {len(summary['attributes']):,} attributes"],
        ["  of a kind", f"{share(sum(summary['kinds'].values()), entities)} {some(list(summary['kinds']))}"],
        ["  with no training triple", share(summary["unseen_entities"], entities)],
        ["relations", f"{summary['relations']:,}"],
        *([f"{split} triples", f"{count:,}"] for split, count in summary["triples"].items()),
        ["  given away by an inverse in train", share(summary["leakage"]["inverse"], test)],
        ["  given away by symmetry in train", share(summary["leakage"]["symmetric"], test)],
        ["loops, from an entity to itself", f"{summary['loops']:,}"],
        ["false triples", f"{sum(summary['false_triples'].values()):,}"],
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
